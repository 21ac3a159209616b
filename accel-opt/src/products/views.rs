//! This pass describes each traced `matmul` as a [`Product`], whose operands are strided views of
//! the columns beneath their transposes, slices, reshapes and replications.
//!
//! It composes the views' index functions, and accepts the result if the position in the column is
//! an affine function of the index. A BLAS library also needs one axis of each matrix to be
//! contiguous.

use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{
    Args, ArrayId, ArrayOp, Binary, Control, Dataflow, Def, Flow, Instr, Library, Native, Op, Port,
    Product, Program, Signature, SizeId, Strided, Type, Value, Values,
};

use super::copy::BlockCopier;
use crate::analysis::position;

/// The longest chain of views that is followed.
const MAX_VIEWS: usize = 16;

/// Gives each traced `matmul` its description.
pub(crate) fn absorb_views(program: &mut Program) {
    let is_traced = |instr: &Instr| as_traced(instr).is_some();
    super::rewrite_blocks(program, is_traced, |body, yields, signature| {
        block(body, yields, signature)
    });
}

fn as_traced(instr: &Instr) -> Option<&Control> {
    let Instr::Control(control) = instr else { return None };
    (control.flow == Flow::Foreign(Native::Library(Library::Matmul))).then_some(control)
}

/// An operand, as a view of a column.
#[derive(Clone)]
struct Operand {
    column: ArrayId,
    layout: Strided,
    /// The positions of the operations that lead from the column to the operand.
    views: Vec<usize>,
}

fn block(body: &mut [Instr], yields: &[Port], signature: &mut Signature) {
    let flow = Dataflow::of(body, yields);
    let calls = body.iter().enumerate().filter_map(|(at, instr)| Some((at, as_traced(instr)?)));
    let calls = calls.filter_map(|(at, call)| Some((at, described(&flow, call, signature)?)));
    Vec::from_iter(calls).into_iter().for_each(|(at, call)| body[at] = call);
}

fn described(flow: &Dataflow<'_>, call: &Control, signature: &mut Signature) -> Option<Instr> {
    let Instr::Work(fold) = call.blocks[0].body.first()? else { return None };
    let (rank, result) = (fold.space.len(), call.results[0].columns[0]);
    let [m, n, k] = [rank - 3, rank - 2, rank - 1];
    let find =
        |which: usize, axes| layouts(flow, signature, call.init[which].columns[0], rank, axes);
    let (a, b) = (find(0, [m, k]), find(1, [k, n]));
    let product = |a: &Operand, b: &Operand| Product {
        is_repeated: false,
        ty: signature.arrays[result].ty,
        space: fold.space.clone(),
        operands: [a.layout.clone(), b.layout.clone()],
        epilogue: Default::default(),
    };
    let (dense, [a, b]) = (product(a.first()?, b.first()?), [a.last()?, b.last()?]);
    let flow_of_dense = Flow::Foreign(Native::Product(Box::new(dense)));
    let dense = Instr::Control(Box::new(Control { flow: flow_of_dense, ..call.clone() }));

    let mut views = [&a.views[..], &b.views].concat();
    if views.is_empty() {
        return Some(dense);
    }
    views.sort_unstable();
    views.dedup();
    let (strided, mut fallback) = (product(a, b), BlockCopier::new(signature));
    views.iter().map(|&at| &flow.body[at]).chain([&dense]).for_each(|instr| fallback.copy(instr));
    Some(fallback.into_call(call, strided, &[a.column, b.column], result))
}

/// The ways in which a library could read `operand`, from the operand itself down to its deepest
/// source. The product has `rank` axes, of which `matrix` index the operand's rows and columns.
fn layouts(
    flow: &Dataflow<'_>,
    signature: &Signature,
    operand: ArrayId,
    rank: usize,
    matrix: [usize; 2],
) -> Vec<Operand> {
    let (mut out, axes) = Builder::new(&vec![Type::I64; rank]);
    let mut index: Args = (0..rank - 3).chain(matrix).map(|axis| axes[axis]).collect();
    let (mut column, mut views, mut is_whole) = (operand, Vec::new(), true);
    let mut found = Vec::new();
    while views.len() <= MAX_VIEWS {
        // Storing a computed array for the sake of one slice would cost more than the slice.
        let is_cheap = is_whole || flow.is_stored(column) || follows_product(flow, column);
        let layout = strided(out.values(), &axes, &index, &signature.arrays[column].shape);
        if let Some(layout) = layout.filter(|layout| is_cheap && suits_blas(layout, matrix)) {
            found.push(Operand { column, layout, views: views.clone() });
        }
        let Some((at, view)) = flow.generate(column) else { break };
        let field = view.results.iter().position(|&result| result == column).unwrap_or(0);
        let element = inline(&mut out, &mut Plain, &view.element, &index)[field];
        let Op::Read(source) = out.values()[element].op else { break };
        is_whole &= reads_all(view, field, signature);
        (column, index) = (source, out.values()[element].args.clone());
        views.push(at);
    }
    found
}

/// The position of `index` in an array of `shape`, if it is affine in `axes`.
pub(super) fn strided(
    values: &Values,
    axes: &[Value],
    index: &[Value],
    shape: &[SizeId],
) -> Option<Strided> {
    let mut offset = position(&mut Forms::default(), values, index, shape)?;
    let mut strides = Vec::new();
    for &axis in axes {
        let stride;
        (stride, offset) = offset.split(Atom::Value(axis))?;
        strides.push(stride);
    }
    let is_size = |atom| matches!(atom, Atom::Size(_));
    let are_sizes = strides.iter().chain([&offset]).flat_map(Poly::atoms).all(is_size);
    are_sizes.then_some(Strided { offset, strides })
}

/// Whether one axis of each matrix is contiguous, the other steps over it, and no axis runs
/// backwards.
fn suits_blas(layout: &Strided, matrix: [usize; 2]) -> bool {
    let ascends = |stride: &Poly| stride.terms().iter().all(|term| term.coefficient > 0);
    let constants = matrix.map(|axis| layout.strides[axis].as_constant());
    layout.strides.iter().all(ascends)
        && matches!(constants, [Some(1), None | Some(2..)] | [None | Some(2..), Some(1)])
}

/// Whether a view is likely to read every element of its source: no coordinate is fixed, shifted or
/// cut short. This guides costs only.
fn reads_all(view: &ArrayOp, field: usize, signature: &Signature) -> bool {
    let code = &view.element;
    let read = &code.values[code.body.yields[field]];
    let Op::Read(source) = read.op else { return false };
    let is_fixed = |value: &Value| code.values[*value].op.is_floating();
    read.args.iter().zip(&signature.arrays[source].shape).all(|(index, extent)| {
        let Def { op, args, .. } = &code.values[*index];
        let is_shifted = *op == Op::Binary(Binary::Add) && args.iter().any(is_fixed);
        let axis = code.body.params.iter().position(|axis| axis == index);
        !is_fixed(index) && !is_shifted && axis.is_none_or(|axis| view.space[axis] == *extent)
    })
}

/// Whether a column is computed by maps from the result of another product, which is as large.
fn follows_product(flow: &Dataflow<'_>, column: ArrayId) -> bool {
    let is_product =
        |array: ArrayId| flow.producer(array).is_some_and(|at| as_traced(&flow.body[at]).is_some());
    flow.generate(column).is_some_and(|(_, op)| op.element.reads().into_iter().any(is_product))
}
