//! A sentence encoder's scores, and what the report shows of them.

use lowburn_data::{
    Bytes, Key,
    text::{Pair, Rows},
};
use lowburn_models::bert::Neighbours;
use serde::Deserialize;
use serde_json::Value;

use super::{TextTask, labelled, retrieval, set::Set};
use crate::{
    Inference, Result, Scores,
    report::Exhibit,
    tasks::{Sheet, sheet::decimal},
};

/// The report shows the nearest few to each of some sentences, among a sample.
const SAMPLE: usize = 200;
const SHOWN: usize = 8;
const NEAREST: usize = 3;
const SHOWN_CHARACTERS: usize = 200;

/// [`Scores::details`]: sentences, each with its neighbours and their similarities.
type Details = Vec<(String, Vec<(String, f32)>)>;

/// A bound on what scoring `benchmark` takes, besides its passes. `lists` is whether there may be a sheet.
pub(super) fn bytes(benchmark: &Set, dimension: usize, lists: bool) -> Bytes {
    let sample = Bytes(Neighbours::bytes(dimension, SAMPLE)) + Bytes(4) * SHOWN_CHARACTERS * SAMPLE;
    sample.max(match benchmark {
        Set::Pairs(rows) => Bytes(rows.len()) * ((2 + usize::from(lists)) * size_of::<f64>() + size_of::<usize>()),
        Set::Labelled(rows) => labelled::bytes(rows, dimension, lists),
        Set::Matches(rows) => retrieval::bytes(rows, dimension),
        Set::Text(_) => Bytes(0),
    })
}

pub(super) fn score(
    task: &TextTask,
    inference: &Inference,
    benchmark: &Set,
    sheet: Option<&mut Sheet>,
) -> Result<Scores> {
    Ok(match benchmark {
        Set::Pairs(rows) => correlations(task, inference, rows, sheet)?.with("samples", rows.len()),
        Set::Labelled(rows) => labelled::score(task, inference, rows, sheet)?.with("samples", rows.len()),
        Set::Matches(rows) => retrieval::score(task, inference, rows, sheet)?.with("samples", rows.len()),
        Set::Text(corpus) => Scores::new("loss", task.loss(inference, corpus, sheet)?).with("samples", corpus.len()),
    })
}

/// How well the cosine of each pair follows its score.
fn correlations(
    task: &TextTask,
    inference: &Inference,
    rows: &Rows<Pair>,
    sheet: Option<&mut Sheet>,
) -> Result<Scores> {
    let sentences = rows.stream(None, 0).flat_map(|pair| match pair {
        Ok(pair) => vec![Ok((pair.first, None)), Ok((pair.second, Some(pair.score)))],
        Err(failure) => vec![Err(failure.into())],
    });
    let [mut cosines, mut scores] = [(); 2].map(|()| Vec::with_capacity(rows.len() as usize));
    let mut first = Vec::new();
    task.embed(inference, sentences, Some(2 * rows.len()), |marks, embeddings| {
        for (mark, embedding) in marks.iter().zip(embeddings.chunks(embeddings.len() / marks.len())) {
            match *mark {
                None => first = embedding.to_vec(),
                Some(score) => {
                    cosines.push(f64::from(Neighbours::cosine(&first, embedding)));
                    scores.push(score);
                }
            }
        }
        Ok(())
    })?;
    let linear = pearson(&cosines, &scores);
    let listed = sheet.map(|sheet| (sheet, cosines.clone()));
    let (cosine_ranks, score_ranks) = (ranks(cosines), ranks(scores));
    if let Some((sheet, cosines)) = listed {
        sheet.start(&["first", "second", "truth", "prediction"])?;
        for (place, pair) in rows.stream(None, 0).enumerate() {
            let Pair { first, second, score, .. } = pair?;
            // Spearman's score falls with the square of this gap.
            let gap = (cosine_ranks[place] - score_ranks[place]).abs() / rows.len() as f64;
            sheet.add(vec![first, second, score.to_string(), decimal(cosines[place])], Some(gap))?;
        }
    }
    let ranked = if linear.is_nan() { linear } else { pearson(&cosine_ranks, &score_ranks) };
    Ok(Scores::new("spearman", ranked).with("pearson", linear))
}

