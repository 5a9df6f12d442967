//! How time and memory grow with the threads and with the job.

use anyhow::Result;
use lowburn_data::{image, text};
use serde::Serialize;

use crate::{
    jobs,
    measure::{Bench, Trace},
};

/// The second of two runs over the first.
#[derive(Serialize)]
pub(crate) struct Growth {
    change: &'static str,
    time: f64,
    memory: Option<f64>,
}

/// Makes the smaller run or the larger one, and gives its time.
type Pair<'a> = (&'static str, &'a dyn Fn(bool) -> Result<(f64, Trace)>);

pub(crate) fn run(bench: &Bench) -> Result<Vec<Growth>> {
    let step = |trace: Trace| (trace.step_seconds(1), trace);
    let epoch = |trace: Trace| (trace.step_seconds(1) * trace.seconds.len() as f64, trace);
    let threads = |line: &str, data, more: bool| {
        bench
            .train(&format!("{line} --data DATA --batch-size 16 --threads {}", 1 + usize::from(more)), data, "run")
            .map(step)
    };
    let (photos, sentences, times) = (jobs::photos(bench)?, jobs::sentences(bench)?, |more| if more { 10 } else { 1 });
    let pairs: [Pair; _] = [
        ("ResNet-18: two threads against one", &|more| {
            threads("image --model scratch:resnet18 --max-steps 3", &photos, more)
        }),
        ("TSDAE, MiniLM: two threads against one", &|more| {
            threads("text --model sentence-transformers/all-MiniLM-L6-v2 --max-steps 6", &sentences, more)
        }),
        ("An epoch of 1,600 images against 160", &|more| {
            let data =
                bench.generated(&format!("photos-{more}"), |path| image::generate(path, 4, 40 * times(more), 48, 0))?;
            bench
                .train("image --data DATA --model scratch:resnet18 --image-size 32 --epochs 1", &data, "run")
                .map(epoch)
        }),
        ("An epoch of 3,200 sentences against 320", &|more| {
            let data =
                bench.generated(&format!("lines-{more}.txt"), |path| text::generate(path, 320 * times(more), 0))?;
            bench
                .train("text --data DATA --model scratch:bert-tiny --batch-size 16 --epochs 1", &data, "run")
                .map(epoch)
        }),
        ("The decoder: two threads against one", &|more| {
            bench.decoder(&format!("--gaussians 25600 --steps 6 --threads {}", 1 + usize::from(more))).map(step)
        }),
        ("The decoder: 256,000 Gaussians against 25,600", &|more| {
            bench.decoder(&format!("--gaussians {} --steps 4", 25_600 * times(more))).map(step)
        }),
    ];
    println!("| Change | Time | Peak memory |\n|---|---|---|");
    let measure = |&(change, run): &Pair| {
        let [(before, first), (after, second)] = [run(false)?, run(true)?];
        let memory = first.peak_bytes.zip(second.peak_bytes).map(|(first, second)| second as f64 / first as f64);
        println!(
            "| {change} | {:.2} | {} |",
            after / before,
            memory.map_or("n/a".into(), |ratio| format!("{ratio:.2}"))
        );
        Ok(Growth { change, time: after / before, memory })
    };
    pairs.iter().filter(|(change, _)| change.contains(&bench.options.only)).map(measure).collect()
}
