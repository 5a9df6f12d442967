//! The arena, through the library.

use std::env;

use lowburn_train::{
    burn::tensor::TensorData,
    models::{DeviceChoice, Hardware, ops},
};

use super::{command, counts};
use crate::harness::{MIB, Outcome};

/// A process finds the stand-in only as it starts, so this test runs itself again.
#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_arena_holds_all_that_adds_up_and_nothing_passes_the_budget() {
    if env::var_os("MOCK_NAME").is_some() {
        return fill_the_arena();
    }
    let (name, cache) = (std::thread::current().name().unwrap().to_owned(), tempfile::tempdir().unwrap());
    let mut again = command("gtx1650");
    again.arg(env::current_exe().unwrap()).args(["--exact", &name, "--ignored", "--nocapture"]);
    let outcome = Outcome::new(&name, again.env("LOWBURN_CACHE", cache.path()).output().unwrap()).ok();
    assert!(counts(&outcome, "rest", "moved_mib")[0] >= 20, "nothing moved: {}", outcome.stderr);
    // 16 MiB of it are the scratch, which counts as context.
    assert_eq!([counts(&outcome, "end", "held_mib"), counts(&outcome, "end", "faults")], [[16 + 68], [0]]);
}

fn fill_the_arena() {
    let hardware = Hardware::open(DeviceChoice::Cuda(0)).unwrap();
    let values = |mib: u64| (0..mib * MIB / 4).map(|index| (index % 9973 + mib) as f32).collect::<Vec<_>>();
    let tensor = |mib| ops::upload::<1>(TensorData::new(values(mib), [mib as usize * (1 << 18)]), hardware.device());
    // Made before any budget, so it moves to the new arena.
    let early = tensor(2);
    let context = hardware.limits().unwrap().context;
    hardware.reserve(context + 64 * MIB, context + 68 * MIB).unwrap();

    // Holes of 1, 20 and 6 MiB. The first block after them moves by less than its size, the second by more.
    let [first_hole, large, second_hole, small] = [1, 30, 20, 5].map(tensor);
    // Otherwise the first holes would be free again before the later tensors are placed.
    hardware.finish().unwrap();
    drop((first_hole, second_hole));
    let (joined, beyond_the_plan) = (tensor(27), tensor(4));
    let all = [(early, 2), (large, 30), (small, 5), (joined, 27), (beyond_the_plan, 4)];
    let are_intact = || all.iter().all(|(tensor, mib)| ops::read(tensor.clone()).unwrap() == values(*mib));
    assert!(are_intact());

    let refusal = ops::read(tensor(1)).unwrap_err().to_string();
    assert!(refusal.contains("would pass the budget"), "{refusal}");
    hardware.recover();
    assert!(are_intact());
    assert_eq!(hardware.peak_memory(), Some(context + 68 * MIB));
}
