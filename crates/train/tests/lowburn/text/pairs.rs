//! Training on pairs: `--loss contrastive` and `--loss cosent`.

use std::fs;

use serde_json::Value;

use super::{TINY, model};
use crate::{
    harness::{MIB, Sandbox, fixture, relative_error},
    promises::{Case, number, promises},
};

/// After it, SGD's momentum is the gradient.
const ONE_STEP: &str = "--optimizer sgd --clip 0 --dropout 0 --batch-size 512 --max-steps 1 --no-eval";

fn with_reference_rows() -> (Sandbox, Value) {
    let here = Sandbox::new();
    here.copy(&fixture("pairs"), ".");
    let expected = here.json("expected.json");
    (here, expected)
}

/// The loss of one step of the tiny RoBERTa on all of `data`.
fn loss(here: &Sandbox, data: &str, flags: &str) -> f64 {
    _ = fs::remove_dir_all(here.path("run"));
    here.run(&format!("train text --data {data} --model {} {ONE_STEP} {flags} --out run", model("roberta"))).ok();
    here.curve("run", "loss")[0]
}

#[test]
fn the_three_losses_and_their_gradients_are_those_of_sentence_transformers() {
    let (here, expected) = with_reference_rows();
    let nested = r#"--loss contrastive --matryoshka 3,8 --query-prompt "read: " --passage-prompt "the net: ""#;
    for (name, data, flags) in [
        ("contrastive", "triplets.csv", "--loss contrastive"),
        ("cosent", "scored.csv", "--loss cosent"),
        ("matryoshka", "triplets.csv", nested),
    ] {
        let (found, expected) = (loss(&here, data, flags), expected[name].as_f64().unwrap());
        assert!((found - expected).abs() < 1e-4, "{name}: a loss of {found} for {expected}");
        let momenta = here.checkpoint("run", 1, "optimizer").into_iter();
        let gradients = momenta.map(|(name, values)| (name.replace(".momentum_buffer", ""), values)).collect();
        let error = relative_error(&gradients, &here.tensors(&format!("{name}.safetensors")));
        assert!(error < 1e-4, "{name}: the gradients differ by {error}");
    }
    let prompts = &here.json("run/model/config_sentence_transformers.json")["prompts"];
    assert_eq!([&prompts["query"], &prompts["document"]], ["read: ", "the net: "]);
}

