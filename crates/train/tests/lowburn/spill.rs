//! `--spill`: its refusals, its files, and updates a block at a time. Each task's promises have a row for it too.

use std::fs;

use crate::{
    harness::{MIB, Sandbox, assert_same_tensors},
    image::with_photos,
    promises::{AMPLE, Job, PLAIN_SGD, assert_same_step, number},
    text::Tsdae,
};

/// Makes `wide`, a text model whose embedding takes three blocks. The corpus uses few of its rows.
fn write_wide_model(job: &Job) {
    let here = &job.here;
    here.run(&job.train("--max-steps 1 --no-eval --out narrow")).ok();
    here.copy(&here.path("narrow/model"), "wide");
    let mut config = here.json("wide/config.json");
    config["vocab_size"] = 70_000.into();
    here.write("wide/config.json", config.to_string());

    let file = fs::read(here.path("wide/model.safetensors")).unwrap();
    let header: serde_json::Value =
        serde_json::from_slice(&file[8..][..u64::from_le_bytes(file[..8].try_into().unwrap()) as usize]).unwrap();
    let (mut entries, mut data) = (serde_json::Map::new(), Vec::<u8>::new());
    for (name, values) in here.tensors("wide/model.safetensors") {
        let is_table = name.contains("word_embeddings");
        let (shape, count) = if is_table {
            ([70_000, 128].into(), 70_000 * 128)
        } else {
            (header[&name]["shape"].clone(), values.len())
        };
        let start = data.len();
        data.extend(values.iter().cycle().take(count).flat_map(|value| value.to_le_bytes()));
        entries.insert(name, serde_json::json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]}));
    }
    let header = serde_json::to_vec(&entries).unwrap();
    here.write("wide/model.safetensors", [&(header.len() as u64).to_le_bytes(), &header[..], &data].concat());
    for entry in fs::read_dir(here.path("wide")).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().contains("decoder") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

