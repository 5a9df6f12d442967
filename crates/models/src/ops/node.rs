//! Joins an op's own backward pass to Burn's autodiff graph.
//!
//! Burn's `Tensor` refuses autodiff on the device that [traces](crate::trace) shapes, though its backends allow it. So
//! tensors go on and off the graph here, and nowhere else.

use std::{
    fmt,
    sync::{OnceLock, mpsc},
};

use burn::{
    backend::{
        Autodiff, AutodiffBackend, Backend, BackendTensor, Capture, Dispatch, DispatchAutodiffContext,
        DispatchKindConversion, DispatchTensor, DispatchTensorKind, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, NodeGuard, Ops},
        },
        flex::FlexTensor,
        ops::FloatTensorOps,
    },
    tensor::{DType, GradientCheckpointingStrategy, Shape, Tensor},
};

use super::kept::Kept;
use crate::{Bundle, Pass, Precision, trace};

/// The most inputs of one node. Burn fixes the count at compile time, so the unused places are filled.
const INPUTS: usize = 16;
const RECORDING: DispatchAutodiffContext = DispatchAutodiffContext::Enabled(GradientCheckpointingStrategy::Disabled);

/// Evaluates `$body` with `$tensor` as a `BackendTensor<$backend>`.
macro_rules! with_backend {
    ($kind:expr, |$tensor:ident: $backend:ident| $body:expr) => {
        match $kind {
            DispatchTensorKind::Flex($tensor) => {
                type $backend = Flex;
                $body
            }
            #[cfg(feature = "gpu")]
            DispatchTensorKind::Cube($tensor) => {
                type $backend = burn_cubecl::Cube;
                $body
            }
            DispatchTensorKind::Capture($tensor) => {
                type $backend = Capture;
                $body
            }
            _ => unsupported(),
        }
    };
}

/// One differentiable op in the making:
///
/// ```text
/// let mut node = Node::new(pass);
/// let x = node.input(x);                                      // plain from here on
/// let kept = node.keep(&x);
/// node.output(square(x), move |grad| (grad * kept.restore() * 2).into())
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
        self.context = self.context.merge(tensor.autodiff);
        let (plain, edge) = match tensor.kind {
            DispatchTensorKind::Autodiff(inner) => with_backend!(*inner, |tensor: B| {
                let edge = tensor.as_autodiff().is_tracked().then(|| tensor.as_autodiff().node());
                (dispatched::<B>(BackendTensor::Float(tensor.autodiff_inner())), edge)
            }),
            kind => (DispatchTensor { kind, ..tensor }, None),
        };
        self.records |= edge.is_some();
        self.edges.push(edge);
        Tensor::from_dispatch(plain)
    }

    /// The plain `tensor` in the form in which it waits for the backward pass.
    pub(crate) fn keep<const D: usize>(&self, tensor: &Tensor<D>) -> Kept {
        if self.records { Kept::new(tensor) } else { Kept::whole(tensor) }
    }

    /// The same for a tensor that several ops keep. They hand `shared` on with it, so that it is narrowed once.
    pub(crate) fn keep_shared<const D: usize>(&self, tensor: &Tensor<D>, shared: &mut Option<Kept>) -> Kept {
        let kept = shared.take().unwrap_or_else(|| self.keep(tensor));
        *shared = kept.shared();
        kept
    }

    /// Whether the backward pass will run, and so whether anything is worth keeping for it.
    pub(crate) fn records(&self) -> bool {
        self.records
    }

    /// Whether any input so far wants its gradient.
    pub(crate) fn has_tracked_input(&self) -> bool {
        self.edges.iter().any(Option::is_some)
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

    /// Ends an op whose input `x` is also read by later ops, as at the fork of a residual connection. They must take
    /// the `x` that is returned beside the output. `backward` then gets their gradient too, and can add to it in place,
    /// where Burn would make a second tensor and sum the two.
    pub(crate) fn output_beside<const D: usize>(
        self,
        output: Tensor<D>,
        x: Tensor<D>,
        backward: impl FnOnce(Tensor<D>, Option<Tensor<D>>) -> Bundle + Send + 'static,
    ) -> (Tensor<D>, Tensor<D>) {
        let (hand_over, handed_over) = mpsc::sync_channel(1);
        let output = self.output(output, move |gradient| backward(gradient, handed_over.try_recv().ok()));
        // As a child of the output, this node has its turn first.
        let mut child = Self::new(Pass::Evaluate);
        drop(child.input(output.clone()));
        let x = child.output(x, move |gradient| {
            _ = hand_over.send(gradient);
            Bundle::default()
        });
        (output, x)
    }

    /// Ends a graph whose last tensors are this node's inputs.
    pub(crate) fn into_root(mut self) -> Root {
        // Burn's backward pass starts from ones. This node hands on the real gradients in their place.
        let (seed, seeded) = mpsc::sync_channel(1);
        let step = Step(Box::new(move |_| seeded.recv().expect("`Root::backward` sends the gradients first")));
        let output = step.register::<Flex>(self.filled_edges(), BackendTensor::Float(scalar()));
        Root { output, seed }
    }

    fn register(mut self, output: DispatchTensor, step: Step) -> DispatchTensor {
        let edges = self.filled_edges();
        let context = if self.context == DispatchAutodiffContext::Disabled { RECORDING } else { self.context };
        on_graph(with_backend!(output.kind, |output: B| dispatched::<B>(step.register::<B>(edges, output))), context)
    }

    fn filled_edges(&mut self) -> [NodeGuard; INPUTS + 1] {
        static FILLER: OnceLock<BackendTensor<Flex>> = OnceLock::new();
        let filler = FILLER.get_or_init(|| BackendTensor::Autodiff(Autodiff::<Flex>::from_inner(scalar())));
        // A leaf in the last place keeps the node on the graph even if only its parameters want a gradient.
        let anchor = (!self.has_tracked_input()).then(|| Autodiff::<Flex>::from_inner(scalar()).require_grad().node());
        self.edges.resize_with(INPUTS, || None);
        let mut edges = self.edges.drain(..).chain([anchor]);
        std::array::from_fn(|_| edges.next().flatten().unwrap_or_else(|| filler.as_autodiff().node()))
    }
}

