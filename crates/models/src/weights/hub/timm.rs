//! What timm knows of its ResNets without asking the hub: the weights that a bare name means, and their input.

use serde_json::{Value, json};

/// Each architecture, and the tag of the weights that timm gives it by default.
const DEFAULT_TAGS: [(&str, &str); 4] =
    [("resnet18", "a1_in1k"), ("resnet34", "a1_in1k"), ("resnet50", "a1_in1k"), ("resnet101", "a1h_in1k")];

/// The hub's id for a name such as `resnet18` or `resnet50.tv_in1k`.
pub(super) fn hub_id(name: &str) -> Option<String> {
    match DEFAULT_TAGS.iter().find(|(architecture, _)| *architecture == name) {
        Some((_, tag)) => Some(format!("timm/{name}.{tag}")),
        None => name.starts_with("resnet").then(|| format!("timm/{name}")),
    }
}

/// The `config.json` of one of timm's own ResNets for ImageNet.
pub(super) fn config(id: &str) -> Option<Value> {
    let (architecture, tag) = id.strip_prefix("timm/")?.split_once('.')?;
    DEFAULT_TAGS.iter().find(|(known, _)| *known == architecture)?;
    let recipe = tag.strip_suffix("_in1k")?;
    let (side, crop, interpolation) = match recipe {
        "a1h" if architecture == "resnet50" => (176, 0.9, "bicubic"),
        "a1" | "a1h" | "a2" | "b1k" | "b2k" | "c1" | "c2" | "d" => (224, 0.95, "bicubic"),
        "a3" => (160, 0.95, "bicubic"),
        "ra4_e3600_r224" => (224, 0.9, "bicubic"),
        "am" | "bt" | "gluon" | "ra" | "ram" => (224, 0.875, "bicubic"),
        "tv" | "fb_ssl_yfcc100m_ft" | "fb_swsl_ig1b_ft" => (224, 0.875, "bilinear"),
        "tv2" => (176, 0.875, "bilinear"),
        _ => return None,
    };
    let (mean, deviation) = match recipe {
        "ra4_e3600_r224" => ([0.5; 3], [0.5; 3]),
        _ => ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    };
    let input = json!({
        "input_size": [3, side, side], "crop_pct": crop, "interpolation": interpolation, "mean": mean, "std": deviation,
    });
    Some(json!({ "architecture": architecture, "num_classes": 1000, "pretrained_cfg": input }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `scripts/model_variants.py` wrote it from timm's registry.
    const REGISTRY: &str = include_str!("../../../tests/fixtures/timm-registry.json");

    #[test]
    fn names_and_inputs_are_those_of_timm() {
        let registry: serde_json::Map<String, Value> = serde_json::from_str(REGISTRY).unwrap();
        assert!(registry.len() > DEFAULT_TAGS.len());
        for (name, expected) in registry {
            let id = hub_id(&name).unwrap();
            assert_eq!(id, expected["id"]);
            assert_eq!(config(&id).unwrap()["pretrained_cfg"], expected["input"], "{name}");
        }
    }
}
