//! What Burn's own ops do to memory. Where that depends on Burn's choice of kernel, the dearer way is assumed.

use burn::tensor::DType;
use burn_ir::{
    ActivationOperationIr as Activation, BaseOperationIr as Base, FloatOperationIr as Float, IntOperationIr as Int,
    ModuleOperationIr as Module, NumericOperationIr as Numeric, OperationIr as Operation, TensorIr,
};

use crate::Kernels;

/// How a tensor's elements lie in its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// Row-major, with no gaps.
    Dense,
    /// Transposed, or with gaps.
    Strided,
    /// With elements that stand for several.
    Repeated,
}

pub(super) enum Effect {
    /// The output is the first input's buffer, in this layout.
    View(Layout),
    /// It is a view or a copy, as the data's alignment allows. So it counts as both.
    ViewOrCopy(Layout),
    /// The outputs are new. Inputs that are not dense may be copied first, beside these temporaries in bytes.
    Makes { scratch: u64 },
}

/// `layout` is that of the first input.
pub(super) fn effect(operation: &Operation, layout: Layout, kernels: Kernels) -> Effect {
    let size = |tensor: &TensorIr| bytes(tensor, kernels);
    let inputs: u64 = operation.inputs().map(size).sum();
    let outputs: u64 = operation.outputs().map(size).sum();
    let scratch = match operation {
        Operation::BaseFloat(base) | Operation::BaseInt(base) | Operation::BaseBool(base) => {
            match view(base, layout, kernels) {
                Some(view) => return view,
                // Indices are made dense, and widened.
                None if is_indexed(base) => inputs,
                None => 0,
            }
        }
        Operation::NumericFloat(_, numeric) | Operation::NumericInt(_, numeric) => match numeric {
            Numeric::Sort(_) | Numeric::SortWithIndices(_) | Numeric::ArgSort(_) => 4 * inputs,
            Numeric::TopK(_) | Numeric::TopKWithIndices(_) | Numeric::ArgTopK(_) => 4 * inputs,
            Numeric::SumDims(_) | Numeric::Pad(_) => inputs,
            _ => 0,
        },
        Operation::Float(_, Float::Matmul(_)) | Operation::Int(Int::Matmul(_)) => broadcast_factors(operation, kernels),
        Operation::Float(_, Float::GridSample2d(_) | Float::Cross(_)) => 4 * (inputs + outputs),
        Operation::Float(..) | Operation::Int(_) | Operation::Bool(_) | Operation::Init(_) | Operation::Drop(_) => 0,
        Operation::Activation(Activation::Relu(_) | Activation::ReluBackward(_)) => outputs / 4,
        Operation::Activation(_) => 2 * outputs,
        Operation::Module(Module::Linear(_) | Module::LinearXBackward(_) | Module::LinearBiasBackward(_)) => outputs,
        Operation::Module(Module::LinearWeightBackward(_)) => 0,
        Operation::Module(Module::Attention(_)) => 2 * (inputs + outputs) + 4 * attention_scores(operation),
        // Copies in other layouts, and for a convolution its patches.
        Operation::Module(_) => 2 * (inputs + outputs) + patches(operation, kernels),
        Operation::Custom(_) | Operation::Distributed(_) => 2 * (inputs + outputs),
    };
    Effect::Makes { scratch }
}

/// The floating-point operations of a product or a convolution. Other ops are not worth counting beside those.
pub(super) fn work(operation: &Operation) -> f64 {
    let terms = match operation {
        Operation::Float(_, Float::Matmul(product)) => last_side(&product.lhs),
        Operation::Module(Module::Linear(linear)) => last_side(&linear.x),
        _ => filters(operation).map_or(0, |filters| filters.shape.num_elements() / filters.shape[0].max(1)),
    };
    operation.outputs().map(|output| 2.0 * terms as f64 * output.shape.num_elements() as f64).sum()
}

/// The bytes that it takes from the host.
pub(super) fn uploaded(operation: &Operation, kernels: Kernels) -> u64 {
    if let Operation::Init(init) = operation { bytes(&init.out, kernels) } else { 0 }
}

/// Whether it draws from Burn's generator.
pub(super) fn draws(operation: &Operation) -> bool {
    matches!(operation, Operation::Float(_, Float::Random(_)) | Operation::NumericInt(_, Numeric::IntRandom(_)))
}

