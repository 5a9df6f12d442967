//! Trains a model inside the memory you give it.
//!
//! Implement [`Task`], put the budget and the batch size in [`Settings`], and hand both to a [`Trainer`]. It makes a
//! [`Plan`] from shapes alone, refuses a job that cannot fit, and otherwise trains that batch size on all of the
//! data, with the same result at any budget. `examples/own_model.rs` shows it all.
//!
//! On the CPU the budget bounds the whole process, so the program must hand freed memory back to the system:
//!
//! ```
//! #[global_allocator]
//! static ALLOCATOR: lowburn_train::Allocator = lowburn_train::Allocator;
//! ```

mod console;
mod error;
mod optimizer;
mod plan;
mod run;
mod settings;
mod step;
mod system;
mod task;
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
pub use plan::{Breakdown, Plan};
pub use run::{Memory, Summary};
pub use settings::{OptimizerKind, Schedule, Settings};
pub use system::Allocator;
pub use task::{Batch, Inference, Outline, Samples, Scores, Task};
pub use trainer::Trainer;
