//! `lowburn plan`.

use serde_json::{Value, json};

use super::{Verb, advice::advise, commands::open, print, request::Request, timing::Estimate};
use crate::{
    Result,
    outlook::{Outlook, host_shortage},
    tasks::{Purpose, Recipe, note},
};

pub(super) fn run<T: Recipe>(request: &mut Request<T>, json: bool, time: bool) -> Result<()> {
    let (trainer, task) = open(request, Purpose::Train)?;
    let mut plan = trainer.plan(&task);
    let outlook = Outlook::new(&trainer.settings, &task.outline(), &plan);
    if !json {
        print(trainer.describe(&task.outline(), &plan))?;
    } else if let Some(shortage) = host_shortage(&plan, trainer.neighbours()) {
        note(format!("warning: {shortage}"));
    }

    let mut answer = json!(outlook);
    if !plan.fits {
        drop((trainer, task));
        answer["suggestions"] = json!(advise(request, Verb::Plan { json, time }, &mut plan));
    } else if time {
        let estimate = trainer.within(|| Estimate::measure(&trainer, &task, &plan, &outlook))?;
        answer["estimated_seconds"] = estimate.seconds().into();
        if !json {
            print(estimate)?;
        }
    }
    if json && let (Value::Object(mut all), Value::Object(more)) = (json!(plan), answer) {
        all.extend(more);
        print(format!("{:#}", Value::from(all)))?;
    }
    plan.accepted().map(drop)
}