pub(super) fn bytes(tensor: &TensorIr, kernels: Kernels) -> u64 {
    let element = match tensor.dtype {
        // WGSL has no type of one byte.
        DType::Bool(_) if kernels == Kernels::Gpu => size_of::<u32>(),
        other => other.size(),
    };
    tensor.shape.iter().fold(element as u64, |bytes, &side| bytes.saturating_mul(side as u64))
}

fn view(operation: &Base, layout: Layout, kernels: Kernels) -> Option<Effect> {
    let strided = if layout == Layout::Repeated { layout } else { Layout::Strided };
    Some(match operation {
        Base::Reshape(_) if layout == Layout::Dense => Effect::View(layout),
        Base::Reshape(_) => Effect::ViewOrCopy(layout),
        Base::SwapDims(_) | Base::Permute(_) => Effect::View(strided),
        Base::Expand(_) | Base::Unfold(_) => Effect::View(Layout::Repeated),
        Base::Flip(_) => Effect::ViewOrCopy(Layout::Repeated),
        Base::Slice(slice) if slice.ranges.iter().any(|range| range.step != 1) => Effect::ViewOrCopy(Layout::Repeated),
        Base::Slice(slice) => {
            let takes_whole_rows = slice.out.shape[1..] == slice.tensor.shape[1..];
            let layout = if takes_whole_rows { layout } else { strided };
            if kernels == Kernels::Cpu { Effect::View(layout) } else { Effect::ViewOrCopy(layout) }
        }
        _ => return None,
    })
}

fn is_indexed(operation: &Base) -> bool {
    matches!(operation, Base::Gather(_) | Base::Scatter(_) | Base::GatherNd(_) | Base::ScatterNd(_))
}

fn last_side(tensor: &TensorIr) -> usize {
    tensor.shape.last().copied().unwrap_or(1)
}

/// The matrices in `tensor`.
fn matrices(tensor: &TensorIr) -> u64 {
    tensor.shape.iter().rev().skip(2).product::<usize>().max(1) as u64
}

/// A factor that serves several products of a batch may be repeated for each.
fn broadcast_factors(product: &Operation, kernels: Kernels) -> u64 {
    let products = product.outputs().map(matrices).max().unwrap_or(1);
    let repeated = product.inputs().filter(|factor| matrices(factor) < products);
    repeated.map(|factor| bytes(factor, kernels) / matrices(factor) * products).sum()
}

/// The bytes of all scores, from the queries and keys, which are `[batch, heads, length, size]`.
fn attention_scores(attention: &Operation) -> u64 {
    let mut inputs = attention.inputs();
    let rows = |tensor: &TensorIr| (tensor.shape.num_elements() / last_side(tensor).max(1)) as u64;
    inputs.next().zip(inputs.next()).map_or(0, |(queries, keys)| 4 * rows(queries) * rows(keys) / matrices(keys))
}

/// The filters of a convolution or of one of its gradients, which are its second input. Others have no such input.
fn filters(operation: &Operation) -> Option<&TensorIr> {
    let Operation::Module(module) = operation else { return None };
    let convolves = matches!(
        module,
        Module::Conv1d(_)
            | Module::Conv1dXBackward(_)
            | Module::Conv1dWeightBackward(_)
            | Module::Conv2d(_)
            | Module::Conv2dXBackward(_)
            | Module::Conv2dWeightBackward(_)
            | Module::Conv3d(_)
            | Module::Conv3dXBackward(_)
            | Module::Conv3dWeightBackward(_)
            | Module::ConvTranspose1d(_)
            | Module::ConvTranspose1dWeightBackward(_)
            | Module::ConvTranspose2d(_)
            | Module::ConvTranspose2dWeightBackward(_)
            | Module::ConvTranspose3d(_)
            | Module::ConvTranspose3dWeightBackward(_)
    );
    match module {
        Module::DeformableConv2d(convolution) => Some(&convolution.weight),
        Module::DeformableConv2dBackward(convolution) => Some(&convolution.weight),
        _ => operation.inputs().nth(1).filter(|_| convolves),
    }
}

/// The patches of a convolution's largest map: each of its elements, once for each tap of the filters.
fn patches(operation: &Operation, kernels: Kernels) -> u64 {
    let Some(filters) = filters(operation) else { return 0 };
    let maps = operation.inputs().chain(operation.outputs()).filter(|tensor| tensor.shape != filters.shape);
    let largest = maps.map(|map| bytes(map, kernels)).max().unwrap_or(0);
    largest * filters.shape[2..].iter().product::<usize>() as u64
}
