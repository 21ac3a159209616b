//! Tests structs, tuples and `Vec`s of arrays (the `Arrays` trait) as results, parameters and loop
//! state. It also checks that the public types are `Debug`, `Send` and `Sync`.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: run1_accepts_generic_functions);
    tests!(suite.everywhere:
        derived_structs_as_results,
        collections_and_references_as_results,
        derived_structs_as_parameters,
        collections_and_references_as_parameters,
        one_to_eight_parameters,
        a_vec_parameter_is_traced_once_for_each_length,
        nested_vecs_keep_their_structure,
        an_error_at_one_vec_length_spares_the_others,
        derived_structs_as_loop_state,
        collections_and_references_as_loop_state,
        collections_as_branch_results,
        a_vec_of_state_keeps_its_length,
    );
    tests!(suite.plain: public_types_are_debug, values_cross_threads);
}

type V = Acc<i64, Dim1>;
type S = Acc<i64, Dim0>;

#[derive(Debug, Arrays)]
struct Layer {
    weights: V,
    bias: S,
}

#[derive(Arrays)]
struct Pair(V, Acc<bool, Dim0>);

#[derive(Arrays)]
struct Tagged<T: Elt, D: Dim> {
    values: Acc<T, D>,
    tag: S,
}

/// A struct that is generic over another collection of arrays.
#[derive(Arrays)]
struct Counted<A>
where
    A: Arrays<Owned = A> + 'static,
{
    inner: A,
    count: S,
}

#[derive(Arrays)]
struct Network {
    first: Layer,
    rest: Vec<Layer>,
    range: [S; 2],
}

#[derive(Arrays)]
struct Nothing;

impl Layer {
    fn new(weights: &[i64], bias: i64) -> Layer {
        Layer { weights: vector(weights), bias: unit(bias) }
    }

    fn apply(&self, xs: V) -> V {
        xs * &self.weights + &self.bias
    }
}

impl Network {
    fn apply(&self, xs: V) -> V {
        let xs = self.rest.iter().fold(self.first.apply(xs), |xs, layer| layer.apply(xs));
        xs.clamp(&self.range[0], &self.range[1])
    }
}

fn host(items: &[i64]) -> Vector<i64> {
    items.to_vec().into()
}

fn host_layer(weights: &[i64], bias: i64) -> LayerHost {
    LayerHost { weights: host(weights), bias: Scalar::new(bias) }
}

fn items<T: Elt, D: Dim>(xs: &Array<T, D>) -> Vec<T> {
    xs.to_vec().unwrap()
}

fn each<D: Dim>(group: &[Array<i64, D>]) -> Vec<Vec<i64>> {
    group.iter().map(items).collect()
}

/// The weights, and then the bias.
fn numbers(layer: &LayerHost) -> Vec<i64> {
    [items(&layer.weights), items(&layer.bias)].concat()
}

fn derived_structs_as_results(on: &Target) {
    let xs = counting([3]);
    let PairHost(doubled, is_large) = on.run(Pair(&xs * 2, xs.sum().gt(2))).unwrap();
    assert_eq!((items(&doubled), items(&is_large)), (vec![0, 2, 4], vec![true]));

    let tagged = Tagged { values: fill([1, 2], (1u8, 0.5f32)), tag: unit(7) };
    let (counted, NothingHost) =
        on.run((Counted { inner: tagged, count: xs.sum() }, Nothing)).unwrap();
    assert_eq!(counted.inner.values.shape(), [1, 2]);
    assert_eq!(items(&counted.inner.values), [(1, 0.5); 2]);
    assert_eq!(each(&[counted.inner.tag, counted.count]), [[7], [3]]);

    let rest = vec![Layer::new(&[3], 4), Layer::new(&[], 5)];
    let network = Network { first: Layer::new(&[1], 2), rest, range: [unit(6), unit(7)] };
    let network = on.run(network).unwrap().clone();
    assert_eq!(numbers(&network.first), [1, 2]);
    assert_eq!(network.rest.iter().map(numbers).collect::<Vec<_>>(), [&[3, 4][..], &[5]]);
    assert_eq!(each(&network.range), [[6], [7]]);
}

