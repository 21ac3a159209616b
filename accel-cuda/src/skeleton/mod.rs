//! Prints the CUDA C of a kernel. `accel-codegen` tiles the kernel and prints its scalar code, and
//! this module adds the parallel code around that.
//!
//! Each [`Schedule`] has a *skeleton*: a module that wraps the kernel's scalar code in a parallel
//! algorithm. Most skeletons print the scalar code as lambdas and pass those to a hand-written
//! template in `cuh/`. Skeletons make no choices: they follow the [`Variant`] that
//! [`strategy`](crate::strategy) chose.

mod boxes;
mod cached_rows;
mod column_reduce;
mod column_scan;
mod compaction;
mod contraction;
mod lambda;
pub mod loops;
mod map;
pub mod pipeline;
mod prefetch;
pub mod radix_sort;
mod reduce;
mod register_rows;
mod row_runs;
mod row_sort;
mod rows;
mod scan;
mod scatter;
mod segmented_reduce;
mod stencil;
mod transpose;

use accel_codegen::c::{Dialect, Printed, Printer, names};
use accel_codegen::tile::tile;
use accel_ir::error::{Result, internal};
use accel_ir::text::Text;
use accel_ir::{Def, Loop, Op, SizeId, Type, Values};
use accel_opt::analysis::compile_cost::code_cost;
use accel_opt::kernel::{Kernel, Purpose};

use crate::strategy::{Schedule, Tuning, Variant};

const PRELUDE: &str = include_str!("../cuh/prelude.cuh");
const SAMPLE: &str = include_str!("../cuh/sample.cuh");
const LOOP_CONTROL: &str = include_str!("../cuh/loop_control.cuh");
const WARP: &str = include_str!("../cuh/warp.cuh");
const BOXES: &str = include_str!("../cuh/boxes.cuh");
const LOOKBACK: &str = include_str!("../cuh/lookback.cuh");
const COLUMN_REDUCE: &str = include_str!("../cuh/column_reduce.cuh");
const CACHED_ROWS: &str = include_str!("../cuh/cached_rows.cuh");
const COLUMN_SCAN: &str = include_str!("../cuh/column_scan.cuh");
const CONTRACTION: &str = include_str!("../cuh/contraction.cuh");
const COMPACTION: &str = include_str!("../cuh/compaction.cuh");
const RADIX_SORT: &str = include_str!("../cuh/radix_sort.cuh");
const REDUCE: &str = include_str!("../cuh/reduce.cuh");
const ROW_SORT: &str = include_str!("../cuh/row_sort.cuh");
const SCAN: &str = include_str!("../cuh/scan.cuh");
const SCATTER: &str = include_str!("../cuh/scatter.cuh");
const SEGMENTED_REDUCE: &str = include_str!("../cuh/segmented_reduce.cuh");
const STENCIL: &str = include_str!("../cuh/stencil.cuh");
const TRANSPOSE: &str = include_str!("../cuh/transpose.cuh");

const DIALECT: Dialect = Dialect {
    inline_limit: crate::strategy::INLINE_LIMIT,
    outlines_effects: true,
    failure_test: None,
    override_expression: saturate,
};

/// Converts an `f32` to a narrow integer by the saturating instruction, which needs no branch.
fn saturate(def: &Def, values: &Values, args: &mut [String]) -> Option<String> {
    let is_narrow = def.op == Op::Cast && def.ty.is_int() && def.ty.bytes() < 4;
    (is_narrow && values[def.args[0]].ty == Type::F32).then(|| {
        let (least, greatest) = def.ty.range();
        format!("({})f32_to_narrow({}, {least}, {greatest})", def.ty, args[0])
    })
}

/// The name of an entry point mentions at most this many operations.
const NAMED_OPERATIONS: usize = 3;

