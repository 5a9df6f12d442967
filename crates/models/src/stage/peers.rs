//! Meetings whose batch is spread over several processes. To a meeting, another process is one more slice.

use std::{cell::OnceCell, ops::Range, sync::Arc};

use burn::tensor::{Shape, Tensor};

use super::{Meeting, Outcome, Pass, Shared, Stage};
use crate::store;

/// The processes that have samples of one batch, in the order of their samples. All make the same calls in turn.
pub trait Peers: Send + Sync {
    /// The values of all processes end to end, and where this one's `own` begin among them.
    fn gather(&self, own: &[f32]) -> (Vec<f32>, usize);

    /// The sum of all processes' values, element by element.
    fn sum(&self, own: &[f32]) -> Vec<f32>;
}

/// The sum of a flat `tensor` over all `peers`, on its own device.
pub(crate) fn summed(tensor: Tensor<1>, peers: &dyn Peers) -> Tensor<1> {
    let (shape, device) = (tensor.shape(), tensor.device());
    store::to_device(peers.sum(&store::on_host_or_nan(tensor)), shape, &device)
}

impl Stage<'_> {
    /// The same stage for one step, with meetings that take in the samples of `peers`.
    ///
    /// Each meeting asks them for their rows once, however often the stage runs, so each process may recompute as its
    /// own budget needs. But either all of them run in [sweeps](super::Sweep) or none does.
    #[doc(hidden)]
    #[must_use]
    pub fn among(mut self, peers: &Arc<dyn Peers>) -> Self {
        for part in &mut self.parts {
            let alone = std::mem::take(&mut part.meetings);
            for (depth, meeting) in alone {
                part.meetings.push((depth, Box::new(Joint { meeting, peers: peers.clone(), held: OnceCell::new() })));
            }
        }
        self
    }
}

/// A meeting of all processes.
struct Joint<'a> {
    meeting: Box<dyn Meeting + 'a>,
    peers: Arc<dyn Peers>,
    /// What is left of the first time that it was held, and the number of this process's first row.
    held: OnceCell<(Minutes, usize)>,
}

/// Enough to hold a meeting again without the other processes.
enum Minutes {
    Outcome(Box<dyn Outcome>),
    Rows(Tensor<2>),
}

impl Joint<'_> {
    /// The rows of the whole batch, and the number of the first of `own` among them.
    fn gather(&self, own: Tensor<2>) -> (Tensor<2>, usize) {
        let ([_, width], device) = (own.dims(), own.device());
        let (all, start) = self.peers.gather(&store::on_host_or_nan(own));
        let (count, len) = (all.len() / width, all.len());
        (store::to_device(all, [len].into(), &device).reshape([count, width]), start / width)
    }
}

impl Meeting for Joint<'_> {
    fn rows(&self, x: &Tensor<1>, pass: Pass) -> Option<Tensor<2>> {
        self.meeting.rows(x, pass)
    }

    fn meet(&self, rows: Option<Tensor<2>>, shape: &Shape, pass: Pass, records: bool) -> Box<dyn Outcome> {
        let meet = |rows| self.meeting.meet(rows, shape, pass, records);
        let Some(own) = rows else { return meet(None) };
        let (outcome, first_row) = match self.held.get() {
            Some((Minutes::Outcome(outcome), first_row)) => (outcome.repeated().expect("it was before"), *first_row),
            Some((Minutes::Rows(all), first_row)) => (meet(Some(all.clone())), *first_row),
            None => {
                let (all, first_row) = self.gather(own);
                let outcome = meet(Some(all.clone()));
                self.held.get_or_init(|| (outcome.repeated().map_or(Minutes::Rows(all), Minutes::Outcome), first_row));
                (outcome, first_row)
            }
        };
        Box::new(JointOutcome { outcome, peers: self.peers.clone(), first_row })
    }

    fn is_whole(&self) -> bool {
        self.meeting.is_whole()
    }
}

struct JointOutcome {
    outcome: Box<dyn Outcome>,
    peers: Arc<dyn Peers>,
    first_row: usize,
}

impl Outcome for JointOutcome {
    fn shared(&self) -> Shared {
        self.outcome.shared()
    }

    fn tally(&mut self, result: &Tensor<1>, gradient: &Tensor<1>) {
        self.outcome.tally(result, gradient);
    }

    fn conclude(&mut self) {
        self.outcome.conclude_among(&*self.peers);
    }

    fn conclude_among(&mut self, peers: &dyn Peers) {
        self.outcome.conclude_among(peers);
    }

    fn input_gradient(&self, x: Tensor<1>, gradient: Tensor<1>, rows: Range<usize>) -> Tensor<1> {
        self.outcome.input_gradient(x, gradient, rows.start + self.first_row..rows.end + self.first_row)
    }
}
