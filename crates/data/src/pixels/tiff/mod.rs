//! What TIFF needs beyond the `image` crate: its tags without allocating, and the forms that crate does not decode.

mod directory;
mod fax;
mod rare;
mod samples;

pub(super) use directory::{check_claims, end};
pub(super) use rare::{RareDecoder, is_rare};
