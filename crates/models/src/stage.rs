//! Stages: the pieces that a model is cut into, so that activations can be dropped and computed again.

use std::sync::mpsc;

use burn::{
    backend::DispatchTensor,
    tensor::{Device, Tensor},
};

use crate::{
    Kernels,
    ops::{self, Node, cpu::Host},
};

/// The mode of a forward pass. It is always passed along, never read from a tensor or a global.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// No dropout, running statistics, no gradients.
    Evaluate,
    /// The same numbers as [`Pass::Record`], with nothing kept for a backward pass.
    Train,
    /// Training, on Burn's autodiff graph.
    Record,
}

impl Pass {
    /// Whether dropout and batch statistics are on.
    pub fn trains(self) -> bool {
        self != Self::Evaluate
    }

    /// Whether a backward pass will follow.
    pub fn records(self) -> bool {
        self == Self::Record
    }
}

/// Float tensors of any rank: what goes into a stage, and what comes out.
#[derive(Clone, Debug, Default)]
pub struct Bundle(pub(crate) Vec<DispatchTensor>);

impl Bundle {
    /// Adds `tensor` at the end.
    #[must_use]
    pub fn with<const D: usize>(mut self, tensor: Tensor<D>) -> Self {
        self.0.push(tensor.into_dispatch());
        self
    }

    /// The tensor at `index`, which must have rank `D`.
    pub fn get<const D: usize>(&self, index: usize) -> Tensor<D> {
        ranked(self.0[index].clone())
    }

    /// Takes the last tensor, which must have rank `D`.
    pub fn pop<const D: usize>(&mut self) -> Tensor<D> {
        ranked(self.0.pop().expect("the stage before this one gave too few tensors"))
    }

    /// Moves every tensor, which must be plain, to `device`. If a GPU fails, that shows when a result is next read.
    #[must_use]
    pub fn to_device(self, device: &Device) -> Self {
        self.map(|tensor| {
            if ops::kernels(&tensor) == Kernels::of(device) {
                return tensor.to_device(device);
            }
            let shape = tensor.shape();
            match Kernels::of(device) {
                Kernels::Cpu => {
                    let values = ops::read(tensor).unwrap_or_else(|_| vec![f32::NAN; shape.num_elements()]);
                    Host::from_vec(values, shape).into_tensor()
                }
                #[cfg(feature = "gpu")]
                Kernels::Gpu => ops::gpu::upload(&Host::new(tensor), shape, device),
                #[cfg(not(feature = "gpu"))]
                Kernels::Gpu => tensor.to_device(device),
            }
        })
    }

    /// `change` sees each tensor as rank 1, so it must not look at the shape.
    fn map(self, mut change: impl FnMut(Tensor<1>) -> Tensor<1>) -> Self {
        Self(self.0.into_iter().map(|tensor| change(Tensor::from_dispatch(tensor)).into_dispatch()).collect())
    }
}

fn ranked<const D: usize>(tensor: DispatchTensor) -> Tensor<D> {
    let tensor = Tensor::from_dispatch(tensor);
    assert_eq!(tensor.shape().num_dims(), D, "a tensor in the bundle has another rank than the stage expects");
    tensor
}

impl<const D: usize> From<Tensor<D>> for Bundle {
    fn from(tensor: Tensor<D>) -> Self {
        Self::default().with(tensor)
    }
}

/// A plain forward function from a bundle to a bundle.
///
/// It may run several times in one step, and must give the same numbers each time: key its randomness. The first
/// stage of a model gets an empty bundle and makes its tensors from the samples that it has captured.
pub struct Stage<'a>(Box<dyn Fn(Bundle, Pass) -> Bundle + 'a>);

impl<'a> Stage<'a> {
    /// A stage that runs `forward`, which returns a tensor or a [`Bundle`].
    pub fn new<B: Into<Bundle>>(forward: impl Fn(Bundle, Pass) -> B + 'a) -> Self {
        Self(Box::new(move |input, pass| forward(input, pass).into()))
    }

