//! This module finds the *window* of each read: the range of a column that a subset of a kernel's
//! points may touch. It does so by interval analysis of the kernel's code.
//!
//! No read that executes is out of bounds, so the interval of an index is simply clipped to its
//! extent. That replaces reasoning about the tests that guard the read.

use std::ops::Range;

use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{
    ArrayId, Binary, Def, IdVec, Loop, Op, Region, Sink, SizeId, Sizes, Stmt, Type, Unary, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Geometry, Kernel};
use crate::analysis::find_accesses;

/// The least and the greatest of some numbers.
pub(super) type Interval = [i128; 2];

pub(super) const ANY: Interval = [i128::MIN, i128::MAX];

/// The part of the window analysis of one kernel that does not depend on sizes.
#[derive(Debug)]
pub struct Windows {
    /// The row-major position of each read, where that is a polynomial. A polynomial cancels the
    /// divisions of a reshape, which intervals cannot.
    addresses: FxHashMap<Value, Poly>,
    /// The columns of rank 0 that indices depend on.
    scalars: FxHashSet<ArrayId>,
}

impl Windows {
    /// Analyses a kernel.
    pub fn of(kernel: &Kernel) -> Windows {
        let shapes: FxHashMap<_, _> =
            kernel.operands().map(|operand| (operand.array, &operand.shape)).collect();
        let reads =
            find_accesses(&kernel.code, &[], &[], &|array| shapes[&array], Forms::default());
        let values = &kernel.code.values;
        let indices = reads.iter().filter_map(|read| read.value).flat_map(|v| &values[v].args);
        let (mut pending, mut seen) = (Vec::from_iter(indices.copied()), FxHashSet::default());
        let mut scalars = FxHashSet::default();
        while let Some(value) = pending.pop() {
            match &values[value] {
                Def { op: Op::Read(array), args, .. } if args.is_empty() => {
                    scalars.insert(*array);
                }
                def => pending.extend(def.args.iter().filter(|&&arg| seen.insert(arg))),
            }
        }
        let addresses = reads.into_iter().filter_map(|read| read.value.zip(read.address));
        Windows { addresses: addresses.collect(), scalars }
    }

    /// For each column that `kernel` reads, a range of positions that includes all that the points
    /// in `part` may touch. `scalar` gives the bits of a column of rank 0, if they are available.
    pub fn find(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        part: &Geometry,
        scalar: &dyn Fn(ArrayId) -> Option<u64>,
    ) -> Vec<Range<u64>> {
        self.analyse(kernel, sizes, part, scalar, Vec::new()).found
    }

    /// As [`Windows::find`], but with a range along each axis. A column that is not touched has no
    /// ranges.
    pub fn find_boxes(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        part: &Geometry,
        scalar: &dyn Fn(ArrayId) -> Option<u64>,
    ) -> Vec<Vec<Range<u64>>> {
        self.analyse(kernel, sizes, part, scalar, vec![Vec::new(); kernel.reads.len()]).along_axes
    }

    fn analyse<'a>(
        &'a self,
        kernel: &'a Kernel,
        sizes: &'a Sizes,
        part: &Geometry,
        scalar: &'a dyn Fn(ArrayId) -> Option<u64>,
        along_axes: Vec<Vec<Range<u64>>>,
    ) -> IntervalAnalysis<'a> {
        let extents = |shape: &[SizeId]| Vec::from_iter(shape.iter().map(|&n| sizes[n] as u64));
        let mut inner = boxes(&extents(kernel.inner.as_deref().unwrap_or_default()), &part.inner);
        if inner.is_empty() {
            // The code after the inner loop runs even for an empty row.
            inner.push(Vec::new());
        }
        let mut analysis = IntervalAnalysis {
            windows: self,
            kernel,
            sizes,
            scalar,
            known: IdVec::filled(kernel.code.values.len(), ANY),
            positions: kernel.reads.iter().map(|read| read.array).zip(0..).collect(),
            found: vec![0..0; kernel.reads.len()],
            along_axes,
        };
        for outer in boxes(&extents(&kernel.outer), &part.outer) {
            inner.iter().for_each(|inner| analysis.region(&kernel.code.body, &[&outer, inner]));
        }
        analysis
    }
}

