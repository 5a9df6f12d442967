//! Sums and maxima along one row, which the units of a cube share.

use cubecl::prelude::*;

use super::{Buffer, Grid};

/// The units of a cube that works on one row. Unit `i` takes columns `i`, `i + UNITS` and so on.
pub(crate) const UNITS: usize = 64;

/// A cube for each of `rows`.
pub(crate) fn grid(buffer: &Buffer, rows: usize) -> Grid {
    Grid::cubes(buffer, rows, UNITS as u32)
}

/// The sum of every unit's `value`, or with `largest` their maximum. All units of the cube must call it.
#[cube]
pub(crate) fn join(value: f32, #[comptime] largest: bool) -> f32 {
    let mut shared = Shared::<[f32]>::new_slice(UNITS);
    shared[UNIT_POS as usize] = value;
    sync_cube();
    let mut total = shared[0];
    for unit in 1..UNITS {
        total = if largest { total.max(shared[unit]) } else { total + shared[unit] };
    }
    sync_cube();
    total
}
