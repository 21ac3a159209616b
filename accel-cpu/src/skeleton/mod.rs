//! Prints the kernel of a pass. Each schedule has a skeleton, which wraps the pass's scalar code in
//! loops that a C compiler vectorises.
//!
//! What combines elements does not stand in those loops. They fill a *stage*, a struct of arrays,
//! and the fixed code of the `.h` files works on that.

mod chains;
mod columns;
mod dialect;
mod filter;
mod fold;
mod lanes;
mod lines;
mod lockstep;
mod outline;
mod parts;
mod prefetch;
mod scan;
mod scatter;
mod segments;
pub mod sort;
mod spread;
mod turn;
mod walk;

use std::fmt::Display;

use accel_codegen::c::{Printed, Printer, names};
use accel_codegen::tile::{CustomMapping, ThreadMapping, Tiling, tile};
use accel_ir::error::{Result, internal};
use accel_ir::text::Text;
use accel_ir::{ArrayId, Binary, Code, Loop, Op, Sink, Stmt, Type, Unary};
use accel_opt::kernel::Kernel;

use self::lines::Lines;
use self::spread::Spread;
use self::walk::{Groups, Pace};
use crate::strategy::{Schedule, Tuning, Variant, power_within};

pub const PRELUDE: &str = include_str!("../h/prelude.h");
const PREFETCH: &str = include_str!("../h/prefetch.h");
const STREAM: &str = include_str!("../h/stream.h");
const MATH: [&str; 5] = [
    include_str!("../h/math_f64.h"),
    include_str!("../h/math.h"),
    include_str!("../h/math_f32.h"),
    include_str!("../h/math.h"),
    include_str!("../h/math_names.h"),
];

/// Stands before a kernel that must say which check failed.
pub const REPORTS: &str = "#define REPORTS\n";
/// The arrays that hold values from one loop over the lanes to the next take this much of the first
/// cache.
const KEPT_BYTES: u64 = 8 << 10;
const STREAMED_LANES: u64 = 128;
/// Those arrays lie on a thread's stack, and may take this much of it.
const STACK_BYTES: u64 = 512 << 10;

/// A printed kernel. Its arguments are the extents of its pass, the elements that it scatters into,
/// each operand's address or, for a scalar input, its bits, and then `sizes`.
#[derive(Debug, Clone, Default)]
pub struct Source {
    pub text: String,
    pub sizes: Vec<(Op, Type)>,
    /// What a task needs for itself, beside its stack.
    pub scratch_bytes: u64,
    /// Whether it only notes that some check has failed, unless it is compiled after [`REPORTS`].
    pub has_twin: bool,
}

/// What the skeletons print with.
struct Writer<'a> {
    printer: Printer<'a>,
    code: &'a Code,
    kernel: &'a Kernel,
    variant: Variant,
    tuning: &'a Tuning,
    lines: Lines,
    /// What stands before the kernel.
    definitions: Text,
    spread: Spread<'a>,
    /// How many names were made up.
    names: usize,
    /// What the arrays of the lanes take, for each lane.
    kept_bytes: u64,
    has_masks: bool,
    has_groups: bool,
    pace: Pace,
    /// The columns that are written past the caches.
    streams: Vec<ArrayId>,
    /// While a block is staged: the positions of the large columns that it reads in order.
    followed: Option<Vec<usize>>,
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

    /// The most points that one loop over the lanes takes.
    fn lanes_at_once(&self) -> u64 {
        self.lanes_that_fit().max(if self.has_groups { self.tuning.lanes } else { 1 })
    }

    fn lanes_that_fit(&self) -> u64 {
        match self.variant.schedule {
            Schedule::Transpose { side, .. } => side,
            _ if self.has_masks => self.tuning.lanes,
            // Rows are read in long runs.
            Schedule::Columns(_) => {
                power_within(4 * KEPT_BYTES / self.kept_bytes.max(1)).min(32 * self.tuning.strip)
            }
            _ if self.kept_bytes == 0 => 1 << 30,
            // Each call of an outlined loop should have much to do.
            _ if self.spread.is_outlined => {
                power_within(4 * KEPT_BYTES / self.kept_bytes).min(self.tuning.strip)
            }
            // Reads and writes then take turns too quickly for the memory to notice.
            _ if !self.streams.is_empty() => {
                power_within(KEPT_BYTES / self.kept_bytes).min(STREAMED_LANES)
            }
            _ => power_within(KEPT_BYTES / self.kept_bytes).min(self.tuning.strip),
        }
    }
}

