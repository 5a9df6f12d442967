//! Trains a model inside the memory you give it.
//!
//! Implement [`Task`], put the budget and the batch size in [`Settings`], and hand both to a [`Trainer`]. It makes a
//! [`Plan`] from shapes alone, refuses a job that cannot fit, and otherwise trains that batch size on all of the
//! data, with the same result at any budget. `examples/own_model.rs` shows it all in one page. For a model of stock
//! Burn layers, [`ModuleTask`] is the task.
//!
//! ```no_run
//! use lowburn_train::{Bytes, Result, Settings, Task, Trainer};
//!
//! fn train(task: &impl Task) -> Result<()> {
//!     let mut settings = Settings::default();
//!     settings.memory = Some(Bytes::gib(4));
//!     settings.batch_size = 128;
//!     let summary = Trainer::new(settings)?.train(task, "runs/mine".as_ref())?;
//!     println!("a peak of {}", summary.memory.peak_bytes);
//!     Ok(())
//! }
//! ```
//!
//! On the CPU the budget bounds the whole process, so the program must hand freed memory back to the system:
//!
//! ```
//! #[global_allocator]
//! static ALLOCATOR: lowburn_train::Allocator = lowburn_train::Allocator;
//! ```
//!
//! [`burn`], [`data`] and [`models`] are re-exported, so this is the only dependency that such a program needs.
//!
//! | Feature | Adds |
//! |---|---|
//! | `image`, `text`, `occupancy` (default) | That task, and the `lowburn` command line. The trainer needs none of them |
//! | `wgpu`, `cuda` | That backend |

mod console;
mod error;
mod module;
mod optimizer;
mod outlook;
mod plan;
mod progress;
mod run;
mod settings;
mod spill;
mod step;
mod system;
mod task;
mod team;
mod trainer;
mod training;

#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod tasks;

pub use burn;
pub use error::{Error, Result};
pub use lowburn_data::{self as data, Bytes};
pub use lowburn_models as models;
pub use module::{DataSet, Input, ModuleTask};
pub use plan::{Breakdown, Holdings, Plan};
pub use run::{Memory, Summary};
pub use settings::{OptimizerKind, Schedule, Settings};
pub use system::Allocator;
pub use task::{Batch, Inference, Outline, Samples, Scores, Task};
#[doc(hidden)]
pub use team::Portion;
pub use trainer::Trainer;