#[test]
fn retrieval_is_scored_as_sentence_transformers_scores_it() {
    let (here, expected) = with_reference_rows();
    let found = here.run(&format!("eval {} --data triplets.csv --json --out listed", model("roberta"))).ok().json();
    for (name, expected) in expected["retrieval"].as_object().unwrap() {
        assert!((found[name].as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-6, "{name} in {found}");
    }
    assert_eq!([&found["queries"], &found["passages"]], [30, 60]);
}

#[test]
fn copies_and_other_matches_of_an_anchor_are_not_its_negatives() {
    let (here, _) = with_reference_rows();
    // More rows than the loss takes at once.
    let rows = |copies: usize| "anchor,positive\n".to_owned() + &"the small net,near the shore\n".repeat(copies);
    here.write("same.csv", rows(400) + "the small net,reads a letter\nnear the shore,the small net\n");
    here.write("alone.csv", rows(400) + "the small net,reads a letter\n");
    assert!(loss(&here, "alone.csv", "--loss contrastive").abs() < 1e-6);
    // Only the last row has a wrong answer: the others' matches are its own text, and its match is theirs.
    here.write("two.csv", "anchor,positive\nthe small net,reads a letter\nnear the shore,the small net\n");
    let [many, two] = ["same.csv", "two.csv"].map(|data| loss(&here, data, "--loss contrastive"));
    assert!(two > 1e-3 && (402.0 * many - 2.0 * two).abs() < 1e-3 * two, "{many} and {two}");
}

#[test]
fn columns_are_found_by_name_or_by_order_and_a_pair_labelled_0_is_no_match() {
    let (here, expected) = with_reference_rows();
    let text = here.text("triplets.csv");
    let rows: Vec<Vec<&str>> = text.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let lines = |row: &dyn Fn(&[&str]) -> String| rows.iter().map(|cells| row(cells) + "\n").collect::<String>();
    here.write("bare.tsv", lines(&|cells| cells.join("\t")));
    let object = |cells: &[&str]| serde_json::json!({"answer": cells[2], "negative_1": cells[3], "query": cells[1]});
    here.write("shuffled.jsonl", lines(&|cells| object(cells).to_string()));
    let labelled = lines(&|cells| format!("{},1\n{},{},{},0", cells[1..].join(","), cells[1], cells[3], cells[2]));
    here.write("labelled.csv", format!("first,second,third,label\n{labelled}"));
    for data in ["bare.tsv", "shuffled.jsonl", "labelled.csv"] {
        let found = loss(&here, data, "--loss contrastive");
        assert!((found - expected["contrastive"].as_f64().unwrap()).abs() < 1e-4, "{data}: {found}");
    }
    assert_eq!(here.text("run/skipped.csv").matches("does not say that the texts match").count(), 30);
}

#[test]
fn data_for_another_loss_gets_the_name_of_its_flag() {
    let (here, _) = with_reference_rows();
    here.write("lines.txt", "The captain mends the net.\nThe teacher reads a letter.\n");
    for (data, flags, code, says) in [
        ("triplets.csv", "", 1, "--loss contrastive"),
        ("scored.csv", "", 1, "--loss cosent"),
        ("scored.csv", "--loss contrastive", 1, "--loss cosent"),
        ("triplets.csv", "--loss cosent", 1, "--loss contrastive"),
        ("lines.txt", "--loss cosent", 1, "--loss tsdae"),
        ("lines.txt", "--loss contrastive", 1, "--loss tsdae"),
        ("lines.txt", "--matryoshka 8", 2, "need --loss"),
        ("scored.csv", "--loss cosent --matryoshka 8,4096", 2, "from 1 to 128"),
        ("scored.csv", "--loss cosent --val lines.txt", 2, "only TSDAE"),
    ] {
        here.run(&format!("plan text --data {data} {TINY} {flags}")).exits(code).says(says);
    }
}

#[test]
fn labelled_sentences_are_paired_within_their_class() {
    let here = Sandbox::new();
    let topics = ["card", "loan", "bank", "cash"];
    let row = |n: usize| {
        format!("{} about my {} number {n},{}\n", ["asking", "wondering", "a note"][n % 3], topics[n % 4], n % 4)
    };
    here.write("labelled.csv", "text,label\n".to_owned() + &(0..120).map(row).collect::<String>());
    let flags = "--loss contrastive --pooling mean --lr 1e-3 --epochs 3 --val-fraction 0.2 --out run";
    here.run(&format!("train text --data labelled.csv {TINY} {flags}")).ok().says("Of 4 classes, 0 have no other");
    let (losses, summary) = (here.curve("run", "loss"), here.json("run/summary.json"));
    let accuracy = |when: &str| summary[when]["accuracy"].as_f64().unwrap();
    assert!(
        losses[losses.len() - 2] < 0.2 * losses[0] && accuracy("eval") > accuracy("eval_before"),
        "{losses:?} {summary}"
    );
}

#[test]
fn a_batch_of_thousands_takes_only_its_embeddings_more_than_a_small_one() {
    let here = Sandbox::new();
    here.write("pairs.csv", rows(4096, |_| String::new()).replacen('\n', "anchor,positive\n", 1));
    let job =
        "plan text --data pairs.csv --model scratch:bert-base --loss contrastive --max-tokens 64 --no-eval --json";
    let [small, large] =
        [8, 4096].map(|batch| number(&here.run(&format!("{job} --batch-size {batch}")).json()["minimum_bytes"]));
    assert!(large < small + 256 * MIB, "{small} and {large}");
}

/// A blank line, and `count` rows of two texts of very unequal lengths that end in `more`.
fn rows(count: usize, more: fn(usize) -> String) -> String {
    let row =
        |n: usize| format!("question {n} of{},it is {} or so{}\n", " many more".repeat(n % 7 * 4), n / 2, more(n));
    "\n".to_owned() + &(0..count).map(row).collect::<String>()
}

macro_rules! case {
    ($name:ident, $header:literal, $more:expr, $flags:literal) => {
        struct $name;

        impl Case for $name {
            const TASK: &str = "text";
            const SAMPLES: u64 = 14;
            const BATCH: u64 = 8;

            fn prepare(here: &Sandbox) -> String {
                here.write("pairs.csv", $header.to_owned() + &rows(14, $more));
                format!("--data pairs.csv {TINY} --pooling mean --max-tokens 50 --lr 1e-3 {}", $flags)
            }

            fn spoil(here: &Sandbox) -> (u64, String) {
                here.write("pairs.csv", here.text("pairs.csv") + "one without a partner,,1\n");
                (Self::SAMPLES, "pairs.csv".into())
            }
        }

        promises!($name);
    };
}

mod contrastive {
    use super::*;

    case!(Triplets, "anchor,positive,negative", |n| format!(",not {n} at all"), "--loss contrastive --matryoshka 32");
}

mod cosent {
    use super::*;

    case!(Scored, "sentence1,sentence2,score", |n| format!(",{}", n * 3 % 5), "--loss cosent");
}

mod crops {
    use super::*;

    /// Each document is a cell of four sentences, and gives one pair.
    fn documents(count: usize) -> String {
        let sentence = |document: usize, number: usize| {
            format!("Tale {document} goes on{} to its part {number}.", " and on".repeat(7 + document % 3 * number))
        };
        let row = |document| (0..4).map(|number| sentence(document, number)).collect::<Vec<_>>().join(" ") + "\n";
        "text\n".to_owned() + &(0..count).map(row).collect::<String>()
    }

    struct Prose;

    impl Case for Prose {
        const TASK: &str = "text";
        const SAMPLES: u64 = 14;
        const BATCH: u64 = 8;

        fn prepare(here: &Sandbox) -> String {
            here.write("tales.csv", documents(14));
            format!(
                "--data tales.csv {TINY} --pooling mean --max-tokens 50 --lr 1e-3 --loss crops --split prose --freeze 1"
            )
        }

        fn spoil(here: &Sandbox) -> (u64, String) {
            here.write("tales.csv", here.text("tales.csv") + "This one stands alone.\n");
            (Self::SAMPLES, "tales.csv".into())
        }
    }

    promises!(Prose);

    #[test]
    fn prose_is_scored_by_finding_the_passage_that_follows() {
        let here = Sandbox::new();
        here.write("tales.csv", documents(40));
        here.write("other.csv", documents(9));
        let job = format!("train text --data tales.csv {TINY} --loss crops --split prose --max-steps 2");
        here.run(&format!("{job} --val other.csv --out run")).ok().says("40 pairs to train on and 9 to validate on");
        let scores = here.run("eval run --data other.csv --loss crops --split prose --json").ok().json();
        assert_eq!(scores, here.json("run/summary.json")["eval"]);
        assert_eq!([&scores["queries"], &scores["passages"]], [9, 9]);

        here.write("lines.csv", "text\nThe captain mends the net.\nThe teacher reads a letter.\n");
        here.run(&job.replace("tales.csv", "lines.csv")).exits(1).says("one sentence alone makes no pair");
    }
}
