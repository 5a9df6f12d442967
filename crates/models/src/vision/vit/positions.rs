//! Resizing a transformer's square of position embeddings, by the rule of the library that the model is from.

use super::{Layout, Network};
use crate::{
    Param, Result,
    ops::rows::{Link, Links},
    weights::WeightsFile,
};

impl Network {
    /// From each row of a table of positions for `side` patches along a side, to each token of this network.
    pub(super) fn position_links(&self, side: usize) -> Links {
        let (placed, prefix) = (self.design.placed_prefix(), self.design.prefix());
        let mut links = Links::lookup(0..placed);
        let along = |new: usize| (0..new).map(|place| taps(self.design.layout, place, side, new)).collect::<Vec<_>>();
        let [rows, columns] = self.sides.map(along);
        for (patch, (down, across)) in
            rows.iter().flat_map(|down| columns.iter().map(move |across| (down, across))).enumerate()
        {
            for (&(y, first), &(x, second)) in down.iter().flat_map(|y| across.iter().map(move |x| (y, x))) {
                links.0.push(Link { to: prefix + patch, from: placed + y * side + x, weight: (first * second) as f32 });
            }
        }
        links
    }

    /// The value for `param`, if that is the positions and `file` has them for another size of image.
    pub(crate) fn resized_positions(
        &self,
        file: &mut WeightsFile,
        name: &str,
        param: &Param,
    ) -> Result<Option<Vec<f32>>> {
        let (placed, width) = (self.design.placed_prefix(), self.design.width);
        let Some(&[1, rows, _]) = file.shape(name).filter(|_| param.name() == self.positions.name()) else {
            return Ok(None);
        };
        let side = rows.saturating_sub(placed).isqrt();
        if rows == param.shape()[0] || side == 0 || placed + side * side != rows || self.design.stored_side.is_some() {
            return Ok(None);
        }
        let (old, mut new) = (file.read(name, &[1, rows, width])?, vec![0.0; param.elements()]);
        let unplaced = self.design.prefix() - placed;
        for Link { to, from, weight } in self.position_links(side).0 {
            let sums = new[(to - unplaced) * width..][..width].iter_mut();
            sums.zip(&old[from * width..]).for_each(|(sum, old)| *sum += weight * old);
        }
        Ok(Some(new))
    }
}

/// The cells among `old` that cell `place` of `new` is made of, with their weights.
fn taps(layout: Layout, place: usize, old: usize, new: usize) -> Vec<(usize, f64)> {
    if old == new {
        return vec![(place, 1.0)];
    }
    let step = old as f64 / new as f64;
    let centre = (place as f64 + 0.5) * step - 0.5;
    if layout != Layout::Timm {
        // PyTorch's plain bicubic: four cells, of which those past an edge repeat it.
        let cells = (-1..3).map(|offset| centre.floor() + f64::from(offset));
        return cells.map(|cell| ((cell.max(0.0) as usize).min(old - 1), cubic(-0.75, cell - centre))).collect();
    }
    // With antialiasing: the kernel widens as the square shrinks, and is normalised over the cells that exist.
    let weights = (0..old).map(|cell| (cell, cubic(-0.5, (cell as f64 - centre) / step.max(1.0))));
    let weights: Vec<_> = weights.filter(|&(_, weight)| weight != 0.0).collect();
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    weights.into_iter().map(|(cell, weight)| (cell, weight / total)).collect()
}

/// Keys's cubic kernel, with its parameter `a`.
fn cubic(a: f64, distance: f64) -> f64 {
    match distance.abs() {
        t @ ..1.0 => ((a + 2.0) * t - (a + 3.0)) * t * t + 1.0,
        t @ ..2.0 => a * (((t - 5.0) * t + 8.0) * t - 4.0),
        _ => 0.0,
    }
}
