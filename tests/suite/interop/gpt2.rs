//! Runs the GPT-2 application on small random weights, whose logits NumPy has computed.

use accel::*;

use self::model::{Cache, Model, sample};
use super::{file_of, fixture};
use crate::harness::{Rig, Suite, Target, tests};

#[path = "../../../applications/gpt2/src/model.rs"]
mod model;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: the_logits_are_those_of_numpy, tokens_are_drawn_by_their_softmax);
    tests!(suite.on_both_drivers: a_token_neither_copies_the_cache_nor_compiles);
}

type S = Acc<i64, Dim0>;

fn weights() -> Safetensors {
    Safetensors::open(file_of(fixture!("gpt2.safetensors"))).unwrap()
}

fn the_logits_are_those_of_numpy(on: &Target) {
    let (file, model) = (weights(), Model::new(&weights(), 2).unwrap());
    let mut cache = on.run(model.cache(model.context)).unwrap();
    let step = on.run1(move |cache: Cache, token: S, at: S| model.step(cache, token, at)).unwrap();
    let wanted = file.get::<f64, Dim2>("logits").unwrap().to_vec().unwrap();
    let tokens = file.get::<i64, Dim1>("tokens").unwrap().to_vec().unwrap();
    for ((token, wanted), at) in tokens.into_iter().zip(wanted.chunks(41)).zip(0i64..) {
        let (next, logits) = step.call((cache, token, at)).unwrap();
        cache = next;
        let errors =
            logits.to_vec().unwrap().into_iter().zip(wanted).map(|(a, b)| (f64::from(a) - b).abs());
        assert_eq!(errors.filter(|&error| error < 1e-4).count(), 41, "after token {at}");
    }
}

fn tokens_are_drawn_by_their_softmax(on: &Target) {
    let logits = iota(50).map(|k| select(k.eq(3), 3f32.ln(), select(k.eq(7), 0.0f32, -50.0)));
    let draws = |temperature| {
        let draw = |n: S| {
            sample(logits.clone(), unit(temperature), |k| Random::new(1).stream(n.the()).uniform(k))
        };
        on.eval(iota(400).amap(draw).histogram(50))
    };
    let (greedy, warm) = (draws(0.0), draws(1.0));
    assert!(
        greedy[3] == 400 && warm[3] + warm[7] == 400 && (70..130).contains(&warm[7]),
        "{warm:?}"
    );
}

fn a_token_neither_copies_the_cache_nor_compiles(rig: &Rig) {
    let (gpu, model) = (rig.open(), Model::new(&weights(), 2).unwrap());
    let mut cache = gpu.run(model.cache(64)).unwrap();
    let step = gpu.run1(move |cache: Cache, token: S, at: S| model.step(cache, token, at)).unwrap();
    (0..64i64).for_each(|at| step.warm_up((&cache, 0i64, at)).unwrap());
    let mut counts = Vec::new();
    for at in 0..64i64 {
        cache = step.call((cache, at % 41, at)).unwrap().0;
        counts.push((gpu.counters().bytes_copied, gpu.counters().modules_loaded));
    }
    assert_eq!(counts[63], (0, counts[0].1), "{counts:?}");
}
