//! Scoring on labelled sentences: each is given the label of the nearest other one.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use lowburn_data::{
    Bytes, Key,
    text::{Labelled, Rows},
};
use lowburn_models::bert::Neighbours;
use serde::{Deserialize, Serialize};

use super::TextTask;
use crate::{Inference, Result, Scores, report::Exhibit, tasks::Sheet};

/// The most labelled sentences that are kept to search in. Every other one is still scored against those.
const MOST_KNOWN: usize = 5000;
/// Of a known sentence and of its label, this much is kept to show.
const KEPT_BYTES: usize = 250;

/// What came of one sentence.
struct Verdict {
    /// A place among the known sentences.
    nearest: Option<u32>,
    /// The cosine with the nearest sentence of another label, less that with the nearest of its own.
    margin: f32,
}

/// [`Scores::details`] with a sheet: for each label, its sentences, its predictions and the right ones.
#[derive(Serialize, Deserialize)]
struct Details {
    totals: BTreeMap<String, [u64; 3]>,
}

/// A bound on what scoring takes, and listing each sentence besides.
pub(super) fn bytes(rows: &Rows<Labelled>, dimension: usize, lists: bool) -> Bytes {
    let search = Bytes(Neighbours::bytes(dimension, known(rows))) + Bytes(16) * known(rows);
    let listing = Bytes(rows.len()) * size_of::<Verdict>() + Bytes::kib(2) * known(rows);
    if lists { search + listing } else { search }
}

fn known(rows: &Rows<Labelled>) -> usize {
    rows.len().min(MOST_KNOWN as u64) as usize
}

/// The known sentences are the first of this order.
fn shuffled(rows: &Rows<Labelled>) -> impl Iterator<Item = Result<Labelled>> + use<> {
    rows.stream(Some(Key::new(0)), 0).map(|row| Ok(row?))
}

/// The share of the sentences whose nearest other sentence has the same label.
pub(super) fn score(
    task: &TextTask,
    inference: &Inference,
    rows: &Rows<Labelled>,
    sheet: Option<&mut Sheet>,
) -> Result<Scores> {
    let (mut right, mut verdicts) = (0u64, Vec::new());
    if sheet.is_some() {
        verdicts.resize_with(rows.len() as usize, || Verdict { nearest: None, margin: f32::NAN });
    }
    search(task, inference, rows, |place, similarities, is_own| {
        let others = || similarities.iter().copied().enumerate().filter(|&(other, _)| other != place);
        let nearest = nearest(others());
        right += u64::from(nearest.is_some_and(is_own));
        if let Some(verdict) = verdicts.get_mut(place) {
            let closest = |own| others().filter(move |&(other, _)| is_own(other) == own).map(|(_, cosine)| cosine);
            let [own, foreign] = [true, false].map(|own| closest(own).fold(f32::NAN, f32::max));
            *verdict = Verdict { nearest: nearest.map(|other| other as u32), margin: foreign - own };
        }
    })?;
    let mut scores = Scores::new("accuracy", right as f64 / rows.len() as f64);
    if let Some(sheet) = sheet {
        scores.details = serde_json::json!(list(rows, &verdicts, sheet)?);
    }
    Ok(scores)
}

/// Shows `each` every sentence's place, its cosines with the known ones, and which of those have its label.
fn search(
    task: &TextTask,
    inference: &Inference,
    rows: &Rows<Labelled>,
    mut each: impl FnMut(usize, &[f32], &dyn Fn(usize) -> bool),
) -> Result<()> {
    let (dimension, capacity) = (task.encoder.config().dimension(), known(rows));
    let mut set = Neighbours::new(dimension, capacity);
    let mut labels = Vec::<u64>::with_capacity(capacity);
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let sentences = shuffled(rows).map(|row| row.map(|row| (row.text, hasher.hash_one(row.label))));
    let mut done = 0;
    task.embed(inference, sentences, Some(rows.len()), |own, embeddings| {
        let kept = own.len().min(capacity - labels.len());
        embeddings.chunks(dimension).take(kept).for_each(|embedding| set.push(embedding));
        labels.extend(&own[..kept]);
        set.compare(&embeddings[kept * dimension..], |query, similarities| {
            each(done + kept + query, similarities, &|other| labels[other] == own[kept + query]);
        });
        done += own.len();
        Ok(())
    })?;
    set.compare(set.rows(), |query, similarities| each(query, similarities, &|other| labels[other] == labels[query]));
    Ok(())
}

fn nearest(similarities: impl Iterator<Item = (usize, f32)>) -> Option<usize> {
    let (mut nearest, mut most) = (None, f32::NEG_INFINITY);
    for (other, similarity) in similarities {
        if similarity > most {
            (nearest, most) = (Some(other), similarity);
        }
    }
    nearest
}

fn list(rows: &Rows<Labelled>, verdicts: &[Verdict], sheet: &mut Sheet) -> Result<Details> {
    let kept = |text: &str| text[..text.floor_char_boundary(KEPT_BYTES)].to_owned();
    let known = shuffled(rows).take(known(rows)).map(|row| row.map(|row| [kept(&row.label), kept(&row.text)]));
    let known: Vec<[String; 2]> = known.collect::<Result<_>>()?;
    let mut totals: BTreeMap<_, _> = known.iter().map(|[label, _]| (label.clone(), [0; 3])).collect();

    sheet.start(&["text", "truth", "prediction", "neighbour"])?;
    for (row, verdict) in shuffled(rows).zip(verdicts) {
        let Labelled { text, label, .. } = row?;
        let [predicted, neighbour] = verdict.nearest.map(|place| known[place as usize].clone()).unwrap_or_default();
        let own = kept(&label);
        let counted_as = if totals.contains_key(&own) { own.clone() } else { "(rarer labels)".into() };
        totals.entry(counted_as).or_default()[0] += 1;
        if let Some(total) = totals.get_mut(&predicted) {
            total[1] += 1;
            total[2] += u64::from(predicted == own);
        }
        let loss = Some(f64::from(verdict.margin)).filter(|margin| margin.is_finite());
        sheet.add(vec![text, label, predicted, neighbour], loss)?;
    }
    Ok(Details { totals })
}

pub(super) fn exhibit(scores: &Scores) -> Option<Exhibit> {
    let details = scores.details.is_object().then(|| Details::deserialize(&scores.details))?.ok()?;
    Some(Exhibit::classes("Sentences", details.totals.iter()))
}
