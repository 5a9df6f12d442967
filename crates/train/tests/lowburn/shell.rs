//! What a shell does to a run, or leaves undone: patterns, signals and limits.

use crate::text::with_corpus;

#[test]
fn a_pattern_that_the_shell_did_not_expand_names_its_files() {
    let here = with_corpus(1);
    for name in ["a.txt", "b.txt", ".hidden.txt", "c.md"] {
        here.write(&format!("books [old]/{name}"), format!("This is the file {name} here\n"));
    }
    let samples =
        |pattern: &str| here.run(&format!("check text --data \"{pattern}\" --json")).ok().json()["samples"].take();
    assert_eq!([samples("books [old]/*.txt"), samples("*/?.md")], [2, 1]);
    here.run("check text --data *.csv").exits(1).says("no file matches");
}

#[cfg(unix)]
mod signals {
    use std::{thread, time::Duration};

    use crate::text::{model, with_corpus};

    #[test]
    fn a_second_ctrl_c_stops_at_once_however_soon_a_finger_gives_it() {
        let here = with_corpus(1);
        here.write("corpus.txt", format!("{}\n", "so it goes on ".repeat(100)).repeat(512));
        let job =
            "train text --data corpus.txt --split lines --model scratch:bert-tiny --batch-size 512 --max-tokens 512";
        let running = here.start(&format!("{job} --no-eval --memory 300MiB --threads 1"), "run", 0);
        for _ in (0..6000).take_while(|_| !here.path("run/config.toml").exists()) {
            thread::sleep(Duration::from_millis(10));
        }
        running.signal(libc::SIGINT);
        thread::sleep(Duration::from_millis(500));
        running.interrupt().exits(130).says("Press Ctrl-C again");
        assert!(here.steps("run").is_empty());
    }

    #[test]
    fn repeated_requests_to_terminate_save_the_run() {
        let here = with_corpus(20);
        let job = format!("train text --data corpus.txt --model {} --max-steps 1000000 --no-eval", model("bert"));
        let running = here.start(&job, "run", 1);
        [libc::SIGHUP, libc::SIGTERM, libc::SIGHUP].into_iter().for_each(|signal| running.signal(signal));
        running.wait().exits(130).says("Saved");
    }
}

/// It is the one limit of the kernel that any user may set. Cgroups are tested on made-up trees of their files.
#[test]
#[cfg(target_os = "linux")]
fn under_a_limit_on_address_space_the_run_plans_for_it_and_finishes() {
    use crate::{harness::Outcome, text::model};

    const LIMIT: u64 = 400 << 20;
    let here = with_corpus(1);
    here.write("corpus.txt", format!("{}\n", "so it goes on ".repeat(10)).repeat(1024));
    let job = format!(
        "text --data corpus.txt --split lines --model {} --batch-size 1024 --no-eval --threads 2",
        model("bert")
    );
    let limited = |line: String| {
        let limit = format!("ulimit -v {} && exec \"$@\"", LIMIT >> 10);
        Outcome::new(&line, here.command(&["sh", "-c", &limit, "sh"], &line).output().unwrap()).ok()
    };
    let planned = |outcome: &Outcome| outcome.json()["planned_bytes"].as_u64().unwrap();
    let unlimited = planned(&here.run(&format!("plan {job} --memory 16GiB --json")).ok());
    assert!(unlimited > LIMIT, "the job would fit without a plan, in {unlimited}");
    assert!(planned(&limited(format!("plan {job} --memory 16GiB --json"))) < LIMIT);
    limited(format!("train {job} --max-steps 1 --out run"));
    assert!(here.json("run/summary.json")["memory"]["budget_bytes"].as_u64().unwrap() < LIMIT);
}
