//! `lowburn doctor`: each device, whether it can be used, and the remedy if not.

use clap::{Arg, ArgMatches, Command, value_parser};
use lowburn_data::Bytes;
use lowburn_models::{DeviceChoice, Diagnosis, Hardware};
use serde_json::json;

use super::print;
use crate::Result;

pub(super) fn command() -> Command {
    let device = Arg::new("device").long("device").value_parser(value_parser!(DeviceChoice));
    Command::new("doctor")
        .about("Show each device, whether it can be used, and the remedy if not")
        .arg(device.help("Try only this one: cpu, wgpu, cuda or cuda:N"))
}

pub(super) fn run(matches: &ArgMatches, json: bool) -> Result<()> {
    let asked = matches.get_one::<DeviceChoice>("device").copied().unwrap_or_default();
    let devices = Diagnosis::of(asked);
    let auto = (asked == DeviceChoice::Auto).then(|| Hardware::open(asked)).transpose()?.map(|found| found.choice());
    if json {
        let devices = serde_json::to_value(devices).map_err(|cause| crate::Error::Usage(cause.to_string()))?;
        return print(format!("{:#}", json!({ "devices": devices, "auto": auto })));
    }
    devices.iter().try_for_each(|device| print(describe(device)))?;
    auto.map_or(Ok(()), |auto| print(format!("--device auto takes {auto}")))
}

fn describe(diagnosis: &Diagnosis) -> String {
    let Diagnosis { device, name, free_bytes, notes, cause, remedy, .. } = diagnosis;
    let free = free_bytes.map(|bytes| format!(", {} free", Bytes(bytes))).unwrap_or_default();
    let verdict = match name {
        Some(name) => format!("usable: {name}{free}"),
        None => format!("not usable: {}", cause.as_deref().unwrap_or_default()),
    };
    let details = notes.iter().cloned().chain(remedy.iter().map(|remedy| format!("To use it, {remedy}")));
    details.fold(format!("{:<8}{verdict}", device.to_string()), |text, detail| format!("{text}\n{:<8}{detail}", ""))
}
