//! Checksums of the files in a folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::Path,
};

/// CRC-32C by each file's path within the folder, with `/` between its parts on every system.
pub(crate) type Checksums = BTreeMap<String, u32>;

pub(crate) fn of_file(path: &Path) -> io::Result<u32> {
    let mut sum = crc32c::Crc32cWriter::new(io::sink());
    io::copy(&mut io::BufReader::with_capacity(1 << 18, File::open(path)?), &mut sum)?;
    Ok(sum.crc32c())
}

pub(super) fn of_folder(folder: &Path) -> io::Result<Checksums> {
    let mut sums = Checksums::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            sums.extend(of_folder(&entry.path())?.into_iter().map(|(inner, sum)| (format!("{name}/{inner}"), sum)));
        } else {
            sums.insert(name, of_file(&entry.path())?);
        }
    }
    Ok(sums)
}

/// Fails unless each of the `expected` files is in `folder` as it was. Other files do not matter.
pub(super) fn verify(folder: &Path, expected: &Checksums) -> io::Result<()> {
    for (name, &sum) in expected {
        if of_file(&folder.join(name))? != sum {
            return Err(io::Error::other(format!("{name} does not match its checksum")));
        }
    }
    Ok(())
}
