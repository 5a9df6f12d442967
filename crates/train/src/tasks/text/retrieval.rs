//! Scoring on pairs that match: each anchor searches all the other texts for its own.
//!
//! The anchors' embeddings are held, and the other texts stream past them, so only a hash is kept of each.

use std::collections::{HashMap, HashSet};

use lowburn_data::{
    Bytes, Key,
    text::{Match, Rows},
};
use lowburn_models::bert::Neighbours;

use super::{TextTask, pairs::hash};
use crate::{Inference, Result, Scores, tasks::Sheet};

/// The most anchors that search. They are an even sample, and all texts are still searched.
const MOST_QUERIES: usize = 5000;
const DEPTH: usize = 10;
const RECALLS: [usize; 4] = [1, 3, 5, DEPTH];
/// A hash in a set that grows by doubling.
const HASHED: Bytes = Bytes(32);

struct Query {
    text: u64,
    relevant: HashSet<u64>,
    /// The most similar texts so far, best first.
    found: Vec<(f32, u64)>,
}

/// A bound on what scoring takes.
pub(super) fn bytes(rows: &Rows<Match>, dimension: usize) -> Bytes {
    let queries = rows.len().min(MOST_QUERIES as u64) as usize;
    let texts = rows.stream(None, 0).flatten().next().map_or(2, |row| row.texts.len());
    Bytes(Neighbours::bytes(dimension, queries)) + Bytes(512) * queries + HASHED * rows.len() as usize * texts
}

/// As sentence-transformers' `InformationRetrievalEvaluator`, but an anchor never finds its own text by accident.
pub(super) fn score(
    task: &TextTask,
    inference: &Inference,
    rows: &Rows<Match>,
    sheet: Option<&mut Sheet>,
) -> Result<Scores> {
    let (anchors, mut queries, numbers) = embed_queries(task, inference, rows)?;
    let mut seen = HashSet::new();
    let passages = rows.stream(None, 0).flat_map(|row| match row {
        Ok(row) => row.texts.into_iter().skip(1).map(|text| Ok((hash(&text), text))).collect(),
        Err(failure) => vec![Err(failure.into())],
    });
    let distinct = passages.filter(|passage: &Result<_>| passage.as_ref().map_or(true, |(text, _)| seen.insert(*text)));
    let [_, prompt] = task.encoder.config().search_prompts();
    task.embed_after(
        prompt,
        inference,
        distinct.map(|passage| passage.map(|(own, text)| (text, own))),
        None,
        |texts, embeddings| {
            anchors.compare(embeddings, |passage, similarities| {
                queries
                    .iter_mut()
                    .zip(similarities)
                    .for_each(|(query, &similarity)| query.consider(texts[passage], similarity));
            });
            Ok(())
        },
    )?;
    if let Some(sheet) = sheet {
        list(rows, &queries, &numbers, sheet)?;
    }

    let mean = |measure: &dyn Fn(&Query) -> f64| queries.iter().map(measure).sum::<f64>() / queries.len() as f64;
    let scores = Scores::new("ndcg@10", mean(&Query::ndcg)).with("mrr@10", mean(&Query::reciprocal_rank));
    let recall = |scores: Scores, depth| scores.with(&format!("recall@{depth}"), mean(&|query| query.recall(depth)));
    Ok(RECALLS.into_iter().fold(scores, recall).with("queries", queries.len()).with("passages", seen.len()))
}

/// The anchors that search: their embeddings, what they should find, and the number of each by its hash.
fn embed_queries(
    task: &TextTask,
    inference: &Inference,
    rows: &Rows<Match>,
) -> Result<(Neighbours, Vec<Query>, HashMap<u64, usize>)> {
    let dimension = task.encoder.config().dimension();
    let mut anchors = Neighbours::new(dimension, rows.len().min(MOST_QUERIES as u64) as usize);
    let (mut queries, mut numbers) = (Vec::<Query>::new(), HashMap::new());
    let mut note = |Match { mut texts, .. }| {
        let (text, is_full) = (hash(&texts[0]), queries.len() == MOST_QUERIES);
        let is_new = !is_full && !numbers.contains_key(&text);
        if is_new {
            numbers.insert(text, queries.len());
            queries.push(Query { text, relevant: HashSet::new(), found: Vec::new() });
        }
        queries[*numbers.get(&text)?].relevant.insert(hash(&texts[1]));
        is_new.then(|| (texts.swap_remove(0), ()))
    };
    let new = rows.stream(Some(Key::new(0)), 0).filter_map(|row| row.map(&mut note).map_err(Into::into).transpose());
    let [prompt, _] = task.encoder.config().search_prompts();
    task.embed_after(prompt, inference, new, None, |_, embeddings| {
        embeddings.chunks(dimension).for_each(|embedding| anchors.push(embedding));
        Ok(())
    })?;
    Ok((anchors, queries, numbers))
}

/// Gives `sheet` the rank of each match whose anchor searched.
fn list(rows: &Rows<Match>, queries: &[Query], numbers: &HashMap<u64, usize>, sheet: &mut Sheet) -> Result<()> {
    sheet.start(&["query", "truth", "rank"])?;
    for row in rows.stream(None, 0) {
        let mut texts = row?.texts;
        let Some(&number) = numbers.get(&hash(&texts[0])) else { continue };
        let place = queries[number].found.iter().position(|&(_, text)| text == hash(&texts[1]));
        texts.truncate(2);
        texts.push(place.map_or(format!("over {DEPTH}"), |place| (place + 1).to_string()));
        sheet.add(texts, Some(place.unwrap_or(DEPTH) as f64))?;
    }
    Ok(())
}

impl Query {
    fn consider(&mut self, text: u64, similarity: f32) {
        let is_worse = self.found.get(DEPTH - 1).is_some_and(|&(least, _)| similarity <= least);
        if is_worse || (text == self.text && !self.relevant.contains(&text)) {
            return;
        }
        self.found.insert(self.found.partition_point(|&(other, _)| other >= similarity), (similarity, text));
        self.found.truncate(DEPTH);
    }

    /// The places, from 0, at which it found what it should.
    fn hits(&self) -> impl Iterator<Item = usize> {
        (0..self.found.len()).filter(|&place| self.relevant.contains(&self.found[place].1))
    }

    fn ndcg(&self) -> f64 {
        let gain = |place: usize| ((place + 2) as f64).log2().recip();
        self.hits().map(gain).sum::<f64>() / (0..self.relevant.len().min(DEPTH)).map(gain).sum::<f64>()
    }

    fn reciprocal_rank(&self) -> f64 {
        self.hits().next().map_or(0.0, |place| ((place + 1) as f64).recip())
    }

    fn recall(&self, depth: usize) -> f64 {
        self.hits().filter(|&place| place < depth).count() as f64 / self.relevant.len() as f64
    }
}
