//! The hot CPU ops on typical shapes, for the benchmark to time. This is not part of the stable interface.

use std::hint::black_box;

use burn::tensor::{Device, Tensor, TensorData};
use rayon::prelude::*;

use crate::{
    Init, Params, Pass, Precision,
    ops::{
        Moments, Update,
        conv::{self, Window},
        cpu::{
            GRAIN,
            gemm::{Operand, Target, multiply},
            simd::{self, Kernel, Simd},
            vectorised,
        },
        maps::Maps,
        norm::{self, BatchNorm},
        pool,
    },
    random,
    stage::{Meeting, Shared, unranked},
};

/// What bounds an op's speed, and how much of that one run takes.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Floating-point operations of the direct method.
    Arithmetic(f64),
    /// Bytes that must be read or written.
    Traffic(f64),
}

/// Is given each probe's name, its work, and a closure that runs it once.
pub type Timer<'a> = &'a mut dyn FnMut(&str, Work, &mut dyn FnMut());

fn numbers(count: usize) -> Vec<f32> {
    (0..count as u64).into_par_iter().map(|index| random::unit(1, index) - 0.5).collect()
}

fn tensor(dims: [usize; 4]) -> Tensor<4> {
    Tensor::from_data(TensorData::new(numbers(dims.iter().product()), dims), &Device::flex())
}

/// The machine's limits on the current thread pool: multiply-adds in registers, and a pass over memory.
pub fn limits(time: Timer) {
    const ROUNDS: usize = 1 << 24;
    const CHAINS: usize = 12;
    struct Spin;
    impl Kernel for Spin {
        type Output = usize;

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> usize {
            let (mut sums, half) = (black_box([simd.splat(1.0); CHAINS]), black_box(simd.splat(0.5)));
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = simd.mul_add(*sum, half, half);
                }
            }
            black_box(sums);
            2 * ROUNDS * CHAINS * S::LANES
        }
    }
    let spin = || rayon::broadcast(|_| simd::run(Spin)).iter().sum::<usize>();
    time("multiply-add in registers", Work::Arithmetic(spin() as f64), &mut || _ = spin());

    let (mut a, b) = (numbers(1 << 26), numbers(1 << 26));
    time("a += b over 512 MiB", Work::Traffic(12.0 * a.len() as f64), &mut || {
        let add = |(a, b): (&mut [f32], &[f32])| vectorised(|| a.iter_mut().zip(b).for_each(|(a, b)| *a += b));
        a.par_chunks_mut(GRAIN).zip(b.par_chunks(GRAIN)).for_each(add);
    });
}

/// The ops that take most of a step.
pub fn ops(time: Timer) {
    products(time);
    convolutions(time);
    if simd::multiplies_pairs() {
        let time: Timer =
            &mut |name, work, run| time(&format!("bf16 {name}"), work, &mut || Precision::Bf16.during(&mut *run));
        products(time);
        convolutions(time);
    }
    passes(time);
}

fn products(time: Timer) {
    let multiply = |a: Operand, b: Operand, target: Target| multiply(a, b, target, Precision::current_short());
    for [rows, inputs, outputs] in [[1536, 1536, 1536], [240, 768, 3072], [240, 384, 1536], [100, 768, 768]] {
        let [mut x, mut w, mut y] = [rows * inputs, outputs * inputs, rows * outputs].map(numbers);
        let (name, work) = (format!("linear {rows} x {inputs} to {outputs}"), 2 * rows * inputs * outputs);
        let (work, dims) = (Work::Arithmetic(work as f64), [[rows, inputs], [outputs, inputs], [rows, outputs]]);
        time(&format!("{name}, forward"), work, &mut || {
            multiply(Operand::matrix(&x, dims[0]), Operand::matrix(&w, dims[1]).t(), Target::rows(&mut y, outputs));
        });
        time(&format!("{name}, input gradient"), work, &mut || {
            multiply(Operand::matrix(&y, dims[2]), Operand::matrix(&w, dims[1]), Target::rows(&mut x, inputs));
        });
        time(&format!("{name}, weight gradient"), work, &mut || {
            let sum = Target::rows(&mut w, inputs).adding(true);
            multiply(Operand::matrix(&y, dims[2]).t(), Operand::matrix(&x, dims[0]), sum);
        });
    }
}

