//! Which parameters live in the slower tier, and what that takes on the device and in traffic.

use lowburn_data::Bytes;
use lowburn_models::{Param, Params, execution::BLOCK};
use serde::Serialize;

use super::Backend;

/// Smaller tensors are not worth a trip.
const SMALLEST: usize = 1 << 10;
const NONE: usize = usize::MAX;

/// The size, in elements, from which a weight's tensors are away. A weight is never away without its moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    /// For the weight itself and its gradient.
    pub(crate) weights: usize,
    pub(crate) moments: usize,
    /// Whether there is no slower tier, so that only frozen weights can be away: in the model's own file.
    pub(crate) only_frozen: bool,
}

/// Bytes of each kind, on the device or in the slower tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holdings {
    /// The model's parameters.
    pub weights: Bytes,
    /// Their gradients.
    pub gradients: Bytes,
    /// The optimizer's moments.
    pub optimizer: Bytes,
    /// Activations.
    pub activations: Bytes,
}

/// What a placement comes to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placed {
    pub(super) placement: Placement,
    /// Its activations are the room that loading, updating and saving take between steps.
    pub(super) on_device: Holdings,
    pub(super) away: Holdings,
    /// The frozen weights that each use reads from the model's file.
    pub(super) streamed: Bytes,
    /// The largest parameter on the device.
    pub(super) largest: Bytes,
    /// The largest block that is away. The host holds one while it is read ahead.
    pub(super) ahead: Bytes,
}

impl Placement {
    pub(crate) const ON_DEVICE: Self = Self { weights: NONE, moments: NONE, only_frozen: false };

    /// The choices for the weights: none away, the large embedding tables, or all that are worth it.
    pub(super) fn weight_limits(params: &Params) -> Vec<usize> {
        let count =
            |limit: &usize| params.iter().filter(|param| param.can_be_away() && param.elements() >= *limit).count();
        let mut limits = vec![NONE, BLOCK + 1, SMALLEST];
        limits.dedup_by_key(|limit| count(limit));
        limits
    }

    /// The placements whose weights are away from `weights` on, with more and more of the moments.
    pub(super) fn with_weights(weights: usize, params: &Params) -> Vec<Self> {
        let mut sizes: Vec<usize> = params.iter().filter(|param| param.is_weight()).map(Param::elements).collect();
        sizes.retain(|size| (SMALLEST..weights).contains(size));
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup();
        [weights].into_iter().chain(sizes).map(|moments| Self { weights, moments, only_frozen: false }).collect()
    }

    /// The choices without a slower tier.
    pub(super) fn of_frozen(params: &Params) -> Vec<Self> {
        let limits = Self::weight_limits(params).into_iter().take(if params.iter().any(Param::is_frozen) {
            usize::MAX
        } else {
            1
        });
        limits.map(|weights| Self { weights, only_frozen: weights != NONE, ..Self::ON_DEVICE }).collect()
    }

    pub(crate) fn holds_away(&self, param: &Param) -> bool {
        param.can_be_away() && param.elements() >= self.weights && (param.is_frozen() || !self.only_frozen)
    }

    /// `moments` is the optimizer's tensors for each weight, or `None` for forward passes alone.
    pub(super) fn apply(self, params: &Params, moments: Option<usize>, backend: &Backend) -> Placed {
        let mut placed = Placed {
            placement: self,
            on_device: Holdings::default(),
            away: Holdings::default(),
            streamed: Bytes(0),
            largest: Bytes(0),
            ahead: Bytes(0),
        };
        for param in params.iter() {
            let (bytes, footprint) = (bytes(param.elements()), backend.footprint(bytes(param.elements())));
            if param.is_frozen() && self.holds_away(param) {
                placed.streamed = placed.streamed + bytes;
                // A block, its stored form, and the same with an adapter merged in.
                placed.on_device.activations = placed.on_device.activations.max(block(param) * 3);
                continue;
            }
            let (holdings, size) = match self.holds_away(param) {
                true => (&mut placed.away, bytes),
                false => (&mut placed.on_device, footprint),
            };
            let changes = param.is_weight() || param.is_state();
            holdings.weights = holdings.weights + size;
            holdings.gradients = holdings.gradients + size * usize::from(moments.is_some() && changes);
            let moments = moments.filter(|_| param.is_weight());
            match param.elements() >= self.moments {
                true => placed.away.optimizer = placed.away.optimizer + bytes * moments.unwrap_or(0),
                false => placed.on_device.optimizer = placed.on_device.optimizer + footprint * moments.unwrap_or(0),
            }
            placed.on_device.activations = placed.on_device.activations.max(self.visiting(param, moments));
            if self.holds_away(param) || (moments.is_some() && param.elements() >= self.moments) {
                placed.ahead = placed.ahead.max(block(param));
            }
            placed.largest = placed.largest.max(if self.holds_away(param) { Bytes(0) } else { bytes });
        }
        placed
    }

    /// What is on the device for a moment while `param` is loaded, updated or saved.
    fn visiting(&self, param: &Param, moments: Option<usize>) -> Bytes {
        let block = block(param);
        match (self.holds_away(param), moments) {
            // A moving average, the weight and their two shares; or a frozen weight with its adapter merged in.
            (true, _) if !param.is_weight() => block * 4,
            (false, _) if !param.is_weight() && !param.is_state() => bytes(param.elements()) * 3,
            (true, moments) => block * (2 + moments.unwrap_or(0)),
            // Moments of several blocks are put together one block at a time.
            (false, Some(moments)) if param.elements() >= self.moments => bytes(param.elements()) * moments + block,
            (false, _) => Bytes(0),
        }
    }
}

impl Placed {
    /// The bytes that the gradient's norm and the update read from the slower tier, and those that they write.
    pub(super) fn update_traffic(&self) -> [u64; 2] {
        let Holdings { weights, gradients, optimizer, .. } = self.away;
        let is_trained = usize::from(gradients.0 > 0);
        [weights * is_trained + gradients * 2 + optimizer, weights * is_trained + optimizer].map(|bytes| bytes.0)
    }
}

impl Holdings {
    pub(crate) fn lines(&self) -> [(&'static str, Bytes); 4] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimizer", self.optimizer),
            ("activations", self.activations),
        ]
    }

    pub(crate) fn total(&self) -> Bytes {
        self.lines().into_iter().map(|(_, bytes)| bytes).sum()
    }
}

/// The largest block that `param` is cut into.
fn block(param: &Param) -> Bytes {
    bytes(param.elements().min(BLOCK.max(param.shape().iter().skip(1).product())))
}

pub(super) fn bytes(elements: usize) -> Bytes {
    Bytes(size_of::<f32>() as u64) * elements
}
