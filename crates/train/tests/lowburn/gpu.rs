//! The GPU's checks, on wgpu. A task says `gpu::checks!(ThatCase);` beside its promises. With no adapter they fail.

use crate::{
    harness::{MIB, Sandbox, relative_error},
    promises::{AMPLE, Case, Job, assert_same_step, number},
};

/// With neither decay nor clipping, SGD's momentum is a plain sum of gradients.
const SGD: &str = "--optimizer sgd --weight-decay 0 --clip 0 --schedule constant --lr 1e-4 --val-fraction 0.25";
const STEPS: usize = 4;

#[track_caller]
fn assert_near(job: &Job, runs: [&str; 2], step: usize, tolerance: f64) {
    for key in ["loss", "grad_norm"] {
        let [found, expected] = runs.map(|run| job.here.curve(run, key)[step - 1]);
        assert!((found - expected).abs() <= tolerance * expected.abs(), "{runs:?}: {key} is {found} and {expected}");
    }
}

/// The device's peak, after checking it and the host's against the plan.
#[track_caller]
fn planned_peak(job: &Job, run: &str) -> u64 {
    let summary = job.summary(run);
    let [peak, planned, budget, host] =
        ["peak_bytes", "planned_bytes", "budget_bytes", "host_peak_bytes"].map(|key| number(&summary["memory"][key]));
    assert_eq!(summary["device"], "wgpu");
    assert!(number(&summary["plan"]["breakdown"]["weights"]) / 2 < peak, "{run}: a peak of {peak} is too good");
    assert!(peak <= planned && planned <= budget, "{run}: peak {peak}, planned {planned}, budget {budget}");
    // A software adapter's memory is the host's too.
    assert!(host <= number(&summary["plan"]["host_bytes"]) + planned, "{run}: {host} on the host");
    peak
}

/// One test for all three claims, since each process spends most of its time compiling kernels. `more` are flags that
/// make the activations large enough to show among the device's blocks of 4 MiB.
pub fn it_matches_the_cpu_holds_its_plan_and_resumes<C: Case>(more: &str) {
    let job = Job::of::<C>();
    let train = |flags: &str| job.here.run(&job.train(&format!("{more} {SGD} {flags}"))).ok();
    let tightest = |tier: &str| {
        let flags = format!("--device wgpu {tier}");
        format!("{flags} --memory {}B", job.minimum(&format!("{more} {SGD} {flags}")))
    };

    // All go on from the CPU's first step, after which no gain is zero any more.
    train(&format!("{AMPLE} --max-steps 1 --out cpu"));
    ["ample", "tight", "spilled"].into_iter().for_each(|run| job.here.copy(&job.here.path("cpu"), run));
    train(&format!("{AMPLE} --max-steps 2 --resume --out cpu"));
    train(&format!("{AMPLE} --device wgpu --max-steps 2 --resume --out ample")).says("(wgpu").says("after step 1");
    assert_near(&job, ["ample", "cpu"], 2, 1e-3);

    train(&format!("{} --max-steps {STEPS} --checkpoint-every 2 --resume --out tight", tightest("")));
    assert_same_step(&job, "tight", 2);
    assert!(number(&job.summary("tight")["plan"]["offloaded"]["weights"]) > 0, "the host holds no weights");
    let [lean, full] = ["tight", "ample"].map(|run| planned_peak(&job, run));
    assert!(lean < full, "the smallest budget took {lean}, an ample one {full}");
    let peaks = job.here.curve("tight", "peak_bytes");
    assert!(peaks[STEPS - 1] <= peaks[2] + (8 * MIB) as f64, "the peak grew: {peaks:?}");

    // The disk differs from the host in nothing that depends on the task, so the quickest one tries it.
    if C::TASK == "text" {
        train(&format!("{} --max-steps 2 --resume --out spilled", tightest(&job.here.spill())));
        assert_same_step(&job, "spilled", 2);
        planned_peak(&job, "spilled");
    }

    train(&format!("{AMPLE} --max-steps 3 --resume --out ample")).says("Resuming after step 2");
    assert_eq!(job.summary("ample")["device"], "cpu");
    assert_near(&job, ["ample", "tight"], 3, 1e-2);
}

/// Makes the GPU's test for a [`Case`], with any flags that it needs there.
macro_rules! checks {
    ($case:ty $(, $flags:literal)?) => {
        #[test]
        fn on_the_gpu_it_matches_the_cpu_holds_its_plan_and_resumes() {
            $crate::gpu::it_matches_the_cpu_holds_its_plan_and_resumes::<$case>(concat!("" $(, $flags)?));
        }
    };
}
pub(crate) use checks;

#[cfg(all(feature = "image", target_os = "linux"))]
#[test]
fn a_missing_device_is_explained() {
    let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("VK_DRIVER_FILES", "none.json"), ("VK_ICD_FILENAMES", "none.json")];
    let here = hidden.into_iter().fold(Sandbox::new(), |here, (name, value)| here.with(name, value));
    here.run("plan image --device wgpu").exits(1).says("no adapter found").says("install your card's driver");
    here.run("plan image --device cuda:1").exits(1).says("cuda:1 is not available").says("or use --device cpu");
    let plan = here.run("plan image --device auto").ok().stdout;
    assert!(plan.contains("Not using wgpu: no adapter found") && plan.contains("images on CPU"), "{plan}");
    assert_eq!(plan.contains("Not using cuda: "), cfg!(feature = "cuda"), "{plan}");
}