/// What a kernel's parameter receives. Each is passed as one 64-bit word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    /// The address of element 0 of the kernel's operand at this position, or null.
    Column(usize),
    /// The bits of the operand at this position, if it is passed by value.
    Value(usize),
    /// A size.
    Size(SizeId),
    /// The [inverse](Op::Inverse) of a size, in this type.
    Inverse(SizeId, Type),
    /// The call's failure record.
    Failure,
    /// The flag in host memory that any failed check sets.
    FailureFlag,
    /// The flag in host memory that says that the call is cancelled.
    Signal,
    /// The number of the launch and of the kernel's first check.
    FirstCheck,
    /// The first position of the outermost loop.
    OuterBegin,
    /// The position after the last of the outermost loop.
    OuterEnd,
    /// The first position of the inner loop.
    InnerBegin,
    /// The position after the last of the inner loop.
    InnerEnd,
    /// [`Grid::span`](crate::strategy::Grid::span).
    Span,
    /// [`Grid::row_blocks`](crate::strategy::Grid::row_blocks).
    Blocks,
    /// [`Grid::first_block`](crate::strategy::Grid::first_block).
    FirstBlock,
    /// [`Grid::slots`](crate::strategy::Grid::slots).
    Slots,
    /// [`Grid::trees`](crate::strategy::Grid::trees).
    Trees,
    /// One of the four numbers of one of [`Grid::axes`](crate::strategy::Grid::axes).
    Axis(usize, usize),
    /// [`Grid::border_blocks`](crate::strategy::Grid::border_blocks).
    BorderBlocks,
    /// Scratch memory for the partial results of all rows.
    Partials,
    /// A zeroed arrival counter for each slot of all rows.
    Arrivals,
    /// The look-back state: the ticket counter, and then the tree nodes of all rows.
    LookbackState,
    /// The number of elements in the target of a scatter.
    Bins,
    /// The spin locks of a scatter, which are zero when free.
    Locks,
    /// The state of the loop whose graph holds the launch, or null.
    Control,
    /// Whether the launch ends an iteration of that loop.
    EndsIteration,
    /// Where an iteration writes the loop's test, or null.
    Test,
    /// The scratch memory through which the blocks of a fused loop publish their elements.
    Exchange,
    /// The word of a grid barrier.
    Barrier,
    /// Where a fused `awhile` leaves the number of iterations that it ran.
    Progress,
    /// The word at this position among those that drive a radix sort.
    Sort(usize),
}

struct Parameter {
    argument: Argument,
    ty: String,
    name: String,
}

impl Parameter {
    fn new(argument: Argument, ty: impl ToString, name: impl ToString) -> Parameter {
        Parameter { argument, ty: ty.to_string(), name: name.to_string() }
    }
}

/// The input of a skeleton: a kernel, its tiled code and its variant.
#[derive(Clone, Copy)]
struct TiledKernel<'a> {
    kernel: &'a Kernel,
    /// The outermost loop of its tiled code.
    nest: &'a Loop,
    values: &'a Values,
    variant: Variant,
    tuning: &'a Tuning,
}

/// A printed kernel.
#[derive(Debug, Clone)]
pub struct Source {
    /// The name of its entry point.
    pub name: String,
    /// The prelude and the templates that it needs, in order.
    pub headers: Vec<&'static str>,
    /// The entry point, after the functions that were outlined from it.
    pub function: String,
    /// How to call it.
    pub signature: Signature,
}

/// How to call a kernel.
#[derive(Debug, Clone, Default)]
pub struct Signature {
    /// What its parameters receive.
    pub arguments: Vec<Argument>,
    /// Whether the kernel instead has one parameter, which points to the arguments in device
    /// memory.
    pub is_indirect: bool,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The global memory through which the blocks of a fused loop publish their elements.
    pub exchange_bytes: u32,
}

impl Source {
    /// The whole translation unit.
    pub fn text(&self) -> String {
        [&self.headers[..], &[&self.function]].concat().join("\n")
    }
}

