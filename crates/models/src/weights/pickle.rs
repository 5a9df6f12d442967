//! Writes `pytorch_model.bin`: a zip archive of one pickle that describes the tensors, and a file for each one's data.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{disk, saving::for_each_piece};
use crate::{Error, Param, Result};

/// Writes `params`, which are not filters, under their own names, and syncs the file to the disk.
pub(crate) fn save_pickle<'a>(path: &Path, params: impl Iterator<Item = &'a Param> + Clone) -> Result<()> {
    let mut archive = ZipWriter::new(File::create(path).map_err(Error::io(path))?);
    let entries: Vec<u8> = params.clone().flat_map(|param| [text(param.name()), tensor(param)].concat()).collect();
    let dictionary = [b"\x80\x02}(", &entries[..], b"u."].concat();
    for (name, content) in [("data.pkl", &dictionary[..]), ("byteorder", b"little"), ("version", b"3\n")] {
        start(&mut archive, name).and_then(|()| archive.write_all(content)).map_err(Error::io(path))?;
    }
    for param in params {
        start(&mut archive, &format!("data/{}", param.name())).map_err(Error::io(path))?;
        for_each_piece(param, |values| archive.write_all(bytemuck::cast_slice(values)).map_err(Error::io(path)))?;
    }
    archive.finish().map_err(io::Error::from).and_then(|file| disk::sync(&file)).map_err(Error::io(path))
}

fn start(archive: &mut ZipWriter<File>, name: &str) -> io::Result<()> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    Ok(archive.start_file(format!("archive/{name}"), stored)?)
}

/// `_rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks)`, with the name as the storage's key.
fn tensor(param: &Param) -> Vec<u8> {
    let shape = param.shape();
    let strides: Vec<usize> = (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    let numbers = |values: &[usize]| tuple(&values.iter().flat_map(|&value| number(value)).collect::<Vec<_>>());
    let storage =
        [&text("storage")[..], b"ctorch\nFloatStorage\n", &text(param.name()), &text("cpu"), &number(param.elements())];
    let arguments = [
        &tuple(&storage.concat())[..],
        b"Q", // The reader looks the storage up.
        &number(0),
        &numbers(shape),
        &numbers(&strides),
        b"\x89", // False
        b"ccollections\nOrderedDict\n)R",
    ];
    [b"ctorch._utils\n_rebuild_tensor_v2\n", &tuple(&arguments.concat())[..], b"R"].concat()
}

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

fn number(number: usize) -> Vec<u8> {
    [b"J", &i32::try_from(number).expect("a Dense module is far smaller").to_le_bytes()[..]].concat()
}

fn tuple(items: &[u8]) -> Vec<u8> {
    [b"(", items, b"t"].concat()
}
