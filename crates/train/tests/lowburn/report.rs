//! `report.html` and TensorBoard's events.

use std::fs;

use crate::{harness::Sandbox, image::with_photos};

const JOB: &str = "train image --model scratch:resnet10 --image-size 8 --batch-size 4 --optimizer sgd";

/// The pieces of `page` that lie between `start` and the next `end`.
fn between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

/// The counts in each row of the confusion matrix.
fn matrix(page: &str) -> Vec<Vec<u64>> {
    let count = |cell: &&str| cell.rsplit_once('>').unwrap().1.parse().unwrap_or(0);
    let row = |row: &&str| between(row, "<td", "</td>").iter().map(count).collect();
    between(page, "<tr><th scope=\"row\"", "</tr>").iter().map(row).collect()
}

/// Pictures of `classes` classes, all the same one, so that most predictions are wrong.
fn with_classes(classes: &[String]) -> Sandbox {
    let here = with_photos(2, 2);
    let rows = classes.iter().enumerate().map(|(number, class)| {
        fs::copy(here.path("photos/red-dots/00001.jpg"), here.path(&format!("{number}.jpg"))).unwrap();
        format!("{number}.jpg,\"{}\"\n", class.replace('"', "\"\""))
    });
    here.write("labels.csv", format!("file,label\n{}", rows.collect::<String>()));
    here
}

#[test]
fn the_page_shows_the_run_and_keeps_names_as_text() {
    let here = with_classes(&["<script>alert(1)</script>", "\" onload=\"x", "=é {{ 1 + 1 }}"].map(String::from));
    here.write("labels.csv", here.text("labels.csv") + "<i>gone.jpg,\"=é {{ 1 + 1 }}\"\n");
    let outcome =
        here.run(&format!("{JOB} --data labels.csv --val labels.csv --epochs 3 --memory 700MiB --out run")).ok();
    assert!(outcome.stdout.contains("report.html") && !outcome.stderr.contains("report"), "{}", outcome.stderr);

    let page = here.text("run/report.html");
    for text in
        ["&lt;script&gt;alert(1)", "&quot; onload=&quot;x", "=é {{ 1 + 1 }}", "&lt;i&gt;gone.jpg", "budget 700 MiB"]
    {
        assert!(page.contains(text), "{text}");
    }
    for markup in ["<script", "<i>", "\" onload", "href=", "url(", "NaN", "interrupted"] {
        assert!(!page.contains(markup), "{markup}");
    }
    let pictures = between(&page, "src=\"", "\"");
    assert!(pictures.len() == 2 && pictures.iter().all(|address| address.starts_with("data:image/jpeg;base64,/9j/")));
    assert_eq!(matrix(&page).iter().map(|row| row.iter().sum()).collect::<Vec<u64>>(), [1, 1, 1]);

    let drawn = between(between(&page, "<g class=\"training\">", "</g>")[0], "<title>", "</title>");
    let losses = here.curve("run", "loss");
    assert_eq!(drawn, Vec::from_iter(losses.iter().zip(1..).map(|(loss, step)| format!("step {step}: {loss:.4}"))));
}

#[test]
fn a_thousand_classes_give_a_small_matrix_that_counts_every_image() {
    let here = with_classes(&Vec::from_iter((0..1000).map(|class| format!("class {class}"))));
    here.run(&format!("{JOB} --data labels.csv --val labels.csv --batch-size 100 --max-steps 1 --out run")).ok();
    let page = here.text("run/report.html");
    let matrix = matrix(&page);
    assert_eq!((matrix.len(), matrix[0].len(), matrix.concat().iter().sum::<u64>()), (31, 31, 1000));
    assert!(page.contains("(970 other classes)") && page.contains("<td>class 999</td>") && page.len() < 400_000);
}

#[test]
#[cfg(unix)]
fn an_interrupted_run_has_a_page_that_says_so() {
    let here = with_photos(2, 4);
    here.start(&format!("{JOB} --data photos --no-eval --max-steps 1000000"), "run", 1).interrupt().exits(130);
    assert!(here.text("run/report.html").contains(&format!("interrupted after step {}.", here.steps("run").len())));
}

/// The step and the value of each scalar called `tag`. Steps must be below 128, which take one byte.
fn scalars(here: &Sandbox, tag: &str) -> Vec<(f64, f32)> {
    let file = fs::read(here.path("run/events.out.tfevents.lowburn")).unwrap();
    let (mut rest, mut events) = (&file[..], Vec::new());
    while let Some((length, _)) = rest.split_first_chunk() {
        let (event, after) = rest[12..].split_at(u64::from_le_bytes(*length) as usize);
        events.push(event);
        rest = &after[4..];
    }
    assert!(events[0].ends_with(b"brain.Event:2"));
    let scalar = |event: &&[u8]| {
        let value = event.windows(tag.len()).position(|bytes| bytes == tag.as_bytes())? + tag.len() + 1;
        Some((event[10].into(), f32::from_le_bytes(*event[value..].first_chunk()?)))
    };
    events.iter().filter_map(scalar).collect()
}

#[test]
fn events_repeat_no_step_after_a_resume() {
    let here = with_photos(2, 4);
    let losses = || Vec::from_iter((1..).map(f64::from).zip(here.curve("run", "loss").iter().map(|&loss| loss as f32)));
    here.run(&format!("{JOB} --data photos --val photos --max-steps 3 --checkpoint-every 2 --out run")).ok();
    assert_eq!(scalars(&here, "train/loss"), losses());

    fs::remove_dir_all(here.path("run/checkpoint/step-00000003")).unwrap();
    here.run("train image --resume --out run --max-steps 4").ok().says("Resuming after step 2");
    assert_eq!(scalars(&here, "train/loss"), losses());
    assert_eq!(Vec::from_iter(scalars(&here, "eval/accuracy").iter().map(|scalar| scalar.0)), [0.0, 2.0, 4.0]);

    here.write("run/events.out.tfevents.lowburn", "half a record");
    here.run("train image --resume --out run --max-steps 5").ok();
    assert_eq!(scalars(&here, "train/loss"), losses()[4..]);
}
