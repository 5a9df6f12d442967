//! An ONNX graph in the making.

use std::{cell::RefCell, ops::Range};

use super::{
    Model,
    messages::{
        AttributeProto, Dimension, FLOAT, GraphProto, INT64, Node, Shape, TensorProto, TensorType, Type, ValueInfo,
    },
};
use crate::Param;

/// Its methods take it by shared reference, so that calls can be nested as the formulas are.
#[derive(Default)]
pub(crate) struct Graph {
    proto: RefCell<GraphProto>,
    /// The name of each value.
    names: RefCell<Vec<String>>,
    /// The initializers whose values are read only when the file is written.
    params: RefCell<Vec<Param>>,
}

/// A tensor of a graph.
#[derive(Clone, Copy)]
pub(crate) struct Value(usize);

#[derive(Clone, Copy)]
pub(crate) enum Attribute<'a> {
    Float(f32),
    Int(i64),
    Ints(&'a [i64]),
}

/// One side of an input or an output.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Fixed(usize),
    Named(&'static str),
}

impl Graph {
    pub(crate) fn input_of_floats(&self, name: &str, sides: &[Side]) -> Value {
        self.input(name, FLOAT, sides)
    }

    #[cfg(feature = "text")]
    pub(crate) fn input_of_integers(&self, name: &str, sides: &[Side]) -> Value {
        self.input(name, INT64, sides)
    }

    /// Ends the graph with `output`, `[batch, length]`, which is called `name`.
    pub(crate) fn finish(self, name: &str, output: Value, length: usize, metadata: &[(&str, String)]) -> Model {
        self.node("Identity", &[output], &[], self.named(name.into()));
        let mut proto = self.proto.into_inner();
        proto.output.push(info(name, FLOAT, &[Side::Named("batch"), Side::Fixed(length)]));
        Model::new(GraphProto { name: "lowburn".into(), ..proto }, self.params.into_inner(), metadata)
    }

    pub(crate) fn param(&self, param: &Param) -> Value {
        let mut params = self.params.borrow_mut();
        if params.iter().all(|known| known.name() != param.name()) {
            params.push(param.clone());
        }
        self.named(param.name().into())
    }

    pub(crate) fn floats(&self, values: &[f32], dims: &[usize]) -> Value {
        self.constant(FLOAT, bytemuck::cast_slice(values), dims)
    }

    pub(crate) fn float(&self, value: f32) -> Value {
        self.floats(&[value], &[])
    }

    pub(crate) fn ints(&self, values: &[i64]) -> Value {
        self.constant(INT64, bytemuck::cast_slice(values), &[values.len()])
    }

    #[cfg(feature = "text")]
    pub(crate) fn int(&self, value: i64) -> Value {
        self.constant(INT64, &value.to_le_bytes(), &[])
    }

    pub(crate) fn op(&self, kind: &str, inputs: &[Value]) -> Value {
        self.with(kind, inputs, &[])
    }

    /// An op with attributes.
    pub(crate) fn with(&self, kind: &str, inputs: &[Value], attributes: &[(&str, Attribute)]) -> Value {
        self.node(kind, inputs, attributes, self.fresh(kind))
    }

    pub(crate) fn add(&self, a: Value, b: Value) -> Value {
        self.op("Add", &[a, b])
    }

    pub(crate) fn mul(&self, a: Value, b: Value) -> Value {
        self.op("Mul", &[a, b])
    }

    pub(crate) fn div(&self, a: Value, b: Value) -> Value {
        self.op("Div", &[a, b])
    }

    /// A side of 0 stays as it is, and one of -1 takes the rest.
    pub(crate) fn reshape(&self, x: Value, sides: &[i64]) -> Value {
        self.op("Reshape", &[x, self.ints(sides)])
    }

    pub(crate) fn transpose(&self, x: Value, order: &[i64]) -> Value {
        self.with("Transpose", &[x], &[("perm", Attribute::Ints(order))])
    }

    pub(crate) fn slice(&self, x: Value, axis: usize, range: Range<usize>) -> Value {
        let [start, end, axis] = [range.start, range.end, axis].map(|number| self.ints(&[number as i64]));
        self.op("Slice", &[x, start, end, axis])
    }

    pub(crate) fn mean(&self, x: Value, axes: &[i64], keeps_axes: bool) -> Value {
        self.with(
            "ReduceMean",
            &[x],
            &[("axes", Attribute::Ints(axes)), ("keepdims", Attribute::Int(keeps_axes.into()))],
        )
    }

    fn input(&self, name: &str, element: i32, sides: &[Side]) -> Value {
        self.proto.borrow_mut().input.push(info(name, element, sides));
        self.named(name.into())
    }

    fn constant(&self, data_type: i32, bytes: &[u8], dims: &[usize]) -> Value {
        let value = self.fresh("Constant");
        let tensor = TensorProto { raw_data: bytes.into(), ..tensor(self.name(value), data_type, dims) };
        self.proto.borrow_mut().initializer.push(tensor);
        value
    }

    fn node(&self, kind: &str, inputs: &[Value], attributes: &[(&str, Attribute)], output: Value) -> Value {
        let attribute = |&(name, value): &(&str, Attribute)| {
            let named = AttributeProto { name: name.into(), ..AttributeProto::default() };
            match value {
                Attribute::Float(value) => AttributeProto { float: Some(value), kind: 1, ..named },
                Attribute::Int(value) => AttributeProto { int: Some(value), kind: 2, ..named },
                Attribute::Ints(values) => AttributeProto { ints: values.into(), kind: 7, ..named },
            }
        };
        self.proto.borrow_mut().node.push(Node {
            input: inputs.iter().map(|&input| self.name(input)).collect(),
            output: vec![self.name(output)],
            op_type: kind.into(),
            attribute: attributes.iter().map(attribute).collect(),
        });
        output
    }

    fn fresh(&self, kind: &str) -> Value {
        let number = self.names.borrow().len();
        self.named(format!("/{kind}_{number}"))
    }

    fn named(&self, name: String) -> Value {
        let mut names = self.names.borrow_mut();
        names.push(name);
        Value(names.len() - 1)
    }

    fn name(&self, value: Value) -> String {
        self.names.borrow()[value.0].clone()
    }
}

/// A tensor without its bytes.
pub(super) fn tensor(name: String, data_type: i32, dims: &[usize]) -> TensorProto {
    TensorProto { name, data_type, dims: dims.iter().map(|&side| side as i64).collect(), ..TensorProto::default() }
}

fn info(name: &str, elem_type: i32, sides: &[Side]) -> ValueInfo {
    let dimension = |side: &Side| match *side {
        Side::Fixed(length) => Dimension { dim_value: Some(length as i64), dim_param: None },
        Side::Named(name) => Dimension { dim_value: None, dim_param: Some(name.into()) },
    };
    let shape = Shape { dim: sides.iter().map(dimension).collect() };
    ValueInfo { name: name.into(), kind: Type { tensor_type: TensorType { elem_type, shape } } }
}
