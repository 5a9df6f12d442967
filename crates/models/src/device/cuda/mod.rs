//! An NVIDIA card through its driver, with kernels compiled at run time by NVRTC.
//!
//! CubeCL and cudarc panic on a missing library, so everything that they need is looked for here first.

mod card;
mod hosted;
mod stock;

use std::sync::Mutex;

use card::Card;
pub(super) use card::{count, identity};

use super::{
    Missing,
    gpu::{self, Gpu},
};

/// Opens the card with this index.
pub(super) fn open(index: usize) -> Result<&'static Gpu, Missing> {
    static OPENED: Mutex<Vec<(usize, Result<&Gpu, Missing>)>> = Mutex::new(Vec::new());
    let mut opened = gpu::lock(&OPENED);
    if let Some((_, earlier)) = opened.iter().find(|(known, _)| *known == index) {
        return earlier.clone();
    }
    let gpu = start(index);
    opened.push((index, gpu.clone()));
    gpu
}

fn start(index: usize) -> Result<&'static Gpu, Missing> {
    let card = Card::find(index)?;
    gpu::configure();
    hosted::start(&card)?.or_else(|advice| stock::start(card, advice))
}
