//! Says in a few lines what a data set holds.

use super::{Split, index::Sample};
use crate::pixels::{Alpha, Rendering};

/// The most classes that are named.
const NAMED_CLASSES: usize = 20;

pub(super) fn classes(names: &[String], counts: &[u64]) -> Option<String> {
    let (least, most) = (counts.iter().min()?, counts.iter().max()?);
    let named = names.iter().zip(counts).take(NAMED_CLASSES).map(|(name, count)| format!("`{name}` {count}"));
    let mut line = format!("Classes: {}", named.collect::<Vec<_>>().join(", "));
    if names.len() > NAMED_CLASSES {
        line += &format!(" and {} more; each has from {least} to {most} pictures", names.len() - NAMED_CLASSES);
    }
    Some(line)
}

pub(super) fn splits<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<String> {
    let mut counts = [0; 3];
    samples.for_each(|sample| counts[sample.split as usize] += 1);
    let present =
        [Split::Train, Split::Validation, Split::Test].into_iter().zip(counts).filter(|&(_, count)| count > 0);
    let parts: Vec<_> = present.map(|(split, count)| format!("{} {count}", split.word())).collect();
    (!parts.is_empty()).then(|| format!("Splits in the data: {}", parts.join(", ")))
}

/// What becomes of the pictures that are more than 8-bit colour.
pub(super) fn values<'a>(samples: impl Iterator<Item = &'a Sample>, rendering: Rendering) -> Vec<String> {
    let (mut deep, mut with_alpha) = (0, 0);
    for Sample { header, .. } in samples {
        deep += u64::from(header.is_deep);
        with_alpha += u64::from(header.has_alpha);
    }
    let range = match rendering.range {
        Some([black, white]) => format!("{black} is black and {white} is white"),
        None => "each is scaled by the range that its own values need, such as 8, 12 or 16 bits; --value-range gives \
                 all the same scale"
            .to_owned(),
    };
    let alpha = match rendering.alpha {
        Alpha::Auto => "it is dropped, but a drawing that this would erase is laid on white or black (--alpha)",
        Alpha::Drop => "it is dropped",
        Alpha::White => "they are laid on white",
        Alpha::Black => "they are laid on black",
    };
    let deep = (deep > 0).then(|| format!("Pictures with more than 8 bits a channel: {deep}; {range}"));
    let with_alpha = (with_alpha > 0).then(|| format!("Pictures that can have transparency: {with_alpha}; {alpha}"));
    deep.into_iter().chain(with_alpha).collect()
}
