//! Several processes, each with a card, and a stand-in for NCCL between them. These need Open MPI too.

use super::{SGD, counts, wrapper};
use crate::{
    harness::{Outcome, relative_error},
    processes::mpirun,
    promises::Job,
    text::{Tsdae, model},
};

#[test]
#[ignore = "needs the CUDA stand-in"]
fn cards_sum_their_gradients_by_nccl_or_else_by_mpi() {
    let job = Job::of::<Tsdae>();
    let line =
        job.train(&format!("{SGD} --max-steps 2 --no-eval --batch-size 3 --max-tokens 12 --model {}", model("bert")));
    job.here.run(&format!("{line} --out cpu")).ok();
    let train = |settings: &str, out: &str| {
        let words = [wrapper(&format!("gtx1650 {settings}")), mpirun(2, "")].concat();
        let line = format!("{line} --device cuda --out {out}");
        let output = job.here.command(&words.iter().map(String::as_str).collect::<Vec<_>>(), &line).output().unwrap();
        let outcome = Outcome::new(&line, output).ok();
        assert_eq!(counts(&outcome, "end", "faults"), [0, 0], "{}", outcome.stderr);
        for (part, tolerance) in [("optimizer", 1e-4), ("weights", 1e-6)] {
            let error = relative_error(&job.here.checkpoint(out, 2, part), &job.here.checkpoint("cpu", 2, part));
            assert!(error < tolerance, "{out}: the {part} are {error} from the CPU's");
        }
        outcome
    };
    let connected = train("", "nccl").says("sum their gradients by NCCL");
    // In each of two steps, one bucket of each process is summed and spread. The first weights are spread too.
    assert_eq!([counts(&connected, "nccl", "sums"), counts(&connected, "nccl", "spreads")], [[4, 4], [5, 5]]);
    train("MOCK_SERIAL=7", "shared").says("2 processes share one card").says("sum their gradients by Open MPI");
    let [nccl, shared] = ["nccl", "shared"].map(|run| job.summary(run)["memory"].clone());
    assert!(nccl["peak_bytes"].as_u64() <= nccl["planned_bytes"].as_u64());
    assert!(nccl["planned_bytes"].as_u64() > shared["planned_bytes"].as_u64(), "the plan counts NCCL's own memory");
}
