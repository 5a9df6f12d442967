//! The promises for each family of backbones, with the flags of the recipe and of partial training shared out among them.

use super::Live;
use crate::{
    harness::Sandbox,
    promises::{Case, promises},
};

/// A module with a case like [`Live`] but for its flags, and that case's promises.
macro_rules! family {
    ($name:ident, $flags:literal, $larger:literal $(: $($promise:ident)*)?) => {
        mod $name {
            use super::*;

            struct Family;

            impl Case for Family {
                const TASK: &str = Live::TASK;
                const SAMPLES: u64 = Live::SAMPLES;
                const BATCH: u64 = Live::BATCH;
                const LARGER: &str = $larger;

                fn prepare(here: &Sandbox) -> String {
                    Live::prepare(here) + " " + $flags
                }

                fn spoil(here: &Sandbox) -> (u64, String) {
                    Live::spoil(here)
                }
            }

            promises!(Family $(: $($promise)*)?);
        }
    };
}

family!(
    vit,
    "--model scratch:deit_tiny_distilled_patch16_224 --drop-path 0.5 --mixup 0.8 --layer-decay 0.8",
    "--image-size 192"
);
family!(
    convnext,
    "--model scratch:convnextv2_atto --augment strong --label-smoothing 0.1 --ema 0.9",
    "--image-size 192"
);
family!(mobilenet, "--model scratch:mobilenetv3_small_050 --multi-label --balance --drop-path 0.3", "--image-size 256");
family!(efficientnet, "--model scratch:efficientnet_b0 --freeze 2", "--image-size 128": the_budget_never_changes_the_result no_work_is_lost);
family!(resnext, "--model scratch:resnext14d_8x4d --drop-path 0.3", "--image-size 128": the_budget_never_changes_the_result);
family!(lora, "--model scratch:vit_tiny_patch16_224 --lora 4", "--image-size 192": the_budget_holds the_budget_never_changes_the_result no_work_is_lost);
family!(head, "--model scratch:mobilenetv3_small_050 --freeze all --no-augment", "": the_budget_holds no_work_is_lost);