fn convolutions(time: Timer) {
    // The side, the channels in and out, the filter's size and its stride.
    let shapes = [
        [224, 3, 64, 7, 2],
        [56, 64, 64, 3, 1],
        [28, 128, 128, 3, 1],
        [14, 256, 256, 3, 1],
        [7, 512, 512, 3, 1],
        [28, 128, 256, 3, 2],
        [56, 64, 256, 1, 1],
        [56, 256, 64, 1, 1],
        [14, 1024, 256, 1, 1],
        [7, 512, 2048, 1, 1],
    ];
    for [side, inputs, outputs, size, stride] in shapes {
        let (dims, window) = ([16, side, side, inputs], Window { size, stride });
        let (x, gradient) = (tensor(dims), tensor(window.output(dims, outputs)));
        let filters = tensor([outputs, size, size, inputs]);
        let name = format!("conv {size}x{size}/{stride}, {side} px, {inputs} to {outputs}");
        let work = Work::Arithmetic((2 * gradient.shape().num_elements() * size * size * inputs) as f64);
        time(&format!("{name}, forward"), work, &mut || drop(conv::forward(x.clone(), None, filters.clone(), window)));
        if inputs > 3 {
            time(&format!("{name}, input gradient"), work, &mut || {
                drop(conv::input_gradient(gradient.clone(), filters.clone(), window, dims, None));
            });
        }
        let mut sum = Some(filters.zeros_like());
        time(&format!("{name}, weight gradient"), work, &mut || {
            sum = sum.take().map(|sum| conv::filter_gradient(x.clone(), None, gradient.clone(), window, sum));
        });
    }
}

fn passes(time: Timer) {
    let (dims, mut params) = ([16, 112, 112, 64], Params::default());
    let (layer, elements) = (BatchNorm::new(&mut params, "norm", dims[3], 1.0), 1 << 24);
    let weight = params.weight("weight", &[elements], Init::Uniform(1.0));
    let moments = Moments::AdamW(["mean", "square"].map(|name| params.state(name, &[elements], Init::Constant(1.0))));
    params.initialise(0, &Device::flex());
    let (z, other) = (tensor(dims), tensor(dims));
    let traffic = |passes: f64| Work::Traffic(passes * 4.0 * z.shape().num_elements() as f64);
    let fit =
        |layer: &BatchNorm| layer.meet(layer.rows(&unranked(z.clone()), Pass::Train), &z.shape(), Pass::Train, true);
    let normalised = |layer: &BatchNorm| {
        let Shared::Norm(norm) = fit(layer).shared() else { unreachable!("BatchNorm gives a norm") };
        Maps { norm: Some(norm), ..z.clone().into() }
    };

    time("BatchNorm statistics", traffic(1.0), &mut || drop(fit(&layer)));
    let branch = normalised(&layer);
    time("BatchNorm, add and ReLU", traffic(3.0), &mut || {
        drop(norm::add_and_relu(branch.clone(), other.clone().into(), Pass::Train));
    });
    let layer = layer.and_relu();
    let (mut fitted, mut kept) = (fit(&layer), Some(unranked(tensor(dims))));
    time("BatchNorm and ReLU, backward", traffic(5.0), &mut || {
        kept = kept.take().map(|z| {
            fitted.tally(&z, &unranked(other.clone()));
            fitted.conclude();
            fitted.input_gradient(z, unranked(other.clone()), 0..dims[0])
        });
    });
    let norm = normalised(&layer).norm.expect("it was just given one");
    let pooled = pool::max_pool(z.clone(), &norm);
    time("max pooling", traffic(1.25), &mut || drop(pool::max_pool(z.clone(), &norm)));
    time("max pooling, backward", traffic(2.25), &mut || {
        drop(pool::max_pool_gradient(z.clone(), &norm, pooled.clone()))
    });
    time("AdamW", Work::Traffic(32.0 * elements as f64), &mut || Update::new(1, 1e-3).apply(&weight, &moments));
}
