//! What the model is given, and the geometry that follows from the cameras' calibration.

use burn::tensor::{Device, Tensor, TensorData};

use super::{Config, lattice::rows};
use crate::ops::{upload, upload_with};

/// The numbers that tell a pixel which way it looks.
pub(super) const RAY_CODE: usize = 4;
/// Ranges are taken relative to this one, in metres, so that a prediction of zero is a fair guess.
const USUAL_RANGE: f32 = 15.0;
/// That of a car's cameras above the road, in metres. The network corrects what follows from it.
const USUAL_HEIGHT: f32 = 1.5;
/// The ground is taken to end here, in metres.
const HORIZON: f32 = 60.0;

type Projection = [[f32; 4]; 3];

/// One camera's image.
#[derive(Clone, Copy, Debug)]
pub struct Camera<'a> {
    /// RGB bytes, row by row, of the model's [`Config::image_size`].
    pub pixels: &'a [u8],
    /// Takes `[x, y, z, 1]` in the grid's frame to `[u·d, v·d, d]`, for u and v in pixels and a depth d in metres.
    pub projection: [[f32; 4]; 3],
}

/// What the cameras saw at one instant, and for training what was there.
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    pub(super) cameras: Vec<Camera<'a>>,
    pub(super) classes: &'a [u8],
    pub(super) scored: &'a [bool],
    pub(super) points: &'a [[f32; 3]],
}

impl<'a> Frame<'a> {
    /// A frame to predict from. It needs a camera, and may have another number of them than other frames.
    pub fn new(cameras: Vec<Camera<'a>>) -> Self {
        Self { cameras, classes: &[], scored: &[], points: &[] }
    }

    /// Adds each voxel's class and whether it counts, both `[x][y][z]`, and any LiDAR points in the grid's frame.
    /// Only the loss reads them.
    #[must_use]
    pub fn labelled(self, classes: &'a [u8], scored: &'a [bool], points: &'a [[f32; 3]]) -> Self {
        Self { classes, scored, points, ..self }
    }

    /// The mean place of its cameras over the ground.
    pub(super) fn hub(&self) -> [f32; 2] {
        let centres: Vec<_> = self.cameras.iter().filter_map(|camera| centre(camera.projection)).collect();
        [0, 1].map(|axis| centres.iter().map(|centre| centre[axis]).sum::<f32>() / centres.len().max(1) as f32)
    }
}

/// Where a camera is over the ground: the one point that all rows of its projection take to zero.
fn centre([a, b, c]: Projection) -> Option<[f32; 2]> {
    let [bc, ca, ab] = [cross(b, c), cross(c, a), cross(a, b)];
    let volume = a[0] * bc[0] + a[1] * bc[1] + a[2] * bc[2];
    (volume != 0.0).then(|| [0, 1].map(|axis| -(a[3] * bc[axis] + b[3] * ca[axis] + c[3] * ab[axis]) / volume))
}

/// The ray through `u` and `v`, scaled so that it goes one metre over the ground. Its slope is from -1 to 1.
fn ray([across, down, ahead]: Projection, [u, v]: [f32; 2]) -> [f32; 3] {
    // It lies in the planes of its column and its row.
    let plane = |side: [f32; 4], at: f32| [0, 1, 2, 3].map(|i| side[i] - at * ahead[i]);
    let [x, y, z] = cross(plane(across, u), plane(down, v));
    let length = x.hypot(y).max(1e-12).copysign(x * ahead[0] + y * ahead[1] + z * ahead[2]);
    [x / length, y / length, (z / length).clamp(-1.0, 1.0)]
}

/// Of the first three entries.
fn cross(a: [f32; 4], b: [f32; 4]) -> [f32; 3] {
    [0, 1, 2].map(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])
}

/// The logarithm of a point's distance over the ground from the vehicle. Unlike a depth, it is the same for all cameras.
pub(super) fn log_range([x, y, _]: [f32; 3]) -> f32 {
    0.5 * ((x * x + y * y + 1.0) / USUAL_RANGE.powi(2)).ln()
}

/// Frames that run together. Those with fewer cameras than the others are filled up with cameras that see nothing.
pub(super) struct Rig<'a> {
    pub(super) frames: Vec<Frame<'a>>,
    /// In each frame.
    pub(super) cameras: usize,
    config: &'a Config,
}

impl<'a> Rig<'a> {
    pub(super) fn new(frames: Vec<Frame<'a>>, config: &'a Config) -> Self {
        let cameras = frames.iter().map(|frame| frame.cameras.len()).max().unwrap_or(0);
        assert!(cameras > 0, "there is no camera to predict from");
        Self { frames, cameras, config }
    }

