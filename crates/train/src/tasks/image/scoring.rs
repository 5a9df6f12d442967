//! Running the classifier over a set of pictures, and judging its answers.

use burn::tensor::activation::log_softmax;
use lowburn_data::image::ImageSet;
use lowburn_models::{Pass, Stage, ops};

use super::{Example, ImageTask, inputs, multi_label, scores};
use crate::{
    Inference, Result, Scores,
    tasks::{Sheet, sheet::decimal},
};

impl ImageTask {
    /// Scores the validation set, and gives `sheet` a row for each picture.
    pub(super) fn score(&self, inference: &Inference, mut sheet: Option<&mut Sheet>) -> Result<Option<Scores>> {
        let (Some(set), config) = (&self.inputs.validation, self.model.config()) else { return Ok(None) };
        let (mut one, mut several) = (scores::Tally::default(), multi_label::Tally::new(config.class_count));
        self.classify(set, inference, |example, answers| {
            if config.multi_label {
                several.add(example, answers)
            } else {
                one.add(example, answers)
            };
            sheet.as_mut().map_or(Ok(()), |sheet| self.list(set.source(example.id), example, answers, sheet))
        })?;
        Ok(match config.multi_label {
            true => several.pooled(inference.team)?.scores(),
            false => one.pooled(inference.team)?.scores(config.class_count),
        })
    }

    /// Shows `each` this process's part of `set`, with the model's answers: the logarithms of its class probabilities, or for
    /// multiple labels the logits.
    pub(super) fn classify(
        &self,
        set: &ImageSet,
        inference: &Inference,
        mut each: impl FnMut(&Example, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let (config, own) = (self.model.config(), inference.team.part(set.len()));
        let examples = self.stream(set, None, own.clone(), self.centred, inference.allowance);
        inference.part_in_batches(examples, Some(own.len() as u64), set.len() as u64, |examples| {
            let logits = Stage::chain(&self.to_logits(&examples, None, inference.device), Pass::Evaluate).pop::<2>();
            let rows = ops::read(if config.multi_label { logits } else { log_softmax(logits, 1) })?;
            examples.iter().zip(rows.chunks(config.class_count)).try_for_each(|(example, row)| each(example, row))
        })
    }

    /// A warning if the model has classes that training shows it no picture of, and so teaches it never to answer.
    pub(super) fn forgotten(&self, scores: Option<&Scores>) -> Option<String> {
        let (classes, counts) = (&self.model.config().classes, self.inputs.main.counts());
        let absent: Vec<usize> = (0..classes.len()).filter(|&class| counts[class] == 0).collect();
        let names: Vec<&str> = absent.iter().map(|&class| classes[class].as_str()).collect();
        let is_unseen = scores.is_some_and(|scores| !absent.iter().all(|&class| scores::covers(scores, class)));
        (!absent.is_empty()).then(|| {
            format!(
                "{} of the model's {} classes had no picture in this run, so it has probably forgotten them: {}. {}To \
                 keep them, give --data their pictures too",
                absent.len(),
                classes.len(),
                inputs::some_of(&names),
                if is_unseen { "The validation scores leave them out. " } else { "" },
            )
        })
    }

    fn list(&self, source: String, example: &Example, answers: &[f32], sheet: &mut Sheet) -> Result<()> {
        let name = |class: usize| self.model.config().classes[class].clone();
        let truth = multi_label::joined(example.labels.iter().map(|&(class, _)| class as usize), name);
        let (prediction, confidence, loss) = if self.model.config().multi_label {
            let chosen = multi_label::joined(multi_label::chosen(answers), name);
            (chosen, multi_label::confidence(answers), multi_label::loss(example, answers))
        } else {
            let (best, confidence) = scores::best(answers);
            (name(best), confidence.into(), -f64::from(answers[example.label() as usize]))
        };
        sheet.add(vec![source, truth, prediction, decimal(confidence)], Some(loss))
    }
}
