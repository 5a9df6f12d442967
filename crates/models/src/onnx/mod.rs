//! Writing models as ONNX, of opset 17. Each model's `export.rs` builds its graph from the layers here.
//!
//! It is what `lowburn export` needs, and is not part of the stable interface.

mod file;
mod graph;
mod layers;
mod messages;

use burn::tensor::Device;
pub use file::Model;
pub(crate) use graph::{Attribute, Graph, Side, Value};

use crate::{
    Params, Result,
    weights::{Source, WeightsFile},
};

/// Makes loading leave the weights in the `checkpoint` of `source`, so that a model of any size is written in little
/// memory. PyTorch's own format cannot be read in parts, and is loaded whole.
pub(crate) fn leave_in_file(
    source: &Source,
    checkpoint: impl FnOnce(&Source) -> Result<WeightsFile>,
    params: &Params,
    device: &Device,
) -> Result<()> {
    if source.scratch().is_some() || !checkpoint(source)?.reads_whole_tensors() {
        params.iter().for_each(crate::Param::freeze);
        params.iter().filter(|param| param.can_be_away()).for_each(|param| param.stream(device));
    }
    Ok(())
}
