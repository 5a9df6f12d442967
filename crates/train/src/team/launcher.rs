//! What the environment says of the launcher that started this process.

use std::{env, ffi::OsString};

use crate::{Error, Result};

/// The MPI library to load, or `off`.
const CHOSEN: &str = "LOWBURN_MPI";
const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.40.dylib"];
/// MPICH, and the libraries that keep its binary interface.
const MPICH: &[&str] = &["libmpich.so.12", "libmpi.so.12", "libmpi.12.dylib"];

/// The variables that hold the number of processes. The innermost launcher comes first: `mpirun` may run inside `srun`.
const SIZES: [(&str, Kind); 5] = [
    ("OMPI_COMM_WORLD_SIZE", Kind::OpenMpi),
    ("PMI_SIZE", Kind::Mpich),
    ("MV2_COMM_WORLD_SIZE", Kind::Mpich),
    ("LOCAL_WORLD_SIZE", Kind::Torchrun),
    ("SLURM_STEP_NUM_TASKS", Kind::Slurm),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    OpenMpi,
    Mpich,
    /// `srun`, without the interface that MPICH reads.
    Slurm,
    Torchrun,
}

/// A launcher that has started several processes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Launcher {
    kind: Kind,
    variable: &'static str,
    pub(super) size: usize,
    chosen: Option<OsString>,
}

impl Launcher {
    pub(super) fn find() -> Result<Option<Self>> {
        let launcher = Self::of(|name| env::var_os(name).filter(|value| !value.is_empty()));
        match launcher {
            Some(launcher) if launcher.kind == Kind::Torchrun => Err(launcher.refusal("torchrun does not provide MPI")),
            _ => Ok(launcher),
        }
    }

    fn of(read: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let chosen = read(CHOSEN);
        let (variable, kind) = SIZES.into_iter().find(|(variable, _)| read(variable).is_some())?;
        let variable = if kind == Kind::Torchrun { "WORLD_SIZE" } else { variable };
        let size = read(variable)?.to_str()?.trim().parse().ok()?;
        (size > 1 && chosen.as_ref().is_none_or(|chosen| chosen != "off")).then_some(Self {
            kind,
            variable,
            size,
            chosen,
        })
    }

    /// The libraries that may belong to it, the likeliest first.
    pub(super) fn libraries(&self) -> Vec<OsString> {
        let families = if self.kind == Kind::Mpich { [MPICH, OPEN_MPI] } else { [OPEN_MPI, MPICH] };
        self.chosen.clone().map_or_else(|| families.concat().into_iter().map(Into::into).collect(), |name| vec![name])
    }

    pub(super) fn refusal(&self, cause: &str) -> Error {
        let remedy = match self.kind {
            Kind::Torchrun => "Start it with mpirun or srun".into(),
            Kind::Slurm => format!("Give srun --mpi=pmix or --mpi=pmi2, and name that MPI's library in {CHOSEN}"),
            Kind::OpenMpi | Kind::Mpich => format!("Name the library of the launcher's own MPI in {CHOSEN}"),
        };
        Error::Usage(format!(
            "this is one of {size} processes ({} is {size}), and it cannot join the others: {cause}. {remedy}; or, if \
             each process is meant to be a job of its own, set {CHOSEN}=off",
            self.variable,
            size = self.size
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_launcher_of_several_processes_counts_and_the_innermost_wins() {
        let found = |variables: &[(&str, &str)]| {
            let read = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into());
            Launcher::of(read).map(|launcher| (launcher.kind, launcher.size))
        };
        // A batch script has the allocation's size, but runs once.
        assert_eq!(found(&[("SLURM_NTASKS", "8")]), None);
        assert_eq!(found(&[("SLURM_STEP_NUM_TASKS", "8")]), Some((Kind::Slurm, 8)));
        assert_eq!(found(&[("SLURM_STEP_NUM_TASKS", "2"), ("OMPI_COMM_WORLD_SIZE", "8")]), Some((Kind::OpenMpi, 8)));
        assert_eq!(found(&[("SLURM_STEP_NUM_TASKS", "2"), ("OMPI_COMM_WORLD_SIZE", "1")]), None);
        assert_eq!(found(&[("LOCAL_WORLD_SIZE", "1"), ("WORLD_SIZE", "4")]), Some((Kind::Torchrun, 4)));
        assert_eq!(found(&[("PMI_SIZE", "4"), (CHOSEN, "off")]), None);
    }
}
