//! Weights and gradients on their way between processes, in buckets of a bounded size.

use std::collections::VecDeque;

use burn::tensor::{Device, Tensor};
use lowburn_models::{
    Param, Params,
    execution::{Piece, Side},
};

use super::{Team, link::Link, mpi::Pending, portion::part};

/// The most elements in a bucket: 4 MiB.
pub(crate) const BUCKET: usize = 1 << 20;
/// The most buckets that MPI is summing at once.
pub(crate) const IN_FLIGHT: usize = 4;

/// Pieces of parameters that travel together.
#[derive(Debug)]
pub(super) struct Bucket {
    /// The process that gets the sum of their gradients, updates them, and sends the result to the others.
    pub(super) owner: usize,
    pub(super) pieces: Vec<Piece>,
    /// Their gradients are complete once the backward pass has left this stage. If that is not known, at its end.
    pub(super) first_use: Option<usize>,
}

impl Bucket {
    /// Lays `params` end to end, gives each of `owners` an equal run of them, and cuts the runs into buckets.
    pub(super) fn fill(params: &[&Param], owners: usize) -> Vec<Self> {
        let total = params.iter().map(|param| param.elements()).sum();
        let mut pieces: VecDeque<Piece> = params.iter().flat_map(|param| Piece::all_of(param)).collect();
        let mut take = |mut room: usize| {
            let mut taken = Vec::new();
            while room > 0 {
                let (piece, rest) = pieces.pop_front().expect("the runs add up to the total").split(room);
                rest.into_iter().for_each(|rest| pieces.push_front(rest));
                room -= piece.range().len();
                taken.push(piece);
            }
            taken
        };
        let mut buckets = Vec::new();
        for owner in 0..owners {
            let run = part(total, owner, owners);
            let lengths = run.clone().step_by(BUCKET).map(|start| BUCKET.min(run.end - start));
            buckets.extend(lengths.map(|length| Self { owner, pieces: take(length), first_use: None }));
        }
        buckets
    }

    /// Gives every process the owner's values.
    pub(super) fn spread(&self, link: &Link, device: &Device) {
        let length = self.pieces.iter().map(|piece| piece.range().len()).sum();
        let own = (self.owner == link.rank).then(|| Piece::pack(&self.pieces, Side::Value, device));
        let received = match link.cards.get() {
            Some(cards) => Some(cards.spread(self.owner, own.unwrap_or_else(|| Tensor::zeros([length], device)))),
            None => {
                let mut values = own.map_or_else(|| vec![0.0; length], Piece::to_host);
                link.mpi.spread(link.tensors, &mut values, self.owner);
                (self.owner != link.rank).then(|| Piece::to_device(values, device))
            }
        };
        if let Some(values) = received.filter(|_| self.owner != link.rank) {
            Piece::unpack(&self.pieces, Side::Value, &values);
        }
    }
}

impl Team {
    /// Gives every process the values that the leader has loaded into `params`.
    pub(crate) fn copy_from_leader(self, params: &Params, device: &Device) -> crate::Result<()> {
        if let Some(link) = self.agree(Ok(self.0))? {
            Bucket::fill(&params.iter().collect::<Vec<_>>(), 1).iter().for_each(|bucket| bucket.spread(link, device));
        }
        Ok(())
    }
}

/// One step's gradients, as they are summed at their owners. Every process starts the buckets in the same order.
pub(crate) struct Summing<'a> {
    link: &'static Link,
    device: &'a Device,
    waiting: &'a [Bucket],
    under_way: VecDeque<(&'a Bucket, Pending)>,
}

impl<'a> Summing<'a> {
    pub(super) fn new(link: &'static Link, buckets: &'a [Bucket], device: &'a Device) -> Self {
        Self { link, device, waiting: buckets, under_way: VecDeque::new() }
    }

    /// Starts what is complete now that the step's last backward pass has left `stage`. It never waits, since another
    /// process may need this one at a meeting before it starts the same buckets.
    pub(crate) fn passed(&mut self, stage: usize) {
        while self.under_way.front_mut().is_some_and(|(_, sum)| self.link.mpi.has_ended(sum)) {
            self.finish_oldest();
        }
        let is_complete = |bucket: &Bucket| bucket.first_use.is_some_and(|first| first >= stage);
        while self.under_way.len() < IN_FLIGHT && self.waiting.first().is_some_and(is_complete) {
            self.start_next();
        }
    }

    /// Sums the rest. Each owner then has the whole batch's gradient of its own pieces.
    pub(crate) fn finish(mut self) {
        while !(self.waiting.is_empty() && self.under_way.is_empty()) {
            let has_room = self.under_way.len() < IN_FLIGHT;
            if has_room && !self.waiting.is_empty() { self.start_next() } else { self.finish_oldest() }
        }
    }

    fn start_next(&mut self) {
        let (bucket, link) = (self.waiting.split_off_first().expect("a bucket is waiting"), self.link);
        let gradient = Piece::pack(&bucket.pieces, Side::Gradient, self.device);
        let Some(cards) = link.cards.get() else {
            let sum = link.mpi.start_sum(link.tensors, Piece::to_host(gradient), Some(bucket.owner));
            return self.under_way.push_back((bucket, sum));
        };
        let sum = cards.sum_at(bucket.owner, gradient);
        if bucket.owner == link.rank {
            Piece::unpack(&bucket.pieces, Side::Gradient, &sum);
        }
    }

    fn finish_oldest(&mut self) {
        let (bucket, sum) = self.under_way.pop_front().expect("a bucket is under way");
        let sum = self.link.mpi.finish(sum);
        if bucket.owner == self.link.rank {
            Piece::unpack(&bucket.pieces, Side::Gradient, &Piece::to_device(sum, self.device));
        }
    }
}

#[cfg(test)]
mod tests {
    use lowburn_models::Init;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_element_is_in_one_bucket_and_the_owners_have_equal_shares(
            shapes in prop::collection::vec([1usize..4000, 1usize..3000], 1..6),
            owners in 1usize..70,
        ) {
            let mut params = Params::default();
            for (place, shape) in shapes.iter().enumerate() {
                params.weight(place.to_string(), shape, Init::Constant(0.0));
            }
            let (mut shares, mut ends) = (vec![0; owners], vec![0; shapes.len()]);
            for bucket in Bucket::fill(&params.iter().collect::<Vec<_>>(), owners) {
                let length: usize = bucket.pieces.iter().map(|piece| piece.range().len()).sum();
                prop_assert!((1..=BUCKET).contains(&length));
                shares[bucket.owner] += length;
                for piece in bucket.pieces {
                    let end = &mut ends[piece.param().name().parse::<usize>().unwrap()];
                    prop_assert_eq!(std::mem::replace(end, piece.range().end), piece.range().start);
                }
            }
            prop_assert_eq!(ends, params.iter().map(Param::elements).collect::<Vec<_>>());
            prop_assert!(shares[0] - shares[owners - 1] <= 1 && shares.is_sorted_by(|a, b| a >= b));
        }
    }
}
