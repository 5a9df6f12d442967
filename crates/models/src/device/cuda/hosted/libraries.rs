//! Finds NVIDIA's libraries where people have them: in wheels, beside PyTorch, in conda environments and in toolkits.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use libloading::Library;

use crate::device::{Package, cuda::card::Version};

/// A list of folders, like `PATH`. If it is set, no other place is searched.
pub(super) const CHOSEN: &str = "LOWBURN_CUDA_LIBRARIES";

/// Where libraries lie under a toolkit or an environment.
const IN_PREFIX: [&str; 8] = ["", "lib", "lib64", "targets/*/lib", "bin", "bin/x64", "Library/bin", "Library/bin/x64"];
/// Where Python's packages lie under an environment.
const PACKAGES: [&str; 4] = ["", "lib/python3*/*-packages", "Lib/site-packages", "site-packages"];
/// Where libraries lie among Python's packages.
const IN_PACKAGES: [&str; 4] = ["nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64", "torch/lib"];

/// A library's file names on one system, as patterns.
pub(super) struct Names {
    files: &'static [&'static str],
    /// What it loads by name. The system would not look beside it, so that is loaded first.
    companion: &'static str,
}

const NVRTC_ON_WINDOWS: Names = Names { files: &["nvrtc64_*_0.dll"], companion: "nvrtc-builtins64_*[0-9].dll" };
// Some of PyTorch's wheels put a hash into the name.
const NVRTC_ON_LINUX: Names =
    Names { files: &["libnvrtc.so.*", "libnvrtc-[0-9a-f][0-9a-f]*.so.*"], companion: "libnvrtc-builtins.so.*" };
const CUBLAS_ON_WINDOWS: Names = Names { files: &["cublas64_*.dll"], companion: "cublasLt64_*.dll" };
const CUBLAS_ON_LINUX: Names = Names { files: &["libcublas.so.*"], companion: "libcublasLt.so.*" };
pub(super) const NVRTC: Names = if cfg!(windows) { NVRTC_ON_WINDOWS } else { NVRTC_ON_LINUX };
pub(super) const CUBLAS: Names = if cfg!(windows) { CUBLAS_ON_WINDOWS } else { CUBLAS_ON_LINUX };
/// It exists for Linux alone, and loads nothing by name.
pub(super) const NCCL: Names = Names { files: &["libnccl.so.2"], companion: "libnccl.so.2" };

impl Names {
    /// Every copy on this machine, the preferred ones first.
    pub(super) fn find(&self) -> impl Iterator<Item = PathBuf> {
        roots().flat_map(|root| self.under(&root))
    }

    fn under(&self, root: &Path) -> Vec<PathBuf> {
        let in_packages = PACKAGES.iter().flat_map(|site| IN_PACKAGES.map(|folder| Path::new(site).join(folder)));
        let folders = IN_PREFIX.iter().map(PathBuf::from).chain(in_packages);
        let patterns = folders.flat_map(|folder| self.files.iter().map(move |file| folder.join(file)));
        patterns.flat_map(|pattern| matches(root, pattern)).collect()
    }

    /// Loads the copy at `path` for the life of the process.
    pub(super) fn load(&self, path: &Path) -> Result<Loaded, String> {
        let open = |path: &Path| {
            // SAFETY: it is one of NVIDIA's libraries, from a folder that the user runs programs from.
            unsafe { Library::new(path) }.map(|library| &*Box::leak(Box::new(library)))
        };
        let companions = matches(path.parent().unwrap_or(path), self.companion);
        companions.iter().filter(|file| major_version(file) == major_version(path)).for_each(|file| drop(open(file)));
        open(path).map(Loaded).map_err(|cause| format!("it does not load ({})", cause.source().unwrap_or(&cause)))
    }
}

/// One of NVIDIA's libraries.
pub(super) struct Loaded(&'static Library);

impl Loaded {
    /// # Safety
    /// `F` must be the type of the function called `name`.
    pub(super) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        unsafe { self.0.get::<F>(name) }.map(|function| *function).map_err(|_| format!("it lacks {name}"))
    }
}

/// The major release of CUDA in a library's file name: 12 for `libcublas.so.12` and for `nvrtc64_120_0.dll`.
pub(super) fn major_version(path: &Path) -> Option<i32> {
    let name = path.file_name()?.to_str()?;
    name.split_once(".so.").or(name.split_once("64_"))?.1.get(..2)?.parse().ok()
}

/// NVIDIA's wheel of `library` for a driver of CUDA `driver`, and where lowburn looks for it.
pub(super) fn wheel(library: &str, driver: Version, release: &str) -> Package {
    let name = format!("nvidia-{library}-cu{}", driver.0.min(12));
    Package { requirement: format!("{name}=={release}"), folder: wheels().join(format!("{name}-{release}")) }
}

fn wheels() -> PathBuf {
    crate::cache_folder().join("cuda")
}

/// What lies under `root` by `pattern`, later versions first.
fn matches(root: &Path, pattern: impl AsRef<Path>) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern);
    let mut found: Vec<_> = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect();
    found.reverse();
    found
}

