//! Forward passes outside training. They are filled by tokens, so that short sentences do not pay for the longest.

use std::time::Instant;

use lowburn_data::{
    Bytes, Key,
    text::{Corpus, SENTENCE_LIMIT, delete_words},
};
use lowburn_models::{Pass, Stage, ops};

use super::{TextTask, denoising::Denoising};
use crate::{Inference, Result, progress::Progress, tasks::Sheet, team::Exact};

const MOST_SENTENCES: usize = 256;
/// The texts of one pass, and the copy of them that is written beside their embeddings.
pub(super) const TEXTS: Bytes = Bytes((2 * MOST_SENTENCES * SENTENCE_LIMIT) as u64);

/// What one pass holds on the host: its embeddings, a copy of them, and its list of sentences.
pub(super) fn bytes(dimension: usize) -> Bytes {
    (Bytes(2 * size_of::<f32>() as u64) * dimension + Bytes(256)) * MOST_SENTENCES
}

impl TextTask {
    /// Embeds the text of each of `items`. `each` gets the rest of some items, and their embeddings end to end.
    pub(super) fn embed<T>(
        &self,
        inference: &Inference,
        items: impl Iterator<Item = Result<(String, T)>>,
        total: Option<u64>,
        each: impl FnMut(Vec<T>, &[f32]) -> Result<()>,
    ) -> Result<()> {
        self.embed_after(self.encoder.config().prompt(), inference, items, total, each)
    }

    /// The same with `prompt` in place of the model's default one.
    pub(super) fn embed_after<T>(
        &self,
        prompt: &str,
        inference: &Inference,
        items: impl Iterator<Item = Result<(String, T)>>,
        total: Option<u64>,
        mut each: impl FnMut(Vec<T>, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let tokenizer = self.encoder.tokenizer();
        let items = items.map(|item| {
            let (text, rest) = item?;
            let tokens = tokenizer.encode(&format!("{prompt}{text}"), self.max_tokens);
            self.mention_cut(tokens.cut);
            Ok((tokens.ids, rest))
        });
        // The processes split each group, so all must cut the same ones.
        let team = inference.team;
        let least = team.gather(inference.batch_size)?.into_iter().min().unwrap_or(1);
        let together = Inference { batch_size: least * team.size(), ..*inference };
        let run = |items: Vec<(Vec<u32>, T)>| {
            let own = items[team.part(items.len())].iter().map(|(ids, _)| Ok(&ids[..]));
            let mut embeddings = Vec::new();
            self.in_groups(
                inference,
                own,
                |ids| ids.len(),
                |sentences| {
                    embeddings.append(&mut self.encoder.embed(&sentences, inference.device)?);
                    Ok(())
                },
            )?;
            let embeddings = team.concatenate(embeddings)?;
            each(items.into_iter().map(|(_, rest)| rest).collect(), &embeddings)
        };
        self.in_passes(&together, items, total, |(ids, _)| ids.len(), run)
    }

    /// The mean loss of a target in `corpus`. The noise is always the same, so that scores can be compared.
    /// With a `sheet`, sentences run one at a time, since a pass gives one loss.
    pub(super) fn loss(&self, inference: &Inference, corpus: &Corpus, sheet: Option<&mut Sheet>) -> Result<f64> {
        let (key, mut sum, mut targets) = (Key::new(0).named("validation"), 0.0, 0);
        let mut run = |samples: &[Denoising]| -> Result<f64> {
            let examples: Vec<_> = samples.iter().map(|sample| sample.example(key)).collect();
            let stages = self.tsdae().stages(&examples, 1.0, inference.device);
            let loss = f64::from(ops::read(Stage::chain(&stages, Pass::Evaluate).pop::<1>())?[0]);
            sum += loss;
            targets += samples.iter().map(Denoising::targets).sum::<u64>();
            Ok(loss)
        };
        if let Some(sheet) = sheet {
            let (samples, total) = (self.tokenized(corpus, None, 0, key), Some(corpus.len()));
            sheet.start(&["truth", "input", "tokens"])?;
            let mut sentences = corpus.stream(None, 0);
            self.in_passes(inference, samples, total, Denoising::size, |samples| {
                samples.chunks(1).zip(&mut sentences).try_for_each(|(alone, sentence)| {
                    let (sentence, tokens) = (sentence?, alone[0].targets());
                    let input = delete_words(&sentence.text, self.noise, key.at(sentence.id));
                    sheet.add(vec![sentence.text, input, tokens.to_string()], Some(run(alone)? / tokens as f64))
                })
            })?;
        } else {
            let own = inference.team.part(corpus.len() as usize);
            let (samples, total) = (self.tokenized(corpus, None, own.start as u64, key), Some(own.len() as u64));
            self.in_passes(inference, samples.take(own.len()), total, Denoising::size, |own| run(&own).map(drop))?;
        }
        let all = inference.team.gather((Exact::from(sum), targets))?;
        Ok(all.iter().map(|&(sum, _)| f64::from(sum)).sum::<f64>() / all.iter().map(|all| all.1).sum::<u64>() as f64)
    }

    /// As [`TextTask::in_groups`], and shows progress.
    fn in_passes<T>(
        &self,
        inference: &Inference,
        items: impl Iterator<Item = Result<T>>,
        total: Option<u64>,
        size: impl Fn(&T) -> usize,
        mut run: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let (began, mut done) = (Instant::now(), 0);
        self.in_groups(inference, items, size, |group| {
            done += group.len() as u64;
            run(group)?;
            inference.reached(Progress { done, total, seconds: began.elapsed().as_secs_f64() })
        })
    }

    /// Hands `items` to `pass` in groups of no more tokens than the plan's batch of the longest sentences. More
    /// sentences mean more vectors, but those fit in what the costs allow for a tape, which these passes do not keep.
    fn in_groups<T>(
        &self,
        inference: &Inference,
        items: impl Iterator<Item = Result<T>>,
        size: impl Fn(&T) -> usize,
        mut pass: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let (room, mut tokens, mut group) = (inference.batch_size * self.max_tokens, 0, Vec::new());
        for item in items {
            let item = item?;
            if tokens + size(&item) > room || group.len() == MOST_SENTENCES {
                pass(std::mem::take(&mut group))?;
                tokens = 0;
            }
            tokens += size(&item);
            group.push(item);
        }
        if group.is_empty() { Ok(()) } else { pass(group) }
    }
}
