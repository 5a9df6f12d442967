//! What `predict` makes of text: an embedding for each line or sentence, with the text beside it where there is room.

use lowburn_data::{EmbeddingWriter, Error as FileError};
use serde::Serialize;

use super::TextTask;
use crate::{Inference, Result, tasks::Destination};

/// A line of JSON Lines.
#[derive(Serialize)]
struct Row<'a> {
    text: &'a str,
    embedding: &'a [f32],
}

pub(super) fn write(task: &TextTask, inference: &Inference, destination: &Destination) -> Result<u64> {
    let dimension = task.encoder.config().dimension();
    if let Some(path) = destination.ending_in(&["npy", "parquet"]) {
        let mut writer = EmbeddingWriter::create_named(path, dimension, "text")?;
        let count = embed_all(task, inference, |texts, embeddings| Ok(writer.write_named(embeddings, texts)?))?;
        writer.finish()?;
        return Ok(count);
    }
    if !destination.is_stream() && destination.ending_in(&["jsonl"]).is_none() {
        let (cause, remedy) = ("has no extension that embeddings can take", "end it in .jsonl, .npy or .parquet");
        return Err(FileError::invalid(destination.to_string(), cause, remedy).into());
    }
    let mut file = destination.open()?;
    let count = embed_all(task, inference, |texts, embeddings| {
        texts.iter().zip(embeddings.chunks(dimension)).try_for_each(|(text, embedding)| {
            let line = serde_json::to_string(&Row { text, embedding }).expect("a row is plain data");
            file.write((line + "\n").as_bytes())
        })
    })?;
    file.finish()?;
    Ok(count)
}

/// Shows `each` some texts and their embeddings, end to end, until all are done. Returns how many there were.
fn embed_all(
    task: &TextTask,
    inference: &Inference,
    mut each: impl FnMut(&[String], &[f32]) -> Result<()>,
) -> Result<u64> {
    let texts = task.inputs.texts()?.map(|text| Ok(text.map(|text| (text.clone(), text))?));
    let mut count = 0;
    task.embed(inference, texts, Some(task.inputs.samples()), |texts, embeddings| {
        count += texts.len() as u64;
        each(&texts, embeddings)
    })?;
    Ok(count)
}
