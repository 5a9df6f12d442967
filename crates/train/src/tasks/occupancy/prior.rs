//! Guesses that use no camera: each voxel is what it mostly is in some frames.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use lowburn_data::{
    Error as FileError,
    nuscenes::{Dataset, FREE, Labels},
};
use lowburn_models::weights::{self, Source};

use crate::Result;

/// Beside a model's weights.
const FILE: &str = "prior.json";
/// A majority does not change much with more frames than these.
const MOST_FRAMES: usize = 256;

/// For each voxel, the frames that score it as free and as occupied.
pub(super) struct Votes(pub(super) Vec<[u32; 2]>);

/// The guess that is fitted on the training frames: a bit for each voxel, set if it is occupied.
pub(super) struct Prior(Vec<u8>);

/// A tie is occupied, which scores higher.
fn is_occupied([free, occupied]: [u64; 2]) -> bool {
    occupied >= free
}

impl Votes {
    pub(super) fn new(voxels: usize) -> Self {
        Self(vec![[0; 2]; voxels])
    }

    pub(super) fn add(&mut self, labels: &Labels) {
        for ((votes, &class), &scored) in self.0.iter_mut().zip(&labels.classes).zip(&labels.mask) {
            votes[usize::from(class != FREE)] += u32::from(scored);
        }
    }

    /// The IoU of calling each voxel what most of these very frames call it.
    pub(super) fn blind_iou(&self) -> Option<f64> {
        self.iou(|voxel| is_occupied(self.0[voxel].map(u64::from)))
    }

    /// The IoU of giving all these frames the same `guess` of which voxels are occupied.
    fn iou(&self, guess: impl Fn(usize) -> bool) -> Option<f64> {
        let (mut both, mut either) = (0, 0);
        for (voxel, [free, occupied]) in self.0.iter().map(|votes| votes.map(u64::from)).enumerate() {
            both += if guess(voxel) { occupied } else { 0 };
            either += occupied + if guess(voxel) { free } else { 0 };
        }
        (either > 0).then(|| both as f64 / either as f64)
    }
}

impl Prior {
    /// A frame that cannot be read is left out here, and reported when its turn comes in training.
    pub(super) fn fit(training: &Dataset) -> Self {
        let mut votes = Votes::new(training.grid().voxels());
        training.some_labels(MOST_FRAMES).flatten().for_each(|labels| votes.add(&labels));
        Self::of(&votes, training.grid().shape[2])
    }

    /// A voxel that no frame scores is what most voxels at its height are.
    fn of(Votes(votes): &Votes, layers: usize) -> Self {
        let mut by_height = vec![[1, 0]; layers];
        for (voxel, &[free, occupied]) in votes.iter().enumerate() {
            let [all_free, all_occupied] = &mut by_height[voxel % layers];
            (*all_free, *all_occupied) = (*all_free + u64::from(free), *all_occupied + u64::from(occupied));
        }
        let mut bits = vec![0; votes.len().div_ceil(8)];
        for (voxel, own) in votes.iter().enumerate() {
            let counted = if *own == [0; 2] { by_height[voxel % layers] } else { own.map(u64::from) };
            bits[voxel / 8] |= u8::from(is_occupied(counted)) << (voxel % 8);
        }
        Self(bits)
    }

    pub(super) fn iou(&self, scored: &Votes) -> Option<f64> {
        scored.iou(|voxel| self.0[voxel / 8] >> (voxel % 8) & 1 == 1)
    }

    pub(super) fn save(&self, model: &Path) -> Result<()> {
        Ok(weights::save_json(&model.join(FILE), &serde_json::json!({ "occupied": BASE64.encode(&self.0) }))?)
    }

    /// That of a model on a grid of `voxels`. Models of release 0.1 have none.
    pub(super) fn open(model: &Source, voxels: usize) -> Result<Option<Self>> {
        let Some(json) = model.optional_json::<serde_json::Value>(FILE)? else { return Ok(None) };
        let bits = json["occupied"].as_str().and_then(|text| BASE64.decode(text).ok());
        let damaged =
            || FileError::invalid(model.name(), format!("its {FILE} is damaged"), "restore or remove that file");
        Ok(Some(Self(bits.filter(|bits| bits.len() == voxels.div_ceil(8)).ok_or_else(damaged)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prior_is_fitted_on_some_frames_and_scored_on_others() {
        // Three columns of two layers. The last column was never seen: low is mostly occupied, and high free.
        let prior = Prior::of(&Votes(vec![[0, 5], [4, 1], [3, 2], [2, 2], [0, 0], [0, 0]]), 2);
        assert_eq!(prior.0, [0b01_1001]);
        let scored = Votes(vec![[1, 3], [0, 2], [4, 0], [1, 1], [0, 4], [9, 0]]);
        assert_eq!((prior.iou(&scored), scored.blind_iou()), (Some(8.0 / 12.0), Some(10.0 / 12.0)));
    }
}
