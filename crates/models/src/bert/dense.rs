//! sentence-transformers' `Dense` module: a linear layer after the pooling, with its weights in a folder of its own.

use std::path::Path;

use burn::tensor::Device;

use super::modules::within;
use crate::{
    Init, Param, Params, Result,
    ops::Linear,
    weights::{self, Source},
};

/// Declares the layer of module number `place`. Without a bias, a zero that is never trained stands in for one.
pub(super) fn declare(params: &mut Params, place: usize, [inputs, outputs]: [usize; 2], has_bias: bool) -> Linear {
    let name = format!("{place}_Dense.linear");
    if has_bias {
        return Linear::new(params, &name, inputs, outputs);
    }
    let init = Init::Uniform((inputs as f32).sqrt().recip());
    Linear {
        weight: params.weight(format!("{name}.weight"), &[outputs, inputs], init),
        bias: params.state(format!("{name}.bias"), &[outputs], Init::Constant(0.0)),
    }
}

pub(super) fn load(layer: &Linear, source: &Source, folder: &str, device: &Device) -> Result<()> {
    let mut file = weights::open_checkpoint(source, |name| within(folder, name))?;
    stored(layer).try_for_each(|(name, param)| file.load(name, param, device))
}

/// Writes both formats, because sentence-transformers before version 3 looks only for PyTorch's.
pub(super) fn save(layer: &Linear, folder: &Path) -> Result<()> {
    let mut renamed = Params::default();
    for (name, param) in stored(layer) {
        renamed.state(name, param.shape(), Init::Constant(0.0)).put(param.value(), None);
    }
    weights::save_pickle(&folder.join("pytorch_model.bin"), renamed.iter())?;
    weights::save(&folder.join("model.safetensors"), renamed.iter())
}

/// The parameters that the module's file holds, with their names there.
fn stored(layer: &Linear) -> impl Iterator<Item = (&'static str, &Param)> {
    let bias = (!layer.bias.is_state()).then_some(("linear.bias", &layer.bias));
    [("linear.weight", &layer.weight)].into_iter().chain(bias)
}