/// The smallest range that contains both `a` and `b`, either of which may be empty.
pub fn hull(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// Decomposes a range of row-major positions into boxes, each with an interval for each axis.
fn boxes(extents: &[u64], range: &Range<u64>) -> Vec<Vec<Interval>> {
    let Some((_, rest)) = extents.split_first().filter(|_| !range.is_empty()) else {
        return if range.is_empty() { Vec::new() } else { vec![Vec::new()] };
    };
    let stride: u64 = rest.iter().product();
    let slices = |first: u64, last: u64, within: Range<u64>| {
        let lead = [[first.into(), last.into()]];
        boxes(rest, &within).into_iter().map(move |inner| [&lead[..], &inner].concat())
    };
    let (first, last) = (range.start / stride, (range.end - 1) / stride);
    let (head, tail) = (range.start - first * stride, range.end - last * stride);
    if first == last {
        return slices(first, last, head..tail).collect();
    }
    let (from, to) = (first + u64::from(head > 0), last - u64::from(tail < stride));
    let unless = |is_whole: bool, within: Range<u64>| if is_whole { 0..0 } else { within };
    slices(first, first, unless(head == 0, head..stride))
        .chain(slices(from, to, unless(from > to, 0..stride)))
        .chain(slices(last, last, unless(tail == stride, 0..tail)))
        .collect()
}

struct IntervalAnalysis<'a> {
    windows: &'a Windows,
    kernel: &'a Kernel,
    sizes: &'a Sizes,
    scalar: &'a dyn Fn(ArrayId) -> Option<u64>,
    known: IdVec<Value, Interval>,
    /// The position of each column among the kernel's reads.
    positions: FxHashMap<ArrayId, usize>,
    found: Vec<Range<u64>>,
    /// Empty unless boxes are wanted.
    along_axes: Vec<Vec<Range<u64>>>,
}

