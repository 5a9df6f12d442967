//! The headline jobs at full size, and every refusal. They take many minutes: `cargo xtask test stand_in::exhaustive`.

use super::{counts, failures, train};
use crate::harness::{MIB, Sandbox};

/// Two steps of `line` on `card`, with every kernel compiled and every launch checked, but none run.
fn it_fits(here: &Sandbox, card: &str, line: &str, budget_mib: u64, most_launches: u64) {
    let line = format!("train {line} --max-steps 3 --no-eval");
    let out = card.split(' ').next().unwrap();
    let outcome = train(here, &format!("{card} MOCK_COMPUTE=0 MOCK_STOP=2"), &line, out).ok();
    let [launches, allocations] = ["launches", "allocations"].map(|name| counts(&outcome, "step", name)[1]);
    assert!(launches <= most_launches && allocations == 0, "`{line}` on {card}:\n{}", outcome.stderr);
    let peak = here.curve(out, "peak_bytes")[1] as u64;
    assert!(counts(&outcome, "end", "held_mib")[0] * MIB <= peak && peak <= budget_mib * MIB, "{}", outcome.stderr);
    println!("{line} on {card}: {launches} launches, {} MiB moved", counts(&outcome, "step", "moved_mib")[1]);
}

/// The GTX 1650's default budget is below this.
const FREE_ON_A_GTX_1650: u64 = 3296;

#[test]
#[ignore = "needs the CUDA stand-in"]
fn resnet_50_at_batch_128_fits_every_card() {
    let (here, job) = (Sandbox::new(), "image --model scratch:resnet50 --image-size 244 --batch-size 128");
    it_fits(&here, "gtx1650", job, FREE_ON_A_GTX_1650, 3500);
    for card in ["rtx3060", "a6000 MOCK_CUBLAS=0", "h100"] {
        it_fits(&here, card, &format!("{job} --memory 4GiB"), 4096, 3500);
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn bert_base_at_512_tokens_fits_every_card() {
    let here = Sandbox::new();
    here.write("long.txt", format!("{}end.\n", "a long line without a stop ".repeat(120)).repeat(48));
    let job = "text --data long.txt --split lines --model scratch:bert-base --batch-size 16 --max-tokens 512";
    it_fits(&here, "gtx1650", job, FREE_ON_A_GTX_1650, 12_500);
    it_fits(&here, "rtx3060", &format!("{job} --memory 3GiB"), 3072, 12_500);
    for card in ["a6000", "h100"] {
        it_fits(&here, card, job, 48676, 1850);
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn gaussians_at_batch_8_fit_every_card() {
    let job = "occupancy --model scratch:resnet50 --image-size 704x256 --gaussians 25600 --batch-size 8";
    let here = Sandbox::new();
    it_fits(&here, "gtx1650", job, FREE_ON_A_GTX_1650, 10_000);
    for card in ["rtx3060", "a6000", "h100"] {
        it_fits(&here, card, &format!("{job} --memory 3GiB"), 3072, 10_000);
    }
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn the_host_takes_what_a_gtx_1650_has_no_room_for() {
    let job = "image --model scratch:resnet50 --image-size 244 --batch-size 256 --memory 3GiB";
    it_fits(&Sandbox::new(), "gtx1650", job, 3072, u64::MAX);
}

#[test]
#[ignore = "needs the CUDA stand-in"]
fn every_allocation_and_every_launch_can_be_refused() {
    failures::refuse_allocations(1);
    failures::refuse_launches(1);
}
