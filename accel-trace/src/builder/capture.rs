//! Makes the columns that stand for [captured](crate::nested) scalars.

use accel_ir::error::Site;
use accel_ir::{Kind, Type};

use super::OpBuilder;
use super::extract::{Boundary, extract};
use crate::arena::{Arena, EntryKind, TracedRegion, UniqueId};
use crate::graph::NodeKind;
use crate::{Handle, Ref};

/// Columns of rank 0, with their types.
pub(crate) type Columns = Vec<(Ref, Type)>;

/// A column for each of `scalars`, computed from the columns of the parameters that they depend on.
/// They may belong to the region `closed`.
pub(crate) fn generate(
    arena: &mut Arena,
    site: Site,
    scalars: &[Handle],
    closed: Option<UniqueId>,
) -> Columns {
    let (mut builder, function) = (OpBuilder::new(site), TracedRegion::yielding(scalars));
    builder.yielded = scalars.iter().map(|handle| handle.ty()).collect();
    let code = extract(arena, &mut builder, &function, Boundary::Parameters { closed });
    let element = builder.or_poison(code);
    let [array] = builder.node(Kind::Generate { barrier: false }, &[], [&[]], element);
    array.columns
}

/// The columns that stand for a parameter of `region`. A `Local` has one for each element.
pub(crate) fn parameter(arena: &mut Arena, site: Site, param: Handle, region: UniqueId) -> Columns {
    let Handle::Entry(ty, address) = param else { return Vec::new() };
    let (ty, len) = ty.as_local().unwrap_or((ty, 1));
    let fresh = || {
        let columns = Ref::outputs(NodeKind::Captured(site, region), Vec::new(), len);
        columns.into_iter().map(|column| (column, ty)).collect()
    };
    arena.captures.entry(address).or_insert_with(fresh).clone()
}

/// The columns that stand for a value of an open region, which are made when it is first captured.
pub(super) fn columns(arena: &mut Arena, site: Site, value: Handle) -> Columns {
    let Handle::Entry(_, address) = value else { return Vec::new() };
    if let Some(known) = arena.captures.get(&address) {
        return known.clone();
    }
    match arena.entry(address) {
        Some(entry) if matches!(entry.kind, EntryKind::Param) => {
            parameter(arena, site, value, entry.region)
        }
        _ => {
            let columns = generate(arena, site, &[value], None);
            arena.captures.insert(address, columns.clone());
            columns
        }
    }
}
