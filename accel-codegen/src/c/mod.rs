//! Prints tiled scalar code as C, with Rust's semantics.
//!
//! The printer makes no scheduling choices and prints no parallel loops. Those come from a back
//! end's *skeleton*, the code for one algorithm that wraps the printed statements.
//!
//! The text is valid C and C++, given these definitions from the back end:
//!
//! | Names | Meaning |
//! |---|---|
//! | `bool`, `i8` to `u64`, `f32`, `f64` | The types |
//! | `sqrtf`, `exp` and the rest of `math.h`; `rsqrtf`, `rsqrt` | Library functions |
//! | `min_T`, `max_T`, `minimum_T`, `maximum_T`, `powi_T`, `T_from_bits`, `T_to_bits` | For both float types |
//! | `f32_to_i32`, `f32_to_u32` | Rust's `as` |
//! | `count_ones_T`, `leading_zeros_T`, `reverse_bits_T` | For `u32` and `u64` |
//! | `f16`, `bf16`; `T_from_bits`, `T_to_bits`, `T_to_f32`, `f32_to_T` | The 16-bit floats |
//! | `c32`, `c64`; `T_from_parts`; `c32_from_bits`, `c32_to_bits` | Structs of `re` and `im` |
//! | `low_half(x)` | `(u16)x`, for any integer |
//! | `mul_hi_i64`, `mul_hi_u64`, `mul_hi_u32` | The high half of a product |
//! | `load(p)`, `store(p, x)` | One element |
//! | `load_scalar(p, x)` | `*p`, or `x` if `p` is null |
//! | `load_aligned(lanes, p)`, `store_aligned(p, lanes)` | A vector, at an aligned address |
//! | `load_vector(lanes, p)`, `store_vector(p, lanes)` | A vector, at any address |
//! | `clamp_index`, `mirror_index`, `wrap_index` | The boundaries of stencils |
//! | `clamp_narrow_index` | `clamp_index` for `i32`, if positions have 32 bits |
//! | `copy_local(to, from)` | Copies the elements of a `Local` |
//! | `must_stop(failure, &spins)` | Counts an iteration, and periodically polls for a failed check or a cancelled call |
//! | `fail(failure, check, operands...)` | Reports a failed check |
//! | `shuffle_lane(x, lane)`, `warp_barrier()`, `block_barrier()`, `grid_barrier(arrivals)` | Cooperation among threads, if the code has any |
//! | `prefetch(p)` | Brings an element into the cache, if the code asks for that |
//! | `Failure` | The type of `failure`, if the [`Dialect`] outlines effects |
//! | `OUTLINED` | Stands before a function that must not be inlined |
//!
//! Nothing that a user wrote reaches the text but numbers and [snippets](accel_ir::Snippet), so
//! equal kernels print equally wherever they stand in a program.

mod address;
mod calls;
mod checks;
mod expression;
mod literal;
pub mod outline;

use accel_ir::print::Numbering;
use accel_ir::text::{Text, commas};
use accel_ir::{
    ArrayId, Check, Code, Def, If, Level, Op, Stmt, Type, Value, Values, Vector, While,
};
use accel_opt::analysis::compile_cost::cost;
use accel_opt::kernel::Kernel;
use rustc_hash::{FxHashMap, FxHashSet};

/// The names of a kernel's parameters. Columns are numbered by their position among the kernel's
/// reads or writes.
pub mod names {
    /// A column that is read.
    pub fn input(position: usize) -> String {
        format!("in{position}")
    }

    /// The value of a scalar input, which is used when the input's pointer is null.
    pub fn input_value(position: usize) -> String {
        format!("in{position}_value")
    }

    /// A column that is written.
    pub fn output(position: usize) -> String {
        format!("out{position}")
    }

    /// A size or its inverse, by its position in [`Printed::sizes`](super::Printed::sizes).
    pub fn size(position: usize) -> String {
        format!("n{position}")
    }

    /// The call's failure record.
    pub const FAILURE: &str = "failure";

    /// Identifies the launch, and the number of the kernel's first check within the plan.
    pub const FIRST_CHECK: &str = "first_check";
}

/// How a back end wants its scalar code spelled.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// Statements that [`cost`] more than this together are outlined.
    pub inline_limit: usize,
    /// Whether outlined functions may read columns, report failures and poll for them.
    pub outlines_effects: bool,
    /// The name of a function that wraps the condition of each failure report, so that the back end
    /// can note a failure without a branch.
    pub failure_test: Option<&'static str>,
    /// A hook for pure operations. It returns the whole expression, or returns `None` and may have
    /// rewritten the text of the arguments.
    pub override_expression: fn(&Def, &Values, &mut [String]) -> Option<String>,
}

