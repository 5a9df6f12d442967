//! The processes' devices: who shares one, and NCCL between those that have a card each.

use lowburn_models::{DeviceChoice, Hardware};

use super::Team;
use crate::Result;

impl Team {
    /// The device that this process takes when the job names `choice`.
    pub(crate) fn device(self, choice: DeviceChoice) -> DeviceChoice {
        if self.is_alone() { choice } else { choice.for_process(self.on_this_machine().0) }
    }

    /// Finds out which processes take the same card. Slurm may show each its own under the number 0.
    pub(crate) fn compare_cards(self, choice: DeviceChoice) -> Result<()> {
        if let Some(link) = self.0 {
            let identities = self.gather(self.device(choice).card_identity().map(u128::to_be_bytes))?;
            link.card_sharers.get_or_init(|| identities.iter().filter(|card| **card == identities[link.rank]).count());
        }
        Ok(())
    }

    /// The processes that use the memory of `hardware`, this one included.
    pub(crate) fn sharers(self, hardware: &Hardware) -> usize {
        let (is_card, neighbours) = (matches!(hardware.choice(), DeviceChoice::Cuda(_)), self.on_this_machine().1);
        let sharers = self.0.and_then(|link| link.card_sharers.get()).filter(|_| is_card);
        sharers.map_or(neighbours, |&sharers| sharers.min(neighbours))
    }

    /// Connects the processes' cards by NCCL. If that cannot be done, the result says why, and MPI does its work.
    pub(crate) fn connect_cards(self, hardware: &Hardware) -> Result<Result<(), String>> {
        let Some(link) = self.0 else { return Ok(Ok(())) };
        let connector = match self.sharers(hardware) {
            1 => hardware.connector(),
            sharers => Err(format!("{sharers} processes share one card")),
        };
        let connector = match self.unless_any_lacks(connector)? {
            Ok(connector) => connector,
            Err(reason) => return Ok(Err(reason)),
        };
        let invitation = self.on_leader(|| Ok(connector.invitation()))?;
        let cards = invitation.and_then(|invitation| connector.connect(&invitation, self.rank(), self.size()));
        Ok(self.unless_any_lacks(cards)?.map(|cards| _ = link.cards.set(cards)))
    }

    /// `own`, or the first reason why a process has none.
    fn unless_any_lacks<T>(self, own: Result<T, String>) -> Result<Result<T, String>> {
        let reasons = self.gather(own.as_ref().err().cloned())?;
        Ok(reasons.into_iter().flatten().next().map_or(own, Err))
    }
}
