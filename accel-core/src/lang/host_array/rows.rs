//! Gives an element type typed access to a block of rows of its columns, as one slice per field.
//!
//! Column types are checked once per block, and every slice is cut to the same length. So the loop
//! over the rows compiles to plain loads and stores.

use std::ops::Range;

use accel_runtime::array::{Host, Primitive, Span};

use crate::lang::Elt;

/// The columns that a block of elements is read from.
#[derive(Debug)]
pub struct RowReader<'a> {
    columns: &'a [&'a Host],
    start: usize,
    len: usize,
}

impl<'a> RowReader<'a> {
    #[inline]
    pub(super) fn new(columns: &'a [&'a Host], rows: Range<usize>) -> Self {
        RowReader { columns, start: rows.start, len: rows.end - rows.start }
    }

    /// Takes the columns of the next field.
    #[inline]
    pub fn field<T: Elt>(&mut self) -> RowReader<'a> {
        let columns = self.columns.split_off(..T::__FIELDS).expect("each field has a column");
        RowReader { columns, ..*self }
    }

    /// The block's part of the one column of a primitive.
    #[inline]
    pub(crate) fn items<T: Primitive>(self) -> &'a [T] {
        &T::__items(self.columns[0])[self.start..][..self.len]
    }
}

/// The columns that a block of elements is written to. They hold zeros at first.
#[derive(Debug)]
pub struct RowWriter<'a> {
    columns: &'a mut [Span<'a>],
    len: usize,
}

impl<'a> RowWriter<'a> {
    #[inline]
    pub(super) fn new(columns: &'a mut [Span<'a>], len: usize) -> Self {
        RowWriter { columns, len }
    }

    /// Takes the columns of the next field.
    #[inline]
    pub fn field<T: Elt>(&mut self) -> RowWriter<'a> {
        let columns = self.columns.split_off_mut(..T::__FIELDS).expect("each field has a column");
        RowWriter { columns, len: self.len }
    }

    /// The block's part of the one column of a primitive.
    #[inline]
    pub(crate) fn items<T: Primitive>(self) -> &'a mut [T] {
        &mut T::__items_mut(&mut self.columns[0])[..self.len]
    }
}
