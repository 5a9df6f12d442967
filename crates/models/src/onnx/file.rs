//! A finished graph, and how it is written without all of its weights being in memory.

use std::{io::Write, path::Path};

use prost::Message;

use super::{
    graph::tensor,
    messages::{Entry, FLOAT, GraphProto, ModelProto, OperatorSet, TensorProto, WAY_TO_BYTES},
};
use crate::{Error, Param, Result, weights::for_each_piece};

/// The oldest version that has opset 17, so that old runtimes read the file.
const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
/// Protobuf reads no message of 2 GiB.
const MOST_BYTES: usize = i32::MAX as usize - (64 << 20);

/// An ONNX model that is ready to be written.
pub struct Model {
    header: ModelProto,
    graph: GraphProto,
    params: Vec<Param>,
}

impl Model {
    pub(super) fn new(graph: GraphProto, params: Vec<Param>, metadata: &[(&str, String)]) -> Self {
        let header = ModelProto {
            ir_version: IR_VERSION,
            producer_name: "lowburn".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            opset_import: vec![OperatorSet { version: OPSET }],
            metadata_props: metadata.iter().map(|(key, value)| entry(key, value)).collect(),
        };
        Self { header, graph, params }
    }

    /// Whether the weights are too many for one file, so that [`Model::write_apart`] has to come first.
    pub fn is_too_large(&self) -> bool {
        self.params.iter().map(bytes_of).sum::<usize>() > MOST_BYTES
    }

    /// Writes the weights to `out`, and leaves in their place where they are. `path` must be beside the model's.
    pub fn write_apart(&mut self, out: &mut impl Write, path: &Path) -> Result<()> {
        let (name, mut offset) = (path.file_name().unwrap_or_default().to_string_lossy(), 0);
        for param in self.params.drain(..) {
            for_each_piece(&param, |values| out.write_all(bytemuck::cast_slice(values)).map_err(Error::io(path)))?;
            let external_data =
                vec![entry("location", &name), entry("offset", offset), entry("length", bytes_of(&param))];
            self.graph.initializer.push(TensorProto { external_data, data_location: 1, ..described(&param) });
            offset += bytes_of(&param);
        }
        Ok(())
    }

    /// Writes the model to `out`, which messages call `path`.
    pub fn write(&self, out: &mut impl Write, path: &Path) -> Result<()> {
        let [graph, initializer, raw_data] = WAY_TO_BYTES;
        // All of each initializer but the bytes, with which it ends.
        let start_of = |param: &Param| {
            let inner = [described(param).encode_to_vec(), opening(raw_data, bytes_of(param))].concat();
            [opening(initializer, inner.len() + bytes_of(param)), inner].concat()
        };
        let weights: usize = self.params.iter().map(|param| start_of(param).len() + bytes_of(param)).sum();
        let mut write = |bytes: &[u8]| out.write_all(bytes).map_err(Error::io(path));
        write(&self.header.encode_to_vec())?;
        write(&opening(graph, self.graph.encoded_len() + weights))?;
        write(&self.graph.encode_to_vec())?;
        for param in &self.params {
            write(&start_of(param))?;
            for_each_piece(param, |values| write(bytemuck::cast_slice(values)))?;
        }
        Ok(())
    }
}

/// What comes before the `length` bytes of a `field` whose number is below 16.
fn opening(field: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![field << 3 | 2];
    prost::encode_length_delimiter(length, &mut bytes).expect("a vector grows");
    bytes
}

fn described(param: &Param) -> TensorProto {
    tensor(param.name().into(), FLOAT, &if param.is_filters() { param.stored_shape() } else { param.shape().to_vec() })
}

fn bytes_of(param: &Param) -> usize {
    param.elements() * size_of::<f32>()
}

fn entry(key: &str, value: impl ToString) -> Entry {
    Entry { key: key.into(), value: value.to_string() }
}
