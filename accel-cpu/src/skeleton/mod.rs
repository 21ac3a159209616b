//! Prints a kernel as C. Each schedule has a skeleton, which wraps the kernel's scalar code in
//! loops that the C compiler can auto-vectorise.
//!
//! Such a *lane loop* runs `l` over a *batch* of `count` adjacent points. Whatever would prevent
//! its vectorisation is kept outside it. In particular, lane loops mostly do not combine elements:
//! they fill a *stage*, which is a struct of arrays, and the templates in `h/` fold, scan or
//! compact the stage.

mod column_scan;
mod columns;
mod contraction;
mod dialect;
mod element;
mod filter;
mod fission;
mod fold;
mod lanes;
mod lines;
mod lockstep;
mod outline;
mod prefetch;
pub mod radix_sort;
mod row_sort;
mod scan;
mod scatter;
mod segments;
mod transpose;
mod uniformity;
mod walk;

use std::fmt::Display;

use accel_codegen::c::{Printed, Printer, names};
use accel_codegen::tile::{CustomMapping, Lines, ThreadMapping, Tiling, tile};
use accel_ir::error::{Result, internal};
use accel_ir::text::Text;
use accel_ir::{ArrayId, Binary, Code, Loop, Op, Sink, Stmt, Type, Unary};
use accel_opt::analysis::compile_cost::code_cost;
use accel_opt::kernel::Kernel;

use self::lines::LineMapping;
use self::uniformity::Uniformity;
use self::walk::{BatchKind, FixedBatches};
use crate::strategy::{Schedule, Tuning, Variant, power_within};

pub const PRELUDE: &str = include_str!("../h/prelude.h");
const PREFETCH: &str = include_str!("../h/prefetch.h");
const STREAMING_STORES: &str = include_str!("../h/streaming_stores.h");
const MATH: [&str; 5] = [
    include_str!("../h/math_f64.h"),
    include_str!("../h/math.h"),
    include_str!("../h/math_f32.h"),
    include_str!("../h/math.h"),
    include_str!("../h/math_names.h"),
];

/// Prepended to a kernel's source to make the version that reports which check failed.
pub const REPORTS: &str = "#define REPORTS\n";
/// The L1 budget for lane arrays, which carry values from one lane loop to the next.
const LANE_ARRAY_BYTES: u64 = 8 << 10;
/// The longest batch of a kernel that uses streaming stores.
const STREAMED_LANES: u64 = 128;
/// The most that lane arrays may take of a thread's stack.
const STACK_BYTES: u64 = 512 << 10;

/// A printed kernel. Its arguments are, in order: its extents, the number of elements in a
/// scatter's target, each operand's address (or its bits, for a scalar input), and `sizes`. A
/// contraction also takes the start and the end of its batch and of each side.
#[derive(Debug, Clone, Default)]
pub struct Source {
    pub text: String,
    pub sizes: Vec<(Op, Type)>,
    /// The private memory that a task needs in addition to its stack.
    pub scratch_bytes: u64,
    /// Whether the kernel only flags that some check failed. Compiling it again after [`REPORTS`]
    /// gives a version that says which.
    pub has_reporting_version: bool,
}

/// The state of printing one kernel. Each skeleton adds methods to it.
struct Writer<'a> {
    printer: Printer<'a>,
    code: &'a Code,
    kernel: &'a Kernel,
    variant: Variant,
    tuning: &'a Tuning,
    lines: LineMapping,
    /// The types, macros and functions that precede the kernel's function.
    definitions: Text,
    uniformity: Uniformity<'a>,
    /// The number of fresh names so far.
    names: usize,
    /// The bytes that the lane arrays take for each lane.
    bytes_per_lane: u64,
    has_masks: bool,
    has_fixed_batches: bool,
    batch_kind: BatchKind,
    /// The columns that are written with streaming stores.
    streams: Vec<ArrayId>,
    /// While a scan stages a block: the indices in `kernel.reads` of the large columns that it
    /// reads sequentially.
    tracked_reads: Option<Vec<usize>>,
    scratch_bytes: u64,
}

