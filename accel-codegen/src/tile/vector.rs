//! Vectorises the adjacent loads and stores of a tile, and schedules its loads first.
//!
//! Only accesses that the tile makes under the same conditions are grouped, and a vector holds no
//! other element, so it touches no memory that the points would not have touched.

use std::collections::BTreeMap;

use accel_ir::{ArrayId, Binary, Op, Region, Stmt, Unary, Value, Values, Vector};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Address, VECTOR_BYTES};

/// One scalar access.
struct Access {
    /// The position of its statement in the region.
    at: usize,
    /// The value that it reads or writes.
    lane: Value,
    address: Address,
}

/// Groups the accesses of every region of the loops in `region`.
pub(super) fn group(
    region: &mut Region,
    values: &Values,
    addresses: &FxHashMap<Value, Address>,
    aligned: bool,
) {
    for nest in region.stmts.iter_mut().filter(|stmt| matches!(stmt, Stmt::Loop(_))) {
        for inner in nest.regions_mut() {
            group(inner, values, addresses, aligned);
            group_branches(inner, values, addresses, aligned);
            group_tile(inner, values, addresses, aligned);
            drop_unused(inner, values);
            let sections = inner.stmts.split_inclusive(|stmt| matches!(stmt, Stmt::Loop(_)));
            let in_section = |(k, stmts)| {
                priorities(stmts, values).into_iter().map(move |priority| (k, priority))
            };
            let order: Vec<_> = sections.enumerate().flat_map(in_section).collect();
            let mut stmts: Vec<_> = order.into_iter().zip(inner.stmts.drain(..)).collect();
            stmts.sort_by_key(|(priority, _)| *priority);
            inner.stmts.extend(stmts.into_iter().map(|(_, stmt)| stmt));
        }
    }
}

/// Groups the accesses within each branch and sequential loop of a tile.
fn group_branches(
    tile: &mut Region,
    values: &Values,
    addresses: &FxHashMap<Value, Address>,
    aligned: bool,
) {
    let nested = tile.stmts.iter_mut().filter(|stmt| matches!(stmt, Stmt::If(_) | Stmt::While(_)));
    for inner in nested.flat_map(Stmt::regions_mut) {
        let before = inner.stmts.len();
        group_branches(inner, values, addresses, aligned);
        group_tile(inner, values, addresses, aligned);
        if inner.stmts.len() < before {
            drop_unused(inner, values);
        }
    }
}

pub(super) fn group_tile(
    tile: &mut Region,
    values: &Values,
    addresses: &FxHashMap<Value, Address>,
    aligned: bool,
) {
    let mut rows: BTreeMap<(bool, ArrayId, Value), Vec<Access>> = BTreeMap::new();
    for (at, stmt) in tile.stmts.iter().enumerate() {
        let (stores, array, offset, lane) = match stmt {
            Stmt::Store(store) => (true, store.array, store.index.first(), store.value),
            Stmt::Let(value) => match values[*value].op {
                Op::Read(array) => (false, array, values[*value].args.first(), *value),
                _ => continue,
            },
            _ => continue,
        };
        if let Some(&address) = offset.and_then(|offset| addresses.get(offset)) {
            let access = Access { at, lane, address };
            rows.entry((stores, array, address.base)).or_default().push(access);
        }
    }

    let mut stmts: Vec<Option<Stmt>> = tile.stmts.drain(..).map(Some).collect();
    for ((stores, array, base), mut row) in rows {
        row.sort_by_key(|access| access.address.delta);
        let mut rest = &row[..];
        while let Some(first) = rest.first() {
            let run;
            (run, rest) = rest.split_at(run_length(rest, values[first.lane].ty.bytes()));
            if run.len() == 1 {
                continue;
            }
            // A vector load replaces the earliest of its scalar loads, and a vector store the
            // latest of its scalar stores.
            let places = run.iter().map(|access| access.at);
            let at = if stores { places.clone().max() } else { places.clone().min() };
            places.for_each(|at| stmts[at] = None);
            stmts[at.unwrap_or(first.at)] = Some(Stmt::Vector(Box::new(Vector {
                stores,
                array,
                base,
                delta: first.address.delta,
                lanes: run.iter().map(|access| access.lane).collect(),
                aligned: aligned && first.address.multiple >= run.len() as u64,
            })));
        }
    }
    tile.stmts = stmts.into_iter().flatten().collect();
}

