//! This pass gives a chain of contractions a version that never stores the array between them.
//!
//! The *table* is the result of a short fold, such as the scores of attention. If all that is made
//! of it is folded along its last axis, a loop along that axis can compute one column of the table
//! at a time, and add it to those folds. The rows stay apart, so the loop becomes one kernel with
//! each row's accumulators in registers. A fold that needs the result of another takes a further
//! loop, which computes the table again. Every element is computed as it was written.

mod chain;
mod loops;

use accel_ir::build::{BlockBuilder, control, copy_op};
use accel_ir::{
    ArrayId, Block, Capacity, Dataflow, Flow, Instr, Port, Program, Signature, SizeId, SizeOp, Work,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::chain::Chain;

/// The longest fold whose operands a row may keep in registers.
const MAX_WIDTH: i64 = 128;
/// The most terms that a float sum may add one after another.
const MAX_LENGTH: i64 = 1 << 14;
/// A table is stored unless it has this many times [`Capacity::Large`] elements.
const LARGE_TABLE: i64 = 1 << 10;
/// The memory must hold each operand this many times.
const MEMORY_FACTOR: usize = 16;

/// Adds the streamed versions to a simplified program, and returns whether there were any.
pub fn stream_tables(program: &mut Program) -> bool {
    let outputs = program.signature.outputs.clone();
    block(&mut program.body, &outputs, &mut program.signature)
}

fn block(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) -> bool {
    let mut has_changed = false;
    for instr in body.iter_mut() {
        if let Instr::Control(control) = instr
            && !matches!(control.flow, Flow::Foreign(_))
        {
            control
                .blocks
                .iter_mut()
                .for_each(|own| has_changed |= block(&mut own.body, &own.yields, signature));
        }
    }
    if !body.iter().any(|instr| matches!(instr, Instr::Work(op) if chain::may_be_table(op))) {
        return has_changed;
    }
    let (flow, mut replaced) =
        (Dataflow::of(body, yields), FxHashMap::<usize, Vec<Instr>>::default());
    for at in 0..body.len() {
        let is_free = |chain: &Chain| chain.positions.iter().all(|own| !replaced.contains_key(own));
        let Some(chain) = Chain::from(&flow, at).filter(is_free) else { continue };
        replaced.extend(chain.positions.iter().map(|&own| (own, Vec::new())));
        replaced.extend(chain.positions.last().map(|&last| (last, versions(&chain, signature))));
    }
    has_changed |= !replaced.is_empty();
    for (at, instr) in std::mem::take(body).into_iter().enumerate() {
        body.extend(replaced.remove(&at).unwrap_or_else(|| vec![instr]));
    }
    has_changed
}

/// The guard that chooses between streaming a chain and storing its table.
fn versions(chain: &Chain, signature: &mut Signature) -> Vec<Instr> {
    let mut out = BlockBuilder { signature, site: chain.table().site, body: Vec::new() };
    let suits = suits(&mut out, chain);
    let mut body = std::mem::take(&mut out.body);
    let port = |signature: &Signature, array: ArrayId| Port {
        shape: signature.arrays[array].shape.clone(),
        columns: vec![array],
    };
    let blocks = [true, false].map(|streams| {
        let mut copies = FxHashMap::default();
        if streams {
            loops::stream(&mut out, chain, &mut copies);
        } else {
            for member in &chain.members {
                out.body.push(Instr::Work(Box::new(copy_op(
                    &member.op,
                    out.signature,
                    &mut copies,
                ))));
            }
        }
        let yields =
            chain.results.iter().map(|result| port(out.signature, copies[result])).collect();
        Block { params: Vec::new(), body: std::mem::take(&mut out.body), yields }
    });
    let results = chain.results.iter().map(|&result| out.signature.result_port(result)).collect();
    body.push(control(out.site, Flow::Guard(suits), Vec::new(), blocks.into(), results));
    body
}

/// A size that is positive if the table is far larger than the operands, and a loop can hold the
/// rows.
fn suits(out: &mut BlockBuilder<'_>, chain: &Chain) -> SizeId {
    let (space, large) = (&chain.table().space, out.signature.capacity(Capacity::Large));
    let (rows, length, width) = (&space[..chain.rank], space[chain.rank], space[chain.rank + 1]);
    let (count, table) = (out.count(rows), out.count(&space[..=chain.rank]));
    let (few_rows, shortened) =
        (out.size_by(large, SizeOp::Div, 4), out.size_by(table, SizeOp::Div, LARGE_TABLE));
    let most = out.size_by(table, SizeOp::Div, 2);
    let most = out.size_by(most, SizeOp::Min, i32::MAX.into());
    let mut conditions = vec![
        width,
        out.size_by(width, SizeOp::Le, MAX_WIDTH),
        out.size_by(length, SizeOp::Le, MAX_LENGTH),
        out.size(few_rows, SizeOp::Le, count),
        out.size(large, SizeOp::Le, shortened),
    ];
    // The loop is fused only if its stages agree on the short axis.
    for &other in chain.widths.iter().filter(|&&other| other != width) {
        conditions.extend([out.size(other, SizeOp::Le, width), out.size(width, SizeOp::Le, other)]);
    }
    let mut seen: FxHashSet<ArrayId> =
        chain.members.iter().flat_map(|member| member.op.results()).collect();
    let reads = chain
        .members
        .iter()
        .flat_map(|member| member.op.reads())
        .filter(|&array| seen.insert(array));
    for array in Vec::from_iter(reads.chain(chain.results.iter().copied())) {
        let own = out.signature.arrays[array].clone();
        let count = out.count(&own.shape);
        let fits = out.fits(count, MEMORY_FACTOR * own.ty.bytes(), Capacity::UnsplitMemory);
        conditions.extend([fits, out.size(count, SizeOp::Le, most)]);
    }
    out.reduce(SizeOp::Min, &conditions)
}
