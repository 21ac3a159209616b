//! Keeps `Local`s whole as they pass through control flow.
//!
//! To the typed language a `Local` flattens as an array does, to one handle for each lane, because
//! either may stand for the other. Branches and loops gather the lanes again, so that a round costs
//! the lanes that it touches and not all of them.

use accel_ir::{Op, Type};
use rustc_hash::FxHashMap;

use crate::arena::{EntryKind, peek};
use crate::scalar::{int, op};
use crate::{Handle, Handles};

/// The `Local` and the lane that a handle was taken from by a constant index.
fn origin(handle: Handle) -> Option<(Handle, usize)> {
    peek(handle, |entry| match entry {
        EntryKind::Op(Op::Extract, args) => match args[1] {
            Handle::Const(_, lane) => Some((args[0], lane as usize)),
            Handle::Entry(..) => None,
        },
        _ => None,
    })
}

/// A `Local` of at least one lane: the one that they came from, if they are all of it in order.
pub fn pack(lanes: &[Handle]) -> Handle {
    let ty = lanes[0].ty().local(lanes.len() as u16);
    let is_whole = |local: &Handle| {
        local.ty() == ty && (0..lanes.len()).all(|k| origin(lanes[k]) == Some((*local, k)))
    };
    let source = origin(lanes[0]).map(|(local, _)| local).filter(is_whole);
    source.unwrap_or_else(|| op(ty, Op::Pack, lanes))
}

/// The lane of `local` at an index that is in bounds.
pub fn lane(local: Handle, index: Handle) -> Handle {
    op(local.ty().as_local().map_or(Type::Bool, |(ty, _)| ty), Op::Extract, &[local, index])
}

/// Which positions of a list of handles travel together.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The positions of the lanes of each `Local`.
    locals: Vec<Vec<usize>>,
    /// All other positions.
    scalars: Vec<usize>,
}

impl Layout {
    /// Finds the `Local`s that stand in `handles` with all their lanes, in order.
    pub fn of(handles: &[Handle]) -> Layout {
        let mut layout = Layout::default();
        let mut open: FxHashMap<Handle, Vec<Vec<usize>>> = FxHashMap::default();
        let mut is_lane = vec![false; handles.len()];
        for (position, &handle) in handles.iter().enumerate() {
            let Some((local, lane)) = origin(handle) else { continue };
            // One `Local` may stand there several times.
            let copies = open.entry(local).or_default();
            copies.extend((lane == 0).then(Vec::new));
            let Some(copy) = copies.iter_mut().find(|copy| copy.len() == lane) else { continue };
            copy.push(position);
            if local.ty().as_local().is_some_and(|(_, len)| copy.len() == len) {
                copy.iter().for_each(|&position| is_lane[position] = true);
                layout.locals.push(copy.clone());
            }
        }
        layout.scalars = (0..handles.len()).filter(|&position| !is_lane[position]).collect();
        layout
    }

    /// The scalars, then one handle for each `Local`.
    pub fn pack(&self, handles: &[Handle]) -> Handles {
        let at = |positions: &[usize]| positions.iter().map(|&p| handles[p]).collect::<Handles>();
        let locals = self.locals.iter().map(|lanes| pack(&at(lanes)));
        at(&self.scalars).into_iter().chain(locals).collect()
    }

    /// The inverse of [`Layout::pack`].
    pub fn spread(&self, packed: &[Handle]) -> Handles {
        let (scalars, locals) = packed.split_at(self.scalars.len());
        let mut placed: Vec<_> =
            self.scalars.iter().copied().zip(scalars.iter().copied()).collect();
        for (positions, &local) in self.locals.iter().zip(locals) {
            placed.extend((0..).zip(positions).map(|(k, &at)| (at, lane(local, int(k)))));
        }
        placed.sort_by_key(|(position, _)| *position);
        placed.into_iter().map(|(_, handle)| handle).collect()
    }
}