fn collections_and_references_as_results(on: &Target) {
    let (xs, layer) = (counting([2]), Layer::new(&[8, 9], 1));
    let multiples: Vec<V> = (1..4).map(|k| &xs * k).collect();
    let (none, multiples, repeated, [layer, again]) =
        on.run((Vec::<V>::new(), &multiples, [&xs, &xs], [&layer, &layer])).unwrap();
    assert!(none.is_empty());
    assert_eq!(each(&multiples), [[0, 1], [0, 2], [0, 3]]);
    assert_eq!(each(&repeated), [[0, 1], [0, 1]]);
    assert_eq!([numbers(&layer), numbers(&again)], [[8, 9, 1], [8, 9, 1]]);
    assert!(on.run(Vec::<V>::new()).unwrap().is_empty());
}

fn derived_structs_as_parameters(on: &Target) {
    let apply = on.run1(Network::apply).unwrap();
    let mut network = NetworkHost {
        first: host_layer(&[1, 2, 3], 1),
        rest: Vec::new(),
        range: [Scalar::new(3), Scalar::new(50)],
    };
    assert_eq!(items(&apply.call((&network, host(&[1, 2, 3]))).unwrap()), [3, 5, 10]);
    network.rest = vec![host_layer(&[2, 2, 2], 0), host_layer(&[1, 2, 3], 1)];
    assert_eq!(items(&apply.call((network, host(&[1, 2, 3]))).unwrap()), [5, 21, 50]);

    // The result of one call can be the argument of the next.
    let bump = |Counted { inner: Pair(xs, flag), count }: Counted<Pair>| Counted {
        inner: Pair(xs + &count, !flag),
        count: count + 1,
    };
    let (bump, inner) = (on.run1(bump).unwrap(), PairHost(host(&[0, 1]), Scalar::new(true)));
    let once = bump.call(CountedHost { inner, count: Scalar::new(10) }).unwrap();
    let CountedHost { inner: PairHost(xs, flag), count } = bump.call(&once).unwrap();
    assert_eq!((items(&xs), items(&flag), items(&count)), (vec![21, 22], vec![true], vec![12]));

    let scale = on.run1(|t: &Tagged<f32, Dim1>| &t.values * t.tag.cast::<f32>()).unwrap();
    let tagged = TaggedHost { values: vec![0.5, 1.5].into(), tag: Scalar::new(4) };
    assert_eq!(items(&scale.call(tagged).unwrap()), [2.0, 6.0]);
}

fn collections_and_references_as_parameters(on: &Target) {
    let (a, b) = (host(&[1, 2]), host(&[10, 20]));
    let mix = on.run1(|[a, b]: [V; 2], [j, k]: &[S; 2]| [&a * j, b * k - a]).unwrap();
    assert_eq!(each(&mix.call(([&a, &b], [2, 3])).unwrap()), [[2, 4], [29, 58]]);

    let through = |layers: Vec<&Layer>, xs: V| layers.iter().fold(xs, |xs, layer| layer.apply(xs));
    let (through, layer) = (on.run1(through).unwrap(), host_layer(&[2, 3], 1));
    assert_eq!(items(&through.call((vec![&layer, &layer], &a)).unwrap()), [7, 22]);

    let reversed = on.run1(|all: &Vec<V>| all.iter().rev().cloned().collect::<Vec<V>>()).unwrap();
    let both = vec![a, b];
    assert_eq!(each(&reversed.call(&both).unwrap()), [[10, 20], [1, 2]]);
    assert_eq!(each(&both), [[1, 2], [10, 20]]);
}

fn one_to_eight_parameters(on: &Target) {
    // Each argument is one digit of the result.
    macro_rules! check {
        ($($param:ident $digit:literal),* => $want:literal) => {
            let append = |number: S, digit: S| number * 10 + digit;
            let digits = on.run1(|$($param: S),*| [$($param),*].into_iter().reduce(append).unwrap());
            assert_eq!(items(&digits.unwrap().call(($($digit),*)).unwrap()), [$want]);
        };
    }
    check!(a 1 => 1);
    check!(a 1, b 2 => 12);
    check!(a 1, b 2, c 3 => 123);
    check!(a 1, b 2, c 3, d 4 => 1234);
    check!(a 1, b 2, c 3, d 4, e 5 => 12_345);
    check!(a 1, b 2, c 3, d 4, e 5, f 6 => 123_456);
    check!(a 1, b 2, c 3, d 4, e 5, f 6, g 7 => 1_234_567);
    check!(a 1, b 2, c 3, d 4, e 5, f 6, g 7, h 8 => 12_345_678);
}