    /// Runs the stage.
    pub fn forward(&self, input: Bundle, pass: Pass) -> Bundle {
        (self.0)(input, pass)
    }

    /// Runs `stages` one after another from an empty bundle.
    pub fn chain(stages: &[Self], pass: Pass) -> Bundle {
        stages.iter().fold(Bundle::default(), |input, stage| stage.forward(input, pass))
    }

    /// Runs the stage on a graph of its own. The output is plain; the tape holds what the backward pass needs.
    pub fn record(&self, input: Bundle) -> (Bundle, Tape) {
        let leaves = input.map(|tensor| tensor.autodiff().require_grad());
        let mut node = Node::new(Pass::Record);
        let output = self.forward(leaves.clone(), Pass::Record).map(|tensor| node.input(tensor));
        // Burn's backward pass starts from ones. This last node hands on the real gradients in their place.
        let (seed, seeded) = mpsc::channel();
        let root = Tensor::zeros([1], &Tensor::<1>::from_dispatch(output.0[0].clone()).device());
        let root = node.output(root, move |_| seeded.recv().expect("`Tape::backward` sends the gradients first"));
        (output, Tape { leaves, root, seed })
    }
}

/// What one recorded stage holds for its backward pass.
#[must_use = "Burn frees a graph only in its backward pass"]
pub struct Tape {
    leaves: Bundle,
    root: Tensor<1>,
    seed: mpsc::Sender<Bundle>,
}

impl Tape {
    /// Takes the gradients of the stage's outputs, adds to those of its parameters, and returns those of its inputs.
    pub fn backward(self, gradients: Bundle) -> Bundle {
        self.seed.send(gradients).expect("the root node holds the receiver");
        let mut found = self.root.backward();
        self.leaves.map(|leaf| leaf.grad_remove(&mut found).unwrap_or_else(|| leaf.inner().zeros_like()))
    }
}

/// The memory and work of one stage on inputs of known shapes. Memory is in bytes and is an upper bound.
///
/// A forward pass peaks at input + `output` + `saved` + `forward`, and a backward pass at input + `output` (by then
/// its gradient) + `saved` + `backward`. Parameters and their gradients are counted apart.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// What the plan calls the stage.
    pub name: String,
    /// The output bundle.
    pub output: u64,
    /// What the tape holds besides the input; the output too, if the backward pass reads it.
    pub saved: u64,
    /// Temporaries of the forward pass.
    pub forward: u64,
    /// Temporaries of the backward pass, the input's gradient among them.
    pub backward: u64,
    /// The largest single tensor, which a GPU must be able to hold in one buffer.
    pub largest: u64,
    /// Floating-point operations of the forward pass.
    pub work: f64,
}

impl Cost {
    /// A stage whose output has `floats` elements. The other methods add to it, also in elements.
    pub fn new(name: impl Into<String>, floats: usize) -> Self {
        Self { name: name.into(), output: bytes(floats), largest: bytes(floats), ..Self::default() }
    }

    /// Adds to what the tape holds.
    #[must_use]
    pub fn saves(self, floats: usize) -> Self {
        Self { saved: self.saved + bytes(floats), ..self }
    }

    /// Adds temporaries to the forward and to the backward pass.
    #[must_use]
    pub fn scratch(self, forward: usize, backward: usize) -> Self {
        Self { forward: self.forward + bytes(forward), backward: self.backward + bytes(backward), ..self }
    }

    /// Notes a single tensor that may be larger than the output.
    #[must_use]
    pub fn holds(self, floats: usize) -> Self {
        Self { largest: self.largest.max(bytes(floats)), ..self }
    }

    /// Adds multiply-adds to the forward pass.
    #[must_use]
    pub fn multiplies(self, count: f64) -> Self {
        Self { work: self.work + 2.0 * count, ..self }
    }
}

fn bytes(floats: usize) -> u64 {
    floats as u64 * size_of::<f32>() as u64
}
