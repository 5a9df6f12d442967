//! Lines in, embeddings out.

use std::fs::{self, File};

use arrow_array::{cast::AsArray, types::Float32Type};
use lowburn_data::text::{EmbeddingWriter, SENTENCE_LIMIT, lines};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::scratch::*;

#[test]
fn every_line_and_row_gives_one_item() {
    let scratch = Scratch::new();
    let paths = [
        scratch.file("a.txt", format!("One. Two. Three.\r\n\r\n{}\nin\u{2028}side\n", "x".repeat(100_000))),
        scratch.file("b.csv", "id,text\n1,\"Two\nlines\"\n2,\n3,Last\n4,a,b\n"),
        scratch.file("c.txt", "five\u{2029}six"),
    ];
    let items: Vec<_> = lines(&paths, None).unwrap().map(|item| item.unwrap_or_else(|_| "error".into())).collect();
    let long = "x".repeat(SENTENCE_LIMIT);
    assert_eq!(
        items,
        ["One. Two. Three.", "", &long, "in\u{2028}side", "Two\nlines", "", "Last", "error", "five", "six"]
    );
    assert!(lines(&[paths[0].clone(), scratch.file("d.txt", "%PDF-1.4")], None).is_err());
}

#[test]
fn a_truncated_archive_ends_in_an_error() {
    let (scratch, archive) = (Scratch::new(), gzip(numbered(5000)));
    let mut items: Vec<_> = lines(&[scratch.file("a.gz", &archive[..archive.len() / 2])], None).unwrap().collect();
    assert!(items.pop().unwrap().unwrap_err().to_string().contains("truncated"));
    assert!(items.into_iter().all(|line| line.unwrap().ends_with("file.")));
}

#[test]
fn embeddings_are_read_back_from_both_formats() {
    let scratch = Scratch::new();
    let values: Vec<f32> = (0..30).map(|value| value as f32 / 7.0).collect();
    let [npy, table] = ["out/a.npy", "out/a.Parquet"].map(|name| {
        let path = scratch.path(name);
        let mut writer = EmbeddingWriter::create(&path, 3).unwrap();
        values.chunks(12).for_each(|rows| writer.write(rows).unwrap());
        assert!(writer.write(&[1.0]).is_err() && !path.exists());
        writer.finish().unwrap();
        File::open(path).unwrap()
    });
    let array = npyz::NpyFile::new(npy).unwrap();
    assert_eq!(array.shape(), [10, 3]);
    assert_eq!(array.into_vec::<f32>().unwrap(), values);
    let batch = ParquetRecordBatchReader::try_new(table, 100).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.num_rows(), 10);
    assert_eq!(batch["embedding"].as_fixed_size_list().values().as_primitive::<Float32Type>().values()[..], values[..]);
}

#[test]
fn an_unfinished_file_leaves_the_old_one() {
    let scratch = Scratch::new();
    let path = scratch.file("a.npy", "old");
    EmbeddingWriter::create(&path, 2).unwrap().write(&[1.0, 2.0]).unwrap();
    assert!(EmbeddingWriter::create(&scratch.path("a.csv"), 2).is_err());
    assert_eq!(
        (fs::read_to_string(path).unwrap().as_str(), fs::read_dir(scratch.path("")).unwrap().count()),
        ("old", 1)
    );
}