impl IntervalAnalysis<'_> {
    /// Analyses a region. `limits` holds the box of the region's first loop, then the box of the
    /// first loop nested in that one.
    fn region(&mut self, region: &Region, mut limits: &[&[Interval]]) {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Let(value) => self.known[*value] = self.value(*value),
                Stmt::If(choice) => {
                    let [low, high] = self.get(choice.test);
                    let mut results = vec![[i128::MAX, i128::MIN]; choice.results.len()];
                    for (branch, may_run) in choice.branches.iter().zip([high > 0, low == 0]) {
                        if may_run {
                            self.region(branch, &[]);
                            for (all, &value) in results.iter_mut().zip(&branch.yields) {
                                *all = union(*all, self.get(value));
                            }
                        }
                    }
                    self.bind(&choice.results, results);
                }
                Stmt::Loop(nest) => self.nest(nest, std::mem::take(&mut limits)),
                _ => stmt.regions().into_iter().for_each(|inner| self.region(inner, &[])),
            }
        }
    }

    fn nest(&mut self, nest: &Loop, limits: &[&[Interval]]) {
        let whole = nest.extents.iter().map(|&extent| [0, (self.get(extent)[1] - 1).max(0)]);
        let mut index = Vec::from_iter(whole);
        let (own, inner) = (limits.first().copied(), limits.get(1..).unwrap_or_default());
        index.iter_mut().zip(own.unwrap_or_default()).for_each(|(axis, limit)| *axis = *limit);
        self.bind(&nest.body.params, index.iter().copied());
        self.region(&nest.body, inner);
        self.region(&nest.operator, &[]);
        match &nest.sink {
            Sink::Scan { sweep, .. } => {
                let fields = nest.results.len();
                let carried = nest.body.yields[fields..].iter().map(|&value| self.get(value));
                let params = [index, vec![ANY; 2 * fields], carried.collect()].concat();
                self.bind(&sweep.params, params);
                self.region(sweep, &[]);
            }
            Sink::Segment(own) | Sink::Sort { finish: own, .. } => self.region(own, &[]),
            Sink::Fold | Sink::Scatter(_) => {}
        }
    }

    fn bind(&mut self, values: &[Value], intervals: impl IntoIterator<Item = Interval>) {
        values.iter().zip(intervals).for_each(|(&value, interval)| self.known[value] = interval);
    }

    /// The interval of a value. A value that may have wrapped gets the whole range of its type.
    fn get(&self, value: Value) -> Interval {
        let Def { ty, op, .. } = self.kernel.code.values[value];
        let (least, greatest) = match ty {
            Type::Bool => (0, 1),
            _ if ty.is_int() => ty.range(),
            _ => return ANY,
        };
        match (op, self.known[value]) {
            (Op::Const(bits), _) => [ty.int(bits); 2],
            (Op::Size(size), _) => [self.sizes[size].into(); 2],
            (_, [low, high]) if least <= low && high <= greatest => [low, high],
            _ => [least, greatest],
        }
    }

    fn value(&mut self, value: Value) -> Interval {
        let def = &self.kernel.code.values[value];
        if let Op::Read(array) = def.op {
            self.read(value, array, &def.args);
            let bits = self.windows.scalars.contains(&array).then(|| (self.scalar)(array));
            return bits.flatten().map_or(ANY, |bits| [def.ty.int(bits); 2]);
        }
        let arg = |k: usize| self.get(def.args[k]);
        match def.op {
            Op::Select => match arg(0) {
                [1, 1] => arg(1),
                [0, 0] => arg(2),
                _ => union(arg(1), arg(2)),
            },
            Op::Cast | Op::Unary(_) | Op::Binary(_) if arg(0) == ANY => ANY,
            Op::Cast => arg(0),
            Op::Unary(Unary::Neg) => [-arg(0)[1], -arg(0)[0]],
            Op::Unary(Unary::Not) if def.ty == Type::Bool => [1 - arg(0)[1], 1 - arg(0)[0]],
            Op::Binary(op) => binary(op, def.ty, arg(0), arg(1)).unwrap_or(ANY),
            Op::Fail(_) => [0, 0],
            _ => ANY,
        }
    }

    fn read(&mut self, value: Value, array: ArrayId, index: &[Value]) {
        // A column that the kernel writes needs no window: it is read only where it is written.
        let Some(&position) = self.positions.get(&array) else { return };
        let ([mut low, mut high], mut ranges) = ([0, 0], SmallVec::<[_; 4]>::new());
        for (&at, &extent) in index.iter().zip(&self.kernel.reads[position].shape) {
            let ([from, to], extent) = (self.get(at), i128::from(self.sizes[extent]));
            let [from, to] = [from.max(0), to.min(extent - 1)];
            if from > to {
                return;
            }
            [low, high] = [low * extent + from, high * extent + to];
            ranges.push(from as u64..to as u64 + 1);
        }
        if let Some([from, to]) = self.windows.addresses.get(&value).and_then(|a| self.form(a)) {
            [low, high] = [low.max(from), high.min(to)];
        }
        if low <= high {
            self.found[position] = hull(&self.found[position], &(low as u64..high as u64 + 1));
            let Some(known) = self.along_axes.get_mut(position) else { return };
            known.resize(ranges.len(), 0..0);
            known.iter_mut().zip(&ranges).for_each(|(all, range)| *all = hull(all, range));
        }
    }

    /// The interval of a polynomial, if that fits `i64` and so equals what the wrapping code
    /// computes.
    fn form(&self, form: &Poly) -> Option<Interval> {
        let mut sum = [0, 0];
        for term in form.terms() {
            let mut product = [term.coefficient.into(); 2];
            for &atom in &term.factors {
                let factor = match atom {
                    Atom::Size(size) => [self.sizes[size].into(); 2],
                    Atom::Value(value) => self.get(value),
                };
                product = corners(product, factor, i128::checked_mul)?;
            }
            sum = corners(sum, product, i128::checked_add)?;
        }
        sum.iter().all(|&end| i64::try_from(end).is_ok()).then_some(sum)
    }
}

pub(super) fn union(a: Interval, b: Interval) -> Interval {
    [a[0].min(b[0]), a[1].max(b[1])]
}

/// The range of a function that is monotonic in each argument.
fn corners(a: Interval, b: Interval, f: fn(i128, i128) -> Option<i128>) -> Option<Interval> {
    let all = [f(a[0], b[0])?, f(a[0], b[1])?, f(a[1], b[0])?, f(a[1], b[1])?];
    all.into_iter().map(|corner| [corner; 2]).reduce(union)
}

