//! The test kernel, which tells a GPU that works from one that is only there.

use cubecl::{client::Client, prelude::*};

use super::failure::Failure;
use crate::Error;

pub(super) fn run(client: &Client, failure: &Failure) -> Result<(), String> {
    let values = client.create_from_slice(bytemuck::cast_slice(&[0.5f32, 0.5]));
    // SAFETY: the handle holds two floats.
    let argument = unsafe { BufferArg::from_raw_parts(values.clone(), 2) };
    add_second_to_first::launch(client, CubeCount::Static(1, 1, 1), CubeDim::new_1d(1), argument);
    let found = client.read_one(values).inspect_err(|cause| failure.note(&cause.to_string()));
    match (failure.check(), found) {
        (Err(Error::Device(cause)), _) => Err(format!("a test kernel failed ({cause})")),
        (_, Ok(bytes)) if bytes.starts_with(&1f32.to_ne_bytes()) => Ok(()),
        _ => Err("a test kernel did not make 1 of 0.5 + 0.5".into()),
    }
}

#[cube(launch)]
fn add_second_to_first(values: &mut [f32]) {
    let second = values[1];
    values[0] += second;
}
