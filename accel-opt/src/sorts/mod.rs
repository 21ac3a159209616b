//! This pass chooses the algorithms of each sort.
//!
//! It first finds the *window*: the range of ranks that the program reads, as after `take`. The
//! sort then becomes a choice by sizes among these versions, each with its own copy of the
//! producers so that those fuse.
//!
//! - `on_chip` is one kernel in which a group of threads has each row. It sorts short rows whole,
//!   and selects a narrow window from longer ones.
//! - `bracket` selects from rows that are too few or too long for that, or a wider window. It
//!   filters the elements that a sample puts near the window, and sorts only those.
//! - `produced` is a radix sort that computes its elements from cheap producers.
//! - `radix` sorts stored columns by the back end's radix sort.

mod bracket;
mod on_chip;
mod produced;
mod radix;
mod wide_keys;
mod window;
mod words;

use accel_ir::build::{BlockBuilder, Column, read};
use accel_ir::builder::Builder;
use accel_ir::{
    ArrayOp, Binary, Capacity, Dataflow, Instr, Program, Shape, SizeId, SizeOp, Type, Value,
};
pub(crate) use radix::sort_columns;

use self::window::Window;
use crate::analysis::LoopInvariance;
use crate::replace::{own_producers, replace_instrs, used_results};

/// One group of threads selects from a row of this many times [`Capacity::Large`] elements faster
/// than the whole device brackets it.
const LONG_ROW_FACTOR: usize = 8;

/// A sort, as one of its versions sees it.
struct Rows<'a> {
    shape: &'a [SizeId],
    /// The fields of the key, then the other columns.
    sources: Vec<Column>,
    keys: usize,
    /// For each source, whether it holds each element's index along the last axis.
    are_indices: &'a [bool],
    /// The positions of the sources whose results are used.
    wanted: &'a [usize],
}

impl Rows<'_> {
    fn len(&self) -> SizeId {
        self.shape[self.shape.len() - 1]
    }

    fn outer(&self) -> &[SizeId] {
        &self.shape[..self.shape.len() - 1]
    }

    fn with_len(&self, len: SizeId) -> Shape {
        [self.outer(), &[len]].concat()
    }

    /// The index of the element of `row` at a computed position. The clamp changes nothing, but
    /// shows which part of a longer array the row needs.
    fn index(&self, out: &mut Builder, row: &[Value], position: Value) -> Vec<Value> {
        let (position, len) = (out.cast(position, Type::I64), out.size(self.len()));
        [row, &[out.binary(Binary::Clamp, position, len)]].concat()
    }

    /// The wanted columns among some that correspond to the sources.
    fn pick(&self, columns: &[Column]) -> Vec<Column> {
        self.wanted.iter().map(|&k| columns[k]).collect()
    }
}

pub(crate) fn lower_sorts(program: &mut Program) {
    let site = |instr: &Instr| if let Instr::Sort(sort) = instr { Some(sort.site) } else { None };
    replace_instrs(program, site, &wide_keys::split);
    let invariance = LoopInvariance::of(program);
    replace_instrs(program, site, &|block, flow, at| lower(block, flow, at, &invariance));
}

fn lower(
    block: &mut BlockBuilder<'_>,
    flow: &Dataflow<'_>,
    at: usize,
    invariance: &LoopInvariance,
) -> Option<Vec<Column>> {
    let Instr::Sort(sort) = &flow.body[at] else { return None };
    let is_index = |&source| {
        flow.generate(source).is_some_and(|(_, op)| {
            let (field, code) =
                (op.results.iter().position(|&own| own == source), &op.element.body);
            field.is_some_and(|field| code.params.last() == Some(&code.yields[field]))
        })
    };
    let rows = Rows {
        shape: &block.signature.arrays[sort.results[0]].shape.clone(),
        sources: sort.sources.iter().map(|&source| block.column(source)).collect(),
        keys: sort.keys,
        are_indices: &Vec::from_iter(sort.sources.iter().map(is_index)),
        wanted: &used_results(flow, at),
    };
    let versions = Versions { rows, producers: own_producers(flow, at) };
    if sort.hashed.is_some() {
        return Some(versions.by_radix(block, sort.hashed));
    }
    Some(match Window::read_from(block, flow, at, &versions.rows, invariance) {
        Some(window) => versions.windowed(block, window),
        None => versions.whole(block),
    })
}

