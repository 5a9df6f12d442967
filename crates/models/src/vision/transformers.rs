//! The `config.json` and `preprocessor_config.json` of the transformers library.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Config, Interpolation,
    config::{Library, OTHER_INPUT, class_names, short},
    design::Design,
    vit::{self, Layout},
};
use crate::resnet;

pub(super) const PROCESSOR: &str = "preprocessor_config.json";
/// The key that marks a folder as one that lowburn wrote.
pub(super) const OURS: &str = "lowburn";
const MULTI_LABEL: &str = "multi_label_classification";
/// Pillow's numbers for its filters.
const FILTERS: [(u64, Interpolation); 2] = [(2, Interpolation::Bilinear), (3, Interpolation::Bicubic)];
/// Each `model_type`, and its class with a head.
const CLASSES: [(&str, &str); 3] = [
    ("vit", "ViTForImageClassification"),
    ("dinov2", "Dinov2ForImageClassification"),
    ("resnet", "ResNetForImageClassification"),
];

/// How version 5 of the library renames a vision transformer's linear layers as it loads them.
pub(super) const RENAMED: &[[&str; 2]] = &[
    ["vit.encoder.layer.", "vit.layers."],
    ["attention.attention.query", "attention.q_proj"],
    ["attention.attention.key", "attention.k_proj"],
    ["attention.attention.value", "attention.v_proj"],
    ["attention.output.dense", "attention.o_proj"],
    ["intermediate.dense", "mlp.fc1"],
    ["output.dense", "mlp.fc2"],
];

pub(super) fn supports(json: &Value) -> bool {
    CLASSES.iter().any(|(kind, _)| json["model_type"] == *kind)
}

/// The error is why the model is not supported. `processor` is null where the folder has none.
pub(super) fn read(json: &Value, processor: &Value) -> Result<Config, String> {
    let is_resnet = json["model_type"] == "resnet";
    let fixed = [
        ("hidden_act", json!(if is_resnet { "relu" } else { "gelu" })),
        ("num_channels", json!(3)),
        ("qkv_bias", json!(true)),
        ("use_swiglu_ffn", json!(false)),
        ("downsample_in_first_stage", json!(false)),
        ("downsample_in_bottleneck", json!(false)),
    ];
    if let Some((key, _)) = fixed.iter().find(|(key, only)| !json[key].is_null() && json[key] != *only) {
        return Err(format!("its config.json changes the architecture with `{key}` = {}", json[key]));
    }
    let design = if is_resnet { Design::ResNet(resnet_of(json)?) } else { Design::Transformer(transformer_of(json)?) };
    let mut config = Config::of_timm(String::new(), design);
    config.library = Library::Transformers { model: json.as_object().cloned().unwrap_or_default() };
    config.multi_label = json["problem_type"] == MULTI_LABEL;
    if json["architectures"][0].as_str().is_none_or(|class| class.ends_with("ForImageClassification")) {
        let names = json.get("id2label").map(|names| class_names(names, None)).transpose()?;
        config.class_count = names.as_ref().map_or(2, Vec::len);
        config.classes = names.filter(|names| names.first().is_none_or(|name| name != "LABEL_0")).unwrap_or_default();
    } else {
        config.class_count = 0;
    }
    if json["model_type"] == "vit" {
        (config.crop, config.squashes, config.interpolation) = (1.0, true, Interpolation::Bilinear);
        (config.mean, config.deviation) = ([0.5; 3], [0.5; 3]);
    }
    if !is_resnet {
        // DINOv2's is that of its table of positions, which it resizes to the pictures.
        let most = if json["model_type"] == "vit" { usize::MAX } else { config.image_size };
        config.image_size = entry(json, "image_size", 224)?.min(most);
    }
    read_processor(&mut config, processor).ok_or(OTHER_INPUT)?;
    Ok(config)
}

fn entry<T: DeserializeOwned>(json: &Value, key: &str, default: T) -> Result<T, String> {
    let found =
        Option::<T>::deserialize(&json[key]).map_err(|cause| format!("in its config.json, `{key}` is {cause}"))?;
    Ok(found.unwrap_or(default))
}

fn resnet_of(json: &Value) -> Result<resnet::Design, String> {
    let usual = resnet::Design::plain([3, 4, 6, 3], true);
    Ok(resnet::Design {
        stem: vec![entry(json, "embedding_size", 64)?],
        blocks: entry(json, "depths", usual.blocks)?,
        channels: entry(json, "hidden_sizes", usual.channels)?,
        is_bottleneck: json["layer_type"] != "basic",
        is_of_transformers: true,
        ..usual
    })
}

