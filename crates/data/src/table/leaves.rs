//! The places in a Parquet schema that hold text or numbers, and their values as text.

use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    downcast_integer_array,
    types::{Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type},
};
use arrow_schema::{DataType, Schema};

use super::cell::{push_on_one_line, same_name};

/// A column as Parquet stores it.
pub(super) struct Leaf {
    /// Its number in the file.
    pub(super) number: usize,
    /// The keys that lead to it, joined by points.
    pub(super) name: String,
    /// The number of the field at the top that holds it, among those that are read.
    root: usize,
    /// The keys that lead from that field to it.
    path: Vec<String>,
    kind: DataType,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Top,
    InStruct,
    InList,
    InMap,
}

/// The leaves that become columns. Strings and plain numbers at the top come first, so their numbers depend on no others.
pub(super) fn leaves(schema: &Schema, known: &[&str]) -> Vec<Leaf> {
    let mut all = Vec::new();
    for (root, field) in schema.fields().iter().enumerate() {
        let (name, kind) = (field.name().clone(), field.data_type().clone());
        Leaf { number: 0, name, root, path: Vec::new(), kind, place: Place::Top }.descend(&mut all);
    }
    // Some writers mark no column as a string. Beside marked ones, bytes are pictures or sound unless named as text.
    let marks_strings = all.iter().any(|leaf| leaf.kind == DataType::Utf8);
    all.retain(|leaf| match leaf.kind {
        _ if leaf.place == Place::InMap => false,
        DataType::Utf8 => true,
        DataType::Binary => {
            (!marks_strings && leaf.place == Place::Top) || known.iter().any(|name| same_name(name, &leaf.name))
        }
        _ => leaf.place != Place::InList && (leaf.is_plain_number() || leaf.kind.is_decimal()),
    });
    let mut roots: Vec<_> = all.iter().map(|leaf| leaf.root).collect();
    roots.dedup();
    all.iter_mut().for_each(|leaf| leaf.root = roots.partition_point(|&root| root < leaf.root));
    all.sort_by_key(|leaf| leaf.is_nested() || !(leaf.kind == DataType::Utf8 || leaf.is_plain_number()));
    all
}

impl Leaf {
    pub(super) fn is_nested(&self) -> bool {
        self.place != Place::Top
    }

    /// Its cell in `row`. The values of a list are each on a line of their own.
    pub(super) fn cell(&self, batch: &RecordBatch, row: usize) -> String {
        let column = batch.column(self.root).as_ref();
        if !self.is_nested() {
            return value(column, row);
        }
        let mut values = String::new();
        gather(column, row, &self.path, &mut values);
        values
    }

    fn is_plain_number(&self) -> bool {
        self.kind.is_integer() || matches!(self.kind, DataType::Boolean | DataType::Float32 | DataType::Float64)
    }

    /// Adds the leaves at and under this place to `all`.
    fn descend(self, all: &mut Vec<Self>) {
        let inner = |key: Option<&String>, kind: &DataType, place: Place| Self {
            name: key.map_or_else(|| self.name.clone(), |key| format!("{}.{key}", self.name)),
            path: self.path.iter().chain(key).cloned().collect(),
            kind: kind.clone(),
            place: place.max(self.place),
            ..self
        };
        match &self.kind {
            DataType::Struct(fields) => {
                fields
                    .iter()
                    .for_each(|field| inner(Some(field.name()), field.data_type(), Place::InStruct).descend(all));
            }
            DataType::List(item) => inner(None, item.data_type(), Place::InList).descend(all),
            DataType::Map(entry, _) => inner(None, entry.data_type(), Place::InMap).descend(all),
            _ => all.push(Self { number: all.len(), ..self }),
        }
    }
}

fn gather(array: &dyn Array, row: usize, path: &[String], values: &mut String) {
    if array.is_null(row) {
        return;
    }
    if let Some(list) = array.as_list_opt::<i32>() {
        let items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
        items.for_each(|item| gather(list.values().as_ref(), item, path, values));
    } else if let [key, rest @ ..] = path {
        if let Some(inner) = array.as_struct_opt().and_then(|fields| fields.column_by_name(key)) {
            gather(inner.as_ref(), row, rest, values);
        }
    } else {
        let value = value(array, row);
        values.extend((!values.is_empty() && !value.is_empty()).then_some('\n'));
        push_on_one_line(values, &value);
    }
}

/// A value as text. NaN, and bytes that are not UTF-8, count as no value.
fn value(array: &dyn Array, row: usize) -> String {
    if array.is_null(row) {
        return String::new();
    }
    let unless_nan = |text: String| if text == "NaN" { String::new() } else { text };
    downcast_integer_array!(
        array => array.value(row).to_string(),
        DataType::Utf8 => array.as_string::<i32>().value(row).trim().to_owned(),
        DataType::Binary => str::from_utf8(array.as_binary::<i32>().value(row)).unwrap_or_default().trim().to_owned(),
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Float32 => unless_nan(array.as_primitive::<Float32Type>().value(row).to_string()),
        DataType::Float64 => unless_nan(array.as_primitive::<Float64Type>().value(row).to_string()),
        DataType::Decimal32(..) => array.as_primitive::<Decimal32Type>().value_as_string(row),
        DataType::Decimal64(..) => array.as_primitive::<Decimal64Type>().value_as_string(row),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row),
        DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().value_as_string(row),
        _ => String::new(),
    )
}
