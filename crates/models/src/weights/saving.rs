//! Writing weights, a bounded piece at a time.

use std::{collections::HashMap, fs::File, io::Write, path::Path};

use burn::tensor::Tensor;
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use super::{
    disk,
    file::{PIECE, transpose_each},
};
use crate::{
    Error, Kernels, Param, Result,
    ops::{self, cpu::Host},
};

/// Writes `params` to a `.safetensors` file under their own names, in PyTorch's layouts, and syncs it to the disk.
pub fn save<'a>(path: &Path, params: impl Iterator<Item = &'a Param> + Clone) -> Result<()> {
    save_from(path, params, str::to_owned, |_, _| Ok(false))
}

/// As [`save`], under the names that `rename` gives. `elsewhere` may write a parameter's elements in its place, and says
/// whether it did.
pub fn save_from<'a, E: From<Error>>(
    path: &Path,
    params: impl Iterator<Item = &'a Param> + Clone,
    rename: impl Fn(&str) -> String,
    mut elsewhere: impl FnMut(&Param, &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<bool, E>,
) -> Result<(), E> {
    let mut end = 0;
    let entries = params.clone().map(|param| {
        let data_offsets = (end, end + param.elements() * size_of::<f32>());
        end = data_offsets.1;
        (rename(param.name()), TensorInfo { dtype: Dtype::F32, shape: param.stored_shape(), data_offsets })
    });
    // transformers refuses a file that does not say this.
    let format = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    let header = Metadata::new(Some(format), entries.collect()).expect("the offsets follow from the shapes");
    let mut header = serde_json::to_vec(&header).expect("a header is plain data");
    header.resize(header.len().next_multiple_of(8), b' ');

    let mut file = File::create(path).map_err(Error::io(path))?;
    let mut write = |bytes: &[u8]| file.write_all(bytes).map_err(Error::io(path));
    write(&(header.len() as u64).to_le_bytes())?;
    write(&header)?;
    let mut write_values = |values: &[f32]| write(bytemuck::cast_slice(values));
    for param in params {
        if !elsewhere(param, &mut write_values)? {
            for_each_piece(param, &mut write_values)?;
        }
    }
    Ok(disk::sync(&file).map_err(Error::io(path))?)
}

/// Shows `each` the elements of `param` in PyTorch's layout, with any adapter merged, a bounded piece at a time.
pub fn for_each_piece(param: &Param, mut each: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
    for block in param.blocks() {
        let value = param.merged_block(block);
        param.check()?;
        for_each_piece_of(param, &value, &mut each)?;
    }
    Ok(())
}

/// The same for one block of `param`.
fn for_each_piece_of(param: &Param, value: &Tensor<1>, mut each: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
    let [count] = value.dims();
    // Whole filters, so that each piece can be reordered alone.
    let filter = if param.is_filters() { param.elements() / param.shape()[0] } else { 1 };
    let piece = PIECE.next_multiple_of(filter);
    for start in (0..count).step_by(piece) {
        let range = start..count.min(start + piece);
        let mut values = match ops::kernels(value) {
            Kernels::Cpu => Host::of(value)[range].to_vec(),
            Kernels::Gpu => ops::read(value.clone().slice(range))?,
        };
        if let (true, &[_, height, width, inputs]) = (param.is_filters(), param.shape()) {
            transpose_each(&mut values, height * width, inputs);
        }
        each(&values)?;
    }
    Ok(())
}