fn transformer_of(json: &Value) -> Result<vit::Design, String> {
    let (width, is_vit) = (entry(json, "hidden_size", 768)?, json["model_type"] == "vit");
    let (depth, heads) = (entry(json, "num_hidden_layers", 12)?, entry(json, "num_attention_heads", 12)?);
    let plain = vit::Design::plain([width, depth, heads], entry(json, "patch_size", if is_vit { 16 } else { 14 })?);
    let epsilon = entry(json, "layer_norm_eps", if is_vit { 1e-12 } else { 1e-6 })?;
    if is_vit {
        return Ok(vit::Design {
            inner: entry(json, "intermediate_size", 3072)?,
            epsilon,
            layout: Layout::Vit,
            ..plain
        });
    }
    Ok(vit::Design {
        inner: (width as f64 * entry(json, "mlp_ratio", 4.0)?) as usize,
        layer_scale: Some(1.0),
        stored_side: Some(entry::<usize>(json, "image_size", 224)?.checked_div(plain.patch).unwrap_or(0)),
        epsilon,
        layout: Layout::Dinov2,
        ..plain
    })
}

/// `None` for a preprocessing that is not supported.
fn read_processor(config: &mut Config, json: &Value) -> Option<()> {
    let side = |size: &Value| size.as_f64().or(size["shortest_edge"].as_f64()).or(size["height"].as_f64());
    let is_square = |size: &Value| size["height"] == size["width"];
    (is_square(&json["size"]) && is_square(&json["crop_size"]) && json["do_rescale"] != false).then_some(())?;
    let kind = json["image_processor_type"].as_str().or(json["feature_extractor_type"].as_str()).unwrap_or_default();
    if let Some(resized) = side(&json["size"]) {
        let cut = side(&json["crop_size"]).filter(|_| json["do_center_crop"] != false);
        (config.crop, config.squashes) = match cut {
            // A hair less, so that the size divided by it never rounds down to one below.
            Some(cut) if cut != resized => (cut / resized - 1e-12, json["size"]["height"].is_number()),
            Some(_) => (1.0, json["size"]["height"].is_number()),
            None if kind.starts_with("ConvNext") && resized < 384.0 => {
                (json["crop_pct"].as_f64().unwrap_or(0.875), false)
            }
            None => (1.0, true),
        };
        config.image_size = cut.unwrap_or(resized) as usize;
    }
    if let Some(number) = json["resample"].as_u64() {
        config.interpolation = FILTERS.iter().find(|(known, _)| *known == number)?.1;
    }
    let colours = |key: &str, usual| Some(Option::<[f32; 3]>::deserialize(&json[key]).ok()?.unwrap_or(usual));
    (config.mean, config.deviation) = match json["do_normalize"] == false {
        true => ([0.0; 3], [1.0; 3]),
        false => (colours("image_mean", config.mean)?, colours("image_std", config.deviation)?),
    };
    Some(())
}

/// Each file's name and content. `model` is the `config.json` that was read.
pub(super) fn write(config: &Config, model: &Map<String, Value>) -> [(&'static str, Value); 2] {
    let mut model = model.clone();
    // The weights are saved as f32, and transformers would convert them to any other type that is named here.
    model.retain(|key, _| !["torch_dtype", "dtype", "_name_or_path", "num_labels"].contains(&key.as_str()));
    let mut model = Value::from(model);
    let class = CLASSES.iter().find(|(kind, _)| model["model_type"] == *kind).map(|(_, class)| class);
    model["architectures"] = json!([class]);
    let name = |class: usize| config.classes.get(class).cloned().unwrap_or_else(|| format!("LABEL_{class}"));
    model["id2label"] = (0..config.class_count).map(|class| (class.to_string(), name(class))).collect();
    model["label2id"] = (0..config.class_count).map(|class| (name(class), class)).collect();
    model["problem_type"] = if config.multi_label { MULTI_LABEL } else { "single_label_classification" }.into();
    model[OURS] = json!({ "format_version": 1 });
    if model["model_type"] == "vit" {
        model["image_size"] = config.image_size.into();
    }
    [("config.json", model), (PROCESSOR, processor(config))]
}

fn processor(config: &Config) -> Value {
    let square = |side: usize| json!({ "height": side, "width": side });
    let resized = (config.image_size as f64 / config.crop) as usize;
    let mut json = json!({
        "image_processor_type": "ViTImageProcessor",
        "size": if config.squashes { square(resized) } else { json!({ "shortest_edge": resized }) },
        "resample": FILTERS.iter().find(|(_, filter)| *filter == config.interpolation).map(|(number, _)| number),
        "image_mean": short(config.mean),
        "image_std": short(config.deviation),
        "do_resize": true,
        "do_normalize": true,
    });
    if !config.squashes || resized != config.image_size {
        json["image_processor_type"] = "BitImageProcessor".into();
        (json["do_center_crop"], json["crop_size"]) = (true.into(), square(config.image_size));
    }
    json
}