#[test]
fn a_table_in_blocks_is_loaded_clipped_updated_saved_and_used_as_a_whole_one_is() {
    let job = Job::of::<Tsdae>();
    write_wide_model(&job);
    let (here, flags) = (&job.here, "--model wide --max-tokens 12 --max-steps 2 --clip 0.1 --no-eval");
    let minimum = job.minimum(&format!("{flags} {}", here.spill()));
    assert!(minimum < job.minimum(flags) / 4 * 3);
    assert!(here.peak(&job.train(&format!("{flags} {} --memory {minimum}B", here.spill())), "spilled") <= minimum);
    assert!(number(&job.summary("spilled")["plan"]["offloaded"]["weights"]) > 70_000 * 128 * 4);
    here.run(&job.train(&format!("{flags} {AMPLE} --out ample"))).ok();
    assert!(here.curve("ample", "grad_norm").iter().all(|&norm| norm > 0.1), "nothing was clipped");

    let table = |run, part| {
        let mut tensors = here.checkpoint(run, 2, part);
        tensors.retain(|name, _| name.contains("word_embeddings"));
        tensors
    };
    for part in ["weights", "optimizer"] {
        assert_same_tensors(&table("spilled", part), &table("ample", part));
    }
    let predict = "predict spilled --data corpus.txt --split lines";
    let least = here.run(&format!("{predict} --out none.npy --memory 1MiB {}", here.spill())).exits(3);
    let least = least.stderr.split("so --memory ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    here.run(&format!("{predict} --out lean.npy --memory {least} {}", here.spill())).ok();
    here.run(&format!("{predict} --out full.npy")).ok();
    let vectors = |name| [(String::new(), crate::text::embeddings(here, name, 128).concat())].into();
    assert_same_tensors(&vectors("lean.npy"), &vectors("full.npy"));
}

#[test]
fn slices_fill_what_is_left_of_the_budget_and_give_the_same_result() {
    let flags = "image --data photos --model scratch:resnet10 --image-size 256 --batch-size 24 --threads 2 --no-eval";
    let job = Job { here: with_photos(2, 12), flags: format!("{flags} {PLAIN_SGD}") };
    let here = &job.here;
    here.run(&job.train(&format!("{AMPLE} --max-steps 1 --out ample"))).ok();
    here.copy(&here.path("ample"), "shelved");
    here.run(&job.train(&format!("{AMPLE} --max-steps 2 --resume --out ample"))).ok();

    let budget = job.minimum(&here.spill()) + 100 * MIB;
    let peak = here.peak(&job.train(&format!("{} --memory {budget}B --max-steps 2 --resume", here.spill())), "shelved");
    let plan = &job.summary("shelved")["plan"];
    assert!(number(&plan["micro_batch"]) <= 2 && number(&plan["offloaded"]["activations"]) > 200 * MIB, "{plan}");
    assert!((budget - 70 * MIB..=budget).contains(&peak), "a peak of {peak} in {budget}");
    assert_same_step(&job, "shelved", 2);
}

#[test]
fn the_minimum_of_many_small_slices_does_not_depend_on_the_budget() {
    let here = with_photos(2, 300);
    let job =
        format!("plan image --data photos --model scratch:resnet50 --image-size 48 --batch-size 512 {}", here.spill());
    let minimum = |budget| here.run(&format!("{job} --memory {budget} --json")).json()["minimum_bytes"].clone();
    let refused = minimum("1MiB".into());
    assert_eq!([minimum(format!("{refused}B")), minimum("8GiB".into())], [refused.clone(), refused]);
}

#[test]
fn the_plan_says_what_goes_to_the_disk_and_a_refusal_offers_it() {
    let job = Job::of::<Tsdae>();
    let (here, base) = (&job.here, "--model scratch:bert-base --max-tokens 512");
    let minimum = job.minimum(&format!("{base} {}", here.spill()));
    let refused =
        here.run(&format!("plan {} {base} --memory 1GiB --json", job.flags)).exits(3).says("With --spill DIR");
    assert!(refused.json()["minimum_with_spill_bytes"] == minimum && minimum <= 512 << 20);
    let plan = here.run(&format!("plan {} {base} --memory 1GiB {}", job.flags, here.spill())).ok().stdout;
    assert!(["on disk", "optimizer", "in each step", "in the run"].iter().all(|words| plan.contains(words)), "{plan}");
    assert_eq!(job.plan(&format!("{base} {AMPLE} {}", here.spill()))["spill_bytes"], 0);
}

#[test]
fn nothing_is_left_on_the_disk_after_a_kill() {
    let job = Job::of::<Tsdae>();
    let flags = format!("--no-eval --max-steps 100000 {}", job.here.spill());
    job.here.start(&job.train(&format!("{flags} --memory {}B", job.minimum(&flags))), "run", 2).kill();
    assert_eq!(fs::read_dir(job.here.spill_folder()).unwrap().count(), 0);
}

#[test]
fn a_folder_that_is_no_disk_is_refused() {
    let here = Sandbox::new();
    here.write("file", "");
    here.run("plan text --spill file/inside").exits(1).says("is not a folder");
    if cfg!(target_os = "linux") && fs::read_to_string("/proc/mounts").unwrap().contains(" /dev/shm tmpfs ") {
        here.run("train text --spill /dev/shm").exits(1).says("it is in memory");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_disk_that_fills_stops_the_run_with_its_last_checkpoint_whole() {
    let job = Job::of::<Tsdae>();
    let (here, flags) = (&job.here, "--no-eval --schedule constant");
    here.run(&job.train(&format!("{flags} --max-steps 1 --out run"))).ok();
    let spilling = format!("{flags} {} --max-steps 3", here.spill());
    let line = job.train(&format!("{spilling} --memory {}B --resume --out run", job.minimum(&spilling)));
    // Room for the weights and moments that are loaded, and not for the gradients too.
    let away = &job.plan(&format!("{spilling} --memory {}B", job.minimum(&spilling)))["offloaded"];
    let room = number(&away["weights"]) + number(&away["optimizer"]) + 4096;
    let limited = format!("trap '' XFSZ; exec prlimit --fsize={room} \"$@\"");
    let output = here.command(&["sh", "-c", &limited, "sh"], &line).output().unwrap();
    crate::harness::Outcome::new(&line, output).exits(1).says(&here.spill_folder().to_string_lossy());
    assert_eq!(here.steps("run").len(), 1);
    here.run(&line).ok().says("Resuming after step 1");
}
