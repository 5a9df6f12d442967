//! `train` and `plan` under a launcher such as `mpirun`.

use clap::ArgMatches;
use lowburn_models::DeviceChoice;

use crate::{Error, Result, Trainer, console, tasks::note, team::Team};

/// Runs `command`, as one of the launcher's processes if there is one. All of them then have the same outcome.
pub(super) fn run(matches: &ArgMatches, command: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(("train" | "plan", flags)) = matches.subcommand() else { return command() };
    let team = Team::join()?;
    if !team.leads() {
        console::silence();
    }
    if !team.is_alone() && flags.try_get_one::<bool>("time").is_ok_and(|time| time == Some(&true)) {
        return Err(Error::Usage("--time times one process; leave it out, or train with a small --max-steps".into()));
    }
    team.agree(command())
}

/// Lets NCCL carry the gradients if it can, and says why not where CUDA cards go without it.
pub(super) fn connect_cards(trainer: &Trainer) -> Result<()> {
    if let (Err(reason), DeviceChoice::Cuda(_)) =
        (trainer.team.connect_cards(&trainer.hardware)?, trainer.settings.device)
    {
        note(format!("warning: gradients go through the host's memory, since {reason}"));
    }
    Ok(())
}
