//! Stops, deaths and disagreements: all processes end, one of them says why, and the run can go on.

use lowburn_data::text::generate;

use super::{quick_job, run, run_with, signal, start};
use crate::promises::number;

#[test]
#[ignore = "needs Open MPI"]
fn a_job_that_loses_a_process_or_is_stopped_ends_as_an_unbroken_one() {
    let job = quick_job();
    let (here, endless) = (&job.here, job.train("--max-steps 1000000 --resume"));
    let running = start(here, 2, &format!("{endless} --checkpoint-every 2"), "broken", 5);
    signal(here, 1, libc::SIGKILL);
    assert_ne!(running.wait().code, Some(0));

    // One process alone is asked to stop, and then the launcher is.
    for rank in [Some(1), None] {
        let running =
            start(here, 2, &format!("{endless} --checkpoint-every 1000000"), "broken", here.steps("broken").len() + 3);
        rank.map_or_else(|| running.signal(libc::SIGUSR1), |rank| signal(here, rank, libc::SIGUSR1));
        running.wait().exits(130).says("Saved. To go on");
        assert!(!here.checkpoint("broken", here.steps("broken").len() as u64, "optimizer").is_empty());
    }
    let steps = here.steps("broken").len() as u64 + 1;
    for out in ["broken", "whole"] {
        run(here, 2, &job.train(&format!("--max-steps {steps} --resume --out {out}"))).ok();
    }
    for part in ["weights", "optimizer"] {
        assert!(here.checkpoint("broken", steps, part) == here.checkpoint("whole", steps, part), "the {part} differ");
    }
    assert_eq!(here.curve("broken", "loss"), here.curve("whole", "loss"));
}

#[test]
#[ignore = "needs Open MPI"]
fn a_process_that_falls_silent_ends_the_job_and_fewer_go_on() {
    let mut job = quick_job();
    job.here = job.here.with("LOWBURN_MPI_TIMEOUT", "3");
    let here = &job.here;
    let running = start(here, 3, &job.train("--max-steps 1000000 --checkpoint-every 2"), "run", 5);
    signal(here, 2, libc::SIGSTOP);
    running.wait().exits(1).says("has not answered for 3 s");
    let steps = here.steps("run").len() + 2;
    here.run(&job.train(&format!("--max-steps {steps} --resume --out run"))).ok().says("Resuming after step");
    assert!(here.steps("run").iter().map(|line| number(&line["step"])).eq(1..=steps as u64));
}

#[test]
#[ignore = "needs Open MPI"]
fn what_is_wrong_in_one_process_is_said_once_and_ends_all() {
    let job = quick_job();
    let (here, line) = (&job.here, job.train("--max-steps 3 --out run"));
    generate(&here.path("other.txt"), 21, 2).unwrap();
    let cases = [
        ("--memory 20MiB", 3, "does not fit in 20"),
        ("--data other.txt", 2, "the data is 42 sentences"),
        ("--seed 5", 2, "--seed is 5 here, and 0 in process 0"),
        ("--data missing.txt", 1, "missing.txt"),
    ];
    for (flags, code, cause) in cases {
        let outcome = run_with(here, 2, flags, &line).exits(code).says("error: process 1 on ").says(cause);
        assert_eq!(outcome.stderr.matches("error: ").count(), 1, "{}", outcome.stderr);
        assert!(!here.path("run").exists());
    }
    let diverged = run(here, 2, &format!("{line} --lr 1e30")).exits(1).says("error: training diverged");
    assert_eq!(diverged.stderr.matches("error: ").count(), 1, "{}", diverged.stderr);
}

#[test]
fn a_launcher_that_cannot_be_joined_is_refused() {
    let job = quick_job();
    let line = job.train("--max-steps 1 --out run");
    let under = |variables: &[(&str, &str)]| {
        let output = job.here.command(&[], &line).envs(variables.iter().copied()).output().unwrap();
        crate::harness::Outcome::new(&line, output)
    };
    under(&[("PMI_SIZE", "4"), ("LOWBURN_MPI", "libnothing.so")])
        .exits(2)
        .says("one of 4 processes")
        .says("libnothing.so");
    under(&[("LOCAL_WORLD_SIZE", "2"), ("WORLD_SIZE", "2")]).exits(2).says("torchrun");
    // With no MPI on the machine nothing loads, and with one it starts as a job of one process.
    under(&[("SLURM_STEP_NUM_TASKS", "2")]).exits(2).says("Give srun --mpi=");
    assert!(!job.here.path("run").exists());
    under(&[("SLURM_STEP_NUM_TASKS", "2"), ("LOWBURN_MPI", "off")]).ok();
}