#[cfg(feature = "image")]
#[test]
fn auto_takes_no_software_adapter() {
    let plan = Sandbox::new().run("plan image --device auto").ok().stdout;
    let chosen = plan.lines().find(|line| line.starts_with("Plan for")).unwrap();
    assert!(!["llvmpipe", "SwiftShader", "Basic Render"].iter().any(|name| chosen.contains(name)), "{plan}");
}

/// A failed allocation, injected by a stage that asks the device for 4 TiB.
mod failure {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use lowburn_train::{
        Batch, Bytes, Error, Outline, Samples, Settings, Task, Trainer,
        burn::tensor::{Tensor, TensorData},
        data::{Allowance, Key},
        models::{
            Bundle, Cost, DeviceChoice, Kernels, Params, Stage,
            ops::{Linear, upload},
        },
    };

    use super::{Sandbox, relative_error};

    const BATCH: usize = 64;
    const WIDTH: usize = 16;

    struct Crowded {
        params: Params,
        layers: [Linear; 2],
        /// From the third step on, another program leaves room for this many samples at once.
        room: usize,
        failures: AtomicUsize,
    }

    impl Crowded {
        fn new(room: usize) -> Self {
            let mut params = Params::default();
            let layers = ["first", "second"].map(|name| Linear::new(&mut params, name, WIDTH, WIDTH));
            Self { params, layers, room, failures: AtomicUsize::new(0) }
        }
    }

    impl Task for Crowded {
        type Sample = u64;

        fn outline(&self) -> Outline {
            Outline::new("crowded", 4 * BATCH as u64, Bytes(8))
        }

        fn params(&self) -> &Params {
            &self.params
        }

        fn samples(&self, _: Key, start: u64, _: Allowance) -> Samples<'_, u64> {
            Box::new((start..4 * BATCH as u64).map(|id| Ok(Ok(id))))
        }

        fn stages<'a>(&'a self, batch: Batch<'a, u64>) -> Vec<Stage<'a>> {
            let Batch { samples, totals, device, .. } = batch;
            let first = Stage::new(move |_, pass| {
                let values = samples.iter().flat_map(|&id| (1..=WIDTH).map(move |n| (id as f32 / n as f32).sin()));
                let mut x = upload::<2>(TensorData::new(values.collect(), [samples.len(), WIDTH]), device);
                if samples[0] >= 2 * BATCH as u64 && samples.len() > self.room {
                    self.failures.fetch_add(1, Relaxed);
                    x = x + Tensor::<1>::empty([1usize << 40], device)
                        .narrow(0, 0, 128)
                        .narrow(0, 0, WIDTH)
                        .unsqueeze();
                }
                self.layers[0].forward(x, pass)
            });
            let loss = move |mut x: Bundle, pass| self.layers[1].forward(x.pop(), pass).square().sum() / totals[0];
            vec![first, Stage::new(loss)]
        }

        fn costs(&self, sizes: &[usize], _: Kernels) -> Vec<Cost> {
            let rows = sizes.len() * WIDTH;
            vec![Cost::new("first", rows).saves(rows), Cost::new("loss", 1).saves(2 * rows).scratch(rows, 2 * rows)]
        }
    }

    /// The only test that uses the GPU in this process: a failure belongs to the device, not to a run.
    #[test]
    fn the_step_is_repeated_in_less_memory_or_the_run_is_saved() {
        let (here, mut settings) = (Sandbox::new(), Settings::default());
        (settings.device, settings.memory) = (DeviceChoice::Wgpu, Some(Bytes::gib(1)));
        (settings.batch_size, settings.max_steps, settings.lr) = (BATCH, Some(4), 0.01);
        let trainer = Trainer::new(settings).unwrap().quiet();
        let error = |run| relative_error(&here.checkpoint(run, 4, "weights"), &here.checkpoint("alone", 4, "weights"));
        assert_eq!(trainer.train(&Crowded::new(BATCH), &here.path("alone")).unwrap().plan.micro_batch, BATCH);

        let squeezed = Crowded::new(20);
        let summary = trainer.train(&squeezed, &here.path("squeezed")).unwrap();
        assert!(squeezed.failures.into_inner() > 0 && summary.plan.micro_batch <= 20);
        assert_eq!(here.curve("squeezed", "step"), [1.0, 2.0, 3.0, 4.0]);
        assert!(error("squeezed") < 1e-5, "the weights differ by {}", error("squeezed"));

        let stopped = trainer.train(&Crowded::new(0), &here.path("stopped")).unwrap_err();
        assert!(matches!(stopped, Error::DeviceFailed { saved: Some(2), .. }), "{stopped}");
        trainer.resume(&Crowded::new(BATCH), &here.path("stopped")).unwrap();
        assert!(error("stopped") < 1e-5, "the weights differ by {}", error("stopped"));
    }
}
