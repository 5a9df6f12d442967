//! What users bring. The reader's own tests cover encodings, archives, tables and splitting.

use super::{TINY, embeddings, model, with_corpus};
use crate::{
    harness::Sandbox,
    promises::{Job, number},
};

const PORTUGUESE: &str = "Uma noite destas, vindo da cidade, encontrei no trem um rapaz aqui do bairro.\n";

#[test]
fn one_endless_line_among_short_ones_is_cut_counted_and_inside_the_plan() {
    let here = with_corpus(999);
    here.write("corpus.txt", here.text("corpus.txt") + &"a! ".repeat(5000));
    let flags = format!("text --data corpus.txt --split lines --model {} --no-eval --batch-size 100", model("roberta"));
    let job = Job { here, flags };
    let minimum = job.minimum("");
    assert!(job.here.peak(&job.train(&format!("--memory {minimum}B")), "run") <= minimum);
    let summary = job.summary("run");
    assert_eq!([&summary["samples_seen"], &summary["counts"]["truncated"]], [1000, 1]);
}

#[test]
fn each_epoch_has_other_noise_also_without_spaces() {
    let here = Sandbox::new();
    here.write("one.txt", "今天天气很好我们一起去公园散步吧。");
    let job = format!("train text --data one.txt --model {} --epochs 2 --lr 0 --dropout 0", model("roberta"));
    let [noisy, clean] = [("noisy", ""), ("clean", "--noise 0")].map(|(run, more)| {
        here.run(&format!("{job} {more} --out {run}")).ok();
        here.curve(run, "loss")
    });
    assert!(noisy[0] != noisy[1] && clean[0] == clean[1] && noisy[0] != clean[0], "{noisy:?} and {clean:?}");
}

#[test]
fn a_batch_is_divided_by_all_of_its_tokens() {
    let here = Sandbox::new();
    let lines = ["it\n".to_owned(), "so it goes on ".repeat(30) + "\n"];
    let step = |name: &str, text: &str| {
        here.write(name, text);
        here.run(&format!(
            "train text --data {name} {TINY} --max-tokens 60 --noise 0 --dropout 0 --no-eval --out {name}.run"
        ))
        .ok();
        let step = &here.steps(&format!("{name}.run"))[0];
        (step["loss"].as_f64().unwrap(), number(&step["tokens"]) as f64)
    };
    let [short, long, both] = [step("short", &lines[0]), step("long", &lines[1]), step("both", &lines.concat())];
    assert_eq!([long.1, both.1], [59.0, short.1 + long.1]);
    assert!((both.0 - (short.0 * short.1 + long.0 * long.1) / both.1).abs() < 1e-5, "{short:?}, {long:?}, {both:?}");
}

#[test]
fn a_tokenizer_of_another_language_is_warned_of() {
    let here = Sandbox::new();
    let warns = |text: &str, model: &str| {
        here.write("corpus.txt", text.repeat(20));
        here.run(&format!("plan text --data corpus.txt --model {model}")).ok().stderr.contains("fits this corpus badly")
    };
    assert!(warns(PORTUGUESE, &model("bert")) && warns("Все счастливые семьи похожи.\n", &model("bert")));
    assert!(!warns("The captain mends the small net near the shore.\n", &model("bert")));
    assert!(!warns(PORTUGUESE, "scratch:bert-tiny"));
}

#[test]
fn files_without_sentences_and_unclear_tables_are_refused_with_the_cause() {
    let here = Sandbox::new();
    here.write("blank.txt", "\n \r\n\n");
    here.write("book.pdf", b"%PDF-1.7\n\0\0\x01");
    here.write(
        "faq.csv",
        "question,answer\nHow do I pay for it?,You pay with a card.\nWhere is it now?,It is on its way.\n",
    );
    for (data, cause) in [("blank.txt", "blank.txt"), ("book.pdf", "PDF"), ("faq.csv", "answer")] {
        here.run(&format!("train text --data {data} {TINY} --out run")).exits(1).says(cause);
        assert!(!here.path("run").exists());
    }
    assert_eq!(here.run("check text --data faq.csv --column answer --json").ok().json()["samples"], 2);
    here.run(&format!("plan text --data faq.csv --column answer {TINY} --max-tokens 513")).exits(2).says("at most 512");
}

#[test]
fn each_line_gets_its_own_embedding_whatever_the_batch_and_a_lowercase_model_stays_so() {
    let here = with_corpus(4);
    here.run(&format!("train text --data corpus.txt --model {} --lowercase --out run", model("roberta"))).ok();
    here.write("lines.txt", "The NET\n\nthe net\nanother line\n".repeat(100));
    let [whole, alone] = ["--batch-size 64", "--batch-size 1 --max-tokens 14"].map(|flags| {
        here.run(&format!("predict run --data lines.txt {flags} --out rows.npy")).ok();
        embeddings(&here, "rows.npy", 16)
    });
    assert!(whole.len() == 400 && whole == alone);
    assert!(whole[0] == whole[2] && whole[0] != whole[1] && whole[3] == whole[399]);
    here.run("predict run --data lines.txt --out rows.csv").exits(1).says(".npy or .parquet");
}

#[test]
fn what_was_understood_is_printed_and_each_guess_has_a_flag_that_a_run_records() {
    let here = Sandbox::new();
    here.write("mac.csv", b"O que disseram sobre isso\rO p\x8bo n\x8bo chegou.\rOs irm\x8bos v\x8bo embora.\r");
    here.write("pairs.csv", "a,b,mean,votes\nIt is hot.,It is warm.,4,5\nIt is hot.,We left early.,1,5\n");
    here.run("check text --data mac.csv").exits(1).says("--encoding macintosh");
    here.run("check text --data mac.csv --encoding klingon").exits(2).says("windows-1250");
    let data = "--data mac.csv --val pairs.csv --encoding macintosh --header yes";
    here.run(&format!("check text {data}")).exits(1).says("--score-column");
    let data = format!("{data} --score-column mean");
    assert_eq!(here.run(&format!("check text {data} --json")).ok().json()["samples"], 4);
    let training = format!("train text {data} --model {} --out run", model("roberta"));
    here.run(&training).ok().says("one column, header on line 1 (--header), macintosh").says("scores in `mean`");
    here.run("train text --resume --epochs 2 --out run").ok().says("2 sentences to train on and 2 scored pairs");
    here.run("predict run --data mac.csv --encoding macintosh --out rows.npy").ok().says("read as macintosh");
}
