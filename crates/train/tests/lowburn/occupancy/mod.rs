//! The occupancy task.

mod inputs;
mod models;

use std::fs;

use lowburn_data::nuscenes::generate;

use crate::{
    harness::Sandbox,
    promises::{Case, promises},
};

/// Every kind of stage, with two levels in the pyramid, as small as they come.
pub const TINY: &str = "--model scratch:resnet18 --resnet-groups 2 --image-size 48x24 --voxel-size 1.6 --gaussians 400 --width 16 --blocks 2";

/// A sandbox whose folder `streets` has `scenes` of `frames` each.
pub fn with_streets(scenes: usize, frames: usize) -> Sandbox {
    let here = Sandbox::new();
    generate(&here.path("streets"), scenes, frames, 1).unwrap();
    here
}

/// The file of one sensor in a frame of the first scene.
fn sensor_file(channel: &str, frame: usize) -> String {
    let extension = if channel == "LIDAR_TOP" { "pcd.bin" } else { "jpg" };
    format!("streets/samples/{channel}/street-0001__{channel}__{frame:04}.{extension}")
}

pub struct Streets;

impl Case for Streets {
    const TASK: &str = "occupancy";
    const SAMPLES: u64 = 4;
    const BATCH: u64 = 3;

    fn prepare(here: &Sandbox) -> String {
        generate(&here.path("streets"), 4, 1, 1).unwrap();
        format!("--data streets {TINY} --turn 20")
    }

    fn spoil(here: &Sandbox) -> (u64, String) {
        generate(&here.path("streets"), 5, 1, 1).unwrap();
        let scan = sensor_file("LIDAR_TOP", 0);
        here.write(&scan, &fs::read(here.path(&scan)).unwrap()[..1001]);
        (Self::SAMPLES, "street-0001__LIDAR_TOP".into())
    }
}

promises!(Streets);
#[cfg(feature = "wgpu")]
crate::gpu::checks!(Streets);

/// A transformer as the backbone, of which the later blocks train.
mod transformer {
    use super::*;

    struct Patches;

    impl Case for Patches {
        const TASK: &str = Streets::TASK;
        const SAMPLES: u64 = Streets::SAMPLES;
        const BATCH: u64 = Streets::BATCH;

        fn prepare(here: &Sandbox) -> String {
            let flags = Streets::prepare(here).replace("--resnet-groups 2", "");
            flags + " --model scratch:vit_tiny_patch16_224 --image-size 64x32 --freeze blocks.6"
        }

        fn spoil(here: &Sandbox) -> (u64, String) {
            Streets::spoil(here)
        }
    }

    promises!(Patches: the_budget_never_changes_the_result);
}
