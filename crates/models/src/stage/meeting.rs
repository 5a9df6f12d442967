//! The points where samples meet.
//!
//! Both passes through a meeting have the same three moves: each slice of the batch contributes, something is worked
//! out once for the whole batch, and each slice goes on alone.
//!
//! | | Each slice | The batch | Each slice |
//! |---|---|---|---|
//! | Forward | [`Meeting::rows`] | [`Meeting::meet`] | [`Outcome::shared`] |
//! | Backward | [`Outcome::tally`] | [`Outcome::conclude`] | [`Outcome::input_gradient`] |
//!
//! Rows belong to samples, not to slices, so the forward pass gives the same bits however the batch is cut. Only rows
//! and tallies cross between slices, so a slice may as well be in [another process](super::peers).

use std::ops::Range;

use burn::tensor::{Shape, Tensor};

use super::{Bundle, Pass, Peers, Tape, bundle::Entry, ranked, summed, unranked};
use crate::{
    ops::{Node, kept::Kept, norm::Norm},
    trace,
};

/// An op across samples. Its input `x` and its gradients are plain and [unranked].
pub(crate) trait Meeting {
    /// The rows that the samples of `x` bring, or `None` if in this pass they need nothing from each other.
    fn rows(&self, x: &Tensor<1>, pass: Pass) -> Option<Tensor<2>>;

    /// Takes the rows of the whole batch, and the shape of any slice's `x`. A backward pass follows if it `records`.
    fn meet(&self, rows: Option<Tensor<2>>, shape: &Shape, pass: Pass, records: bool) -> Box<dyn Outcome>;

    /// Whether the meeting's own work and memory grow with the batch, beyond its rows.
    fn is_whole(&self) -> bool {
        false
    }
}

/// One meeting of one batch.
pub(crate) trait Outcome: Send {
    fn shared(&self) -> Shared;

    /// Takes in one slice's result, and its gradient.
    fn tally(&mut self, result: &Tensor<1>, gradient: &Tensor<1>);

    /// Once all slices are tallied: adds to the gradients of the meeting's own parameters.
    fn conclude(&mut self);

    /// The same where `peers` have tallied slices too. Parameters get the gradient of this process's tallies alone,
    /// since their gradients are summed over the processes later.
    fn conclude_among(&mut self, peers: &dyn Peers);

    /// The outcome that the same rows would give again, if that takes less memory to keep than they do.
    fn repeated(&self) -> Option<Box<dyn Outcome>> {
        None
    }

    /// The gradient of one slice's `x`, from that of its result. Its samples brought `rows`.
    fn input_gradient(&self, x: Tensor<1>, gradient: Tensor<1>, rows: Range<usize>) -> Tensor<1>;
}

/// What every slice gets from a meeting.
pub(crate) enum Shared {
    /// The result is `x`, to be read through this.
    Norm(Norm),
    /// The result is this.
    Value(Tensor<2>),
}

/// Holds `meeting` for a bundle that is the whole batch, on its tensor `depth` places before the last.
pub(super) fn hold_alone(meeting: &dyn Meeting, bundle: &mut Bundle, depth: usize, pass: Pass) {
    let place = bundle.0.len() - 1 - depth;
    let mut node = Node::new(pass);
    let x = node.input(bundle.0[place].tensor.clone());
    let rows = meeting.rows(&x, pass);
    let count = rows.as_ref().map_or(0, |rows| rows.dims()[0]);
    if let Some(rows) = &rows {
        trace::notice_meeting(bundle.tensors(), rows, meeting.is_whole());
    }
    let mut outcome = meeting.meet(rows, &x.shape(), pass, node.records());
    let kept_x = node.keep(&x);
    let (kept_result, result, norm) = match outcome.shared() {
        Shared::Norm(norm) => (kept_x.clone(), x, Some(norm)),
        Shared::Value(value) => (Kept::whole(&value), unranked(value), None),
    };
    let kept = kept_result.shared();
    let tensor = node.output(result, move |gradient| {
        outcome.tally(&kept_result.restore(), &gradient);
        outcome.conclude();
        outcome.input_gradient(kept_x.restore(), gradient, 0..count).into()
    });
    bundle.0[place] = Entry { tensor, norm, held: None, kept };
}

/// Any differentiable function of the whole batch's rows.
pub(super) struct Function<'a>(pub(super) Box<dyn Fn(Tensor<2>, Pass) -> Tensor<2> + 'a>);

struct Evaluated {
    value: Tensor<2>,
    tape: Option<Tape>,
    /// That of the value until the meeting is concluded, and then that of the rows.
    gradient: Option<Tensor<2>>,
}

impl Meeting for Function<'_> {
    fn rows(&self, x: &Tensor<1>, _: Pass) -> Option<Tensor<2>> {
        Some(ranked(x.clone()))
    }

    fn meet(&self, rows: Option<Tensor<2>>, _: &Shape, pass: Pass, records: bool) -> Box<dyn Outcome> {
        let rows = rows.expect("every slice brought rows");
        if !records {
            return Box::new(Evaluated { value: (self.0)(rows, pass), tape: None, gradient: None });
        }
        let (mut value, tape) = Tape::record(rows.into(), |mut rows| (self.0)(rows.pop(), Pass::Record).into());
        Box::new(Evaluated { value: value.pop(), tape: Some(tape), gradient: None })
    }

    fn is_whole(&self) -> bool {
        true
    }
}

impl Outcome for Evaluated {
    fn shared(&self) -> Shared {
        Shared::Value(self.value.clone())
    }

    fn tally(&mut self, _: &Tensor<1>, gradient: &Tensor<1>) {
        self.gradient = self.gradient.take().into_iter().chain([ranked(gradient.clone())]).reduce(Tensor::add);
    }

    fn conclude(&mut self) {
        let (tape, gradient) = self.tape.take().zip(self.gradient.take()).expect("it was recorded and tallied");
        self.gradient = Some(tape.backward(gradient.into()).pop());
    }

    fn conclude_among(&mut self, peers: &dyn Peers) {
        self.conclude();
        let own = self.gradient.take().expect("it was concluded");
        let dims = own.dims();
        self.gradient = Some(summed(own.flatten(0, 1), peers).reshape(dims));
    }

    fn input_gradient(&self, _: Tensor<1>, _: Tensor<1>, rows: Range<usize>) -> Tensor<1> {
        unranked(self.gradient.clone().expect("it was concluded").narrow(0, rows.start, rows.len()))
    }
}
