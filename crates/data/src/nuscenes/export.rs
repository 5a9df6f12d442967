//! Writes a grid of classes as files that other programs open.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    iter,
    path::Path,
};

use npyz::{WriteOptions, WriterBuilder};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{FREE, Grid, classes};
use crate::{Draft, Error, Result};

/// Writes `classes` as Occ3D's `labels.npz`: `semantics`, and a `mask_lidar` and `mask_camera` of ones.
///
/// # Panics
/// If there is not one class for each voxel.
pub fn write_npz(path: &Path, grid: &Grid, classes: &[u8]) -> Result<()> {
    assert_eq!(classes.len(), grid.voxels(), "one class for each voxel");
    write_file(path, |file| {
        let mut archive = ZipWriter::new(file);
        let mut add = |name: &str, values: &mut dyn Iterator<Item = u8>| {
            archive.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Deflated))?;
            let mut entry = BufWriter::new(&mut archive);
            let options = WriteOptions::new().default_dtype().shape(&grid.shape.map(|side| side as u64));
            let mut array = options.writer(&mut entry).begin_nd()?;
            array.extend(values)?;
            array.finish()?;
            entry.flush()
        };
        add("semantics.npy", &mut classes.iter().copied())?;
        add("mask_lidar.npy", &mut iter::repeat_n(1, classes.len()))?;
        add("mask_camera.npy", &mut iter::repeat_n(1, classes.len()))?;
        archive.finish()?;
        Ok(())
    })
}

/// Writes the centre, colour and class of each occupied voxel as a binary PLY point cloud.
///
/// # Panics
/// If there is not one class for each voxel.
pub fn write_ply(path: &Path, grid: &Grid, classes: &[u8]) -> Result<()> {
    assert_eq!(classes.len(), grid.voxels(), "one class for each voxel");
    let occupied = || classes.iter().enumerate().filter(|&(_, &class)| class != FREE);
    write_file(path, |file| {
        writeln!(file, "ply\nformat binary_little_endian 1.0\nelement vertex {}", occupied().count())?;
        for property in ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue", "uchar class"] {
            writeln!(file, "property {property}")?;
        }
        writeln!(file, "end_header")?;
        for (voxel, &class) in occupied() {
            file.write_all(grid.centre(voxel).map(f32::to_le_bytes).as_flattened())?;
            file.write_all(&classes::colour(class))?;
            file.write_all(&[class])?;
        }
        Ok(())
    })
}

fn write_file(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let draft = Draft::create(path)?;
    let mut file = BufWriter::new(draft.file());
    write(&mut file).and_then(|()| file.flush()).map_err(Error::io(path))?;
    drop(file);
    draft.finish()
}
