//! NVRTC, NVIDIA's run-time compiler: choosing a copy that suits the card and its driver, and compiling with it.

use std::{
    collections::BTreeSet,
    ffi::{CString, c_char, c_int, c_void},
    fmt,
    path::{Path, PathBuf},
    ptr,
};

use super::libraries::{self, CHOSEN, Loaded, NVRTC};
use crate::device::{
    Missing,
    cuda::card::{Card, OLDEST, Version},
};

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The two calls that read one result of a program.
#[derive(Clone, Copy)]
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

pub(super) struct Nvrtc {
    path: PathBuf,
    version: Version,
    target: Target,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    image: Output,
    log: Output,
}

/// What kernels are compiled to, and for which compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    /// Machine code. It loads on any driver of NVRTC's major version or a later one.
    Cubin(i32),
    /// For a card that NVRTC has no machine code for. The driver translates it, if it is no older than NVRTC.
    Ptx(i32),
}

impl Target {
    /// For an NVRTC of `version` that knows the architectures `known`.
    fn choose(version: Version, known: &[i32], has_cubin: bool, driver: Version, card: i32) -> Result<Self, String> {
        let nearest = known.iter().copied().filter(|&architecture| architecture <= card).max();
        match nearest {
            _ if version < OLDEST => Err(format!("it is older than {OLDEST}")),
            _ if version.0 > driver.0 => Err("it is newer than the driver".into()),
            None => Err("it no longer compiles for this card".into()),
            Some(nearest) if has_cubin && nearest / 10 == card / 10 => Ok(Self::Cubin(nearest)),
            Some(nearest) if version <= driver => Ok(Self::Ptx(nearest)),
            Some(_) => Err("it has no machine code for this card, and is newer than the driver".into()),
        }
    }
}

impl Nvrtc {
    /// The first copy on this machine that suits `card`.
    pub(super) fn find(card: &Card) -> Result<Self, Missing> {
        let mut unsuitable = BTreeSet::new();
        for path in NVRTC.find() {
            match Self::open(&path, card) {
                Ok(compiler) => return Ok(compiler),
                Err(cause) => unsuitable.insert(format!("{}: {cause}", path.display())),
            };
        }
        let cause = match unsuitable.first() {
            Some(copy) => format!("no NVRTC that was found suits {card} ({copy})"),
            None => format!("{card} needs NVRTC, NVIDIA's run-time compiler, which was not found"),
        };
        let release = match card.driver {
            Version(11, 7) => "11.7.99",
            Version(11, _) => "11.8.89",
            _ => "12.8.93",
        };
        let package = libraries::wheel("cuda-nvrtc", card.driver, release);
        Err(match std::env::var_os(CHOSEN).filter(|folders| !folders.is_empty()) {
            Some(_) => {
                Missing::new(cause, format!("unset {CHOSEN}, or add a folder that holds {}", package.requirement))
            }
            None => Missing { package: Some(package.clone()), ..Missing::new(cause, format!("run `{package}`")) },
        })
    }

    fn open(path: &Path, card: &Card) -> Result<Self, String> {
        let library = NVRTC.load(path)?;
        let version = version(&library)?;
        let known = architectures(&library).unwrap_or_else(|_| vec![card.architecture]);
        let cubin = Output::named(&library, "CUBIN");
        let target = Target::choose(version, &known, cubin.is_ok(), card.driver, card.architecture);
        let target = target.map_err(|cause| format!("it is version {version}, and {cause}"))?;
        let image = if matches!(target, Target::Cubin(_)) { cubin } else { Output::named(&library, "PTX") }?;
        let log = Output::named(&library, "ProgramLog")?;
        // SAFETY: the fields' types are those of nvrtc.h.
        unsafe {
            let create = library.function("nvrtcCreateProgram")?;
            let compile = library.function("nvrtcCompileProgram")?;
            let destroy = library.function("nvrtcDestroyProgram")?;
            Ok(Self { path: path.to_owned(), version, target, create, compile, destroy, image, log })
        }
    }

    /// All that an image depends on, besides its source.
    pub(super) fn identity(&self) -> String {
        format!("NVRTC {} {}", self.version, self.options().join(" "))
    }

    fn options(&self) -> [String; 2] {
        let architecture = match self.target {
            Target::Cubin(architecture) => format!("sm_{architecture}"),
            Target::Ptx(architecture) => format!("compute_{architecture}"),
        };
        [format!("--gpu-architecture={architecture}"), "--std=c++17".into()]
    }

