//! Where results go: to a file that appears whole, or as they come to standard output or a pipe.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use lowburn_data::{Draft, Error as FileError};
use same_file::Handle;

use crate::{Result, run::as_text};

const STANDARD_OUTPUT: &str = "standard output";

/// What `predict` was asked for.
pub(crate) struct Wanted {
    pub(crate) destination: Destination,
    /// How many classes to give for each sample.
    #[cfg_attr(not(feature = "image"), expect(dead_code))]
    pub(crate) top_k: Option<usize>,
}

/// What `--out` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    StandardOutput,
    Path(PathBuf),
}

impl Destination {
    /// No path, `-`, and any name of standard output's own file all mean standard output.
    pub(crate) fn new(out: Option<PathBuf>) -> Self {
        match out {
            Some(path) if path != Path::new("-") && !is_standard_output(&path) => Self::Path(path),
            _ => Self::StandardOutput,
        }
    }

    /// The path, if it ends in one of `extensions`, in any letter case.
    pub(crate) fn ending_in(&self, extensions: &[&str]) -> Option<&Path> {
        let Self::Path(path) = self else { return None };
        let own = path.extension()?;
        extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)).then_some(path)
    }

    /// Whether this is standard output, a pipe or a device, none of which can be replaced by a file.
    pub(crate) fn is_stream(&self) -> bool {
        let Self::Path(path) = self else { return true };
        fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    pub(crate) fn open(&self) -> Result<Output> {
        let sink = match self {
            Self::StandardOutput => Sink::Stream(Box::new(io::stdout())),
            Self::Path(path) if self.is_stream() => {
                Sink::Stream(Box::new(File::options().write(true).open(path).map_err(FileError::io(path))?))
            }
            Self::Path(path) => Sink::Draft(Draft::create(path)?),
        };
        Ok(Output { name: self.to_string().into(), sink })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardOutput => f.write_str(STANDARD_OUTPUT),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// As `/dev/stdout` is. A link is opened only if it leads to a plain file, since opening a pipe may wait.
fn is_standard_output(path: &Path) -> bool {
    let same = || io::Result::Ok(Handle::from_path(path)? == Handle::stdout()?);
    path == Path::new("/dev/stdout") || (path.is_symlink() && path.is_file() && same().unwrap_or(false))
}

/// An open [`Destination`].
pub(crate) struct Output {
    name: PathBuf,
    sink: Sink,
}

enum Sink {
    Stream(Box<dyn Write + Send>),
    Draft(Draft),
}

impl Output {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.sink {
            Sink::Stream(stream) => stream.write_all(bytes),
            Sink::Draft(draft) => draft.write_all(bytes),
        };
        Ok(written.map_err(FileError::io(&self.name))?)
    }

    /// Writes one row of CSV, whose cells a spreadsheet will show and not run.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let mut row = csv::Writer::from_writer(Vec::new());
        let written = row.write_record(cells.into_iter().map(|cell| as_text(cell.as_ref()).into_owned()));
        written.map_err(io::Error::from).and_then(|()| row.flush()).map_err(FileError::io(&self.name))?;
        self.write(row.get_ref())
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(match self.sink {
            Sink::Stream(mut stream) => stream.flush().map_err(FileError::io(&self.name)),
            Sink::Draft(draft) => draft.finish(),
        }?)
    }
}
