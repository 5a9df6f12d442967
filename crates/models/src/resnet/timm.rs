//! Reads timm's `config.json`, in each of the forms that timm has written.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Architecture, Config, Interpolation};

/// Far above ImageNet's 21,843.
const MOST_CLASSES: usize = 1 << 20;
/// Arguments of timm's `ResNet` that leave a trained model's function as it is.
const HARMLESS: [&str; 7] =
    ["num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "device", "dtype"];

#[derive(Deserialize)]
struct File {
    pretrained_cfg: Option<Pretrained>,
    /// The classes are usually here. Older files have all of it here.
    #[serde(flatten)]
    top: Pretrained,
}

#[derive(Deserialize)]
struct Pretrained {
    num_classes: Option<usize>,
    label_names: Option<Value>,
    /// An older key for `label_names`.
    labels: Option<Value>,
    input_size: Option<[usize; 3]>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    interpolation: Option<Interpolation>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
}

/// The error is why the model is not supported.
pub(super) fn read(json: &Value, architecture: Architecture) -> Result<Config, String> {
    let mut arguments = json["model_args"].as_object().into_iter().flatten();
    if let Some((name, value)) = arguments.find(|(name, value)| changes(architecture, name, value)) {
        return Err(format!("its config.json changes the architecture with `{name}` = {value}"));
    }
    let File { pretrained_cfg, top } =
        File::deserialize(json).map_err(|cause| format!("in its config.json, {cause}"))?;
    let input = pretrained_cfg.as_ref().unwrap_or(&top);
    let argued = json["model_args"]["num_classes"].as_u64().map(|count| count as usize);
    let count = argued.or(top.num_classes).or(input.num_classes);
    let classes = match top.label_names.as_ref().or(top.labels.as_ref().filter(|_| pretrained_cfg.is_none())) {
        Some(names) => class_names(names, count)?,
        None => {
            let names = input.label_names.as_ref().map(|names| class_names(names, input.num_classes.or(count)));
            // These may be left over from the model that this one was tuned from.
            names.transpose()?.filter(|names| count.is_none_or(|count| count == names.len())).unwrap_or_default()
        }
    };
    let defaults = Config::new(architecture);
    let config = Config {
        class_count: if classes.is_empty() { count.unwrap_or(defaults.class_count) } else { classes.len() },
        classes,
        image_size: input.input_size.map_or(defaults.image_size, |[_, height, _]| height),
        crop: input.crop_pct.unwrap_or(defaults.crop),
        interpolation: input.interpolation.unwrap_or(defaults.interpolation),
        mean: input.mean.unwrap_or(defaults.mean),
        deviation: input.std.unwrap_or(defaults.deviation),
        ..defaults
    };
    let square_rgb = input.input_size.is_none_or(|[channels, height, width]| channels == 3 && height == width);
    let centred = input.crop_mode.as_ref().is_none_or(|mode| mode == "center") && (0.1..=1.0).contains(&config.crop);
    if !square_rgb || !centred || config.deviation.iter().any(|&deviation| deviation <= 0.0) {
        return Err("its config.json asks for other input than a square centre crop in RGB".into());
    }
    Ok(config)
}

/// Whether an entry of `model_args` makes another network than `architecture`. timm drops those that are `None`.
fn changes(architecture: Architecture, name: &str, value: &Value) -> bool {
    let usual = match name {
        _ if value.is_null() || HARMLESS.contains(&name) => return false,
        "global_pool" => return !["avg", "fast", "fastavg"].contains(&value.as_str().unwrap_or_default()),
        "in_chans" => json!(3),
        "output_stride" => json!(32),
        "layers" => json!(architecture.blocks()),
        "channels" => json!([64, 128, 256, 512]),
        "base_width" | "stem_width" => json!(64),
        "cardinality" | "block_reduce_first" | "down_kernel_size" => json!(1),
        "replace_stem_pool" | "avg_down" | "features_only" => json!(false),
        "stem_type" => json!(""),
        "act_layer" => json!("relu"),
        "norm_layer" => json!("batchnorm2d"),
        "block_args" => json!({}),
        _ => return true,
    };
    *value != usual
}

/// The name of each output, from a list or from a map by index. An output that a map leaves out is named by its index.
fn class_names(names: &Value, count: Option<usize>) -> Result<Vec<String>, String> {
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
    let by_index = match names {
        Value::Array(names) => return Ok(names.iter().map(text).collect()),
        Value::Object(by_index) if by_index.is_empty() => return Ok(Vec::new()),
        Value::Object(by_index) => by_index,
        _ => return Err("the label_names of its config.json are neither a list nor a map".into()),
    };
    let count = count.unwrap_or(by_index.len()).min(MOST_CLASSES);
    let mut all: Vec<String> = (0..count).map(|index| index.to_string()).collect();
    for (index, name) in by_index {
        let slot = index.parse().ok().and_then(|index: usize| all.get_mut(index));
        *slot.ok_or_else(|| {
            format!("the label_names of its config.json have `{index}`, not an index below {count}")
        })? = text(name);
    }
    Ok(all)
}
