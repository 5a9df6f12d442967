//! A classifier's scores, and what the report shows of them.

use std::collections::BTreeMap;

use lowburn_data::{
    Bytes,
    image::{Filter, ImageSet, Transform},
};
use serde::{Deserialize, Serialize};

use super::Example;
use crate::{
    Result, Scores,
    report::{Exhibit, Picture},
    team::{Exact, Team},
};

const WORST_MISTAKES: usize = 24;
const THUMBNAIL: u32 = 128;
/// With more classes than this, the matrix shows those that are missed most and pools the rest.
const MATRIX_CLASSES: usize = 30;
/// The most confused pairs that are kept. All classes' totals are kept apart, and stay exact.
const MOST_PAIRS: usize = 2000;

#[derive(Default)]
pub(super) struct Tally {
    /// Counts by (label, prediction).
    pairs: BTreeMap<(u32, u32), u64>,
    in_top_five: u64,
    loss: f64,
    /// The most confident mistakes, worst first.
    mistakes: Vec<Mistake>,
}

#[derive(Serialize, Deserialize)]
struct Mistake {
    id: u64,
    label: u32,
    predicted: u32,
    confidence: f32,
    loss: f32,
}

/// [`Scores::details`].
#[derive(Serialize, Deserialize)]
struct Details {
    /// For each class: pictures of it, predictions of it, and right ones.
    totals: Vec<[u64; 3]>,
    confusions: Vec<((u32, u32), u64)>,
    mistakes: Vec<Mistake>,
}

/// The likeliest class and its probability.
pub(super) fn best(log_probabilities: &[f32]) -> (usize, f32) {
    let likelier = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
    let (class, log_probability) = log_probabilities.iter().copied().enumerate().reduce(likelier).unwrap_or_default();
    (class, log_probability.exp())
}

impl Tally {
    /// A bound on what tallying `set`, and keeping the result, takes.
    pub(super) fn bytes(classes: usize, set: Option<&ImageSet>) -> Bytes {
        let pairs = set.map_or(0, ImageSet::len).min(classes.saturating_mul(classes));
        Bytes(96) * pairs + Bytes::kib(1) * (classes + pairs.min(MOST_PAIRS))
    }

    pub(super) fn add(&mut self, image: &Example, log_probabilities: &[f32]) {
        let label = image.label();
        let (own, (predicted, confidence)) = (log_probabilities[label as usize], best(log_probabilities));
        *self.pairs.entry((label, predicted as u32)).or_default() += 1;
        self.in_top_five +=
            u64::from(log_probabilities.iter().filter(|&&other| other > own).count() < 5 && !own.is_nan());
        self.loss -= f64::from(own);
        if predicted as u32 != label && own.is_finite() {
            let place = self.mistakes.partition_point(|mistake| mistake.loss >= -own);
            self.mistakes
                .insert(place, Mistake { id: image.id, label, predicted: predicted as u32, confidence, loss: -own });
            self.mistakes.truncate(WORST_MISTAKES);
        }
    }

    /// The tally of all processes' pictures.
    pub(super) fn pooled(self, team: Team) -> Result<Self> {
        let own = (Vec::from_iter(self.pairs), self.in_top_five, Exact::from(self.loss), self.mistakes);
        let mut all = Self::default();
        for (pairs, in_top_five, loss, mistakes) in team.gather(own)? {
            pairs.into_iter().for_each(|(pair, count)| *all.pairs.entry(pair).or_default() += count);
            all.in_top_five += in_top_five;
            all.loss += f64::from(loss);
            all.mistakes.extend(mistakes);
        }
        all.mistakes.sort_by(|a, b| b.loss.total_cmp(&a.loss));
        all.mistakes.truncate(WORST_MISTAKES);
        Ok(all)
    }

    /// `None` if nothing was tallied.
    pub(super) fn scores(self, classes: usize) -> Option<Scores> {
        let mut totals = vec![[0; 3]; classes];
        for (&(label, predicted), &count) in &self.pairs {
            totals[label as usize][0] += count;
            totals[predicted as usize][1] += count;
            totals[label as usize][2] += if label == predicted { count } else { 0 };
        }
        let [count, _, right] = [0, 1, 2].map(|column| totals.iter().map(|total| total[column]).sum::<u64>());
        let share = |part: f64| part / count as f64;
        let mut scores =
            Scores::new("accuracy", share(right as f64)).with("loss", share(self.loss)).with("samples", count);
        if classes > 5 {
            scores = scores.with("top5", share(self.in_top_five as f64));
        }
        let mut confusions: Vec<_> =
            self.pairs.into_iter().filter(|((label, predicted), _)| label != predicted).collect();
        confusions.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        confusions.truncate(MOST_PAIRS);
        scores.details = serde_json::json!(Details { totals, confusions, mistakes: self.mistakes });
        (count > 0).then_some(scores)
    }
}

