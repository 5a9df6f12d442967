//! Every instruction set that the processor has, against scalar arithmetic and through all kernels.

use std::{array, env, process::Command};

use super::{super::relu, Kernel, Level, Simd, prefetch};

/// The lanes of the widest vector.
const WIDEST: usize = 16;
const VALUES: [f32; 11] = [1.5, -2.25, 0.0, 3.0, f32::NAN, -0.5, 1.5, f32::INFINITY, 7.0, f32::NEG_INFINITY, -8.0];

/// Compares each operation with its scalar form. The operands start at this place of [`VALUES`], and all results are
/// exact, so a fused multiply-add gives the same as an unfused one.
struct Operations(usize);

impl Kernel for Operations {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let [a, b, c]: [[f32; WIDEST]; 3] =
            [1, 2, 3].map(|step| array::from_fn(|lane| VALUES[(self.0 + lane) * step % VALUES.len()]));
        let exponents: [f32; WIDEST] = array::from_fn(|lane| f32::from_bits(120 + lane as u32));
        // SAFETY: each array is as wide as any vector.
        let [x, y, z, powers] = [a, b, c, exponents].map(|lanes| unsafe { simd.load(lanes.as_ptr()) });
        let check = |name: &str, vector: S::Vector, scalar: &dyn Fn(usize) -> f32| {
            let mut lanes = [0.0; WIDEST];
            // SAFETY: as above.
            unsafe { simd.store(lanes.as_mut_ptr(), vector) };
            for (lane, found) in lanes.into_iter().enumerate().take(S::LANES) {
                let expected = scalar(lane);
                assert!(found == expected || (found.is_nan() && expected.is_nan()), "{name}: {found}, not {expected}");
            }
        };
        check("splat", simd.splat(a[0]), &|_| a[0]);
        check("add", simd.add(x, y), &|lane| a[lane] + b[lane]);
        check("mul", simd.mul(x, y), &|lane| a[lane] * b[lane]);
        check("relu", simd.relu(x), &|lane| relu(a[lane]));
        check("mul_add", simd.mul_add(x, y, z), &|lane| a[lane] * b[lane] + c[lane]);
        check("where_at_most", simd.where_at_most(x, y, z), &|lane| if a[lane] <= b[lane] { c[lane] } else { 0.0 });
        check("as_exponent", simd.as_exponent(powers), &|lane| f32::from(1u16 << lane) / 128.0);
        for limit in VALUES {
            assert_eq!(simd.any_at_most(x, simd.splat(limit)), a[..S::LANES].iter().any(|&lane| lane <= limit));
        }

        let from: [f32; 8 * 5] = array::from_fn(|index| index as f32);
        let mut to = [-1.0; 4 * 9];
        // SAFETY: the arrays hold 8 rows of 5 and 4 rows of 9.
        unsafe { simd.transpose_8x4(from.as_ptr(), 5, to.as_mut_ptr(), 9) };
        assert_eq!(to, array::from_fn(|index| if index % 9 < 8 { from[index % 9 * 5 + index / 9] } else { -1.0 }));
        prefetch(std::ptr::null());
    }
}

#[test]
fn each_instruction_set_agrees_with_scalar_arithmetic() {
    let levels = Level::detected();
    assert!(levels.len() > 1 || !cfg!(target_arch = "aarch64"), "every 64-bit Arm has NEON");
    for level in levels {
        println!("{}", level.name());
        // SAFETY: the level was detected.
        (0..VALUES.len()).for_each(|start| unsafe { level.run(Operations(start)) });
    }
}

/// The other tests use the widest set.
#[test]
fn the_kernels_pass_on_the_narrower_instruction_sets() {
    for level in Level::detected().into_iter().rev().skip(1).map(Level::name) {
        let mut tests = Command::new(env::current_exe().unwrap());
        tests.args(["ops::", "--skip", "simd::", "--skip", "gpu"]).env("LOWBURN_SIMD", &level);
        let output = tests.output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && !report.contains(" 0 passed"), "{level}: {report}");
    }
}