/// What a [`Printer`] has printed.
#[derive(Debug)]
pub struct Printed {
    /// The outlined functions, which must stand before the kernel.
    pub functions: String,
    /// The statements of the kernel.
    pub body: String,
    /// The sizes and inverses that the code uses, which the kernel must take as parameters.
    pub sizes: Vec<(Op, Type)>,
    /// Whether any statements together cost more than [`Dialect::inline_limit`].
    pub exceeds_inline_limit: bool,
}

/// Prints the statements of one kernel.
#[derive(Debug)]
pub struct Printer<'a> {
    /// The text so far, which the skeleton adds to.
    pub text: Text,
    /// How the back end wants the code spelled.
    pub dialect: Dialect,
    /// A statement that leaves the kernel. If this is set, a failed check runs it, so the code that
    /// the check guards needs no branch of its own.
    pub exit: Option<&'static str>,
    /// What the names of outlined functions start with.
    pub function_stem: String,
    /// Whether any statements so far have cost more than the dialect's inline limit.
    exceeds_inline_limit: bool,
    /// Whether the enclosing call of [`Printer::stmts`] outlines, or `None` outside such a call.
    is_outlining: Option<bool>,
    functions: outline::Functions,
    /// How often the text uses each value. This is filled when outlining first needs it.
    uses: FxHashMap<Value, usize>,
    code: &'a Code,
    /// The name of each column's pointer and, for a scalar input, of its by-value parameter.
    arrays: FxHashMap<ArrayId, (String, Option<String>)>,
    checks: FxHashMap<Check, usize>,
    sizes: Vec<(Op, Type)>,
    numbering: Numbering,
    aliases: FxHashMap<Value, String>,
    /// Maps each `Local` that was coalesced with another to the `Local` whose variable it shares.
    coalesced: FxHashMap<Value, Value>,
    /// The offsets that are folded into addresses, and so need no variable.
    folded_offsets: FxHashSet<Value>,
    /// Whether unbounded loops must poll for a failed check or a cancelled call.
    polls: bool,
    temporaries: usize,
}

impl<'a> Printer<'a> {
    /// A printer for `code`, the tiled form of `kernel`.
    pub fn new(kernel: &Kernel, code: &'a Code, dialect: Dialect, is_cancellable: bool) -> Self {
        let mut text = Text::indented();
        let mut polls = false;
        code.body.each_stmt(&mut |stmt, _| {
            polls |= matches!(stmt, Stmt::While(while_loop) if !while_loop.is_bounded);
        });
        polls &= !kernel.checks.is_empty() || is_cancellable;
        if polls {
            text.line("u32 spins = 0;");
        }
        let reads = kernel.reads.iter().enumerate().map(|(k, read)| {
            (read.array, (names::input(k), read.is_scalar_input.then(|| names::input_value(k))))
        });
        let writes =
            kernel.writes.iter().enumerate().map(|(k, w)| (w.array, (names::output(k), None)));
        Printer {
            text,
            dialect,
            exit: None,
            function_stem: "outlined".into(),
            exceeds_inline_limit: false,
            is_outlining: None,
            functions: outline::Functions::default(),
            uses: FxHashMap::default(),
            code,
            arrays: reads.chain(writes).collect(),
            checks: kernel.checks.iter().copied().zip(0..).collect(),
            sizes: Vec::new(),
            numbering: Numbering::default(),
            aliases: FxHashMap::default(),
            coalesced: accel_opt::kernel::coalesce_locals(code),
            folded_offsets: address::folded_offsets(code),
            polls,
            temporaries: 0,
        }
    }