/// The range of an operation on integers, before it wraps.
pub(super) fn binary(op: Binary, ty: Type, a: Interval, b: Interval) -> Option<Interval> {
    use Binary::*;
    let verdict = |is_sure: bool, is_possible: bool| [is_sure.into(), is_possible.into()];
    let (meet, are_one) = (a[0] <= b[1] && b[0] <= a[1], a == b && a[0] == a[1]);
    let extent = Some(b[0]).filter(|&n| n == b[1] && n > 0);
    let modulo = |n: i128| match a[0].div_euclid(n) == a[1].div_euclid(n) {
        true => a.map(|end| end.rem_euclid(n)),
        false => [0, n - 1],
    };
    Some(match op {
        Add => corners(a, b, i128::checked_add)?,
        Sub => corners(a, b, i128::checked_sub)?,
        Mul => corners(a, b, i128::checked_mul)?,
        Div if b[0] > 0 => corners(a, b, i128::checked_div)?,
        Rem if a[0] >= 0 => modulo(extent?),
        Shr if b[0] == b[1] => a.map(|end| end >> (b[0] as u32 % ty.width())),
        Min => [a[0].min(b[0]), a[1].min(b[1])],
        Max => [a[0].max(b[0]), a[1].max(b[1])],
        And if ty == Type::Bool => [a[0] & b[0], a[1] & b[1]],
        Or if ty == Type::Bool => [a[0] | b[0], a[1] | b[1]],
        Eq => verdict(are_one, meet),
        Ne => verdict(!meet, !are_one),
        Lt => verdict(a[1] < b[0], a[0] < b[1]),
        Le => verdict(a[1] <= b[0], a[0] <= b[1]),
        InBounds => verdict(a[0] >= 0 && a[1] < b[0], a[1] >= 0 && a[0] < b[1]),
        Clamp => {
            let last = extent? - 1;
            a.map(|end| end.clamp(0, last))
        }
        Mirror => {
            let last = extent? - 1;
            if a[0] < -last || a[1] > 2 * last {
                return Some([0, last]);
            }
            let [from, to] = a.map(|end| last - (last - end.abs()).abs());
            let contains = |edge: i128| a[0] <= edge && edge <= a[1];
            let low = if contains(0) { 0 } else { from.min(to) };
            [low, if contains(last) { last } else { from.max(to) }]
        }
        Wrap => modulo(extent?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use accel_ir::eval;

    use super::*;

    #[test]
    fn an_interval_holds_every_result() {
        use Binary::*;
        let mut random = fastrand::Rng::with_seed(1);
        let ops =
            [Add, Sub, Mul, Div, Rem, Min, Max, Eq, Ne, Lt, Le, InBounds, Clamp, Mirror, Wrap];
        for (op, _) in ops.into_iter().flat_map(|op| (0..2000).map(move |k| (op, k))) {
            let ty = op.result(Type::I64, Type::I64).unwrap();
            let (a, b) = (random.i128(-12..12), random.i128(0..8));
            let (a, b) = ([a, a + random.i128(0..9)], [b, b + random.i128(0..2)]);
            let Some([low, high]) = binary(op, ty, a, b) else { continue };
            for (x, y) in (a[0]..=a[1]).flat_map(|x| (b[0]..=b[1]).map(move |y| (x, y))) {
                let args = [x, y].map(|n| (n as u64).into());
                let result =
                    ty.int(eval::apply(Op::Binary(op), Type::I64, ty, &args).unwrap() as u64);
                assert!((low..=high).contains(&result), "{op:?} of {a:?} and {b:?} at {x}, {y}");
            }
        }
    }

    #[test]
    fn boxes_hold_just_their_positions() {
        for (start, end) in (0..=24).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let mut positions = Vec::new();
            for limits in boxes(&[2, 3, 4], &(start..end)) {
                let along = |axis: usize| limits[axis][0] as u64..=limits[axis][1] as u64;
                for (i, j) in along(0).flat_map(|i| along(1).map(move |j| (i, j))) {
                    positions.extend(along(2).map(|k| 12 * i + 4 * j + k));
                }
            }
            assert_eq!(positions, Vec::from_iter(start..end));
        }
    }
}
