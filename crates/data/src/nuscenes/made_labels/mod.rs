//! Makes a frame's labels from its LiDAR scan and those of the key frames around it, and caches them.
//!
//! A voxel with a return is occupied, one that a beam crossed is free, and the rest is unobserved. Sweeps between key
//! frames are not used: they have neither classes nor boxes, and many downloads lack them.

pub(super) mod rays;

use std::{
    fs::File,
    io::{Read, Write},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use glam::DVec3;

use crate::{
    Bytes, Error, Result, Skipped, cache,
    nuscenes::{
        FREE, Grid,
        catalog::Catalog,
        classes::{self, OTHERS},
        geometry::{Transform, space},
        index::{Annotation, MAX_BOXES},
        labels::{LabelSource, Labels},
        scan,
    },
};

/// Changes whenever the same files would give other labels.
const RECIPE: &str = "made labels 1";
/// Key frames used on each side: two seconds. Poses have no height, so a longer stack lies in layers on a slope.
const NEIGHBOURS: usize = 4;
/// How far, in metres, an object's points may lie outside its box: boxes are tight, and a scan takes 50 ms.
const BOX_MARGIN: f64 = 0.2;
/// Without lidarseg, points up to this height above a box's floor, in metres, are taken for the road.
const ROAD_CLEARANCE: f64 = 0.1;
/// A return this many metres below the sensor may be ground.
const GROUND_DROP: f64 = 1.0;
/// In a grid under construction and in the cache, a voxel that no beam reached.
const UNOBSERVED: u8 = u8::MAX;

pub(super) fn load(catalog: &Catalog, frame: u32) -> Result<Labels, Skipped> {
    // The cache only saves time, so failing to use it is no reason to lose the frame.
    let entry = cache_entry(catalog, frame).ok();
    let mut voxels = match entry.as_deref().and_then(|entry| recall(entry, &catalog.grid)) {
        Some(voxels) => voxels,
        None => {
            let voxels = make(catalog, frame)?;
            let _ = entry.map(|entry| store(&entry, &voxels));
            voxels
        }
    };
    let mask = voxels.iter().map(|&voxel| voxel != UNOBSERVED).collect();
    voxels.iter_mut().for_each(|voxel| *voxel = FREE.min(*voxel));
    Ok(Labels::new(voxels, mask))
}

pub(super) fn scratch(catalog: &Catalog, frame: u32) -> Bytes {
    let points = || window(catalog, frame).map(|frame| catalog.points[frame as usize].unwrap_or(0) as usize);
    let votes = Bytes(size_of::<u32>() as u64) * points().sum();
    let bodies = Bytes(2 * size_of::<Body>() as u64) * catalog.index.box_count.min(MAX_BOXES);
    let largest_scan = scan::scratch(catalog, points().max().unwrap_or(0));
    let making = votes + bodies + catalog.index.box_scratch(2 * NEIGHBOURS + 1) + largest_scan;
    // The compressed grid, and the compressor's tables.
    making + Bytes(2) * catalog.grid.voxels() + Bytes::mib(2)
}

/// The frames of the same scene whose scans are stacked.
fn window(catalog: &Catalog, frame: u32) -> RangeInclusive<u32> {
    let (before, from) = catalog.index.samples.split_at(frame as usize);
    let earlier = before.iter().rev().take(NEIGHBOURS).take_while(|other| other.scene == from[0].scene).count();
    let later = from[1..].iter().take(NEIGHBOURS).take_while(|other| other.scene == from[0].scene).count();
    frame - earlier as u32..=frame + later as u32
}

/// The frames of the window that have a usable scan, each with its reading.
fn scans(catalog: &Catalog, frame: u32) -> impl Iterator<Item = (u32, usize)> {
    let usable = window(catalog, frame).filter(|&frame| catalog.points[frame as usize].is_some());
    usable.map(|frame| (frame, catalog.reference(frame)))
}

fn cache_entry(catalog: &Catalog, frame: u32) -> Result<PathBuf> {
    let Catalog { index, grid, source, point_classes, point_format, .. } = catalog;
    let tables = index.stamp.name();
    let recipe = format!("{RECIPE} {tables} {frame} {grid:?} {source:?} {point_classes:?} {point_format:?}");
    let mut stamp = cache::Stamp::new(&recipe);
    let lidarseg = (*source == LabelSource::Lidarseg).then_some(&catalog.lidarseg);
    for files in [&catalog.files].into_iter().chain(lidarseg) {
        for path in scans(catalog, frame).flat_map(|(_, lidar)| files.path(index, lidar)) {
            stamp.file(&path)?;
        }
    }
    Ok(cache::folder("nuscenes-labels")?.join(stamp.name()).with_extension("zst"))
}

fn recall(entry: &Path, grid: &Grid) -> Option<Vec<u8>> {
    let mut packed = Vec::new();
    let longest = zstd::zstd_safe::compress_bound(grid.voxels());
    File::open(entry).ok()?.take(longest as u64).read_to_end(&mut packed).ok()?;
    zstd::bulk::decompress(&packed, grid.voxels()).ok().filter(|voxels| voxels.len() == grid.voxels())
}

fn store(entry: &Path, voxels: &[u8]) -> Result<()> {
    let write = |file: &mut File| {
        let mut compressor = zstd::bulk::Compressor::new(3)?;
        compressor.include_checksum(true)?;
        file.write_all(&compressor.compress(voxels)?)
    };
    cache::publish(entry, |file| write(file).map_err(Error::io(entry)))
}

fn make(catalog: &Catalog, target: u32) -> Result<Vec<u8>, Skipped> {
    let (grid, frames) = (&catalog.grid, window(catalog, target));
    let boxes = catalog.index.boxes(frames.clone()).map_err(|cause| catalog.skip(target, cause))?;
    let global_to_grid = catalog.global_to_grid(target);
    let bodies = |frame: u32| -> Vec<Body> {
        boxes[(frame - frames.start()) as usize].iter().map(|row| Body::new(row, global_to_grid)).collect()
    };
    let present = bodies(target);

    let mut voxels = vec![UNOBSERVED; grid.voxels()];
    let total: usize = frames.clone().filter_map(|frame| catalog.points[frame as usize]).map(|n| n as usize).sum();
    let mut votes = Votes(Vec::with_capacity(total));
    let mut order: Vec<_> = scans(catalog, target).collect();
    order.sort_by_key(|&(frame, _)| frame == target);
    for (frame, lidar) in order {
        if frame == target {
            // Beams of other instants crossed the places where objects stand now.
            present.iter().for_each(|body| body.forget(grid, &mut voxels));
        }
        let sensor_to_grid = catalog.index.sensor_to_global(lidar).then(global_to_grid);
        let bodies = bodies(frame);
        for point in scan::read(catalog, frame)? {
            let position = sensor_to_grid.point(point.position);
            clear_beam(grid, &mut voxels, sensor_to_grid.origin(), position);

            let body = Body::owner(&bodies, position, point.class);
            let class = point.class.or(body.map(|body| body.class)).unwrap_or(OTHERS);
            let position_now = match body {
                _ if frame == target => Some(position),
                Some(body) => body.carry(position, &present),
                // With no box to follow it by, a moving thing would leave a trail.
                None => (!classes::can_move(class)).then_some(position),
            };
            if let Some(voxel) = position_now.and_then(|position| grid.voxel_at(grid.in_voxels(position))) {
                votes.cast(voxel, class);
            }
        }
    }
    votes.settle(&mut voxels);
    Ok(voxels)
}

/// Frees the voxels that a beam crossed. It stops early, or it would wear away the surface that it grazes.
fn clear_beam(grid: &Grid, voxels: &mut [u8], sensor: DVec3, hit: DVec3) {
    let (from, to) = (grid.in_voxels(sensor), grid.in_voxels(hit));
    let mut reach = 1.0 - from.distance(to).recip();
    if sensor.z - hit.z > GROUND_DROP {
        // A beam runs for metres through the layer of the ground before it lands: stop just above that layer.
        reach = reach.min((from.z - (to.z.floor() + 1.001)) / (from.z - to.z));
    }
    if reach > 0.0 {
        rays::walk(grid, from, from.lerp(to, reach), |voxel| voxels[voxel] = FREE);
    }
}

/// One entry for each return: its voxel above five bits of class. A grid has at most 2^25 voxels.
struct Votes(Vec<u32>);

impl Votes {
    fn cast(&mut self, voxel: usize, class: u8) {
        self.0.push((voxel as u32) << 5 | u32::from(class));
    }

    /// Gives each voxel with a return the class of most of them. A tie goes to the higher id, so never to "others".
    fn settle(mut self, voxels: &mut [u8]) {
        self.0.sort_unstable();
        for returns in self.0.chunk_by(|a, b| a >> 5 == b >> 5) {
            if let Some(&[winner, ..]) = returns.chunk_by(|a, b| a == b).max_by_key(|votes| votes.len()) {
                voxels[(winner >> 5) as usize] = (winner & 31) as u8;
            }
        }
    }
}

/// An annotated box of some instant, placed in the target's grid.
struct Body {
    instance: u32,
    class: u8,
    to_grid: Transform<space::Body, space::Grid>,
    from_grid: Transform<space::Grid, space::Body>,
    half: DVec3,
    /// No point of the box or its margin is farther from the centre.
    radius: f64,
}

impl Body {
    fn new(row: &Annotation, global_to_grid: Transform<space::Global, space::Grid>) -> Self {
        let (to_grid, half) = (row.transform().then(global_to_grid), DVec3::from(row.size) / 2.0);
        let radius = (half + BOX_MARGIN).length();
        Self { instance: row.instance, class: row.class, to_grid, from_grid: to_grid.inverse(), half, radius }
    }

    /// The box that a return belongs to. Where the margins of several overlap, the one that it lies deepest in.
    fn owner(bodies: &[Self], position: DVec3, class: Option<u8>) -> Option<&Self> {
        if class.is_some_and(classes::is_scenery) {
            return None;
        }
        let near = bodies.iter().filter(|body| body.to_grid.origin().distance_squared(position) <= body.radius.powi(2));
        let inside = near.filter_map(|body| {
            let local = body.from_grid.point(position);
            let outside = (local.abs() - body.half).max_element();
            let is_road = class.is_none() && local.z < ROAD_CLEARANCE - body.half.z;
            (outside <= BOX_MARGIN && !is_road).then_some((outside, body))
        });
        inside.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, body)| body)
    }

    /// Where a point of this object is now, if the object is still among `present`.
    fn carry(&self, position: DVec3, present: &[Self]) -> Option<DVec3> {
        let now = present.iter().find(|now| now.instance == self.instance && now.instance != Annotation::UNTRACKED)?;
        Some(now.to_grid.point(self.from_grid.point(position)))
    }

    /// Marks as unobserved the voxels whose centres lie in the box.
    fn forget(&self, grid: &Grid, voxels: &mut [u8]) {
        let corner = |offset: f64| grid.in_voxels(self.to_grid.origin() + offset).max(DVec3::ZERO).min(grid.extent());
        let (low, high) = (corner(-self.radius), corner(self.radius).ceil());
        let [xs, ys, zs] = [0, 1, 2].map(|axis| low[axis] as usize..high[axis] as usize);
        for (x, y) in xs.flat_map(|x| ys.clone().map(move |y| (x, y))) {
            for voxel in zs.clone().map(|z| grid.index([x, y, z])) {
                let centre = DVec3::from(grid.centre(voxel).map(f64::from));
                if self.from_grid.point(centre).abs().cmple(self.half).all() {
                    voxels[voxel] = UNOBSERVED;
                }
            }
        }
    }
}
