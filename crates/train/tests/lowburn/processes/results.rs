//! The number of processes changes only the time.

use serde_json::Value;

use super::{quick_job, run, run_with};
use crate::{
    harness::{MIB, Sandbox, relative_error},
    image::{
        Live,
        agreement::{Reference, write_model},
    },
    occupancy::Streets,
    promises::{AMPLE, Job, PLAIN_SGD, assert_same_step, number},
    text::{Tsdae, model},
};

/// Every number of `found` is close to that of `expected`, and all else is the same.
#[track_caller]
fn assert_close(found: &Value, expected: &Value) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) if found.keys().eq(expected.keys()) => {
            found.values().zip(expected.values()).for_each(|(found, expected)| assert_close(found, expected));
        }
        (Value::Number(found), Value::Number(expected)) => {
            let [found, expected] = [found, expected].map(|number| number.as_f64().unwrap());
            assert!((found - expected).abs() <= 1e-4 * expected.abs(), "{found} is not {expected}");
        }
        _ => assert_eq!(found, expected),
    }
}

#[track_caller]
fn assert_same_summary(job: &Job, run: &str) {
    let [found, alone] = [run, "ample"].map(|run| job.summary(run));
    assert!(!alone["eval"].as_object().unwrap().is_empty());
    ["eval_before", "eval", "samples_seen", "counts"].iter().for_each(|key| assert_close(&found[key], &alone[key]));
    let [peak, planned] = ["peak_bytes", "planned_bytes"].map(|key| number(&found["memory"][key]));
    assert!(peak <= planned, "{run}: a peak of {peak}, and planned {planned}");
}

/// The first step in two processes and in three. Then the second, at which no gain is zero, in `count` of them.
fn it_is_as_in_one_process(job: &Job, flags: &str, count: usize) {
    let (here, line) = (&job.here, job.train(&format!("{PLAIN_SGD} {AMPLE} --threads 1 {flags}")));
    here.run(&format!("{line} --max-steps 1 --out ample")).ok();
    for count in [2, 3] {
        let out = format!("in-{count}");
        let outcome = run(here, count, &format!("{line} --max-steps 1 --out {out}")).ok();
        assert_eq!([outcome.stderr.matches("Plan for").count(), outcome.stdout.matches("Trained on").count()], [1, 1]);
        let [gradient, weights] =
            ["optimizer", "weights"].map(|part| [&out, "ample"].map(|run| here.checkpoint(run, 1, part)));
        let error = relative_error(&gradient[0], &gradient[1]);
        println!("{count} processes: the first gradient is {error:.1e} from that of one");
        assert!(error < 1e-4 && relative_error(&weights[0], &weights[1]) < 1e-6);
        assert!(
            weights[1].keys().filter(|name| name.contains("running_")).all(|name| weights[0][name] == weights[1][name])
        );
        assert_close(&here.steps(&out)[0]["grad_norm"], &here.steps("ample")[0]["grad_norm"]);
        assert_same_summary(job, &out);
        let [own, whole] = [&out, "ample"].map(|run| number(&job.summary(run)["plan"]["breakdown"]["optimizer"]));
        assert_eq!(own, (whole / 4).div_ceil(count as u64) * 4);
    }
    here.copy(&here.path("ample"), "resumed");
    here.run(&format!("{line} --max-steps 2 --resume --out ample")).ok();
    run(here, count, &format!("{line} --max-steps 2 --resume --out resumed")).ok();
    assert_same_step(job, "resumed", 2);
    assert_same_summary(job, "resumed");
}

/// Its second batch has two pictures, so one process has none.
#[test]
#[ignore = "needs Open MPI"]
fn batch_norm_spans_the_processes() {
    let job = Job::of::<Live>();
    it_is_as_in_one_process(&job, "--val-fraction 0.2 --image-size 32", 3);
    assert_eq!(job.here.curve("resumed", "samples"), [6.0, 8.0]);
}

#[test]
#[ignore = "needs Open MPI"]
fn tsdae_divides_by_the_tokens_of_all_processes() {
    it_is_as_in_one_process(&Job::of::<Tsdae>(), &format!("--val-fraction 0.25 --model {}", model("mpnet")), 2);
}

#[test]
#[ignore = "needs Open MPI"]
fn the_gaussians_are_trained_and_scored_as_in_one_process() {
    it_is_as_in_one_process(&Job::of::<Streets>(), "--val streets", 2);
}

#[test]
#[ignore = "needs Open MPI"]
fn mixup_pairs_across_the_processes_and_each_loads_the_frozen_weights() {
    let job = Job::of::<Live>();
    write_model(&job.here, &Reference::of("vit"));
    let flags =
        "--model model --lora 2 --freeze 1 --mixup 1 --drop-path 0.1 --ema 0.5 --multi-label --val-fraction 0.2";
    it_is_as_in_one_process(&job, flags, 2);
}