/// Writes the versions of one sort. Each method returns the wanted columns.
struct Versions<'a> {
    rows: Rows<'a>,
    producers: Vec<&'a ArrayOp>,
}

impl<'a> Versions<'a> {
    /// The sort, with its sources defined by new copies of their producers.
    fn copy(&self, block: &mut BlockBuilder<'_>) -> Rows<'a> {
        let copies = block.copy(&self.producers);
        let copy = |own: &Column| Column { id: *copies.get(&own.id).unwrap_or(&own.id), ..*own };
        Rows { sources: self.rows.sources.iter().map(copy).collect(), ..self.rows }
    }

    fn by_radix(&self, block: &mut BlockBuilder<'_>, hashed: Option<SizeId>) -> Vec<Column> {
        let rows = self.copy(block);
        radix::sorted(block, &rows, hashed)
    }

    /// A radix sort of whole rows, which takes in its producers where it can.
    fn off_chip(&self, block: &mut BlockBuilder<'_>) -> Vec<Column> {
        let Some(suits) = produced::suits(block, &self.rows, &self.producers) else {
            return self.by_radix(block, None);
        };
        block.guard(suits, self.rows.shape, |block, holds| match holds {
            true => {
                let rows = self.copy(block);
                produced::sorted(block, &rows)
            }
            false => self.by_radix(block, None),
        })
    }

    fn on_chip(&self, block: &mut BlockBuilder<'_>, window: Option<Window>) -> Vec<Column> {
        let rows = self.copy(block);
        on_chip::sorted(block, &rows, window)
    }

    fn whole(&self, block: &mut BlockBuilder<'_>) -> Vec<Column> {
        let Some(bytes) = on_chip::element_bytes(&self.rows, false) else {
            return self.off_chip(block);
        };
        let fits = block.fits(self.rows.len(), bytes, Capacity::SortedBytes);
        block.guard(fits, self.rows.shape, |block, holds| match holds {
            true => self.on_chip(block, None),
            false => self.off_chip(block),
        })
    }

    fn windowed(&self, block: &mut BlockBuilder<'_>, window: Window) -> Vec<Column> {
        let (rows, bytes) = (&self.rows, on_chip::element_bytes(&self.rows, true));
        let suits_chip = bytes.map(|bytes| suits_selection(block, rows, window, bytes));
        let suits_bracket = bracket::suits(block, rows, window);
        let selects =
            block.reduce(SizeOp::Max, &[suits_chip.as_slice(), &[suits_bracket]].concat());
        let window = window.or_whole(block, selects, rows.len());
        let narrowed = rows.with_len(window.count);
        let off_chip = |block: &mut BlockBuilder<'_>| {
            block.guard(suits_bracket, &narrowed, |block, holds| {
                let rows = self.copy(block);
                match holds {
                    true => bracket::selected(block, &rows, window),
                    false => radix::sorted(block, &rows, None),
                }
            })
        };
        let selected = match suits_chip {
            None => off_chip(block),
            Some(suits) => block.guard(suits, &narrowed, |block, holds| match holds {
                true => self.on_chip(block, Some(window)),
                false => off_chip(block),
            }),
        };
        // No result depends on a rank outside the window, so any element may stand there.
        block.generate(rows.shape, |out, index| {
            let (row, [first, count]) =
                (&index[..index.len() - 1], [window.first, window.count].map(|n| out.size(n)));
            let place = out.binary(Binary::Sub, index[row.len()], first);
            let place = out.binary(Binary::Clamp, place, count);
            read(out, &selected, &[row, &[place]].concat())
        })
    }
}

