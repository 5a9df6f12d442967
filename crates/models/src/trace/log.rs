//! The log of a trace: Burn's own ops, with notes of ours among them.
//!
//! Burn logs which op takes the last handle of a tensor, but not a handle that is simply dropped. So the trace keeps
//! a handle of its own on every tensor that a kernel has seen, and notes when that has become the only one.

use std::{cell::RefCell, collections::BTreeMap};

use burn::{
    backend::{
        BackendTensor, BackendTypes, Capture, DispatchKindConversion, DispatchTensor, DispatchTensorKind,
        TensorMetadata,
    },
    tensor::{DType, Device, Shape, Tensor},
};
use burn_ir::{CustomOpIr, OperationIr, TensorId, TensorIr};
use burn_router::RouterClient;

use crate::{Kernels, ops::node};

/// A tensor with a shape and no data.
type Shadow = <Capture as BackendTypes>::FloatTensorPrimitive;

const CUSTOM_OP: &str = "lowburn";

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

/// What one of our entries in the log means. Its tensors are those of the custom op that stands for it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Note {
    /// A kernel read the inputs and made the output.
    Kernel(Kernel),
    /// The output is a parameter or its gradient, which the plan counts apart.
    Resident,
    /// Nothing holds the inputs any more.
    Dropped,
    /// Bytes came from a slower tier, and went to it.
    Traffic { read: u64, written: u64 },
    /// The samples of the inputs meet, by rows of this many bytes.
    Meeting { rows: u64, is_whole: bool },
    /// The next stage starts.
    Forward,
    /// It ends with the inputs.
    Output,
    /// The backward pass of the last stage that has not had one starts, with the inputs as its gradients.
    Backward,
    /// It ends.
    Done,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Kernel {
    /// In bytes.
    pub(super) scratch: u64,
    /// Floating-point operations.
    pub(super) work: f64,
    /// Whether it reads a transposed matrix, or a part of one, without copying it.
    pub(super) reads_views: bool,
    /// Whether the output takes the place of the last input, if nothing else holds that.
    pub(super) overwrites: bool,
}

pub(super) struct Log {
    operations: Vec<OperationIr>,
    notes: Vec<Note>,
}

impl Log {
    /// Each op in order, with its note if it is one of ours.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&OperationIr, Option<Note>)> {
        let mut notes = self.notes.iter().copied();
        self.operations.iter().map(move |operation| match operation {
            OperationIr::Custom(custom) if custom.id == CUSTOM_OP => (operation, notes.next()),
            _ => (operation, None),
        })
    }
}

struct Session {
    kernels: Kernels,
    /// Any tensor: it leads to the log.
    anchor: Shadow,
    watched: BTreeMap<TensorId, Shadow>,
    notes: Vec<Note>,
}

/// Ends the thread's session, also when a stage panics.
struct Ending;

impl Drop for Ending {
    fn drop(&mut self) {
        SESSION.take();
    }
}

/// Logs what `work` does on `device`, which is a capture device.
pub(super) fn capture(device: &Device, kernels: Kernels, work: impl FnOnce()) -> Log {
    let mut notes = Vec::new();
    let graph = device.capture_scope(|scope| {
        let anchor = shadow(Tensor::<1>::empty([0], device));
        SESSION.set(Some(Session { kernels, anchor, watched: BTreeMap::new(), notes: Vec::new() }));
        let _ending = Ending;
        work();
        notes = in_session(|session| std::mem::take(&mut session.notes));
        scope.complete([], [])
    });
    let graph = graph.unwrap_or_else(|cause| panic!("{cause}"));
    Log { operations: graph.graph.operations, notes }
}

/// Whether a trace is under way on this thread.
pub fn is_on() -> bool {
    SESSION.with_borrow(Option::is_some)
}

/// The kernels that the trace stands for.
pub(crate) fn kernels() -> Kernels {
    in_session(|session| session.kernels)
}

/// A parameter or a gradient that is on the device all along.
pub(crate) fn resident(shape: impl Into<Shape>) -> Tensor<1> {
    tensor(in_session(|session| session.log(Note::Resident, Vec::new(), Some(shape.into()))).expect("it has a shape"))
}

/// Notes the tensors that have been dropped since the last call. Outside a trace it does nothing.
pub(crate) fn notice_drops() {
    SESSION.with_borrow_mut(|session| session.as_mut().map(Session::notice_drops));
}

/// Notes that this many elements come from a slower tier.
pub(crate) fn notice_fetched(elements: usize) {
    mark(Note::Traffic { read: bytes(elements), written: 0 }, []);
}

/// Notes that `tensor` goes back to its parameter, of which this many elements are `written` to a slower tier.
pub(crate) fn notice_given_back(tensor: Tensor<1>, written: usize) {
    mark(Note::Traffic { read: 0, written: bytes(written) }, [&tensor]);
    drop(tensor);
    notice_drops();
}

/// Notes that the samples of `bundle` meet by `rows`. Outside a trace it does nothing.
pub(crate) fn notice_meeting<'a>(bundle: impl Iterator<Item = &'a Tensor<1>>, rows: &Tensor<2>, is_whole: bool) {
    if is_on() {
        mark(Note::Meeting { rows: bytes(rows.shape().num_elements()), is_whole }, bundle);
    }
}