    /// Returns everything that was printed.
    pub fn finish(self) -> Printed {
        let Printer { text, functions, sizes, exceeds_inline_limit, .. } = self;
        Printed { functions: functions.text, body: text.finish(), sizes, exceeds_inline_limit }
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> Type {
        self.code.values[value].ty
    }

    /// Prints `value` as `expression` from now on. Skeletons bind parameters and results this way.
    pub fn bind(&mut self, value: Value, expression: impl Into<String>) {
        self.aliases.insert(value, expression.into());
    }

    /// Prints `array`, which is none of the kernel's operands, as the pointer `expression`.
    pub fn bind_array(&mut self, array: ArrayId, expression: String) {
        self.arrays.insert(array, (expression, None));
    }

    /// Undoes [`bind`](Self::bind), so that the definition of `value` can be printed again.
    pub fn unbind(&mut self, value: Value) {
        self.aliases.remove(&value);
    }

    /// A primary expression for a constant.
    pub fn literal(ty: Type, bits: u64) -> String {
        literal::literal(ty, bits)
    }

    /// A primary expression for a value.
    pub fn name(&mut self, value: Value) -> String {
        let value = self.coalesced.get(&value).copied().unwrap_or(value);
        let def = &self.code.values[value];
        if let Some(alias) = self.aliases.get(&value) {
            return alias.clone();
        }
        match def.op {
            Op::Const(bits) => literal::literal(def.ty, bits),
            Op::Size(_) | Op::Inverse(_) => {
                self.sizes.push((def.op, def.ty));
                self.bind(value, names::size(self.sizes.len() - 1));
                self.name(value)
            }
            _ => self.numbering.name(value),
        }
    }

    /// Expressions for some values, separated by commas.
    pub fn names(&mut self, values: &[Value]) -> String {
        commas(values.iter().map(|&value| self.name(value)))
    }

    /// Prints statements that hold no parallel loop, outlining them if they exceed the inline
    /// limit.
    pub fn stmts(&mut self, stmts: &[Stmt]) {
        let outer = self.is_outlining;
        let is_outlining =
            outer.unwrap_or_else(|| cost(stmts, &self.code.values) > self.dialect.inline_limit);
        (self.is_outlining, self.exceeds_inline_limit) =
            (Some(is_outlining), self.exceeds_inline_limit || is_outlining);
        // Coalescing `Local`s relies on the order of the statements, so it rules out reordering.
        let reordered = (is_outlining && self.coalesced.is_empty()).then(|| self.sink_reads(stmts));
        let stmts = reordered.as_deref().unwrap_or(stmts);
        let calls = if is_outlining { self.calls(stmts) } else { FxHashMap::default() };
        let (mut unreported, mut printed) = (Vec::new(), 0);
        for (at, stmt) in stmts.iter().enumerate() {
            match stmt {
                _ if at < printed => {}
                _ if let Some(call) = calls.get(&at) => {
                    self.call(call);
                    printed = at + call.stmts.len();
                }
                Stmt::Let(value) if self.folded_offsets.contains(value) => {}
                Stmt::Let(value) => self.definition(*value),
                Stmt::If(check)
                    if let Some(exit) = self.exit
                        && self.is_check(check) =>
                {
                    self.check_or_exit(check, exit);
                }
                Stmt::If(check) if self.is_check(check) => {
                    self.guarded_code(check);
                    unreported.push(&**check);
                    let mut rest =
                        stmts[at + 1..].iter().filter(|stmt| !self.cannot_fail_or_loop(stmt));
                    // When outlining, the next check may be inside a function that reports its own
                    // failures, so this report cannot wait.
                    if is_outlining
                        || !matches!(rest.next(), Some(Stmt::If(next)) if self.is_check(next))
                    {
                        self.report(&std::mem::take(&mut unreported));
                    }
                }
                Stmt::If(if_else) => self.if_else(if_else),
                Stmt::While(while_loop) => self.while_loop(while_loop),
                Stmt::Store(store) => {
                    let address = self.address(store.array, store.index.first().copied());
                    let value = self.name(store.value);
                    self.text.line(format_args!("store({address}, {value});"));
                }
                Stmt::Vector(vector) => self.vector(vector),
                Stmt::Prefetch(array, offset) => {
                    let address = self.address(*array, Some(*offset));
                    self.text.line(format_args!("prefetch({address});"));
                }
                Stmt::Barrier(level) => self.text.line(match level {
                    Level::Warp => "warp_barrier();",
                    Level::Block => "block_barrier();",
                    Level::Grid => "grid_barrier(arrivals);",
                }),
                Stmt::Loop(_) => unreachable!("skeletons print loops"),
            }
        }
        self.is_outlining = outer;
    }

    fn definition(&mut self, value: Value) {
        let def = &self.code.values[value];
        let right = match def.op {
            Op::Read(array) => match &self.arrays[&array] {
                (pointer, Some(by_value)) => format!("load_scalar({pointer}, {by_value})"),
                (_, None) => format!("load({})", self.address(array, def.args.first().copied())),
            },
            Op::Fail(_) => {
                self.failure(value);
                literal::literal(def.ty, 0)
            }
            Op::Pack => {
                let (name, elements) = (self.name(value), self.names(&def.args));
                return self
                    .text
                    .line(format_args!("{} = {{{elements}}};", declaration(def.ty, &name)));
            }
            Op::Native(snippet, _) => {
                // The snippet may end in a comment.
                format!("({})({}\n)({})", def.ty, snippet.callee, self.names(&def.args))
            }
            Op::Extract => format!("{}[{}]", self.name(def.args[0]), self.name(def.args[1])),
            Op::Insert => {
                self.declare(&[value]);
                self.assign(&[value], &def.args[..1]);
                let [local, index, element] =
                    [value, def.args[1], def.args[2]].map(|v| self.name(v));
                return self.text.line(format_args!("{local}[{index}] = {element};"));
            }
            _ => {
                let mut args: Vec<String> = def.args.iter().map(|&arg| self.name(arg)).collect();
                (self.dialect.override_expression)(def, &self.code.values, &mut args)
                    .unwrap_or_else(|| expression::expression(def, &self.code.values, &args))
            }
        };
        let name = self.name(value);
        self.text.line(format_args!("const {} {name} = {right};", def.ty));
    }

    /// Declares a variable for each of `values` that was not coalesced with another value.
    fn declare(&mut self, values: &[Value]) {
        for &value in values {
            if !self.coalesced.contains_key(&value) {
                let name = self.name(value);
                self.text.line(format_args!("{};", declaration(self.ty(value), &name)));
            }
        }
    }

    /// Prints a parallel assignment, in which a source may also be a target.
    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let named = |(&to, &from)| (self.ty(to), self.name(to), self.name(from));
        let mut moves: Vec<_> = targets.iter().zip(sources).map(named).collect();
        moves.retain(|(_, to, from)| to != from);
        let written: FxHashSet<String> = moves.iter().map(|(_, to, _)| to.clone()).collect();
        for (ty, _, from) in moves.iter_mut().filter(|(_, _, from)| written.contains(from)) {
            let saved = self.temporary("old");
            self.text.line(format_args!("{};", declaration(*ty, &saved)));
            self.text.line(assignment(*ty, &saved, from));
            *from = saved;
        }
        moves.iter().for_each(|(ty, to, from)| self.text.line(assignment(*ty, to, from)));
    }

