//! A stage whose samples meet, run on slices of the batch.
//!
//! Each part of the stage sweeps over all slices, and then its meetings are held. Only the parts' inputs are kept, so
//! they can wait in a slower tier; going back, each part is recorded again on one slice at a time.

use std::ops::Range;

use burn::tensor::Tensor;

use super::{Bundle, Outcome, Parked, Parking, Part, Pass, Stage, Tape, Upstream, ranked, unranked};
use crate::{ops::kept::Kept, store::Held};

/// What a stage that ran on slices holds for its backward pass.
#[derive(Default)]
pub struct Sweep {
    parts: Vec<Swept>,
    meetings: Vec<Met>,
}

/// One part, after its sweep.
struct Swept {
    /// For each slice.
    inputs: Vec<Parked>,
    /// For each of an input's tensors, the meeting that it is the result of.
    results_of: Vec<Option<usize>>,
    /// The number of tensors that it returns.
    outputs: usize,
    meetings: Range<usize>,
}

struct Met {
    outcome: Box<dyn Outcome>,
    /// The tensor that it acts on, among its part's outputs.
    place: usize,
    /// For each slice, the rows that it brought.
    rows: Vec<Range<usize>>,
}

impl Sweep {
    /// Runs a stage, of which `slices` has each slice's copy, and returns each slice's output. Unless `pass` records,
    /// the sweep keeps nothing and has no backward pass.
    pub fn forward(slices: &[&Stage], mut bundles: Vec<Parked>, pass: Pass, parking: Parking) -> (Vec<Parked>, Self) {
        let mut sweep = Self::default();
        let mut results_of = vec![None; bundles[0].count()];
        for (index, part) in slices[0].parts.iter().enumerate() {
            let inputs: Vec<_> = bundles.iter_mut().map(|bundle| bundle.split_off(part.reach)).collect();
            let read = results_of.split_off(bundles[0].count());
            let kept = if pass.records() { inputs.clone() } else { Vec::new() };

            let first = sweep.meetings.len();
            let copies: Vec<_> = slices.iter().map(|stage| &stage.parts[index]).collect();
            let outputs = sweep.run_and_meet(&copies, inputs, pass, parking);
            let meetings = first..sweep.meetings.len();

            let count = outputs[0].count();
            let result_of = |place| meetings.clone().find(|&meeting| sweep.meetings[meeting].place == place);
            results_of.extend((0..count).map(result_of));
            bundles = bundles.into_iter().zip(outputs).map(|(rest, output)| rest.joined(output)).collect();
            sweep.parts.push(Swept { inputs: kept, results_of: read, outputs: count, meetings });
        }
        assert!(results_of.iter().all(Option::is_none), "a stage must use up the results of its meetings");
        (bundles, sweep)
    }

    /// Takes the gradients of each slice's output, adds to those of the parameters, and returns those of the inputs.
    pub fn backward(mut self, slices: &[&Stage], mut gradients: Vec<Parked>, parking: Parking) -> Vec<Parked> {
        while let Some(mut swept) = self.parts.pop() {
            let index = self.parts.len();
            self.meetings[swept.meetings.clone()].iter_mut().for_each(|met| met.outcome.conclude());
            let pairs = std::mem::take(&mut swept.inputs).into_iter().zip(&mut gradients);
            let pairs = pairs.map(|(input, gradient)| input.joined(gradient.split_off(swept.outputs))).collect();
            let found = parking.each(pairs, |slice, pair| {
                let (input, gradient) = pair.split_at(swept.results_of.len());
                self.differentiate(&slices[slice].parts[index], &swept, slice, input, gradient)
            });
            gradients = gradients.into_iter().zip(found).map(|(rest, found)| rest.joined(found)).collect();
        }
        gradients
    }

    /// Runs one part on every slice, holds its meetings, and returns its outputs with their results in place.
    fn run_and_meet(&mut self, slices: &[&Part], inputs: Vec<Parked>, pass: Pass, parking: Parking) -> Vec<Parked> {
        let unrecorded = if pass.records() { Pass::Train } else { pass };
        let meetings = &slices[0].meetings;
        let mut rows = vec![Vec::new(); meetings.len()];
        let mut outputs = parking.each(inputs, |slice, input| {
            let output = (slices[slice].forward)(input, unrecorded, Upstream::Unknown);
            for ((depth, meeting), rows) in meetings.iter().zip(&mut rows) {
                let own = meeting.rows(&output.0[output.0.len() - 1 - depth].tensor, pass);
                rows.extend(own.map(|own| parking.hold(unranked(own))));
            }
            output
        });
        for ((depth, meeting), rows) in meetings.iter().zip(rows) {
            let place = outputs[0].count() - 1 - depth;
            let ranges = row_ranges(&rows, outputs.len());
            let fetch = |rows: Held| ranked::<2>(rows.request().arrive(parking.hardware.device()).0);
            let gathered = (!rows.is_empty()).then(|| Tensor::cat(rows.into_iter().map(fetch).collect(), 0));
            let outcome = meeting.meet(gathered, outputs[0].shape(place), pass, pass.records());
            Parked::share(&mut outputs, place, outcome.shared());
            self.meetings.push(Met { outcome, place, rows: ranges });
        }
        outputs
    }

    /// One part's backward pass on one slice, from its own meetings back to those whose results it read.
    fn differentiate(&mut self, part: &Part, swept: &Swept, slice: usize, input: Bundle, gradient: Bundle) -> Bundle {
        let (output, tape) =
            Tape::record(input.clone(), |input| (part.forward)(input, Pass::Record, Upstream::Unknown));
        let own = &self.meetings[swept.meetings.clone()];
        let through_meeting =
            |(place, (x, gradient)): (usize, (Tensor<1>, Tensor<1>))| match own.iter().find(|met| met.place == place) {
                Some(met) => met.outcome.input_gradient(as_kept(x), gradient, met.rows[slice].clone()),
                None => gradient,
            };
        let pairs = output.into_tensors().zip(gradient.into_tensors());
        let found = tape.backward(pairs.enumerate().map(through_meeting).collect());
        for ((result, gradient), meeting) in input.tensors().zip(found.tensors()).zip(&swept.results_of) {
            if let Some(meeting) = *meeting {
                self.meetings[meeting].outcome.tally(&as_kept(result.clone()), gradient);
            }
        }
        found
    }
}

/// `tensor` with the rounding that it would have had from waiting on the tape of a whole batch.
fn as_kept(tensor: Tensor<1>) -> Tensor<1> {
    let kept = Kept::new(&tensor);
    drop(tensor);
    kept.restore()
}

/// Where the rows of each of `slices` lie among all. They are empty if no slice brought any.
fn row_ranges(rows: &[Held], slices: usize) -> Vec<Range<usize>> {
    let mut end = 0;
    let range = |slice: usize| {
        let start = end;
        end += rows.get(slice).map_or(0, |rows| rows.shape()[0]);
        start..end
    };
    (0..slices).map(range).collect()
}
