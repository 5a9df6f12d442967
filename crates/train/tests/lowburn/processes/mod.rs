//! One job in several processes, under Open MPI's `mpirun`.

#![cfg(unix)]

mod failures;
mod results;

use lowburn_data::text::generate;

use crate::{
    harness::{Outcome, Running, Sandbox},
    promises::Job,
    text::model,
};

/// Notes the process's id, and adds the flags that the variable `FLAGS_OF_N` has for the process N.
const EACH: &str = r#"rank=$OMPI_COMM_WORLD_RANK; echo $$ > .pid$rank; eval "exec \"\$@\" \$FLAGS_OF_$rank""#;

/// The words that start `count` processes. `flags` are for the last one alone.
pub fn mpirun(count: usize, flags: &str) -> Vec<String> {
    let launcher = format!("mpirun --allow-run-as-root --oversubscribe --bind-to none -n {count}");
    // Shared memory is all that one machine needs, and a job that fails need not linger.
    let options = "--mca pml ob1 --mca btl self,vader --mca odls_base_sigkill_timeout 0";
    let words = launcher.split(' ').chain(options.split(' ')).map(String::from);
    let variable = format!("FLAGS_OF_{}={flags}", count - 1);
    words.chain(["env", &variable, "sh", "-c", EACH, "sh"].map(String::from)).collect()
}

/// Each process leaves its peak resident memory, in KiB, in the file `.peakN`.
#[track_caller]
fn run_with(here: &Sandbox, count: usize, flags: &str, line: &str) -> Outcome {
    let timed = ["sh", "-c", r#"exec time -f %M -o .peak$OMPI_COMM_WORLD_RANK "$@""#, "sh"];
    let words = [mpirun(count, flags), timed.map(String::from).into()].concat();
    Outcome::new(line, here.command(&words.iter().map(String::as_str).collect::<Vec<_>>(), line).output().unwrap())
}

#[track_caller]
fn run(here: &Sandbox, count: usize, line: &str) -> Outcome {
    Outcome::new(
        line,
        here.command(&mpirun(count, "").iter().map(String::as_str).collect::<Vec<_>>(), line).output().unwrap(),
    )
}

fn start(here: &Sandbox, count: usize, line: &str, run: &str, steps: usize) -> Running {
    here.start_behind(&mpirun(count, "").iter().map(String::as_str).collect::<Vec<_>>(), line, run, steps)
}

/// Sends a signal to one of the processes that were started last.
fn signal(here: &Sandbox, rank: usize, signal: libc::c_int) {
    let process = here.text(&format!(".pid{rank}")).trim().parse().unwrap();
    // SAFETY: a plain system call, on a process of a job that is still running.
    unsafe { libc::kill(process, signal) };
}

/// TSDAE with AdamW, at a few milliseconds a step. An epoch ends in a batch of one.
fn quick_job() -> Job {
    let here = Sandbox::new();
    generate(&here.path("corpus.txt"), 21, 1).unwrap();
    let flags = "--split lines --max-tokens 16 --batch-size 5 --lr 1e-3 --threads 1 --memory 1GiB --no-eval";
    Job { flags: format!("text --data corpus.txt --model {} {flags}", model("bert")), here }
}
