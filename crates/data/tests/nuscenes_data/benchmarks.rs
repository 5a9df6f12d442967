//! Occ3D's and SurroundOcc's label files.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use lowburn_data::nuscenes::{self, FREE, Grid, LabelSource};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::street::*;

const VOXELS: usize = 200 * 200 * 16;

fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{:<117}\n", format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

fn write_archive(path: &Path, arrays: &[(&str, Vec<u8>)]) {
    let mut archive = ZipWriter::new(File::create(path).unwrap());
    for (name, content) in arrays {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap();
}

fn with_folder(path: PathBuf) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

fn occ3d_file(street: &Street) -> PathBuf {
    let token = street.rows("sample")[0]["token"].as_str().unwrap().to_owned();
    with_folder(street.path(&format!("gts/street-0001/{token}/labels.npz")))
}

fn surround_occ_file(street: &Street) -> PathBuf {
    with_folder(street.path("surroundocc/samples/street-0001__LIDAR_TOP__0000.pcd.bin.npy"))
}

fn rows(values: &[i64]) -> Vec<u8> {
    let data: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    npy("<i8", false, &format!("{}, 4", values.len() / 4), &data)
}

#[test]
fn occ3d_labels_come_first_and_need_no_lidar() {
    let street = Street::new(1, 2);
    let (mut semantics, mut seen) = (vec![FREE; VOXELS], vec![0; VOXELS]);
    semantics[(3 * 200 + 2) * 16 + 1] = 4;
    seen[(200 + 2) * 200 + 3] = 1;
    let array = |descr, fortran, data| npy(descr, fortran, "200, 200, 16", data);
    let arrays = [("semantics", array("|u1", false, &semantics)), ("mask_camera", array("|b1", true, &seen))];
    write_archive(&occ3d_file(&street), &arrays);
    fs::write(surround_occ_file(&street), rows(&[])).unwrap();
    fs::remove_file(street.file("LIDAR_TOP", 0)).unwrap();

    let dataset = street.open();
    assert_eq!((dataset.label_source(), dataset.grid(), dataset.len()), (LabelSource::Occ3d, Grid::OCC3D, 1));
    assert_says(&dataset.skipped()[0].source, &["labels.npz"]);
    let labels = frames(&dataset).remove(0).labels.unwrap();
    assert!(
        labels.classes == semantics && labels.mask.iter().zip(&semantics).all(|(&seen, &class)| seen == (class == 4))
    );

    relocate(&street.path("gts"), &street.path("elsewhere"));
    let given = street.open_with(|options| options.labels = Some(street.path("elsewhere"))).unwrap();
    assert_eq!(given.fingerprint(), dataset.fingerprint());
}

#[test]
fn surround_occ_labels_lie_in_the_lidars_frame() {
    let street = Street::new(1, 1);
    let on_ego = frames(&street.open()).remove(0);
    let values = [3, 2, 1, 4, 199, 199, 15, 0];
    let transposed: Vec<_> = (0..8).map(|at| values[at % 2 * 4 + at / 2]).collect();
    for file in [
        rows(&values),
        npy(">i4", false, "2, 4", values.map(|value| (value as i32).to_be_bytes()).as_flattened()),
        npy(
            "<f4",
            true,
            "2, 4",
            &transposed.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect::<Vec<_>>(),
        ),
    ] {
        fs::write(surround_occ_file(&street), file).unwrap();
        let frame = frames(&street.open()).remove(0);
        let (labels, voxel) = (frame.labels.unwrap(), Grid::SURROUND_OCC.locate([-48.25, -48.75, -4.25]).unwrap());
        assert_eq!((labels.classes[voxel], labels.classes.iter().filter(|&&class| class != FREE).count()), (4, 2));
        assert_eq!(labels.mask.iter().position(|scored| !scored), Some(VOXELS - 1));

        assert!(frame.grid == Grid::SURROUND_OCC && frame.forward[1] > 0.999);
        let (camera, before) = (&frame.cameras[3], &on_ego.cameras[3]);
        let mut pairs = frame.points.iter().zip(&on_ego.points);
        let (here, there) = pairs.find_map(|(&now, &then)| camera.project(now).zip(before.project(then))).unwrap();
        assert!((0..3).all(|axis| (here[axis] - there[axis]).abs() < 1e-2));
    }
}

#[test]
fn a_models_grid_overrules_labels_on_another() {
    let street = Street::new(1, 1);
    fs::write(surround_occ_file(&street), rows(&[])).unwrap();
    let found = street.open_with(|options| options.grid = Some(Grid::OCC3D)).unwrap();
    assert_eq!(found.label_source(), LabelSource::Lidarseg);
    assert_says(&found.notes()[0], &["SurroundOcc", "not used"]);
    let given = street.open_with(|o| (o.grid, o.labels) = (Some(Grid::OCC3D), Some(street.path("surroundocc"))));
    assert_says(given.unwrap_err(), &["another grid"]);
}

#[test]
fn a_bad_label_file_is_skipped_with_its_cause() {
    let street = Street::new(1, 1);
    let reason = || results(&street.open()).remove(0).unwrap_err().reason;
    for (file, part) in [
        (rows(&[200, 0, 0, 1]), "outside the grid"),
        (rows(&[0, 0, 0, 18]), "outside the grid or the classes"),
        (rows(&[-1, 0, 0, 1]), "neither a class"),
        (npy("<i8", false, "9999999999999, 4", &[]), "too large"),
        (npy("<i8", false, "2, 4", &[0; 9]), "cut short"),
        (npy("|u1", false, "4,", &[0; 4]), "the shape is [4]"),
        (b"<html>Not found</html>".to_vec(), "not a plain NumPy array"),
    ] {
        fs::write(surround_occ_file(&street), file).unwrap();
        assert_says(reason(), &[part]);
    }
    write_archive(&occ3d_file(&street), &[("semantics", npy("|u1", false, "200, 200, 16", &vec![0; VOXELS]))]);
    assert_says(reason(), &["mask_camera"]);
    write_archive(&occ3d_file(&street), &[("semantics", npy("|u1", false, "16, 200, 200", &vec![0; VOXELS]))]);
    assert_says(reason(), &["shape [16, 200, 200]"]);
}

#[test]
fn a_prediction_reads_back_as_occ3d_labels() {
    let street = Street::new(1, 1);
    let classes = frames(&street.open()).remove(0).labels.unwrap().classes;
    nuscenes::write_npz(&occ3d_file(&street), &Grid::OCC3D, &classes).unwrap();
    let labels = frames(&street.open()).remove(0).labels.unwrap();
    assert!(labels.classes == classes && labels.mask.iter().all(|&scored| scored));
}

#[test]
fn no_change_to_a_label_file_panics() {
    let street = Street::new(1, 1);
    let mutate = |path: &Path| {
        let (original, dataset) = (fs::read(path).unwrap(), street.open());
        let config = ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() };
        proptest!(config, |(place: Index, byte: u8)| {
            let mut changed = original.clone();
            *place.get_mut(&mut changed) = byte;
            fs::write(path, changed).unwrap();
            if let Ok(frame) = results(&dataset).remove(0) {
                prop_assert!(frame.labels.unwrap().classes.iter().all(|&class| class <= FREE));
            }
        });
    };
    fs::write(surround_occ_file(&street), rows(&[3, 2, 1, 4])).unwrap();
    mutate(&surround_occ_file(&street));
    nuscenes::write_npz(&occ3d_file(&street), &Grid::OCC3D, &vec![4; VOXELS]).unwrap();
    mutate(&occ3d_file(&street));
}
