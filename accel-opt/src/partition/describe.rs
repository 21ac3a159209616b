//! This module describes to the user how a kernel would be partitioned, or why it cannot be.

use std::ops::Range;

use accel_ir::error::{Error, ErrorKind, Site};
use accel_ir::text::{self, commas};
use accel_ir::{ArrayId, Op, Region, Sizes, Stmt};

use super::{Axis, CutUnits, Form, Output, Shortfall, SizedForm, Split, shard};
use crate::kernel::{Geometry, Kernel, Purpose, hull};

const SEGMENTS: &str = "its segments may lie anywhere";

/// The line that `explain` shows for a kernel with at least one axis. It is based on splitting the
/// kernel in two.
pub fn describe(kernel: &Kernel, sizes: &Sizes) -> String {
    if kernel.is_interchanged() {
        let each = Vec::from_iter(kernel.unfused.iter().map(|own| describe(own, sizes)));
        return format!("is unfused to be split, and {}", each.join("; and then "));
    }
    let split = Split::of(kernel, sizes.len());
    let rows = SizedForm { form: &split.rows, sizes, scalar: &|_| None };
    let units = CutUnits { inner: Some(1), ..CutUnits::of_rows(1) };
    let (form, axis) = match (shard(&split, rows, units, 2).map(|shards| shards.axis), &split.steps)
    {
        (Some(Axis::Inner), Some(steps)) => (&steps.part, Axis::Inner),
        (Some(_), _) => (&split.rows, Axis::Outer),
        (None, _) => {
            let why = if kernel.purpose == Purpose::Segments { SEGMENTS } else { "it has one row" };
            return format!("cannot be split: {why}, in {}", kernel.site());
        }
    };
    let is_inner = axis == Axis::Inner;
    let shape = kernel.inner.as_ref().filter(|_| is_inner).unwrap_or(&kernel.outer);
    let middle = sizes[shape[0]] as u64 / 2 * sizes.count(&shape[1..]);
    let halves = [0..middle, middle..sizes.count(shape)].map(|range| {
        let whole = kernel.whole(sizes);
        let half = if is_inner {
            Geometry { inner: range, ..whole }
        } else {
            Geometry { outer: range, ..whole }
        };
        SizedForm { form, ..rows }.windows(&half)
    });
    // A chunk may need less of an input than a device's shard would, by reading a packed sub-array.
    let has_strips = |k: usize| {
        split.with_subarrays.as_ref().filter(|_| !is_inner).is_some_and(|form| {
            let (sized, whole) =
                (SizedForm { form, sizes: &form.sizes(sizes), ..rows }, kernel.whole(sizes));
            let slice = Geometry { outer: 0..sizes.count(&shape[1..]), ..whole.clone() };
            sized.lengths(&slice)[k] < sized.lengths(&whole)[k] / 2
        })
    };
    let inputs = kernel.reads.iter().filter(|read| !read.shape.is_empty()).map(|read| {
        let names = (0..form.sources.len()).filter(|&k| form.sources[k] == read.array);
        let need = names.map(|k| (Need::of([&halves[0][k], &halves[1][k]]), k)).max();
        match need {
            Some((Need::Whole, k)) if has_strips(k) => {
                format!("{} is needed whole, or in strips, by {}", read.array, reader(form, k))
            }
            Some((Need::Whole, k)) => {
                format!("{} is needed whole by {}", read.array, reader(form, k))
            }
            Some((Need::Halo(shared), _)) => {
                format!("{} is cut with a halo of {shared} elements", read.array)
            }
            _ => format!("{} is cut", read.array),
        }
    });
    let outputs = form.writes().filter_map(|(write, output)| {
        let join = match output {
            Output::Own | Output::Mirrored | Output::Compacted(_) => "is concatenated",
            Output::Scattered if split.merge.is_some() => {
                "is held whole, and copies are combined in order"
            }
            Output::Scattered => "is held whole, and updated in order",
            Output::Total(_) => return None,
        };
        Some(format!("{} {join}", write.array))
    });
    let join = split.steps.as_ref().filter(|_| is_inner).map(|steps| match steps.sharded_scan {
        Some(_) => "the scan is carried".to_string(),
        None if steps.part.compacts() => "lengths are added up".to_string(),
        None => "folds are combined in order".to_string(),
    });
    format!("splits along {}: {}", shape[0], commas(inputs.chain(outputs).chain(join)))
}

/// What the two halves of a kernel need of a column.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Cut,
    /// The halves' windows overlap by this many elements.
    Halo(u64),
    Whole,
}

impl Need {
    fn of([a, b]: [&Range<u64>; 2]) -> Need {
        let (all, shared) = (hull(a, b), a.end.min(b.end).saturating_sub(a.start.max(b.start)));
        match shared {
            0 => Need::Cut,
            _ if shared > (all.end - all.start) / 3 => Need::Whole,
            _ => Need::Halo(shared),
        }
    }
}

/// The operation to blame for the read at `position`: the one that checks its index, or else the
/// kernel's last.
pub(super) fn reader(form: &Form, position: usize) -> Site {
    let (code, array): (_, ArrayId) = (&form.kernel.code, form.kernel.reads[position].array);
    let ops = |region: &Region| {
        let defined = region.stmts.iter().flat_map(Stmt::results);
        Vec::from_iter(defined.map(|&value| code.values[value].op))
    };
    let mut found = None;
    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::If(choice) = stmt
            && ops(&choice.branches[0]).contains(&Op::Read(array))
            && let Some(Op::Fail(check)) = ops(&choice.branches[1]).last()
        {
            found.get_or_insert(check.site);
        }
    });
    found.unwrap_or(form.kernel.site())
}

/// The error for a kernel that does not fit in `room` bytes, however it is cut.
pub fn out_of_memory(form: &Form, Shortfall { bytes, reader }: Shortfall, room: u64) -> Error {
    let is_scattered = form.outputs.contains(&Output::Scattered);
    let (site, why) = match reader {
        _ if form.kernel.purpose == Purpose::Segments => (form.kernel.site(), SEGMENTS),
        Some(site) => (site, "each part may read from all over an array"),
        None if is_scattered => (form.kernel.site(), "each part may write anywhere in the result"),
        None => (form.kernel.site(), "no smaller part can run by itself"),
    };
    let [needed, room] = [bytes, room].map(|count| text::bytes(count.into()));
    let what = format!("cannot split work that needs {needed} to fit the device's {room},");
    site.advise(ErrorKind::OutOfMemory, what, why)
}
