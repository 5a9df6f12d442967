//! Sums and maxima along one row, which the units of a cube share.

use cubecl::prelude::*;

use super::{Buffer, Grid};

/// The units of a cube that works on one row. Unit `i` takes columns `i`, `i + UNITS` and so on.
pub(crate) const UNITS: usize = FAN * FAN;
/// Their values are joined in two rounds of this many.
const FAN: usize = 8;

/// A cube for each of `rows`.
pub(crate) fn grid(buffer: &Buffer, rows: usize) -> Grid {
    Grid::cubes(buffer, rows, UNITS as u32)
}

/// The sum of every unit's `value`, or with `largest` their maximum. All units of the cube must call it.
#[cube]
pub(crate) fn join(value: f32, #[comptime] largest: bool) -> f32 {
    let mut values = Shared::<[f32]>::new_slice(UNITS);
    let mut partial = Shared::<[f32]>::new_slice(FAN);
    let unit = UNIT_POS as usize;
    values[unit] = value;
    sync_cube();
    if unit < FAN {
        partial[unit] = gather(&values, unit, FAN, largest);
    }
    sync_cube();
    gather(&partial, 0usize, 1usize, largest)
}

/// Joins [`FAN`] of `values`, `step` apart.
#[cube]
fn gather(values: &Shared<[f32]>, first: usize, #[comptime] step: usize, #[comptime] largest: bool) -> f32 {
    let mut total = values[first];
    for index in 1..FAN {
        let next = values[first + index * step];
        total = if largest { total.max(next) } else { total + next };
    }
    total
}
