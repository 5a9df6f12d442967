//! Configuration files as people save them, and what the command line says of itself.

use serde_json::Value;

use crate::{
    harness::{Outcome, Sandbox},
    image::with_photos,
};

const CLEAN: &str = "# Café
data = ['fotos é']
model = 'scratch:resnet18'
image_size = 16
batch_size = 6
batch_norm = 'frozen'
optimizer = 'sgd'
memory = '1.5GiB'
lr = 0.01
no_eval = true
";

fn sandbox() -> Sandbox {
    let here = with_photos(2, 4);
    std::fs::rename(here.path("photos"), here.path("fotos é")).unwrap();
    here
}

fn plan(here: &Sandbox, file: impl AsRef<[u8]>, flags: &str) -> Outcome {
    here.write("job.toml", file);
    here.run(&format!("plan image --config job.toml --json {flags}"))
}

#[test]
fn every_way_of_saving_gives_the_clean_files_plan() {
    let here = sandbox();
    let expected: Value = plan(&here, CLEAN, "").ok().json();
    assert_eq!((&expected["budget_bytes"], &expected["batch_size"]), (&(3u64 << 29).into(), &6.into()));

    let crlf = CLEAN.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let by_hand = "DATA = \"fotos é\"\n\nModel='scratch:resnet18'\n\tImage-Size = '16'\n--batch-size = 6 # six\n\
                   Batch_Norm = 'Frozen'\noptimizer = 'SGD'\nmemory = '1,5 gib'\nlr = 1e-2\nno-eval = 'True'";
    let files: [Vec<u8>; 7] = [
        marked.clone().into(),
        CLEAN.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        crlf.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        crlf.chars().map(|letter| letter as u8).collect(), // Windows-1252
        by_hand.into(),
    ];
    for (number, file) in files.iter().enumerate() {
        assert_eq!(plan(&here, file, "").ok().json(), expected, "file {number}");
    }
    assert_eq!(plan(&here, CLEAN, "--batch-size 3").ok().json()["batch_size"], 3);
}

#[test]
fn a_file_that_cannot_be_read_names_its_mistake() {
    let here = Sandbox::new();
    for (text, cause) in [
        ("seed = 1\r\nlr = 0,001", "line 2 (`lr = 0,001`) has a comma in its number"),
        ("lr = '0,001'", "`lr` has a comma in its number"),
        ("lr = .5", "has a malformed number"),
        (r#"data = "C:\Users\ana\photos""#, "put Windows paths in single quotes"),
        (r#"data = ["D:\train"]"#, "put Windows paths in single quotes"),
        (r#"data = "photos\""#, "put Windows paths in single quotes"),
        (r"data = C:\photos", "put Windows paths in single quotes"),
        ("memory = 4GiB", "has text without quotes"),
        ("memory = 4", "has no unit"),
        ("model = “scratch:resnet18”", "has curly quotes"),
        ("model =\u{a0}'a'", "has a non-breaking space"),
        ("strict = True", "needs true or false, in lower case"),
        ("epochs: 3", "has no `=`"),
        ("epochs =", "has no value"),
        ("seed = 1\nseed = 2", "sets a key twice"),
        ("epocs = 3", "did you mean `epochs`?"),
        ("[train]\nepochs = 3", "no sections"),
    ] {
        plan(&here, text, "").exits(2).says("job.toml").says(cause);
    }
    plan(&here, "{\\rtf1 epochs = 3}", "").exits(1).says("is an RTF document");
}

#[test]
fn a_path_with_backslashes_works_on_windows_and_is_explained_elsewhere() {
    let outcome = plan(&sandbox(), CLEAN.replace("'fotos", r"'.\fotos"), "");
    if cfg!(windows) {
        outcome.ok();
    } else {
        outcome.exits(1).says("not by a backslash");
    }
}

#[test]
fn the_help_has_examples_of_each_task_and_their_flags_exist() {
    let here = Sandbox::new();
    let version = here.run("--version").ok().stdout;
    assert!(version.contains("backends: cpu") && version.contains("cuda") == cfg!(feature = "cuda"), "{version}");
    let overview = here.run("--help").ok().stdout;
    let tasks = version.lines().find_map(|line| line.strip_prefix("tasks: ")).unwrap().split(", ");
    let commands: Vec<String> = tasks.map(|task| format!("train {task}")).collect();
    assert!(commands.iter().all(|command| overview.contains(&format!("  lowburn {command} "))), "{overview}");

    for command in commands.iter().map(String::as_str).chain(["eval", "predict"]) {
        let help = Outcome::new(command, here.command(&[], command).arg("--help").output().unwrap()).ok().stdout;
        for example in help.split_once("Examples:\n").unwrap().1.lines() {
            // Flags are checked from left to right, so the help is reached only if all before it are right.
            here.run(&format!("{} --help", example.strip_prefix("  lowburn ").unwrap())).ok();
        }
    }
    here.run("train image --no-such-flag --help").exits(2);
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "powershell", "elvish"] {
        assert!(Sandbox::new().run(&format!("completions {shell}")).ok().stdout.contains("--batch-norm"), "{shell}");
    }
}
