//! The nuScenes reader, on generated streets that each test alters in its own way.

mod benchmarks;
mod downloads;
mod frames;
mod made_labels;
mod memory;
mod real;
mod results;
mod rigs;
mod splits;
mod street;
mod tables;