    fn slots(&self) -> impl Iterator<Item = Option<&Camera<'a>>> {
        self.frames.iter().flat_map(|frame| (0..self.cameras).map(|camera| frame.cameras.get(camera)))
    }

    /// `[frames * cameras, height, width, 3]`.
    pub(super) fn images(&self, device: &Device) -> Tensor<4> {
        let Config { image_size: [width, height], mean, deviation, .. } = *self.config;
        // Nothing reads a filler's features, so any image will do for it.
        let any = self.slots().flatten().next().map_or(&[][..], |camera| camera.pixels);
        let images: Vec<_> = self.slots().map(|camera| camera.map_or(any, |camera| camera.pixels)).collect();
        upload_with([images.len(), height, width, 3], device, || {
            crate::vision::normalise(&images, [height, width], mean, deviation)
        })
    }

    /// A camera's projection onto an image that spans 0 to 1 both ways.
    fn unit_projection(&self, camera: &Camera) -> [[f32; 4]; 3] {
        let sides = [self.config.image_size[0] as f32, self.config.image_size[1] as f32, 1.0];
        [0, 1, 2].map(|row| camera.projection[row].map(|entry| entry / sides[row]))
    }

    /// `[frames, cameras, 12]`, as the sampler takes them.
    pub(super) fn projections(&self, device: &Device) -> Tensor<3> {
        let matrices =
            self.slots().flat_map(|camera| camera.map_or([[0.0; 4]; 3], |camera| self.unit_projection(camera)));
        rows(matrices, device).reshape([self.frames.len(), self.cameras, 12])
    }

    /// For each pixel of each camera's map of `height` x `width`: its bearing, its slope, and the logarithm of how
    /// steeply it falls, which is minus that of the range of flat ground.
    pub(super) fn rays(&self, size: [usize; 2], device: &Device) -> Tensor<2> {
        self.of_rays::<RAY_CODE>(size, device, |_, [x, y, slope]| [x, y, 4.0 * slope, (-10.0 * slope).max(0.2).ln()])
    }

    /// For each pixel of such maps, the [`log_range`] at which its ray meets level ground.
    pub(super) fn ground_ranges(&self, size: [usize; 2], device: &Device) -> Tensor<2> {
        self.of_rays(size, device, |[from_x, from_y], [x, y, slope]| {
            let distance = USUAL_HEIGHT / (-slope).max(USUAL_HEIGHT / HORIZON);
            [log_range([from_x + distance * x, from_y + distance * y, 0.0])]
        })
    }

    /// A row for each pixel of such maps, from its camera's [`centre`] and its [`ray`].
    fn of_rays<const N: usize>(
        &self,
        [height, width]: [usize; 2],
        device: &Device,
        row: impl Fn([f32; 2], [f32; 3]) -> [f32; N],
    ) -> Tensor<2> {
        let dims = [self.frames.len() * self.cameras * height * width, N];
        upload_with(dims, device, || {
            let mut values = Vec::with_capacity(dims[0] * N);
            for camera in self.slots() {
                let projection = camera.map_or([[0.0; 4]; 3], |camera| self.unit_projection(camera));
                let from = centre(projection).unwrap_or_default();
                for pixel in 0..height * width {
                    let (u, v) =
                        (((pixel % width) as f32 + 0.5) / width as f32, ((pixel / width) as f32 + 0.5) / height as f32);
                    values.extend(row(from, ray(projection, [u, v])));
                }
            }
            TensorData::new(values, dims)
        })
    }

    /// For each pixel of the maps of predicted `ranges`, its share of its frame's mean error against LiDAR.
    pub(super) fn range_errors(&self, ranges: Tensor<4>, device: &Device) -> Tensor<1> {
        let [_, height, width, _] = ranges.dims();
        let [measured, weights] = self.ranges([height, width], device);
        (ranges.flatten(0, 3) - measured).abs() * weights
    }

    /// For each pixel of such maps, the [`log_range`] of the LiDAR point nearest to its centre, and a weight. A
    /// frame's weights add up to one over its pixels that have a point.
    fn ranges(&self, [height, width]: [usize; 2], device: &Device) -> [Tensor<1>; 2] {
        let each = self.cameras * height * width;
        let (mut ranges, mut weights) =
            (vec![0.0f32; self.frames.len() * each], vec![0.0f32; self.frames.len() * each]);
        for ((frame, ranges), weights) in self.frames.iter().zip(ranges.chunks_mut(each)).zip(weights.chunks_mut(each))
        {
            for (camera, projection) in frame.cameras.iter().map(|camera| self.unit_projection(camera)).enumerate() {
                for &point @ [x, y, z] in frame.points {
                    let [u, v, depth] = projection.map(|[a, b, c, d]| a * x + b * y + c * z + d);
                    let (u, v) = (u / depth * width as f32, v / depth * height as f32);
                    if depth > 1.0 && (0.0..width as f32).contains(&u) && (0.0..height as f32).contains(&v) {
                        let pixel = (camera * height + v as usize) * width + u as usize;
                        let nearness = 1.0 - (u.fract() - 0.5).powi(2) - (v.fract() - 0.5).powi(2);
                        if nearness > weights[pixel] {
                            (ranges[pixel], weights[pixel]) = (log_range(point), nearness);
                        }
                    }
                }
            }
            let share = (weights.iter().filter(|&&nearness| nearness > 0.0).count() as f32).recip();
            weights.iter_mut().filter(|nearness| **nearness > 0.0).for_each(|weight| *weight = share);
        }
        [ranges, weights].map(|values| upload(TensorData::new(values, [self.frames.len() * each]), device))
    }
}
