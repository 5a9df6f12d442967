//! Tables that pair file names with labels: CSV and its kin, JSON, workbooks, Parquet, and lists of `path label` lines.

mod columns;
mod file;
mod file_column;
mod finder;
mod home;
mod inventory;
mod rows;
mod search;

pub(super) use file::{LabelFile, mentions_pictures};
pub(super) use rows::read;
pub(super) use search::Search;
