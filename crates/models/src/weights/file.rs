//! Weight files. They are read and written a tensor at a time and never mapped, because mapped pages count against
//! the budget.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use burn::tensor::{Device, Tensor};
use half::{bf16, f16};
use pytorch_reader::PytorchReader;
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use super::{disk, source::refuse_lfs_pointer};
use crate::{
    Error, Kernels, Param, Result,
    ops::{self, cpu::Host},
};

const _: () = assert!(cfg!(target_endian = "little"), "weight files are little-endian, and are not swapped here");

/// Room for a hundred thousand tensors.
const MOST_HEADER_BYTES: u64 = 16 << 20;
/// Elements that are converted, or fetched from a GPU, at a time.
const PIECE: usize = 1 << 18;
const REFETCH: &str = "delete it and fetch the model again";

/// An open `.safetensors` file or PyTorch checkpoint, or the shards of one.
pub struct WeightsFile {
    path: PathBuf,
    content: Content,
}

enum Content {
    Safetensors { file: File, start: u64, tensors: Metadata },
    Pytorch(PytorchReader),
    Shards(Vec<WeightsFile>),
}

impl WeightsFile {
    /// Reads the file's list of tensors.
    pub fn open(path: &Path) -> Result<Self> {
        refuse_lfs_pointer(path)?;
        let content = if path.extension().is_some_and(|extension| extension == "safetensors") {
            Self::open_safetensors(path)?
        } else {
            let unreadable = |cause| Error::invalid(path, format!("it is not a PyTorch checkpoint ({cause})"), REFETCH);
            Content::Pytorch(PytorchReader::new(path).map_err(unreadable)?)
        };
        Ok(Self { path: path.to_owned(), content })
    }

    /// `index` is the file that lists the `shards`.
    pub(super) fn of_shards(index: PathBuf, shards: Vec<Self>) -> Self {
        Self { path: index, content: Content::Shards(shards) }
    }

    fn open_safetensors(path: &Path) -> Result<Content> {
        let damaged =
            |cause: &str| Error::invalid(path, format!("it is not a whole safetensors file ({cause})"), REFETCH);
        let mut file = File::open(path).map_err(Error::io(path))?;
        let (size, mut length) = (file.metadata().map_err(Error::io(path))?.len(), [0; 8]);
        file.read_exact(&mut length).map_err(|_| damaged("it is empty"))?;
        let length = u64::from_le_bytes(length);
        if length > MOST_HEADER_BYTES.min(size - 8) {
            return Err(damaged("its header is too long"));
        }
        let header = io::BufReader::new((&mut file).take(length));
        let tensors: Metadata = serde_json::from_reader(header).map_err(|cause| damaged(&cause.to_string()))?;
        if size - 8 - length != tensors.data_len() as u64 {
            return Err(damaged("its size is not what its header says"));
        }
        Ok(Content::Safetensors { file, start: 8 + length, tensors })
    }