impl Writer<'_> {
    fn line(&mut self, line: impl Display) {
        self.printer.text.line(line);
    }

    fn open(&mut self, line: impl Display) {
        self.printer.text.open(line);
    }

    fn reopen(&mut self, line: impl Display) {
        self.printer.text.reopen(line);
    }

    fn close(&mut self) {
        self.printer.text.close("}");
    }

    fn define(&mut self, name: &str, value: impl Display) {
        self.definitions.line(format_args!("#define {name} {value}"));
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names - 1)
    }

    /// The most points in a batch.
    fn lanes_at_once(&self) -> u64 {
        self.lanes_that_fit().max(if self.has_fixed_batches { self.tuning.lanes } else { 1 })
    }

    fn lanes_that_fit(&self) -> u64 {
        match self.variant.schedule {
            Schedule::Transpose { side, .. } => side,
            _ if self.has_masks => self.tuning.lanes,
            // Rows are read in long runs.
            Schedule::Columns(_) | Schedule::ColumnScan => {
                power_within(4 * LANE_ARRAY_BYTES / self.bytes_per_lane.max(1))
                    .min(32 * self.tuning.strip)
            }
            _ if self.bytes_per_lane == 0 => 1 << 30,
            // Long batches amortise the call of an outlined loop.
            _ if self.uniformity.is_outlined => {
                power_within(4 * LANE_ARRAY_BYTES / self.bytes_per_lane).min(self.tuning.strip)
            }
            // Short batches interleave reads and writes so finely that memory sees a steady mix.
            _ if !self.streams.is_empty() => {
                power_within(LANE_ARRAY_BYTES / self.bytes_per_lane).min(STREAMED_LANES)
            }
            _ => power_within(LANE_ARRAY_BYTES / self.bytes_per_lane).min(self.tuning.strip),
        }
    }
}

/// The type in which memory holds a value. A compiler vectorises bytes better than `bool`s.
fn stored(ty: Type) -> Type {
    if ty == Type::Bool { Type::U8 } else { ty }
}

/// A type of the same size as `ty`, for values that are only copied.
fn word(ty: Type) -> Type {
    [Type::U8, Type::U16, Type::U32, Type::U64, Type::C64][ty.bytes().ilog2() as usize]
}

/// Tiles a kernel's code for a variant. The iteration space is flattened into one line unless it
/// has margins or recovering its indices would take a division.
fn tiled(kernel: &Kernel, variant: Variant) -> Result<(Code, LineMapping)> {
    let (depth, steps) = match variant.schedule {
        Schedule::Fold
        | Schedule::Scan
        | Schedule::Filter
        | Schedule::Segments
        | Schedule::Sort => (1, 0),
        Schedule::Columns(steps) => (0, steps),
        Schedule::ColumnScan => (0, 1),
        _ => (0, 0),
    };
    let with = |is_flat: bool| {
        let channels = variant.channels.filter(|_| !is_flat);
        let is_innermost = depth == usize::from(kernel.inner.is_some());
        let merged = if is_innermost { kernel.layout().merged_axes } else { 0 };
        let is_narrow = variant.is_narrow;
        let skips_border_lines = variant.schedule == Schedule::Points
            && kernel.inner.is_none()
            && (channels, merged) == (None, 0)
            && code_cost(&kernel.code) > outline::INLINE_LIMIT;
        let lines =
            LineMapping { depth, is_flat, steps, channels, merged, skips_border_lines, is_narrow };
        let (mapping, custom) = match variant.schedule {
            Schedule::Transpose { .. } => (ThreadMapping::Transpose, None),
            Schedule::Contraction(_) if let Some(contraction) = kernel.layout().contraction => {
                let groups = contraction.groups(kernel.outer.len());
                (ThreadMapping::Contraction(groups), Some(&lines as &dyn CustomMapping))
            }
            _ => (ThreadMapping::Custom, Some(&lines as &dyn CustomMapping)),
        };
        let tiling = Tiling {
            index: Type::U64,
            aligned: false,
            mapping,
            multiples: (1, 0),
            short: variant.short.filter(|_| kernel.point_folds().is_none()).or(channels),
            point_folds: variant.short,
            trip_count: None,
            proven_checks: variant.proven_checks,
            lines: Lines::Any,
        };
        Ok((tile(kernel, tiling, custom)?, lines))
    };
    let shape = kernel.inner.as_ref().filter(|_| depth == 1).unwrap_or(&kernel.outer);
    let divides = |code: &Code| {
        let mut found = false;
        code.each_op(|op| found |= matches!(op, Op::Inverse(size) if shape.contains(&size)));
        found
    };
    match LineMapping::borders(kernel, depth, false) {
        [0, 0] => with(true).and_then(|flat| {
            if shape.len() > 1 && divides(&flat.0) { with(false) } else { Ok(flat) }
        }),
        _ => with(false),
    }
}

