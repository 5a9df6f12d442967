//! A classifier's weights, in from a checkpoint and out to a folder of the same layout.

use std::path::Path;

use burn::tensor::Device;

use super::{Classifier, Config, design::Backbone};
use crate::{
    Param, Result,
    weights::{self, Source, WeightsFile},
};

/// What transformers puts before a backbone's names only where the checkpoint has a head.
const PREFIXES: [&str; 3] = ["vit.", "dinov2.", "resnet."];

impl Classifier {
    /// Loads the weights of `source`. Outputs are matched by class name; those that `source` lacks, and all weights
    /// of a `scratch:` source, start from `seed`. A transformer's positions are resized to the image size.
    pub fn load(&self, source: &Source, seed: u64, device: &Device) -> Result<()> {
        if source.scratch().is_none() {
            let (theirs, mut file) = (Config::open(source)?, source.weights()?);
            let backbone = self.params.iter().take(self.stored - self.head_params().count());
            for param in backbone {
                self.load_one(&mut file, param, device)?;
            }
            self.load_heads(&mut file, &theirs, seed, device)?;
        }
        self.params.initialise(seed, device);
        self.params.update_averages(0);
        Ok(())
    }

    /// Writes the model into `folder` as its library loads it, with any adapter merged in and saved beside it.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.config.save(folder, self.feature_count())?;
        weights::save(&folder.join("model.safetensors"), self.params.iter().take(self.stored))?;
        self.adapters.iter().try_for_each(|adapters| adapters.save(folder))
    }

    fn load_one(&self, file: &mut WeightsFile, param: &Param, device: &Device) -> Result<()> {
        if let Backbone::Transformer(network) = &self.backbone
            && let Some(positions) = network.resized_positions(file, name_in(file, param.name()), param)?
        {
            param.set(positions, device);
            return Ok(());
        }
        load_backbone_param(file, param.name(), param, device)
    }

    fn load_heads(&self, file: &mut WeightsFile, theirs: &Config, seed: u64, device: &Device) -> Result<()> {
        let ours = &self.config;
        if (&theirs.classes, theirs.class_count) == (&ours.classes, ours.class_count) {
            return self.head_params().try_for_each(|param| file.load(param.name(), param, device));
        }
        // One trained row among fresh ones, such as ImageNet's `daisy`, would outshout them.
        let is_replaced = theirs.has_stock_classes() && !ours.classes.starts_with(&theirs.classes);
        for param in self.head_params().filter(|_| !theirs.classes.is_empty() && !is_replaced) {
            let shape = [&[theirs.class_count], &param.shape()[1..]].concat();
            let (old, mut new) = (file.read(param.name(), &shape)?, param.initial_values(seed));
            let width = new.len() / ours.class_count;
            for (class, row) in ours.classes.iter().zip(new.chunks_mut(width)) {
                if let Some(index) = theirs.classes.iter().position(|name| name == class) {
                    row.copy_from_slice(&old[index * width..][..width]);
                }
            }
            param.set(new, device);
        }
        Ok(())
    }
}

/// Loads the tensor that a classifier's checkpoint calls `name`, also from that of a bare backbone.
pub(crate) fn load_backbone_param(file: &mut WeightsFile, name: &str, param: &Param, device: &Device) -> Result<()> {
    let name = name_in(file, name);
    // Only pretraining uses it, so a checkpoint may lack it.
    if name.ends_with("mask_token") && file.shape(name).is_none() { Ok(()) } else { file.load(name, param, device) }
}

fn name_in<'a>(file: &WeightsFile, name: &'a str) -> &'a str {
    let bare = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
    bare.filter(|bare| file.shape(bare).is_some()).unwrap_or(name)
}
