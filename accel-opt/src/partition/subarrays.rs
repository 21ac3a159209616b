//! This module packs a box of an array into a buffer of its own. A chunk of a transpose, or of the
//! sums along a matrix's columns, reads a little of every row, so its window would be the whole
//! array.
//!
//! A kernel computes an element's address from the extents of its operand. So it can read a packed
//! sub-array as it would the whole array, if it is given the sub-array's *pitches* in place of
//! those extents.

use std::ops::Range;

use super::WINDOW_ALIGNMENT;
use super::chunks::length;

/// A range along each axis of an array, and the layout of those elements in a buffer.
#[derive(Debug)]
pub struct Subarray {
    ranges: Vec<Range<u64>>,
    extents: Vec<u64>,
    /// The extents of the buffer. They are congruent to the array's extents modulo
    /// [`WINDOW_ALIGNMENT`], so each element is aligned as it is in the array.
    pub pitches: Vec<u64>,
}

fn position(index: impl Iterator<Item = u64>, extents: &[u64]) -> u64 {
    index.zip(extents).fold(0, |outer, (at, extent)| outer * extent + at)
}

impl Subarray {
    /// No range may be empty.
    pub(super) fn new(ranges: Vec<Range<u64>>, extents: Vec<u64>) -> Subarray {
        let pitch = |(range, extent)| length(range) + (extent - length(range)) % WINDOW_ALIGNMENT;
        let pitches = ranges.iter().zip(&extents).map(pitch).collect();
        Subarray { ranges, extents, pitches }
    }

    /// The range of positions that a kernel computes for the sub-array's elements.
    pub fn window(&self) -> Range<u64> {
        let first = position(self.ranges.iter().map(|range| range.start), &self.pitches);
        first..position(self.ranges.iter().map(|range| range.end - 1), &self.pitches) + 1
    }

    /// The runs of adjacent elements to copy. Each is a range of positions in the array, and the
    /// position of its first element in the window.
    pub fn runs(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let is_cut = |axis: &usize| length(&self.ranges[*axis]) < self.extents[*axis];
        let axis = (0..self.ranges.len()).rfind(is_cut).unwrap_or(0);
        let count = |ranges: &[Range<u64>]| ranges.iter().map(length).product::<u64>();
        let len = count(&self.ranges[axis..]);
        (0..count(&self.ranges[..axis])).map(move |run| {
            let at = |k: usize| match &self.ranges[k] {
                range if k < axis => {
                    range.start + run / count(&self.ranges[k + 1..axis]) % length(range)
                }
                range => range.start,
            };
            let [from, to] = [&self.extents, &self.pitches]
                .map(|extents| position((0..extents.len()).map(at), extents));
            (from..from + len, to)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_put_each_element_where_a_kernel_looks() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let extents = [4, 40, 70].map(|most| random.u64(1..most));
            let ranges = extents.map(|extent| match (random.bool(), random.u64(0..extent)) {
                (true, _) => 0..extent,
                (false, start) => start..random.u64(start + 1..=extent),
            });
            let subarray = Subarray::new(ranges.to_vec(), extents.to_vec());
            let got = subarray.runs().flat_map(|(from, to)| from.zip(to..));
            let [a, b, c] = &ranges;
            let all = a
                .clone()
                .flat_map(|i| b.clone().flat_map(move |j| c.clone().map(move |k| [i, j, k])));
            let want = Vec::from_iter(all.map(|at| {
                (position(at.into_iter(), &extents), position(at.into_iter(), &subarray.pitches))
            }));
            assert!(got.eq(want.iter().copied()));
            assert!(want.is_sorted_by(|a, b| a.1 < b.1));
            assert!(want.iter().all(|(from, to)| from % WINDOW_ALIGNMENT == to % WINDOW_ALIGNMENT));
            assert_eq!(subarray.window(), want[0].1..want[want.len() - 1].1 + 1);
        }
    }
}
