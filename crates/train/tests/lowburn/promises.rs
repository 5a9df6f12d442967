//! The five promises, written once. A task describes a small job as a [`Case`] and says `promises!(ThatCase);`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{BOUND, MIB, Sandbox, assert_tensors_within};

/// A budget under which nothing is split or recomputed.
pub const AMPLE: &str = "--memory 16GiB";

/// A small job, with all of its task's randomness on. It must be large enough that the planner treats its minimum and
/// an ample budget differently, and small enough that a step takes a fraction of a second.
pub trait Case {
    const TASK: &str;
    /// The usable samples. Not a multiple of the batch, and more than one batch.
    const SAMPLES: u64;
    const BATCH: u64;
    /// Flags that make the activations outweigh a block of weights, so that even `--spill` has to split the batch.
    const LARGER: &str = "";
    /// How far apart the gradients of two budgets may be.
    const BOUND: f64 = BOUND;

    /// Writes the data into `here`, and returns the flags that name it and choose the model.
    fn prepare(here: &Sandbox) -> String;

    /// Adds one sample that cannot be used, or damages one. Returns how many usable ones are left, and a part of the
    /// name under which it must be listed.
    fn spoil(here: &Sandbox) -> (u64, String);
}

/// A case, ready to run.
pub struct Job {
    pub here: Sandbox,
    /// The task and its flags, to follow `train` or `plan`. Later flags override them.
    pub flags: String,
}

impl Job {
    pub fn of<C: Case>() -> Self {
        let here = Sandbox::new();
        let flags = format!("{} {} --batch-size {} --threads 2", C::TASK, C::prepare(&here), C::BATCH);
        Self { here, flags }
    }

    /// A `train` line with `more` flags.
    pub fn train(&self, more: &str) -> String {
        format!("train {} {more}", self.flags)
    }

    pub fn plan(&self, more: &str) -> Value {
        self.here.run(&format!("plan {} {more} --json", self.flags)).json()
    }

    /// The smallest budget for the job with `more` flags, in bytes.
    pub fn minimum(&self, more: &str) -> u64 {
        number(&self.plan(&format!("{more} {AMPLE}"))["minimum_bytes"])
    }

