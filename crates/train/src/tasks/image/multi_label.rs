//! The scores of a model that says yes or no to each class. It says yes where it is more than half sure.

use serde::Deserialize;
use serde_json::json;

use super::Example;
use crate::{
    Result, Scores,
    report::Exhibit,
    team::{Exact, Team},
};

/// What stands between several classes in one cell.
const SEPARATOR: &str = "|";

pub(super) struct Tally {
    /// For each class: pictures of it, predictions of it, and right ones.
    totals: Vec<[u64; 3]>,
    pictures: u64,
    /// The pictures with every answer right.
    exact: u64,
    loss: f64,
}

/// The classes that the model says yes to.
pub(super) fn chosen(logits: &[f32]) -> impl Iterator<Item = usize> {
    (0..logits.len()).filter(|&class| logits[class] > 0.0)
}

pub(super) fn probability(logit: f32) -> f64 {
    (1.0 + f64::from(-logit).exp()).recip()
}

/// How sure the model is of its least certain answer.
pub(super) fn confidence(logits: &[f32]) -> f64 {
    probability(logits.iter().fold(f32::INFINITY, |least, logit| least.min(logit.abs())))
}

pub(super) fn joined(classes: impl Iterator<Item = usize>, name: impl Fn(usize) -> String) -> String {
    classes.map(name).collect::<Vec<_>>().join(SEPARATOR)
}

/// The mean binary cross-entropy.
pub(super) fn loss(example: &Example, logits: &[f32]) -> f64 {
    let softplus = |logit: &f32| f64::from(logit.max(0.0)) + f64::from(-logit.abs()).exp().ln_1p();
    let own: f64 = example.labels.iter().map(|&(class, _)| f64::from(logits[class as usize])).sum();
    (logits.iter().map(softplus).sum::<f64>() - own) / logits.len() as f64
}

impl Tally {
    pub(super) fn new(classes: usize) -> Self {
        Self { totals: vec![[0; 3]; classes], pictures: 0, exact: 0, loss: 0.0 }
    }

    pub(super) fn add(&mut self, example: &Example, logits: &[f32]) {
        let truths = example.labels.iter().map(|&(class, _)| class as usize);
        let right = truths.clone().filter(|&class| logits[class] > 0.0);
        self.exact += u64::from([truths.clone().count(), chosen(logits).count()] == [right.clone().count(); 2]);
        truths.for_each(|class| self.totals[class][0] += 1);
        chosen(logits).for_each(|class| self.totals[class][1] += 1);
        right.for_each(|class| self.totals[class][2] += 1);
        self.pictures += 1;
        self.loss += loss(example, logits);
    }

    /// The tally of all processes' pictures.
    pub(super) fn pooled(self, team: Team) -> Result<Self> {
        let mut all = Self::new(self.totals.len());
        for (totals, pictures, exact, loss) in
            team.gather((self.totals, self.pictures, self.exact, Exact::from(self.loss)))?
        {
            all.totals.as_flattened_mut().iter_mut().zip(totals.as_flattened()).for_each(|(sum, more)| *sum += more);
            all.pictures += pictures;
            all.exact += exact;
            all.loss += f64::from(loss);
        }
        Ok(all)
    }

    /// `None` if nothing was tallied.
    pub(super) fn scores(self) -> Option<Scores> {
        let f1 = |&[truths, predictions, right]: &[u64; 3]| 2.0 * right as f64 / (truths + predictions).max(1) as f64;
        let all = [0, 1, 2].map(|column| self.totals.iter().map(|total| total[column]).sum());
        let occurring = self.totals.iter().filter(|total| total[0] + total[1] > 0);
        let mut scores = Scores::new("f1", f1(&all))
            .with("macro_f1", occurring.clone().map(f1).sum::<f64>() / occurring.count().max(1) as f64)
            .with("accuracy", self.exact as f64 / self.pictures as f64)
            .with("loss", self.loss / self.pictures as f64)
            .with("samples", self.pictures);
        scores.details = json!({ "totals": self.totals });
        (self.pictures > 0).then_some(scores)
    }
}

pub(super) fn exhibits(scores: &Scores, classes: &[String]) -> Vec<Exhibit> {
    let totals = Vec::<[u64; 3]>::deserialize(&scores.details["totals"]).unwrap_or_default();
    vec![Exhibit::classes("Images", classes.iter().zip(&totals))]
}
