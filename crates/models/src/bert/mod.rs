//! BERT and its relatives as sentence encoders, and the decoder that TSDAE trains them with.
//!
//! Devlin, Chang, Lee and Toutanova, "BERT" (2019); Wang, Reimers and Gurevych, "TSDAE" (2021). The sentences of a
//! batch lie end to end in one `[tokens, width]` matrix, so nothing is padded.
//!
//! ```
//! use lowburn_models::{Hardware, bert::{Config, Encoder}, weights::Source};
//!
//! let (source, cpu) = (Source::open("scratch:bert-tiny", |_| {})?, Hardware::cpu());
//! let encoder = Encoder::open(&source, Config::open(&source)?)?;
//! encoder.load(&source, 0, cpu.device())?;
//! let tokens = encoder.tokenizer().encode("A sentence.", 128);
//! assert_eq!(encoder.embed(&[&tokens.ids], cpu.device())?.len(), encoder.config().dimension());
//! # Ok::<(), lowburn_models::Error>(())
//! ```

mod config;
mod contrast;
mod decoder;
mod dense;
mod encoder;
mod export;
mod family;
mod layers;
mod modules;
mod neighbours;
mod pooling;
mod tokenizer;
mod transformer;

pub use config::Config;
pub use contrast::{Contrast, Group, PairLoss};
pub use decoder::{Example, Tsdae};
pub use encoder::Encoder;
pub use neighbours::Neighbours;
pub use pooling::Pooling;
pub use tokenizer::{Tokenizer, Tokens};
