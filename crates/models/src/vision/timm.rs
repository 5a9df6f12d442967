//! timm's `config.json`. It is read in each of the forms that timm has written.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Config, Interpolation,
    config::{Library, OTHER_INPUT, class_names, short},
    design::Design,
};

/// Arguments that leave a trained model's function as it is. `img_size` is read apart.
const HARMLESS: [&str; 16] = [
    "num_classes",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "zero_init_last",
    "device",
    "dtype",
    "img_size",
    "pos_drop_rate",
    "proj_drop_rate",
    "attn_drop_rate",
    "patch_drop_rate",
    "weight_init",
    "head_init_scale",
    "dynamic_img_size",
    "fix_init",
];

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
pub(super) fn read(json: &Value, architecture: &str) -> Result<Config, String> {
    let unknown = || format!("the architecture \"{architecture}\" is not supported");
    let mut design = Design::named(architecture).ok_or_else(unknown)?;
    let mut arguments = json["model_args"].as_object().cloned().unwrap_or_default();
    // timm drops those that are `None`.
    arguments.retain(|name, value| !value.is_null() && !HARMLESS.contains(&name.as_str()));
    let pooling = json["global_pool"].is_string().then_some(("global_pool", &json["global_pool"]));
    for (name, value) in arguments.iter().map(|(name, value)| (name.as_str(), value)).chain(pooling) {
        let refusal = || format!("its config.json changes the architecture with `{name}` = {value}");
        obey(&mut design, name, value).ok_or_else(refusal)?;
    }
    // The classifier that is saved has the usual pooling, also if this backbone had none.
    arguments.remove("global_pool");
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
    let defaults = Config::of_timm(architecture.to_owned(), design);
    let argued = &json["model_args"]["img_size"];
    let argued = argued.as_u64().or(argued[0].as_u64()).map(|side| side as usize);
    let config = Config {
        class_count: if classes.is_empty() { count.unwrap_or(defaults.class_count) } else { classes.len() },
        classes,
        multi_label: json["multi_label"] == true,
        image_size: argued.or(input.input_size.map(|[_, height, _]| height)).unwrap_or(defaults.image_size),
        squashes: input.crop_mode.as_deref() == Some("squash"),
        library: Library::Timm { architecture: architecture.to_owned(), arguments },
        crop: input.crop_pct.unwrap_or(defaults.crop),
        interpolation: input.interpolation.unwrap_or(defaults.interpolation),
        mean: input.mean.unwrap_or(defaults.mean),
        deviation: input.std.unwrap_or(defaults.deviation),
        ..defaults
    };
    let square_rgb = input.input_size.is_none_or(|[channels, height, width]| channels == 3 && height == width);
    let centred = input.crop_mode.as_deref().is_none_or(|mode| ["center", "squash"].contains(&mode));
    if square_rgb && centred { Ok(config) } else { Err(OTHER_INPUT.into()) }
}

/// Makes `design` what an entry of `model_args` asks for. `None` if that is no supported network.
fn obey(design: &mut Design, name: &str, value: &Value) -> Option<()> {
    let (count, four) = (|| usize::deserialize(value).ok(), || <[usize; 4]>::deserialize(value).ok());
    let is = |usual: Value| (*value == usual).then_some(());
    match (design, name) {
        (_, "in_chans") => is(json!(3))?,
        (_, "output_stride") => is(json!(32))?,
        (_, "features_only") => is(json!(false))?,
        (Design::Transformer(_), "global_pool") => is(json!("token"))?,
        // A backbone that was saved without a head may have no pooling either.
        (_, "global_pool") => ["avg", "fast", "fastavg", ""].contains(&value.as_str()?).then_some(())?,
        (Design::ResNet(design), "layers") => design.blocks = four()?.into(),
        (Design::ResNet(design), "channels") => {
            design.channels =
                four()?.map(|planes| planes.saturating_mul(if design.is_bottleneck { 4 } else { 1 })).into();
        }
        (Design::ResNet(design), "base_width") => is(json!(design.base_width))?,
        (Design::ResNet(design), "cardinality") => is(json!(design.cardinality))?,
        (Design::ResNet(design), "avg_down") => is(json!(design.pools_shortcut))?,
        (Design::ResNet(design), "stem_width") => is(json!(design.stem[design.stem.len() / 2]))?,
        (Design::ResNet(design), "stem_type") if design.stem.len() == 1 => is(json!(""))?,
        (Design::ResNet(_), "block_reduce_first" | "down_kernel_size") => is(json!(1))?,
        (Design::ResNet(_), "replace_stem_pool") => is(json!(false))?,
        (Design::ResNet(_), "act_layer") => is(json!("relu"))?,
        (Design::ResNet(_), "norm_layer") => is(json!("batchnorm2d"))?,
        (Design::ResNet(_), "block_args") => is(json!({}))?,
        (Design::Transformer(design), "embed_dim") => {
            (design.width, design.inner) = (count()?, count()?.checked_mul(4)?)
        }
        (Design::Transformer(design), "mlp_ratio") => design.inner = (design.width as f64 * value.as_f64()?) as usize,
        (Design::Transformer(design), "depth") => design.depth = count()?,
        (Design::Transformer(design), "num_heads") => design.heads = count()?,
        (Design::Transformer(design), "patch_size") => design.patch = count()?,
        (Design::Transformer(design), "init_values") => design.layer_scale = Some(value.as_f64()? as f32),
        (Design::ConvNext(design), "depths") => design.depths = four()?,
        (Design::ConvNext(design), "dims") => design.widths = four()?,
        (Design::ConvNext(design), "ls_init_value") => design.layer_scale = Some(value.as_f64()? as f32),
        _ => return None,
    }
    Some(())
}

/// The `config.json` that timm's `local-dir:` loads.
pub(super) fn write(config: &Config, architecture: &str, arguments: &Map<String, Value>, features: usize) -> Value {
    let (side, heads) = (config.image_size, config.design.heads());
    let first_conv = match &config.design {
        Design::ResNet(design) => ["conv1", "conv1.0"][usize::from(design.stem.len() > 1)],
        Design::Transformer(_) => "patch_embed.proj",
        Design::ConvNext(_) => "stem.0",
        Design::Mobile(_) => "conv_stem",
    };
    let mut json = json!({
        "architecture": architecture,
        "num_classes": config.class_count,
        "num_features": features / heads.len(),
        "label_names": (!config.classes.is_empty()).then_some(&config.classes),
        "pretrained_cfg": {
            "input_size": [3, side, side],
            "interpolation": config.interpolation,
            "crop_pct": config.crop,
            "crop_mode": if config.squashes { "squash" } else { "center" },
            "mean": short(config.mean),
            "std": short(config.deviation),
            "num_classes": config.class_count,
            "first_conv": first_conv,
            "classifier": if let [only] = heads { json!(only) } else { json!(heads) },
        },
    });
    if !arguments.is_empty() {
        json["model_args"] = arguments.clone().into();
    }
    if let Design::Transformer(_) = config.design {
        json["model_args"]["img_size"] = side.into();
        json["pretrained_cfg"]["fixed_input_size"] = true.into();
    }
    if config.multi_label {
        json["multi_label"] = true.into();
    }
    json
}