fn a_vec_parameter_is_traced_once_for_each_length(on: &Target) {
    let traces = Arc::new(AtomicUsize::new(0));
    let counter = traces.clone();
    let add = move |start: V, terms: Vec<V>| {
        counter.fetch_add(1, Ordering::Relaxed);
        terms.into_iter().fold(start, |sum, term| sum + term)
    };
    let add = on.run1(add).unwrap();
    assert_eq!(traces.load(Ordering::Relaxed), 0);
    for (terms, width, traced) in [(2, 3, 1), (2, 5, 1), (0, 3, 2), (3, 3, 3), (2, 1, 3)] {
        let ones = host(&vec![1; width]);
        let sum = add.call((&ones, vec![&ones; terms])).unwrap();
        assert_eq!(items(&sum), vec![terms as i64 + 1; width]);
        assert_eq!(traces.load(Ordering::Relaxed), traced);
    }
}

fn nested_vecs_keep_their_structure(on: &Target) {
    let swap = on.run1(|rows: Vec<Vec<S>>, last: Vec<S>| (last, rows)).unwrap();
    // Each case flattens to the same three arrays, so only the lengths of the `Vec`s tell them
    // apart.
    for (rows, last) in [
        (vec![vec![1], vec![2]], vec![3]),
        (vec![vec![], vec![1, 2, 3]], vec![]),
        (vec![vec![1, 2]], vec![3]),
        (vec![], vec![1, 2, 3]),
    ] {
        let (got_last, got_rows) = swap.call((&rows, &last)).unwrap();
        assert_eq!(got_rows.iter().map(|row| each(row).concat()).collect::<Vec<_>>(), rows);
        assert_eq!(each(&got_last).concat(), last);
    }
}

fn an_error_at_one_vec_length_spares_the_others(on: &Target) {
    let join = on.run1(|parts: Vec<V>| concat(parts.len() - 1, &parts[0], &parts[0])).unwrap();
    let xs = host(&[1, 2]);
    for _ in 0..2 {
        assert_eq!(join.call(vec![&xs, &xs]).unwrap_err().kind(), ErrorKind::Shape);
        assert_eq!(items(&join.call(vec![&xs]).unwrap()), [1, 2, 1, 2]);
    }
}

fn derived_structs_as_loop_state(on: &Target) {
    // Each iteration moves every layer up by one, and the first layer to the end.
    let rotate = |network: Network, iterations: S| {
        let step = |Counted { inner: Network { first, mut rest, range }, count }| {
            rest.push(Layer { bias: first.bias + 100, ..first });
            Counted { inner: Network { first: rest.remove(0), rest, range }, count: count + 1 }
        };
        awhile(
            |state| state.count.lt(&iterations),
            step,
            Counted { inner: network, count: unit(0) },
        )
    };
    let rotate = on.run1(rotate).unwrap();
    let network = NetworkHost {
        first: host_layer(&[1], 10),
        rest: vec![host_layer(&[2, 2], 20), host_layer(&[], 30)],
        range: [Scalar::new(-1), Scalar::new(1)],
    };
    for (iterations, want) in
        [(0, [&[1, 10][..], &[2, 2, 20], &[30]]), (4, [&[2, 2, 120][..], &[130], &[1, 210]])]
    {
        let CountedHost { inner, count } = rotate.call((&network, iterations)).unwrap();
        assert_eq!([&inner.first, &inner.rest[0], &inner.rest[1]].map(numbers), want);
        assert_eq!((each(&inner.range).concat(), items(&count)), (vec![-1, 1], vec![iterations]));
    }
}

fn collections_and_references_as_loop_state(on: &Target) {
    let start = vector(&[1, 2]);
    let fibonacci = afor(10, |_, [a, b]| [b.clone(), a + b], [&start, &start]);
    assert_eq!(each(&on.run(fibonacci).unwrap()), [[89, 178], [144, 288]]);

    let window = vec![unit(0i64), unit(0), unit(1)];
    let slide = |_, last: Vec<S>| [&last[1..], &[&last[0] + &last[1] + &last[2]]].concat();
    assert_eq!(each(&on.run(afor(6, slide, &window)).unwrap()), [[7], [13], [24]]);

    let layer = Layer::new(&[1, 2], 1);
    let step = |k: S, old: Layer| Layer { weights: layer.apply(old.weights), bias: old.bias + k };
    let (after, before) = on.run((afor(3, step, &layer), &layer)).unwrap();
    assert_eq!([numbers(&after), numbers(&before)], [[4, 23, 4], [1, 2, 1]]);
}