/// Prints one variant of `kernel`. If `is_cancellable` is set, its sequential loops poll the call's
/// cancellation signal.
pub fn print(
    kernel: &Kernel,
    variant: Variant,
    is_cancellable: bool,
    tuning: &Tuning,
) -> Result<Source> {
    let code = tile(kernel, variant.tiling, None)?;
    let no_loop = || internal("a kernel lost a loop in tiling");
    let (hoisted, nest, _) = code.body.split_at_loop().ok_or_else(no_loop)?;
    let mut printer = Printer::new(kernel, &code, DIALECT, is_cancellable);
    // Code that is long only because its tile is unrolled was unrolled for speed, which outlining
    // would undo. The points of a box share much of their code, so each may be longer.
    let point_cost = code_cost(&kernel.code);
    let has_boxes = matches!(variant.schedule, Schedule::Stencil | Schedule::WalkedBoxes(_));
    if point_cost <= printer.dialect.inline_limit / if has_boxes { 1 } else { 3 } {
        printer.dialect.inline_limit *= 3;
    }
    let has_record = kernel.sees_failures() || is_cancellable;
    prologue(&mut printer.text, kernel, is_cancellable);
    let name = match kernel.purpose {
        Purpose::Map => "accel_map",
        Purpose::Fold | Purpose::Segments => "accel_fold",
        Purpose::Scan(_) => "accel_scan",
        Purpose::Scatter { .. } => "accel_scatter",
        Purpose::Sort { .. } | Purpose::RadixSort { .. } => "accel_sort",
    };
    let name = entry_name(name, kernel);
    printer.function_stem = format!("{name}_outlined");
    printer.stmts(hoisted);
    let tiled = TiledKernel { kernel, nest, values: &code.values, variant, tuning };
    let (templates, launch): (&[_], _) = match variant.schedule {
        Schedule::Map | Schedule::BlockSwizzle => (&[], Some(map::print(&mut printer, tiled))),
        Schedule::Stencil | Schedule::WalkedBoxes(_) => {
            (&[BOXES, STENCIL], stencil::print(&mut printer, tiled))
        }
        Schedule::CachedRows => {
            (&[WARP, REDUCE, CACHED_ROWS], cached_rows::print(&mut printer, tiled))
        }
        Schedule::Contraction(tile) => {
            (&[WARP, COLUMN_REDUCE, CONTRACTION], contraction::print(&mut printer, tiled, tile))
        }
        Schedule::ColumnScan(strip) => {
            (&[WARP, LOOKBACK, SCAN, COLUMN_SCAN], column_scan::print(&mut printer, tiled, strip))
        }
        Schedule::TiledTranspose { logs, order } => {
            (&[BOXES, TRANSPOSE], transpose::print(&mut printer, tiled, &logs, &order))
        }
        Schedule::RegisterRows => (&[WARP, REDUCE], register_rows::print(&mut printer, tiled)),
        Schedule::ColumnReduce(threads_x) => {
            (&[WARP, COLUMN_REDUCE], column_reduce::print(&mut printer, tiled, threads_x))
        }
        Schedule::MergePath(tile) => (
            &[WARP, LOOKBACK, SEGMENTED_REDUCE],
            segmented_reduce::print(&mut printer, tiled, tile),
        ),
        Schedule::BallotCompaction | Schedule::StagedCompaction(_) => {
            (&[WARP, LOOKBACK, COMPACTION], rows::print(&mut printer, tiled))
        }
        Schedule::LanesPerRow { .. }
        | Schedule::PeeledScan(_)
        | Schedule::BlockReduce
        | Schedule::SinglePassScan { .. } => {
            let templates: &[_] = if kernel.purpose == Purpose::Fold {
                &[WARP, REDUCE]
            } else {
                &[WARP, LOOKBACK, SCAN]
            };
            (templates, rows::print(&mut printer, tiled))
        }
        Schedule::BitonicRows { .. } | Schedule::SampleSelect { .. } => {
            (&[WARP, ROW_SORT], row_sort::print(&mut printer, tiled))
        }
        Schedule::Radix => (&[WARP, RADIX_SORT], radix_sort::print_produced(&mut printer, tiled)),
        Schedule::DirectScatter
        | Schedule::GlobalAtomics(_)
        | Schedule::BlockHistogram(_)
        | Schedule::ThreadHistogram(_)
        | Schedule::WarpAggregated(_) => (&[WARP, SCATTER], scatter::print(&mut printer, tiled)),
    };
    let (mut headers, mut launch) = ([&[PRELUDE], templates].concat(), launch.ok_or_else(no_loop)?);
    headers.extend(sample_header(kernel));
    if kernel.is_repeated {
        headers.push(LOOP_CONTROL);
        launch.extend(loops::end_iteration(&mut printer.text, kernel));
    }
    let Printed { functions, body, sizes, exceeds_inline_limit } = printer.finish();
    if exceeds_inline_limit && !kernel.checks.is_empty() {
        headers.insert(0, "#define OUTLINES_FAILURES");
    }
    let mut parameters = operands(kernel, &sizes);
    parameters.extend(has_record.then(failure_parameters).into_iter().flatten());
    parameters
        .extend(is_cancellable.then(|| Parameter::new(Argument::Signal, "const u64*", "signal")));
    parameters.extend(launch);

    // Without a minimum, the assembler may spill a few registers to fit one more block.
    let fills_registers = matches!(
        variant.schedule,
        Schedule::Contraction(_) | Schedule::CachedRows | Schedule::Radix
    );
    let resident = (variant.resident > 1 || fills_registers).then_some(variant.resident);
    let (head, signature) = entry_point(&name, variant.threads, resident, &parameters, tuning);
    Ok(Source { name, headers, function: functions + &head + &body + "}\n", signature })
}

