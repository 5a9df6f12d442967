//! The `lowburn` binary, as users run it. One test program holds all of it, since each would have to link Burn.

#[cfg(feature = "wgpu")]
mod gpu;
mod harness;
mod library;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod processes;
mod promises;
#[cfg(all(feature = "cuda", feature = "image", feature = "text", feature = "occupancy"))]
mod stand_in;

#[cfg(feature = "image")]
mod config;
#[cfg(feature = "text")]
mod formats;
#[cfg(feature = "text")]
mod hardship;
#[cfg(feature = "text")]
mod hub;
#[cfg(feature = "image")]
mod image;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod mishaps;
#[cfg(all(feature = "image", feature = "occupancy"))]
mod occupancy;
#[cfg(feature = "image")]
mod report;
#[cfg(feature = "image")]
mod runs;
#[cfg(feature = "text")]
mod shell;
#[cfg(all(feature = "image", feature = "text"))]
mod spill;
#[cfg(feature = "text")]
mod text;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod validation;

#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod evaluations;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod export;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod manual;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod precision;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod predictions;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod refusals;
#[cfg(all(feature = "image", feature = "text", feature = "occupancy"))]
mod warnings;

/// For the tests that call the trainer in this process.
#[global_allocator]
static ALLOCATOR: library::counting::Counting = library::counting::Counting;