fn collections_as_branch_results(on: &Target) {
    let choose = |keep: Acc<bool, Dim0>, layers: Vec<Layer>| {
        let emptied = |layer: &Layer| Layer { weights: iota(0), bias: layer.weights.sum() };
        acond(keep, || &layers, || layers.iter().map(emptied).collect::<Vec<_>>())
    };
    let choose = on.run1(choose).unwrap();
    let layers = vec![host_layer(&[1, 2], 9), host_layer(&[4, 5], 8)];
    let chosen = |keep: bool| -> Vec<_> {
        choose.call((keep, &layers)).unwrap().iter().map(numbers).collect()
    };
    assert_eq!(chosen(true), [[1, 2, 9], [4, 5, 8]]);
    assert_eq!(chosen(false), [[3], [9]]);
}

fn a_vec_of_state_keeps_its_length(on: &Target) {
    let grow = |_, all: Vec<V>| [all, vec![iota(1)]].concat();
    let lengths = |a, b| format!("`Vec`s of arrays have the lengths [{a}] and [{b}]");
    let fails = |group: Vec<V>, start: String| {
        let error = on.run(group).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Shape && error.to_string().starts_with(&start),
            "{error}"
        );
    };
    fails(afor(2, grow, vec![iota(1)]), lengths(1, 2));
    fails(acond(unit(true), || vec![iota(1); 2], Vec::<V>::new), lengths(2, 0));
}

fn public_types_are_debug() {
    fn is_debug<T: Debug>() {}
    is_debug::<(Dim0, Dim1, Dim2, Dim3, Dim4, Dim5, Dim6)>();
    is_debug::<(Backend, Cuda, Interpreter, Error, ErrorKind, Explanation)>();
    is_debug::<(Size, Segments<i32>, Boundary<f32>, Local<f32, 4>, Window<f32, Dim2>)>();
    // These types are `Debug` even if their type parameters are not.
    struct Opaque;
    is_debug::<(Prepared<Opaque, Opaque>, Acc<Opaque, Dim1>, Exp<Opaque>)>();
    is_debug::<(NetworkHost, PairHost, TaggedHost<u8, Dim2>, CountedHost<Pair>, NothingHost)>();

    assert_eq!(format!("{:?}", lift(1.0f32)), "Exp<f32>");
    let (layer, shown) = (host_layer(&[1], 2), format!("{:?}", Layer::new(&[1], 2)));
    assert_eq!(shown, "Layer { weights: Acc<i64, Dim1>[1], bias: Acc<i64, Dim0>[] }");
    let want = format!("LayerHost {{ weights: {:?}, bias: {:?} }}", layer.weights, layer.bias);
    assert_eq!(format!("{layer:?}"), want);
}

fn values_cross_threads() {
    fn is_shared<T: Send + Sync + 'static>() {}
    is_shared::<(Backend, Cuda, Interpreter, Error, ErrorKind, Explanation)>();
    is_shared::<(Matrix<f32>, V, Size, Segments<i32>, Boundary<f32>, Network, NetworkHost)>();
    is_shared::<Prepared<Vec<Vector<f32>>, Scalar<f32>>>();

    // The layer is built on one thread, and each of the other threads traces the function for a new
    // length.
    let layer = std::thread::spawn(|| Layer::new(&[2, 3], 1)).join().unwrap();
    let layer = Arc::new(layer);
    let apply = move |all: Vec<V>| all.into_iter().map(|xs| layer.apply(xs)).collect::<Vec<V>>();
    let (apply, xs) = (&Interpreter.run1(apply).unwrap(), &host(&[1, 2]));
    std::thread::scope(|scope| {
        for n in 0..4 {
            scope.spawn(move || {
                assert_eq!(each(&apply.call(vec![xs; n]).unwrap()), vec![[3, 7]; n])
            });
        }
    });
}

fn run1_accepts_generic_functions(on: &Target) {
    fn apply(on: &Target, f: impl FnOnce(&Acc<i32, Dim1>) -> Acc<i32, Dim0>) -> i32 {
        on.run1(f).unwrap().call(Vector::from(vec![1, 2])).unwrap().item().unwrap()
    }
    assert_eq!(apply(on, |xs| xs.sum()), 3);
    let piped = on.run1(pipe(|xs: Acc<i32, Dim1>| xs + 1, |xs| xs.sum())).unwrap();
    assert_eq!(piped.call(Vector::from(vec![1, 2])).unwrap().item().unwrap(), 5);
}
