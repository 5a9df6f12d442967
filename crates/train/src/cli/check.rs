//! `lowburn check`.

use lowburn_data::Skipped;
use serde_json::{Map, Value, json};

use super::print;
use crate::{Error, Result, report::Reasons, tasks::Census};

pub(super) fn run(census: Census, json: bool, strict: bool) -> Result<()> {
    let Census { samples, classes, lines, skipped } = census;
    let mut skipped = skipped.peekable();
    let first = skipped.peek().cloned();
    if json {
        print_json(samples, classes, skipped)?;
    } else {
        print(format!("{samples} usable samples"))?;
        classes.iter().try_for_each(|(name, count)| print(format!("{count:>9}  {name}")))?;
        lines.iter().try_for_each(print)?;
        print_groups(skipped)?;
    }
    first.filter(|_| strict).map_or(Ok(()), |sample| Err(Error::Strict(sample)))
}

/// The skipped samples may be millions, so they are printed as they come.
fn print_json(samples: u64, classes: Vec<(String, u64)>, skipped: impl Iterator<Item = Skipped>) -> Result<()> {
    print(format!("{{\n  \"samples\": {samples},"))?;
    if !classes.is_empty() {
        let classes: Map<String, Value> = classes.into_iter().map(|(name, count)| (name, count.into())).collect();
        print(format!("  \"classes\": {},", Value::from(classes)))?;
    }
    print("  \"skipped\": [")?;
    let mut skipped = skipped.peekable();
    while let Some(sample) = skipped.next() {
        print(format!("    {}{}", json!(sample), if skipped.peek().is_some() { "," } else { "" }))?;
    }
    print("  ]\n}")
}

fn print_groups(skipped: impl Iterator<Item = Skipped>) -> Result<()> {
    let mut reasons = Reasons::default();
    skipped.for_each(|sample| reasons.add(sample));
    let groups = reasons.groups();
    print(format!("{} skipped", groups.iter().map(|group| group.count).sum::<u64>()))?;
    for group in groups {
        print(format!("{:>9}  {}", group.count, group.reason))?;
        for Skipped { source, reason, .. } in &group.first {
            let detail = reason.strip_prefix(&group.reason).map_or_else(|| format!(": {reason}"), String::from);
            print(format!("{:13}{source}{detail}", ""))?;
        }
        if let more @ 1.. = group.count - group.first.len() as u64 {
            print(format!("{:13}and {more} more, which --json lists", ""))?;
        }
    }
    Ok(())
}
