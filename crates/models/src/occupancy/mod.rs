//! Semantic occupancy from cameras, as a set of 3D Gaussians.
//!
//! Huang, Zheng, Zhang, Zhou and Lu, "GaussianFormer: Scene as Gaussians for Vision-Based 3D Semantic Occupancy
//! Prediction" (2024). Here the Gaussians start on a lattice, four to a column, and are told from the start where they
//! lie against ranges that are predicted for each pixel. LiDAR teaches those ranges; prediction uses the cameras alone.

mod backbone;
mod block;
mod config;
mod decoder;
mod frame;
mod lattice;
mod layers;
mod lift;
mod network;
mod pyramid;
mod ranges;

pub use config::{Config, Grid};
pub use decoder::{Decoder, Gaussians};
pub use frame::{Camera, Frame};
pub use network::{Network, Prediction};
