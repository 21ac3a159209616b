//! Keeps each `Local` a single IR value as it passes through scalar control flow.
//!
//! The typed language flattens a `Local` to one handle per element, as it does a `[T; N]`, because
//! either may stand for the other. Branches and loops pack those elements together again. Otherwise
//! each iteration would copy every element, and not just the elements that it touches.

use accel_ir::{Op, Type};
use rustc_hash::FxHashMap;

use super::{int, op};
use crate::arena::{EntryKind, peek};
use crate::{Handle, Handles};

/// The `Local` that a handle was read from, and the index of the read, if that is a constant.
fn origin(handle: Handle) -> Option<(Handle, usize)> {
    peek(handle, |entry| match entry {
        EntryKind::Op(Op::Extract, args) => match args[1] {
            Handle::Const(_, element) => Some((args[0], element as usize)),
            Handle::Entry(..) => None,
        },
        _ => None,
    })
}

/// Packs one or more elements into a `Local`. If they are all the elements of an existing `Local`,
/// in order, that `Local` is reused.
pub fn pack(elements: &[Handle]) -> Handle {
    let ty = elements[0].ty().local(elements.len() as u16);
    let is_whole = |local: &Handle| {
        local.ty() == ty && (0..elements.len()).all(|k| origin(elements[k]) == Some((*local, k)))
    };
    let source = origin(elements[0]).map(|(local, _)| local).filter(is_whole);
    source.unwrap_or_else(|| op(ty, Op::Pack, elements))
}

/// The element of `local` at an index that is in bounds.
pub fn element(local: Handle, index: Handle) -> Handle {
    op(local.ty().as_local().map_or(Type::Bool, |(ty, _)| ty), Op::Extract, &[local, index])
}

/// Says which positions in a flat list of handles are the elements of a `Local`.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The positions of the elements of each `Local`.
    locals: Vec<Vec<usize>>,
    /// All other positions.
    scalars: Vec<usize>,
}

impl Layout {
    /// Finds the `Local`s whose elements all occur in `handles`, in order.
    pub fn of(handles: &[Handle]) -> Layout {
        let mut layout = Layout::default();
        let mut open: FxHashMap<Handle, Vec<Vec<usize>>> = FxHashMap::default();
        let mut is_element = vec![false; handles.len()];
        for (position, &handle) in handles.iter().enumerate() {
            let Some((local, element)) = origin(handle) else { continue };
            // The same `Local` may occur several times.
            let copies = open.entry(local).or_default();
            copies.extend((element == 0).then(Vec::new));
            let Some(copy) = copies.iter_mut().find(|copy| copy.len() == element) else { continue };
            copy.push(position);
            if local.ty().as_local().is_some_and(|(_, len)| copy.len() == len) {
                copy.iter().for_each(|&position| is_element[position] = true);
                layout.locals.push(copy.clone());
            }
        }
        layout.scalars = (0..handles.len()).filter(|&position| !is_element[position]).collect();
        layout
    }

    /// The scalars, then one handle for each `Local`.
    pub fn pack(&self, handles: &[Handle]) -> Handles {
        let at = |positions: &[usize]| positions.iter().map(|&p| handles[p]).collect::<Handles>();
        let locals = self.locals.iter().map(|elements| pack(&at(elements)));
        at(&self.scalars).into_iter().chain(locals).collect()
    }

    /// The inverse of [`Layout::pack`].
    pub fn unpack(&self, packed: &[Handle]) -> Handles {
        let (scalars, locals) = packed.split_at(self.scalars.len());
        let mut placed: Vec<_> =
            self.scalars.iter().copied().zip(scalars.iter().copied()).collect();
        for (positions, &local) in self.locals.iter().zip(locals) {
            placed.extend((0..).zip(positions).map(|(k, &at)| (at, element(local, int(k)))));
        }
        placed.sort_by_key(|(position, _)| *position);
        placed.into_iter().map(|(_, handle)| handle).collect()
    }
}
