//! A Burn module without its tensors, and the ways to put lowburn's parameters in their place.
//!
//! Burn visits a module's tensors in a fixed order, so a tensor's place in that order names it.

use std::collections::HashMap;

use burn::{
    module::{Flag, Module, ModuleMapper, Param as BurnParam, ParamId},
    tensor::{Device, Tensor},
};
use lowburn_models::{Init, Param, Params, Pass};

/// What is known of a module's tensors and flags, each in the order of visiting.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) params: Params,
    slots: Vec<Slot>,
    /// The layer that each flag is in, and whether it is training.
    flags: Vec<(String, bool)>,
}

struct Slot {
    /// Tied tensors share one.
    param: Param,
    layer: String,
    /// Whether the forward pass can change it, as it does BatchNorm's statistics.
    is_running: bool,
}

impl Layout {
    /// Declares the tensors of `module`, and returns it with a [marker] for each.
    pub(super) fn declare<M: Module>(module: M) -> (Self, M) {
        let mut declaring = Declaring { layout: Self::default(), path: Vec::new(), seen: HashMap::new() };
        let skeleton = module.clone().map(&mut declaring);
        let mut layout = declaring.layout;
        // Clones of a module share its running state alone, so the original has markers there and nowhere else.
        let mut finding = FindingRunning { slots: layout.slots.iter_mut() };
        module.map(&mut finding);
        (layout, skeleton)
    }

    /// The layers whose running state changes in training.
    pub(super) fn live_layers(&self) -> impl Iterator<Item = &str> {
        let is_frozen = |layer: &str| self.flags.iter().any(|(owner, trains)| owner == layer && !trains);
        self.slots.iter().filter(move |slot| slot.is_running && !is_frozen(&slot.layer)).map(|slot| &*slot.layer)
    }

    /// `skeleton` with our parameters in it. Each is fetched when the forward pass first asks for it.
    pub(super) fn bind<M: Module>(&self, skeleton: M, pass: Pass, device: &Device) -> M {
        skeleton.map(&mut Binding { slots: self.slots.iter(), flags: self.flags.iter(), pass, device })
    }

    /// The running state that the forward pass of a [bound](Layout::bind) clone of `skeleton` has updated.
    pub(super) fn updates<M: Module>(&self, skeleton: M, device: &Device) -> Vec<(Param, Tensor<1>)> {
        let mut updates = Vec::new();
        if self.slots.iter().any(|slot| slot.is_running) {
            // An update waits until `valid` applies it. Where there is none, the marker stays.
            let marked = self.each(skeleton, |slot, _| slot.is_running.then(|| marker(&slot.param, device)));
            self.each(marked.valid(), |slot, value| {
                if slot.is_running && value.dims() == [slot.param.elements()] {
                    updates.push((slot.param.clone(), value));
                }
                None
            });
        }
        updates
    }

    /// Moves the values of `module`, which is on the CPU, into our parameters, one tensor at a time.
    pub(super) fn take_values<M: Module>(&self, module: M, mut set: impl FnMut(&Param, Tensor<1>)) {
        self.each(module, |slot, value| {
            let device = value.device();
            set(&slot.param, value);
            Some(marker(&slot.param, &device))
        });
    }

    /// `module` with the values of our parameters.
    pub(super) fn give_values<M: Module>(&self, module: M) -> M {
        self.each(module, |slot, _| Some(slot.param.value()))
    }

    /// Calls `change` with each tensor of `module`, flat. What it returns takes the tensor's place.
    fn each<M: Module>(&self, module: M, change: impl FnMut(&Slot, Tensor<1>) -> Option<Tensor<1>>) -> M {
        module.map(&mut Changing { slots: self.slots.iter(), change })
    }
}

/// A tiny flat tensor that cannot be mistaken for the value of `param`.
fn marker(param: &Param, device: &Device) -> Tensor<1> {
    Tensor::empty([if param.elements() == 1 { 2 } else { 1 }], device)
}