/// Prints the statements that leave a kernel if its loop has ended or a check has failed.
fn prologue(text: &mut Text, kernel: &Kernel, is_cancellable: bool) {
    let (record, first) = (names::FAILURE, names::FIRST_CHECK);
    if kernel.is_repeated {
        text.line("if (is_halted(control)) return;");
    }
    if kernel.sees_failures() || is_cancellable {
        let signal = if is_cancellable { ", signal" } else { "" };
        text.line(format_args!("const Failure {record} = {{record, failure_flag{signal}}};"));
    }
    if kernel.follows_checks {
        let leave = if kernel.is_repeated { "return halt(control)" } else { "return" };
        text.line(format_args!("if (failed_before({record}, {first})) {leave};"));
    }
}

fn failure_parameters() -> [Parameter; 3] {
    [
        Parameter::new(Argument::Failure, "u64*", "record"),
        Parameter::new(Argument::FailureFlag, "u64*", "failure_flag"),
        Parameter::new(Argument::FirstCheck, Type::U64, names::FIRST_CHECK),
    ]
}

/// The text of an entry point up to its first statement, and how to call it. `resident` blocks of
/// `threads` should fit on a multiprocessor.
fn entry_point(
    name: &str,
    threads: u32,
    resident: Option<u32>,
    parameters: &[Parameter],
    tuning: &Tuning,
) -> (String, Signature) {
    let is_indirect = parameters.len() > tuning.max_arguments;
    let mut text = Text::default();
    let bounds = match resident {
        None => format!("__launch_bounds__({threads})"),
        Some(1) => format!("__launch_bounds__({threads}, 1)"),
        Some(blocks) => format!("__launch_bounds__({threads}, RESIDENT({blocks}))"),
    };
    text.open(format_args!("extern \"C\" __global__ void {bounds} {name}("));
    if is_indirect {
        text.line("const u64* __restrict__ arguments");
        text.reopen(") {");
        for (k, Parameter { ty, name, .. }) in parameters.iter().enumerate() {
            let plain = ty.trim_end_matches(" __restrict__");
            text.line(format_args!("{ty} {name} = load(({plain} const*)(arguments + {k}));"));
        }
    } else {
        for (k, Parameter { ty, name, .. }) in parameters.iter().enumerate() {
            text.line(format_args!(
                "{ty} {name}{}",
                if k + 1 < parameters.len() { "," } else { "" }
            ));
        }
        text.reopen(") {");
    }
    let arguments = parameters.iter().map(|parameter| parameter.argument).collect();
    (text.finish(), Signature { arguments, is_indirect, ..Signature::default() })
}

/// A name that is recognisable in a profiler: the kind of kernel, then its last operations.
fn entry_name(skeleton: &str, kernel: &Kernel) -> String {
    let is_word = |name: &&str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    let mut words = Vec::new();
    for word in kernel.sites.iter().rev().map(|site| site.operation).filter(is_word) {
        if words.len() < NAMED_OPERATIONS && !words.contains(&word) {
            words.push(word);
        }
    }
    words.iter().fold(skeleton.to_string(), |name, word| format!("{name}__{word}"))
}

/// The parameters that the scalar code names.
fn operands(kernel: &Kernel, sizes: &[(Op, Type)]) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    for (k, read) in kernel.reads.iter().enumerate() {
        let pointer = format!("const {}* __restrict__", read.ty);
        parameters.push(Parameter::new(Argument::Column(k), pointer, names::input(k)));
        if read.is_scalar_input {
            parameters.push(Parameter::new(Argument::Value(k), read.ty, names::input_value(k)));
        }
    }
    for (k, write) in kernel.writes.iter().enumerate() {
        // A scalar may alias the test that `end_iterations` reads.
        let qualifier = if write.shape.is_empty() { "" } else { " __restrict__" };
        let (argument, pointer) =
            (Argument::Column(kernel.reads.len() + k), format!("{}*{qualifier}", write.ty));
        parameters.push(Parameter::new(argument, pointer, names::output(k)));
    }
    for (k, &(op, ty)) in sizes.iter().enumerate() {
        let argument = match op {
            Op::Size(size) => Argument::Size(size),
            Op::Inverse(size) => Argument::Inverse(size, ty),
            _ => unreachable!("the printer names nothing else as a size"),
        };
        parameters.push(Parameter::new(argument, ty, names::size(k)));
    }
    parameters
}

/// The header of a kernel that has a `dbg!`.
fn sample_header(kernel: &Kernel) -> Option<&'static str> {
    kernel.checks.iter().any(|check| check.is_sample()).then_some(SAMPLE)
}
