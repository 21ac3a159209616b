//! Implements `Debug` for [`Array`]: its shape, and then its elements in rows.

use std::fmt;
use std::ops::Range;

use accel_ir::error::Result;
use accel_runtime::array::{Column, Host};

use super::{Array, layout};
use crate::lang::{Dim, Elt};

/// How many items are shown at each end of a long axis, by the number of axes inside it.
const SHOWN: [usize; 3] = [8, 4, 1];

/// The two runs of positions that are shown along an axis. The second is empty if none is left out.
fn ends(extent: usize, inner_axes: usize) -> [Range<usize>; 2] {
    let shown = SHOWN[inner_axes.min(SHOWN.len() - 1)];
    if extent <= 2 * shown + 1 { [0..extent, 0..0] } else { [0..shown, extent - shown..extent] }
}

impl<T: Elt + fmt::Debug, D: Dim> Array<T, D> {
    /// Reads only these elements, since the array may be in a file that is larger than memory.
    fn elements(&self, range: Range<usize>) -> Result<Vec<T>> {
        let copies = self.0.columns.iter().map(|column| column.copy_to_host(range.clone(), None));
        let copies: Vec<Column> = copies.collect::<Result<_>>()?;
        let hosts: Vec<&Host> = copies.iter().map(Column::host).collect::<Result<_>>()?;
        layout::join(&hosts, range.len())
    }

    fn row(&self, f: &mut fmt::Formatter<'_>, first: usize, len: usize) -> fmt::Result {
        match ends(len, 0).map(|own| self.elements(first + own.start..first + own.end)) {
            [Err(error), _] | [_, Err(error)] => write!(f, "<{error}>"),
            [Ok(all), Ok(tail)] if tail.is_empty() => f.debug_list().entries(all).finish(),
            [Ok(head), Ok(tail)] => {
                f.debug_list().entries(head).entry(&format_args!("..")).entries(tail).finish()
            }
        }
    }

    /// Writes the slice of this `shape` whose first element is at position `first`.
    fn rows(&self, f: &mut fmt::Formatter<'_>, first: usize, shape: &[usize]) -> fmt::Result {
        let (&extent, inner) = shape.split_first().unwrap_or((&1, &[]));
        if inner.is_empty() {
            return self.row(f, first, extent);
        }
        let (stride, indent) = (inner.iter().product::<usize>(), self.0.shape.len() - inner.len());
        let [head, tail] = ends(extent, inner.len());
        f.write_str("[")?;
        for at in head.chain(tail.clone()) {
            if at > 0 {
                write!(f, ",\n{:indent$}", "")?;
            }
            if !tail.is_empty() && at == tail.start {
                write!(f, "..,\n{:indent$}", "")?;
            }
            self.rows(f, first + at * stride, inner)?;
        }
        f.write_str("]")
    }
}

/// Shows the shape and the elements, with each row on a line of its own. Of a long axis it shows only
/// the ends.
impl<T: Elt + fmt::Debug, D: Dim> fmt::Debug for Array<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = &self.0.shape[..];
        match shape.len() {
            _ if self.is_empty() => return write!(f, "Array{shape:?} []"),
            0 | 1 => write!(f, "Array{shape:?} ")?,
            _ => writeln!(f, "Array{shape:?}")?,
        }
        self.rows(f, 0, shape)
    }
}