    /// The shape of the tensor `name`, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        match &self.content {
            Content::Safetensors { tensors, .. } => tensors.info(name).map(|info| &info.shape[..]),
            Content::Pytorch(reader) => reader.get(name).map(|tensor| tensor.shape()),
            Content::Shards(shards) => shards.iter().find_map(|shard| shard.shape(name)),
        }
    }

    /// Gives `param` the value of the tensor `name`.
    pub fn load(&mut self, name: &str, param: &Param, device: &Device) -> Result<()> {
        let mut parts = param.blocks();
        if parts.len() > 1 && self.reads_whole_tensors() {
            if Kernels::of(device) == Kernels::Cpu {
                let cause =
                    format!("`{name}` can only be read whole from this format, which the budget does not allow");
                return Err(Error::invalid(&self.path, cause, "convert it to .safetensors, or raise --memory"));
            }
            parts = std::iter::once(0..param.elements()).collect();
        }
        for part in parts {
            let mut values = self.read_part(name, &file_shape(param), part.clone())?;
            if let (true, &[_, height, width, inputs]) = (param.is_filters(), param.shape()) {
                transpose_each(&mut values, inputs, height * width);
            }
            param.set_block(part, values, device);
        }
        param.check()
    }

    fn reads_whole_tensors(&self) -> bool {
        match &self.content {
            Content::Shards(shards) => shards.iter().any(Self::reads_whole_tensors),
            content => matches!(content, Content::Pytorch(_)),
        }
    }

    /// The elements of the tensor `name`, which must have `shape`, converted to f32.
    pub fn read(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.read_part(name, shape, 0..shape.iter().product())
    }

    /// Some of those elements. They must be all if the file [reads whole tensors](Self::reads_whole_tensors).
    #[doc(hidden)]
    pub fn read_part(&mut self, name: &str, shape: &[usize], part: Range<usize>) -> Result<Vec<f32>> {
        let unfit =
            |cause: String| Error::invalid(&self.path, cause, "use the weights that belong to this config.json");
        match self.shape(name) {
            None => return Err(unfit(format!("it has no tensor `{name}`"))),
            Some(found) if found != shape => return Err(unfit(format!("`{name}` has shape {found:?}, not {shape:?}"))),
            Some(_) => {}
        }
        let count = part.len();
        let values = match &mut self.content {
            Content::Safetensors { file, start, tensors } => {
                let info = tensors.info(name).expect("its shape was found");
                let start =
                    SeekFrom::Start(*start + (info.data_offsets.0 + part.start * info.dtype.bitsize() / 8) as u64);
                file.seek(start).and_then(|_| convert(file, info.dtype, count))
            }
            Content::Pytorch(reader) => {
                let tensor = reader.get(name).expect("its shape was found");
                let dtype = match tensor.dtype() {
                    pytorch_reader::DType::F64 => Dtype::F64,
                    pytorch_reader::DType::F32 => Dtype::F32,
                    pytorch_reader::DType::F16 => Dtype::F16,
                    pytorch_reader::DType::BF16 => Dtype::BF16,
                    _ => Dtype::I64,
                };
                tensor.read().and_then(|bytes| convert(&mut &bytes[..], dtype, count))
            }
            Content::Shards(shards) => {
                let shard = shards.iter_mut().find(|shard| shard.shape(name).is_some());
                return shard.expect("its shape was found").read_part(name, shape, part);
            }
        };
        values.map_err(|cause| Error::invalid(&self.path, format!("`{name}` cannot be read ({cause})"), REFETCH))
    }
}

fn convert(from: &mut impl Read, dtype: Dtype, count: usize) -> io::Result<Vec<f32>> {
    fn each<const N: usize>(from: &mut impl Read, to: &mut [f32], widen: fn([u8; N]) -> f32) -> io::Result<()> {
        let mut piece = vec![[0; N]; PIECE.min(to.len())];
        for to in to.chunks_mut(PIECE) {
            from.read_exact(piece[..to.len()].as_flattened_mut())?;
            to.iter_mut().zip(&piece).for_each(|(to, &bytes)| *to = widen(bytes));
        }
        Ok(())
    }

    let mut values = vec![0.0; count];
    match dtype {
        Dtype::F32 => from.read_exact(bytemuck::cast_slice_mut(&mut values)),
        Dtype::F16 => each(from, &mut values, |bytes| f16::from_le_bytes(bytes).to_f32()),
        Dtype::BF16 => each(from, &mut values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        Dtype::F64 => each(from, &mut values, |bytes| f64::from_le_bytes(bytes) as f32),
        _ => Err(io::Error::other("it does not hold floating-point numbers")),
    }?;
    Ok(values)
}

/// Writes `params` to a `.safetensors` file under their own names, in PyTorch's layouts, and syncs it to the disk.
pub fn save<'a>(path: &Path, params: impl Iterator<Item = &'a Param> + Clone) -> Result<()> {
    save_from(path, params, |_, _| Ok(false))
}

