//! Pictures and image data sets, from files as people have them to transformed samples.

mod archives;
mod decoding;
mod folders;
mod heap;
mod held_out;
mod label_columns;
mod label_files;
mod label_paths;
mod layouts;
mod memory;
mod real_data;
mod scene;
mod shards;
mod streams;
mod values;
