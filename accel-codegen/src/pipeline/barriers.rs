//! Places the fewest barriers that keep the threads of a pipeline from racing on its buffers.
//!
//! A barrier goes just before the first statement that conflicts with an access since the previous
//! barrier, so one barrier serves all the buffers that were written before it. The analysis assumes
//! that the code is a sequence of statements and loops over iterations, which all threads run
//! alike.

use std::collections::BTreeMap;

use accel_ir::{ArrayId, Code, Level, Op, Region, Stmt, Values};

use super::Pointer;
use super::buffers::{Buffer, Buffers};

/// The trips of a loop that are simulated. A buffer with two halves repeats after two.
const TRIPS: u32 = 3;

/// An access that other threads may not have finished.
#[derive(Clone, Copy)]
struct Event {
    buffer: Buffer,
    version: ArrayId,
    iteration: u32,
    stores: bool,
}

impl Event {
    fn conflicts_with(&self, later: &Event) -> bool {
        let is_same_half = !self.buffer.is_double || self.iteration % 2 == later.iteration % 2;
        // In scratch memory each thread writes only its own elements.
        let overwrites = matches!(self.buffer.pointer, Pointer::Operand(_))
            && (self.version, self.iteration) != (later.version, later.iteration);
        let races = self.stores != later.stores || self.stores && overwrites;
        self.buffer == later.buffer && is_same_half && races
    }
}

pub(super) fn insert(code: &mut Code, buffers: &Buffers, is_loop: bool) {
    let Code { values, body, .. } = code;
    if !is_loop {
        return insert_in_body(body, values, buffers, 1);
    }
    let mut stmts = Vec::new();
    let mut pending = None;
    for mut stmt in std::mem::take(&mut body.stmts) {
        let level =
            events(&stmt, values, buffers).iter().filter_map(|event| event.buffer.level).max();
        if let Stmt::While(iterations) = &mut stmt {
            // Each loop starts with no access outstanding.
            stmts.extend(pending.take().map(Stmt::Barrier));
            insert_in_body(&mut iterations.regions[1], values, buffers, TRIPS);
        }
        pending = pending.max(level);
        stmts.push(stmt);
    }
    body.stmts = stmts;
}

fn insert_in_body(body: &mut Region, values: &Values, buffers: &Buffers, trips: u32) {
    let accesses = Vec::from_iter(body.stmts.iter().map(|stmt| events(stmt, values, buffers)));
    let (mut barriers, mut pending) = (BTreeMap::<usize, Level>::new(), Vec::<Event>::new());
    for trip in 0..trips {
        for (at, own) in accesses.iter().enumerate() {
            // Only a loop that is not unrolled has buffers with two halves.
            let own = own.iter().map(|event| Event { iteration: event.iteration + trip, ..*event });
            let mut level = barriers.get(&at).copied();
            for earlier in &pending {
                if own.clone().any(|event| earlier.conflicts_with(&event)) {
                    level = level.max(earlier.buffer.level);
                }
            }
            if let Some(level) = level {
                barriers.insert(at, level);
                pending.retain(|event| event.buffer.level > Some(level));
            }
            for event in own {
                let key = |event: &Event| (event.version, event.iteration, event.stores);
                if pending.iter().all(|earlier| key(earlier) != key(&event)) {
                    pending.push(event);
                }
            }
        }
    }
    for (at, level) in barriers.into_iter().rev() {
        body.stmts.insert(at, Stmt::Barrier(level));
    }
}

/// The accesses that a statement makes to buffers that several threads share.
fn events(stmt: &Stmt, values: &Values, buffers: &Buffers) -> Vec<Event> {
    let mut found = Vec::new();
    let mut visit = |stmt: &Stmt, _| {
        let (version, stores) = match stmt {
            Stmt::Store(store) => (store.array, true),
            Stmt::Let(value) if let Op::Read(array) = values[*value].op => (array, false),
            _ => return,
        };
        let shared = buffers.of(version).filter(|(buffer, _)| buffer.level.is_some());
        found.extend(shared.map(|(buffer, iteration)| Event {
            buffer,
            version,
            iteration,
            stores,
        }));
    };
    visit(stmt, 0);
    stmt.regions().iter().for_each(|region| region.each_stmt(&mut visit));
    found
}