/// As [`save`], but `elsewhere` may write a parameter's elements in its place, and says whether it did.
pub fn save_from<'a, E: From<Error>>(
    path: &Path,
    params: impl Iterator<Item = &'a Param> + Clone,
    mut elsewhere: impl FnMut(&Param, &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<bool, E>,
) -> Result<(), E> {
    let mut end = 0;
    let entries = params.clone().map(|param| {
        let data_offsets = (end, end + param.elements() * size_of::<f32>());
        end = data_offsets.1;
        (param.name().to_owned(), TensorInfo { dtype: Dtype::F32, shape: file_shape(param), data_offsets })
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

/// Shows `each` the elements of `param` in PyTorch's layout, a bounded piece at a time.
pub(super) fn for_each_piece(param: &Param, mut each: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
    for block in param.blocks() {
        let value = param.block(block);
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

fn file_shape(param: &Param) -> Vec<usize> {
    match *param.shape() {
        [outputs, height, width, inputs] if param.is_filters() => vec![outputs, inputs, height, width],
        _ => param.shape().to_vec(),
    }
}

/// Transposes each of the `rows` x `columns` matrices that follow one another in `values`.
fn transpose_each(values: &mut [f32], rows: usize, columns: usize) {
    let mut old = vec![0.0; rows * columns];
    for matrix in values.chunks_exact_mut(rows * columns).filter(|_| rows > 1 && columns > 1) {
        old.copy_from_slice(matrix);
        for (column, line) in matrix.chunks_exact_mut(rows).enumerate() {
            line.iter_mut().enumerate().for_each(|(row, value)| *value = old[row * columns + column]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::{Init, Params, ops::testing::cases};

    fn saved(folder: &Path) -> (Param, PathBuf) {
        let (mut params, path) = (Params::default(), folder.join("model.safetensors"));
        let filters = params.filters("conv", [2, 1, 2, 3], Init::Constant(0.0));
        filters.set((0..12).map(|n| n as f32).collect(), &Device::flex());
        save(&path, params.iter()).unwrap();
        (filters, path)
    }

    #[test]
    fn filters_are_stored_channels_first_and_come_back_as_they_were() {
        let folder = tempfile::tempdir().unwrap();
        let (filters, path) = saved(folder.path());
        let (before, mut file) = (ops::read(filters.value::<1>()).unwrap(), WeightsFile::open(&path).unwrap());
        assert_eq!(file.read("conv", &[2, 3, 1, 2]).unwrap()[..6], [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
        file.load("conv", &filters, &Device::flex()).unwrap();
        assert_eq!(ops::read(filters.value::<1>()).unwrap(), before);
        assert!(file.read("conv", &[12]).unwrap_err().to_string().contains("has shape [2, 3, 1, 2], not [12]"));
        assert!(file.read("other", &[1]).unwrap_err().to_string().contains("no tensor `other`"));
    }

    #[test]
    fn half_precision_is_widened() {
        assert_eq!(convert(&mut &[0x00, 0x3c, 0x00, 0xc1][..], Dtype::F16, 2).unwrap(), [1.0, -2.5]);
        assert_eq!(convert(&mut &[0x80, 0x3f, 0x20, 0xc0][..], Dtype::BF16, 2).unwrap(), [1.0, -2.5]);
    }

    proptest! {
        #![proptest_config(cases(200))]

        #[test]
        fn a_damaged_file_never_panics_and_a_cut_one_is_refused(at: prop::sample::Index, byte: u8) {
            let folder = tempfile::tempdir().unwrap();
            let (filters, path) = saved(folder.path());
            let mut bytes = fs::read(&path).unwrap();
            let at = at.index(bytes.len());
            fs::write(&path, &bytes[..at]).unwrap();
            prop_assert!(WeightsFile::open(&path).is_err());
            bytes[at] = byte;
            fs::write(&path, &bytes).unwrap();
            let _ = WeightsFile::open(&path).and_then(|mut file| file.load("conv", &filters, &Device::flex()));
        }
    }
}
