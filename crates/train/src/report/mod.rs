//! The pages of a run, an evaluation and a comparison. Each is one file that needs no network.

mod chart;
mod comparison;
mod evaluation;
mod exhibit;
mod reasons;
mod record;
mod series;
mod skipped;

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use chart::{Chart, Curve, Scale};
pub(crate) use comparison::Comparison;
pub(crate) use evaluation::{Evaluation, write_evaluation};
use exhibit::{Section, Table};
use lowburn_data::{Bytes, Draft, Error as FileError};
use minijinja::{Environment, context, value::Serde};
pub(crate) use reasons::Reasons;
use series::{Curves, Series};
use skipped::Skips;

use crate::{
    Result, Summary,
    console::clock,
    run::{CONFIG, METRICS, REPORT, SKIPPED, write_with},
};

/// The most characters of one name, path or sentence.
const LONGEST_TEXT: usize = 400;

/// Something that a task shows in the report. All text is plain, and is escaped when the page is written.
pub(crate) enum Exhibit {
    Table {
        title: String,
        header: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    /// The scores of each class, with an empty cell for one that is not defined. `eval --out` also writes it as CSV.
    Classes {
        header: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    /// How often the class of a row was taken for the class of a column. Beyond a few dozen classes, the task pools
    /// the rest in a last row and column.
    Confusion {
        classes: Vec<String>,
        counts: Vec<Vec<u64>>,
    },
    Gallery {
        title: String,
        pictures: Vec<Picture>,
    },
}

/// A PNG or JPEG file's bytes, and the lines under it.
pub(crate) struct Picture {
    pub(crate) file: Vec<u8>,
    pub(crate) caption: Vec<String>,
}

/// Writes the page of the run in `folder`, whose samples are counted in `unit`.
pub(crate) fn write(folder: &Path, summary: &Summary, unit: &str, exhibits: Vec<Exhibit>) -> Result<()> {
    let [metrics, skipped, config, path] = [METRICS, SKIPPED, CONFIG, REPORT].map(|name| folder.join(name));
    let curves = Curves::read(&metrics).map_err(FileError::io(&metrics))?;
    let skips = Skips::read(&skipped).map_err(|cause| FileError::io(&skipped)(cause.into()))?;
    let settings = settings(&config).map_err(FileError::io(&config))?;
    let name = std::path::absolute(folder).ok().and_then(|folder| Some(folder.file_name()?.display().to_string()));
    let plan = &summary.plan;
    let part = |(name, bytes): (&'static str, Bytes)| (name, bytes.0, bytes.to_string());
    let page = context! {
        name => name.unwrap_or_else(|| summary.task.clone()),
        run => Serde(summary),
        figures => Serde(figures(summary, unit)),
        charts => Serde(charts(&curves, summary)),
        thinned => curves.loss.is_thinned(),
        memory => Serde(memory(&curves.peak, summary)),
        earlier_peak => curves.peak.spans.iter().any(|span| span.high > summary.memory.peak_bytes.0 as f64),
        parts => Serde(plan.breakdown.lines().map(part)),
        plan => plan.to_string(),
        sections => Serde(exhibits.into_iter().map(Section::from).collect::<Vec<_>>()),
        skips => Serde(skips),
        settings => Serde(settings),
    };
    write_with(&path, |file| Ok(render(include_str!("page.html"), page, file).map_err(FileError::io(&path))?))
}

/// Fills in `template`, which extends `layout.html`.
fn render(template: &str, page: minijinja::Value, file: &mut dyn Write) -> io::Result<()> {
    // The names' extension turns on HTML escaping.
    let mut templates = Environment::new();
    templates.add_global("version", env!("CARGO_PKG_VERSION"));
    for (name, source) in [("layout.html", include_str!("layout.html")), ("parts.html", include_str!("parts.html"))] {
        templates.add_template(name, source).map_err(io::Error::other)?;
    }
    let template = templates.template_from_named_str("page.html", template).map_err(io::Error::other)?;
    template.render_captured_to(page, file).map(drop).map_err(io::Error::other)
}

/// Writes a page outside any run folder, where no lock keeps other writers away.
fn publish(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let draft = Draft::create(path)?;
    let mut file = io::BufWriter::new(draft.file());
    write(&mut file).and_then(|()| file.flush()).map_err(FileError::io(path))?;
    drop(file);
    Ok(draft.finish()?)
}

/// The headline numbers, each with the words under it.
fn figures(summary: &Summary, unit: &str) -> Vec<(String, String)> {
    let main = |scores: &crate::Scores| {
        scores
            .values
            .get(&scores.main)
            .and_then(|score| score.as_f64())
            .map_or("–".into(), |score| format!("{score:.4}"))
    };
    let score = summary.eval.as_ref().map(|scores| {
        let before = summary.eval_before.as_ref().map(|before| format!(", from {}", main(before))).unwrap_or_default();
        (main(scores), format!("validation {} at step {}{before}", scores.main, summary.model_step))
    });
    let loss = summary.loss.map(|loss| (format!("{loss:.4}"), "loss of the last step".into()));
    let rest = [
        (summary.memory.peak_bytes.to_string(), format!("peak memory, of {}", summary.memory.budget_bytes)),
        (summary.samples_seen.to_string(), format!("{unit} in {} steps", summary.steps)),
        (clock(summary.seconds), format!("of steps on {}", summary.device)),
    ];
    score.into_iter().chain(loss).chain(rest).collect()
}

fn charts(curves: &Curves, summary: &Summary) -> Vec<Chart> {
    let training = |series| Curve { name: "training", class: "training", series };
    let validation = |series| Curve { name: "validation", class: "validation", series };
    let chart = |title: &str, scale, curves: &[Curve]| Chart::new(title, scale, summary.steps, curves, &[]);

    let losses = Vec::from_iter([training(&curves.loss)].into_iter().chain(curves.scores.get("loss").map(validation)));
    let scores = curves.scores.iter().filter(|(name, _)| *name != "loss");
    let scores =
        scores.map(|(name, series)| chart(&format!("Validation {name}"), Scale::Fitted, &[validation(series)]));
    let rest = [
        ("Learning rate", &curves.rate),
        ("Gradient norm", &curves.gradient_norm),
        ("Seconds a step", &curves.seconds),
    ];
    let rest = rest.map(|(title, series)| chart(title, Scale::FromZero, &[training(series)]));
    [chart("Loss", Scale::Fitted, &losses)].into_iter().chain(scores).chain(rest).flatten().collect()
}

fn memory(peak: &Series, summary: &Summary) -> Option<Chart> {
    let levels = [("planned", summary.memory.planned_bytes), ("budget", summary.memory.budget_bytes)];
    let levels = levels.map(|(name, bytes)| (format!("{name} {bytes}"), name, bytes.0 as f64));
    let curve = Curve { name: "peak so far", class: "training", series: peak };
    Chart::new("Memory", Scale::Bytes, summary.steps, &[curve], &levels)
}

fn settings(path: &Path) -> io::Result<Table> {
    let table: toml::Table = fs::read_to_string(path)?.parse().map_err(io::Error::other)?;
    Ok(Table::new(["Setting", "Value"], table.iter().map(|(key, value)| vec![key.clone(), plain(value)]).collect()))
}

/// A setting without TOML's quotes and brackets.
fn plain(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(values) => values.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub(crate) fn clip(text: &str) -> String {
    text.char_indices().nth(LONGEST_TEXT).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
