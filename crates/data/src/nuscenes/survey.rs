//! Decides which key frames can be used, and with which labels. Files come and go, so this is done at every opening.

use std::{fs, path::PathBuf};

use rayon::prelude::*;

use super::{
    camera,
    catalog::{Accepted, Catalog},
    files::Files,
    grid::{Grid, MAX_VOXELS, Origin},
    index::{self, Index, Reading},
    labels::{Benchmark, LabelSource, unused_folders},
    layout::Layout,
    options::Options,
    point_format::PointFormat,
    scan,
};
use crate::{Error, Result, Skipped};

/// The most cameras in a frame.
const MAX_CAMERAS: usize = 64;
/// How many scans are looked into to learn the format of their points.
const TRIAL_SCANS: usize = 8;

/// Why a frame, or its scan, cannot be used.
enum Fault {
    /// A file is not there, as is usual with a part of a download.
    Missing(Skipped),
    Damaged(Skipped),
}

/// The points in a frame's scan, which its neighbours may use whatever else it lacks; and whether it has labels.
type Verdict = (Option<u32>, Result<bool, Fault>);

pub(super) fn catalog(paths: &[PathBuf], options: &Options) -> Result<Catalog> {
    let layout = Layout::find(paths, options)?;
    if let Some(grid) = options.grid.filter(|grid| !grid.is_valid()) {
        let remedy = format!("give it voxels of a positive size, and from 1 to {MAX_VOXELS} of them");
        return Err(Error::invalid(&layout.tables, format!("cannot label {grid:?}"), remedy));
    }
    let index = Index::open(&layout)?;
    let (files, lidarseg) = rayon::join(
        || Files::find(&layout, &index, "sensor", |row| &row.file),
        || Files::find(&layout, &index, "lidarseg", |row| &row.lidarseg),
    );
    let point_format = PointFormat::choose(&scans_to_try(&index, &files), options)?;
    let mut catalog = Catalog {
        point_classes: index::point_classes(&layout)?,
        point_format,
        layout,
        index,
        files,
        lidarseg,
        grid: options.grid.unwrap_or(Grid::OCC3D),
        source: LabelSource::Lidar,
        benchmark: None,
        points: Vec::new(),
        accepted: Vec::new(),
        skipped: Vec::new(),
        notes: Vec::new(),
    };
    catalog.choose_labels(options)?;
    catalog.mention_unused_labels(options);
    catalog.survey(options.unlabelled);
    catalog.measure_images();
    Ok(catalog)
}

fn scans_to_try(index: &Index, files: &Files) -> Vec<PathBuf> {
    let scans = (0..index.samples.len() as u32).filter_map(|frame| index.lidar_of(frame));
    scans.filter_map(|scan| files.path(index, scan).ok()).take(TRIAL_SCANS).collect()
}

impl Catalog {
    fn choose_labels(&mut self, options: &Options) -> Result<()> {
        let is_there =
            |(number, row): (_, &Reading)| !row.lidarseg.is_empty() && self.lidarseg.check(&self.index, number).is_ok();
        let has_lidarseg = self.index.readings.iter().enumerate().any(is_there);
        self.source = match (has_lidarseg, self.index.box_count) {
            (true, _) => LabelSource::Lidarseg,
            (false, 0) => LabelSource::Lidar,
            (false, _) => LabelSource::Boxes,
        };
        match (Benchmark::find(&self.layout, &self.index, options.labels.as_deref()), &options.labels) {
            (Some(found), _) if options.grid.is_none_or(|grid| grid == found.grid()) => {
                (self.source, self.grid, self.benchmark) = (found.source(), found.grid(), Some(found));
            }
            (Some(found), Some(path)) => {
                let cause = format!("these are {}, on another grid than the model's", found.source());
                return Err(Error::invalid(path, cause, "give the kind of labels that the model was trained on"));
            }
            (Some(found), None) => self.notes.push(format!("{} are not used: their grid is another", found.source())),
            (None, Some(path)) if has_lidarseg && self.layout.has_lidarseg_in(path) => {}
            (None, Some(path)) => {
                let remedy = "give --labels the folder of Occ3D's `gts`, of SurroundOcc's .npy files, or of `lidarseg`";
                return Err(Error::invalid(path, "no labels here belong to a frame of these tables", remedy));
            }
            (None, None) => {}
        }
        if let Some(table) = self.layout.lidarseg.as_ref().filter(|_| !has_lidarseg && self.benchmark.is_none()) {
            self.notes.push(format!("none of the files that {} lists was found", table.display()));
        }
        Ok(())
    }

    fn mention_unused_labels(&mut self, options: &Options) {
        for unused in unused_folders(&self.layout, &self.index, self.benchmark.as_ref()) {
            if !options.unlabelled && options.grid.is_none_or(|grid| grid == unused.grid()) {
                let (source, folder) = (unused.source(), unused.folder.display());
                self.notes.push(format!("the {source} in {folder} are not used; to use them, give that to --labels"));
            }
        }
    }

    fn survey(&mut self, unlabelled: bool) {
        let frames = self.index.samples.len();
        let mut verdicts: Vec<_> =
            (0..frames as u32).into_par_iter().map(|frame| self.judge(frame, unlabelled)).collect();
        let mut first = 0;
        for scene in self.index.samples.chunk_by(|one, next| one.scene == next.scene) {
            self.refuse_short_scans(first as u32, &mut verdicts[first..first + scene.len()], unlabelled);
            first += scene.len();
        }
        let mut missing = 0;
        for (frame, (points, verdict)) in (0..).zip(verdicts) {
            self.points.push(points);
            match verdict {
                Ok(labelled) => self.accepted.push(Accepted { frame, labelled }),
                Err(Fault::Damaged(skipped)) => self.skipped.push(skipped),
                Err(Fault::Missing(skipped)) => {
                    missing += 1;
                    self.skipped.push(skipped);
                }
            }
        }
        if missing > 0 {
            self.notes.push(format!(
                "{missing} of the {frames} key frames in the tables lack files, as after a partial download, \
                 and are left out"
            ));
        }
    }

