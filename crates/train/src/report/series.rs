//! The curves of `metrics.jsonl`, thinned as they are read so that a run of any length takes the same memory.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use serde::Deserialize;
use serde_json::Value;

/// A series has between half this many and this many spans, unless it has fewer points.
const MOST_SPANS: usize = 400;
const MOST_SCORES: usize = 12;

/// Neighbouring points, taken together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    count: u64,
    pub(super) step: f64,
    pub(super) mean: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Span {
    fn join(self, other: Self) -> Self {
        let count = self.count + other.count;
        let mix = |own: f64, others: f64| own + (others - own) * (other.count as f64 / count as f64);
        let (step, mean) = (mix(self.step, other.step), mix(self.mean, other.mean));
        Self { count, step, mean, low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

/// A number over the steps of a run.
#[derive(Debug, Default)]
pub(super) struct Series {
    pub(super) spans: Vec<Span>,
    /// A full span has 2 to the power of this many points.
    halvings: u32,
}

impl Series {
    pub(super) fn push(&mut self, step: u64, value: Option<f64>) {
        let Some(value) = value.filter(|value| value.is_finite()) else { return };
        let point = Span { count: 1, step: step as f64, mean: value, low: value, high: value };
        if let Some(last) = self.spans.last_mut().filter(|last| last.count < 1 << self.halvings) {
            *last = last.join(point);
            return;
        }
        if self.spans.len() == MOST_SPANS {
            self.spans = self.spans.as_chunks().0.iter().map(|&[first, second]| Span::join(first, second)).collect();
            self.halvings += 1;
        }
        self.spans.push(point);
    }

    pub(super) fn is_thinned(&self) -> bool {
        self.halvings > 0
    }
}

#[derive(Debug, Default)]
pub(super) struct Curves {
    pub(super) loss: Series,
    pub(super) gradient_norm: Series,
    pub(super) rate: Series,
    pub(super) seconds: Series,
    pub(super) peak: Series,
    /// The validation scores, by name.
    pub(super) scores: BTreeMap<String, Series>,
}

#[derive(Deserialize)]
struct Line {
    step: u64,
    loss: Option<f64>,
    grad_norm: Option<f64>,
    lr: Option<f64>,
    seconds: Option<f64>,
    peak_bytes: Option<f64>,
    #[serde(default)]
    eval: BTreeMap<String, Value>,
}

impl Curves {
    /// Passes over any line that has been damaged since it was written.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let mut curves = Self::default();
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            let Ok(line) = serde_json::from_slice::<Line>(&line?) else { continue };
            curves.loss.push(line.step, line.loss);
            curves.gradient_norm.push(line.step, line.grad_norm);
            curves.rate.push(line.step, line.lr);
            curves.seconds.push(line.step, line.seconds);
            curves.peak.push(line.step, line.peak_bytes);
            // Whole numbers are counts, not scores.
            for (name, score) in line.eval.into_iter().filter(|(_, score)| score.is_f64()) {
                if curves.scores.len() < MOST_SCORES || curves.scores.contains_key(&name) {
                    curves.scores.entry(name).or_default().push(line.step, score.as_f64());
                }
            }
        }
        Ok(curves)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_mean_and_a_single_spike() {
        let mut series = Series::default();
        for step in 1..=100_001 {
            series.push(step, Some(if step == 77_777 { 100_002.0 } else { 1.0 }));
            assert!(series.spans.len() <= MOST_SPANS);
        }
        let total: f64 = series.spans.iter().map(|span| span.mean * span.count as f64).sum();
        assert!((total - 200_002.0).abs() < 1e-3, "{total}");
        let spike = series.spans.iter().find(|span| span.high == 100_002.0).unwrap();
        assert!((spike.step - 77_777.0).abs() <= 128.0 && spike.low == 1.0, "{spike:?}");
    }
}
