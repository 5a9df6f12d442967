//! Runs that the system makes hard: killed again and again, or under a limit on memory.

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

/// A new group inside this process's own, with a limit on its memory. `None` where the system allows none.
#[cfg(target_os = "linux")]
fn limited_group(bytes: u64) -> Option<std::path::PathBuf> {
    use std::fs;
    fs::read_to_string("/proc/self/cgroup").ok()?.lines().find_map(|line| {
        let (mount, limit, own) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "memory", own] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", own),
            [_, "", own] => ("/sys/fs/cgroup", "memory.max", own),
            _ => return None,
        };
        let group = std::path::PathBuf::from(format!("{mount}{own}/lowburn-test-{}", std::process::id()));
        fs::create_dir(&group).ok()?;
        let limited = group.join(limit).exists() && fs::write(group.join(limit), bytes.to_string()).is_ok();
        if !limited {
            _ = fs::remove_dir(&group);
        }
        limited.then_some(group)
    })
}

#[test]
#[cfg(all(target_os = "linux", feature = "image"))]
fn under_a_kernel_limit_the_run_takes_its_budget_from_it_and_finishes() {
    const LIMIT: u64 = 330 << 20;
    let Some(group) = limited_group(LIMIT) else { return eprintln!("skipped: no cgroup can be made here") };
    let here = crate::image::with_photos(2, 8);
    let job = "image --data photos --model scratch:resnet18 --batch-size 16 --batch-norm frozen --no-eval --threads 2";
    let (line, join) = (format!("train {job} --max-steps 1 --out run"), "echo $$ > \"$0/cgroup.procs\" && exec \"$@\"");
    let output = here.command(&["sh", "-c", join, group.to_str().unwrap()], &line).output();
    _ = std::fs::remove_dir(&group);
    crate::harness::Outcome::new(&line, output.unwrap()).ok();
    let budget = here.json("run/summary.json")["memory"]["budget_bytes"].as_u64().unwrap();
    assert!((LIMIT / 2..LIMIT).contains(&budget), "{budget}");
    let unlimited = here.run(&format!("plan {job} --memory 16GiB --json")).ok().json();
    assert!(unlimited["planned_bytes"].as_u64().unwrap() > LIMIT, "the job would fit without a plan");
}
