//! Finding a compiler that suits the driver, and what `lowburn doctor` says where there is none.

use serde_json::Value;

use super::run;
use crate::harness::Sandbox;

fn diagnosis(here: &Sandbox, card: &str) -> Value {
    run(here, card, "doctor --json --device cuda").ok().json()["devices"][0].clone()
}

#[track_caller]
fn assert_mentions(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "`{words}` is not in {value:#}");
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn each_driver_runs_with_any_nvrtc_that_can_serve_it() {
    let here = Sandbox::new();
    let cases = [
        ("rtx3060", "NVRTC 11.7"),
        ("h100", "NVRTC 13.0"),
        // Newer than the driver, by a minor version.
        ("a6000 MOCK_DRIVER=12040", "NVRTC 12.8"),
        // Too old to know the card, so the driver is given PTX.
        ("h100 MOCK_TOOLKIT=11.7", "NVRTC 11.7"),
    ];
    for (card, compiler) in cases {
        let found = diagnosis(&here, card);
        assert_eq!(found["usable"], true, "{found:#}");
        [compiler, "run on cuBLAS"].into_iter().for_each(|words| assert_mentions(&found["notes"], words));
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn nvrtc_is_found_among_pythons_packages() {
    // Whatever else this machine has is out of sight, or comes later in the search.
    let hidden = ["LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"];
    let here = hidden.into_iter().fold(Sandbox::new(), |here, name| here.with(name, ""));
    assert_mentions(&diagnosis(&here, "h100 MOCK_SEARCH=1")["notes"], "nvrtc-13/nvidia/cuda_nvrtc/lib/libnvrtc.so.13");
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn what_is_missing_or_unsuitable_gets_the_remedy() {
    let here = Sandbox::new();
    let cases = [
        ("gtx1650 MOCK_TOOLKIT=none", "was not found", "nvidia-cuda-nvrtc-cu12==12.8.93"),
        ("rtx3060 MOCK_TOOLKIT=12.8", "newer than the driver", "nvidia-cuda-nvrtc-cu11==11.7.99"),
        ("h100 MOCK_ARCHITECTURE=61", "no longer compiles for this card", "nvidia-cuda-nvrtc-cu12==12.8.93"),
        ("rtx3060 MOCK_DRIVER=11040", "the driver is for CUDA 11.4", "version 515 or later"),
    ];
    for (card, cause, remedy) in cases {
        let found = diagnosis(&here, card);
        assert_eq!(found["usable"], false);
        assert_mentions(&found["cause"], cause);
        assert_mentions(&found["remedy"], remedy);
        run(&here, card, "train image --device cuda").exits(1).says(cause).says(remedy);
    }
    assert_mentions(&diagnosis(&here, "rtx3060 CUDA_MODULE_LOADING=EAGER")["notes"], "set CUDA_MODULE_LOADING=LAZY");
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_doctor_lists_every_device_and_a_kernel_is_compiled_once() {
    let here = Sandbox::new();
    let first = run(&here, "gtx1650 MOCK_TRACE=1", "doctor").ok().says("mock: compile");
    for line in ["cuda:0  usable: NVIDIA GeForce GTX 1650", "\nwgpu ", "cpu     usable", "--device auto takes cuda:0"] {
        assert!(first.stdout.contains(line), "{}", first.stdout);
    }
    let compiles = |card| run(&here, card, "doctor --device cuda").ok().stderr.contains("mock: compile");
    assert!(!compiles("gtx1650 MOCK_TRACE=1"));
    assert!(compiles("gtx1650 MOCK_TRACE=1 MOCK_TOOLKIT=11.7") && compiles("a6000 MOCK_TRACE=1"));
}
