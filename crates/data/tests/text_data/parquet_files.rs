//! Parquet as its many writers make it.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, Int32Array, StringArray, StructArray,
    builder::{ListBuilder, MapBuilder, StringBuilder},
};
use lowburn_data::{Bytes, text::lines_memory};
use parquet::{
    basic::Compression,
    file::properties::{WriterProperties, WriterVersion},
};

use crate::scratch::*;

const TEXTS: [&str; 2] = ["The ferry left at dawn.", "It came on Monday."];

fn strings() -> ArrayRef {
    Arc::new(StringArray::from(TEXTS.to_vec()))
}

#[test]
fn brotli_and_text_stored_as_bytes_are_read() {
    let brotli = WriterProperties::builder().set_compression(Compression::BROTLI(Default::default())).build();
    let bytes: ArrayRef = Arc::new(BinaryArray::from_iter_values(TEXTS));
    let files = [
        parquet_with(vec![("text", strings())], brotli),
        parquet(vec![("n", Arc::new(Int32Array::from(vec![1, 2]))), ("utterance", bytes.clone())]),
        parquet(vec![("source", Arc::new(StringArray::from(vec!["web", "web"]))), ("text", bytes)]),
        gzip(parquet(vec![("text", strings())])),
    ];
    for file in files {
        assert_eq!(texts(&open("a.parquet", file)), TEXTS);
    }
}

#[test]
fn text_is_reached_in_structs_and_lists() {
    let mut replies = ListBuilder::new(StringBuilder::new());
    replies.append_value([Some("I do not agree."), None, Some("Nor do I.")]);
    replies.append_null();
    let mut map = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    TEXTS.iter().for_each(|_| map.append(true).unwrap());
    let blob: ArrayRef = Arc::new(BinaryArray::from_iter_values([[0xff], [0]]));
    let post =
        StructArray::try_from(vec![("picture", blob), ("body", strings()), ("replies", Arc::new(replies.finish()))]);
    let file = parquet(vec![("tags", Arc::new(map.finish())), ("post", Arc::new(post.unwrap()))]);
    assert!(refusal("a.parquet", &file).contains("`post.replies`"));
    let column = |name: &str| open_with("a.parquet", &file, |options| options.column = Some(name.into()));
    assert_eq!(texts(&column("post.body")), TEXTS);
    assert_eq!(texts(&column("post.replies")), ["I do not agree.", "Nor do I."]);
    assert_eq!(skips(&column("post.replies")), ["row 2: the row has no text"]);
}

#[test]
fn memory_is_planned_by_the_size_of_the_pages() {
    let rows: ArrayRef = Arc::new(StringArray::from_iter_values((0..16 << 10).map(|row| format!("{row:x>1020}"))));
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let memory = |page: usize| {
            let properties = WriterProperties::builder()
                .set_writer_version(version)
                .set_compression(Compression::SNAPPY)
                .set_dictionary_enabled(false)
                .set_encoding(parquet::basic::Encoding::PLAIN)
                .set_write_page_header_statistics(true)
                .set_data_page_size_limit(page);
            let scratch = Scratch::new();
            let file = scratch.file("a.parquet", parquet_with(vec![("text", rows.clone())], properties.build()));
            lines_memory(&[file], None).unwrap()
        };
        let (small, whole) = (memory(1 << 20), memory(100 << 20));
        assert!(small < Bytes::mib(16) && whole > small + Bytes::mib(12), "{small} and {whole}");
    }
}
