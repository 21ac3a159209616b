//! Tests `foreign` and `foreign_exp`, which call native code on the back ends that support it and
//! run a fallback on the others.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use accel::*;

use crate::arrays::vector;
use crate::compiler_output::kernel_count;
use crate::harness::{Rig, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: the_native_name_is_in_the_plan_but_not_in_kernels);
    tests!(suite.with_nvrtc: snippets_reach_cudas_own_functions);
    tests!(suite.everywhere:
        each_back_end_runs_its_own_form,
        fallbacks_work_in_loops_and_on_collections,
        scalar_functions_fuse_and_stay_under_their_guards,
    );
    tests!(suite.on_both_drivers:
        a_native_function_runs_when_it_is_needed,
        native_errors_name_the_line,
        the_profile_shows_native_calls,
        a_snippet_that_does_not_compile_names_the_line,
    );
}

type Ints = Vector<i64>;

/// A native function that adds 100, whereas the tests' fallbacks add 1. It declines arrays of more
/// than four elements.
fn add_hundred(calls: &Arc<AtomicUsize>) -> Native<Ints, Ints> {
    let calls = calls.clone();
    Native::cuda("hundred\"); }", move |gpu, xs: Ints| {
        calls.fetch_add(1, Ordering::Relaxed);
        Ok((xs.len() <= 4).then(|| gpu.run(use_(&xs) + 100)).transpose()?)
    })
}

fn is_cuda(on: &Target) -> bool {
    on.as_cuda().is_some() || on.as_gpus().is_some()
}

fn the_native_name_is_in_the_plan_but_not_in_kernels() {
    let plan = explain(foreign(&add_hundred(&Arc::default()), |xs| xs + 1, iota(3))).unwrap();
    assert!(plan.to_string().contains("native \"hundred\\\"); }\", or else {"), "{plan}");
    assert!(plan.graphviz().to_string().contains("fallback"));
    assert!(!plan.cuda_source().contains("hundred"));
}

fn each_back_end_runs_its_own_form(on: &Target) {
    let (native, added) = (add_hundred(&Arc::default()), if is_cuda(on) { 100 } else { 1 });
    let function =
        on.run1(|xs: Acc<i64, Dim1>| foreign(&native, |xs| xs + 1, &xs * 2) + xs).unwrap();
    let call = |n: i64| function.call(Ints::from_iter(0..n)).unwrap().to_vec().unwrap();
    for _ in 0..3 {
        assert_eq!(call(2), [added, 3 + added]);
        assert_eq!(call(5), [1, 4, 7, 10, 13]);
        assert!(call(0).is_empty());
    }
    // A different native function at the same source line must not reuse the cached plan.
    for shift in [7, 9] {
        let other =
            Native::cuda("other", move |gpu, xs: Ints| Ok(Some(gpu.run(use_(&xs) + shift)?)));
        on.check(
            foreign(&other, |xs| xs + 1, iota(1)),
            &[1],
            &[if is_cuda(on) { shift } else { 1 }],
        );
    }
}

fn fallbacks_work_in_loops_and_on_collections(on: &Target) {
    let declines = Native::cuda("declines", |_, _: (Ints, Vec<Scalar<i64>>)| Ok(None));
    let outer = iota(3).map(|i| i * 10).compute();
    let step = |k: Acc<i64, Dim0>, (xs, total): (Acc<i64, Dim1>, Acc<i64, Dim0>)| {
        let fallback = |(xs, ks): (Acc<i64, Dim1>, Vec<Acc<i64, Dim0>>)| {
            let ys = (xs + &ks[0] + &outer).compute();
            (ys.reverse(0), ys.sum() + &ks[1])
        };
        foreign(&declines, fallback, (xs, vec![k, total]))
    };
    let (xs, total) = on.run(afor(70, step, (iota(3), unit(0i64)))).unwrap();
    let (mut want, mut sum) = ([0, 1, 2], 0);
    for k in 0..70 {
        want = [2, 1, 0].map(|i| want[i] + k + 10 * i as i64);
        sum += want.iter().sum::<i64>();
    }
    assert_eq!((xs.to_vec().unwrap(), total.item().unwrap()), (want.to_vec(), sum));

    // The argument is used again afterwards, so the fallback must not update it in place.
    let (declines, xs) = (Native::cuda("declines", |_, _: Ints| Ok(None)), iota(3).compute());
    on.check(
        foreign(&declines, |xs| xs.update(0, 1, fill([1], 9i64)), &xs) + &xs,
        &[3],
        &[0, 10, 4],
    );
}

fn a_native_function_runs_when_it_is_needed(rig: &Rig) {
    let (gpu, calls) = (rig.open(), Arc::default());
    let native = add_hundred(&calls);
    let count = |xs: Acc<i64, Dim1>| {
        (gpu.run(xs).and_then(Ints::into_vec), calls.swap(0, Ordering::Relaxed))
    };
    let apply = |xs: Acc<i64, Dim1>| foreign(&native, |xs| xs + 1, xs);
    let (each_iteration, times) = count(afor(80, |_, xs| apply(xs), iota(1)));
    assert_eq!((each_iteration.unwrap(), times), (vec![8000], 80));
    let (once, times) = count(afor(80, |_, xs| xs + apply(iota(1)), iota(1)));
    assert_eq!((once.unwrap(), times), (vec![8000], 1));
    assert_eq!(count(acond(unit(false), || apply(iota(1)), || iota(1))).1, 0);
    // The native function is not called on the values that a failed check leaves behind.
    let (failed, times) = count(apply(iota(2).map(|i| 5 / i)));
    assert_eq!((failed.unwrap_err().kind(), times), (ErrorKind::DivideByZero, 0));
}

