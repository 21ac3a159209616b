//! Tests the guarantees that only the CPU back end makes, and the code paths of its kernels that
//! other tests seldom reach.

use std::fmt::Debug;
use std::sync::mpsc;

use accel::*;
use accel_cpu::Tuning;

use crate::harness::{SHRUNKEN_CPU, Suite, Target, assert_same, cpu_with, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.with_cpu:
        floats_do_not_depend_on_the_threads,
        the_first_failure_is_reported,
        long_sums_stay_accurate,
        host_arrays_are_not_copied,
        a_result_that_is_kept_is_never_overwritten,
        library_functions_hold_over_their_whole_range,
        vectorised_casts_and_half_floats_are_exact,
        a_busy_rayon_pool_does_not_block_a_call,
        the_builder_refuses_bad_options,
        a_long_kernel_reports_progress_and_is_cancelled,
        reporting_progress_changes_no_bit,
        overlapped_tiles_handle_every_boundary,
        sorts_of_skewed_keys,
        sorts_buffer_cache_lines_of_every_element_size,
        extremes_of_long_rows_keep_nans_and_zeros,
        privatised_bins_are_all_merged,
        unrolled_vector_loops_cover_every_element,
        non_temporal_transposes_of_every_element_size,
        a_narrowed_float_stays_narrow,
    );
    tests!(suite.compiled: too_many_locals_are_refused, the_extreme_of_two_nans_is_a_nan);
    tests!(suite.compiled: vectorised_loops_with_divergent_lanes, comparisons_of_the_index_split_the_loop, products_are_rounded_before_sums);
}

fn uniforms<S: IntoShape>(shape: S) -> Acc<f32, S::Dim> {
    use_(cpu_with(1, SHRUNKEN_CPU).run(Random::new(7).uniforms::<f32, _>(shape)).unwrap())
}

fn eval<T: Elt, D: Dim>(cpu: &Cpu, xs: &Acc<T, D>) -> Vec<T> {
    cpu.run(xs).unwrap().to_vec().unwrap()
}

#[track_caller]
fn agrees<T: Elt + PartialEq + Debug, D: Dim>(backend: &Backend, xs: Acc<T, D>) {
    let [got, want] =
        [backend, &Interpreter.into()].map(|on| on.run(&xs).unwrap().to_vec().unwrap());
    assert_same(&got, &want);
}

fn floats_do_not_depend_on_the_threads() {
    let (xs, m) = (uniforms([60_000]), uniforms([60_000]).reshape([200, 300]));
    let (powers, add) = (m.exp(), |a: Exp<f32>, b: Exp<f32>| a + b);
    let offsets = Segments::offsets(iota(240).map(|k| k * k));
    let programs = [
        xs.sum().reshape([1]),
        xs.reshape([3, 20_000]).sum(),
        m.transpose().sum(),
        xs.reshape([20_000, 3]).transpose().sum(),
        xs.scanl1(add),
        m.stencil(|w| w.at([0, -1]) - w.at([1, 2]), Boundary::Clamp).sum_all().reshape([1]),
        xs.reshape([6, 10_000]).scanr1(add).flatten(),
        xs.fold_seg(add, 0.0, offsets),
        xs.reduce_by_index(add, 0.0, 5, xs.map(|x| (x * 5.0).cast::<i32>())),
        (&powers / powers.sum().replicate(1, 300)).flatten(),
    ];
    let cpus = [1, 2, 7].map(|threads| cpu_with(threads, SHRUNKEN_CPU));
    for program in programs {
        let [alone, others @ ..] =
            cpus.each_ref().map(|cpu| eval(cpu, &program.map(|x| x.to_bits())));
        others.iter().for_each(|other| assert_same(other, &alone));
    }
}

