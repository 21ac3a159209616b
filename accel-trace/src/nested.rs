//! Turns scalar code that starts array work into array code.
//!
//! An array operation may use an `Exp` that depends on the parameters of a closure or a loop around
//! it. That `Exp` is then *captured*: it becomes a column of rank 0, which is computed from columns
//! that stand for the parameters. A scalar branch or loop that builds such an operation becomes a
//! branch or a loop over arrays. Finally the closure becomes a map over the slices of each axis of
//! its index space, which binds its parameters.

use accel_ir::error::Site;

use crate::arena::{self, TracedRegion, UniqueId};
use crate::builder::capture;
use crate::scalar::{int, local};
use crate::{ControlKind, Handle, Handles, Ref, View, control, stack};

/// The scalars of a value, which are many only for a `Local`.
fn elements(handle: Handle) -> Handles {
    match handle.ty().as_local() {
        Some((_, len)) => (0..len as i64).map(|k| local::element(handle, int(k))).collect(),
        None => Handles::from_elem(handle, 1),
    }
}

/// An array of rank 0 that holds `handles`. They may belong to the region `closed`.
fn array_of(site: Site, handles: &[Handle], closed: Option<UniqueId>) -> View {
    let scalars = Vec::from_iter(handles.iter().copied().flat_map(elements));
    let columns = arena::with(|arena| capture::generate(arena, site, &scalars, closed));
    View { shape: Vec::new(), columns: columns.unwrap_or_default() }
}

/// An array for each of a region's parameters.
fn parameters(site: Site, region: &TracedRegion) -> Vec<View> {
    let view = |&param: &Handle| {
        let columns = arena::with(|arena| capture::parameter(arena, site, param, region.region));
        View { shape: Vec::new(), columns: columns.unwrap_or_default() }
    };
    region.params.iter().map(view).collect()
}

/// The values that arrays of rank 0 hold, with the types of `like`.
fn values(arrays: &[View], like: &[Handle]) -> Handles {
    let mut scalars = arrays.iter().flat_map(|array| array.read(&[]));
    let value = |like: &Handle| match like.ty().as_local() {
        Some((_, len)) => local::pack(&Vec::from_iter(scalars.by_ref().take(len))),
        None => scalars.next().unwrap_or(*like),
    };
    like.iter().map(value).collect()
}

/// The results of a scalar `If`, computed by a branch over arrays.
pub(super) fn choice(site: Site, test: Handle, branches: &[TracedRegion; 2]) -> Handles {
    let blocks = branches
        .each_ref()
        .map(|branch| [Vec::new(), vec![array_of(site, &branch.yields, Some(branch.region))]]);
    let Some((test, _)) = array_of(site, &[test], None).columns.pop() else {
        return branches[0].yields.clone();
    };
    values(&control(site, ControlKind::If(test), &[], &blocks), &branches[0].yields)
}

/// The results of a scalar `While`, computed by a loop over arrays.
pub(super) fn repetition(site: Site, init: &[Handle], regions: &[TracedRegion; 2]) -> Handles {
    // Each scalar of the state is an array of its own, which may then vary on its own.
    let arrays = |handles: &[Handle], closed| {
        let mut columns = array_of(site, handles, closed).columns.into_iter();
        let len = |handle: &Handle| handle.ty().as_local().map_or(1, |(_, len)| len);
        let view =
            |own| View { shape: Vec::new(), columns: columns.by_ref().take(len(own)).collect() };
        Vec::from_iter(handles.iter().map(view))
    };
    let blocks = regions
        .each_ref()
        .map(|own| [parameters(site, own), arrays(&own.yields, Some(own.region))]);
    let results = control(site, ControlKind::While, &arrays(init, None), &blocks);
    let _forgotten = arena::with(|arena| arena.forget_captures());
    values(&results, init)
}

/// The array of `space` whose elements are the results of `closure`, which is still open.
pub(super) fn elements_of(site: Site, space: &[Ref], closure: &TracedRegion) -> View {
    let axes = parameters(site, closure).into_iter().zip(space).rev();
    axes.fold(array_of(site, &closure.yields, None), |slice, (index, extent)| {
        stack(site, (extent, false), &[], [vec![index], vec![slice]]).remove(0)
    })
}
