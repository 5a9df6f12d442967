//! How many floats make a LiDAR point. A scan has no header that says so.
//!
//! nuScenes has five little-endian f32 (x, y, z, intensity, ring), KITTI's converters write four, and rigs add more.

use std::{
    fs::File,
    io::Read,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use super::options::Options;
use crate::{Error, Result};

const NUSCENES_FLOATS: usize = 5;
/// What can be told from the scans, and what can be asked for.
const GUESSED_FLOATS: RangeInclusive<usize> = 3..=8;
const ALLOWED_FLOATS: RangeInclusive<usize> = 3..=32;
/// The most points in a scan. nuScenes has 35,000, and a 128-beam sensor gives about 500,000.
const MAX_SCAN_POINTS: u64 = 1 << 22;
/// How much of a scan is looked at, and the fewest floats that tell anything.
const TRIAL_BYTES: u64 = 64 << 10;
const FEWEST_FLOATS: usize = 64;
/// Another count replaces nuScenes' if it leaves under this share of the roughness.
const CLEARLY_SMOOTHER: f32 = 0.75;
/// Twice the right count is as smooth as the right one, so the smallest count this near to the best is taken.
const AS_SMOOTH: f32 = 1.2;
const HEADERS: [(&[u8], &str); 5] =
    [(b"# .PCD", "PCD"), (b"VERSION", "PCD"), (b"ply\n", "PLY"), (b"LASF", "LAS"), (b"\x93NUMPY", "NumPy")];
const SAVE_PLAINLY: &str = "save each scan as plain float32 values, as `points.astype('float32').tofile(path)` does";

#[derive(Clone, Copy, Debug)]
pub(super) struct PointFormat {
    floats: usize,
}

impl PointFormat {
    /// The format that the options name, else the one that these `scans` show.
    pub fn choose(scans: &[PathBuf], options: &Options) -> Result<Self> {
        let first = scans.first().map_or(Path::new("the LiDAR files"), PathBuf::as_path);
        if let Some(floats) = options.lidar_fields {
            if !ALLOWED_FLOATS.contains(&floats) {
                return Err(Error::invalid(first, format!("a point cannot have {floats} floats"), "give from 3 to 32"));
            }
            return Ok(Self { floats });
        }
        let starts: Vec<_> = scans.iter().map(|scan| start_of(scan)).collect();
        let values: Vec<_> = starts.iter().map(|start| floats_in(start)).collect();
        let format = Self { floats: likeliest_count(&values) };
        let mut faults = starts.iter().zip(&values).map(|(start, values)| format.fault(start, values));
        // Prediction reads no scan, and one bad file among good ones costs only its own frame.
        match faults.next().flatten() {
            Some(cause) if !options.unlabelled && faults.all(|fault| fault.is_some()) => {
                Err(Error::invalid(first, cause, SAVE_PLAINLY))
            }
            _ => Ok(format),
        }
    }

    pub fn floats(self) -> usize {
        self.floats
    }

    /// The length of one point.
    pub fn bytes(self) -> usize {
        self.floats * size_of::<f32>()
    }

    /// The number of points in a file of this length, or what is wrong with it.
    pub fn count(self, bytes: u64) -> Result<u32, String> {
        let width = self.bytes() as u64;
        match (bytes / width, bytes % width) {
            (0, 0) => Err("the LiDAR file is empty".into()),
            (points @ ..=MAX_SCAN_POINTS, 0) => Ok(points as u32),
            (points, 0) => Err(format!("the scan has {points} points, and the limit is {MAX_SCAN_POINTS}")),
            _ => Err(format!(
                "the LiDAR file is cut short: {bytes} bytes are not whole points of {} floats (--lidar-fields)",
                self.floats
            )),
        }
    }

    /// Why a scan with this start cannot be in this format.
    fn fault(self, start: &[u8], values: &[f32]) -> Option<String> {
        if let Some((_, name)) = HEADERS.iter().find(|(mark, _)| start.starts_with(mark)) {
            return Some(format!("it is a {name} file, and nuScenes' scans have no header"));
        }
        let is_absurd = |value: &f32| value.is_finite() && value.abs() > 1e8;
        let absurd = values.chunks_exact(self.floats).filter(|point| point[..3].iter().any(is_absurd)).count();
        (absurd * 5 > values.len() / self.floats).then(|| "its values are not 32-bit floats in metres".to_owned())
    }
}

/// A scan that cannot be read tells nothing here, and is reported with its frame.
fn start_of(scan: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = File::open(scan).and_then(|file| file.take(TRIAL_BYTES).read_to_end(&mut start));
    start
}

fn floats_in(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

/// A value resembles the same field of the next point more than it does other fields.
fn likeliest_count(scans: &[Vec<f32>]) -> usize {
    let telling = || scans.iter().filter(|values| values.len() >= FEWEST_FLOATS);
    let total = |count: usize| telling().map(|values| roughness(values, count)).sum::<f32>();
    let best = GUESSED_FLOATS.map(total).fold(f32::INFINITY, f32::min);
    if best >= CLEARLY_SMOOTHER * total(NUSCENES_FLOATS) {
        return NUSCENES_FLOATS;
    }
    GUESSED_FLOATS.into_iter().find(|&count| total(count) <= AS_SMOOTH * best).unwrap_or(NUSCENES_FLOATS)
}

/// The mean unlikeness of values that are `lag` apart: in sign, in being whole, and in size.
fn roughness(values: &[f32], lag: usize) -> f32 {
    let unlikeness = |(&one, &other): (&f32, &f32)| {
        let size = (one - other).abs() / (one.abs() + other.abs());
        let kinds = u8::from((one < 0.0) != (other < 0.0)) + u8::from((one.fract() == 0.0) != (other.fract() == 0.0));
        f32::from(kinds) + if size.is_finite() { size } else { 0.0 }
    };
    values.iter().zip(&values[lag..]).map(unlikeness).sum::<f32>() / (values.len() - lag) as f32
}
