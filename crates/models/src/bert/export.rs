//! A sentence encoder as an ONNX model.

use serde_json::json;

use super::{Config, Encoder, Pooling, layers::Layer, modules::Module};
use crate::{
    Error, Hardware, Param, Result,
    onnx::{
        Attribute::{Int, Ints},
        Graph, Model, Side, Value, leave_in_file,
    },
    ops::attention::bucket,
    weights::Source,
};

/// What is added to a score or a value that must not count.
const FAR_BELOW: f32 = -1e9;

impl Model {
    /// The text model of `source`: from `input_ids` and `attention_mask` to `sentence_embedding`. Sentences may be
    /// padded on either side.
    pub fn of_encoder(source: &Source) -> Result<Self> {
        let (encoder, graph, cpu) = (Encoder::open(source, Config::open(source)?)?, Graph::default(), Hardware::cpu());
        let config = encoder.config();
        if !config.pools_prompts() && config.search_prompts() != [""; 2] {
            let cause = "it leaves prompts out of its pooling, and the graph cannot tell them from the text";
            return Err(Error::invalid(source.name(), cause, "export it with sentence-transformers"));
        }
        leave_in_file(source, |source| encoder.checkpoint(source), encoder.params(), cpu.device())?;
        encoder.load(source, 0, cpu.device())?;

        let sides = [Side::Named("batch"), Side::Named("length")];
        let [ids, mask] = ["input_ids", "attention_mask"].map(|name| graph.input_of_integers(name, &sides));
        let embedding = graph.slice(encoder.export(&graph, ids, mask), 1, 0..config.dimension());
        let [query, passage] = config.search_prompts();
        let preprocessing = json!({
            "max_tokens": config.max_tokens(),
            "lowercase": config.lowercase,
            "prompt": config.prompt(),
            "query_prompt": query,
            "passage_prompt": passage,
        });
        Ok(graph.finish(
            "sentence_embedding",
            embedding,
            config.dimension(),
            &[("preprocessing", preprocessing.to_string())],
        ))
    }
}

impl Encoder {
    fn export(&self, graph: &Graph, ids: Value, mask: Value) -> Value {
        let (config, tables) = (self.config(), &self.embeddings);
        let rows = |table: &Param, places| graph.op("Gather", &[graph.param(table), places]);
        // Each token's place from 1. Padding has 0.
        let places = graph.mul(graph.op("CumSum", &[mask, graph.int(1)]), mask);
        let positions = graph.mul(graph.add(places, graph.int(config.first_position() as i64 - 1)), mask);
        let x = graph.add(rows(&tables.words, ids), rows(&tables.positions, positions));
        let x = graph
            .layer_norm(&tables.norm, tables.types.iter().fold(x, |x, types| graph.add(x, rows(types, graph.int(0)))));

        let [present, places] =
            [mask, places].map(|x| graph.reshape(graph.with("Cast", &[x], &[("to", Int(1))]), &[0, 0, 1]));
        let hidden = graph.mul(graph.op("Sub", &[graph.float(1.0), present]), graph.float(FAR_BELOW));
        let mut bias = graph.reshape(hidden, &[0, 1, 1, -1]);
        if let Some(table) = self.layers.first().and_then(|layer| layer.bias.as_ref()) {
            bias = graph.add(bias, graph.transpose(rows(table, buckets(graph, ids, config.longest())), &[2, 0, 1]));
        }
        let x = self.layers.iter().fold(x, |x, layer| export_layer(graph, layer, config, x, bias));
        let pooled = pool(graph, config.modules.pooling, x, [present, places, hidden]);
        config.modules.after.iter().zip(&self.dense).fold(pooled, |x, step| match step {
            (Module::Dense { tanh: true, .. }, Some(layer)) => graph.op("Tanh", &[graph.linear(layer, x)]),
            (_, Some(layer)) => graph.linear(layer, x),
            (_, None) => {
                let norm = graph.with("ReduceL2", &[x], &[("axes", Ints(&[1]))]);
                graph.div(x, graph.op("Max", &[norm, graph.float(1e-12)]))
            }
        })
    }
}

/// `[length, length]`: MPNet's class of each key's distance from each query.
fn buckets(graph: &Graph, ids: Value, longest: usize) -> Value {
    let length = graph.op("Gather", &[graph.op("Shape", &[ids]), graph.int(1)]);
    let keys = graph.op("Range", &[graph.int(0), length, graph.int(1)]);
    let distances = graph.op("Sub", &[graph.add(keys, graph.int(longest as i64)), graph.reshape(keys, &[-1, 1])]);
    let table: Vec<_> = (0..2 * longest).map(|key| bucket(longest, key) as i64).collect();
    graph.op("Gather", &[graph.ints(&table), distances])
}

fn export_layer(graph: &Graph, layer: &Layer, config: &Config, x: Value, bias: Value) -> Value {
    let (heads, inputs) = (config.sizes.heads, layer.projections.each_ref().map(|layer| graph.linear(layer, x)));
    let mixed = graph.attention(inputs, [heads, config.sizes.width / heads], Some(bias));
    let x = graph.layer_norm(&layer.attended.norm, graph.add(graph.linear(&layer.attended.dense, mixed), x));
    let raised = graph.gelu(graph.linear(&layer.up, x));
    graph.layer_norm(&layer.fed.norm, graph.add(graph.linear(&layer.fed.dense, raised), x))
}

/// For each token, `[batch, length, 1]`: 1 unless it is padding, its place from 1, and 0 unless it is padding.
fn pool(graph: &Graph, pooling: Pooling, x: Value, [present, places, hidden]: [Value; 3]) -> Value {
    let total = |x, keeps_axis| graph.with("ReduceSum", &[x, graph.ints(&[1])], &[("keepdims", Int(keeps_axis))]);
    let at = |place| graph.with("Cast", &[graph.op("Equal", &[places, place])], &[("to", Int(1))]);
    let weights = match pooling {
        Pooling::Cls => at(graph.float(1.0)),
        Pooling::LastToken => at(total(present, 1)),
        Pooling::Mean => graph.div(present, total(present, 1)),
        Pooling::MeanSqrtLenTokens => graph.div(present, graph.op("Sqrt", &[total(present, 1)])),
        Pooling::WeightedMean => graph.div(places, total(places, 1)),
        Pooling::Max => {
            return graph.with("ReduceMax", &[graph.add(x, hidden)], &[("axes", Ints(&[1])), ("keepdims", Int(0))]);
        }
    };
    total(graph.mul(x, weights), 0)
}
