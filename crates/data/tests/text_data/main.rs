//! The text reader, on files as people bring them.

mod archives;
mod encodings;
mod evaluation;
mod fuzz;
mod held_out;
mod json;
mod markup;
mod noise;
mod parquet_files;
mod prediction;
mod prose;
mod real;
mod scratch;
mod shuffle;
mod tables;
mod workbooks;
