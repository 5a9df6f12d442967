//! Walks a line through the voxels that it crosses (Amanatides and Woo, 1987).

use glam::DVec3;

use crate::nuscenes::Grid;

/// Calls `visit` with each voxel between two points, which are in voxels and may lie outside the grid.
pub(in crate::nuscenes) fn walk(grid: &Grid, from: DVec3, to: DVec3, mut visit: impl FnMut(usize)) {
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
    let mut voxel = grid.index([cell.x as usize, cell.y as usize, cell.z as usize]);
    let start = |axis: usize, stride: usize| {
        let rising = along[axis] > 0.0;
        let wall = cell[axis] + f64::from(u8::from(rising));
        Axis {
            next: if along[axis] == 0.0 { f64::INFINITY } else { (wall - from[axis]) / along[axis] },
            period: along[axis].abs().recip(),
            stride: if rising { stride.cast_signed() } else { -stride.cast_signed() },
            room: if rising { extent[axis] - wall } else { wall } as usize,
        }
    };
    let (mut x, mut y, mut z) = (start(0, grid.shape[1] * grid.shape[2]), start(1, grid.shape[2]), start(2, 1));
    loop {
        visit(voxel);
        let step = match (x.next <= y.next, z.next < x.next && z.next < y.next) {
            (_, true) => z.cross(leave),
            (true, _) => x.cross(leave),
            (false, _) => y.cross(leave),
        };
        let Some(step) = step else { return };
        voxel = voxel.wrapping_add_signed(step);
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

impl Axis {
    /// The change in the voxel's number across the next wall, unless the line or the grid ends before it.
    #[inline]
    fn cross(&mut self, leave: f64) -> Option<isize> {
        self.room = self.room.checked_sub(1).filter(|_| self.next < leave)?;
        self.next += self.period;
        Some(self.stride)
    }
}
