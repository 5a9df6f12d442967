//! What `predict` writes, and where.

use std::fs;

use serde_json::Value;

use crate::{
    harness::{Outcome, Sandbox, fixture, quoted},
    image::{TINY, with_photos},
    occupancy::with_streets,
    text::{embeddings, model, with_corpus},
};

pub fn rows(table: &str) -> Vec<Vec<String>> {
    let records = csv::ReaderBuilder::new().has_headers(false).from_reader(table.as_bytes()).into_records();
    records.map(|record| record.unwrap().iter().map(String::from).collect()).collect()
}

fn texts(outcome: &Outcome) -> Vec<String> {
    let text = |line| serde_json::from_str::<Value>(line).unwrap()["text"].as_str().unwrap().to_owned();
    outcome.stdout.lines().map(text).collect()
}

#[test]
fn images_get_their_likeliest_classes_or_the_embeddings_that_those_follow_from() {
    let here = with_photos(3, 2);
    here.run(&format!("train image --data photos {TINY} --max-steps 1 --optimizer sgd --no-eval --out run")).ok();
    let outcome = here.run("predict run --data photos --top-k 5").ok().says("on 6 images").says("6/6").says(" left");
    let table = rows(&outcome.stdout);
    assert_eq!(table[0].join(","), "path,label,confidence,label_2,confidence_2,label_3,confidence_3");

    here.run("predict run --data photos --out rows.npy --top-k 2").ok().says("--top-k is not used");
    let (features, weights) = (embeddings(&here, "rows.npy", 512), here.tensors("run/model/model.safetensors"));
    assert_eq!((features.len(), table.len()), (6, 7));
    for (row, features) in table[1..].iter().zip(features) {
        let dot = |weights: &[f32]| weights.iter().zip(&features).map(|(a, b)| a * b).sum::<f32>();
        let logits = weights["fc.weight"].chunks(512).zip(&weights["fc.bias"]).map(|(row, bias)| dot(row) + bias);
        let mut odds: Vec<f32> = logits.map(f32::exp).collect();
        odds.sort_by(|a, b| b.total_cmp(a));
        for (own, cell) in odds.iter().zip(row[2..].iter().step_by(2)) {
            assert!((own / odds.iter().sum::<f32>() - cell.parse::<f32>().unwrap()).abs() < 1e-4, "{row:?}");
        }
    }
    here.run("predict run --data photos --max-samples 2 --out labels.xlsx").ok().says("will hold CSV");
    assert_eq!(rows(&here.text("labels.xlsx")).len(), 3);
}

#[test]
fn text_is_embedded_by_lines_unless_sentences_are_asked_for_and_stands_beside_its_embedding() {
    let here = Sandbox::new();
    here.write("book.txt", "The captain mends\nthe net. It is small.\n\nGo.\n");
    let predict = |flags: &str| here.run(&format!("predict {} --data book.txt {flags}", model("bert"))).ok();
    assert_eq!(texts(&predict("")), ["The captain mends", "the net. It is small.", "", "Go."]);
    assert_eq!(texts(&predict("--max-samples 1 --out -")), ["The captain mends"]);
    assert!(!here.path("-").exists());
    assert_eq!(texts(&predict("--min-chars 4").says("1 skipped")).len(), 2);
    let sentences = predict("--split prose");
    assert_eq!(texts(&sentences), ["The captain mends the net.", "It is small.", "Go."]);

    predict("--split prose --out rows.npy");
    let last: Value = serde_json::from_str(sentences.stdout.lines().last().unwrap()).unwrap();
    assert_eq!(
        serde_json::from_value::<Vec<f32>>(last["embedding"].clone()).unwrap(),
        embeddings(&here, "rows.npy", 16)[2]
    );
    predict("--split prose --out rows.parquet");
    assert_eq!(
        here.run(&format!("predict {} --data rows.parquet --column text", model("bert"))).ok().stdout,
        sentences.stdout
    );
}

#[test]
#[cfg(unix)]
fn a_link_stays_a_link_and_a_link_to_standard_output_adds_to_it() {
    let here = with_corpus(3);
    let line = |out: &str| format!("predict {} --data corpus.txt --out {out}", model("bert"));
    for name in ["rows.jsonl", "rows.npy"] {
        here.write(&format!("store/{name}"), "old");
        std::os::unix::fs::symlink(format!("store/{name}"), here.path(name)).unwrap();
        here.run(&line(name)).ok();
        assert!(here.path(name).is_symlink() && here.path(&format!("store/{name}")).metadata().unwrap().len() > 200);
    }

    here.write("log", "before\n");
    std::os::unix::fs::symlink("log", here.path("stdout")).unwrap();
    let log = fs::File::options().append(true).open(here.path("log")).unwrap();
    Outcome::new("predict", here.command(&[], &line("stdout")).stdout(log).output().unwrap()).ok();
    assert_eq!(here.text("log"), "before\n".to_owned() + &here.text("rows.jsonl"));
}

#[test]
fn two_predictions_to_one_file_leave_one_of_them_whole() {
    let here = Sandbox::new();
    let lines = ["a", "b"].map(|name| {
        here.write(&format!("{name}.txt"), format!("{name}\n").repeat(3000));
        format!("predict {} --data {name}.txt --threads 1 --out rows.jsonl", model("bert"))
    });
    std::thread::scope(|scope| lines.iter().for_each(|line| drop(scope.spawn(|| here.run(line).ok()))));
    let file = here.text("rows.jsonl");
    assert_eq!(file, format!("{}\n", file.lines().next().unwrap()).repeat(3000));
}

#[test]
fn occupancy_counts_its_voxels_without_a_folder_and_leaves_no_half_file_on_a_full_disk() {
    let here = with_streets(1, 2);
    let line = format!("predict {} --data streets", quoted(&fixture("occupancy-v1")));
    let table = rows(&here.run(&line).ok().stdout);
    let voxels = |row: &[String]| row[3..].iter().map(|count| count.parse::<u64>().unwrap()).sum::<u64>();
    let grid = here.json(fixture("occupancy-v1/config.json").to_str().unwrap())["grid"]["shape"].clone();
    let all: u64 = grid.as_array().unwrap().iter().map(|side| side.as_u64().unwrap()).product();
    assert_eq!((table.len(), &table[1][0][..], voxels(&table[1])), (3, "street-0001", all));

    if cfg!(unix) {
        // A limit on the size of files lets the grid and the point cloud through, and cuts the picture.
        let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "sh"];
        let full = here.command(&limited, &format!("{line} --out grids")).output().unwrap();
        Outcome::new(&line, full).exits(1).says(".png").says("disk space");
        let left = fs::read_dir(here.path("grids")).unwrap().map(|entry| entry.unwrap().path());
        let mut kinds: Vec<_> = left.map(|path| path.extension().unwrap_or_default().to_owned()).collect();
        kinds.sort();
        assert_eq!(kinds, ["npz", "ply"]);
    }
}