pub(super) fn mark<'a>(note: Note, tensors: impl IntoIterator<Item = &'a Tensor<1>>) {
    let shadows: Vec<_> = tensors.into_iter().map(|tensor| shadow(tensor.clone())).collect();
    in_session(|session| {
        session.notice_drops();
        let inputs = shadows.into_iter().map(|shadow| session.watch(shadow)).collect();
        session.log(note, inputs, None);
    });
}

/// What one of our kernels does to memory, in place of running it. An op's `shapes` module has a function of these for
/// each kernel, with the kernel's signature:
///
/// ```text
/// fn gelu(x: Tensor<2>) -> Tensor<2> {
///     Call::reading(&x).makes(x.dims())
/// }
/// ```
///
/// A kernel with several results makes one call for each. A temporary tensor is a result that it drops.
#[derive(Default)]
pub(crate) struct Call {
    inputs: Vec<Shadow>,
    kernel: Kernel,
}

impl Call {
    pub(crate) fn reading<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::default().and(tensor)
    }

    /// It reads `tensor` too, and makes a dense copy if that has gaps.
    pub(crate) fn and<const D: usize>(mut self, tensor: &Tensor<D>) -> Self {
        self.inputs.push(shadow(tensor.clone()));
        self
    }

    /// The same for each of `tensors` that is there.
    pub(crate) fn and_any<const D: usize>(self, tensors: &[Option<&Tensor<D>>]) -> Self {
        tensors.iter().flatten().fold(self, |call, tensor| call.and(tensor))
    }

    /// It reads transposed matrices, and ranges of their rows or columns, where they are.
    pub(crate) fn viewing(mut self) -> Self {
        self.kernel.reads_views = true;
        self
    }

    /// It takes this many floats while it runs, beyond what the plan allows each thread and each GPU.
    pub(crate) fn scratch(mut self, floats: usize) -> Self {
        self.kernel.scratch += bytes(floats);
        self
    }

    /// It does this many multiply-adds.
    pub(crate) fn multiplies(mut self, count: usize) -> Self {
        self.kernel.work += 2.0 * count as f64;
        self
    }

    /// Its result is a new tensor.
    pub(crate) fn makes<const D: usize>(self, dims: [usize; D]) -> Tensor<D> {
        self.finish(None, dims.into())
    }

    /// The same for a tensor whose type says rank 1 whatever its shape.
    pub(crate) fn makes_unranked(self, shape: Shape) -> Tensor<1> {
        self.finish(None, shape)
    }

    /// Its result is written over `tensor`, or over a copy if anything else holds that.
    pub(crate) fn overwrites<const D: usize>(mut self, tensor: Tensor<D>) -> Tensor<D> {
        self.kernel.overwrites = true;
        let shape = tensor.shape();
        self.finish(Some(shadow(tensor)), shape)
    }

    fn finish<const D: usize>(self, overwritten: Option<Shadow>, shape: Shape) -> Tensor<D> {
        tensor(in_session(|session| {
            session.notice_drops();
            let mut inputs: Vec<_> = self.inputs.into_iter().map(|input| session.watch(input)).collect();
            inputs.extend(overwritten.map(|input| session.hand_in(input)));
            let output = session.log(Note::Kernel(self.kernel), inputs, Some(shape)).expect("it has a shape");
            session.watch(output.clone());
            output
        }))
    }
}

impl Session {
    fn log(&mut self, note: Note, inputs: Vec<TensorIr>, output: Option<Shape>) -> Option<Shadow> {
        let client = &self.anchor.client;
        let output = output.map(|shape| TensorIr::uninit(client.create_empty_handle(), shape, DType::F32));
        self.notes.push(note);
        client.register(OperationIr::Custom(CustomOpIr::new(CUSTOM_OP, &inputs, output.as_slice()))).pop()
    }

    /// Keeps a handle on `tensor`, and describes it for the log.
    fn watch(&mut self, tensor: Shadow) -> TensorIr {
        self.watched.entry(tensor.id()).or_insert_with(|| tensor.clone());
        tensor.into_ir()
    }

    /// Describes a handle that an op takes, so that the log shows whether it was the last.
    fn hand_in(&mut self, tensor: Shadow) -> TensorIr {
        self.watched.remove(&tensor.id());
        if tensor.can_mut() { tensor.into_ir() } else { self.watch(tensor) }
    }

    fn notice_drops(&mut self) {
        let dropped = self.watched.extract_if(.., |_, tensor| tensor.can_mut());
        let dropped: Vec<_> = dropped.map(|(_, tensor)| tensor.into_ir()).collect();
        if !dropped.is_empty() {
            self.log(Note::Dropped, dropped, None);
        }
    }
}

fn in_session<R>(work: impl FnOnce(&mut Session) -> R) -> R {
    SESSION.with_borrow_mut(|session| work(session.as_mut().expect("a tracer's device is used only while it traces")))
}

fn shadow<const D: usize>(tensor: Tensor<D>) -> Shadow {
    match node::plain(tensor).into_dispatch().kind {
        DispatchTensorKind::Capture(tensor) => tensor.float(),
        _ => panic!("a stage used a tensor that was not made on the batch's device"),
    }
}

fn tensor<const D: usize>(shadow: Shadow) -> Tensor<D> {
    Tensor::from_dispatch(<DispatchTensor as DispatchKindConversion<Capture>>::from_backend(BackendTensor::Float(
        shadow,
    )))
}

fn bytes(floats: usize) -> u64 {
    (floats as u64).saturating_mul(size_of::<f32>() as u64)
}
