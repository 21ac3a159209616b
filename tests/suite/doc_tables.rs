//! Compiles and checks the code in the tables of the pages under `docs/`.
//!
//! Each test repeats the code cells of one page, and fails if the page and the test have different
//! cells.

use std::fmt::Debug;

use accel::*;
use num_complex::Complex;

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: tutorial_fixes_for_common_errors, from_accelerate, from_numpy);
}

/// The value of a cell as text, with arrays as nested lists.
trait Show {
    fn show(&self) -> String;
}

fn nested<T: Debug>(shape: &[usize], items: &[T]) -> String {
    let [rows, rest @ ..] = shape else { return format!("{:?}", items[0]) };
    let rows: Vec<_> = items.chunks(items.len() / rows).map(|row| nested(rest, row)).collect();
    format!("[{}]", rows.join(", "))
}

impl<T: Elt + Debug, D: Dim> Show for Array<T, D> {
    fn show(&self) -> String {
        nested(self.shape().as_ref(), &self.to_vec().unwrap())
    }
}

impl<T: Elt + Debug, D: Dim> Show for Acc<T, D> {
    fn show(&self) -> String {
        Interpreter.run(self).unwrap().show()
    }
}

impl<T: Elt + Debug> Show for Exp<T> {
    fn show(&self) -> String {
        unit(*self).show()
    }
}

impl Show for Size {
    fn show(&self) -> String {
        self.get().show()
    }
}

impl<A: Show, B: Show> Show for (A, B) {
    fn show(&self) -> String {
        format!("({}, {})", self.0.show(), self.1.show())
    }
}

impl<T: Show> Show for [T] {
    fn show(&self) -> String {
        format!("[{}]", self.iter().map(T::show).collect::<Vec<_>>().join(", "))
    }
}

macro_rules! show_as_debug {
    ($($T:ty),*) => {$(
        impl Show for $T {
            fn show(&self) -> String {
                format!("{self:?}")
            }
        }
    )*};
}
show_as_debug!(usize, i64, f32, f64, Boundary<i32>, Boundary<i64>);

/// Checks the value of each expression, and gives their text.
macro_rules! values {
    ($($cell:expr => $want:literal;)*) => {{
        $(assert_eq!($cell.show(), $want, "{}", stringify!($cell));)*
        [$(stringify!($cell)),*]
    }};
}

/// Compiles each expression without running it, for cells that need a GPU or have no value to
/// compare. The pattern `$gpu` binds a `Cuda` for them to use.
macro_rules! compiles {
    ($gpu:pat, $($cell:expr;)*) => {{
        let _ = |$gpu: &Cuda| -> Result<()> {
            $(let _ = &$cell;)*
            Ok(())
        };
        [$(stringify!($cell)),*]
    }};
}

macro_rules! types {
    ($($T:ty;)*) => {{
        $(let _: Option<$T> = None;)*
        [$(stringify!($T)),*]
    }};
}

/// Checks that `known` is exactly the code in the last column of those tables whose last column is
/// headed `heading`.
fn assert_covered(page: &str, heading: &str, known: &[&[&str]]) {
    let squeezed = |code: &str| code.replace("\\|", "|").replace(char::is_whitespace, "");
    let known: Vec<_> = known.concat().into_iter().map(squeezed).collect();
    let (mut is_wanted, mut found) = (false, Vec::new());
    for line in page.lines() {
        let last = line.strip_suffix(" |").and_then(|row| row.rsplit(" | ").next());
        is_wanted = line.starts_with('|') && (is_wanted || last == Some(heading));
        if is_wanted {
            found.extend(last.unwrap_or_default().split('`').skip(1).step_by(2));
        }
    }
    let untested: Vec<_> = found.iter().filter(|cell| !known.contains(&squeezed(cell))).collect();
    assert!(untested.is_empty(), "these cells have no test: {untested:#?}");
    let unseen = Vec::from_iter(known.iter().filter(|&k| !found.iter().any(|f| squeezed(f) == *k)));
    assert!(unseen.is_empty(), "these tests have no cell: {unseen:#?}");
}

fn three<T: Elt>(items: [T; 3]) -> Acc<T, Dim1> {
    use_(Vector::from(items.to_vec()))
}