    /// A file that was cut between two points shows only beside the others of its scene, which starts at `first`.
    fn refuse_short_scans(&self, first: u32, scene: &mut [Verdict], unlabelled: bool) {
        let Some(usual) = scan::usual_count(scene.iter().filter_map(|(points, _)| *points).collect()) else { return };
        for (frame, (points, verdict)) in (first..).zip(scene) {
            let Some(few) = points.take_if(|points| *points < usual / 4 * 3) else { continue };
            let reason = format!("the LiDAR file is cut short: it has {few} points, and its scene's others {usual}");
            let path = self.files.path(&self.index, self.reference(frame)).unwrap_or_default();
            if verdict.is_ok() {
                *verdict =
                    if unlabelled { Ok(false) } else { Err(Fault::Damaged(Skipped::new(path.display(), reason))) };
            }
        }
    }

    fn judge(&self, frame: u32, unlabelled: bool) -> Verdict {
        if let Err(reason) = self.check_rows(frame) {
            return (None, Err(Fault::Damaged(self.skip(frame, reason))));
        }
        let scan = self.check_scan(frame);
        let points = scan.as_ref().ok().copied();
        let labels = || match (&self.benchmark, scan) {
            (Some(benchmark), Ok(_) | Err(Fault::Missing(_))) => match benchmark.path(&self.index, frame) {
                path if path.is_file() => Ok(()),
                path => Err(Fault::Missing(Skipped::new(path.display(), "the label file is missing"))),
            },
            (_, scan) => scan.map(drop),
        };
        let verdict = match self.index.cameras_of(frame).try_for_each(|image| self.files.check(&self.index, image)) {
            Err(skipped) => Err(Fault::Missing(skipped)),
            Ok(()) if unlabelled => Ok(labels().is_ok()),
            Ok(()) => labels().map(|()| true),
        };
        (points, verdict)
    }

    fn check_rows(&self, frame: u32) -> Result<(), String> {
        let index = &self.index;
        if index.samples[frame as usize].scene.is_empty() {
            return Err("its scene is not in scene.json, or has no name".into());
        }
        let mut previous = None;
        for reading in &index.readings[index.readings_of(frame)] {
            let Some(mount) = index.mounts.get(reading.mount as usize) else {
                return Err(format!("calibrated_sensor.json or sensor.json lacks the row for {}", reading.file));
            };
            let channel = &mount.channel;
            if previous.replace(channel) == Some(channel) {
                return Err(format!("it has two key frames of {channel}"));
            } else if !reading.ego_to_global.is_valid() {
                return Err(format!("ego_pose.json has no valid pose for {channel}"));
            } else if !mount.sensor_to_ego.is_valid() || (mount.is_camera && !camera::is_pinhole(&mount.intrinsic)) {
                return Err(format!("calibrated_sensor.json has no valid calibration for {channel}"));
            }
        }
        if self.grid.origin == Origin::Lidar && index.lidar_of(frame).is_none() {
            return Err("the grid is fixed to the LiDAR, and sample_data.json lists none".into());
        }
        match index.cameras_of(frame).count() {
            0 => Err("sample_data.json lists no camera for it".into()),
            1..=MAX_CAMERAS => Ok(()),
            count => Err(format!("it has {count} cameras, and the limit is {MAX_CAMERAS}")),
        }
    }

    fn check_scan(&self, frame: u32) -> Result<u32, Fault> {
        let no_row = |table| Fault::Missing(self.skip(frame, format!("{table}.json lists no LiDAR scan for it")));
        let lidar = self.index.lidar_of(frame).ok_or_else(|| no_row("sample_data"))?;
        let measure = |files: &Files| {
            let path = files.path(&self.index, lidar).map_err(Fault::Missing)?;
            let file = fs::metadata(&path).map_err(|cause| Fault::Damaged(Skipped::new(path.display(), cause)))?;
            Ok((file.len(), path))
        };
        let (bytes, path) = measure(&self.files)?;
        let points =
            self.point_format.count(bytes).map_err(|reason| Fault::Damaged(Skipped::new(path.display(), reason)))?;
        if self.source == LabelSource::Lidarseg {
            if self.index.readings[lidar].lidarseg.is_empty() {
                return Err(no_row("lidarseg"));
            }
            let (labels, path) = measure(&self.lidarseg)?;
            if labels != u64::from(points) {
                let reason = format!("it has {labels} labels, but the scan has {points} points");
                return Err(Fault::Damaged(Skipped::new(path.display(), reason)));
            }
        }
        Ok(points)
    }

    /// Takes from its header the size of each image that the tables give none for. One that cannot be read keeps
    /// none, and its frame is skipped when it is loaded.
    fn measure_images(&mut self) {
        let images = self.accepted.iter().flat_map(|accepted| self.index.cameras_of(accepted.frame));
        let unsized_images: Vec<_> = images.filter(|&reading| self.index.readings[reading].size.contains(&0)).collect();
        let measure = |&reading: &usize| camera::measure(&self.files.path(&self.index, reading).ok()?);
        let sizes: Vec<_> = unsized_images.par_iter().map(measure).collect();
        for (reading, size) in unsized_images.into_iter().zip(sizes) {
            self.index.readings[reading].size = size.unwrap_or_default();
        }
    }
}
