//! Queues the launches of a Onesweep radix sort: one that clears its state, one that builds the
//! digit histograms, and one for each digit of the key.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{ArrayId, Type};
use accel_runtime::exec::{Binding, Launch, SortKind, SortLaunch};
use accel_runtime::parallel;

use super::launch::{grid_size, launch_grid};
use super::module::Module;
use super::queue::{Label, Queue};
use super::{Allocation, Executable, Gpu};
use crate::driver::Word;
use crate::skeleton;
use crate::strategy::{Grid, RADIX};

/// The size of `SortState` in `radix_sort.cuh`.
const STATE_BYTES: u64 = 128;
/// A thread counts this many keys, or clears this many words, before more blocks are worthwhile.
const ITEMS_PER_THREAD: u64 = 16;

/// The kernels that clear the state, build the histograms and sort by one digit.
pub(super) type SortModules = [Arc<Module>; 3];

pub(super) fn sort_modules(gpu: &Gpu, kind: &SortKind) -> Result<SortModules> {
    if let Some(sort_modules) = gpu.sort_kernels.lock().get(kind) {
        return Ok(sort_modules);
    }
    let sources = skeleton::radix_sort::print(kind, &gpu.tuning);
    parallel::each(sources.iter(), sources.len(), |source| {
        gpu.context.within(|_| gpu.module(source)).map(drop)
    })?;
    let [clear, count, digit_pass] = sources.each_ref().map(|source| gpu.module(source));
    let sort_modules = [clear?, count?, digit_pass?];
    let _evicted = gpu.sort_kernels.lock().insert(kind.clone(), sort_modules.clone());
    Ok(sort_modules)
}

/// One sort, whose state has been cleared.
struct Sorter<'a> {
    gpu: &'a Gpu,
    sorting: &'a SortLaunch<'a, Allocation>,
    modules: SortModules,
    tiles: u64,
    digits: u64,
    /// Whether the look-back entries have 64 bits.
    is_wide: bool,
    state: Allocation,
}

/// One of the copies of a column: a buffer, and the byte at which the first row starts in it.
type Place<'a> = Option<(&'a Allocation, u64)>;

fn address(queue: &mut Queue, place: Place<'_>) -> Word {
    let Some((buffer, start)) = place else { return Word::Plain(0) };
    let word = queue.address(buffer);
    queue.is_opaque |= start > 0;
    if start == 0 { word } else { Word::Plain(buffer.address + start) }
}

impl<'a> Sorter<'a> {
    fn new(
        gpu: &'a Gpu,
        queue: &mut Queue,
        sorting: &'a SortLaunch<'a, Allocation>,
    ) -> Result<Self> {
        let (tuning, &SortLaunch { kind, rows, len, .. }) = (&gpu.tuning, sorting);
        let tile = tuning.sort_tile(&kind.types).1 as u64 * u64::from(tuning.sort_threads());
        let (tiles, digits) =
            (len.div_ceil(tile), kind.hashed_bytes.map_or(kind.types[0].bytes() as u64, u64::from));
        // A look-back entry holds a count and a two-bit phase, so long rows need 64-bit entries.
        let is_wide = len >= tuning.narrow_limit / 2;
        // A row of one tile needs neither histograms nor a look-back.
        let tables = if tiles > 1 { rows * RADIX } else { 0 };
        let bytes = STATE_BYTES + tables * (8 * digits + tiles * if is_wide { 8 } else { 4 });
        let (modules, state) =
            (sort_modules(gpu, kind)?, Allocation::new(&gpu.context, bytes as usize)?);
        let sorter = Sorter { gpu, sorting, modules, tiles, digits, is_wide, state };
        let grid =
            [blocks_for(bytes / 8, tuning.threads, tuning.busy_blocks), tuning.threads.into()];
        sorter.launch(queue, (&sorter.modules[0], grid), &[bytes / 8], &[], bytes).map(|()| sorter)
    }