fn tutorial_fixes_for_common_errors() {
    tutorial_cells().unwrap();
}

fn from_accelerate() {
    accelerate_cells().unwrap();
}

fn from_numpy() {
    numpy_cells().unwrap();
}

fn tutorial_cells() -> Result<()> {
    #[derive(Clone, Copy, Elt)]
    struct Tally {
        cash: i32,
        count: u32,
    }
    let host = Vector::from(vec![3.0f32, 1.0, 2.0]);
    let (xs, ks, n) = (use_(&host), three([2i64, 0, 2]), 3usize);
    let values = values! {
        &xs * 2.0 => "[6.0, 2.0, 4.0]";
        (2.0 * fill([3], 1.0f32)).sum() => "6.0";
        ks.map(exp!(|k| if k > 0 { 1.0f32 } else { 0.0 })) => "[1.0, 0.0, 1.0]";
        &xs * ks.cast::<f32>() => "[6.0, 0.0, 4.0]";
        &xs / xs.len().get().cast::<f32>() => "[1.0, 0.33333334, 0.6666667]";
        ks.map(|k| k * n as i64) => "[6, 0, 6]";
        xs.map(|x| x.gt(2.0)) => "[true, false, false]";
        xs.map(exp!(|x| x > 2.0)) => "[true, false, false]";
        &xs * &xs => "[9.0, 1.0, 4.0]";
        use_(&host).sum() => "6.0";
        run(&xs)?.to_vec()? => "[3.0, 1.0, 2.0]";
    };
    let compiled = compiles! { _,
        TallyExp { cash: lift(0), count: lift(1) };
        run1(|xs: Acc<f32, Dim1>| xs.sum())?;
    };
    assert_covered(include_str!("../../docs/tutorial.md"), "Cure", &[&values, &compiled]);
    Ok(())
}