fn the_first_failure_is_reported() {
    let (table, n) = (iota(10).compute(), 50_000);
    let wild = iota(n).map(|i| select(i.lt(20_000), i % 10, i)).compute();
    let programs = [
        gather(&wild, &table),
        gather(&wild, &table).scanl1(|a, b| a + b),
        gather(&wild, &table).sum().reshape([1]),
        wild.histogram(10),
        // A failed read yields zero, which must not keep this loop running for ever.
        wild.map(|i| {
            while_(|k: Exp<i64>| k.ne(1), |k| k + 2, select(table.at([i]).eq(i), 1i64, 0))
        }),
    ];
    for threads in [1, 4] {
        for program in &programs {
            let error = cpu_with(threads, SHRUNKEN_CPU).run(program).unwrap_err().to_string();
            assert!(error.starts_with("index [20000] is outside shape [10] in "), "{error}");
        }
    }
}

fn long_sums_stay_accurate() {
    let (cpu, n) = (cpu_with(3, Tuning::default()), 1 << 25);
    let (ones, tenths) = (fill([n], 1.0f32), fill([n], 0.1f32));
    assert_eq!(eval(&cpu, &ones.sum()), [n as f32]);
    let columns = generate([2, n / 2], |[_, _]| 0.1f32).compute().reshape([n / 2, 2]).transpose();
    let want = f64::from(0.1f32) * n as f64;
    let scanned = eval(&cpu, &tenths.scanl1(|a, b| a + b).maximum())[0];
    assert!((f64::from(scanned) / want - 1.0).abs() < 1e-6, "{scanned}");
    for total in [tenths.sum(), columns.sum().sum()] {
        let got = f64::from(eval(&cpu, &total)[0]);
        assert!((got / want - 1.0).abs() < 1e-5, "{got}, not {want}");
    }
}

fn host_arrays_are_not_copied() {
    let (cpu, items) = (cpu_with(2, Tuning::default()), vec![1i64; 100_000]);
    let address = items.as_ptr().addr();
    let native = Native::cpu("address", |_cpu, xs: Vector<i64>| {
        Ok(Some(Scalar::new(xs.as_slice()?.as_ptr().addr() as u64)))
    });
    let xs = use_(Vector::from(items));
    assert_eq!(eval(&cpu, &foreign(&native, |_| unit(0u64), &xs)), [address as u64]);

    // The next result reuses the memory of a dropped one, even if a filter has shortened that
    // memory's array.
    let place = |result: Vector<i64>| (result.as_slice().unwrap().as_ptr().addr(), result.len());
    let (first, _) = place(cpu.run(&xs + 1).unwrap());
    assert_eq!(place(cpu.run(iota(100_000).filter(|i| (i % 2).eq(0))).unwrap()), (first, 50_000));
    assert_eq!(place(cpu.run(&xs + 1).unwrap()), (first, 100_000));
}

fn a_result_that_is_kept_is_never_overwritten() {
    let cpu = cpu_with(2, Tuning::default());
    let mark = cpu
        .run1(|xs: Acc<i64, Dim1>, k: Acc<i64, Dim0>| xs.update(0, &k, fill([1], -1i64)))
        .unwrap();
    let mut all = vec![cpu.run(iota(100_000)).unwrap()];
    for k in 0..3 {
        all.push(mark.call((&all[k], k as i64)).unwrap());
    }
    let starts = Vec::from_iter(all.iter().map(|xs| xs.as_slice().unwrap()[..3].to_vec()));
    assert_eq!(starts, [[0, 1, 2], [-1, 1, 2], [-1, -1, 2], [-1, -1, -1]]);
}

/// Arguments for the library functions: arbitrary bit patterns, special values, numbers of ordinary
/// size, and multiples of a right angle.
fn arguments(seed: u64, from_bits: fn(u64) -> f64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut one = |k: usize| match k % 8 {
        0 | 1 => from_bits(random.u64(..)),
        2 => k as f64 * std::f64::consts::FRAC_PI_2,
        3 => [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, f64::INFINITY, f64::NEG_INFINITY][random.usize(..8)],
        scale => (2.0 * random.f64() - 1.0) * [1.1, 9.0, 110.0, 750.0][scale - 4],
    };
    (0..4003).map(&mut one).collect()
}

