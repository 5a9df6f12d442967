//! Finding a model's weights: one file, or the shards that an index lists.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{Source, WeightsFile};
use crate::{Error, Result};

/// The names of weights, in the order in which transformers looks for them.
pub(super) const NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
/// Every shard is open at once, and macOS allows a process 256 files.
const MOST_SHARDS: usize = 200;

#[derive(Deserialize)]
struct Index {
    /// The shard of each tensor.
    weight_map: BTreeMap<String, String>,
}

/// Opens the weights of `source`, whose file `name` is at `place(name)`.
pub(crate) fn open_checkpoint(source: &Source, place: impl Fn(&str) -> String) -> Result<WeightsFile> {
    for name in NAMES.map(&place) {
        let Some(path) = source.file(&name)? else { continue };
        if !name.ends_with(".json") {
            return WeightsFile::open(&path);
        }
        let names: BTreeSet<String> = source.json::<Index>(&name)?.weight_map.into_values().collect();
        if names.len() > MOST_SHARDS {
            let cause = format!("it lists {} shards, and the limit is {MOST_SHARDS}", names.len());
            return Err(Error::invalid(path, cause, "save the model again with a larger max_shard_size"));
        }
        let open = |shard: &String| {
            let path = source.file(&place(shard))?;
            WeightsFile::open(&path.ok_or_else(|| source.lacks(&format!("{shard}, which {name} lists")))?)
        };
        return Ok(WeightsFile::of_shards(path, names.iter().map(open).collect::<Result<_>>()?));
    }
    Err(source.lacks(&format!("weights ({} or {})", place(NAMES[0]), place(NAMES[2]))))
}
