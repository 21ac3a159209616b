//! Tests `matmul`, both through the native libraries and through its fallback.

use std::fmt::Debug;

use accel::*;
use half::{bf16, f16};
use num_complex::{Complex, Complex32, Complex64};

use crate::harness::{SHRUNKEN_CPU, Suite, Target, assert_same, cpu_with, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        products_match_plain_rust,
        half_floats_use_a_wide_accumulator,
        shapes_must_fit,
        products_chain_in_loops,
    );
    tests!(suite.with_cpu: tiles_cover_the_result, threads_do_not_change_a_product);
    tests!(suite.on_gpu: cublas_runs_unless_it_is_off);
}

/// Small whole numbers, so that every order of summing is exact.
fn operands([batch, m, k, n]: [usize; 4]) -> [Array<(i32, i32), Dim3>; 2] {
    let mut random = fastrand::Rng::with_seed((m * k + n) as u64);
    [[batch, m, k], [batch, k, n]]
        .map(|shape| Array::from_fn(shape, |_| (random.i32(-2..3), random.i32(-2..3))).unwrap())
}

fn expected(
    a: &Array<(i32, i32), Dim3>,
    b: &Array<(i32, i32), Dim3>,
    imaginary: i32,
) -> Vec<Complex<i32>> {
    let ([batch, m, k], [.., n]) = (a.shape(), b.shape());
    let [a, b] = [a, b].map(|xs| {
        Vec::from_iter(
            xs.to_vec().unwrap().into_iter().map(|(re, im)| Complex::new(re, im * imaginary)),
        )
    });
    let element = |at: usize| {
        let (row, which, j) = (at / n, at / n / m, at % n);
        (0..k).map(|l| a[row * k + l] * b[(which * k + l) * n + j]).sum()
    };
    (0..batch * m * n).map(element).collect()
}

fn real<T: Num + Ordered>(on: &Backend, shape: [usize; 4]) {
    let [a, b] = operands(shape);
    let product = matmul(map(|(x, _)| x.cast::<T>(), &a), map(|(x, _)| x.cast::<T>(), &b));
    let got = on.run(product.cast::<i32>()).unwrap();
    assert_eq!(got.shape(), [shape[0], shape[1], shape[3]]);
    assert_same(&got.to_vec().unwrap(), &Vec::from_iter(expected(&a, &b, 0).iter().map(|z| z.re)));
}

fn complex_valued<T: Float + Debug>(on: &Backend, shape: [usize; 4])
where
    Complex<T>: Num,
{
    let [a, b] = operands(shape);
    let [x, y] = [&a, &b].map(|xs| map(|(re, im)| complex(re.cast::<T>(), im.cast::<T>()), xs));
    let got = on.run(x.matmul(y).map(|z| (z.re().cast::<i32>(), z.im().cast::<i32>()))).unwrap();
    assert_same(
        &got.to_vec().unwrap(),
        &Vec::from_iter(expected(&a, &b, 1).iter().map(|z| (z.re, z.im))),
    );
}

fn all_types(on: &Backend, shape: [usize; 4]) {
    let real = [real::<f32>, real::<f64>, real::<f16>, real::<bf16>, real::<i16>];
    real.into_iter()
        .chain([complex_valued::<f32>, complex_valued::<f64>])
        .for_each(|check| check(on, shape));
}

fn products_match_plain_rust(on: &Target) {
    all_types(on, [2, 3, 5, 4]);
    for shape in [
        [1, 1, 1, 1],
        [1, 7, 40, 1],
        [1, 1, 9, 6],
        [1, 19, 3, 21],
        [1, 2, 0, 3],
        [0, 2, 2, 2],
        [1, 0, 3, 2],
    ] {
        real::<f32>(on, shape);
    }
    let a = Matrix::from_vec([1, 2], vec![200u8, 3]).unwrap();
    on.check(use_(&a).transpose().matmul(&a), &[2, 2], &[64, 88, 88, 9]);
    let highest = fill([2, 1, 2, 1, 3], 2.0f32).matmul(fill([2, 1, 2, 3, 1], 0.5f32));
    on.check(highest, &[2, 1, 2, 1, 1], &[3.0; 4]);
}

fn tiles_cover_the_result() {
    let cpu = cpu_with(3, SHRUNKEN_CPU).into();
    all_types(&cpu, [3, 13, 11, 17]);
    real::<f32>(&cpu, [2, 259, 5, 261]);
}

fn threads_do_not_change_a_product() {
    let m = Random::new(1).normals::<f32, _>([300, 300]);
    let [one, three] = [1, 3].map(|threads| {
        cpu_with(threads, SHRUNKEN_CPU).run(m.matmul(&m)).unwrap().to_vec().unwrap()
    });
    assert_same(&one, &three);
}

fn half_floats_use_a_wide_accumulator(on: &Target) {
    // With a half-precision accumulator, nearly all of the ones would be lost beside the first
    // term.
    let row = generate([1, 301], |[_, k]| select(k.eq(0), 256.0f32, 1.0f32).cast::<bf16>());
    on.check(row.matmul(fill([301, 1], bf16::ONE)), &[1, 1], &[bf16::from_f32(556.0)]);
}

fn shapes_must_fit(on: &Target) {
    let (a, b) = (fill([2, 3], 1.0f32), fill([2, 4, 2], 1i32));
    let start = "shapes [2, 3] and [2, 3] cannot be multiplied in matmul";
    on.fails(a.matmul(&a), ErrorKind::Shape, start);
    let start = "shapes [2, 4, 2] and [3, 2, 4] cannot be multiplied in matmul";
    on.fails(matmul(&b, fill([3, 2, 4], 1i32)), ErrorKind::Shape, start);
    let huge = fill([1 << 40, 0], 1.0f32);
    assert_eq!(on.run(huge.matmul(huge.transpose())).unwrap_err().kind(), ErrorKind::Limit);
}

fn products_chain_in_loops(on: &Target) {
    let step = use_(Matrix::from_vec([2, 2], vec![1.0, 1.0, 1.0, 0.0]).unwrap());
    let power = afor(69, |_, m| m.matmul(&step), &step);
    on.check(unit(power.at([0, 1])), &[], &[190_392_490_709_135.0]);
}

fn cublas_runs_unless_it_is_off(_: &Target) {
    for has_library in [true, false] {
        let gpu = Cuda::builder().new_context(true).libraries(has_library).build().unwrap();
        let on = Backend::from(gpu.clone());
        let ((), profile) = gpu
            .profile(|| [1, 3].into_iter().for_each(|batch| all_types(&on, [batch, 130, 50, 67])))
            .unwrap();
        let library = profile.kernels.iter().filter(|kernel| kernel.name == "cublasGemmEx");
        assert_eq!(
            library.map(|kernel| kernel.launches).sum::<u64>(),
            if has_library { 12 } else { 0 }
        );

        // TF32 would drop this bit.
        let x = 1.0 + 2f32.powi(-20);
        let identity = generate([512, 512], |[i, j]| i.eq(j).cast::<f32>());
        assert_eq!(
            gpu.run(fill([512, 512], x).matmul(identity).minimum_all()).unwrap().item().unwrap(),
            x
        );
        gpu.trim().unwrap();
        let square = Matrix::from_vec([1, 1], vec![Complex32::i()]).unwrap();
        let got = gpu.run(matmul(&square, &square).cast_parts::<f64>()).unwrap();
        assert_eq!(got.to_vec().unwrap(), [Complex64::new(-1.0, 0.0)]);
    }
}