/// Whether one group of threads should find the window of each row, whose elements take `bytes`.
fn suits_selection(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    window: Window,
    bytes: usize,
) -> SizeId {
    let (len, count) = (rows.len(), block.count(rows.outer()));
    let busy = block.signature.capacity(Capacity::BusyRows);
    let shortened = block.size_by(len, SizeOp::Div, LONG_ROW_FACTOR as i64);
    let is_quick = [block.fits(shortened, 1, Capacity::Large), block.size(busy, SizeOp::Le, count)];
    let source_bytes: usize = rows.sources.iter().map(|source| source.ty.bytes()).sum();
    let conditions = [
        block.fits(window.count, bytes, Capacity::SelectedBytes),
        block.reduce(SizeOp::Max, &is_quick),
        // A kernel in chunks holds several rows at a time.
        block.fits(len, 8 * source_bytes, Capacity::Memory),
        block.size_by(len, SizeOp::Le, i32::MAX.into()),
    ];
    let either =
        [block.reduce(SizeOp::Min, &conditions), block.fits(len, bytes, Capacity::SortedBytes)];
    block.reduce(SizeOp::Max, &either)
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn selects(results: impl Arrays) -> bool {
        planned(results).to_string().contains("from rank")
    }

    #[test]
    fn a_few_ranks_of_a_sort_are_selected() {
        let xs = input::<f32>();
        assert!(selects(xs.sort().take(3)) && selects(xs.argsort().take(3)));
        assert!(selects(xs.sort().index_axis(0, xs.len() / 2)) && selects(xs.median()));
        assert!(selects(xs.sort().sin().reverse(0).take(3)));
        let sorted = xs.sort();
        assert!(selects(unit(sorted.at([0]))));
    }

    #[test]
    fn a_sort_stays_whole_if_any_use_may_read_any_rank() {
        let sorted = input::<i32>().sort();
        assert!(!selects((sorted.take(3), sorted.sum())) && !selects((sorted.take(3), &sorted)));
        assert!(!selects(sorted.gather(input::<i64>())));
        // If this map were stored, it would check elements that are outside the window.
        assert!(!selects(sorted.map(|x| 6 / x).take(3)));
    }

    #[test]
    fn one_sort_serves_many_ranks() {
        let xs = input::<f32>();
        let sorted = xs.sort();
        assert!(!selects(afor(9, |k, sum| sum + sorted.index_axis(0, k), unit(0.0f32))));
        assert!(selects(afor(9, |k, x| (&xs + x).sort().index_axis(0, k), unit(0.0f32))));
        let kernels = |count: u32| {
            let all = Vec::from_iter((0..count).map(|k| xs.quantile(f64::from(k) / 100.0)));
            planned(all).to_string().matches("= sort").count()
        };
        assert_eq!(kernels(10), kernels(20));
    }

    #[test]
    fn producers_fuse_into_the_sort_of_short_rows() {
        check(
            &planned(input::<i32>().map(|x| x * x).sort()),
            &["!pass", "if ", "sort [", " * ", "then", "else"],
        );
    }

    #[test]
    fn only_cheap_and_regular_producers_fuse_into_the_radix_sort() {
        let fuses = |xs: Acc<f32, Dim1>| planned(xs.sort()).to_string().contains("radix sort");
        assert!(fuses(input::<f32>().abs()) && fuses(input::<f32>() * input::<f32>()));
        assert!(!fuses(input()) && !fuses(input::<f32>().gather(input::<i64>())));
        assert!(!fuses(input::<f32>().map(|x| x.sin().exp().powf(x))));
        check(&planned(input::<f32>().argsort()), &["radix sort", "as u32", "then"]);
    }

    #[test]
    fn the_radix_sort_moves_narrow_indices() {
        check(&planned(input::<f32>().argsort()), &["else", "as u32", "= sort ", "as i64", "else"]);
    }
}
