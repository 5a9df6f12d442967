//! Data in nuScenes' format from other rigs and tools.

use std::fs;

use lowburn_data::nuscenes::{FREE, Grid, LabelSource, write_npz};

use crate::street::*;

/// Writes each point of the first scene's scans again, as `change` makes it of its five floats.
fn rewrite_scans(street: &Street, frames: usize, change: impl Fn(&[f32]) -> Vec<u8>) {
    for path in (0..frames).map(|frame| street.file("LIDAR_TOP", frame)) {
        let values: Vec<_> = fs::read(&path).unwrap().as_chunks().0.iter().map(|&v| f32::from_le_bytes(v)).collect();
        fs::write(path, values.chunks(5).flat_map(&change).collect::<Vec<_>>()).unwrap();
    }
}

#[test]
fn points_of_any_number_of_floats_give_the_same_frame() {
    let street = Street::new(1, 1);
    let (expected, original) = (frames(&street.open()), fs::read(street.file("LIDAR_TOP", 0)).unwrap());
    for (floats, is_told) in [(3, false), (4, false), (6, false), (7, false), (11, true)] {
        fs::write(street.file("LIDAR_TOP", 0), &original).unwrap();
        let widened = |point: &[f32]| [point, &[0.05, 1.0, 0.0, 0.0, 0.0, 0.0]].concat();
        rewrite_scans(&street, 1, |point| widened(point)[..floats].iter().flat_map(|v| v.to_le_bytes()).collect());
        let dataset = street.open_with(|options| options.lidar_fields = is_told.then_some(floats)).unwrap();
        assert_says(dataset.readings().concat(), &[&format!("LIDAR_TOP, with {floats} floats a point")]);
        assert!(frames(&dataset) == expected, "{floats}");
    }
}

#[test]
fn scans_of_doubles_or_with_a_header_are_refused() {
    let street = Street::new(1, 1);
    rewrite_scans(&street, 1, |point| point.iter().flat_map(|&v| (f64::from(v) / 1.1).to_le_bytes()).collect());
    assert_says(street.open_with(|_| {}).unwrap_err(), &["not 32-bit floats", "float32"]);
    fs::write(street.file("LIDAR_TOP", 0), "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nDATA ascii\n1 2 3\n").unwrap();
    assert_says(street.open_with(|_| {}).unwrap_err(), &["PCD file"]);
    assert_eq!(street.open_with(|options| options.unlabelled = true).unwrap().len(), 1);
}

#[test]
fn a_folder_of_labels_is_used_or_named() {
    let street = Street::new(1, 1);
    let token = street.rows("sample")[0]["token"].as_str().unwrap().to_owned();
    let folder = street.path(&format!("extra/voxels/street-0001/{token}"));
    fs::create_dir_all(&folder).unwrap();
    write_npz(&folder.join("labels.npz"), &Grid::OCC3D, &vec![FREE; Grid::OCC3D.voxels()]).unwrap();
    let dataset = street.open();
    assert_eq!(dataset.label_source(), LabelSource::Lidarseg);
    assert_says(dataset.notes().concat(), &["Occ3D labels", "voxels are not used", "--labels"]);

    relocate(&street.path("extra/voxels"), &street.path("occ3d"));
    let dataset = street.open();
    assert_eq!((dataset.label_source(), dataset.notes().len()), (LabelSource::Occ3d, 0));
    assert_says(dataset.readings().concat(), &["occ3d: Occ3D labels"]);
}
