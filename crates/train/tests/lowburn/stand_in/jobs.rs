//! The three tasks: their first gradients on a GTX 1650, and their kernels on the other cards.

use super::{SGD, command, counts, script, train};
use crate::{
    harness::{MIB, Outcome, fixture, quoted, relative_error},
    image::Live,
    occupancy::Streets,
    promises::{Case, Job, number},
    text::Tsdae,
};

/// A BERT with a vocabulary of 84, which the host can run quickly.
fn tiny_bert(family: &str) -> String {
    format!("--model {}", quoted(&fixture(&format!("text/{family}/model"))))
}

/// One step and one evaluation of the case with `flags`, on a GTX 1650 with `settings`.
fn the_first_gradient_is_the_cpus<C: Case>(settings: &str, flags: &str) {
    let job = Job::of::<C>();
    let line = job.train(&format!("{SGD} --max-steps 1 --val-fraction 0.25 {flags}"));
    job.here.run(&format!("{line} --out cpu")).ok();
    let outcome = train(&job.here, &format!("gtx1650 MOCK_TRACE=1 {settings}"), &line, "card").ok();
    for (part, tolerance) in [("optimizer", 2e-4), ("weights", 1e-5)] {
        let error = relative_error(&job.here.checkpoint("card", 1, part), &job.here.checkpoint("cpu", 1, part));
        println!("{} {part}: {error:.1e} from the CPU's", C::TASK);
        assert!(error < tolerance);
    }
    let [loss, expected] = ["card", "cpu"].map(|run| job.here.curve(run, "loss")[0]);
    assert!((loss / expected - 1.0).abs() < 1e-5, "the loss is {loss}, not {expected}");
    let memory = &job.summary("card")["memory"];
    let [peak, planned] = ["peak_bytes", "planned_bytes"].map(|key| number(&memory[key]));
    assert!(counts(&outcome, "end", "held_mib")[0] * MIB <= peak && peak <= planned, "{memory}");
    let kernels = compiled(&outcome);
    assert!(kernels.len() > 20, "only {} kernels were compiled", kernels.len());
    they_load_on_the_other_cards(&kernels);
}

fn compiled(traced: &Outcome) -> Vec<&str> {
    traced.stderr.lines().filter_map(|line| line.strip_prefix("mock: compile ")).collect()
}

fn they_load_on_the_other_cards(kernels: &[&str]) {
    for card in ["rtx3060", "a6000", "h100"] {
        let output = command(card).arg("python3").arg(script("recompile.py")).args(kernels).output().unwrap();
        Outcome::new(card, output).ok().says("end faults=0");
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_first_gradient_of_a_resnet_is_the_cpus() {
    // Without the arena, each tensor has guard pages.
    the_first_gradient_is_the_cpus::<Live>("MOCK_CUBLAS=1 MOCK_LARGEST=64", "--batch-size 4");
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_first_gradient_of_tsdae_is_the_cpus() {
    the_first_gradient_is_the_cpus::<Tsdae>("", &tiny_bert("mpnet"));
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_first_gradient_of_the_gaussians_is_the_cpus() {
    the_first_gradient_is_the_cpus::<Streets>("", "--batch-size 1");
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn products_are_fp32_unless_tf32_is_asked_for() {
    let job = Job::of::<Tsdae>();
    let line = |more| job.train(&format!("{SGD} --max-steps 1 --no-eval --batch-size 2 {} {more}", tiny_bert("bert")));
    job.here.run(&line("--precision tf32 --out cpu")).ok().says("--precision has no effect");
    train(&job.here, "a6000", &line(""), "fp32").ok();
    assert!(!train(&job.here, "a6000", &line("--precision tf32"), "tf32").ok().stderr.contains("no effect"));
    let gradient = |run| job.here.checkpoint(run, 1, "optimizer");
    let [exact, rounded] = ["fp32", "tf32"].map(|run| relative_error(&gradient(run), &gradient("cpu")));
    assert!(exact < 1e-5 && (2e-5..1e-2).contains(&rounded), "fp32 is {exact} from the CPU, and TF32 {rounded}");
    for (card, reason) in [("gtx1650 MOCK_CUBLAS=1", "has no TF32"), ("a6000 MOCK_CUBLAS=0", "through cuBLAS")] {
        let plan = super::run(&job.here, card, &format!("plan {} --precision tf32 --device cuda", job.flags)).ok();
        assert!(plan.stdout.contains("--precision has no effect") && plan.stdout.contains(reason), "{}", plan.stdout);
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn sixteen_bits_use_tensor_cores_only_where_the_card_has_them() {
    let job = Job::of::<Tsdae>();
    let line = |more| job.train(&format!("{SGD} --max-steps 1 --no-eval --batch-size 2 {} {more}", tiny_bert("bert")));
    job.here.run(&line("--out exact")).ok();
    let error = |run: &str| {
        relative_error(&job.here.checkpoint(run, 1, "optimizer"), &job.here.checkpoint("exact", 1, "optimizer"))
    };
    let loss = |run: &str| job.here.curve(run, "loss")[0];
    for (flag, bounds) in [("--precision bf16", 5e-4..5e-2), ("--precision fp16", 5e-5..5e-3)] {
        let (fast, plain) = (format!("a6000{}", &flag[12..]), format!("gtx1650{}", &flag[12..]));
        // The stand-in faults if this card is sent down the path of tensor cores.
        let outcome = train(&job.here, "gtx1650 MOCK_CUBLAS=1 MOCK_TRACE=1", &line(flag), &plain).ok();
        let outcome = outcome.says("no time, since this card has no tensor cores");
        assert!(compiled(&outcome).len() >= 2, "a kernel narrows, and one widens");
        they_load_on_the_other_cards(&compiled(&outcome));
        assert!(!train(&job.here, "a6000", &line(flag), &fast).ok().stderr.contains("no time"));
        let errors = [error(&fast), error(&plain)];
        assert!(errors.iter().all(|error| bounds.contains(error)) && errors[1] < errors[0], "{flag}: {errors:?}");
        assert!((loss(&plain) / loss("exact") - 1.0).abs() < 1e-6, "only what is kept is rounded");
    }
}