    pub fn summary(&self, run: &str) -> Value {
        self.here.json(&format!("{run}/summary.json"))
    }
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

/// From start to exit, with evaluation, checkpoints and the report, at exactly the minimum and with room to spare.
pub fn the_budget_holds<C: Case>() {
    let job = Job::of::<C>();
    let minimum = job.minimum("--val-fraction 0.25");
    for (run, budget, epochs) in [("tight", minimum, 3), ("ample", 16 << 30, 1)] {
        let peak = job.here.peak(&job.train(&format!("--val-fraction 0.25 --epochs {epochs} --memory {budget}B")), run);
        let summary = job.summary(run);
        let planned = number(&summary["memory"]["planned_bytes"]);
        assert!(peak <= planned && planned <= budget, "{run}: peak {peak}, planned {planned}, budget {budget}");
        assert_eq!(summary["memory"]["budget_bytes"], budget);
        assert!(!summary["eval"].as_object().unwrap().is_empty(), "{run} was not evaluated");
    }
}

/// Flags under which SGD's momentum is a plain sum of gradients.
pub const PLAIN_SGD: &str = "--optimizer sgd --weight-decay 0 --clip 0 --schedule constant --lr 0.05";

/// That `run` and `ample` have the same gradients and running statistics after `step`, and that these are not zeros.
#[track_caller]
pub fn assert_same_step(job: &Job, run: &str, step: u64) {
    assert_step_within(job, run, step, BOUND);
}

#[track_caller]
fn assert_step_within(job: &Job, run: &str, step: u64, bound: f64) {
    let both = |part| [run, "ample"].map(|run| job.here.checkpoint(run, step, part));
    let [found, ample] = both("optimizer");
    let zeros = ample.values().filter(|values| values.iter().all(|&value| value == 0.0)).count();
    assert!(zeros <= ample.len() / 10, "{zeros} of {} gradients are zero, so they show nothing", ample.len());
    assert_tensors_within(&found, &ample, bound);
    let [found, ample] = both("weights");
    for name in ample.keys().filter(|name| name.contains("running_")) {
        assert!(found[name] == ample[name], "{run}: {name} differs");
    }
    let [found, ample] = [run, "ample"].map(|run| job.here.curve(run, "loss")[step as usize - 1]);
    assert!((found - ample).abs() < 1e-5 * ample.abs(), "{run}: the loss is {found}, not {ample}");
}

/// It compares the second step, since gains that start at zero leave most gradients of the first at zero.
pub fn the_budget_never_changes_the_result<C: Case>() {
    let job = Job::of::<C>();
    let (here, settings) = (&job.here, format!("{PLAIN_SGD} {} --no-eval", C::LARGER));
    here.run(&job.train(&format!("{settings} {AMPLE} --max-steps 1 --out ample"))).ok();
    ["tight", "spilled"].into_iter().for_each(|run| here.copy(&here.path("ample"), run));
    let second = format!("{settings} --max-steps 2 --resume");
    here.run(&job.train(&format!("{second} {AMPLE} --out ample"))).ok();

    let schedule = |run| ["micro_batch", "recomputed"].map(|key| job.summary(run)["plan"][key].clone());
    for (run, tier) in [("tight", String::new()), ("spilled", here.spill())] {
        let minimum = job.minimum(&format!("{settings} {tier}"));
        let peak = here.peak(&job.train(&format!("{second} {tier} --memory {minimum}B")), run);
        assert!(peak <= minimum, "{run}: a peak of {peak} in {minimum}");
        assert_ne!(schedule(run), schedule("ample"), "the case is too small to show anything");
        assert_step_within(&job, run, 2, C::BOUND);
    }
    let plan = &job.summary("spilled")["plan"];
    assert!(number(&plan["spill_bytes"]) > 0 && number(&plan["micro_batch"]) < C::BATCH, "{plan}");
    here.run(&job.train(&format!("{settings} {AMPLE} --max-steps 3 --resume --out spilled"))).ok().says("after step 2");
    assert!(job.summary("spilled")["plan"]["spill_bytes"].is_null());
}

pub fn it_knows_beforehand<C: Case>() {
    let job = Job::of::<C>();
    let minimum = job.minimum("--no-eval");
    let below = format!("--no-eval --memory {}B", minimum - MIB);
    let refused = job.here.run(&format!("plan {} {below} --json", job.flags)).exits(3).json();
    assert_eq!((&refused["fits"], number(&refused["minimum_bytes"])), (&false.into(), minimum));

    let refusal = job.here.run(&job.train(&format!("{below} --out run"))).exits(3).says("To lower it, try");
    assert!(!job.here.path("run").exists());
    let advised = refusal.stderr.split("so --memory ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();

    let plan = job.plan(&format!("--no-eval --memory {advised}"));
    assert_eq!((&plan["fits"], number(&plan["budget_bytes"])), (&true.into(), minimum));
    assert_eq!(plan["breakdown"].as_object().unwrap().values().map(number).sum::<u64>(), plan["planned_bytes"]);
    let trained = job.here.run(&job.train(&format!("--no-eval --memory {advised} --max-steps 1 --out run"))).ok();
    assert!(trained.stderr.find("planned").unwrap() < trained.stderr.find(" left ").unwrap());
    assert!(job.summary("run")["plan"].as_object().unwrap().iter().all(|(key, value)| plan[key] == *value), "{plan}");
}

pub fn every_sample_is_counted<C: Case>() {
    let job = Job::of::<C>();
    let (usable, spoilt) = C::spoil(&job.here);
    assert!(!C::SAMPLES.is_multiple_of(C::BATCH) && C::SAMPLES > C::BATCH);
    let check = job.here.run(&format!("check {} --json", job.flags)).ok().json();
    assert_eq!(check["samples"], usable);
    assert!(check["skipped"][0]["source"].as_str().unwrap().contains(&spoilt), "{check}");

    job.here.run(&job.train(&format!("--no-eval --epochs 3 {AMPLE} --out run"))).ok().says("skipped");
    let (steps, summary) = (job.here.steps("run"), job.summary("run"));
    let per_epoch = usable.div_ceil(C::BATCH);
    let seen = |step: u64| step / per_epoch * usable + step % per_epoch * C::BATCH;
    let logged: Vec<_> = steps.iter().map(|line| ["step", "epoch", "samples"].map(|key| number(&line[key]))).collect();
    assert_eq!(
        logged,
        (1..=3 * per_epoch).map(|step| [step, step.div_ceil(per_epoch), seen(step)]).collect::<Vec<_>>()
    );
    assert_eq!([&summary["samples_seen"], &summary["samples_skipped"]], [3 * usable, 1]);
    let listed = job.here.text("run/skipped.csv");
    assert!(listed.starts_with("source,reason") && listed.lines().count() == 2 && listed.contains(&spoilt), "{listed}");

    let [second, third] = [2, 3].map(|epoch| number(&steps[epoch * per_epoch as usize - 1]["peak_bytes"]));
    assert!(third <= second + 8 * MIB, "the peak grew from {second} to {third} in the third epoch");

    job.here.run(&job.train("--no-eval --strict --out strict")).exits(1).says(&spoilt);
}

pub fn no_work_is_lost<C: Case>() {
    let job = Job::of::<C>();
    let here = &job.here;
    // The rate is constant, so that the length of the run can be chosen once it has been broken.
    let settings = format!("--no-eval --schedule constant {AMPLE}");
    let endless = job.train(&format!("{settings} --max-steps 1000000"));

    here.start(&format!("{endless} --checkpoint-every 2"), "broken", 3).kill();
    #[cfg(unix)]
    {
        let more = here.steps("broken").len() + 1;
        here.start(&format!("{endless} --checkpoint-every 1000 --resume"), "broken", more).interrupt().exits(130);
        let last = here.steps("broken").len() as u64;
        assert!(!here.checkpoint("broken", last, "weights").is_empty(), "Ctrl-C saves at the step's end");
    }
    let steps = here.steps("broken").len() as u64 + 1;
    let ending = format!("{settings} --max-steps {steps}");
    here.run(&job.train(&format!("{ending} --resume --out broken"))).ok().says("Resuming after step");
    here.run(&job.train(&format!("{ending} --out whole"))).ok();
    for part in ["weights", "optimizer"] {
        assert!(here.checkpoint("broken", steps, part) == here.checkpoint("whole", steps, part), "the {part} differ");
    }
    for key in ["step", "samples", "loss", "grad_norm"] {
        assert_eq!(here.curve("broken", key), here.curve("whole", key), "{key}");
    }

    let tight = format!("--memory {}B --max-steps {} --resume --out broken", job.minimum("--no-eval"), steps + 1);
    here.run(&format!("train {} {tight}", C::TASK)).ok();
    let logged: BTreeSet<u64> = here.steps("broken").iter().map(|line| number(&line["step"])).collect();
    assert_eq!(logged, (1..=steps + 1).collect());
}

/// Makes the five tests for a [`Case`].
macro_rules! promises {
    ($case:ty) => {
        $crate::promises::promises!($case: the_budget_holds the_budget_never_changes_the_result it_knows_beforehand
            every_sample_is_counted no_work_is_lost);
    };
    ($case:ty: $($promise:ident)*) => {
        $(#[test]
        fn $promise() {
            $crate::promises::$promise::<$case>();
        })*
    };
}
pub(crate) use promises;
