//! Replays a trace's log over a set of live buffers, and reads each stage's cost off it.

use std::collections::{BTreeSet, HashMap};

use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};

use super::{
    Cost, Meetings, Traced,
    burn_ops::{self, Effect, Layout},
    log::{Kernel, Log, Note},
};
use crate::Kernels;

/// The cost of each stage of `log`, which have `names`.
pub(super) fn costs(log: &Log, names: Vec<String>, kernels: Kernels) -> Vec<Cost> {
    let memory = Memory { kernels, buffers: Vec::new(), tensors: HashMap::new(), live: 0, peak: 0, phase: None };
    let mut replay = Replay { memory, stages: Vec::new(), start: 0, throughout: 0 };
    for (operation, note) in log.entries() {
        match note {
            Some(note) => replay.follow_note(note, operation),
            None => replay.follow_burn(operation),
        }
        replay.memory.release_consumed(operation);
    }
    let throughout = replay.throughout;
    replay.stages.into_iter().zip(names).map(|(stage, name)| stage.into_cost(name, throughout)).collect()
}

/// One pass of one stage.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Phase {
    stage: usize,
    is_forward: bool,
}

struct Replay {
    memory: Memory,
    stages: Vec<Measured>,
    /// The live bytes when the phase began.
    start: u64,
    /// The tensors that were made with the stages, and last as long as they do.
    throughout: u64,
}

/// What one stage was seen to do, in bytes.
#[derive(Default)]
struct Measured {
    /// The output or its gradient, whichever is larger.
    output: u64,
    gradient: u64,
    saved: u64,
    /// How far each pass rose above its start.
    forward_rise: u64,
    backward_rise: u64,
    largest: u64,
    work: f64,
    /// The buffers that its output lies in.
    outputs: BTreeSet<usize>,
    /// The buffers of its own that wait at its meetings.
    waiting: BTreeSet<usize>,
    traced: Traced,
}

impl Measured {
    fn into_cost(self, name: String, throughout: u64) -> Cost {
        Cost {
            name,
            output: self.output,
            saved: self.saved,
            forward: self.forward_rise.saturating_sub(self.output + self.saved) + throughout,
            backward: (self.gradient + self.backward_rise).saturating_sub(self.output) + throughout,
            largest: self.largest,
            work: self.work,
            traced: Some(self.traced),
        }
    }
}

impl Replay {
    fn follow_note(&mut self, note: Note, operation: &OperationIr) {
        match note {
            Note::Kernel(kernel) => self.follow_kernel(kernel, operation),
            Note::Resident => operation.outputs().for_each(|output| self.memory.add(output, Vec::new(), Layout::Dense)),
            Note::Dropped => {}
            Note::Traffic { read, written } => self.measure(|stage| {
                stage.traced.read += read;
                stage.traced.written += written;
            }),
            Note::Meeting { rows, is_whole } => self.follow_meeting(rows, is_whole, operation),
            Note::Forward => {
                if self.stages.is_empty() {
                    self.throughout = self.memory.live;
                }
                self.begin(Phase { stage: self.stages.len(), is_forward: true });
                self.stages.push(Measured::default());
            }
            Note::Output => {
                let (output, rise) = (self.memory.bundle_bytes(operation), self.rise());
                let outputs = self.memory.buffers_of(operation);
                self.measure(|stage| (stage.output, stage.outputs, stage.forward_rise) = (output, outputs, rise));
            }
            Note::Backward => self.begin_backward(operation),
            Note::Done => {
                let rise = self.rise();
                self.measure(|stage| stage.backward_rise = rise);
            }
        }
        self.memory.watch(operation);
        if matches!(note, Note::Done) {
            self.memory.release_forgotten();
        }
    }

    fn follow_kernel(&mut self, kernel: Kernel, operation: &OperationIr) {
        let inputs: Vec<_> = operation.inputs().collect();
        let (read, overwritten) = inputs.split_at(inputs.len() - usize::from(kernel.overwrites));
        let is_copied = |layout| layout == Layout::Repeated || (layout == Layout::Strided && !kernel.reads_views);
        let copies = self.memory.copies(read.iter().copied(), is_copied);
        for output in operation.outputs() {
            match overwritten.first().and_then(|input| self.memory.own_buffers(input)) {
                Some(buffers) => self.memory.add(output, buffers, Layout::Dense),
                None => self.allocate(output, Vec::new(), Layout::Dense),
            }
        }
        self.memory.borrow(copies + kernel.scratch);
        self.count_work(kernel.work);
    }

