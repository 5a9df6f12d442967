//! This machine's arithmetic rate and memory bandwidth, and how near each hot op comes to the one that bounds it.

use std::time::Instant;

use anyhow::Result;
use lowburn_models::probes::{self, Work};
use serde::Serialize;

use crate::measure::Spread;

const RUNS: usize = 5;

#[derive(Serialize)]
pub(crate) struct Rate {
    op: String,
    /// In 10⁹ of the unit a second.
    rate: f64,
    unit: &'static str,
    /// Winograd's convolution does less arithmetic than it is credited with, so its share can pass 1.
    share_of_limit: f64,
}

pub(crate) fn run(threads: usize, only: &str) -> Result<Vec<Rate>> {
    let mut rates: Vec<Rate> = Vec::new();
    println!("| Op | Rate | Of the limit |\n|---|---|---|");
    let mut time = |op: &str, work: Work, run: &mut dyn FnMut()| {
        let (amount, unit) = match work {
            Work::Arithmetic(operations) => (operations, "GFLOP/s"),
            Work::Traffic(bytes) => (bytes, "GB/s"),
        };
        // The first of each unit is the limit.
        let limit = rates.iter().find(|rate| rate.unit == unit).map(|limit| limit.rate);
        if limit.is_some() && !op.contains(only) {
            return;
        }
        let timed = (0..=RUNS).map(|_| {
            let started = Instant::now();
            run();
            started.elapsed().as_secs_f64()
        });
        let rate = amount / 1e9 / Spread::of(timed.skip(1)).expect("there are runs").median;
        let share_of_limit = rate / limit.unwrap_or(rate);
        println!("| {op} | {rate:.0} {unit} | {:.0}% |", 100.0 * share_of_limit);
        rates.push(Rate { op: op.into(), rate, unit, share_of_limit });
    };
    rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(|| {
        probes::limits(&mut time);
        probes::ops(&mut time);
    });
    Ok(rates)
}
