//! Models as lists of [stages](Stage) over named [parameters](Param), with the fused ops that they run on.
//!
//! Nothing here knows a budget, and a model is only its forward pass. A [`Tracer`] derives what each stage
//! [costs](Cost) for given shapes, and whoever runs the model decides what to keep and what to compute again.
//!
//! A model is made in two steps. Its constructor declares [`Params`] by name and shape, which takes no memory. Then
//! [`Params::initialise`], or the model's own `load`, gives them values on a device.
//!
//! ```
//! use lowburn_models::{Hardware, Params, Pass, burn::tensor::Tensor, ops::{self, Linear}};
//!
//! let mut params = Params::default();
//! let layer = Linear::new(&mut params, "fc", 4, 2);
//! let hardware = Hardware::cpu();
//! params.initialise(0, hardware.device());
//!
//! let output = layer.forward(Tensor::ones([3, 4], hardware.device()), Pass::Evaluate);
//! assert_eq!(ops::read(output)?.len(), 3 * 2);
//! # Ok::<(), lowburn_models::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `text` | BERT, its tokenizers and TSDAE |
//! | `hub` | Downloads by Hugging Face id in [`weights::Source`] |
//! | `wgpu`, `cuda` | That backend in [`Hardware::open`], and the GPU kernels |

mod device;
mod error;
mod params;
mod random;
mod stage;
mod store;
mod trace;
mod tuning;

#[cfg(feature = "text")]
pub mod bert;
pub mod occupancy;
#[doc(hidden)]
pub mod onnx;
pub mod ops;
#[cfg(feature = "probes")]
#[doc(hidden)]
pub mod probes;
pub mod resnet;
pub mod vision;
pub mod weights;

pub use burn;
pub use device::{DeviceChoice, Diagnosis, Hardware, Kernels, Limits, Package, Precision};
pub use error::{Error, Result};
pub use params::{Init, Param, Params};
pub use stage::{Bundle, Pass, Stage, Tape};
pub use trace::{Cost, Tracer};
pub use tuning::{Freeze, Tuning};

/// What `lowburn-train` needs to run stages under a plan. It is not part of the stable interface.
#[doc(hidden)]
pub mod execution {
    pub use crate::{
        device::{Cards, Connector},
        params::{Piece, Side},
        stage::{Parked, Parking, Peers, Sweep},
        store::{BLOCK, Shelf, Stowed, Tier},
        trace::{Meetings, Traced, assuming_away, first_uses, is_on as is_tracing},
    };
}

/// Where downloads and compiled kernels are kept: `LOWBURN_CACHE`, else `lowburn` in the user's cache folder.
#[cfg(any(feature = "hub", feature = "gpu"))]
fn cache_folder() -> std::path::PathBuf {
    let chosen = std::env::var_os("LOWBURN_CACHE").filter(|folder| !folder.is_empty());
    chosen.map_or_else(|| dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("lowburn"), Into::into)
}