/// NaN if either side is constant.
fn pearson(a: &[f64], b: &[f64]) -> f64 {
    let [a, b] = [a, b].map(|values| {
        // Around the first value, so that a constant side is exactly zero.
        let mean = values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64;
        values.iter().map(move |value| value - values[0] - mean)
    });
    let norms = [a.clone(), b.clone()].map(|side| side.map(|value| value * value).sum::<f64>().sqrt());
    a.zip(b).map(|(a, b)| a * b).sum::<f64>() / (norms[0] * norms[1])
}

/// Replaces each value by its rank. Equal values share the mean of theirs.
fn ranks(mut values: Vec<f64>) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]));
    let mut start = 0;
    while let Some(&first) = order.get(start) {
        let equal = 1 + order[start + 1..].iter().take_while(|&&other| values[other] == values[first]).count();
        order[start..start + equal].iter().for_each(|&at| values[at] = start as f64 + (equal - 1) as f64 / 2.0);
        start += equal;
    }
    values
}

/// The [`Details`] for a sample of `benchmark`, which is the same each time.
pub(super) fn neighbours(task: &TextTask, inference: &Inference, benchmark: &Set) -> Result<Value> {
    let order = Some(Key::new(0));
    let sentences: Box<dyn Iterator<Item = lowburn_data::Result<String>>> = match benchmark {
        Set::Pairs(rows) => Box::new(rows.stream(order, 0).map(|pair| Ok(pair?.first))),
        Set::Labelled(rows) => Box::new(rows.stream(order, 0).map(|row| Ok(row?.text))),
        Set::Matches(rows) => Box::new(rows.stream(order, 0).map(|row| Ok(row?.texts.swap_remove(0)))),
        Set::Text(corpus) => Box::new(corpus.stream(order, 0).map(|sentence| Ok(sentence?.text))),
    };
    let dimension = task.encoder.config().dimension();
    let (mut set, mut texts) = (Neighbours::new(dimension, SAMPLE), Vec::new());
    let shortened = |text: String| (text.clone(), text.chars().take(SHOWN_CHARACTERS).collect::<String>());
    let total = Some(benchmark.corpus().len().min(SAMPLE as u64));
    task.embed(inference, sentences.take(SAMPLE).map(|text| Ok(shortened(text?))), total, |own, embeddings| {
        for (text, embedding) in own.into_iter().zip(embeddings.chunks(dimension)) {
            if !texts.contains(&text) {
                set.push(embedding);
                texts.push(text);
            }
        }
        Ok(())
    })?;
    let mut details = Details::new();
    set.compare(&set.rows()[..SHOWN.min(texts.len()) * dimension], |query, similarities| {
        let mut others: Vec<usize> = (0..texts.len()).filter(|&other| other != query).collect();
        others.sort_by(|&a, &b| similarities[b].total_cmp(&similarities[a]));
        let nearest = others.iter().take(NEAREST).map(|&other| (texts[other].clone(), similarities[other]));
        details.push((texts[query].clone(), nearest.collect()));
    });
    Ok(serde_json::json!(details))
}

pub(super) fn exhibits(scores: &Scores) -> Vec<Exhibit> {
    let mut rows = Vec::new();
    for (mut sentence, neighbours) in Details::deserialize(&scores.details).unwrap_or_default() {
        let row = |(neighbour, similarity)| vec![std::mem::take(&mut sentence), neighbour, format!("{similarity:.3}")];
        rows.extend(neighbours.into_iter().map(row));
    }
    let (title, header) =
        ("Nearest neighbours in a sample of the validation data".into(), ["Sentence", "Neighbour", "Cosine"]);
    (!rows.is_empty())
        .then(|| Exhibit::Table { title, header: header.map(String::from).into(), rows })
        .into_iter()
        .chain(labelled::exhibit(scores))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spearman_with_ties_is_scipys() {
        let (a, b) = (vec![1.0, 2.0, 3.0, 4.0, 5.0], vec![5.0, 6.0, 7.0, 8.0, 7.0]);
        assert_eq!(ranks(b.clone()), [0.0, 1.0, 2.5, 4.0, 2.5]);
        assert!((pearson(&ranks(a.clone()), &ranks(b)) - 0.820_782_681_668_123).abs() < 1e-12);
        assert!(pearson(&a, &[0.1; 5]).is_nan());
    }
}
