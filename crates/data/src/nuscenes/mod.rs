//! Driving data in nuScenes' format: camera images in, a grid of semantic voxels as the label.
//!
//! [`Dataset::open`] indexes the JSON tables once, checks which key frames have their files, and picks the best labels
//! at hand. [`Scores`] and the writers deal with what a model predicts for those frames.

mod augment;
mod camera;
mod catalog;
mod classes;
mod dataset;
mod export;
mod figure;
mod files;
mod frame;
mod geometry;
mod grid;
mod index;
mod labels;
mod layout;
mod made_labels;
mod options;
mod picture;
mod point_format;
mod ray_scores;
mod roster;
mod scan;
mod scores;
mod splits;
mod street;
mod survey;

pub use camera::Camera;
pub use classes::{CLASS_NAMES, FREE};
pub use dataset::Dataset;
pub use export::{write_npz, write_ply};
pub use figure::figure;
pub use frame::{Frame, MAX_FRAME_POINTS, Object};
pub use grid::{Grid, Origin};
pub use labels::{LabelSource, Labels};
pub use options::Options;
pub use picture::picture;
pub use ray_scores::RayScores;
pub use scores::Scores;
pub use street::generate;
