//! The label files of Occ3D and SurroundOcc.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::File,
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use zip::ZipArchive;

use super::{npy::Array, source::LabelSource, voxels::Labels};
use crate::{
    Bytes, Skipped,
    nuscenes::{FREE, Grid, classes::OTHERS, files, index::Index, layout::Layout},
};

/// The largest label file. A whole grid as rows of four 64-bit numbers is 20 MiB.
const MAX_FILE_BYTES: Bytes = Bytes::mib(32);

/// A folder of label files.
pub(in crate::nuscenes) struct Benchmark {
    pub folder: PathBuf,
    naming: Naming,
}

#[derive(Clone, Copy)]
enum Naming {
    /// Occ3D's `<scene>/<sample token>/labels.npz`.
    SceneAndToken,
    /// The same without the folders of the scenes.
    Token,
    /// SurroundOcc's `<LiDAR file>.npy`.
    Scan,
}

/// Where each benchmark's files lie once it is unpacked in a data folder, best first.
const USUAL: [(&str, Naming); 5] = [
    ("gts", Naming::SceneAndToken),
    ("occ3d/gts", Naming::SceneAndToken),
    ("surroundocc/samples", Naming::Scan),
    ("nuscenes_occ/samples", Naming::Scan),
    ("occ3d", Naming::SceneAndToken),
];
/// Where else they may lie in a folder that is said to hold labels.
const DIRECT: [(&str, Naming); 4] =
    [("", Naming::SceneAndToken), ("", Naming::Token), ("", Naming::Scan), ("samples", Naming::Scan)];

impl Benchmark {
    /// The first folder with the labels of some frame: under `given` if there is one, else under the data's roots.
    pub fn find(layout: &Layout, index: &Index, given: Option<&Path>) -> Option<Self> {
        let under = |root: &Path, &(folder, naming): &(&str, Naming)| Self { folder: root.join(folder), naming };
        let candidates: Vec<_> = match given {
            Some(root) => USUAL.iter().chain(&DIRECT).map(|place| under(root, place)).collect(),
            None => USUAL.iter().flat_map(|place| layout.roots.iter().map(move |root| under(root, place))).collect(),
        };
        let frames = 0..index.samples.len() as u32;
        let mut candidates = candidates.into_iter().filter(|candidate| candidate.folder.is_dir());
        candidates.find(|candidate| frames.clone().any(|frame| candidate.path(index, frame).is_file()))
    }

    /// The labels that lie directly in `folder`, which has entries of these `names`.
    pub(super) fn in_folder(folder: &Path, names: &HashSet<OsString>, index: &Index) -> Option<Self> {
        let namings = [Naming::SceneAndToken, Naming::Token, Naming::Scan];
        namings.into_iter().map(|naming| Self { folder: folder.to_owned(), naming }).find(|candidate| {
            let files = (0..index.samples.len() as u32).map(|frame| candidate.name(index, frame));
            let mut listed = files.filter(|file| file.iter().next().is_some_and(|first| names.contains(first)));
            listed.any(|file| folder.join(file).is_file())
        })
    }

    pub fn source(&self) -> LabelSource {
        if matches!(self.naming, Naming::Scan) { LabelSource::SurroundOcc } else { LabelSource::Occ3d }
    }

    pub fn grid(&self) -> Grid {
        if matches!(self.naming, Naming::Scan) { Grid::SURROUND_OCC } else { Grid::OCC3D }
    }

    pub fn path(&self, index: &Index, frame: u32) -> PathBuf {
        self.folder.join(self.name(index, frame))
    }

    /// The way from the folder to a frame's file.
    fn name(&self, index: &Index, frame: u32) -> PathBuf {
        let sample = &index.samples[frame as usize];
        match self.naming {
            Naming::SceneAndToken => Path::new(&*sample.scene).join(&*sample.token).join("labels.npz"),
            Naming::Token => Path::new(&*sample.token).join("labels.npz"),
            Naming::Scan => {
                let scan = index.lidar_of(frame).map_or("", |lidar| files::split(&index.readings[lidar].file).1);
                format!("{scan}.npy").into()
            }
        }
    }

    pub fn read(&self, index: &Index, frame: u32) -> Result<Labels, Skipped> {
        let path = self.path(index, frame);
        let read = || {
            let file = File::open(&path)?;
            if Bytes(file.metadata()?.len()) > MAX_FILE_BYTES {
                return Err(io::Error::other(format!("it is larger than the limit of {MAX_FILE_BYTES}")));
            }
            let file = BufReader::new(file);
            if matches!(self.naming, Naming::Scan) { read_surround_occ(file) } else { read_occ3d(file) }
        };
        read().map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Skipped::new(path.display(), "the label file is cut short"),
            _ => Skipped::new(path.display(), format!("cannot read the labels: {cause}")),
        })
    }

    /// Four 16-bit numbers for each voxel, and the buffers of the archive.
    pub fn scratch(&self) -> Bytes {
        Bytes(8) * self.grid().voxels() + Bytes::mib(1)
    }
}

fn read_occ3d(file: BufReader<File>) -> io::Result<Labels> {
    let grid = Grid::OCC3D;
    let mut archive = ZipArchive::new(file)?;
    let mut read = |name: &str, largest: u8| {
        let entry = archive.by_name(&format!("{name}.npy"));
        let entry = entry.map_err(|cause| io::Error::other(format!("`{name}`: {cause}")))?;
        let array = Array::read(entry, grid.voxels())?;
        if array.shape != grid.shape.map(|side| side as u64) {
            return Err(io::Error::other(format!("`{name}` has the shape {:?}, not {:?}", array.shape, grid.shape)));
        }
        let ([_, rows, layers], mut values) = (grid.shape, Vec::with_capacity(grid.voxels()));
        for voxel in 0..grid.voxels() {
            match array.at([voxel / (rows * layers), voxel / layers % rows, voxel % layers]) {
                value if value <= largest.into() => values.push(value as u8),
                value => return Err(io::Error::other(format!("`{name}` holds {value}; the largest is {largest}"))),
            }
        }
        Ok(values)
    };
    Ok(Labels::new(read("semantics", FREE)?, read("mask_camera", 1)?.into_iter().map(|seen| seen == 1).collect()))
}

fn read_surround_occ(file: BufReader<File>) -> io::Result<Labels> {
    let grid = Grid::SURROUND_OCC;
    let array = Array::read(file, 4 * grid.voxels())?;
    let [rows, 4] = array.shape[..] else {
        return Err(io::Error::other(format!("the shape is {:?}, not rows of x, y, z and class", array.shape)));
    };
    let mut classes = vec![FREE; grid.voxels()];
    for row in 0..rows as usize {
        let [x, y, z, class] = [0, 1, 2, 3].map(|column| usize::from(array.at([row, column])));
        if [x, y, z].iter().zip(grid.shape).any(|(&cell, side)| cell >= side) || class > FREE.into() {
            return Err(io::Error::other(format!(
                "the row {:?} lies outside the grid or the classes",
                [x, y, z, class]
            )));
        }
        classes[grid.index([x, y, z])] = class as u8;
    }
    let mask = classes.iter().map(|&class| class != OTHERS).collect();
    Ok(Labels::new(classes, mask))
}
