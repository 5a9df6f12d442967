//! What can happen to any run. The image task stands in for all three.

use std::fs;

use crate::{
    harness::{MIB, Outcome, Sandbox},
    image::with_photos,
};

const JOB: &str =
    "image --data photos --model scratch:resnet10 --image-size 16 --batch-size 4 --no-eval --optimizer sgd";

fn trained(more: &str) -> Sandbox {
    let here = with_photos(2, 4);
    here.run(&format!("train {JOB} {more} --out run")).ok();
    here
}

#[test]
fn sizes_need_a_unit_and_take_the_usual_ones() {
    let here = with_photos(2, 4);
    let plan = |size: &str| here.run(&format!("plan {JOB} --json --memory \"{size}\""));
    let sizes =
        [("4G", 4u64 << 30), ("4GB", 4_000_000_000), ("4 GiB", 4 << 30), ("3.5gib", 7 << 29), ("4096MiB", 4 << 30)];
    for (size, bytes) in sizes {
        assert_eq!(plan(size).ok().json()["budget_bytes"], bytes, "{size}");
    }
    plan("4").exits(2).says("unit");
    assert!(!here.path("runs").exists());
}

#[test]
fn a_diverging_run_stops_with_the_cause_and_its_last_checkpoint_is_finite() {
    let here = with_photos(2, 4);
    here.run(&format!("train {JOB} --lr 1e6 --max-steps 50 --checkpoint-every 1 --out run"))
        .exits(1)
        .says("not finite");
    assert!(here.curve("run", "loss").iter().all(|loss| loss.is_finite()));
    let saved = (1..=50).rfind(|step| here.path(&format!("run/checkpoint/step-{step:08}")).exists()).unwrap();
    assert!(here.checkpoint("run", saved, "weights").values().flatten().all(|value| value.is_finite()));
}

#[test]
fn a_folder_in_use_or_holding_a_run_is_refused_and_left_alone() {
    let here = trained("--max-steps 1");
    let metrics = here.text("run/metrics.jsonl");
    here.run(&format!("train {JOB} --out run")).exits(1).says("--resume");
    assert_eq!(here.text("run/metrics.jsonl"), metrics);

    here.write("mine/model/notes.txt", "keep me");
    here.run(&format!("train {JOB} --out mine")).exits(1).says("another --out");
    assert_eq!(here.text("mine/model/notes.txt"), "keep me");

    let _first = here.start(&format!("train {JOB} --max-steps 1000000"), "shared", 1);
    here.run("train image --resume --out shared").exits(1).says("another run is using");
}

#[test]
fn resuming_names_what_differs_and_keeps_what_is_not_given() {
    let here = trained("--max-steps 1 --memory 900MiB --threads 1");
    here.run("train image --resume --out run --lr 0.5").exits(1).says("--lr was 0.001 and is now 0.5");
    here.run("train image --resume --out run --max-steps 2").ok().says("schedule is recomputed");
    assert_eq!(here.json("run/summary.json")["memory"]["budget_bytes"], 900 * MIB);
    assert!(here.text("run/config.toml").contains("threads = 1"));

    lowburn_data::image::generate(&here.path("photos"), 2, 4, 40, 2).unwrap();
    here.run("train image --resume --out run --max-steps 3")
        .exits(1)
        .says("the data is not the same")
        .says("00000.png");
    assert_eq!(here.curve("run", "step"), [1.0, 2.0]);
}

#[test]
fn a_bare_resume_of_nothing_is_refused() {
    let here = Sandbox::new();
    here.run("train image --resume --out typo").exits(1).says("holds no run");
    assert!(!here.path("typo").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn under_nohup_a_hang_up_does_not_stop_the_run() {
    let (here, line) = (with_photos(2, 4), format!("train {JOB} --max-steps 10 --out run"));
    let script = "trap '' HUP; \"$@\" & until [ -s run/metrics.jsonl ] || [ ! -e /proc/$!/exe ]; do sleep 0.01; done; \
                  kill -HUP $!; wait $!";
    Outcome::new(&line, here.command(&["sh", "-c", script, "sh"], &line).output().unwrap()).ok();
}

#[test]
fn the_config_of_a_run_repeats_it() {
    let here = trained("--max-steps 2 --seed 7 --lr 0.01");
    here.run("train image --config run/config.toml --out again").ok();
    assert!(here.checkpoint("run", 2, "weights") == here.checkpoint("again", 2, "weights"));
}

#[test]
fn after_a_damaged_checkpoint_the_one_before_is_used() {
    let here = trained("--max-steps 2 --checkpoint-every 1");
    let (expected, newest) = (here.checkpoint("run", 2, "weights"), "run/checkpoint/step-00000002/weights.safetensors");
    let mut bytes = fs::read(here.path(newest)).unwrap();
    bytes[1 << 20] ^= 1;
    here.write(newest, bytes);
    here.write("run/checkpoint/step-00000003.new/weights.safetensors", "a save that was killed");
    here.run("train image --resume --out run").ok().says("is damaged").says("Resuming after step 1");
    assert!(here.checkpoint("run", 2, "weights") == expected);
    assert_eq!(here.curve("run", "step"), [1.0, 2.0]);
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_last_checkpoint_and_model_intact() {
    let here = trained("--max-steps 1");
    let model = here.tensors("run/model/model.safetensors");
    // A limit on the size of files makes writes fail part of the way, as on a full disk.
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 4096; exec \"$@\"", "sh"];
    let line = "train image --resume --out run --max-steps 2";
    Outcome::new(line, here.command(&limited, line).output().unwrap()).exits(1).says("disk space");
    assert!(here.tensors("run/model/model.safetensors") == model);
    here.run(line).ok().says("Resuming after step 1");
}

#[test]
fn progress_to_a_pipe_is_plain_lines_that_count_images() {
    let outcome = with_photos(2, 4).run(&format!("train {JOB} --epochs 2 --memory 1GiB")).ok().says("16/16 images");
    assert!(!outcome.stderr.chars().any(|c| c.is_control() && c != '\n'), "{:?}", outcome.stderr);
}

/// Runs in a process of its own, which is this test program again.
#[test]
#[cfg(target_os = "linux")]
fn six_runs_in_one_process_take_the_memory_of_one() {
    const INNER: &str = "LOWBURN_TEST_INNER";
    let status = |key: &str| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    };
    if std::env::var_os(INNER).is_none() {
        let here = with_photos(2, 4);
        let mut inner = std::process::Command::new(std::env::current_exe().unwrap());
        inner.args(["--exact", "runs::six_runs_in_one_process_take_the_memory_of_one"]).current_dir(here.path(""));
        let output = inner.env(INNER, "1").env("LOWBURN_CACHE", here.path(".cache")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        return assert!(here.path("runs/image-6/summary.json").exists());
    }
    let after = [(); 6].map(|()| {
        assert_eq!(lowburn_train::cli::run(format!("train {JOB} --max-steps 1 --device cpu").split(' ')), 0);
        [status("VmRSS"), status("VmHWM")]
    });
    assert!((0..2).all(|kind| after[5][kind] < after[0][kind] + 12 * MIB), "{after:?}");
}
