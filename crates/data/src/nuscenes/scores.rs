//! Intersection over union, by the benchmarks' rules: voxels are counted over all frames before any ratio is taken.

use serde::{Deserialize, Serialize};

use super::{CLASS_NAMES, FREE, LabelSource, Labels};

const CLASSES: usize = CLASS_NAMES.len();

/// Compares predictions with labels, over the voxels in [`Labels::mask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scores {
    /// Voxels by label, then by prediction.
    confusion: [[u64; CLASSES]; CLASSES],
    /// SurroundOcc does not score class 0.
    first_class: usize,
}

impl Scores {
    /// Empty scores, under the rules of `source`. Made labels follow Occ3D's.
    pub fn new(source: LabelSource) -> Self {
        Self { confusion: [[0; CLASSES]; CLASSES], first_class: usize::from(source == LabelSource::SurroundOcc) }
    }

    /// Counts one frame. `prediction` has a class id for each voxel.
    ///
    /// # Panics
    /// If the lengths differ, or a class id is over 17.
    pub fn add(&mut self, labels: &Labels, prediction: &[u8]) {
        assert_eq!([labels.classes.len(), labels.mask.len()], [prediction.len(); 2], "the grids differ");
        for ((&label, &scored), &predicted) in labels.classes.iter().zip(&labels.mask).zip(prediction) {
            self.confusion[usize::from(label)][usize::from(predicted)] += u64::from(scored);
        }
    }

    /// Counts the frames that `other` has counted.
    pub fn merge(&mut self, other: &Self) {
        let counts = self.confusion.as_flattened_mut().iter_mut().zip(other.confusion.as_flattened());
        counts.for_each(|(count, more)| *count += more);
    }

    /// The IoU of occupied space, whatever its class. `None` if neither labels nor predictions have any.
    pub fn iou(&self) -> Option<f64> {
        self.overlap(|class| class != usize::from(FREE))
    }

    /// The mean of [`Scores::per_class`]. `None` if that is empty.
    pub fn miou(&self) -> Option<f64> {
        let classes = self.per_class();
        (!classes.is_empty()).then(|| classes.iter().map(|(_, iou)| iou).sum::<f64>() / classes.len() as f64)
    }

    /// The name and IoU of each scored class that occurs in the labels or the predictions. Free space is not one.
    pub fn per_class(&self) -> Vec<(&'static str, f64)> {
        let score = |class: usize| Some((CLASS_NAMES[class], self.overlap(|other| other == class)?));
        (self.first_class..usize::from(FREE)).filter_map(score).collect()
    }

    fn overlap(&self, is_in: impl Fn(usize) -> bool) -> Option<f64> {
        let (mut both, mut either) = (0, 0);
        for (label, row) in self.confusion.iter().enumerate() {
            for (predicted, count) in row.iter().enumerate() {
                both += count * u64::from(is_in(label) && is_in(predicted));
                either += count * u64::from(is_in(label) || is_in(predicted));
            }
        }
        (either > 0).then(|| both as f64 / either as f64)
    }
}