/// Whether a second run of the kernel would terminate and make the same checks on the same values.
fn is_repeatable(kernel: &Kernel, code: &Code) -> bool {
    let mut is_repeatable = true;
    let is_failure =
        |stmt: &Stmt| matches!(stmt, Stmt::Let(v) if matches!(code.values[*v].op, Op::Fail(_)));
    code.body.each_stmt(&mut |stmt, _| match stmt {
        Stmt::While(repeat) => is_repeatable &= repeat.is_bounded,
        Stmt::Loop(nest) => {
            let offsets =
                if let Sink::Segment(offsets) = &nest.sink { Some(offsets) } else { None };
            for function in offsets.into_iter().chain([&nest.operator]) {
                function.each_stmt(&mut |stmt, _| is_repeatable &= !is_failure(stmt));
            }
        }
        _ => {}
    });
    is_repeatable && !reads_own_results(kernel, code)
}

fn reads_own_results(kernel: &Kernel, code: &Code) -> bool {
    let mut found = false;
    code.each_op(|op| found |= kernel.writes.iter().any(|write| op == Op::Read(write.array)));
    found
}

/// Prints one variant of `kernel`.
pub fn print(
    kernel: &Kernel,
    variant: Variant,
    is_cancellable: bool,
    tuning: &Tuning,
) -> Result<Source> {
    let (code, lines) = tiled(kernel, variant)?;
    let no_loop = || internal("a kernel lost a loop in tiling");
    let (hoisted, nest, _) = code.body.split_at_loop().ok_or_else(no_loop)?;
    let write = |uniformity| {
        let mut writer = Writer {
            printer: Printer::new(kernel, &code, dialect::DIALECT, is_cancellable),
            code: &code,
            kernel,
            variant,
            tuning,
            lines,
            definitions: Text::default(),
            uniformity,
            names: 0,
            bytes_per_lane: 0,
            has_masks: false,
            has_fixed_batches: false,
            batch_kind: BatchKind::Variable,
            streams: Vec::new(),
            tracked_reads: None,
            scratch_bytes: 0,
        };
        writer.printer.stmts(hoisted);
        writer.skeleton(nest).map(|()| writer).ok_or_else(no_loop)
    };
    let uniformity = Uniformity::new(kernel, &code);
    let writer = write(uniformity.clone())?;
    // Several splits would cut a short line into pieces that are too small for vectors.
    let is_fragmented = variant.has_short_lines
        && lines.line_borders(kernel) == [0; 2]
        && writer.uniformity.split_count() > 1;
    match is_fragmented || writer.bytes_per_lane * writer.lanes_at_once() > STACK_BYTES {
        true => write(uniformity.verbatim()).map(Writer::finish),
        false => Ok(writer.finish()),
    }
}

impl<'a> Writer<'a> {
    /// Returns `None` if the code lacks a loop that its schedule needs.
    fn skeleton(&mut self, nest: &'a Loop) -> Option<()> {
        match self.variant.schedule {
            Schedule::Points => {
                let range = ["first_row", "end_row"].map(|end| match self.lines.channels {
                    Some(channels) => format!("{end} / {channels}"),
                    None => end.to_string(),
                });
                self.walk(nest, [&range[0], &range[1]], FixedBatches::Any, &|_, _| {});
                Some(())
            }
            Schedule::Transpose { axis, side } => self.transpose(nest, axis, side),
            Schedule::Columns(_) => self.columns(nest),
            Schedule::ColumnScan => self.column_scan(nest),
            Schedule::Contraction(tile) => self.contraction(nest, tile),
            Schedule::Fold => self.fold(nest),
            Schedule::Scan => self.scan(nest),
            Schedule::Filter => self.filter(nest),
            Schedule::Segments => self.segments(nest),
            Schedule::Sort => self.sort(nest),
            Schedule::Scatter | Schedule::BucketedScatter => self.scatter(nest, None),
            Schedule::Bins(copies) => self.scatter(nest, Some(copies)),
        }
    }

    /// The number of lanes that fill a cache line of the narrowest operand.
    fn strided_lanes(&self) -> u64 {
        let narrowest = self.kernel.operands().map(|operand| operand.ty.bytes() as u64).min();
        self.tuning.lanes.min(64 / narrowest.unwrap_or(1))
    }