fn pairs() -> Job {
    let here = Sandbox::new();
    let row = |n: usize| format!("the {n} cats sat {},{} dogs ran {n}\n", "so ".repeat(n % 7 * 4), n * n);
    here.write("pairs.csv", format!("anchor,positive\n{}", (0..40).map(row).collect::<String>()));
    let flags = "--loss contrastive --pooling mean --max-tokens 40 --batch-size 16 --val-fraction 0.25";
    Job { flags: format!("text --data pairs.csv --model {} {flags}", model("bert")), here }
}

#[test]
#[ignore = "needs Open MPI"]
fn negatives_come_from_all_processes() {
    it_is_as_in_one_process(&pairs(), "", 3);
}

/// The leader runs in slices at its minimum, with the slower `tier`, and the other process has room for everything.
fn each_process_keeps_a_budget_of_its_own(job: &Job, flags: &str, tier: &str) {
    let (here, flags) = (&job.here, format!("{PLAIN_SGD} {flags} --threads 1"));
    here.run(&job.train(&format!("{flags} {AMPLE} --max-steps 1 --out ample"))).ok();
    here.copy(&here.path("ample"), "mixed");
    let second = job.train(&format!("{flags} {AMPLE} --max-steps 2 --resume"));
    here.run(&format!("{second} --out ample")).ok();

    let minimum =
        number(&run(here, 2, &format!("plan {} {flags} {tier} --json", job.flags)).ok().json()["minimum_bytes"]);
    let line = format!("{second} {tier} --memory {minimum}B --out mixed");
    run_with(here, 2, AMPLE, &line).ok().says("that meet where the model needs them to");
    assert_same_step(job, "mixed", 2);
    let peak = here.text(".peak0").trim().parse::<u64>().unwrap() * MIB / 1024;
    assert!(peak <= minimum, "a peak of {peak} in {minimum}");
}

#[test]
#[ignore = "needs Open MPI"]
fn slices_of_pairs_meet_a_process_that_has_room() {
    each_process_keeps_a_budget_of_its_own(&pairs(), "--model scratch:bert-tiny --batch-size 20 --max-tokens 128", "");
}

/// It takes a minute, so `cargo xtask test` runs it only by name.
#[test]
#[ignore = "needs Open MPI"]
fn exhaustive_slices_of_pictures_that_spill_meet_a_process_that_has_room() {
    let job = Job::of::<Live>();
    let flags = "--no-eval --image-size 256 --batch-size 10 --max-samples 8";
    each_process_keeps_a_budget_of_its_own(&job, flags, &job.here.spill());
}

#[test]
#[ignore = "needs Open MPI"]
fn adamw_is_the_same_across_resumes_with_any_number_of_processes() {
    let job = quick_job();
    let (here, line) =
        (&job.here, |steps: u64, out: &str| job.train(&format!("--max-steps {steps} --resume --out {out}")));
    here.run(&line(12, "alone")).ok();
    run(here, 3, &line(6, "mixed")).ok().says("3 processes on one machine");
    run(here, 2, &line(9, "mixed")).ok().says("after step 6");
    here.run(&line(12, "mixed")).ok().says("after step 9");
    for part in ["weights", "optimizer"] {
        let error = relative_error(&here.checkpoint("mixed", 12, part), &here.checkpoint("alone", 12, part));
        assert!(error < 1e-4, "the {part} differ by {error}");
    }
    for key in ["step", "samples", "tokens"] {
        assert_eq!(here.curve("mixed", key), here.curve("alone", key), "{key}");
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn a_picture_that_fails_in_any_process_is_listed_once() {
    let job = Job::of::<Live>();
    let here = &job.here;
    // Their ends are whole, so they fail only when they are decoded.
    let spoilt = ["photos/green-stripes/00000.png", "photos/red-dots/00000.png"];
    for name in spoilt {
        let mut bytes = std::fs::read(here.path(name)).unwrap();
        bytes[100..200].fill(0xff);
        here.write(name, bytes);
    }
    let line = job.train(&format!("{PLAIN_SGD} {AMPLE} --threads 1 --image-size 8 --val photos --epochs 1"));
    run(here, 2, &format!("{line} --out run")).ok();
    let (summary, listed) = (job.summary("run"), here.text("run/skipped.csv"));
    assert!(spoilt.iter().all(|name| listed.matches(name).count() == 1), "{listed}");
    assert_eq!([&summary["samples_seen"], &summary["eval"]["samples"], &summary["samples_skipped"]], [8, 8, 2]);
}
