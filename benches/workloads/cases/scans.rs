//! Sets up and checks the workloads in which an element's value or position depends on all the
//! elements before it: scans, the filter and the sort.

use accel::Vector;

use super::{N, integers, random};
use crate::check::{Within, each, elements, equal, in_parts, same};
use crate::measure::Outcome;
use crate::programs;
use crate::trial::{Report, Trial};

pub fn scan(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(N);
    let x = trial.input(integers(n, 2))?;
    let xs = x.as_slice()?;
    // By induction, it is enough to check each sum against the one before it.
    let check = |got: &Vector<i32>| {
        let sums = got.as_slice()?;
        equal(got, [n], |at| if at == 0 { xs[0] } else { sums[at - 1].wrapping_add(xs[at]) })
    };
    trial.run(programs::scan, |f| f.call(&x), check)
}

pub fn recurrence(trial: &Trial) -> Outcome<Report> {
    // All terms are positive, and one from `k` places back has had `2 k` roundings. Those from
    // further back than 32 places have all but vanished.
    const WITHIN: Within = Within::Relative(4e-6);
    let n = trial.scale.len(N / 2);
    let (a, b) = (trial.input(random(n, 1))?, trial.input(random(n, 2))?);
    let check = |got: &Vector<f32>| {
        let (got, mut y) = (elements(got, [n])?, 0.0);
        a.as_slice()?.iter().zip(b.as_slice()?).enumerate().try_for_each(|(at, (&a, &b))| {
            y = y * f64::from(a) + f64::from(b);
            WITHIN.check(at, got[at], y)
        })
    };
    trial.run(programs::recurrence, |f| f.call((&a, &b)), check)
}

pub fn filter(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(N);
    let x = trial.input(random(n, 1))?;
    let xs = x.as_slice()?;
    let check = |got: &Vector<f32>| {
        let kept =
            in_parts(n, |part| Vec::from_iter(xs[part].iter().copied().filter(|&x| x > 0.5)));
        let want = kept.concat();
        equal(got, [want.len()], |at| want[at])
    };
    trial.run(programs::large, |f| f.call(&x), check)
}

/// A hash of the keys that ignores their order. Different keys collide with a chance of 2^-64.
fn fingerprint(keys: &[i32]) -> u64 {
    let mix = |&key: &i32| {
        let z = (key as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    };
    let sums = in_parts(keys.len(), |part| keys[part].iter().map(mix).fold(0, u64::wrapping_add));
    sums.into_iter().fold(0, u64::wrapping_add)
}

pub fn sort(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(N);
    let x = trial.input(integers(n, 31))?;
    let check = |got: &Vector<i32>| {
        let got = elements(got, [n])?;
        each(n - 1, |at| match got[at] <= got[at + 1] {
            true => Ok(()),
            false => Err(format!("element {at} is greater than the next").into()),
        })?;
        same("the fingerprint of the keys", fingerprint(got), fingerprint(x.as_slice()?))
    };
    trial.run(programs::sorted, |f| f.call(&x), check)
}
