//! Changes to a request that may lower its minimum. Whether one does is found by planning it.

use std::path::Path;

/// Decoding a sample is worth a word to the user from this size on. Smaller ones share one allowance anyway.
#[cfg(any(feature = "image", feature = "occupancy"))]
const HUNGRY: lowburn_data::Bytes = lowburn_data::Bytes::mib(64);

/// Flags, spelled as in `config.toml`, with their new values.
pub(crate) type Change = Vec<(&'static str, String)>;

/// One way to save memory.
pub(crate) struct Saving {
    /// The same change in several strengths, the mildest first. There may be none.
    pub(crate) changes: Vec<Change>,
    /// What the user gives up for it.
    pub(crate) price: &'static str,
}

impl Saving {
    pub(crate) fn new(flag: &'static str, values: impl IntoIterator<Item: ToString>, price: &'static str) -> Self {
        let mut changes: Vec<Change> = values.into_iter().map(|value| vec![(flag, value.to_string())]).collect();
        changes.dedup();
        Self { changes, price }
    }

    /// Training less of the model: only adapters, or not these first `stages`. Neither is offered twice.
    pub(crate) fn of_tuning<O>(job: &super::Job<O>, stages: &str, price: &'static str) -> [Self; 2] {
        let lora = Self::new("lora", job.lora.is_none().then_some(8), "small adapters train in place of the weights");
        [lora, Self::new("freeze", job.freeze.is_none().then_some(stages), price)]
    }

    /// `scratch` in place of random weights, or `pretrained` in place of a model from the hub. A model in a folder is
    /// the user's own, and nothing stands in for it.
    pub(crate) fn smaller_model(model: &str, scratch: &str, pretrained: &str, price: &'static str) -> Self {
        match model.starts_with("scratch:") {
            true => Self::new("model", [scratch], "a smaller model"),
            false => Self::new("model", (!Path::new(model).exists()).then_some(pretrained), price),
        }
    }

    #[cfg(any(feature = "image", feature = "occupancy"))]
    pub(crate) fn smaller_resnet(model: &str) -> Self {
        Self::smaller_model(model, "scratch:resnet18", "timm/resnet18.a1_in1k", "a smaller model")
    }
}

/// Advice that names the hungriest of `samples`, if it takes so much to decode that it raises the minimum.
#[cfg(any(feature = "image", feature = "occupancy"))]
pub(crate) fn hungriest<S>(
    samples: impl Iterator<Item = (S, lowburn_data::Bytes)>,
    name: impl FnOnce(S) -> String,
) -> Option<String> {
    let mut count = 0;
    let hungry = samples.filter(|(_, bytes)| *bytes > HUNGRY).inspect(|_| count += 1);
    let (sample, bytes) = hungry.max_by_key(|(_, bytes)| *bytes)?;
    let others =
        if count > 1 { format!(", and {} more that take over {HUNGRY} each", count - 1) } else { String::new() };
    Some(format!("scaling down or removing {}, which takes {bytes} to decode{others}", name(sample)))
}