    /// Queues a kernel that takes `numbers`, the state and `columns`, and moves so many `bytes`.
    fn launch(
        &self,
        queue: &mut Queue,
        (module, [blocks, threads]): (&Arc<Module>, [u64; 2]),
        numbers: &[u64],
        columns: &[Place<'_>],
        bytes: u64,
    ) -> Result<()> {
        let mut words = vec![Word::Control];
        words.extend(numbers.iter().copied().map(Word::Plain));
        words.push(queue.address(&self.state));
        words.extend(columns.iter().map(|&place| address(queue, place)));
        let label = Label { sites: std::slice::from_ref(&self.sorting.site), bytes };
        queue.push(self.gpu, module, [grid_size(blocks)?, threads as u32], words, label)
    }

    /// The blocks of `threads` that build the histograms of each row.
    fn row_blocks(&self, threads: u32) -> u64 {
        blocks_for(
            self.sorting.len,
            threads,
            self.gpu.tuning.busy_blocks.div_ceil(self.sorting.rows),
        )
    }

    fn new_column(&self, ty: Type) -> Result<Allocation> {
        Allocation::new(
            &self.gpu.context,
            (self.sorting.rows * self.sorting.len) as usize * ty.bytes(),
        )
    }

    /// A spare copy of each column, unless one pass suffices.
    fn spares(&self) -> Result<Vec<Allocation>> {
        self.sorting
            .kind
            .types
            .iter()
            .filter(|_| self.digits > 1)
            .map(|&ty| self.new_column(ty))
            .collect()
    }

    /// Sorts by each digit from `first` on. `columns` has the source, the result and the spare of each.
    fn digit_passes(
        &self,
        queue: &mut Queue,
        first: u64,
        columns: &[[Place<'_>; 3]],
    ) -> Result<()> {
        let &SortLaunch { kind, rows, len, .. } = self.sorting;
        let kernel = (&self.modules[2], [rows * self.tiles, self.gpu.tuning.sort_threads().into()]);
        (first..self.digits).try_for_each(|digit| {
            let numbers = [rows, len, self.tiles, digit, self.is_wide.into()];
            self.launch(
                queue,
                kernel,
                &numbers,
                columns.as_flattened(),
                2 * rows * len * kind.element_bytes(),
            )
        })
    }
}

/// The blocks of `threads` that take some items, which are usually at most `most`.
fn blocks_for(items: u64, threads: u32, most: u64) -> u64 {
    // A block counts in 32 bits.
    items.div_ceil(ITEMS_PER_THREAD * u64::from(threads)).min(most).max(items.div_ceil(1 << 31))
}

fn whole(buffer: &Allocation) -> Place<'_> {
    Some((buffer, 0))
}

pub(super) fn sort(
    gpu: &Gpu,
    queue: &mut Queue,
    sorting: &SortLaunch<'_, Allocation>,
) -> Result<Vec<Allocation>> {
    let (sorter, &SortLaunch { kind, rows, len, .. }) =
        (Sorter::new(gpu, queue, sorting)?, sorting);
    let (threads, bytes) = (gpu.tuning.threads, rows * len * kind.types[0].bytes() as u64);
    let blocks = sorter.row_blocks(threads);
    let kernel = (&sorter.modules[1], [rows * blocks, threads.into()]);
    sorter.launch(
        queue,
        kernel,
        &[len, sorter.tiles, blocks],
        &[whole(&sorting.columns[0])],
        bytes,
    )?;

    let results: Vec<_> =
        kind.types.iter().map(|&ty| sorter.new_column(ty)).collect::<Result<_>>()?;
    let spares = sorter.spares()?;
    let column =
        |k: usize| [whole(&sorting.columns[k]), whole(&results[k]), spares.get(k).and_then(whole)];
    sorter.digit_passes(queue, 0, &Vec::from_iter((0..results.len()).map(column)))?;
    Ok(results)
}

/// Runs a kernel of [`Purpose::RadixSort`](accel_opt::kernel::Purpose::RadixSort).
pub(super) fn sort_produced(
    gpu: &Gpu,
    queue: &mut Queue,
    executable: &Executable,
    launch: &Launch<'_, Allocation>,
    (key, results): (Type, &[Option<ArrayId>]),
) -> Result<()> {
    let (kernel, outer) = (launch.kernel, &launch.geometry.outer);
    let kind = &SortKind::produced(key, &kernel.element);
    let (rows, len) = (outer.end - outer.start, launch.geometry.inner.end);
    let sorting = SortLaunch { kind, columns: Vec::new(), rows, len, site: kernel.site() };
    let sorter = Sorter::new(gpu, queue, &sorting)?;

    let result = |(array, &ty): (&Option<ArrayId>, &Type)| {
        let position = kernel.operands().position(|operand| Some(operand.array) == *array);
        match position.map(|position| &launch.bindings[position]) {
            Some(Binding::Buffer { buffer, origin }) => {
                Ok((Allocation::clone(buffer), (outer.start * len - origin) * ty.bytes() as u64))
            }
            _ => sorter.new_column(ty).map(|unused| (unused, 0)),
        }
    };
    let results: Vec<_> = results.iter().zip(&kind.types).map(result).collect::<Result<_>>()?;
    let spares = sorter.spares()?;
    let column =
        |k: usize| [None, Some((&results[k].0, results[k].1)), spares.get(k).and_then(whole)];
    let columns = Vec::from_iter((0..results.len()).map(column));

    let counting = sorter.row_blocks(gpu.tuning.sort_threads());
    for (counting, blocks) in [(counting, counting), (0, sorter.tiles)] {
        let mut words = Vec::from([sorter.tiles, counting, sorter.is_wide.into()].map(Word::Plain));
        words.push(queue.address(&sorter.state));
        words.extend(
            columns.iter().flat_map(|column| &column[1..]).map(|&place| address(queue, place)),
        );
        launch_grid(
            gpu,
            queue,
            executable,
            launch,
            (&Grid { blocks: rows * blocks, ..Grid::default() }, &words),
        )?;
    }
    sorter.digit_passes(queue, 1, &columns)
}
