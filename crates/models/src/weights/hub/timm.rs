//! What timm knows without asking the hub: the weights that a bare name means, and the input of its plain ResNets.

use serde_json::{Value, json};

use crate::vision::Design;

/// Each architecture, and the tag of the weights that timm gives it by default.
const DEFAULT_TAGS: [(&str, &str); 4] =
    [("resnet18", "a1_in1k"), ("resnet34", "a1_in1k"), ("resnet50", "a1_in1k"), ("resnet101", "a1h_in1k")];

/// The same for the best-known of the other architectures. Those that are not here need their tag.
const OTHER_DEFAULTS: &str = "resnet152.a1h_in1k resnet18d.ra2_in1k resnet34d.ra2_in1k resnet50d.ra2_in1k \
resnet101d.ra2_in1k resnext50_32x4d.a1h_in1k resnext101_32x8d.tv_in1k wide_resnet50_2.racm_in1k \
vit_tiny_patch16_224.augreg_in21k_ft_in1k vit_small_patch16_224.augreg_in21k_ft_in1k \
vit_base_patch16_224.augreg2_in21k_ft_in1k vit_large_patch16_224.augreg_in21k_ft_in1k deit_tiny_patch16_224.fb_in1k \
deit_small_patch16_224.fb_in1k deit_base_patch16_224.fb_in1k vit_small_patch14_dinov2.lvd142m \
vit_base_patch14_dinov2.lvd142m convnext_atto.d2_in1k convnext_nano.in12k_ft_in1k convnext_tiny.in12k_ft_in1k \
convnext_small.in12k_ft_in1k convnext_base.fb_in22k_ft_in1k efficientnet_b0.ra_in1k \
efficientnet_b1.ra4_e3600_r240_in1k efficientnet_b2.ra_in1k efficientnet_b3.ra2_in1k efficientnet_b4.ra2_in1k \
mobilenetv3_small_100.lamb_in1k mobilenetv3_large_100.ra_in1k";

/// The hub's id for a name such as `resnet18` or `resnet50.tv_in1k`.
pub(super) fn hub_id(name: &str) -> Option<String> {
    let others = OTHER_DEFAULTS.split(' ').filter_map(|id| id.split_once('.'));
    let is_known = name.starts_with("resnet") || name.split('.').next().and_then(Design::named).is_some();
    match DEFAULT_TAGS.into_iter().chain(others).find(|(architecture, _)| *architecture == name) {
        Some((_, tag)) => Some(format!("timm/{name}.{tag}")),
        None => is_known.then(|| format!("timm/{name}")),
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
