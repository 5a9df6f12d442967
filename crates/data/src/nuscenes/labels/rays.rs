//! Walks a line through the voxels that it crosses (Amanatides and Woo, 1987).

use glam::DVec3;

use crate::nuscenes::Grid;

/// Calls `visit` with each voxel between two points, which are in voxels and may lie outside the grid.
pub(super) fn walk(grid: &Grid, from: DVec3, to: DVec3, mut visit: impl FnMut(usize)) {
    let (along, extent) = (to - from, grid.extent());
    // The line is from + t * along. It is inside the grid for t in enter..leave.
    let (mut enter, mut leave) = (0.0f64, 1.0f64);
    for axis in 0..3 {
        if along[axis] != 0.0 {
            let (low, high) = (-from[axis] / along[axis], (extent[axis] - from[axis]) / along[axis]);
            (enter, leave) = (enter.max(low.min(high)), leave.min(low.max(high)));
        } else if !(0.0..extent[axis]).contains(&from[axis]) {
            return;
        }
    }
    if enter >= leave {
        return;
    }

    let cell = (from + along * enter).floor().clamp(DVec3::ZERO, extent - 1.0);
    let mut voxel = grid.index(cell.to_array().map(|value| value as usize));
    let strides = [grid.shape[1] * grid.shape[2], grid.shape[2], 1];
    let mut axes = [0, 1, 2].map(|axis| {
        let rising = along[axis] > 0.0;
        let wall = cell[axis] + f64::from(u8::from(rising));
        Axis {
            next: if along[axis] == 0.0 { f64::INFINITY } else { (wall - from[axis]) / along[axis] },
            period: along[axis].abs().recip(),
            stride: if rising { strides[axis].cast_signed() } else { -strides[axis].cast_signed() },
            room: if rising { extent[axis] - wall } else { wall } as usize,
        }
    });
    loop {
        visit(voxel);
        let flat = usize::from(axes[1].next < axes[0].next);
        let axis = &mut axes[if axes[2].next < axes[flat].next { 2 } else { flat }];
        if axis.next >= leave || axis.room == 0 {
            return;
        }
        voxel = voxel.wrapping_add_signed(axis.stride);
        axis.next += axis.period;
        axis.room -= 1;
    }
}

struct Axis {
    /// The t at which the line next crosses a wall, and the t from one wall to the next.
    next: f64,
    period: f64,
    stride: isize,
    /// Steps left inside the grid.
    room: usize,
}