fn library_functions_hold_over_their_whole_range() {
    let cpu = cpu_with(1, Tuning::default());
    macro_rules! check {
        ($T:ident $from_bits:expr; $($unary:ident)*; $($binary:ident)*) => {
            let [a, b] = [1, 2].map(|seed| {
                let plain = |x: f64| if x.is_nan() { $T::NAN } else { x as $T };
                use_(Vector::from(Vec::from_iter(arguments(seed, $from_bits).into_iter().map(plain))))
            });
            let all = vec![$(a.map(|a| a.$unary()),)* $(zip_with(|a, b| a.$binary(b), &a, &b),)*];
            let (got, want) = (cpu.run(&all).unwrap(), Interpreter.run(&all).unwrap());
            let names = [$(stringify!($unary),)* $(stringify!($binary),)*];
            for ((got, want), name) in got.iter().zip(want).zip(names) {
                for (at, (&got, &want)) in got.as_slice().unwrap().iter().zip(want.as_slice().unwrap()).enumerate() {
                    let is_close = (got - want).abs() <= 5.0 * (want.abs().next_up() - want.abs());
                    let is_right = is_close && got != want || got.to_bits() == want.to_bits();
                    assert!(is_right || got.is_nan() && want.is_nan(), "{name} at {at}: {got:e}, not {want:e}");
                }
            }
        };
        ($T:ident $from_bits:expr) => {
            check!($T $from_bits;
                rsqrt cbrt erf exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh
                asinh acosh atanh; powf hypot atan2);
        };
    }
    check!(f32 | bits | f32::from_bits(bits as u32).into());
    check!(f64 f64::from_bits);
}

fn vectorised_casts_and_half_floats_are_exact() {
    use half::{bf16, f16};
    let cpu = cpu_with(1, Tuning::default()).into();
    // For each sign and exponent: some floats that are exact in half precision, the ties between
    // them, and the neighbours of both.
    let fractions = [0, 1, 2, 3, 7, 8, 9, 24, 1023, 1024, 1025, 2046, 2047];
    let bits = (0..512u32).flat_map(|high| fractions.map(|low| high << 23 | low << 12));
    let floats = bits.flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]).map(f32::from_bits);
    let every = use_(Vector::from(Vec::from_iter(floats.filter(|x| !x.is_nan()))));
    agrees(
        &cpu,
        every.map(|x| {
            let (half, brain) = (x.cast::<f16>(), x.cast::<bf16>());
            let whole = (x.cast::<i32>(), x.cast::<u32>(), x.cast::<i32>().cast::<f32>().to_bits());
            (
                half.to_bits(),
                half.cast::<f32>().to_bits(),
                brain.to_bits(),
                whole,
                x.round().to_bits(),
            )
        }),
    );
}