/// A warning if the model does no better than one that never looks at the pictures.
pub(super) fn blind_guess(scores: &Scores, classes: &[String]) -> Option<String> {
    let totals = Details::deserialize(&scores.details).ok()?.totals;
    let [count, _, right] = [0, 1, 2].map(|column| totals.iter().map(|total| total[column]).sum::<u64>());
    let (commonest, &[most, ..]) = classes.iter().zip(&totals).max_by_key(|(_, total)| total[0])?;
    let share = most as f64 / count as f64;
    (right <= most && most < count)
        .then(|| format!("the model does no better than always answering `{commonest}`, whose accuracy is {share:.4}"))
}

/// Whether any picture of `class` was scored.
pub(super) fn covers(scores: &Scores, class: usize) -> bool {
    scores.details["totals"][class][0].as_u64().is_some_and(|pictures| pictures > 0)
}

pub(super) fn thumbnail() -> Transform {
    Transform::centred(THUMBNAIL, 1.0, Filter::Bilinear)
}

pub(super) fn exhibits(scores: &Scores, classes: &[String], set: &ImageSet) -> Vec<Exhibit> {
    let Ok(details) = Details::deserialize(&scores.details) else { return Vec::new() };
    let picture = |mistake: &Mistake| {
        let image = set.load(mistake.id, &thumbnail()).ok()?;
        let [label, predicted] = [mistake.label, mistake.predicted].map(|class| &classes[class as usize]);
        let verdict = format!("{label}, taken for {predicted} ({:.0}%)", mistake.confidence * 100.0);
        Some(Picture { file: image.pixels.to_jpeg(80), caption: vec![verdict, set.source(mistake.id)] })
    };
    let pictures: Vec<Picture> = details.mistakes.iter().filter_map(picture).collect();
    let gallery = (!pictures.is_empty()).then(|| Exhibit::Gallery { title: "Worst mistakes".into(), pictures });
    let per_class = Exhibit::classes("Images", classes.iter().zip(&details.totals));
    [confusion(&details, classes), per_class].into_iter().chain(gallery).collect()
}

fn confusion(details: &Details, classes: &[String]) -> Exhibit {
    let mut shown: Vec<usize> = (0..classes.len()).collect();
    shown.sort_by_key(|&class| std::cmp::Reverse(details.totals[class][0] - details.totals[class][2]));
    shown.truncate(MATRIX_CLASSES);
    shown.sort_unstable();
    let confusions: BTreeMap<_, _> = details.confusions.iter().copied().collect();
    let count = |label: usize, predicted: usize| match label == predicted {
        true => details.totals[label][2],
        false => confusions.get(&(label as u32, predicted as u32)).copied().unwrap_or(0),
    };
    let mut names: Vec<String> = shown.iter().map(|&class| classes[class].clone()).collect();
    let mut counts: Vec<Vec<u64>> =
        shown.iter().map(|&label| shown.iter().map(|&predicted| count(label, predicted)).collect()).collect();
    if shown.len() < classes.len() {
        names.push(format!("({} other classes)", classes.len() - shown.len()));
        // The last row and column make each row and column add up to its class's total.
        let rest = |(column, &class): (usize, &usize)| {
            details.totals[class][1] - counts.iter().map(|row| row[column]).sum::<u64>()
        };
        counts.push(shown.iter().enumerate().map(rest).collect());
        let mut pictures: Vec<u64> = shown.iter().map(|&class| details.totals[class][0]).collect();
        pictures.push(details.totals.iter().map(|total| total[0]).sum::<u64>() - pictures.iter().sum::<u64>());
        for (row, pictures) in counts.iter_mut().zip(pictures) {
            row.push(pictures.saturating_sub(row.iter().sum()));
        }
    }
    Exhibit::Confusion { classes: names, counts }
}