fn native_errors_name_the_line(rig: &Rig) {
    let gpu = rig.open();
    let broken = Native::cuda("broken", |_, _: Ints| Err::<Option<Ints>, _>("out of luck".into()));
    let (error, line) = (gpu.run(foreign(&broken, |xs| xs, iota(1))).unwrap_err(), line!());
    assert_eq!(error.kind(), ErrorKind::Foreign);
    assert_eq!(
        error.to_string(),
        format!("\"broken\" failed in foreign at {}:{line}; out of luck", file!())
    );

    let ours = Native::cuda("ours", |_, xs: Ints| Ok(Some(Scalar::new(xs.get([9])?))));
    let error = gpu.run(foreign(&ours, |xs| xs.sum(), iota(1))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfBounds);

    let short = Native::cuda("short", |_, xs: Ints| Ok(Some(vec![xs])));
    let error = gpu.run(foreign(&short, |xs| vec![xs; 2], iota(1))).unwrap_err();
    assert!(
        error.to_string().starts_with("\"short\" gave `Vec`s of [1] arrays, and its fallback [2]")
    );
    // A native result may differ in shape from the fallback's, and is checked like any other array.
    let longer = Native::cuda("longer", |_, _: Ints| Ok(Some(Vector::from(vec![1i64; 9]))));
    let error = gpu.run(foreign(&longer, |xs| xs, iota(2)) + iota(2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
}

fn the_profile_shows_native_calls(rig: &Rig) {
    let (gpu, native) = (rig.open(), add_hundred(&Arc::default()));
    for (len, launches) in [(3, vec![(1, 48)]), (5, vec![])] {
        let (xs, profile) =
            gpu.profile(|| gpu.run(foreign(&native, |xs| xs + 1, iota(len)))).unwrap();
        assert_eq!(xs.unwrap().len(), len);
        let own = profile.kernels.iter().filter(|kernel| kernel.name.starts_with("hundred"));
        assert_eq!(Vec::from_iter(own.map(|kernel| (kernel.launches, kernel.bytes))), launches);
    }
}

// SAFETY: it is a pure function. Its fallback differs, so that the tests can tell which ran.
static MIX: NativeExp<(i32, u8, bool), i64> = unsafe {
    NativeExp::cuda(
        "[](int a, unsigned char b, bool c) {\n  return c ? a * 1000 + b : -1;\n} // a comment",
    )
};

fn scalar_functions_fuse_and_stay_under_their_guards(on: &Target) {
    let mix = |x: Exp<i32>| {
        foreign_exp(&MIX, |(a, b, _)| (a + b.cast::<i32>()).cast::<i64>(), (x, 7u8, x.gt(0)))
    };
    let xs = vector(&Vec::from_iter(0..50));
    let want = |x: i64| match is_cuda(on) {
        true if x > 0 => x * 1000 + 7,
        true => -1,
        false => x + 7,
    };
    on.check(xs.map(mix), &[50], &Vec::from_iter((0..50).map(want)));
    on.check(unit(mix(lift(3))), &[], &[want(3)]);
    let guarded = xs.map(|x| for_(0, 2, |_, sum| sum + cond(x.eq(4), || mix(x), || 0i64), 0i64));
    on.check(guarded.sum(), &[], &[2 * want(4)]);
    assert_eq!(kernel_count(xs.map(mix).sum()), 1);

    // A fallback that does not run cannot fail.
    let risky = xs.map(|x| foreign_exp(&MIX, |(a, ..)| (1 / a).cast::<i64>(), (x, 0u8, false)));
    assert_eq!(on.run(risky).is_ok(), is_cuda(on));
}

fn snippets_reach_cudas_own_functions() {
    use accel_cuda::nvrtc::Compiler;
    // SAFETY: it is a pure function.
    static BESSEL: NativeExp<f64, f64> = unsafe { NativeExp::cuda("j0") };
    let plan =
        explain(iota(9).map(|x| foreign_exp(&BESSEL, |x| x.cosh(), x.cast::<f64>()))).unwrap();
    assert!(!plan.cuda_source().contains("cosh"));
    crate::nvrtc_compilation::find(90, u32::MAX).unwrap().compile(&plan.cuda_source(), "").unwrap();
}

fn a_snippet_that_does_not_compile_names_the_line(rig: &Rig) {
    // SAFETY: it never runs.
    static TYPO: NativeExp<i64, i64> = unsafe { NativeExp::cuda("no_such_function") };
    let (xs, line) = (iota(3).map(|x| foreign_exp(&TYPO, |x| x, x)), line!());
    let error = rig.open().run(xs).unwrap_err();
    let (text, start) = (error.to_string(), format!("in foreign_exp at {}:{line}; ", file!()));
    assert_eq!(error.kind(), ErrorKind::Foreign, "{text}");
    assert!(text.contains(&start) && text.contains("no_such_function"), "{text}");
}
