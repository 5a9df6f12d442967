//! The generated vehicle's six cameras and LiDAR, mounted about as nuScenes' are.

use std::f64::consts::{FRAC_PI_2, TAU};

use glam::{DMat3, DQuat, DVec2, DVec3};

use super::world::Street;
use crate::{nuscenes::classes::CATEGORIES, pixels::Rgb};

pub(super) const IMAGE_SIZE: [u32; 2] = [256, 144];
const BEAMS: usize = 32;
/// The elevation of the lowest and the highest beam, in degrees.
const ELEVATIONS: [f64; 2] = [-30.0, 10.0];
const FIRINGS: usize = 540;

pub(super) struct Sensor {
    pub channel: &'static str,
    /// In the vehicle's frame.
    pub position: [f64; 3],
    /// In degrees to the left: of a camera's view, or the LiDAR's x axis.
    yaw: f64,
    /// In pixels. The LiDAR has none.
    focal: Option<f64>,
    /// Seconds from the key frame's instant to this sensor's.
    pub delay: f64,
}

#[rustfmt::skip]
pub(super) const SENSORS: [Sensor; 7] = [
    Sensor { channel: "LIDAR_TOP",       position: [0.94,  0.0, 1.84], yaw:  -90.0, focal: None,        delay:  0.0 },
    Sensor { channel: "CAM_FRONT_LEFT",  position: [1.52,  0.5, 1.5],  yaw:   55.0, focal: Some(200.0), delay: -0.043 },
    Sensor { channel: "CAM_FRONT",       position: [1.70,  0.0, 1.5],  yaw:    0.0, focal: Some(200.0), delay: -0.035 },
    Sensor { channel: "CAM_FRONT_RIGHT", position: [1.55, -0.5, 1.5],  yaw:  -55.0, focal: Some(200.0), delay: -0.027 },
    Sensor { channel: "CAM_BACK_RIGHT",  position: [1.02, -0.5, 1.55], yaw: -110.0, focal: Some(200.0), delay: -0.019 },
    Sensor { channel: "CAM_BACK",        position: [0.03,  0.0, 1.55], yaw:  180.0, focal: Some(130.0), delay: -0.010 },
    Sensor { channel: "CAM_BACK_LEFT",   position: [1.04,  0.5, 1.55], yaw:  110.0, focal: Some(200.0), delay: -0.001 },
];

/// One turn of the LiDAR.
pub(super) struct Scan {
    /// The content of the `.pcd.bin` file.
    pub points: Vec<u8>,
    /// The content of the lidarseg file.
    pub categories: Vec<u8>,
    /// How many points fell on each block.
    pub returns: Vec<usize>,
}

impl Sensor {
    /// From the sensor's frame to the vehicle's.
    pub fn rotation(&self) -> DQuat {
        let optical = DQuat::from_rotation_z(-FRAC_PI_2) * DQuat::from_rotation_x(-FRAC_PI_2);
        DQuat::from_rotation_z(self.yaw.to_radians()) * self.focal.map_or(DQuat::IDENTITY, |_| optical)
    }

    /// A camera's matrix, by rows.
    pub fn intrinsic(&self) -> Option<[[f64; 3]; 3]> {
        let (focal, [x, y]) = (self.focal?, principal_point());
        Some([[focal, 0.0, x], [0.0, focal, y], [0.0, 0.0, 1.0]])
    }

    /// What a camera sees at `time`. The LiDAR gives `None`.
    pub fn photograph(&self, street: &Street, time: f64) -> Option<Rgb> {
        let (focal, [centre_x, centre_y], (origin, facing)) =
            (self.focal?, principal_point(), self.place(street, time));
        let column = |x: u32| {
            let ray = DVec2::new(focal, centre_x - f64::from(x));
            (street.fan(origin, facing.rotate(ray.normalize()), time), ray.length_recip())
        };
        let columns: Vec<_> = (0..IMAGE_SIZE[0]).map(column).collect();
        Some(Rgb::from_fn(IMAGE_SIZE[0], IMAGE_SIZE[1], |x, y| {
            let (fan, slope_per_row) = &columns[x as usize];
            fan.colour((centre_y - f64::from(y)) * slope_per_row)
        }))
    }

    pub fn scan(&self, street: &Street, time: f64) -> Scan {
        let mut scan = Scan { points: Vec::new(), categories: Vec::new(), returns: vec![0; street.blocks.len()] };
        let ((origin, facing), [lowest, highest]) = (self.place(street, time), ELEVATIONS);
        let slope = |beam| (lowest + (highest - lowest) * beam as f64 / (BEAMS - 1) as f64).to_radians().tan();
        let slopes: [f64; BEAMS] = std::array::from_fn(slope);
        for bearing in (0..FIRINGS).map(|firing| DVec2::from_angle(TAU * firing as f64 / FIRINGS as f64)) {
            let fan = street.fan(origin, facing.rotate(bearing), time);
            for (beam, &slope) in slopes.iter().enumerate() {
                let Some(hit) = fan.echo(slope) else { continue };
                let point = bearing.extend(slope) * hit.distance;
                let values = [point.x, point.y, point.z, hit.colour.element_sum() / 3.0, beam as f64];
                scan.points.extend(values.map(|value| (value as f32).to_le_bytes()).as_flattened());
                scan.categories.push(CATEGORIES.iter().position(|(name, _)| *name == hit.category).unwrap_or(0) as u8);
                if let Some(block) = hit.block {
                    scan.returns[block] += 1;
                }
            }
        }
        scan
    }

    /// Where the sensor is in the street, and which way it faces.
    fn place(&self, street: &Street, time: f64) -> (DVec3, DVec2) {
        let (vehicle, yaw) = street.vehicle(time);
        let origin = vehicle + DMat3::from_rotation_z(yaw) * DVec3::from(self.position);
        (origin, DVec2::from_angle(yaw + self.yaw.to_radians()))
    }
}

fn principal_point() -> [f64; 2] {
    IMAGE_SIZE.map(|side| f64::from(side - 1) / 2.0)
}
