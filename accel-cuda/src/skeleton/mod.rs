//! Prints the kernel of a pass. Each schedule has a skeleton, which wraps the pass's scalar code.

mod fold;
mod lambda;
pub mod loops;
mod map;
mod rows;
mod scan;
mod scatter;
pub mod sort;

use accel_core::c::{Printer, names};
use accel_core::error::{Result, internal};
use accel_core::ir::{Sink, SizeId, Type};
use accel_core::plan::{Pass, Purpose};
use accel_core::text::Text;
use accel_core::tile::tile;

use crate::strategy::{Class, Tuning};

const PRELUDE: &str = include_str!("../cuh/prelude.cuh");
const ROUND: &str = include_str!("../cuh/round.cuh");
const WARP: &str = include_str!("../cuh/warp.cuh");
const SCAN: &str = include_str!("../cuh/scan.cuh");
const SCATTER: &str = include_str!("../cuh/scatter.cuh");
const FOLD: &str = include_str!("../cuh/fold.cuh");

/// A kernel is named for at most this many operations.
const NAMED_OPERATIONS: usize = 3;

/// What a kernel's parameter receives. Each is passed as one 64-bit word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    /// The address of element 0 of the pass's operand at this position, or null.
    Column(usize),
    /// The bits of the operand at this position, if it is passed by value.
    Value(usize),
    /// A size.
    Size(SizeId),
    /// The call's failure record.
    Failure,
    /// The number of the launch and of the pass's first check.
    FirstCheck,
    /// The first position of the outermost loop.
    OuterBegin,
    /// The position after its last.
    OuterEnd,
    /// The first position of the inner loop.
    InnerBegin,
    /// The position after its last.
    InnerEnd,
    /// [`Cut::span`](crate::strategy::Cut::span).
    Span,
    /// [`Cut::blocks`](crate::strategy::Cut::blocks).
    Blocks,
    /// [`Cut::slots`](crate::strategy::Cut::slots).
    Slots,
    /// Room for the partial results of all rows.
    Partials,
    /// A zeroed counter for each slot of all rows.
    Arrivals,
    /// The state of a scan's tickets, then room for the nodes of all rows.
    Links,
    /// The number of elements that a scatter updates.
    Bins,
    /// Its locks, which are zero.
    Locks,
    /// The state of the loop whose graph holds the launch, or null.
    Control,
    /// Whether the launch ends a round of that loop.
    EndsRound,
    /// Where the round leaves its test, or null.
    Test,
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

/// A printed kernel.
#[derive(Debug, Clone)]
pub struct Source {
    /// The name of its entry point.
    pub name: String,
    /// The fixed code that it needs, in order.
    pub headers: Vec<&'static str>,
    /// The entry point.
    pub function: String,
    /// How to call it.
    pub signature: Signature,
}

/// How to call a kernel.
#[derive(Debug, Clone, Default)]
pub struct Signature {
    /// What its parameters receive.
    pub arguments: Vec<Argument>,
    /// Whether it has just one parameter instead, which points to the arguments.
    pub is_indirect: bool,
}

impl Source {
    /// The whole translation unit.
    pub fn text(&self) -> String {
        [&self.headers[..], &[&self.function]].concat().join("\n")
    }
}

/// Prints `pass` for a size class.
pub fn print(pass: &Pass, class: Class, tuning: &Tuning) -> Result<Source> {
    let code = tile(pass, class.tiling)?;
    let no_loop = || internal("a pass lost a loop in tiling");
    let (hoisted, nest, _) = code.body.split_at_loop().ok_or_else(no_loop)?;
    let mut printer = Printer::new(pass, &code, Text::indented());
    if pass.is_repeated {
        printer.text.line("if (is_halted(control)) return;");
    }
    if pass.follows_checks {
        let (record, first) = (names::FAILURE, names::FIRST_CHECK);
        let leave = if pass.is_repeated { "return halt(control)" } else { "return" };
        printer.text.line(format_args!("if (failed_before({record}, {first})) {leave};"));
    }
    printer.stmts(hoisted);
    let (name, headers): (_, &[_]) = match pass.purpose {
        Purpose::Map => ("accel_map", &[PRELUDE]),
        Purpose::Fold => ("accel_fold", &[PRELUDE, WARP, FOLD]),
        Purpose::Scan(_) => ("accel_scan", &[PRELUDE, WARP, SCAN]),
        Purpose::Scatter { .. } => ("accel_scatter", &[PRELUDE, WARP, SCATTER]),
    };
    let name = entry_name(name, pass);
    let mut launch = match &nest.sink {
        Sink::Scatter(targets) => scatter::print(&mut printer, pass, nest, targets, class, tuning),
        _ if pass.inner.is_none() => map::print(&mut printer, nest, class, tuning),
        _ => rows::print(&mut printer, nest, class, tuning).ok_or_else(no_loop)?,
    };
    let mut headers = headers.to_vec();
    if pass.is_repeated {
        headers.push(ROUND);
        launch.extend(loops::end_round(&mut printer.text, pass));
    }
    let (body, sizes) = printer.finish();
    let mut parameters = operands(pass, &sizes);
    parameters.extend(launch);

    let is_indirect = parameters.len() > tuning.max_arguments;
    let mut text = Text::default();
    let bounds = format!("__launch_bounds__({})", tuning.threads);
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
    let signature = Signature { arguments, is_indirect };
    Ok(Source { name, headers, function: text.finish() + &body + "}\n", signature })
}

/// A name that a profiler's user can place: the skeleton, then the last operations in the pass.
fn entry_name(skeleton: &str, pass: &Pass) -> String {
    let is_word = |name: &&str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    let mut words = Vec::new();
    for word in pass.sites.iter().rev().map(|site| site.operation).filter(is_word) {
        if words.len() < NAMED_OPERATIONS && !words.contains(&word) {
            words.push(word);
        }
    }
    words.iter().fold(skeleton.to_string(), |name, word| format!("{name}__{word}"))
}

/// The parameters that the scalar code names.
fn operands(pass: &Pass, sizes: &[SizeId]) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    for (k, read) in pass.reads.iter().enumerate() {
        let pointer = format!("const {}* __restrict__", read.ty);
        parameters.push(Parameter::new(Argument::Column(k), pointer, names::input(k)));
        if read.is_scalar_input {
            parameters.push(Parameter::new(Argument::Value(k), read.ty, names::input_value(k)));
        }
    }
    for (k, write) in pass.writes.iter().enumerate() {
        // A scalar may be the test that `end_rounds` reads.
        let promise = if write.shape.is_empty() { "" } else { " __restrict__" };
        let (argument, pointer) =
            (Argument::Column(pass.reads.len() + k), format!("{}*{promise}", write.ty));
        parameters.push(Parameter::new(argument, pointer, names::output(k)));
    }
    for (k, &size) in sizes.iter().enumerate() {
        parameters.push(Parameter::new(Argument::Size(size), Type::I64, names::size(k)));
    }
    if pass.sees_failures() {
        parameters.push(Parameter::new(Argument::Failure, "u64*", names::FAILURE));
        parameters.push(Parameter::new(Argument::FirstCheck, Type::U64, names::FIRST_CHECK));
    }
    parameters
}
