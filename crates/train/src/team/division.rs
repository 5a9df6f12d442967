//! The optimizer's work and its moments, divided equally among the processes.
//!
//! Each process gets the summed gradient of its own run of the weights, updates that run, and sends it to the others.
//! A checkpoint holds whole moments, so it does not depend on how they were divided.

use std::{collections::HashMap, path::Path};

use lowburn_models::{
    Hardware, Init, Param, Params,
    execution::{self, Piece},
    ops::{Moments, Update},
    weights::{self, WeightsFile},
};

use super::{Summing, Team, buckets::Bucket, link::Link};
use crate::{Result, Task};

pub(crate) struct Division {
    pub(crate) team: Team,
    link: &'static Link,
    hardware: Hardware,
    buckets: Vec<Bucket>,
    /// Each weight's pieces in order, by its name. Those of this process have moments.
    pieces: HashMap<String, Vec<(Piece, Option<Moments>)>>,
    /// For each whole moment by name: its weight's name, and its place among that weight's moments.
    moments: HashMap<String, (String, usize)>,
    /// The moments of this process's pieces, and whatever else the optimizer keeps.
    pub(crate) held: Params,
    /// For each process, the elements of each tensor that it holds.
    pub(crate) holdings: Vec<Vec<usize>>,
}

impl Division {
    /// Divides the moments of `weights`, which are among the optimizer's `state`. `None` for a process that is alone.
    pub(crate) fn new(
        team: Team,
        task: &impl Task,
        hardware: &Hardware,
        state: &Params,
        weights: &[(Param, Moments)],
    ) -> Option<Self> {
        let link = team.0?;
        let buckets = buckets(task, hardware, weights, team.size());
        let mut moments = HashMap::new();
        for (weight, whole) in weights {
            let entry =
                |(place, moment): (usize, &Param)| (moment.name().to_owned(), (weight.name().to_owned(), place));
            moments.extend(whole.all().iter().enumerate().map(entry));
        }
        let mut held = state.only(|param| !moments.contains_key(param.name()));
        let mut holdings = vec![held.iter().map(Param::elements).collect::<Vec<_>>(); team.size()];
        let wholes: HashMap<_, _> = weights.iter().map(|(weight, whole)| (weight.name(), whole)).collect();
        let mut pieces = HashMap::<String, Vec<_>>::new();
        for (owner, piece) in buckets.iter().flat_map(|bucket| bucket.pieces.iter().map(|piece| (bucket.owner, piece)))
        {
            let (name, range) = (piece.param().name(), piece.range());
            holdings[owner].extend(wholes[name].all().iter().map(|_| range.len()));
            let declare = |whole: &Param| {
                held.state(format!("{}[{}..]", whole.name(), range.start), &[range.len()], Init::Constant(0.0))
            };
            let own = (owner == team.rank()).then(|| wholes[name].map(declare));
            pieces.entry(name.to_owned()).or_default().push((piece.clone(), own));
        }
        Some(Self { team, link, hardware: hardware.clone(), buckets, pieces, moments, held, holdings })
    }

    pub(crate) fn start_summing(&self) -> Summing<'_> {
        Summing::new(self.link, &self.buckets, self.hardware.device())
    }

    /// The sum of the squares of the gradient that this process owns, once it has been summed.
    pub(crate) fn own_squares(&self) -> Result<f64> {
        let own = self.buckets.iter().filter(|bucket| bucket.owner == self.team.rank());
        own.map(|bucket| Ok(Piece::gradient_norm(&bucket.pieces, self.hardware.device())?.powi(2))).sum()
    }

    /// Updates this process's pieces of `weight`, and drops its gradient.
    pub(crate) fn update(&self, update: Update, weight: &Param) {
        for (piece, moments) in self.pieces.get(weight.name()).into_iter().flatten() {
            moments.iter().for_each(|moments| piece.update(update, moments, self.hardware.device()));
        }
        weight.discard();
    }

    /// Gives every process the weights that the others have updated.
    pub(crate) fn spread_weights(&self) {
        self.buckets.iter().for_each(|bucket| bucket.spread(self.link, self.hardware.device()));
    }

    /// In the leader, writes the optimizer's whole `state`. The others must [contribute](Division::contribute).
    pub(crate) fn save(&self, path: &Path, state: &Params) -> Result<()> {
        weights::save_from(path, state.iter(), str::to_owned, |param, write| {
            let Some(parts) = self.parts(param) else { return Ok(false) };
            parts.into_iter().try_for_each(|(_, own)| -> Result<()> { Ok(write(&self.fetch(own)?)?) }).map(|()| true)
        })
    }

    pub(crate) fn contribute(&self, state: &Params) -> Result<()> {
        let mut parts = state.iter().filter_map(|param| self.parts(param)).flatten();
        parts.try_for_each(|(_, own)| self.fetch(own).map(drop))
    }

    /// Loads this process's part of the optimizer's whole `state`.
    pub(crate) fn load(&self, file: &mut WeightsFile, state: &Params) -> Result<()> {
        for whole in state.iter() {
            let Some(parts) = self.parts(whole) else {
                file.load(whole.name(), whole, self.hardware.device())?;
                continue;
            };
            for (piece, own) in parts.into_iter().filter_map(|(piece, own)| Some((piece, own?))) {
                own.set(file.read_part(whole.name(), whole.shape(), piece.range())?, self.hardware.device());
            }
        }
        Ok(())
    }

    /// If `whole` is a moment: its pieces in order, with the values of those that this process holds.
    fn parts(&self, whole: &Param) -> Option<Vec<(&Piece, Option<&Param>)>> {
        let (weight, place) = self.moments.get(whole.name())?;
        let pieces = self.pieces.get(weight).into_iter().flatten();
        Some(pieces.map(|(piece, moments)| (piece, moments.as_ref().map(|moments| &moments.all()[*place]))).collect())
    }

    /// The values of a piece of a moment, from the one process that has it as its `own`.
    fn fetch(&self, own: Option<&Param>) -> Result<Vec<f32>> {
        let Some(own) = own else { return self.team.concatenate(Vec::new()) };
        let values = Piece::to_host(own.value());
        self.hardware.finish().and(own.check())?;
        self.team.concatenate(values)
    }
}

/// The buckets of `weights`, last first, which is about the order in which the backward pass completes them.
fn buckets(task: &impl Task, hardware: &Hardware, weights: &[(Param, Moments)], owners: usize) -> Vec<Bucket> {
    let uses = execution::first_uses(|| drop(task.costs(&[task.outline().largest_size], hardware.kernels())));
    let mut buckets = Bucket::fill(&weights.iter().rev().map(|(weight, _)| weight).collect::<Vec<_>>(), owners);
    for bucket in &mut buckets {
        bucket.first_use = bucket.pieces.iter().map(|piece| uses.get(piece.param().name()).copied()).min().flatten();
    }
    buckets
}
