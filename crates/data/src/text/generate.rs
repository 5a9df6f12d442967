//! A made-up corpus, for trying things out with no data at hand.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use crate::{Error, Key, Result, Rng};

/// Words that go together, so that the rest of a sentence can be guessed from a part of it.
struct Topic {
    people: [&'static str; 4],
    verbs: [&'static str; 4],
    things: [&'static str; 4],
    places: [&'static str; 2],
}

const TOPICS: [Topic; 4] = [
    Topic {
        people: ["cook", "baker", "waiter", "guest"],
        verbs: ["tastes", "warms", "serves", "slices"],
        things: ["bread", "cake", "fish", "cheese"],
        places: ["in the kitchen", "at the table"],
    },
    Topic {
        people: ["sailor", "captain", "diver", "pilot"],
        verbs: ["ties", "lifts", "mends", "drops"],
        things: ["rope", "sail", "net", "anchor"],
        places: ["on the boat", "near the shore"],
    },
    Topic {
        people: ["teacher", "student", "poet", "clerk"],
        verbs: ["reads", "writes", "copies", "signs"],
        things: ["letter", "book", "story", "note"],
        places: ["in the library", "at the desk"],
    },
    Topic {
        people: ["farmer", "gardener", "child", "neighbour"],
        verbs: ["plants", "waters", "cuts", "picks"],
        things: ["rose", "tree", "bean", "vine"],
        places: ["in the field", "behind the house"],
    },
];
const MOODS: [&str; 4] = ["young", "tired", "careful", "happy"];
const SIZES: [&str; 4] = ["small", "large", "new", "last"];
const TIMES: [&str; 4] = ["every morning", "at night", "before noon", "on most days"];

/// Writes `sentences` lines of simple English to `path`, the same ones for the same `seed`.
pub fn generate(path: &Path, sentences: usize, seed: u64) -> Result<()> {
    let key = Key::new(seed).named("generated text");
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        (0..sentences as u64).try_for_each(|number| writeln!(file, "{}", sentence(&mut key.at(number).rng())))?;
        file.flush()
    };
    write().map_err(Error::io(path))
}

fn sentence(rng: &mut Rng) -> String {
    let topic = &TOPICS[rng.below(TOPICS.len())];
    let parts: [(&[&str], f64); 9] = [
        (&["The"], 1.0),
        (&MOODS, 0.5),
        (&topic.people, 1.0),
        (&topic.verbs, 1.0),
        (&["the"], 1.0),
        (&SIZES, 0.5),
        (&topic.things, 1.0),
        (&topic.places, 0.7),
        (&TIMES, 0.4),
    ];
    let pick = |(words, chance): (&[&'static str], f64)| (rng.unit() < chance).then(|| words[rng.below(words.len())]);
    parts.into_iter().filter_map(pick).collect::<Vec<_>>().join(" ") + "."
}
