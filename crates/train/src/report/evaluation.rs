//! The page of `eval --out`.

use std::path::{Path, PathBuf};

use lowburn_data::Error as FileError;
use minijinja::{context, value::Serde};

use super::{Exhibit, exhibit::Section, render, skipped::Skips};
use crate::{
    Result, Scores,
    run::{REPORT, SKIPPED},
};

/// How a model did on some data.
pub(crate) struct Evaluation<'a> {
    pub(crate) model: &'a str,
    pub(crate) data: &'a [PathBuf],
    /// What the samples are called.
    pub(crate) unit: &'a str,
    pub(crate) scores: &'a Scores,
    pub(crate) warnings: Vec<String>,
    pub(crate) exhibits: Vec<Exhibit>,
}

/// Writes the page into `folder`, which already has its `skipped.csv`.
pub(crate) fn write_evaluation(folder: &Path, evaluation: Evaluation) -> Result<()> {
    let Evaluation { model, data, unit, scores, warnings, exhibits } = evaluation;
    let skipped = folder.join(SKIPPED);
    let skips = Skips::read(&skipped).map_err(|cause| FileError::io(&skipped)(cause.into()))?;
    let mut figures = Vec::new();
    for (name, score) in &scores.values {
        let figure = match (score.as_u64(), score.as_f64()) {
            (Some(count), _) => (count.to_string(), if name == "samples" { unit } else { name.as_str() }),
            (None, Some(score)) => (format!("{score:.4}"), name.as_str()),
            (None, None) => continue,
        };
        figures.insert(if *name == scores.main { 0 } else { figures.len() }, figure);
    }
    let page = context! {
        name => model,
        data => data.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", "),
        figures => Serde(figures),
        warnings => Serde(warnings),
        sections => Serde(exhibits.into_iter().map(Section::from).collect::<Vec<_>>()),
        skips => Serde(skips),
    };
    super::publish(&folder.join(REPORT), |file| render(include_str!("evaluation.html"), page, file))
}