/// `flat` in the shape of `param`, or as a marker of its rank.
fn shaped<const D: usize>(flat: Tensor<1>, param: &Param) -> Tensor<D> {
    let [elements] = flat.dims();
    let length = |axis| if axis == 0 { elements } else { 1 };
    flat.reshape(std::array::from_fn::<_, D, _>(|axis| {
        if elements == param.elements() { param.shape()[axis] } else { length(axis) }
    }))
}

struct Declaring {
    layout: Layout,
    path: Vec<String>,
    seen: HashMap<ParamId, Param>,
}

impl Declaring {
    fn layer(&self) -> String {
        self.path[..self.path.len().saturating_sub(1)].join(".")
    }
}

impl ModuleMapper for Declaring {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, mut tensor: BurnParam<Tensor<D>>) -> BurnParam<Tensor<D>> {
        let (id, device) = (tensor.id, tensor.lazy_device());
        if !tensor.is_initialized() {
            // Loading a stand-in shows the shape that the layer will see, and draws no weights.
            let stand_in = Tensor::<D>::zeros([1; D], &device).expand(tensor.lazy_shape());
            tensor = tensor.transform_for_load(stand_in, id);
        }
        let (name, shape) = (self.path.join("."), tensor.lazy_shape().to_vec());
        let is_trained = tensor.train().val().is_require_grad();
        let declare = if is_trained { Params::weight } else { Params::state };
        let params = &mut self.layout.params;
        let param = self.seen.entry(id).or_insert_with(|| declare(params, name, &shape, Init::Constant(0.0))).clone();
        let marked = BurnParam::initialized(id, shaped(marker(&param, &device), &param));
        self.layout.slots.push(Slot { param, layer: self.layer(), is_running: false });
        marked
    }

    fn map_flag(&mut self, flag: BurnParam<Flag>) -> BurnParam<Flag> {
        self.layout.flags.push((self.layer(), flag.clone().train().is_enabled()));
        flag
    }
}

struct FindingRunning<'a> {
    slots: std::slice::IterMut<'a, Slot>,
}

impl ModuleMapper for FindingRunning<'_> {
    fn map_float<const D: usize>(&mut self, tensor: BurnParam<Tensor<D>>) -> BurnParam<Tensor<D>> {
        let slot = self.slots.next().expect(SAME_TENSORS);
        slot.is_running = tensor.lazy_shape().num_elements() != slot.param.elements();
        tensor
    }
}

struct Binding<'a> {
    slots: std::slice::Iter<'a, Slot>,
    flags: std::slice::Iter<'a, (String, bool)>,
    pass: Pass,
    device: &'a Device,
}

impl ModuleMapper for Binding<'_> {
    fn map_float<const D: usize>(&mut self, marker: BurnParam<Tensor<D>>) -> BurnParam<Tensor<D>> {
        let (param, pass) = (self.slots.next().expect(SAME_TENSORS).param.clone(), self.pass);
        let shape = param.shape().to_vec().into();
        BurnParam::uninitialized(marker.id, move |_, _| param.tensor(pass), self.device.clone(), false, shape)
    }

    fn map_flag(&mut self, flag: BurnParam<Flag>) -> BurnParam<Flag> {
        let &(_, trains) = self.flags.next().expect(SAME_TENSORS);
        flag.with_value(trains && self.pass.trains())
    }
}

struct Changing<'a, F> {
    slots: std::slice::Iter<'a, Slot>,
    change: F,
}

impl<F: FnMut(&Slot, Tensor<1>) -> Option<Tensor<1>>> ModuleMapper for Changing<'_, F> {
    fn map_float<const D: usize>(&mut self, tensor: BurnParam<Tensor<D>>) -> BurnParam<Tensor<D>> {
        let slot = self.slots.next().expect(SAME_TENSORS);
        tensor.map(|value| {
            let flat = value.clone().reshape([value.shape().num_elements()]);
            (self.change)(slot, flat).map_or(value, |changed| shaped(changed, &slot.param))
        })
    }
}

const SAME_TENSORS: &str = "the function that makes the module must make the same layers each time";
