//! Stages: the pieces that a model is cut into, so that activations can be dropped and computed again.

mod bundle;
mod meeting;
mod parked;
mod pass;
mod peers;
mod sweep;

pub use bundle::Bundle;
pub(crate) use bundle::{ranked, unranked};
use burn::tensor::Tensor;
pub(crate) use meeting::{Meeting, Outcome, Shared};
pub use parked::{Parked, Parking};
pub use pass::Pass;
pub use peers::Peers;
pub(crate) use peers::summed;
pub use sweep::Sweep;

use crate::{
    ops::node::{Leaf, Node, Root},
    trace,
};

/// A plain forward function from a bundle to a bundle.
///
/// It may run several times in one step, and must give the same numbers each time: key its randomness. The first
/// stage of a model gets an empty bundle and makes its tensors from the samples that it has captured.
///
/// Samples must not affect each other inside it. Where they have to, they [meet](Stage::meeting).
pub struct Stage<'a> {
    name: Option<String>,
    parts: Vec<Part<'a>>,
}

/// What a stage does between one meeting and the next.
struct Part<'a> {
    /// It sees this many of the bundle's last tensors, and what it returns takes their place.
    reach: usize,
    forward: Box<dyn Fn(Bundle, Pass, Upstream) -> Bundle + 'a>,
    /// Each acts on one of the tensors that it returns, counted from the last.
    meetings: Vec<(usize, Box<dyn Meeting + 'a>)>,
}

/// What is known in the forward pass of the gradient that a stage's output will get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Upstream {
    Unknown,
    /// The output is the loss, and the backward pass follows at once from this gradient.
    Known(f32),
}

impl<'a> Stage<'a> {
    /// A stage that runs `forward`, which returns a tensor or a [`Bundle`].
    pub fn new<B: Into<Bundle>>(forward: impl Fn(Bundle, Pass) -> B + 'a) -> Self {
        Self::on_last(usize::MAX, forward)
    }

    /// A point where samples meet, as they do in a contrastive loss.
    ///
    /// The last tensor of the bundle is a matrix with rows for each sample. `function` gets the rows of the *whole*
    /// batch in order, however the batch is split, and its result takes their place. Whatever else it needs of a
    /// sample, such as a label, travels in that sample's rows.
    ///
    /// Every part of the batch gets the same result. So if it is the loss, the next stage multiplies it by its
    /// samples' share of the batch.
    pub fn meeting(function: impl Fn(Tensor<2>, Pass) -> Tensor<2> + 'a) -> Self {
        let unchanged = || Self::on_last(1, |bundle, _| bundle);
        unchanged().meets(0, meeting::Function(Box::new(function))).then(unchanged())
    }

    /// Sets what the plan calls the stage.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Runs the stage. The samples of `input` are taken for the whole batch.
    pub fn forward(&self, input: Bundle, pass: Pass) -> Bundle {
        self.run(input, pass, Upstream::Unknown)
    }

    /// Runs `stages` one after another from an empty bundle.
    pub fn chain(stages: &[Self], pass: Pass) -> Bundle {
        stages.iter().fold(Bundle::default(), |input, stage| stage.forward(input, pass))
    }

    /// Runs the stage on a graph of its own. The output is plain; the tape holds what the backward pass needs.
    pub fn record(&self, input: Bundle) -> (Bundle, Tape) {
        Tape::record(input, |input| self.forward(input, Pass::Record))
    }

    /// As [`Stage::record`], for a stage that ends in the loss. Its tape must be run once, with a gradient of one, so
    /// a loss may work out its gradient at once and keep nothing.
    #[doc(hidden)]
    pub fn record_loss(&self, input: Bundle) -> (Bundle, Tape) {
        self.record_scaled_loss(input, 1.0)
    }

    /// The same for a tape that will be run with a gradient of `scale`.
    #[doc(hidden)]
    pub fn record_scaled_loss(&self, input: Bundle, scale: f32) -> (Bundle, Tape) {
        Tape::record(input, |input| self.run(input, Pass::Record, Upstream::Known(scale)))
    }

    /// A stage that sees only the last `count` tensors. The others stay where they are, even in a slower tier.
    pub(crate) fn on_last<B: Into<Bundle>>(count: usize, forward: impl Fn(Bundle, Pass) -> B + 'a) -> Self {
        Self::of_part(count, move |input, pass, _| forward(input, pass).into())
    }

    /// A stage whose result is that of one op, which is told what is known of its gradient.
    #[cfg_attr(not(feature = "text"), allow(dead_code))]
    pub(crate) fn loss(forward: impl Fn(Bundle, Pass, Upstream) -> Tensor<1> + 'a) -> Self {
        Self::of_part(usize::MAX, move |input, pass, upstream| forward(input, pass, upstream).into())
    }

    /// Ends the stage so far with `meeting`, on the tensor that is `depth` places before the last.
    pub(crate) fn meets(mut self, depth: usize, meeting: impl Meeting + 'a) -> Self {
        self.parts.last_mut().expect("a stage has a part").meetings.push((depth, Box::new(meeting)));
        self
    }

    /// One stage of this one and `next`. The first part of `next` that sees a meeting's result must use it up.
    pub(crate) fn then(mut self, next: Self) -> Self {
        self.parts.extend(next.parts);
        self
    }

    /// `stages` with the first `count` as one that always runs as in evaluation, so that it keeps nothing and has no
    /// backward pass.
    pub(crate) fn with_frozen(mut stages: Vec<Self>, count: usize) -> Vec<Self> {
        if count > 0 {
            let frozen: Vec<_> = stages.drain(..count).collect();
            stages.insert(0, Self::new(move |_, _| Self::chain(&frozen, Pass::Evaluate)).named("frozen"));
        }
        stages
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn of_part(reach: usize, forward: impl Fn(Bundle, Pass, Upstream) -> Bundle + 'a) -> Self {
        Self { name: None, parts: vec![Part { reach, forward: Box::new(forward), meetings: Vec::new() }] }
    }

    fn run(&self, mut bundle: Bundle, pass: Pass, upstream: Upstream) -> Bundle {
        for (part, number) in self.parts.iter().zip(1..) {
            let upstream = if number == self.parts.len() { upstream } else { Upstream::Unknown };
            let output = (part.forward)(bundle.split_off(part.reach), pass, upstream);
            bundle.0.extend(output.0);
            trace::notice_drops();
            for (depth, meeting) in &part.meetings {
                meeting::hold_alone(&**meeting, &mut bundle, *depth, pass);
            }
        }
        bundle
    }
}

/// What one recorded stage holds for its backward pass.
#[must_use = "Burn frees a graph only in its backward pass"]
pub struct Tape {
    leaves: Vec<Leaf>,
    root: Root,
}

impl Tape {
    fn record(input: Bundle, forward: impl FnOnce(Bundle) -> Bundle) -> (Bundle, Self) {
        let (mut leaves, mut end) = (Vec::new(), Node::new(Pass::Record));
        // `input` lasts to the end of the pass, so the pass takes the same memory whether or not a caller holds it too.
        let on_graph = input.clone().map(|tensor| {
            let (leaf, tensor) = Leaf::new(tensor);
            leaves.push(leaf);
            tensor
        });
        let output = forward(on_graph).map(|tensor| end.input(tensor));
        (output, Self { leaves, root: end.into_root() })
    }

    /// Takes the gradients of the stage's outputs, adds to those of its parameters, and returns those of its inputs.
    pub fn backward(self, gradients: Bundle) -> Bundle {
        self.root.backward(gradients, self.leaves)
    }
}