    fn follow_burn(&mut self, operation: &OperationIr) {
        let first = operation.inputs().next().and_then(|input| self.memory.tensors.get(&input.id));
        let (shared, layout) = first.map_or((Vec::new(), Layout::Dense), |first| (first.buffers.clone(), first.layout));
        let effect = burn_ops::effect(operation, layout, self.memory.kernels);
        for output in operation.outputs() {
            match effect {
                Effect::View(layout) => self.memory.add(output, shared.clone(), layout),
                Effect::ViewOrCopy(layout) => self.allocate(output, shared.clone(), layout),
                Effect::Makes { .. } => self.allocate(output, Vec::new(), Layout::Dense),
            }
        }
        if let Effect::Makes { scratch } = effect {
            self.memory.borrow(scratch + self.memory.copies(operation.inputs(), |layout| layout != Layout::Dense));
        }
        self.count_work(burn_ops::work(operation));
        let uploaded = burn_ops::uploaded(operation, self.memory.kernels);
        self.measure(|stage| {
            stage.traced.draws |= burn_ops::draws(operation);
            stage.traced.uploaded += uploaded;
        });
    }

    fn follow_meeting(&mut self, rows: u64, is_whole: bool, bundle: &OperationIr) {
        let Some(phase) = self.memory.phase else { return };
        let (memory, stage) = (&self.memory, &mut self.stages[phase.stage]);
        stage
            .waiting
            .extend(memory.buffers_of(bundle).into_iter().filter(|&at| memory.buffers[at].born == Some(phase)));
        let before = stage.traced.meetings.unwrap_or_default();
        stage.traced.meetings = Some(Meetings {
            waiting: stage.waiting.iter().map(|&at| memory.buffers[at].bytes).sum(),
            widest: before.widest.max(memory.bundle_bytes(bundle)),
            rows: before.rows.max(rows),
            is_whole: before.is_whole || is_whole,
        });
    }

    fn begin_backward(&mut self, gradients: &OperationIr) {
        let Some(Phase { stage, is_forward }) = self.memory.phase else { return };
        let stage = if is_forward { stage } else { stage - 1 };
        self.begin(Phase { stage, is_forward: false });
        let is_saved = |buffer: &&Buffer| buffer.holders > 0 && buffer.born == Some(Phase { stage, is_forward: true });
        let saved = self.memory.buffers.iter().filter(is_saved).map(|buffer| buffer.bytes).sum();
        let gradient = self.memory.distinct_bytes(gradients);
        let inputs = self.stages[..stage].last().into_iter().flat_map(|before| &before.outputs);
        let gone = inputs.map(|&at| &self.memory.buffers[at]).filter(|buffer| buffer.holders == 0);
        let released = gone.map(|buffer| buffer.bytes).sum();
        self.measure(|stage| {
            (stage.saved, stage.gradient, stage.output) = (saved, gradient, stage.output.max(gradient));
            stage.traced.released = released;
        });
    }

    fn begin(&mut self, phase: Phase) {
        self.memory.phase = Some(phase);
        self.memory.peak = self.memory.live;
        self.start = self.memory.live;
    }

    fn rise(&self) -> u64 {
        self.memory.peak - self.start
    }

    /// Gives `tensor` a new buffer, beside those that it `shares`.
    fn allocate(&mut self, tensor: &TensorIr, mut shares: Vec<usize>, layout: Layout) {
        let bytes = burn_ops::bytes(tensor, self.memory.kernels);
        shares.push(self.memory.new_buffer(bytes));
        self.memory.add(tensor, shares, layout);
        self.measure(|stage| stage.largest = stage.largest.max(bytes));
    }

    fn count_work(&mut self, work: f64) {
        if self.memory.phase.is_some_and(|phase| phase.is_forward) {
            self.measure(|stage| stage.work += work);
        }
    }

    /// Changes the figures of the stage that is running, if one is.
    fn measure(&mut self, change: impl FnOnce(&mut Measured)) {
        if let Some(phase) = self.memory.phase {
            change(&mut self.stages[phase.stage]);
        }
    }
}

struct Buffer {
    bytes: u64,
    /// The live tensors that lie in it.
    holders: usize,
    born: Option<Phase>,
}