fn accelerate_cells() -> Result<()> {
    // SAFETY: it is a pure function.
    #[allow(unsafe_code)]
    static NATIVE: NativeExp<i64, i64> = unsafe { NativeExp::cuda("llabs") };
    let native = Native::cuda("declines", |_, _: Vector<i64>| Ok(None));
    let arr = Vector::from(vec![3i64, 1, 2]);
    let (xs, ys, ks) = (use_(&arr), three([10i64, 20, 30]), three([2i64, 0, 2]));
    let (m, flags) = (iota(6).reshape([2, 3]), three([true, false, true]));
    let (lengths, offsets) = (three([2, 0, 1]), use_(Vector::from(vec![0, 2, 2, 3])));
    let (x, r) = (lift(-7i64), lift(2.5f32));
    let (f, p) = (|x: Exp<i64>| x * 2, |x: Exp<i64>| x.gt(1));
    let op = |a: Exp<i64>, b: Exp<i64>| a + b;
    let total = Interpreter.run1(|xs: Acc<i64, Dim1>| xs.sum())?;
    let pending = Interpreter.run_async(&xs);

    let types = types! {
        Array<f32, Dim3>; Scalar<bool>; Vector<u8>; Matrix<f64>;
        Acc<i64, Dim1>; Exp<i32>; (Acc<i64, Dim1>, Acc<i64, Dim0>);
        (Exp<i64>, Exp<bool>); [Exp<i64>; 2]; Exp<Option<i64>>; [f32; 4];
        half::f16; num_complex::Complex<f32>;
        Window<f32, Dim2>; Segments<i64>; Pending<Vector<i64>>; Cuda;
    };
    let values = values! {
        Array::from_vec([2, 2], vec![1, 2, 3, 4])? => "[[1, 2], [3, 4]]";
        Array::from_fn([3], |[i]| i as i64)? => "[0, 1, 2]";
        arr.to_vec()? => "[3, 1, 2]";
        arr.shape() => "[3]";
        arr.get([1])? => "1";
        use_(&arr) => "[3, 1, 2]";
        unit(x) => "-7";
        lift(1) => "1";
        fill([2, 2], 7) => "[[7, 7], [7, 7]]";
        generate([2, 2], |[i, j]| i - j) => "[[0, -1], [1, 0]]";
        iota(3) => "[0, 1, 2]";
        iota(3) * 2 + 5 => "[5, 7, 9]";
        m.at([1, 0]) => "3";
        m.at_linear(4) => "4";
        sum(&xs).the() => "6";
        m.shape() => "[2, 3]";
        m.len() => "6";
        m.len().eq(0) => "false";
        map(f, &xs) => "[6, 2, 4]";
        indexed(&xs) => "[([0], 3), ([1], 1), ([2], 2)]";
        imap(|[i], x| i * x, &xs) => "[0, 1, 4]";
        zip_with(op, &xs, &ys) => "[13, 21, 32]";
        unzip(zip(&xs, &ys)) => "([3, 1, 2], [10, 20, 30])";
        zip_shortest(&xs, take(2, &ys)) => "[(3, 10), (1, 20)]";
        zip3(&xs, &ys, &ks) => "[(3, 10, 2), (1, 20, 0), (2, 30, 2)]";
        reshape([3, 2], &m) => "[[0, 1], [2, 3], [4, 5]]";
        flatten(&m) => "[0, 1, 2, 3, 4, 5]";
        replicate(0, 2, &xs) => "[[3, 1, 2], [3, 1, 2]]";
        index_axis(1, 2, &m) => "[2, 5]";
        take(2, &m) => "[[0, 1], [3, 4]]";
        skip(2, &m) => "[[2], [5]]";
        skip(1, &m) => "[[1, 2], [4, 5]]";
        take(xs.len() - 1, &xs) => "[3, 1]";
        slice(1, 1..3, &m) => "[[1, 2], [4, 5]]";
        slice(0, ..1, &m) => "[[0, 1, 2]]";
        concat(0, &xs, &ys) => "[3, 1, 2, 10, 20, 30]";
        concat(0, &m, &m) => "[[0, 1, 2], [3, 4, 5], [0, 1, 2], [3, 4, 5]]";
        reverse(0, &xs) => "[2, 1, 3]";
        reverse(1, &m) => "[[2, 1, 0], [5, 4, 3]]";
        transpose(&m) => "[[0, 3], [1, 4], [2, 5]]";
        swap_axes(1, 0, &m) => "[[0, 3], [1, 4], [2, 5]]";
        backpermute([2], |[i]| [i, i], &m) => "[0, 4]";
        gather(&ks, &xs) => "[2, 3, 2]";
        scatter(take(2, &ks), &ys, take(2, &xs)) => "[1, 20, 3]";
        permute(op, &ys, |i, _| [ks.at(i)], &xs) => "[11, 20, 35]";
        permute(|new, _| new, &ys, |i, x| p(x).then_some(i), &xs) => "[3, 20, 2]";
        fold(op, 0, &m) => "[3, 12]";
        fold1(op, &m) => "[3, 12]";
        fold_all(op, 0, &m) => "15";
        sum(&m) => "[3, 12]";
        maximum(&m) => "[2, 5]";
        all(p, &m) => "[false, true]";
        all(|b| b, &flags) => "false";
        any(|b| b, &flags) => "true";
        scanl(op, 0, &xs) => "[0, 3, 4, 6]";
        scanr1(op, &xs) => "[6, 3, 2]";
        prescanl(op, 0, &xs) => "[0, 3, 4]";
        postscanr(op, 0, &xs) => "[6, 3, 2]";
        scanl_total(op, 0, &xs) => "([0, 3, 4], 6)";
        fold_seg(op, 0, Segments::lengths(&lengths), &xs) => "[4, 0, 2]";
        fold_seg(op, 0, Segments::offsets(&offsets), &xs) => "[4, 0, 2]";
        scanl1_seg(op, Segments::lengths(&lengths), &xs) => "[3, 4, 2]";
        filter_rows(p, &m) => "([2, 3, 4, 5], [1, 3])";
        filter(p, &m) => "[2, 3, 4, 5]";
        filter_map(|(keep, x)| keep.then_some(x), zip(&flags, &xs)) => "[3, 2]";
        expand(|k| k, op, &ks) => "[2, 3, 2, 3]";
        stencil(|w| w.at([1]) - w.at([-1]), Boundary::Clamp, &xs) => "[-2, -1, 1]";
        Boundary::<i64>::Mirror => "Mirror";
        Boundary::<i64>::Wrap => "Wrap";
        Boundary::Constant(0) => "Constant(0)";
        stencil(|w| w.get([-1]).unwrap_or(w.index()[0] - 1), Boundary::Clamp, &xs) => "[-1, 3, 1]";
        acond(sum(&xs).map(p), || &xs, || &ys) => "[3, 1, 2]";
        awhile(|xs| any(p, xs), |xs| xs - 1, &xs) => "[1, -1, 0]";
        compute(&xs) => "[3, 1, 2]";
        pipe(|xs| map(f, xs), sum)(&xs) => "12";
        cond(x.lt(0), || -x, || x) => "7";
        exp!(if x < 0 { -x } else { x }) => "7";
        x.ne(0).and(|| p(x)) => "false";
        while_(|x| x.lt(0), |x| x + 5, x) => "3";
        for_(0, 3, |_, x| f(x), x) => "-56";
        for_(0, m.extent(1), |j, s| op(s, m.at((1, j))), 0i64) => "12";
        amap(|row| fold(op, 0, row * &xs), &m) => "[5, 23]";
        (x, x) => "(-7, -7)";
        some(x) => "Some(-7)";
        none::<i64>() => "None";
        exp!(match some(x) { Some(y) => y, None => 0 }) => "-7";
        x / 2 => "-3";
        x % 2 => "-1";
        x.div_floor(2) => "-4";
        x.mod_floor(2) => "1";
        x.cast::<f32>() => "-7.0";
        p(x).cast::<i64>() => "0";
        r.cast::<i64>() => "2";
        r.round_ties_even().cast::<i64>() => "2";
        x.pow(2) => "49";
        r.powi(2) => "6.25";
        r.powf(2.0) => "6.25";
        r.ln() => "0.91629076";
        x.unbounded_shl(2) => "-28";
        x.count_ones() => "62";
        r.to_bits() => "1075838976";
        run(sum(&xs))? => "6";
        Interpreter.run(sum(&xs))? => "6";
        total.call(&arr)? => "6";
        run_async(&xs).wait()? => "[3, 1, 2]";
        foreign(&native, |xs| map(f, xs), &xs) => "[6, 2, 4]";
        foreign_exp(&NATIVE, |x| x.abs(), x) => "7";
    };
    let compiled = compiles! { gpu,
        run1(|xs: Acc<i64, Dim1>| sum(xs))?;
        run1(|a: Acc<i64, Dim1>, b: Acc<i64, Dim1>| zip_with(op, a, b))?;
        total.stream([&arr, &arr]);
        pending.status();
        pending.cancel();
        Cuda::new(0)?;
        gpu.run(&xs)?;
        gpu.pin(&arr)?;
        explain(sum(&xs))?.to_string();
    };
    let page = include_str!("../../docs/from-accelerate.md");
    assert_covered(page, "accel", &[&types, &values, &compiled]);
    Ok(())
}

