//! One camera's image at the model's size, and the projection that goes with it.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use glam::{DMat3, DVec3, DVec4};

use super::{
    catalog::Catalog,
    geometry::{Transform, space},
};
use crate::{
    Bytes, Skipped,
    pixels::{self, Crop, DecodeError, Filter, Header, Rgb},
};

/// What one camera saw.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Camera {
    /// The channel, such as `CAM_FRONT`.
    pub name: String,
    /// Scaled until it covers the size asked for, then cropped: rows from the top, or columns from both sides.
    pub pixels: Rgb,
    /// Takes `[x, y, z, 1]` in the grid's frame to `[u·d, v·d, d]`, where d is the depth in metres. Pixel (i, j) of
    /// `pixels` covers u in `i..i + 1` and v in `j..j + 1`.
    pub grid_to_image: [[f32; 4]; 3],
    /// `[R | t]` from the camera's frame (x right, y down, z forward), at its own instant, to the grid's.
    pub camera_to_grid: [[f64; 4]; 3],
}

impl Camera {
    /// `[u, v, depth]` of a point in the grid's frame, if it lies before the camera and inside the image.
    pub fn project(&self, [x, y, z]: [f32; 3]) -> Option<[f32; 3]> {
        let [u, v, depth] = self.grid_to_image.map(|[a, b, c, d]| a * x + b * y + c * z + d);
        let (u, v) = (u / depth, v / depth);
        let inside = (0.0..self.pixels.width as f32).contains(&u) && (0.0..self.pixels.height as f32).contains(&v);
        (depth > 0.0 && inside).then_some([u, v, depth])
    }
}

pub(super) fn is_pinhole(intrinsic: &[f64; 9]) -> bool {
    intrinsic[0] > 0.0 && intrinsic[4] > 0.0 && intrinsic[6..] == [0.0, 0.0, 1.0]
}

pub(super) fn measure(path: &Path) -> Option<[u32; 2]> {
    Header::of_file(path).ok().map(|header| [header.width(), header.height()])
}

/// The memory granted to an image that the tables say is `stored` pixels. [`load`] refuses one that needs more.
pub(super) fn scratch(stored: [u32; 2], size: [u32; 2]) -> Bytes {
    let area = |[width, height]: [u32; 2]| u64::from(width) * u64::from(height);
    // An image past the decoder's limits is refused by its header, so a wrong row must not inflate the plan.
    let stored = if area(stored) > pixels::MAX_PIXELS { [0; 2] } else { stored };
    let between = [stored[0].max(stored[1]), size[0].max(size[1])];
    // 16 bytes a pixel hold a progressive JPEG or a PNG, with its file.
    Bytes(area(stored)) * 16 + Bytes(area(between)) * 3 + Bytes(area(size)) * 6 + Bytes::mib(6)
}

/// An image's path and header, if it is whole and of the size in the tables.
pub(super) fn open(catalog: &Catalog, reading: usize) -> Result<(PathBuf, Header), Skipped> {
    let path = catalog.files.path(&catalog.index, reading)?;
    let header = Header::of_file(&path).map_err(|cause| Skipped::new(path.display(), cause))?;
    let ([width, height], [across, down]) = (catalog.index.readings[reading].size, [header.width(), header.height()]);
    if [across, down] != [width, height] {
        let reason = format!("it is {across} x {down}, but the tables calibrate it for {width} x {height}");
        return Err(Skipped::new(path.display(), reason));
    }
    Ok((path, header))
}

pub(super) fn load(
    catalog: &Catalog,
    reading: usize,
    global_to_grid: Transform<space::Global, space::Grid>,
    size: [u32; 2],
) -> Result<Camera, Skipped> {
    let (row, mount) = (&catalog.index.readings[reading], catalog.index.mount(reading));
    let (path, header) = open(catalog, reading)?;
    let skip = |reason: String| Skipped::new(path.display(), reason);
    if header.scratch(size[0], size[1]) > scratch(row.size, size) {
        return Err(skip("it needs more memory than a camera image of its size; save it again as JPEG".into()));
    }

    let (stored, wanted) = (row.size.map(f64::from), size.map(f64::from));
    let scale = (wanted[0] / stored[0]).max(wanted[1] / stored[1]);
    let [width, height] = wanted.map(|side| side / scale);
    let crop = Crop { left: (stored[0] - width) / 2.0, top: stored[1] - height, width, height };
    let decode = || -> Result<Rgb, DecodeError> {
        let mut file = vec![0; header.file_bytes().0 as usize];
        File::open(&path)?.read_exact(&mut file)?;
        pixels::decode_resized(&file, crop, size[0], size[1], Filter::Bilinear)
    };
    let pixels = decode().map_err(|cause| skip(cause.to_string()))?;

    // The tables put the centre of the first pixel at 0, and `Camera` at a half.
    let shift = DVec3::new(scale * (0.5 - crop.left), scale * (0.5 - crop.top), 1.0);
    let resize = DMat3::from_cols(DVec3::X * scale, DVec3::Y * scale, shift);
    let intrinsic = resize * DMat3::from_cols_array(&mount.intrinsic).transpose();
    let camera_to_grid = catalog.index.sensor_to_global(reading).then(global_to_grid);
    let [x, y, z] = camera_to_grid.inverse().rows().map(DVec4::from);
    let grid_to_image = [0, 1, 2].map(|row| intrinsic.row(row)).map(|row| row.x * x + row.y * y + row.z * z);
    Ok(Camera {
        name: mount.channel.to_string(),
        pixels,
        grid_to_image: grid_to_image.map(|row| row.to_array().map(|value| value as f32)),
        camera_to_grid: camera_to_grid.rows(),
    })
}