/// The type in which memory holds a value. A compiler vectorises bytes better than `bool`s.
fn stored(ty: Type) -> Type {
    if ty == Type::Bool { Type::U8 } else { ty }
}

/// The type that stands for a value which is only moved.
fn word(ty: Type) -> Type {
    [Type::U8, Type::U16, Type::U32, Type::U64, Type::C64][ty.bytes().ilog2() as usize]
}

/// The code of a pass for a class. Its points lie in one line, unless that would take a division.
fn tiled(kernel: &Kernel, variant: Variant) -> Result<(Code, Lines)> {
    let (depth, steps) = match variant.schedule {
        Schedule::Fold | Schedule::Scan | Schedule::Filter | Schedule::Segments => (1, 0),
        Schedule::Columns(steps) => (0, steps),
        _ => (0, 0),
    };
    let with = |is_flat| {
        let lines = Lines { depth, is_flat, steps, is_narrow: variant.is_narrow };
        let (mapping, custom) = match variant.schedule {
            Schedule::Transpose { .. } => (ThreadMapping::Transpose, None),
            _ => (ThreadMapping::Custom, Some(&lines as &dyn CustomMapping)),
        };
        let tiling = Tiling {
            index: Type::U64,
            aligned: false,
            mapping,
            multiples: (1, 0),
            short: variant.short,
        };
        Ok((tile(kernel, tiling, custom)?, lines))
    };
    let shape = kernel.inner.as_ref().filter(|_| depth == 1).unwrap_or(&kernel.outer);
    let divides = |code: &Code| {
        let mut found = false;
        code.each_op(|op| found |= matches!(op, Op::Inverse(size) if shape.contains(&size)));
        found
    };
    match Lines::margins(kernel, depth) {
        [0, 0] => with(true).and_then(|flat| {
            if shape.len() > 1 && divides(&flat.0) { with(false) } else { Ok(flat) }
        }),
        _ => with(false),
    }
}

/// Whether running a kernel again would make the same checks on the same values, and end.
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

/// Prints `kernel` for a size class.
pub fn print(
    kernel: &Kernel,
    variant: Variant,
    is_cancellable: bool,
    tuning: &Tuning,
) -> Result<Source> {
    let (code, lines) = tiled(kernel, variant)?;
    let no_loop = || internal("a pass lost a loop in tiling");
    let (hoisted, nest, _) = code.body.split_at_loop().ok_or_else(no_loop)?;
    let write = |spread| {
        let mut writer = Writer {
            printer: Printer::new(kernel, &code, dialect::DIALECT, is_cancellable),
            code: &code,
            kernel,
            variant,
            tuning,
            lines,
            definitions: Text::default(),
            spread,
            names: 0,
            kept_bytes: 0,
            has_masks: false,
            has_groups: false,
            pace: Pace::Loose,
            streams: Vec::new(),
            followed: None,
            scratch_bytes: 0,
        };
        writer.printer.stmts(hoisted);
        writer.skeleton(nest).map(|()| writer).ok_or_else(no_loop)
    };
    let spread = Spread::new(kernel, &code);
    match write(spread.clone())? {
        writer if writer.kept_bytes * writer.lanes_at_once() <= STACK_BYTES => Ok(writer.finish()),
        _ => write(spread.plain()).map(Writer::finish),
    }
}

