//! Joins a hand-written backward pass to Burn's autodiff graph.

use std::fmt;

use burn::{
    backend::{
        Autodiff, AutodiffBackend, Backend, BackendTensor, DispatchAutodiffContext, DispatchKindConversion,
        DispatchTensor, DispatchTensorKind, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, NodeGuard, Ops},
        },
        flex::FlexTensor,
    },
    tensor::{DType, GradientCheckpointingStrategy, Shape, Tensor},
};

use crate::{Bundle, Pass};

/// The most inputs of one node. Burn fixes the count at compile time, so the unused places are filled.
const INPUTS: usize = 16;

/// One differentiable op in the making:
///
/// ```text
/// let mut node = Node::new(pass);
/// let x = node.input(x);                                      // plain from here on
/// node.output(square(x.clone()), move |grad| (grad * x * 2).into())
/// ```
///
/// Parameters are not inputs: the backward closure adds to their gradients itself.
pub(crate) struct Node {
    /// The edge to each input that wants a gradient.
    edges: Vec<Option<NodeGuard>>,
    context: DispatchAutodiffContext,
    records: bool,
}

impl Node {
    /// The op is recorded if `pass` says so, or if an input wants a gradient.
    pub(crate) fn new(pass: Pass) -> Self {
        Self { edges: Vec::new(), context: DispatchAutodiffContext::Disabled, records: pass.records() }
    }

    /// Makes `tensor` the next input, and returns it plain.
    pub(crate) fn input<const D: usize>(&mut self, tensor: Tensor<D>) -> Tensor<D> {
        assert!(self.edges.len() < INPUTS, "an op or a bundle has more than {INPUTS} tensors");
        let tensor = tensor.into_dispatch();
        let edge = match &tensor.kind {
            DispatchTensorKind::Autodiff(inner) => match &**inner {
                DispatchTensorKind::Flex(BackendTensor::Autodiff(x)) => x.is_tracked().then(|| x.node()),
                #[cfg(feature = "gpu")]
                DispatchTensorKind::Cube(BackendTensor::Autodiff(x)) => x.is_tracked().then(|| x.node()),
                _ => unsupported(),
            },
            _ => None,
        };
        self.context = self.context.merge(tensor.autodiff);
        self.records |= edge.is_some();
        self.edges.push(edge);
        Tensor::from_dispatch(tensor).without_autodiff()
    }

    /// Whether the backward pass will run, and so whether anything is worth keeping for it.
    pub(crate) fn records(&self) -> bool {
        self.records
    }

    /// Ends the op. `backward` gets the output's gradient and returns one gradient for each input, in order.
    /// Where nothing is recorded it is dropped at once, with all that it captured.
    pub(crate) fn output<const D: usize>(
        self,
        output: Tensor<D>,
        backward: impl FnOnce(Tensor<D>) -> Bundle + Send + 'static,
    ) -> Tensor<D> {
        if !self.records {
            return output;
        }
        let step = Step(Box::new(move |gradient| backward(Tensor::from_dispatch(gradient))));
        Tensor::from_dispatch(self.register(output.into_dispatch(), step))
    }

    fn register(self, output: DispatchTensor, step: Step) -> DispatchTensor {
        let scalar = || Autodiff::<Flex>::from_inner(FlexTensor::zeros(Shape::new([1]), DType::F32));
        // A leaf in the last place keeps the node on the graph even if only its parameters want a gradient.
        let (untracked, anchor) = (scalar(), scalar().require_grad());
        let mut edges = self.edges.into_iter();
        let edges = std::array::from_fn(|place| match place {
            INPUTS => anchor.node(),
            _ => edges.next().flatten().unwrap_or_else(|| untracked.node()),
        });
        let kind = match output.kind {
            DispatchTensorKind::Flex(output) => DispatchTensorKind::Flex(step.register(edges, output)),
            #[cfg(feature = "gpu")]
            DispatchTensorKind::Cube(output) => DispatchTensorKind::Cube(step.register(edges, output)),
            _ => unsupported(),
        };
        let autodiff = match self.context {
            DispatchAutodiffContext::Disabled => {
                DispatchAutodiffContext::Enabled(GradientCheckpointingStrategy::Disabled)
            }
            context => context,
        };
        DispatchTensor { kind: DispatchTensorKind::Autodiff(Box::new(kind)), autodiff }
    }
}

pub(super) fn unsupported() -> ! {
    panic!("lowburn's ops run on Burn's flex device, and on GPUs with the `wgpu` or `cuda` feature of lowburn-models")
}

struct Step(Box<dyn FnOnce(DispatchTensor) -> Bundle + Send>);

impl Step {
    fn register<B: Backend>(self, edges: [NodeGuard; INPUTS + 1], output: BackendTensor<B>) -> BackendTensor<B>
    where
        DispatchTensor: DispatchKindConversion<B>,
    {
        let prepared = Backward::<B, { INPUTS + 1 }>::prepare::<NoCheckpointing>(self, edges);
        BackendTensor::Autodiff(prepared.compute_bound().stateless(output.float()))
    }
}

impl<B: Backend> Backward<B, { INPUTS + 1 }> for Step
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), { INPUTS + 1 }>, found: &mut Gradients, _: &mut Checkpointer) {
        let gradient = <DispatchTensor as DispatchKindConversion<B>>::from_backend(BackendTensor::Float(
            found.consume::<B>(&ops.node),
        ));
        for (parent, gradient) in ops.parents.into_iter().zip((self.0)(gradient).0) {
            if let Some(parent) = parent {
                let gradient = <DispatchTensor as DispatchKindConversion<B>>::try_into_backend(gradient);
                found.register::<B>(parent.id, gradient.expect("gradients are plain and stay on their device").float());
            }
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a fused op's backward pass")
    }
}
