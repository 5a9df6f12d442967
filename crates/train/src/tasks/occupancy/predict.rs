//! What `predict` makes of frames: a grid, a point cloud and a picture of each, or a table that counts their voxels.

use std::{fs, path::Path};

use lowburn_data::{
    Draft, Error as FileError,
    nuscenes::{self, CLASS_NAMES},
};
use lowburn_models::occupancy::Prediction;

use super::OccupancyTask;
use crate::{
    Inference, Result,
    tasks::{Destination, note},
};

pub(super) fn write(task: &OccupancyTask, inference: &Inference, destination: &Destination) -> Result<u64> {
    match destination {
        Destination::Path(folder) if !destination.is_stream() => files(task, inference, folder),
        _ => counts(task, inference, destination),
    }
}

fn files(task: &OccupancyTask, inference: &Inference, folder: &Path) -> Result<u64> {
    if folder.is_file() {
        return Err(FileError::invalid(folder, "is a file", "name a folder, since each frame gives three files").into());
    }
    fs::create_dir_all(folder).map_err(FileError::io(folder))?;
    let mut count = 0;
    task.run(&task.inputs.main, None, inference, |frame, Prediction { classes, .. }| {
        let path = |extension: &str| folder.join(format!("{}.{extension}", frame.file_stem()));
        nuscenes::write_npz(&path("npz"), &frame.grid, &classes)?;
        nuscenes::write_ply(&path("ply"), &frame.grid, &classes)?;
        count += 1;
        Ok(Draft::save(&path("png"), &nuscenes::figure(frame, &classes).to_png())?)
    })?;
    Ok(count)
}

fn counts(task: &OccupancyTask, inference: &Inference, destination: &Destination) -> Result<u64> {
    note("These are each frame's voxels, counted by class. --out FOLDER writes the grids, point clouds and pictures");
    let mut file = destination.open()?;
    file.row(["scene", "frame", "token"].iter().chain(&CLASS_NAMES))?;
    let mut count = 0;
    task.run(&task.inputs.main, None, inference, |frame, Prediction { classes, .. }| {
        let mut voxels = [0u64; CLASS_NAMES.len()];
        classes.iter().for_each(|&class| voxels[usize::from(class)] += 1);
        let names = [frame.scene.clone(), frame.number.to_string(), frame.token.clone()];
        count += 1;
        file.row(names.into_iter().chain(voxels.map(|count| count.to_string())))
    })?;
    file.finish()?;
    Ok(count)
}