    /// lowburn's kernels include nothing. Those of a user's 16-bit tensors need a toolkit's or a wheel's headers.
    fn header_options(&self) -> impl Iterator<Item = String> {
        let beside = self.path.ancestors().skip(2).take(2).map(Path::to_owned);
        let prefixes = beside.flat_map(|prefix| [prefix.join("cuda_runtime"), prefix]);
        let folders = prefixes.chain(cubecl::cuda::install::cuda_path()).map(|prefix| prefix.join("include"));
        folders.filter(|folder| folder.is_dir()).map(|folder| format!("--include-path={}", folder.display()))
    }

    /// An image that the driver loads, or the compiler's first error.
    pub(super) fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let text = |text: &str| CString::new(text).map_err(|cause| cause.to_string());
        let options = self.options().into_iter().chain(self.header_options().filter(|_| source.contains("#include")));
        let options: Vec<CString> = options.map(|option| text(&option)).collect::<Result<_, _>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, mut program) = (text(source)?, ptr::null_mut());
        // SAFETY: the texts outlive the calls, and the program is used only between its creation and its end.
        unsafe {
            succeeded((self.create)(&raw mut program, source.as_ptr(), ptr::null(), 0, ptr::null(), ptr::null()))?;
            let image = match succeeded((self.compile)(program, pointers.len() as c_int, pointers.as_ptr())) {
                Ok(()) => self.image.read(program),
                Err(status) => Err(first_error(&self.log.read(program).unwrap_or_default()).unwrap_or(status)),
            };
            (self.destroy)(&raw mut program);
            image.map_err(|cause| format!("{self} did not compile a kernel: {cause}"))
        }
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {} ({})", self.version, self.path.display())
    }
}

impl Output {
    fn named(library: &Loaded, name: &str) -> Result<Self, String> {
        // SAFETY: the fields' types are those that nvrtc.h gives all such pairs.
        unsafe {
            let size = library.function(&format!("nvrtcGet{name}Size"))?;
            Ok(Self { size, copy: library.function(&format!("nvrtcGet{name}"))? })
        }
    }

    /// # Safety
    /// `program` must be alive.
    unsafe fn read(self, program: Program) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC asks for.
        unsafe {
            succeeded((self.size)(program, &raw mut size))?;
            let mut bytes = vec![0; size];
            succeeded((self.copy)(program, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }
}

fn version(library: &Loaded) -> Result<Version, String> {
    let mut version = Version(0, 0);
    // SAFETY: the type is that of nvrtc.h.
    unsafe {
        let ask: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int = library.function("nvrtcVersion")?;
        succeeded(ask(&raw mut version.0, &raw mut version.1)).map(|()| version)
    }
}

fn architectures(library: &Loaded) -> Result<Vec<i32>, String> {
    type Ask = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut count = 0;
    // SAFETY: the type is that of nvrtc.h, and the list has the length that NVRTC asks for.
    unsafe {
        succeeded(library.function::<Ask>("nvrtcGetNumSupportedArchs")?(&raw mut count))?;
        let mut known = vec![0; count.max(0) as usize];
        succeeded(library.function::<Ask>("nvrtcGetSupportedArchs")?(known.as_mut_ptr())).map(|()| known)
    }
}

fn succeeded(status: c_int) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("NVRTC's error {status}")) }
}

fn first_error(log: &[u8]) -> Option<String> {
    String::from_utf8_lossy(log).lines().find(|line| line.contains("error")).map(|line| line.replace('\0', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_suits_both_the_card_and_the_driver() {
        let choose = |nvrtc, driver, card| Target::choose(nvrtc, &[75, 80, 86], true, driver, card).ok();
        assert_eq!(choose(Version(12, 8), Version(12, 4), 86), Some(Target::Cubin(86)));
        assert_eq!(choose(Version(11, 7), Version(13, 0), 89), Some(Target::Cubin(86)));
        assert_eq!(choose(Version(11, 7), Version(13, 0), 90), Some(Target::Ptx(86)));
        assert_eq!(choose(Version(12, 8), Version(12, 4), 90), None);
        assert_eq!(choose(Version(13, 0), Version(12, 8), 86), None);
        assert_eq!(choose(Version(13, 0), Version(13, 0), 61), None);
        assert_eq!(choose(Version(11, 3), Version(12, 0), 86), None);
    }
}
