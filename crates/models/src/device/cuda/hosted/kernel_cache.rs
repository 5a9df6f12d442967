//! Compiled kernels on disk. A file is a checksum and an image, and is named by all that the image was made from.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_128;

/// The folder. If it cannot be read or written, kernels are only compiled more often.
pub(super) struct KernelCache(pub(super) PathBuf);

impl KernelCache {
    /// The image that `compiler` makes of `source`.
    pub(super) fn get_or_compile(
        &self,
        compiler: &str,
        source: &str,
        compile: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<Vec<u8>, String> {
        let path = self.0.join(format!("{:032x}.kernel", xxh3_128(format!("{compiler}\0{source}").as_bytes())));
        read(&path).map_or_else(|| compile().inspect(|image| drop(self.write(&path, image))), Ok)
    }

    fn write(&self, path: &Path, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(&checksum(image))?;
        draft.write_all(image)?;
        Ok(draft.persist(path).map(drop)?)
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (recorded, image) = file.split_first_chunk()?;
    (*recorded == checksum(image)).then(|| image.to_vec())
}

fn checksum(image: &[u8]) -> [u8; 16] {
    xxh3_128(image).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_kept_for_its_compiler_and_source_unless_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache(folder.path().join("kernels"));
        let get =
            |compiler, source, fresh: u8| cache.get_or_compile(compiler, source, || Ok(vec![fresh; 9])).unwrap()[0];
        assert_eq!([get("12.8", "a", 1), get("12.8", "a", 2), get("13.0", "a", 3), get("12.8", "b", 4)], [1, 1, 3, 4]);
        for (length, fresh) in [(24, 5), (3, 6)] {
            for entry in fs::read_dir(&cache.0).unwrap() {
                fs::File::options().write(true).open(entry.unwrap().path()).unwrap().set_len(length).unwrap();
            }
            assert_eq!([get("12.8", "a", fresh), get("12.8", "a", 0)], [fresh, fresh]);
        }
    }
}
