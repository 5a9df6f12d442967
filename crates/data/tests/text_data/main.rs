//! The text reader, on files as people bring them.

mod encodings;
mod evaluation;
mod fuzz;
mod noise;
mod prediction;
mod prose;
mod real;
mod scratch;
mod shuffle;
mod tables;