/// The folders to look under. Python is asked only if the search gets that far.
fn roots() -> Box<dyn Iterator<Item = PathBuf>> {
    static PYTHONS: LazyLock<Vec<PathBuf>> = LazyLock::new(python_folders);
    let chosen = folders_in(CHOSEN);
    if !chosen.is_empty() {
        return Box::new(chosen.into_iter().flat_map(std::path::absolute));
    }
    let loader = folders_in(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" });
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"].into_iter().flat_map(folders_in);
    let python = std::iter::once(()).flat_map(|()| PYTHONS.clone());
    let own = env::current_exe().ok().and_then(|program| installed_in(&program));
    let fetched = own.into_iter().chain(matches(&wheels(), "*"));
    let all = loader.into_iter().chain(fetched).chain(environments).chain(python).chain(toolkits());
    // A relative entry would load code from whichever folder holds the data.
    Box::new(all.filter(|folder| folder.is_absolute()))
}

/// The environment that `pip` has put `program` into, which need not be active. `lowburn[cuda]` fills the same one.
fn installed_in(program: &Path) -> Option<PathBuf> {
    let folder = program.parent().filter(|folder| folder.ends_with("bin") || folder.ends_with("Scripts"))?;
    folder.parent().map(Path::to_owned)
}

fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// Where installers put a toolkit.
fn toolkits() -> Vec<PathBuf> {
    if cfg!(windows) {
        let programs = folders_in("ProgramFiles");
        programs.iter().flat_map(|folder| matches(folder, "NVIDIA GPU Computing Toolkit/CUDA/v*")).collect()
    } else {
        let places = ["usr/local/cuda*", "opt/cuda", "usr/lib/*-linux-gnu", "usr/lib64"];
        places.into_iter().flat_map(|place| matches(Path::new("/"), place)).collect()
    }
}

/// The prefix and the package folders of the Python on `PATH`.
fn python_folders() -> Vec<PathBuf> {
    let ask = |python: &str| {
        let mut command = Command::new(python);
        command.args(["-X", "utf8", "-c", "import sys; print(sys.prefix, *sys.path, sep='\\n')"]).stdin(Stdio::null());
        let answer = command.output().ok().filter(|answer| answer.status.success())?;
        Some(String::from_utf8_lossy(&answer.stdout).lines().map(PathBuf::from).collect())
    };
    let pythons = if cfg!(windows) { ["python", "py"] } else { ["python3", "python"] };
    pythons.into_iter().find_map(ask).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_kind_of_installation_is_found_and_near_misses_are_not() {
        let cases = [
            (NVRTC_ON_LINUX, "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2", Some(11)),
            (NVRTC_ON_LINUX, "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13", Some(13)),
            (NVRTC_ON_LINUX, "torch/lib/libnvrtc-672ee683.so.11.2", Some(11)),
            (NVRTC_ON_LINUX, "targets/x86_64-linux/lib/libnvrtc.so.12.4.127", Some(12)),
            (NVRTC_ON_LINUX, "lib64/libnvrtc-builtins.so.12.8", None),
            (NVRTC_ON_LINUX, "lib64/libnvrtc.alt.so.12", None),
            (NVRTC_ON_LINUX, "lib64/stubs/libnvrtc.so", None),
            (NVRTC_ON_WINDOWS, "Lib/site-packages/torch/lib/nvrtc64_112_0.dll", Some(11)),
            (NVRTC_ON_WINDOWS, "nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll", Some(12)),
            (NVRTC_ON_WINDOWS, "nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll", Some(13)),
            (NVRTC_ON_WINDOWS, "bin/x64/nvrtc64_130_0.dll", Some(13)),
            (NVRTC_ON_WINDOWS, "bin/nvrtc64_120_0.alt.dll", None),
            (CUBLAS_ON_WINDOWS, "Library/bin/cublas64_12.dll", Some(12)),
            (CUBLAS_ON_LINUX, "nvidia/cublas/lib/libcublas.so.12", Some(12)),
            (CUBLAS_ON_LINUX, "nvidia/cublas/lib/libcublasLt.so.12", None),
        ];
        for (names, file, version) in cases {
            let root = tempfile::Builder::new().prefix("José's [env] ").tempdir().unwrap();
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            assert_eq!(names.under(root.path()).first().and_then(|found| major_version(found)), version, "{file}");
        }
    }

    #[test]
    fn what_pip_installs_with_the_program_is_found_from_the_program() {
        let cases = [
            ("bin/lowburn", "lib/python3.12/site-packages", true),
            ("bin/lowburn", "lib/python3.11/dist-packages", true),
            ("Scripts/lowburn.exe", "Lib/site-packages", true),
            // `pip install --user` on Windows, and `--target`.
            ("Scripts/lowburn.exe", "site-packages", true),
            ("bin/lowburn", "", true),
            ("Downloads/lowburn.exe", "", false),
        ];
        for (program, packages, is_found) in cases {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join(packages).join("nvidia/cuda_nvrtc/bin");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("nvrtc64_120_0.dll"), "").unwrap();
            let found = installed_in(&root.path().join(program)).map(|own| NVRTC_ON_WINDOWS.under(&own));
            assert_eq!(found.is_some_and(|copies| !copies.is_empty()), is_found, "{program}, {packages}");
        }
    }
}
