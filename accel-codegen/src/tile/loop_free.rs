//! Lends the tiler's addressing, range analysis and vectorisation to code that has no parallel
//! loops, because it finds the points of each thread by itself.

use accel_ir::builder::Builder;
use accel_ir::{ArrayId, Code, Region, SizeId, Type, Value, Values};
use accel_opt::kernel::Kernel;

use super::{Run, ThreadMapping, Tiler, Tiling, vector};

impl<'a> Tiler<'a> {
    /// A tiler for aligned operands with 32-bit offsets. `multiples` is as in [`Tiling`],
    /// and `extents` are further sizes that fit 32 bits.
    pub(crate) fn without_loops(
        kernel: &'a Kernel,
        multiples: (u32, u32),
        extents: impl IntoIterator<Item = SizeId>,
    ) -> Self {
        let mapping = ThreadMapping::Run(0, Run::adjacent(1));
        let tiling = Tiling {
            index: Type::U32,
            aligned: true,
            mapping,
            multiples,
            short: None,
            point_folds: None,
            trip_count: None,
            lines: super::Lines::Any,
            proven_checks: 0,
        };
        let mut tiler = Tiler::new(kernel, tiling, None);
        tiler.extents.extend(extents);
        tiler
    }

    /// The offset of `index` in one of the kernel's operands, or `None` for rank 0.
    pub(crate) fn offset_in(
        &mut self,
        out: &mut Builder,
        array: ArrayId,
        index: &[Value],
    ) -> Option<Value> {
        self.offset(out, array, index)
    }

    /// Notes that a power of two divides an `i64`.
    pub(crate) fn assume_multiple(&mut self, value: Value, multiple: u32) {
        self.starts.insert(value, super::Start { multiple: multiple.into(), range: None });
    }

    /// Notes that an `i64` is as small as an index, and is not negative.
    pub(crate) fn assume_narrow(&mut self, value: Value) {
        self.in_range.insert(value);
    }

    /// Groups the adjacent accesses of every region of `code` into vectors.
    pub(crate) fn vectorise(&self, code: &mut Code) {
        self.vectorise_region(&mut code.body, &code.values);
    }

    fn vectorise_region(&self, region: &mut Region, values: &Values) {
        for inner in region.stmts.iter_mut().flat_map(|stmt| stmt.regions_mut()) {
            self.vectorise_region(inner, values);
        }
        vector::group_tile(region, values, &self.addresses, self.tiling.aligned);
        vector::drop_unused(region, values);
    }
}
