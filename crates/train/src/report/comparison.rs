//! Runs side by side, as a table and as a page.

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{Path, PathBuf},
};

use lowburn_data::Error as FileError;
use minijinja::{context, value::Serde};
use serde_json::{Value, json};

use super::{
    chart::{Chart, Curve, Scale},
    exhibit::Table,
    record::Record,
    series::{Curves, Series},
};
use crate::{Result, console::clock, run::CONFIG};

/// The scores that pick a run's best model. A run's main score is the first of these that it has.
const MAIN_SCORES: [&str; 4] = ["accuracy", "spearman", "miou", "loss"];
/// The classes that colour the curves. The second half is dashed.
const PENS: [&str; 12] = [
    "pen0",
    "pen1",
    "pen2",
    "pen3",
    "pen4",
    "pen5",
    "pen0 dashed",
    "pen1 dashed",
    "pen2 dashed",
    "pen3 dashed",
    "pen4 dashed",
    "pen5 dashed",
];

pub(crate) struct Comparison {
    runs: Vec<Record>,
}

impl Comparison {
    /// `path` if it is a run's folder, else the runs in it.
    pub(crate) fn runs_in(path: &Path) -> Result<Vec<PathBuf>> {
        let is_run = |folder: &Path| folder.join(CONFIG).is_file();
        if is_run(path) {
            return Ok(vec![path.to_owned()]);
        }
        let entries = fs::read_dir(path).map_err(FileError::io(path))?;
        let mut runs: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|folder| is_run(folder)).collect();
        if runs.is_empty() {
            let remedy = "name folders that `lowburn train` wrote";
            return Err(FileError::invalid(path, "it is not a run, and holds none", remedy).into());
        }
        // So that `image-2` comes before `image-10`.
        let stem = |run: &Path| run.to_string_lossy().trim_end_matches(|end: char| end.is_ascii_digit()).to_owned();
        runs.sort_by_key(|run| (stem(run), run.as_os_str().len(), run.clone()));
        Ok(runs)
    }

    pub(crate) fn read(folders: &[PathBuf]) -> Result<Self> {
        Ok(Self { runs: folders.iter().map(|folder| Record::read(folder)).collect::<Result<_>>()? })
    }

    /// Why the scores should not be taken at face value.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.is_fair() {
            warnings.push(
                "these runs were not validated on the same samples in the same way, so their scores do not tell \
                 which is better; give each to `lowburn eval` with the same --data"
                    .into(),
            );
        }
        for run in &self.runs {
            warnings.extend(run.warnings().map(|warning| format!("{}: {warning}", run.name)));
        }
        warnings
    }

    fn is_fair(&self) -> bool {
        let scored = self.runs.iter().filter(|run| run.scores().next().is_some());
        scored.map(Record::validation).collect::<BTreeSet<_>>().len() <= 1
    }

    /// The names of all runs' scores, the main ones first.
    fn score_names(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self.runs.iter().flat_map(Record::scores).map(|(name, _)| name).collect();
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| MAIN_SCORES.iter().position(|main| main == name).unwrap_or(MAIN_SCORES.len()));
        names
    }

    /// The runs with the best main score, if there is a contest.
    fn best(&self) -> Vec<&str> {
        let Some(&main) = self.score_names().first() else { return Vec::new() };
        let sign = if main == "loss" { -1.0 } else { 1.0 };
        let merits: Vec<_> = self.runs.iter().filter_map(|run| Some((run, sign * run.score(main)?))).collect();
        let highest = merits.iter().map(|&(_, merit)| merit).fold(f64::NEG_INFINITY, f64::max);
        let is_contest = merits.len() > 1 && self.is_fair();
        merits.iter().filter(|(_, merit)| is_contest && *merit == highest).map(|(run, _)| run.name.as_str()).collect()
    }

    fn differing_settings(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self.runs.iter().flat_map(|run| run.settings.keys()).map(String::as_str).collect();
        let differs =
            |name: &&str| self.runs.iter().any(|run| run.settings.get(*name) != self.runs[0].settings.get(*name));
        names.into_iter().filter(differs).collect()
    }

    /// The header, then a row for each run, with the settings that differ as its last columns.
    fn table(&self) -> Vec<Vec<String>> {
        let (scores, best, settings) = (self.score_names(), self.best(), self.differing_settings());
        let header = [&["run"][..], &scores[..], &["steps", "time", "peak"][..], &settings[..]].concat();
        let row = |run: &Record| {
            let mark = if best.contains(&run.name.as_str()) { " *" } else { "" };
            let scores = scores.iter().map(|name| run.score(name).map(|score| format!("{score:.4}")));
            let costs = [
                run.summary["steps"].as_u64().map(|steps| steps.to_string()),
                run.summary["seconds"].as_f64().map(clock),
                run.peak().map(|bytes| bytes.to_string()),
            ];
            let cells = scores.chain(costs).chain(settings.iter().map(|name| run.setting(name)));
            let cells = cells.map(|cell| cell.unwrap_or_else(|| "-".into()));
            [format!("{}{mark}", run.name)].into_iter().chain(cells).collect()
        };
        [header.into_iter().map(String::from).collect()].into_iter().chain(self.runs.iter().map(row)).collect()
    }

    fn footnote(&self) -> Option<String> {
        (!self.best().is_empty()).then(|| format!("* the best validation {}", self.score_names()[0]))
    }

    pub(crate) fn to_json(&self) -> Value {
        let run = |run: &Record| json!({ "run": run.name, "summary": run.summary, "settings": run.settings });
        json!({
            "runs": self.runs.iter().map(run).collect::<Vec<_>>(),
            "best": self.best(),
            "differing_settings": self.differing_settings(),
            "warnings": self.warnings(),
        })
    }

    pub(crate) fn write_page(&self, path: &Path) -> Result<()> {
        let mut rows = self.table();
        let header = rows.remove(0);
        let mut charts = vec![self.chart("Training loss", Scale::Fitted, |curves| Some(&curves.loss))];
        let scored: BTreeSet<&String> = self.runs.iter().flat_map(|run| run.curves.scores.keys()).collect();
        for name in scored {
            charts.push(self.chart(&format!("Validation {name}"), Scale::Fitted, |curves| curves.scores.get(name)));
        }
        charts.push(self.chart("Learning rate", Scale::FromZero, |curves| Some(&curves.rate)));
        charts.push(self.chart("Peak memory", Scale::Bytes, |curves| Some(&curves.peak)));
        let page = context! {
            name => "Runs compared",
            warnings => Serde(self.warnings()),
            table => Serde(Table::new(header, rows)),
            footnote => Serde(self.footnote()),
            charts => Serde(charts.into_iter().flatten().collect::<Vec<_>>()),
        };
        super::publish(path, |file| super::render(include_str!("comparison.html"), page, file))
    }

    /// A curve for each run that has the series.
    fn chart<'a>(
        &'a self,
        title: &str,
        scale: Scale,
        series: impl Fn(&'a Curves) -> Option<&'a Series>,
    ) -> Option<Chart> {
        let runs = self.runs.iter().zip(PENS.into_iter().cycle());
        let curves =
            runs.filter_map(|(run, class)| Some(Curve { name: &run.name, class, series: series(&run.curves)? }));
        Chart::new(title, scale, 1, &curves.collect::<Vec<_>>(), &[])
    }
}

/// The table, in aligned columns.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.table();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            cells.join("  ").trim_end().to_owned()
        };
        f.write_str(&rows.iter().map(line).chain(self.footnote()).collect::<Vec<_>>().join("\n"))
    }
}