/// The end of a graph.
pub(crate) struct Root {
    output: BackendTensor<Flex>,
    seed: mpsc::SyncSender<Bundle>,
}

impl Root {
    /// Runs the graph's backward pass from `gradients`, one for each of the root's inputs, and returns those of `leaves`.
    pub(crate) fn backward(self, gradients: Bundle, leaves: Vec<Leaf>) -> Bundle {
        self.seed.send(gradients).expect("the root's step holds the receiver");
        drop(self.output.autodiff().backward());
        leaves.into_iter().map(|leaf| leaf.gradient.try_recv().unwrap_or_else(|_| (leaf.zeros)())).collect()
    }
}

/// The start of a graph that wants its gradient.
pub(crate) struct Leaf {
    gradient: mpsc::Receiver<Tensor<1>>,
    /// The gradient if nothing used the tensor.
    zeros: Box<dyn FnOnce() -> Tensor<1> + Send>,
}

impl Leaf {
    /// The leaf, and `tensor` on its graph. Under 16 bits the leaf does not hold the tensor, so that only what the ops
    /// have narrowed of it waits.
    pub(crate) fn new(tensor: Tensor<1>) -> (Self, Tensor<1>) {
        let (tensor, (hand_over, gradient)) = (plain(tensor), mpsc::sync_channel(1));
        let on_graph = Node::new(Pass::Record).output(tensor.clone(), move |gradient| {
            _ = hand_over.send(gradient);
            Bundle::default()
        });
        let (shape, device) = (tensor.shape(), tensor.device());
        let held = Precision::current_short().is_none().then_some(tensor);
        let zeros = move || {
            drop(held);
            Tensor::from_dispatch(Dispatch::float_zeros(shape, device.as_dispatch(), DType::F32.into()))
        };
        (Self { gradient, zeros: Box::new(zeros) }, on_graph)
    }
}

/// The plain `tensor` as a constant on the graph. Burn's own layers take that for a sign that they are training.
pub(crate) fn constant<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    let tensor = with_backend!(plain(tensor).into_dispatch().kind, |tensor: B| {
        dispatched::<B>(BackendTensor::Autodiff(Autodiff::<B>::from_inner(tensor.float())))
    });
    Tensor::from_dispatch(on_graph(tensor, RECORDING))
}

/// `tensor` off the graph.
pub(crate) fn plain<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    Node::new(Pass::Evaluate).input(tensor)
}

fn on_graph(tensor: DispatchTensor, context: DispatchAutodiffContext) -> DispatchTensor {
    DispatchTensor { kind: DispatchTensorKind::Autodiff(Box::new(tensor.kind)), autodiff: context }
}

fn dispatched<B: Backend>(tensor: BackendTensor<B>) -> DispatchTensor
where
    DispatchTensor: DispatchKindConversion<B>,
{
    <DispatchTensor as DispatchKindConversion<B>>::from_backend(tensor)
}

/// For nodes that only give the graph its shape. It is on the CPU, so that it costs a GPU no launch.
fn scalar() -> FlexTensor {
    FlexTensor::zeros(Shape::new([1]), DType::F32)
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
        let gradients = (self.0)(dispatched::<B>(BackendTensor::Float(found.consume::<B>(&ops.node))));
        trace::notice_drops();
        for (parent, gradient) in ops.parents.into_iter().zip(gradients.into_tensors()) {
            if let Some(parent) = parent {
                add_gradient(found, parent.id, gradient.into_dispatch());
            }
        }
        trace::notice_drops();
    }
}

fn add_gradient(found: &mut Gradients, node: burn::backend::autodiff::NodeId, gradient: DispatchTensor) {
    with_backend!(gradient.kind, |gradient: B| found.register::<B>(node, gradient.float()));
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an op's backward pass")
    }
}