impl<'a> Writer<'a> {
    /// Gives `None` if the code lacks a loop that its schedule needs.
    fn skeleton(&mut self, nest: &'a Loop) -> Option<()> {
        match self.variant.schedule {
            Schedule::Points => {
                self.walk(nest, ["first_row", "end_row"], Groups::Any, &|_, _| {});
                Some(())
            }
            Schedule::Transpose { axis, side } => self.turn(nest, axis, side),
            Schedule::Columns(_) => self.columns(nest),
            Schedule::Fold => self.fold(nest),
            Schedule::Scan => self.scan(nest),
            Schedule::Filter => self.filter(nest),
            Schedule::Segments => self.segments(nest),
            Schedule::Scatter => self.scatter(nest, None),
            Schedule::Bins(copies) => self.scatter(nest, Some(copies)),
        }
    }

    /// The lanes that fill a line of the cache with the narrowest operand.
    fn strided_group(&self) -> u64 {
        let narrowest = self.kernel.operands().map(|operand| operand.ty.bytes() as u64).min();
        self.tuning.lanes.min(64 / narrowest.unwrap_or(1))
    }

    fn finish(self) -> Source {
        let (lanes, group) = (self.lanes_at_once(), self.tuning.lanes);
        // Lanes that wait for the last of them to leave a loop fill only four vectors.
        let is_masked = self.has_masks && matches!(self.variant.schedule, Schedule::Points);
        let is_strided = self.variant.short.is_some() && self.kernel.fusion.is_none();
        let group = match self.variant.short {
            _ if is_masked => format!("({group} < VECTOR_BYTES ? {group} : VECTOR_BYTES)"),
            // Asking for the rows of many lanes at once would hold up the core.
            Some(8..) if is_strided && self.variant.far_reads != 0 => {
                self.strided_group().to_string()
            }
            _ => group.to_string(),
        };
        let Writer { printer, code, kernel, definitions, streams, scratch_bytes, .. } = self;
        let Printed { functions, body, sizes, .. } = printer.finish();
        let has_twin = !kernel.checks.is_empty() && is_repeatable(kernel, code);
        let (mut needs_math, mut sees_bits) = (false, false);
        code.each_op(|op| {
            sees_bits |= op == Op::Bitcast;
            needs_math |= matches!(op, Op::Unary(op) if Unary::is_approximate(op))
                || matches!(op, Op::Binary(op) if Binary::is_approximate(op));
        });

        let mut text = Text::default();
        text.line(if kernel.checks.is_empty() || has_twin { "" } else { REPORTS });
        text.line(if sees_bits { "#define SEES_BITS true" } else { "" });
        text.line(if is_strided { "#define IS_STRIDED" } else { "" });
        text.line(PRELUDE);
        text.line(PREFETCH);
        MATH.iter().filter(|_| needs_math).for_each(|header| text.line(header));
        text.line(if streams.is_empty() { "" } else { STREAM });
        text.line(format_args!("#define LANES {lanes}\n#define GROUP {group}"));
        text.line(functions + &definitions.finish());
        text.open("EXPORT void accel_kernel(const u64* args, Task* task) {");
        arguments(&mut text, kernel, &sizes);
        let mut ending = Text::indented();
        for (k, write) in
            kernel.writes.iter().enumerate().filter(|(_, w)| streams.contains(&w.array))
        {
            text.line(format_args!("ALIGNED char pieces{k}[LANES * {} + 128];", write.ty.bytes()));
            text.line(format_args!("Stream stream{k} = {{pieces{k}}};"));
            ending.line(format_args!("end_stream(&stream{k});"));
        }
        ending.line("task->failure[0] |= failed;");
        let text = [text.finish(), body, "done:\n".into(), ending.finish(), "}\n".into()].concat();
        Source { text, sizes, scratch_bytes, has_twin }
    }
}

/// Names the arguments, and the parts of the task.
fn arguments(text: &mut Text, kernel: &Kernel, sizes: &[(Op, Type)]) {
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
    text.line("const u64 first_row = task->first_row, end_row = task->end_row;");
    text.line(
        "const u64 begin = task->begin, end = task->end, slot = task->slot, slots = task->slots;",
    );
    text.line(format_args!("const u64 phase = task->phase, {} = 0;", names::FIRST_CHECK));
    text.line(format_args!("Task* const {} = task;", names::FAILURE));
    text.line("u32 failed = 0;");
}
