//! The image task.

pub mod agreement;
mod families;
mod inputs;
mod models;
mod readings;
mod recipe;
mod tuning;
mod variants;

use lowburn_data::image::generate;

use crate::{
    harness::{MIB, Sandbox, quoted, real_data},
    promises::{Case, promises},
};

/// The smallest model, on pictures so small that a step is mostly the optimizer.
pub const TINY: &str = "--model scratch:resnet10 --image-size 32";

/// A sandbox whose folder `photos` has `classes` class folders of `each` pictures.
pub fn with_photos(classes: usize, each: usize) -> Sandbox {
    let here = Sandbox::new();
    generate(&here.path("photos"), classes, each, 40, 1).unwrap();
    here
}

/// Live BatchNorm: a tight budget recomputes stages, or with `--spill` cuts the batch into slices that meet.
pub struct Live;

impl Case for Live {
    const TASK: &str = "image";
    const SAMPLES: u64 = 10;
    const BATCH: u64 = 6;
    const LARGER: &str = "--image-size 208";

    fn prepare(here: &Sandbox) -> String {
        generate(&here.path("photos"), 2, 5, 40, 1).unwrap();
        "--data photos --model scratch:resnet10 --image-size 48".into()
    }

    fn spoil(here: &Sandbox) -> (u64, String) {
        here.write("photos/red-dots/empty.jpg", "");
        (Self::SAMPLES, "empty.jpg".into())
    }
}

promises!(Live);
#[cfg(feature = "wgpu")]
crate::gpu::checks!(Live, "--image-size 128");

/// Frozen BatchNorm: a tight budget splits the batch.
mod frozen {
    use super::*;

    struct Frozen;

    impl Case for Frozen {
        const TASK: &str = Live::TASK;
        const SAMPLES: u64 = Live::SAMPLES;
        const BATCH: u64 = Live::BATCH;
        const LARGER: &str = Live::LARGER;

        fn prepare(here: &Sandbox) -> String {
            Live::prepare(here) + " --batch-norm frozen"
        }

        fn spoil(here: &Sandbox) -> (u64, String) {
            Live::spoil(here)
        }
    }

    promises!(Frozen: the_budget_never_changes_the_result);
}

#[test]
fn the_built_in_example_learns_offline_and_its_model_can_be_used() {
    let here = Sandbox::new().with("HF_HUB_OFFLINE", "1");
    here.run("train image --max-steps 30").ok().says("generated data");
    let losses = here.curve("runs/image-1", "loss");
    assert!(losses[25..].iter().sum::<f64>() < 0.5 * losses[..5].iter().sum::<f64>(), "{losses:?}");

    generate(&here.path("unseen"), 4, 5, 48, 99).unwrap();
    let accuracy = here.run("eval runs/image-1 --data unseen --json").ok().json()["accuracy"].as_f64().unwrap();
    assert!(accuracy >= 0.7, "{accuracy}");
    here.run("predict runs/image-1 --data unseen --out labels.csv").ok();
    let table = here.text("labels.csv");
    assert_eq!((table.lines().next(), table.lines().count()), (Some("path,label,confidence"), 21));
    let is_right = |row: &&str| row.split(',').next().unwrap().contains(row.split(',').nth(1).unwrap());
    assert_eq!(table.lines().skip(1).filter(is_right).count() as f64, (accuracy * 20.0).round());
}

#[test]
fn twelve_times_the_images_take_no_more_memory_but_for_the_index() {
    let here = Sandbox::new();
    [("few", 250), ("many", 3000)]
        .into_iter()
        .for_each(|(name, each)| generate(&here.path(name), 4, each, 4, 1).unwrap());
    let peak = |data, run| here.peak(&format!("train image --data {data} {TINY} --max-steps 2 --no-eval"), run);
    let few = peak("few", "small");
    // On a busy machine the pages of code that are resident vary by as much, but only upwards.
    assert!(["first", "second", "third"].into_iter().any(|run| peak("many", run) < few + 6 * MIB), "{few} for 1,000");
}

#[test]
fn the_plan_is_close_to_the_peak_where_activations_dominate() {
    let here = with_photos(2, 8);
    let job = "image --data photos --model scratch:resnet50 --image-size 160 --batch-size 16 --no-eval --optimizer sgd";
    let minimum = here.run(&format!("plan {job} --json")).ok().json()["minimum_bytes"].as_u64().unwrap();
    let peak = here.peak(&format!("train {job} --max-steps 1 --memory {minimum}B"), "run");
    assert!(peak <= minimum && peak >= minimum / 5 * 4, "a peak of {peak} for a plan of {minimum}");
}

#[test]
fn the_headline_jobs_fit_their_budgets() {
    let here = with_photos(2, 300);
    let job = "plan image --data photos --model scratch:resnet50 --batch-size 128 --image-size 244 --threads 8 --json";
    here.run(&format!("{job} --memory 4GiB")).ok();
    here.run(&format!("{job} --memory 1GiB")).exits(3).says("--batch-norm frozen").says("With --spill DIR");
    let minimum = |batch| {
        let plan = here.run(&format!("{job} --batch-size {batch} --memory 512MiB {}", here.spill())).ok().json();
        plan["minimum_bytes"].as_u64().unwrap()
    };
    assert!(minimum(512) <= minimum(128) / 10 * 11);
    here.run(&format!("{job} --memory 1GiB --batch-norm frozen")).ok();
}

#[test]
#[ignore = "needs LOWBURN_TEST_DATA"]
fn a_pretrained_model_learns_real_flowers() {
    let here = Sandbox::new();
    let data = quoted(&real_data("flowers"));
    let job = "--image-size 96 --batch-size 16 --max-steps 30 --val-fraction 0.03 --memory 512MiB";
    assert!(here.peak(&format!("train image --data {data} {job}"), "run") <= 512 * MIB);
    let accuracy = here.json("run/summary.json")["eval"]["accuracy"].as_f64().unwrap();
    assert!(accuracy > 0.5, "{accuracy}, where chance is 0.2");
}
