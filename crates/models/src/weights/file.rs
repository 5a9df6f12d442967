//! Reading weight files. They are read a tensor at a time and never mapped, because mapped pages count against
//! the budget.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use burn::tensor::Device;
use half::{bf16, f16};
use pytorch_reader::PytorchReader;
use safetensors::{Dtype, tensor::Metadata};

use super::source::refuse_lfs_pointer;
use crate::{Error, Kernels, Param, Result, params::Origin};

const _: () = assert!(cfg!(target_endian = "little"), "weight files are little-endian, and are not swapped here");

/// Room for a hundred thousand tensors.
const MOST_HEADER_BYTES: u64 = 16 << 20;
/// Elements that are converted, or fetched from a GPU, at a time.
pub(super) const PIECE: usize = 1 << 18;
const REFETCH: &str = "delete it and fetch the model again";

/// An open `.safetensors` file or PyTorch checkpoint, or the shards of one.
pub struct WeightsFile {
    path: PathBuf,
    content: Content,
}

enum Content {
    Safetensors { file: Arc<Mutex<File>>, start: u64, tensors: Metadata },
    Pytorch(Arc<Mutex<PytorchReader>>, HashMap<String, Vec<usize>>),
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
            let reader = PytorchReader::new(path).map_err(unreadable)?;
            let shapes =
                reader.tensors().iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec())).collect();
            Content::Pytorch(Arc::new(Mutex::new(reader)), shapes)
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
        Ok(Content::Safetensors { file: Arc::new(Mutex::new(file)), start: 8 + length, tensors })
    }

    /// The shape of the tensor `name`, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        match &self.content {
            Content::Safetensors { tensors, .. } => tensors.info(name).map(|info| &info.shape[..]),
            Content::Pytorch(_, shapes) => shapes.get(name).map(Vec::as_slice),
            Content::Shards(shards) => shards.iter().find_map(|shard| shard.shape(name)),
        }
    }

    /// Gives `param` the value of the tensor `name`.
    pub fn load(&mut self, name: &str, param: &Param, device: &Device) -> Result<()> {
        let mut parts = param.blocks();
        if parts.len() > 1 && self.reads_whole_tensors() {
            if Kernels::of(device) == Kernels::Cpu || param.is_streamed() {
                let cause =
                    format!("`{name}` can only be read whole from this format, which the budget does not allow");
                return Err(Error::invalid(&self.path, cause, "convert it to .safetensors, or raise --memory"));
            }
            parts = std::iter::once(0..param.elements()).collect();
        }
        let (stored, shape) = (self.origin(name, &param.stored_shape())?, param.shape().to_vec());
        let is_filters = param.is_filters();
        let read = move |part| {
            let mut values = stored(part)?;
            if let (true, &[_, height, width, inputs]) = (is_filters, &shape[..]) {
                transpose_each(&mut values, inputs, height * width);
            }
            Ok(values)
        };
        if param.is_streamed() {
            param.stream_from(Box::new(read));
            return Ok(());
        }
        for part in parts {
            param.set_block(part.clone(), read(part)?, device);
        }
        param.check()
    }

    pub(crate) fn reads_whole_tensors(&self) -> bool {
        match &self.content {
            Content::Shards(shards) => shards.iter().any(Self::reads_whole_tensors),
            content => matches!(content, Content::Pytorch(..)),
        }
    }

    /// The elements of the tensor `name`, which must have `shape`, converted to f32.
    pub fn read(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.origin(name, shape)?(0..shape.iter().product())
    }

    /// Some of those elements.
    #[doc(hidden)]
    pub fn read_part(&mut self, name: &str, shape: &[usize], part: Range<usize>) -> Result<Vec<f32>> {
        self.origin(name, shape)?(part)
    }

    /// What reads some of those elements, now or later.
    fn origin(&self, name: &str, shape: &[usize]) -> Result<Origin> {
        let unfit =
            |cause: String| Error::invalid(&self.path, cause, "use the weights that belong to this config.json");
        match self.shape(name) {
            None => return Err(unfit(format!("it has no tensor `{name}`"))),
            Some(found) if found != shape => return Err(unfit(format!("`{name}` has shape {found:?}, not {shape:?}"))),
            Some(_) => {}
        }
        let (path, label) = (self.path.clone(), name.to_owned());
        let unreadable = move |cause| Error::invalid(&path, format!("`{label}` cannot be read ({cause})"), REFETCH);
        Ok(match &self.content {
            Content::Safetensors { file, start, tensors } => {
                let info = tensors.info(name).expect("its shape was found");
                let (file, start, dtype) = (file.clone(), start + info.data_offsets.0 as u64, info.dtype);
                Box::new(move |part| read_at(&file, start, dtype, part).map_err(&unreadable))
            }
            Content::Pytorch(reader, _) => {
                let (reader, name) = (reader.clone(), name.to_owned());
                Box::new(move |part| unpickle(&reader, &name, part).map_err(&unreadable))
            }
            Content::Shards(shards) => {
                let shard = shards.iter().find(|shard| shard.shape(name).is_some());
                return shard.expect("its shape was found").origin(name, shape);
            }
        })
    }
}

/// `part` of the elements that lie in `file` from `start` on.
fn read_at(file: &Mutex<File>, start: u64, dtype: Dtype, part: Range<usize>) -> io::Result<Vec<f32>> {
    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
    file.seek(SeekFrom::Start(start + (part.start * dtype.bitsize() / 8) as u64))?;
    convert(&mut *file, dtype, part.len())
}

/// `part` of the tensor `name`, all of whose bytes are read for it.
fn unpickle(reader: &Mutex<PytorchReader>, name: &str, part: Range<usize>) -> io::Result<Vec<f32>> {
    let reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
    let tensor = reader.get(name).expect("its shape was found");
    let dtype = match tensor.dtype() {
        pytorch_reader::DType::F64 => Dtype::F64,
        pytorch_reader::DType::F32 => Dtype::F32,
        pytorch_reader::DType::F16 => Dtype::F16,
        pytorch_reader::DType::BF16 => Dtype::BF16,
        _ => Dtype::I64,
    };
    let bytes = tensor.read()?;
    convert(&mut bytes.get(part.start * dtype.bitsize() / 8..).unwrap_or_default(), dtype, part.len())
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

/// Transposes each of the `rows` x `columns` matrices that follow one another in `values`.
pub(super) fn transpose_each(values: &mut [f32], rows: usize, columns: usize) {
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
    use crate::{
        Init, Params,
        ops::{self, testing::cases},
        weights::save,
    };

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