/// How many of the first accesses make a vector that is aligned if its base is.
fn run_length(row: &[Access], bytes: usize) -> usize {
    let start = row[0].address.delta;
    let adjacent =
        (0..).zip(row).take_while(|(k, next)| start.checked_add(*k) == Some(next.address.delta));
    let Address { multiple, step_multiple, .. } = row[0].address;
    let most = adjacent.count().min(VECTOR_BYTES / bytes).min(multiple.max(step_multiple) as usize);
    1 << most.ilog2().min(start.trailing_zeros())
}

/// Drops the offsets of the scalar accesses that were replaced.
pub(super) fn drop_unused(tile: &mut Region, values: &Values) {
    let mut live: FxHashSet<Value> = tile.yields.iter().copied().collect();
    tile.stmts.reverse();
    tile.stmts.retain(|stmt| {
        let is_used = !matches!(stmt, Stmt::Let(value) if !live.contains(value));
        if is_used {
            stmt.each_use(values, &mut |value| _ = live.insert(value));
        }
        is_used
    });
    tile.stmts.reverse();
}

fn loads(stmt: &Stmt, values: &Values) -> bool {
    match stmt {
        Stmt::Let(value) => matches!(values[*value].op, Op::Read(_)),
        Stmt::Vector(vector) => !vector.stores,
        Stmt::If(choice) => {
            !stmt.writes()
                && choice.branches.iter().flat_map(|b| &b.stmts).any(|s| loads(s, values))
        }
        _ => false,
    }
}

/// Whether a statement compiles to code with a branch, as a float division or square root does.
fn branches(stmt: &Stmt, values: &Values) -> bool {
    let Stmt::Let(value) = stmt else { return !stmt.regions().is_empty() };
    let def = &values[*value];
    def.ty.is_float() && matches!(def.op, Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div))
}

/// For each statement, the length of the longest dependency chain of `counted` statements before
/// it.
fn depths(stmts: &[Stmt], values: &Values, counted: fn(&Stmt, &Values) -> bool) -> Vec<usize> {
    let mut waits = FxHashMap::<Value, usize>::default();
    let depth = |stmt: &Stmt| {
        let mut depth = 0;
        stmt.each_use(values, &mut |value| depth = depth.max(*waits.get(&value).unwrap_or(&0)));
        let after = depth + usize::from(counted(stmt, values));
        waits.extend(stmt.results().iter().map(|&value| (value, after)));
        depth
    };
    stmts.iter().map(depth).collect()
}

/// A sort key for each statement, for instruction scheduling. A C compiler moves little across a
/// branch, so it would wait for each load in turn, or keep every loaded value live until its first
/// use. Therefore the loads come first, with the statements that they depend on, followed by
/// everything that can be done before the first branch.
fn priorities(stmts: &[Stmt], values: &Values) -> Vec<(u8, usize)> {
    let depths = depths(stmts, values, loads).into_iter().zip(depths(stmts, values, branches));
    let (mut feeds_load, mut priorities) = (FxHashSet::default(), Vec::new());
    for (stmt, (after_loads, after_branches)) in stmts.iter().zip(depths).rev() {
        if loads(stmt, values) || stmt.results().iter().any(|value| feeds_load.contains(value)) {
            stmt.each_use(values, &mut |value| _ = feeds_load.insert(value));
            priorities.push((0, after_loads));
        } else {
            priorities.push((1 + u8::from(after_branches > 0 || branches(stmt, values)), 0));
        }
    }
    priorities.reverse();
    priorities
}
