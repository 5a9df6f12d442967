//! `cargo xtask gpu-check`.

use crate::Result;

pub(crate) fn run(_arguments: &[String]) -> Result {
    Err("this build cannot pack the GPU check".into())
}
