//! Runs that the system makes hard: killed again and again.

use std::{thread, time::Duration};

use lowburn_data::Key;

use crate::text::{model, with_corpus};

#[test]
fn fifty_kills_at_random_moments_end_in_the_weights_of_the_unbroken_run() {
    let here = with_corpus(45);
    let job = format!("train text --data corpus.txt --model {} --batch-size 8 --lr 1e-3 --memory 1GiB", model("bert"));
    // Saving, scoring and exporting take most of the time, so most kills fall in them. The rest fall in the start.
    let (endless, mut rng) = (format!("{job} --max-steps 1000000 --checkpoint-every 1 --resume"), Key::new(1).rng());
    for _ in 0..50 {
        let steps = if rng.below(4) == 0 { 0 } else { here.steps("broken").len() + 1 };
        let running = here.start(&endless, "broken", steps);
        thread::sleep(Duration::from_micros(rng.below(20_000) as u64));
        let outcome = running.kill();
        assert!(!outcome.stderr.contains("error") && !outcome.stderr.contains("damaged"), "{}", outcome.stderr);
    }
    let steps = here.steps("broken").len() as u64 + 2;
    here.run(&format!("{job} --max-steps {steps} --resume --out broken")).ok().says("Resuming after step");
    here.run(&format!("{job} --max-steps {steps} --out whole")).ok();
    assert!(here.checkpoint("broken", steps, "weights") == here.checkpoint("whole", steps, "weights"));
    assert!(here.tensors("broken/model/model.safetensors") == here.tensors("whole/model/model.safetensors"));
    assert_eq!(here.curve("broken", "loss"), here.curve("whole", "loss"));
}
