//! `--precision bf16` and `fp16`.

use crate::{
    harness::{Sandbox, fixture, relative_error},
    image::{Live, with_photos},
    occupancy::Streets,
    promises::{AMPLE, Case, Job, PLAIN_SGD, number, promises},
    text::{Tsdae, model},
};

/// A module with the promises of `$base` under `$flags`.
macro_rules! rounded {
    ($name:ident, $base:ty, $flags:literal, $bound:literal: $($promise:ident)*) => {
        mod $name {
            use super::*;

            struct Rounded;

            impl Case for Rounded {
                const TASK: &str = <$base>::TASK;
                const SAMPLES: u64 = <$base>::SAMPLES;
                const BATCH: u64 = <$base>::BATCH;
                const LARGER: &str = <$base>::LARGER;
                const BOUND: f64 = $bound;

                fn prepare(here: &Sandbox) -> String {
                    <$base>::prepare(here) + " " + $flags
                }

                fn spoil(here: &Sandbox) -> (u64, String) {
                    <$base>::spoil(here)
                }
            }

            promises!(Rounded: $($promise)*);
        }
    };
}

rounded!(image_in_bf16, Live, "--precision bf16 --model scratch:resnext14d_8x4d", 2e-2: the_budget_holds the_budget_never_changes_the_result);
rounded!(frames_in_bf16, Streets, "--precision bf16", 2e-2: the_budget_never_changes_the_result no_work_is_lost);
rounded!(text_in_fp16, Tsdae, "--precision fp16", 2e-3:
    the_budget_holds the_budget_never_changes_the_result it_knows_beforehand every_sample_is_counted no_work_is_lost);

#[test]
fn a_bf16_gradient_is_no_further_from_fp32_than_that_of_autocast() {
    let here = Sandbox::new();
    here.copy(&fixture("pairs"), ".");
    let job = format!("train text --data triplets.csv --loss contrastive --model {} --dropout 0", model("roberta"));
    let [brain, half] = ["bf16", "fp16"].map(|precision| {
        let step = format!("{PLAIN_SGD} --batch-size 512 --max-steps 1 --no-eval");
        here.run(&format!("{job} {step} --precision {precision} --out {precision}")).ok();
        let momenta = here.checkpoint(precision, 1, "optimizer").into_iter();
        let gradients = momenta.map(|(name, values)| (name.replace(".momentum_buffer", ""), values)).collect();
        relative_error(&gradients, &here.tensors("contrastive.safetensors"))
    });
    let autocast = here.json("expected.json")["autocast_error"].as_f64().unwrap();
    assert!(1e-5 < half && 3.0 * half < brain && brain <= autocast, "fp16 {half}, bf16 {brain}, autocast {autocast}");
}

#[test]
fn a_step_that_overflows_fp16_is_repeated_and_its_scale_is_resumed() {
    let job = Job::of::<Live>();
    // BatchNorm over two values makes gradients so large that the first scale overflows. It magnifies rounding too, but
    // a scale that was not undone would show as a factor of two at least.
    let line = job.train(&format!("{PLAIN_SGD} {AMPLE} --lr 1e-6 --batch-size 2 --image-size 32 --no-eval"));
    job.here.run(&format!("{line} --max-steps 2 --out exact")).ok();
    job.here.run(&format!("{line} --max-steps 1 --precision fp16 --out half")).ok().says("Step 1 overflowed fp16");
    job.here.run("train image --resume --max-steps 2 --out half").ok();
    let scales = job.here.curve("half", "loss_scale");
    assert!(scales[0] < 65_536.0 && scales[1] <= scales[0], "{scales:?}");
    assert_eq!(job.here.curve("half", "samples"), [2.0, 4.0]);
    let [half, exact] = ["half", "exact"].map(|run| job.here.checkpoint(run, 2, "optimizer"));
    assert!(relative_error(&half, &exact) < 0.3, "the gradients are {} apart", relative_error(&half, &exact));
    let [half, exact] = ["half", "exact"].map(|run| job.here.curve(run, "grad_norm")[0]);
    assert!((half / exact - 1.0).abs() < 0.2, "a norm of {half} for {exact}");
    assert!(job.here.steps("exact")[0].get("loss_scale").is_none());

    job.here
        .run(&format!("{line} --lr 1e4 --precision fp16 --out wild"))
        .exits(1)
        .says("--precision bf16 has the range");
}

#[test]
fn a_refusal_offers_16_bits_and_the_plan_says_where_they_save_no_time() {
    let here = with_photos(2, 40).with("LOWBURN_SIMD", "portable");
    let job = "plan image --data photos --model scratch:resnet50 --batch-size 64 --no-eval";
    let activations = |precision: &str| {
        let plan = here.run(&format!("{job} --memory 64GiB --precision {precision} --json")).ok().json();
        number(&plan["breakdown"]["activations"]) as f64
    };
    assert!(activations("bf16") <= 0.55 * activations("fp32"), "{}", activations("bf16") / activations("fp32"));
    let plan = here.run(&format!("{job} --memory 64GiB --precision bf16")).ok().stdout;
    assert!(plan.contains("will save memory but no time, since this processor has no bf16"), "{plan}");
    let job = "plan image --data photos --model scratch:vit_tiny_patch16_224 --image-size 768 --no-eval";
    let least = number(&here.run(&format!("{job} --precision bf16 --json")).ok().json()["minimum_bytes"]);
    here.run(&format!("{job} --memory {least}B")).exits(3).says("--precision bf16, for a minimum of");
}