    fn temporary(&mut self, stem: &str) -> String {
        self.temporaries += 1;
        format!("{stem}{}", self.temporaries - 1)
    }

    fn if_else(&mut self, if_else: &If) {
        self.declare(&if_else.results);
        let test = self.name(if_else.test);
        self.text.open(format_args!("if ({test}) {{"));
        for (which, branch) in if_else.branches.iter().enumerate() {
            if which == 1 {
                self.text.reopen("} else {");
            }
            self.stmts(&branch.stmts);
            self.assign(&if_else.results, &branch.yields);
        }
        self.text.close("}");
    }

    fn while_loop(&mut self, while_loop: &While) {
        let [test, step] = &while_loop.regions;
        self.declare(&while_loop.results);
        self.assign(&while_loop.results, &while_loop.init);
        for (k, &state) in while_loop.results.iter().enumerate() {
            let name = self.name(state);
            self.bind(test.params[k], name.clone());
            self.bind(step.params[k], name);
        }
        self.text.open("for (;;) {");
        self.stmts(&test.stmts);
        let holds = self.name(test.yields[0]);
        self.text.line(format_args!("if (!{holds}) break;"));
        self.poll(while_loop);
        self.stmts(&step.stmts);
        self.assign(&while_loop.results, &step.yields);
        self.text.close("}");
    }

    /// Prints the poll that breaks out of an unbounded loop once a check has failed or the call is
    /// cancelled.
    pub fn poll(&mut self, while_loop: &While) {
        if self.polls && !while_loop.is_bounded {
            self.text.line(format_args!("if (must_stop({}, &spins)) break;", names::FAILURE));
        }
    }

    fn vector(&mut self, vector: &Vector) {
        let (ty, count) = (self.ty(vector.lanes[0]), vector.lanes.len());
        let name = self.temporary("lanes");
        let address = self.shifted(vector.array, vector.base, vector.delta);
        let form = match vector.aligned {
            true if count * self.code.values[vector.lanes[0]].ty.bytes()
                > crate::tile::VECTOR_BYTES =>
            {
                "run"
            }
            true => "aligned",
            false => "vector",
        };
        if vector.stores {
            let lanes = self.names(&vector.lanes);
            self.text.line(format_args!("const {ty} {name}[{count}] = {{{lanes}}};"));
            self.text.line(format_args!("store_{form}({address}, {name});"));
        } else {
            self.text.line(format_args!("{ty} {name}[{count}];"));
            self.text.line(format_args!("load_{form}({name}, {address});"));
            for (k, &lane) in vector.lanes.iter().enumerate() {
                self.bind(lane, format!("{name}[{k}]"));
            }
        }
    }
}

fn declaration(ty: Type, name: &str) -> String {
    ty.as_local()
        .map_or_else(|| format!("{ty} {name}"), |(element, len)| format!("{element} {name}[{len}]"))
}

fn assignment(ty: Type, to: &str, from: &str) -> String {
    if ty.as_local().is_some() {
        format!("copy_local({to}, {from});")
    } else {
        format!("{to} = {from};")
    }
}

/// The expression that says whether the struct `a` comes before `b`, by `field0` and then by each
/// further one of this many fields.
pub fn lexicographic_less(fields: usize) -> String {
    let less = |k: usize| format!("(a.field{k} < b.field{k})");
    let decide = |rest, k| format!("({} | ((a.field{k} == b.field{k}) & {rest}))", less(k));
    (0..fields - 1).rev().fold(less(fields - 1), decide)
}
