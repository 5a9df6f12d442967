//! Sentences from text files, archives and tables of any size.
//!
//! [`Corpus::open`] reads the files once and keeps their sentences in the cache, in small compressed blocks. Streams
//! then shuffle those blocks in a fixed amount of memory.
//!
//! ```no_run
//! use lowburn_data::{Key, text::{Corpus, CorpusOptions, delete_words}};
//!
//! let corpus = Corpus::open(&["novels".into()], &CorpusOptions::default())?;
//! let epoch = Key::new(7).at(0);
//! for sentence in corpus.stream(Some(epoch.named("order")), 0) {
//!     let sentence = sentence?;
//!     println!("{}", delete_words(&sentence.text, 0.6, epoch.named("noise").at(sentence.id)));
//! }
//! # Ok::<(), lowburn_data::Error>(())
//! ```

mod archive;
mod benchmark;
mod boundary;
mod columns;
mod corpus;
mod crops;
mod files;
mod generate;
mod index;
mod input;
mod lines;
mod markup;
mod matches;
mod noise;
mod notes;
mod options;
mod pass;
mod places;
mod roles;
mod roster;
mod selection;
mod splitter;
mod spool;
mod stream;
mod style;
mod words;

pub use benchmark::{Benchmark, Labelled, Pair, Rows};
pub use corpus::Corpus;
pub use generate::generate;
pub use lines::{Lines, lines, lines_memory};
pub use matches::Match;
pub use noise::delete_words;
pub use options::{CorpusOptions, Split};
pub use stream::Sentence;

pub use crate::EmbeddingWriter;

/// The most bytes in a sentence, some 3,000 words. The rest of a longer one is dropped.
pub const SENTENCE_LIMIT: usize = 16 << 10;
