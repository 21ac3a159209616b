//! This module analyses access patterns: how the address of each read or store changes along each
//! axis of the enclosing index space.

use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{Args, ArrayId, Code, IdVec, Op, Region, Signature, SizeId, Stmt, Value, Values};
use rustc_hash::FxHashMap;

/// How an address changes with one step along an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    /// Not at all.
    Invariant,
    /// By one element, in either direction.
    Contiguous,
    /// By some other fixed amount.
    Strided,
    /// By an amount that depends on data or on the point.
    Irregular,
}

/// Which elements of its array a read touches, over the whole index space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Each point reads its own index in an array of the same shape, unconditionally.
    Same,
    /// No element is likely to be read twice. This guides costs, never correctness.
    Once,
    /// Elements may be read many times.
    Repeated,
}

/// One access to one column. Only `find_accesses` returns stores as well as reads.
#[derive(Debug, Clone)]
pub struct Read {
    /// The column.
    pub array: ArrayId,
    /// A number shared by the accesses that are in the same region and have the same index.
    pub group: usize,
    /// How many branches and sequential loops enclose the access.
    pub nesting: usize,
    /// The stride along each axis of the space.
    pub strides: Vec<Stride>,
    /// A bit for each axis along which the index follows the elements of an array.
    pub data_axes: u32,
    /// Which elements the access touches.
    pub reach: Reach,
    /// The value that a read defines, or `None` for a store.
    pub value: Option<Value>,
    /// The element's position in row-major order, if that is a polynomial.
    pub address: Option<Poly>,
    /// For each axis, how much the address grows with one step, if that is the same at every step.
    pub slopes: Vec<Option<Poly>>,
}

/// Classifies the reads of `code`, in which the values `axes` range over `space`.
pub fn reads(code: &Code, axes: &[Value], space: &[SizeId], signature: &Signature) -> Vec<Read> {
    let mut found =
        find_accesses(code, axes, space, &|a| &signature.arrays[a].shape, Forms::default());
    found.retain(|read| read.value.is_some());
    found
}

/// Classifies both the reads and the stores of `code`, using `forms` to analyse their indices.
pub fn find_accesses<'a>(
    code: &'a Code,
    axes: &'a [Value],
    space: &'a [SizeId],
    shape_of: &'a dyn Fn(ArrayId) -> &'a [SizeId],
    forms: Forms<'a>,
) -> Vec<Read> {
    let mut varies = IdVec::filled(code.values.len(), 0);
    axes.iter().enumerate().for_each(|(k, &axis)| varies[axis] = 1 << k);
    let (groups, found) = Default::default();
    let mut finder = AccessFinder {
        code,
        axes,
        space,
        shape_of,
        via_data: IdVec::filled(code.values.len(), 0),
        varies,
        forms,
        regions: 0,
        loops: 0,
        groups,
        found,
    };
    finder.region(&code.body, 0);
    finder.found
}

/// The position of `index` in an array of `shape`, in row-major order.
pub fn position(
    forms: &mut Forms<'_>,
    values: &Values,
    index: &[Value],
    shape: &[SizeId],
) -> Option<Poly> {
    index.iter().zip(shape).try_fold(Poly::default(), |outer, (&value, &extent)| {
        outer.times(&Atom::Size(extent).into())?.plus(&forms.of(values, value))
    })
}

struct AccessFinder<'a> {
    code: &'a Code,
    axes: &'a [Value],
    space: &'a [SizeId],
    shape_of: &'a dyn Fn(ArrayId) -> &'a [SizeId],
    /// For each value, a bit for each axis that it depends on.
    varies: IdVec<Value, u32>,
    /// Those of the bits that it has from a read.
    via_data: IdVec<Value, u32>,
    forms: Forms<'a>,
    regions: usize,
    /// How many sequential loops enclose the current region.
    loops: usize,
    groups: FxHashMap<(usize, &'a Args), usize>,
    found: Vec<Read>,
}

impl<'a> AccessFinder<'a> {
    fn region(&mut self, region: &'a Region, nesting: usize) {
        self.regions += 1;
        let (number, values) = (self.regions, &self.code.values);
        for stmt in &region.stmts {
            let repeats = usize::from(matches!(stmt, Stmt::While(_)));
            self.loops += repeats;
            for inner in stmt.regions() {
                if repeats == 1 {
                    inner.params.iter().for_each(|&state| self.varies[state] = u32::MAX);
                }
                self.region(inner, nesting + usize::from(!matches!(stmt, Stmt::Loop(_))));
            }
            self.loops -= repeats;
            let (mut varies, mut via_data) = (0, 0);
            stmt.each_use(values, &mut |value| {
                varies |= self.varies[value];
                via_data |= self.via_data[value];
            });
            for &value in stmt.results() {
                self.varies[value] = varies;
                self.via_data[value] =
                    if matches!(values[value].op, Op::Read(_)) { varies } else { via_data };
            }
            if let Stmt::Let(value) = stmt
                && let Op::Read(array) = values[*value].op
            {
                self.read(array, &values[*value].args, Some(*value), [number, nesting]);
            } else if let Stmt::Store(store) = stmt {
                self.read(store.array, &store.index, None, [number, nesting]);
            }
        }
    }

    fn read(&mut self, array: ArrayId, index: &'a Args, value: Option<Value>, place: [usize; 2]) {
        let ([region, nesting], shape) = (place, (self.shape_of)(array));
        let address = position(&mut self.forms, &self.code.values, index, shape);
        let slopes: Vec<Option<Poly>> =
            (0..self.axes.len()).map(|k| self.slope(address.as_ref()?, k)).collect();
        let strides: Vec<Stride> = slopes.iter().map(|slope| stride(slope.as_ref())).collect();
        let moves = |stride: &Stride| matches!(stride, Stride::Contiguous | Stride::Strided);
        let overlaps = (0..slopes.len()).any(|k| slopes[..k].contains(&slopes[k]));
        let reach = if nesting == 0 && index[..] == *self.axes && shape == self.space {
            Reach::Same
        } else if strides.iter().all(moves) && !overlaps && self.loops == 0 {
            Reach::Once
        } else {
            Reach::Repeated
        };
        let next = self.groups.len();
        let group = *self.groups.entry((region, index)).or_insert(next);
        let data_axes = index.iter().fold(0, |all, &at| all | self.via_data[at]);
        self.found.push(Read {
            array,
            group,
            nesting,
            strides,
            data_axes,
            reach,
            value,
            address,
            slopes,
        });
    }

    /// How much `address` grows with each step along axis `k`, if that is always the same.
    fn slope(&self, address: &Poly, k: usize) -> Option<Poly> {
        let (slope, rest) = address.split(Atom::Value(self.axes[k]))?;
        let varies = |atom: Atom| matches!(atom, Atom::Value(v) if self.varies[v] >> k & 1 == 1);
        let is_constant = !slope.atoms().chain(rest.atoms()).any(varies);
        is_constant.then_some(slope)
    }
}

fn stride(slope: Option<&Poly>) -> Stride {
    match slope.map(Poly::terms) {
        None => Stride::Irregular,
        Some([]) => Stride::Invariant,
        Some([term]) if term.factors.is_empty() && term.coefficient.unsigned_abs() == 1 => {
            Stride::Contiguous
        }
        Some(_) => Stride::Strided,
    }
}
