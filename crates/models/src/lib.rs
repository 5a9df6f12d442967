//! Models as lists of [stages](Stage) over named [parameters](Param), with the fused ops that they run on.
//!
//! Nothing here knows a budget. A model says what each stage [costs](Cost) for given shapes, and whoever runs it
//! decides what to keep and what to compute again.

mod device;
mod error;
mod params;
mod random;
mod stage;

pub mod ops;
pub mod resnet;
pub mod weights;

pub use burn;
pub use device::{DeviceChoice, Hardware, Kernels};
pub use error::{Error, Result};
pub use params::{Init, Param, Params};
pub use stage::{Bundle, Cost, Pass, Stage, Tape};

/// Where downloads and tuning results are kept: `LOWBURN_CACHE`, else `lowburn` in the user's cache folder.
#[cfg(feature = "hub")]
fn cache_folder() -> std::path::PathBuf {
    let chosen = std::env::var_os("LOWBURN_CACHE").filter(|folder| !folder.is_empty());
    chosen.map_or_else(|| dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("lowburn"), Into::into)
}