fn a_busy_rayon_pool_does_not_block_a_call() {
    let (cpu, pool) = (
        Cpu::builder().cache_limit(0).build().unwrap(),
        rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap(),
    );
    let ((release, released), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
    pool.spawn(move || _ = start.send(()).map(|()| released.recv()));
    started.recv().unwrap();
    // The pool's other thread waits for this very call.
    let (threads, total) =
        pool.install(|| (cpu.threads(), eval(&cpu, &iota(1 << 22).scanl1(|a, b| a + b).maximum())));
    assert_eq!((threads, total[0]), (2, (1 << 21) * ((1 << 22) - 1)));
    drop(release);
}

fn the_builder_refuses_bad_options() {
    for (options, kind) in [
        (Cpu::builder().threads(0), ErrorKind::Limit),
        (Cpu::builder().threads(usize::MAX), ErrorKind::Limit),
        (Cpu::builder().compiler("true"), ErrorKind::Unavailable),
    ] {
        assert_eq!(options.build().unwrap_err().kind(), kind);
    }
}

fn a_long_kernel_reports_progress_and_is_cancelled() {
    const LEN: usize = 1 << 36;
    let mixed = iota(LEN).map(|i| i * i % 1009);
    for threads in [1, 3] {
        let cpu = cpu_with(threads, Tuning::default());
        let by_rows = mixed.reshape([1 << 16, 1 << 20]).sum().maximum();
        for long in [mixed.sum(), by_rows] {
            let long = cpu.run_async(long);
            while long.progress().done == 0 {
                assert_eq!(long.status(), Status::Pending);
                std::thread::yield_now();
            }
            long.cancel();
            assert_eq!(long.wait().unwrap_err().kind(), ErrorKind::Cancelled);
            let Progress { pass, done, total, .. } = long.progress();
            assert!((pass, total) == (1, LEN as u64) && done < total, "{:?}", long.progress());
        }
    }
}

fn reporting_progress_changes_no_bit() {
    let cpu = cpu_with(1, Tuning { task_work: 1, ..SHRUNKEN_CPU });
    let xs = use_(cpu.run(uniforms([20_000])).unwrap());
    let segments = Segments::offsets(use_(Vector::from_iter((0..=200i64).map(|k| 100 * k))));
    for ys in [
        xs.scanl1(|a, b| a + b),
        xs.reshape([2, 10_000]).sum(),
        xs.filter(|x| x.lt(0.5)),
        xs.fold_seg(|a, b| a + b, 0.0, segments),
    ] {
        let followed = cpu.run_async(&ys);
        assert_same(&followed.wait().unwrap().to_vec().unwrap(), &eval(&cpu, &ys));
        let Progress { pass, done, total, .. } = followed.progress();
        assert_eq!((pass, done, total), (1, 20_000, 20_000));
    }
}

fn overlapped_tiles_handle_every_boundary() {
    let (cpu, m) = (
        cpu_with(2, SHRUNKEN_CPU).into(),
        iota(150 * 9).map(|i| i * i % 1009).compute().reshape([150, 9]),
    );
    let boundaries =
        || [Boundary::Clamp, Boundary::Mirror, Boundary::Wrap, Boundary::Constant(5i64)];
    for (first, second) in boundaries()
        .into_iter()
        .zip(boundaries().into_iter().rev())
        .chain(boundaries().into_iter().zip(boundaries()))
    {
        let once = m.stencil(
            |w| 3 * w.at([-1, 0]) + 5 * w.at([1, 1]) + 7 * w.at([0, -1]) + w.at([0, 0]),
            first,
        );
        agrees(
            &cpu,
            once.stencil(
                |w| 2 * w.at([-2, 0]) - 9 * w.at([-1, 1]) + w.at([0, 0]) * w.at([0, -1]),
                second,
            ),
        );
    }
}

/// A back end with the default tuning, except that it writes every result past the caches.
fn with_non_temporal_stores() -> Backend {
    cpu_with(3, Tuning { streamed_bytes: 0, ..Default::default() }).into()
}

fn unrolled_vector_loops_cover_every_element() {
    for on in [cpu_with(3, Default::default()).into(), with_non_temporal_stores()] {
        for width in [128, 131, 190, 1025] {
            let m = Random::new(3).uniforms::<f32, _>([130, width]);
            let m = use_(on.run((m * 200.0).cast::<i32>()).unwrap());
            let (xs, next) =
                (m.flatten(), m.stencil(|w| w.at([0, -2]) ^ w.at([1, 1]), Boundary::Clamp));
            agrees(&on, next.clone());
            agrees(&on, next.sum());
            agrees(&on, next.map(|x| (x, x)).fold_all(|(a, b), (c, d)| (a + c, b.max(d)), (1, 0)));
            agrees(&on, next.zip(next.minimum().replicate(1, width)));
            agrees(&on, m.sum().zip(m.maximum()));
            agrees(&on, xs.reshape([13 * width, 10]).sum());
            // The three result columns reach a cache-line boundary at different elements.
            agrees(&on, xs.map(|x| (x + 1, x.cast::<u8>(), x.cast::<i64>())));
            agrees(&on, xs.zip(&xs).scanl(|(a, b), (c, d)| (a * c, b * c + d), (1, 0)));
            agrees(&on, m.map(|n| while_(|n| n.gt(5), |n| n / 2, n)));
            agrees(&on, xs.filter(|x| x.gt(60)));
            let lengths = Segments::offsets(iota(180).map(|k| k * (k + 1) / 2));
            agrees(&on, xs.gather(&xs).fold_seg(|a, b| a + b, 0, lengths));
        }
    }
}

fn non_temporal_transposes_of_every_element_size() {
    for shape in [[128, 256], [131, 200], [520, 67]] {
        let m = generate(shape, |[i, j]| {
            let x = i * 1000 + j;
            (x.cast::<i32>(), x.cast::<u8>(), x.cast::<i16>(), x, (x % 3).eq(0))
        });
        agrees(&with_non_temporal_stores(), use_(Interpreter.run(m).unwrap()).transpose());
    }
}

fn sorts_of_skewed_keys() {
    let (cpu, mut random) = (cpu_with(3, SHRUNKEN_CPU), fastrand::Rng::with_seed(3));
    let keys = Vec::from_iter((0..30_000).map(|_| random.i64(..) >> random.u32(..64)));
    let mut want = Vec::from_iter(0..keys.len() as i64);
    want.sort_by_key(|&at| keys[at as usize]);
    assert_same(&eval(&cpu, &use_(Vector::from(keys)).argsort()), &want);
}

fn sorts_buffer_cache_lines_of_every_element_size() {
    let on = with_non_temporal_stores();
    // With few distinct keys each bucket fills many cache lines, and with many no bucket fills one.
    for keys in [3, 200, 1 << 20] {
        let xs = use_(on.run(iota(70_001).map(|i| i * 2_654_435_761 % 1_000_003)).unwrap());
        let keys = &xs % keys;
        let items = xs.map(|x| (x.cast::<u8>(), x.cast::<i16>(), x));
        agrees(&on, items.sort_by_key(|(_, _, x)| (x % 200).cast::<u8>()));
        agrees(&on, keys.cast::<f32>().argsort());
        agrees(&on, keys.sort());
    }
}

fn extremes_of_long_rows_keep_nans_and_zeros() {
    let odd = [f32::NAN, -f32::NAN, f32::from_bits(0x7f80_0001), 0.0, -0.0, f32::INFINITY];
    let row = |(k, usual): (usize, f32)| {
        let mut row = [usual; 300];
        (row[k * 7 % 300], row[299 - k]) = (odd[k % 6], odd[k / 6 % 6]);
        row
    };
    let rows = (0..240).zip([0.0, -0.0, -1.5, 1.5, f32::NEG_INFINITY].into_iter().cycle());
    let m = use_(Vector::from(Vec::from_iter(rows.flat_map(row)))).reshape([240, 300]);
    let cpu = cpu_with(3, Default::default());
    for extreme in [m.minimum(), m.maximum()] {
        let bits = |xs: Vector<f32>| {
            Vec::from_iter(xs.to_vec().unwrap().iter().map(|x| (!x.is_nan()).then(|| x.to_bits())))
        };
        let [got, want] =
            [cpu.run(&extreme), Interpreter.run(&extreme)].map(|xs| bits(xs.unwrap()));
        assert_same(&got, &want);
        assert!(want.contains(&None) && want.contains(&Some(0)) && want.contains(&Some(1 << 31)));
    }
    agrees(&cpu.into(), m.argmin().zip(m.argmax()));
}

/// The two NaNs' mantissas share no set bit, so combining them with a bitwise AND would give an
/// infinity.
fn the_extreme_of_two_nans_is_a_nan(on: &Target) {
    let narrow = use_(Vector::from([f32::from_bits(0x7f80_0001), f32::NAN].repeat(100)));
    let wide = use_(Vector::from([f64::from_bits(0xfff0_0000_0000_0001), f64::NAN].repeat(100)));
    let both = narrow.zip(wide);
    let nans = both.zip_with(
        |(a, x), (b, y)| {
            [a.max(b).is_nan(), a.min(b).is_nan(), x.max(y).is_nan(), x.min(y).is_nan()]
        },
        both.reverse(0),
    );
    assert_same(&on.run(nans).unwrap().to_vec().unwrap(), &vec![[true; 4]; 200]);
}

fn privatised_bins_are_all_merged() {
    let on = cpu_with(3, SHRUNKEN_CPU).into();
    for bins in [1, 7, 256, 500] {
        // Each private copy of the bins has most of its bins left unused.
        let xs = use_(Interpreter.run(iota(20_001)).unwrap());
        let keys = xs.map(|i| (i / 37 + i % 2) % bins as i64);
        agrees(&on, keys.histogram(bins));
        agrees(&on, xs.reduce_by_index(|a, b| a + b + 1, 5, bins, keys));
    }
}

/// Covers loops that the SIMD lanes leave at different iterations, loops that they all leave
/// together, and the two kinds nested.
fn vectorised_loops_with_divergent_lanes(on: &Target) {
    let (xs, table) =
        (iota(333).map(|i| (i * 37 % 101 + 1).cast::<i32>()).compute(), iota(7).compute());
    let collatz = |x: Exp<i32>| {
        let next = |(x, n): (Exp<i32>, Exp<i32>)| (select((x & 1).eq(0), x >> 1, 3 * x + 1), n + 1);
        while_(|(x, _)| x.ne(1), next, (x, 0i32)).1
    };
    agrees(on, xs.map(collatz));
    agrees(
        on,
        xs.map(|x| for_(0i64, 7, |k, (a, b)| (b + table.at([k]).cast::<i32>(), a), (x, 1i32))),
    );
    agrees(on, xs.map(|x| for_(0i32, 3, |k, sum| sum + collatz(x + k), 0i32)).scanl1(|a, b| a ^ b));
    agrees(
        on,
        generate([20, 333], |[i, j]| collatz(xs.at([j]) + i.cast::<i32>())).transpose().sum(),
    );
}

/// The vectorised loop is split where a comparison of the index changes its outcome, and where the
/// compared integers wrap.
fn comparisons_of_the_index_split_the_loop(on: &Target) {
    let (xs, m) = (iota(300).map(|i| i * i).compute(), iota(900).compute().reshape([9, 100]));
    agrees(on, xs.concat(0, &xs + 1).concat(0, xs.reverse(0)));
    agrees(on, m.concat(1, m.slice(1, 7..40)).sum());
    agrees(on, m.stencil(|w| w.at([0, 40]) - w.at([1, -25]), Boundary::Constant(-1i64)));
    for start in [-100, i64::MAX - 100] {
        let start = use_(Scalar::new(start));
        agrees(
            on,
            iota(300).map(|i| {
                let (k, bound) = (i + start.the(), start.the() + 50);
                (
                    k.lt(bound),
                    k.le(bound),
                    k.ne(bound),
                    k.gt(0),
                    k.cast::<u64>().lt(bound.cast::<u64>()),
                )
            }),
        );
    }
}

/// A complex product alternates differences and sums of products, which a C compiler is most eager
/// to contract into fused multiply-adds.
fn products_are_rounded_before_sums(on: &Target) {
    let zs = (1..200).map(|k| num_complex::Complex64::new(0.1, 0.3) * f64::from(k).sqrt());
    let zs = use_(Vector::from(Vec::from_iter(zs)));
    agrees(on, zip_with(|a, b| a * b, &zs, zs.reverse(0)));
}

/// GCC 12 drops a cast to `f32` and back when it vectorises a few unrolled iterations.
fn a_narrowed_float_stays_narrow() {
    let cpu = cpu_with(1, SHRUNKEN_CPU).into();
    let xs = Vector::from_iter((0..4800).map(|k| f64::from(k).sqrt()));
    for length in [2, 4, 8] {
        let m = use_(xs.reshape([4800 / length, length]).unwrap());
        let bits = (m.cast::<f32>().cast::<f64>() * &m + &m).map(|x| x.to_bits());
        agrees(&cpu, &bits - bits.maximum().replicate(1, length));
    }
}

fn too_many_locals_are_refused(on: &Target) {
    let total = iota(2).map(|i| {
        let table = Local::<f64, 1024>::new([0.0; 1024]);
        let copies = (0..65).map(|k| table.with(i + k, 1.0).at(i));
        copies.fold(table.at(i), |sum, x| sum + x) + table.at(i + 1)
    });
    let error = on.run(total).unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().starts_with("`Local`s take 5"));
}
