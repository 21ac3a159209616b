//! Groups the adjacent accesses of a tile into vectors, and issues its loads first.
//!
//! Only accesses that the tile makes unconditionally are grouped, and a vector holds nothing but
//! them, so it touches no element that the points would not have touched.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Address, VECTOR_BYTES};
use crate::ir::{ArrayId, Op, Region, Sink, Stmt, Value, Values, Vector};

/// One scalar access.
struct Access {
    /// Its position in the region.
    at: usize,
    /// The value that it reads or writes.
    lane: Value,
    address: Address,
}

/// Groups the accesses of every tile in `region`.
pub(super) fn group(
    region: &mut Region,
    values: &Values,
    addresses: &FxHashMap<Value, Address>,
    aligned: bool,
) {
    for stmt in &mut region.stmts {
        let Stmt::Loop(nest) = stmt else { continue };
        group(&mut nest.body, values, addresses, aligned);
        let sweep = if let Sink::Scan { tile, .. } = &mut nest.sink { tile.as_mut() } else { None };
        for tile in nest.tile.as_mut().map(|tile| &mut tile.body).into_iter().chain(sweep) {
            group_tile(tile, values, addresses, aligned);
            issue_loads_first(tile, values);
        }
    }
}

fn group_tile(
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
            // A load takes the place of its first lane, and a store that of its last.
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
    let most = adjacent.count().min(VECTOR_BYTES / bytes);
    1 << most.ilog2().min(start.trailing_zeros())
}

/// Moves the vector loads, with what they need, ahead of everything else. A compiler does not move
/// a load across the branches inside a division or a library function, and would wait for each in
/// turn. The offsets of the scalar accesses that were replaced are dropped on the way.
fn issue_loads_first(tile: &mut Region, values: &Values) {
    let mut live: FxHashSet<Value> = tile.yields.iter().copied().collect();
    let mut urgent = FxHashSet::default();
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for stmt in tile.stmts.drain(..).rev() {
        if matches!(&stmt, Stmt::Let(value) if !live.contains(value)) {
            continue;
        }
        let is_urgent = matches!(&stmt, Stmt::Vector(vector) if !vector.stores)
            || stmt.results().iter().any(|value| urgent.contains(value));
        stmt.each_use(values, &mut |value| {
            live.insert(value);
            if is_urgent {
                urgent.insert(value);
            }
        });
        if is_urgent { &mut early } else { &mut late }.push(stmt);
    }
    tile.stmts = early.into_iter().rev().chain(late.into_iter().rev()).collect();
}