    fn finish(self) -> Source {
        let (lanes, fixed_lanes) = (self.lanes_at_once(), self.tuning.lanes);
        // All lanes of a masked loop wait for the slowest, so its batch is only four vectors.
        let is_masked = self.has_masks && matches!(self.variant.schedule, Schedule::Points);
        let is_strided = self.variant.short.is_some() && self.kernel.nesting.is_none();
        let fixed_lanes = match self.variant.short {
            _ if is_masked => {
                format!("({fixed_lanes} < VECTOR_BYTES ? {fixed_lanes} : VECTOR_BYTES)")
            }
            // Prefetching the rows of many lanes at once would stall the core.
            Some(8..) if is_strided && self.variant.prefetched_reads != 0 => {
                self.strided_lanes().to_string()
            }
            _ => fixed_lanes.to_string(),
        };
        let is_contraction = matches!(self.variant.schedule, Schedule::Contraction(_));
        let Writer { printer, code, kernel, definitions, streams, scratch_bytes, .. } = self;
        let Printed { functions, body, sizes, .. } = printer.finish();
        let has_reporting_version = !kernel.checks.is_empty() && is_repeatable(kernel, code);
        let (mut needs_math, mut has_bitcast) = (false, false);
        code.each_op(|op| {
            has_bitcast |= op == Op::Bitcast;
            needs_math |= matches!(op, Op::Unary(op) if Unary::is_approximate(op))
                || matches!(op, Op::Binary(op) if Binary::is_approximate(op));
        });

        let mut text = Text::default();
        text.line(if kernel.checks.is_empty() || has_reporting_version { "" } else { REPORTS });
        text.line(if has_bitcast { "#define HAS_BITCAST true" } else { "" });
        text.line(if is_strided { "#define IS_STRIDED" } else { "" });
        text.line(PRELUDE);
        text.line(PREFETCH);
        if kernel.checks.iter().any(|check| check.is_sample()) {
            text.line(include_str!("../h/sample.h"));
        }
        MATH.iter().filter(|_| needs_math).for_each(|header| text.line(header));
        text.line(if streams.is_empty() { "" } else { STREAMING_STORES });
        text.line(format_args!("#define LANES {lanes}\n#define FIXED_LANES {fixed_lanes}"));
        text.line(functions + &definitions.finish());
        text.open("EXPORT void accel_kernel(const u64* args, Task* task) {");
        arguments(&mut text, kernel, &sizes, is_contraction);
        let mut epilogue = Text::indented();
        for (k, write) in
            kernel.writes.iter().enumerate().filter(|(_, w)| streams.contains(&w.array))
        {
            text.line(format_args!(
                "ALIGNED char stream_buffer{k}[LANES * {} + 128];",
                write.ty.bytes()
            ));
            text.line(format_args!("Stream stream{k} = {{stream_buffer{k}}};"));
            epilogue.line(format_args!("stream_finish(&stream{k});"));
        }
        epilogue.line("task->failure[0] |= failed;");
        let text =
            [text.finish(), body, "done:\n".into(), epilogue.finish(), "}\n".into()].concat();
        Source { text, sizes, scratch_bytes, has_reporting_version }
    }
}

/// Declares a C variable for each argument and for the fields of the task.
fn arguments(text: &mut Text, kernel: &Kernel, sizes: &[(Op, Type)], is_contraction: bool) {
    let mut position = 0..;
    let mut next = || position.next().unwrap_or(0);
    for axis in 0..kernel.space().len() {
        text.line(format_args!("const u64 extent{axis} = args[{}];", next()));
    }
    text.line(format_args!("const u64 bins = args[{}];", next()));
    for (k, read) in kernel.reads.iter().enumerate() {
        let (ty, name) = (stored(read.ty), names::input(k));
        let word = format!("{}args[{}]", if read.is_scalar_input { "&" } else { "" }, next());
        text.line(format_args!("const {ty}* const restrict {name} = (const {ty}*){word};"));
    }
    for (k, write) in kernel.writes.iter().enumerate() {
        let (ty, name) = (stored(write.ty), names::output(k));
        text.line(format_args!("{ty}* const restrict {name} = ({ty}*)args[{}];", next()));
    }
    for (k, (_, ty)) in sizes.iter().enumerate() {
        text.line(format_args!("const {ty} {} = args[{}];", names::size(k), next()));
    }
    for group in (0..3).filter(|_| is_contraction) {
        let [begin, end] = [next(), next()];
        text.line(format_args!(
            "const u64 begin{group} = args[{begin}], end{group} = args[{end}];"
        ));
    }
    text.line("const u64 first_row = task->first_row, end_row = task->end_row;");
    text.line(
        "const u64 begin = task->begin, end = task->end, partition = task->partition, partitions = task->partitions;",
    );
    text.line(format_args!("const u64 phase = task->phase, {} = 0;", names::FIRST_CHECK));
    text.line(format_args!("Task* const {} = task;", names::FAILURE));
    text.line("u32 failed = 0;");
}