/// Each value is what NumPy 2.4 gives for the same row, apart from the random numbers.
fn numpy_cells() -> Result<()> {
    let (xs, ys) = (three([3.0f64, 1.0, 2.0]), three([4.0f64, 9.0, 16.0]));
    let (ks, mask) = (three([2i64, 0, 2]), three([true, false, true]));
    let m = use_(Matrix::from_vec([2, 3], vec![0.0f64, 5.0, 1.0, 4.0, 2.0, 3.0])?);
    let values = values! {
        use_(Vector::from(vec![1.0, 2.0])) => "[1.0, 2.0]";
        use_(Matrix::from_vec([2, 2], vec![1, 2, 3, 4])?) => "[[1, 2], [3, 4]]";
        fill([2, 3], 0.0f32) => "[[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]";
        fill(xs.shape(), 7.0) => "[7.0, 7.0, 7.0]";
        iota(4) => "[0, 1, 2, 3]";
        iota(5).cast::<f64>() / 4.0 => "[0.0, 0.25, 0.5, 0.75, 1.0]";
        generate([2, 2], |[i, j]| i + j) => "[[0, 1], [1, 2]]";
        generate([2, 2], |[i, j]| i.eq(j).cast::<f64>()) => "[[1.0, 0.0], [0.0, 1.0]]";
        Random::new(1).uniforms::<f64, _>([3])
            => "[0.8946847163350924, 0.8741119351871307, 0.5565002330689228]";
        generate((ks.len(), 3), |[i, j]| ks.at([i]).eq(j).cast::<f64>())
            => "[[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]";
        run(&m)?.shape() => "[2, 3]";
        m.extent(1) => "3";
        m.len() => "6";
        &xs / xs.len().get().cast::<f64>() => "[1.0, 0.3333333333333333, 0.6666666666666666]";
        m.at([1, 2]) => "3.0";
        run(&m)?.get([1, 2])? => "3.0";
        run(&m)?.to_vec()? => "[0.0, 5.0, 1.0, 4.0, 2.0, 3.0]";
        run(xs.sum())?.item()? => "6.0";
        m.index_axis(0, 1) => "[4.0, 2.0, 3.0]";
        m.slice(1, 1..) => "[[5.0, 1.0], [2.0, 3.0]]";
        xs.slice(0, ..xs.len() - 1) => "[3.0, 1.0]";
        xs.step_by(0, 2) => "[3.0, 2.0]";
        xs.reverse(0) => "[2.0, 1.0, 3.0]";
        xs.gather(&ks) => "[2.0, 3.0, 2.0]";
        m.gather_axis(1, &ks) => "[[1.0, 0.0, 1.0], [3.0, 4.0, 3.0]]";
        m.gather_axis(0, Random::new(1).integers([1], 0i64, m.extent(0))) => "[[4.0, 2.0, 3.0]]";
        m.reshape([3, 2]) => "[[0.0, 5.0], [1.0, 4.0], [2.0, 3.0]]";
        m.reshape((m.len() / 2, 2)) => "[[0.0, 5.0], [1.0, 4.0], [2.0, 3.0]]";
        m.flatten() => "[0.0, 5.0, 1.0, 4.0, 2.0, 3.0]";
        m.transpose() => "[[0.0, 4.0], [5.0, 2.0], [1.0, 3.0]]";
        m.swap_axes(0, 1) => "[[0.0, 4.0], [5.0, 2.0], [1.0, 3.0]]";
        xs.replicate(1, 1) => "[[3.0], [1.0], [2.0]]";
        m.permute_axes([1, 0]) => "[[0.0, 4.0], [5.0, 2.0], [1.0, 3.0]]";
        xs.broadcast_to([2, 3]) => "[[3.0, 1.0, 2.0], [3.0, 1.0, 2.0]]";
        xs.replicate(0, 2) => "[[3.0, 1.0, 2.0], [3.0, 1.0, 2.0]]";
        xs.concat(0, &ys) => "[3.0, 1.0, 2.0, 4.0, 9.0, 16.0]";
        xs.replicate(0, 1).concat(0, ys.replicate(0, 1)) => "[[3.0, 1.0, 2.0], [4.0, 9.0, 16.0]]";
        xs.rotate_right(0, 1) => "[2.0, 3.0, 1.0]";
        xs.zip(&ks).expand(|(_, k)| k, |(x, _), _| x) => "[3.0, 3.0, 2.0, 2.0]";
        generate([xs.len() + 2], |[i]| xs.at_with([i - 1], Boundary::Mirror))
            => "[1.0, 3.0, 1.0, 2.0, 1.0]";
        &xs * &ys + 1.0 => "[13.0, 10.0, 33.0]";
        m.amap(|row| row + &xs) => "[[3.0, 6.0, 3.0], [7.0, 3.0, 5.0]]";
        ys.sqrt() => "[2.0, 3.0, 4.0]";
        xs.powi(2) => "[9.0, 1.0, 4.0]";
        xs.zip_with(|x, y| x.copysign(y), &ys) => "[3.0, 1.0, 2.0]";
        xs.cast::<i32>() => "[3, 1, 2]";
        xs.gt(1.0) & xs.lt(3.0) => "[false, false, true]";
        xs.map(|x| select(x.gt(1.0), x, 0.0)) => "[3.0, 0.0, 2.0]";
        mask.select(&xs, &ys) => "[3.0, 9.0, 2.0]";
        xs.max(2.0) => "[3.0, 2.0, 2.0]";
        xs.clamp(1.5, 2.5) => "[2.5, 1.5, 2.0]";
        (&xs / 2.0).round_ties_even() => "[2.0, 0.0, 1.0]";
        ks.map(|k| k.div_floor(-3)) => "[-1, 0, -1]";
        ks.map(|k| k.mod_floor(-3)) => "[-1, 0, -1]";
        m.sum_all() => "15.0";
        m.sum() => "[6.0, 9.0]";
        m.sum_axis(0) => "[4.0, 7.0, 4.0]";
        m.fold_axis(|a, b| a + b, 0.0, 0) => "[4.0, 7.0, 4.0]";
        m.mean_all() => "2.5";
        m.mean_axis(0) => "[2.0, 3.5, 2.0]";
        &m - m.mean_axis(0).broadcast_to(m.shape())
            => "[[-2.0, 1.5, -1.0], [2.0, -1.5, 1.0]]";
        xs.variance(0) => "0.6666666666666666";
        m.variance_axis(1, 0) => "[8.0, 4.5, 2.0]";
        m.maximum_all() => "5.0";
        m.flatten().argmax() => "1";
        m.amap(|row| &row - row.maximum()) => "[[-5.0, 0.0, -4.0], [0.0, -2.0, -1.0]]";
        m.amap(|row| row.filter(|x| x.gt(1.0)).mean()) => "[5.0, 3.0]";
        xs.map(|x| (&ys - x * 3.0).abs().argmin().the()) => "[1, 0, 0]";
        xs.fold1(Exp::max) => "3.0";
        m.all_all(|x| x.gt(0.0)) => "false";
        xs.gt(1.0).cast::<i64>().sum() => "2";
        m.scanl1(|a, b| a + b) => "[[0.0, 5.0, 6.0], [4.0, 6.0, 9.0]]";
        xs.skip(1) - xs.take(xs.len() - 1) => "[-2.0, 1.0]";
        xs.stencil(|w| w.at([-1]) + w.at([1]), Boundary::Constant(0.0)) => "[1.0, 5.0, 1.0]";
        xs.rolling(Exp::max, 2) => "[3.0, 2.0]";
        (&xs * &ys).sum() => "53.0";
        m.amap(|row| (row * &xs).sum()) => "[7.0, 20.0]";
        m.matmul(m.transpose()) => "[[26.0, 13.0], [13.0, 29.0]]";
        xs.take(2).cast::<Complex<f64>>().fft().re() => "[4.0, 2.0]";
        xs.filter(|x| x.gt(1.0)) => "[3.0, 2.0]";
        xs.zip(&mask).filter_map(|(x, keep)| keep.then_some(x)) => "[3.0, 2.0]";
        iota(mask.len()).filter(|i| mask.at([i])) => "[0, 2]";
        m.sort() => "[[0.0, 1.0, 5.0], [2.0, 3.0, 4.0]]";
        ks.argsort() => "[1, 0, 2]";
        xs.top_k(2).0 => "[3.0, 2.0]";
        ks.bottom_k(2).1 => "[1, 0]";
        m.median() => "[1.0, 3.0]";
        xs.quantile(0.25) => "1.5";
        ks.join(ks.reverse(0)) => "([0, 0, 1, 2, 2], [0, 2, 1, 0, 2])";
        ks.sort().dedup() => "[0, 2]";
        fill(ks.shape(), 1i64).reduce_by_key(|a, b| a + b, &ks) => "([0, 2], [1, 2])";
        (&xs * 3.0).lower_bound(&ys) => "[1, 0, 1]";
        ks.histogram(4) => "[1, 0, 2, 0]";
        xs.reduce_by_index(|a, b| a + b, 0.0, 4, &ks) => "[1.0, 0.0, 5.0, 0.0]";
        ys.update(0, 1, fill([1], 0.0)) => "[4.0, 0.0, 16.0]";
        ys.update(0, 1, xs.take(2)) => "[4.0, 3.0, 1.0]";
        ys.map(|y| select(y.gt(5.0), 0.0, y)) => "[4.0, 0.0, 0.0]";
        scatter(&ks, &ys, fill(ks.shape(), 0.0)) => "[0.0, 9.0, 0.0]";
        permute(|a, b| a + b, &ys, |i, _| [ks.at(i)], &xs) => "[5.0, 9.0, 21.0]";
    };
    assert_covered(include_str!("../../docs/from-numpy.md"), "accel", &[&values]);
    Ok(())
}