struct Live {
    /// None for a parameter.
    buffers: Vec<usize>,
    layout: Layout,
    born: Option<Phase>,
    /// Whether the log will say when it is dropped.
    is_watched: bool,
}

struct Memory {
    kernels: Kernels,
    buffers: Vec<Buffer>,
    tensors: HashMap<TensorId, Live>,
    /// In bytes, now and at most in this phase.
    live: u64,
    peak: u64,
    phase: Option<Phase>,
}

impl Memory {
    fn new_buffer(&mut self, bytes: u64) -> usize {
        self.live = self.live.saturating_add(bytes);
        self.peak = self.peak.max(self.live);
        self.buffers.push(Buffer { bytes, holders: 0, born: self.phase });
        self.buffers.len() - 1
    }

    fn add(&mut self, tensor: &TensorIr, buffers: Vec<usize>, layout: Layout) {
        buffers.iter().for_each(|&at| self.buffers[at].holders += 1);
        self.tensors.insert(tensor.id, Live { buffers, layout, born: self.phase, is_watched: false });
    }

    /// Takes `bytes` for a moment.
    fn borrow(&mut self, bytes: u64) {
        self.peak = self.peak.max(self.live.saturating_add(bytes));
    }

    fn watch(&mut self, operation: &OperationIr) {
        for tensor in operation.inputs().chain(operation.outputs()) {
            self.tensors.entry(tensor.id).and_modify(|tensor| tensor.is_watched = true);
        }
    }

    fn release_consumed(&mut self, operation: &OperationIr) {
        operation
            .inputs()
            .filter(|input| input.status == TensorStatus::ReadWrite)
            .for_each(|input| self.release(input.id));
    }

    /// At the end of a backward pass: the stage's tensors that were dropped without a word, at some time before.
    fn release_forgotten(&mut self) {
        let stage = |phase: Option<Phase>| phase.map(|phase| phase.stage);
        let is_forgotten = |tensor: &Live| !tensor.is_watched && stage(tensor.born) == stage(self.phase);
        let forgotten: Vec<_> =
            self.tensors.iter().filter(|(_, tensor)| is_forgotten(tensor)).map(|(id, _)| *id).collect();
        forgotten.into_iter().for_each(|id| self.release(id));
    }

    fn release(&mut self, id: TensorId) {
        for at in self.tensors.remove(&id).map(|tensor| tensor.buffers).unwrap_or_default() {
            self.buffers[at].holders -= 1;
            if self.buffers[at].holders == 0 {
                self.live = self.live.saturating_sub(self.buffers[at].bytes);
            }
        }
    }

    /// The buffers of `tensor`, if it is dense, this is its last handle, and no other tensor lies in them.
    fn own_buffers(&self, tensor: &TensorIr) -> Option<Vec<usize>> {
        let live = self.tensors.get(&tensor.id).filter(|_| tensor.status == TensorStatus::ReadWrite)?;
        let is_alone = live.buffers.iter().all(|&at| self.buffers[at].holders == 1);
        (is_alone && live.layout == Layout::Dense).then(|| live.buffers.clone())
    }

    /// The bytes of dense copies of those of `tensors` whose layout `is_copied`.
    fn copies<'a>(&self, tensors: impl Iterator<Item = &'a TensorIr>, is_copied: impl Fn(Layout) -> bool) -> u64 {
        let copied = tensors.filter(|tensor| self.tensors.get(&tensor.id).is_some_and(|live| is_copied(live.layout)));
        copied.map(|tensor| burn_ops::bytes(tensor, self.kernels)).sum()
    }

    fn buffers_of(&self, bundle: &OperationIr) -> BTreeSet<usize> {
        let tensors = bundle.inputs().filter_map(|tensor| self.tensors.get(&tensor.id));
        tensors.flat_map(|tensor| tensor.buffers.iter().copied()).collect()
    }

    fn distinct_bytes(&self, bundle: &OperationIr) -> u64 {
        self.buffers_of(bundle).into_iter().map(|at| self.buffers[at].bytes).sum()
    }

    /// What a bundle holds, or what a dense copy of it would if that is more.
    fn bundle_bytes(&self, bundle: &OperationIr) -> u64 {
        let dense = bundle.inputs().map(|tensor| burn_ops::bytes(tensor, self.kernels)).sum();
        self.distinct_bytes(bundle).max(dense)
    }
}
