//! Gives a matrix product to the device's library, unless its fallback should run.
//!
//! A library needs whole columns, even if it reads only a slice of them. The fallback of such a
//! call stores the slice, which it can do in chunks, and then calls the library on that.

use accel_ir::error::{Result, Site};
use accel_ir::{Product, Sizes};

use super::{Call, explain_unsplittable};
use crate::array::RawArray;
use crate::exec::{Device, Gemm};

impl<D: Device> Call<'_, D> {
    /// Returns the product, or `None` if the fallback must run.
    pub(super) fn multiply(
        &mut self,
        product: &Product,
        site: Site,
        args: &[RawArray],
        sizes: &Sizes,
    ) -> Result<Option<Vec<RawArray>>> {
        let device = &self.compiled.device;
        let gemm = Gemm::of(product, sizes, args);
        let Some(gemm) = gemm.filter(|gemm| device.prefers_library(&gemm.shape)) else {
            return Ok(None);
        };
        let is_sliced = |array: usize| gemm.shape.elements(array) < args[array].count();
        // Only a slice of a file is worth reading.
        if (0..2).any(|array| is_sliced(array) && gemm.columns[array].is_on_disk()) {
            return Ok(None);
        }
        let fallback_is_smaller = is_sliced(0) || is_sliced(1) || gemm.columns.len() > 2;
        match self.retry_if_out_of_memory(|_| device.multiply(&gemm, site)) {
            Ok(column) => Ok(column.map(|column| {
                vec![RawArray { shape: gemm.extents, columns: [column].into_iter().collect() }]
            })),
            Err(full) if fallback_is_smaller && self.may_split(&full) => Ok(None),
            Err(error) => {
                Err(explain_unsplittable(error, site, "a library needs its arguments whole"))
            }
        }
    }
}
