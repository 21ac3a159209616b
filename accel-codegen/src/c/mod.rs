//! Prints tiled scalar code as C, with Rust's meaning. It makes no choices, and prints no loops:
//! a back end's skeleton wraps the statements that it prints.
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
//! | `f16`, `bf16`; `T_from_bits`, `T_to_bits`, `T_to_f32`, `f32_to_T` | The halves |
//! | `c32`, `c64`; `T_from_parts`; `c32_from_bits`, `c32_to_bits` | Structs of `re` and `im` |
//! | `low_half(x)` | `(u16)x`, for any integer |
//! | `mul_hi_i64`, `mul_hi_u64`, `mul_hi_u32` | The high half of a product |
//! | `load(p)`, `store(p, x)` | One element |
//! | `load_scalar(p, x)` | `*p`, or `x` if `p` is null |
//! | `load_aligned(lanes, p)`, `store_aligned(p, lanes)` | An array, at an aligned address |
//! | `load_vector(lanes, p)`, `store_vector(p, lanes)` | The same at any address |
//! | `clamp_index`, `mirror_index`, `wrap_index` | The boundaries of stencils |
//! | `clamp_narrow_index` | The first of those for `i32`, if positions have 32 bits |
//! | `copy_lanes(to, from)` | Copies an array |
//! | `must_stop(failure, &spins)` | Counts a round, and now and then looks for a failed check or a cancelled call |
//! | `fail(failure, check, operands...)` | Reports a failed check |
//! | `Failure` | The type of `failure`, if the [`Dialect`] outlines effects |
//! | `OUTLINED` | Stands before a function that must not be inlined |
//!
//! Nothing that a user wrote reaches the text but numbers and [snippets](accel_ir::Snippet), so
//! equal passes print equally wherever they stand in a program.

mod address;
mod calls;
mod checks;
mod expression;
mod literal;
pub mod outline;

use accel_ir::print::Numbering;
use accel_ir::text::{Text, commas};
use accel_ir::{ArrayId, Check, Code, Def, If, Op, Stmt, Type, Value, Values, Vector, While};
use accel_opt::kernel::Kernel;
use rustc_hash::{FxHashMap, FxHashSet};

/// The names of a kernel's arguments, by their position in the pass.
pub mod names {
    /// A column that is read.
    pub fn input(position: usize) -> String {
        format!("in{position}")
    }

    /// The element of a scalar input, for when its pointer is null.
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

    /// Names the launch, and the pass's first check within the plan.
    pub const FIRST_CHECK: &str = "first_check";
}

/// How a back end wants its scalar code spelled.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// Statements that [cost](outline::cost) more than this together are outlined.
    pub inline_limit: usize,
    /// Whether outlined functions may read columns, report failures and poll for them.
    pub outlines_effects: bool,
    /// A function that stands around the test of each report, so that a failure can be noted without
    /// a branch.
    pub failure_test: Option<&'static str>,
    /// Gives the whole text of a pure operation, or else may rewrite the text of its arguments.
    pub respell: fn(&Def, &Values, &mut [String]) -> Option<String>,
}

/// What a [`Printer`] has printed.
#[derive(Debug)]
pub struct Printed {
    /// The outlined functions, which must stand before the kernel.
    pub functions: String,
    /// The statements of the kernel.
    pub body: String,
    /// The sizes and inverses that they name.
    pub sizes: Vec<(Op, Type)>,
    /// Whether some were too many to inline.
    pub is_long: bool,
}

/// Prints the statements of one pass.
#[derive(Debug)]
pub struct Printer<'a> {
    /// The text so far, which the skeleton adds to.
    pub text: Text,
    /// How the back end wants it spelled.
    pub dialect: Dialect,
    /// A statement that leaves the kernel. With one, a check that fails ends there, so what it guards
    /// takes no second branch.
    pub exit: Option<&'static str>,
    /// What the names of outlined functions start with.
    pub function_stem: String,
    /// Whether any statements have been past the dialect's limit.
    is_long: bool,
    /// Whether the statements being printed are, if any are being printed.
    outlines: Option<bool>,
    functions: outline::Functions,
    /// How often the text names each value. It is counted when it is first needed.
    uses: FxHashMap<Value, usize>,
    code: &'a Code,
    /// The name of each column, and of its by-value twin if it has one.
    arrays: FxHashMap<ArrayId, (String, Option<String>)>,
    checks: FxHashMap<Check, usize>,
    sizes: Vec<(Op, Type)>,
    numbering: Numbering,
    aliases: FxHashMap<Value, String>,
    /// For each `Local` that lives in the variable of another, that other.
    homes: FxHashMap<Value, Value>,
    /// The values that need no variable.
    offsets: FxHashSet<Value>,
    /// Whether loops must watch for a failed check.
    polls: bool,
    temporaries: usize,
}

impl<'a> Printer<'a> {
    /// A printer for `code`, the tiled form of `kernel`.
    pub fn new(kernel: &Kernel, code: &'a Code, dialect: Dialect, is_cancellable: bool) -> Self {
        let mut text = Text::indented();
        let mut polls = false;
        code.body.each_stmt(&mut |stmt, _| {
            polls |= matches!(stmt, Stmt::While(repeat) if !repeat.is_bounded);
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
            is_long: false,
            outlines: None,
            functions: outline::Functions::default(),
            uses: FxHashMap::default(),
            code,
            arrays: reads.chain(writes).collect(),
            checks: kernel.checks.iter().copied().zip(0..).collect(),
            sizes: Vec::new(),
            numbering: Numbering::default(),
            aliases: FxHashMap::default(),
            homes: accel_opt::kernel::homes(code),
            offsets: address::only_offsets(code),
            polls,
            temporaries: 0,
        }
    }

    /// All that was printed.
    pub fn finish(self) -> Printed {
        let Printer { text, functions, sizes, is_long, .. } = self;
        Printed { functions: functions.text, body: text.finish(), sizes, is_long }
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> Type {
        self.code.values[value].ty
    }

    /// Prints `value` as `expression` from now on. Skeletons bind parameters and results this way.
    pub fn bind(&mut self, value: Value, expression: impl Into<String>) {
        self.aliases.insert(value, expression.into());
    }

    /// Undoes that, so that what defines `value` can be printed once more.
    pub fn unbind(&mut self, value: Value) {
        self.aliases.remove(&value);
    }

    /// A primary expression for a constant.
    pub fn literal(ty: Type, bits: u64) -> String {
        literal::literal(ty, bits)
    }

    /// A primary expression for a value.
    pub fn name(&mut self, value: Value) -> String {
        let value = self.homes.get(&value).copied().unwrap_or(value);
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

    /// Prints statements that hold no loop.
    pub fn stmts(&mut self, stmts: &[Stmt]) {
        let outer = self.outlines;
        let outlines = outer
            .unwrap_or_else(|| outline::cost(stmts, &self.code.values) > self.dialect.inline_limit);
        (self.outlines, self.is_long) = (Some(outlines), self.is_long || outlines);
        // `Local`s share their variables by the order of the statements.
        let reordered = (outlines && self.homes.is_empty()).then(|| self.reads_just_in_time(stmts));
        let stmts = reordered.as_deref().unwrap_or(stmts);
        let calls = if outlines { self.calls(stmts) } else { FxHashMap::default() };
        let (mut unreported, mut printed) = (Vec::new(), 0);
        for (at, stmt) in stmts.iter().enumerate() {
            match stmt {
                _ if at < printed => {}
                _ if let Some(call) = calls.get(&at) => {
                    self.call(call);
                    printed = at + call.stmts.len();
                }
                Stmt::Let(value) if self.offsets.contains(value) => {}
                Stmt::Let(value) => self.definition(*value),
                Stmt::If(check)
                    if let Some(exit) = self.exit
                        && self.is_check(check) =>
                {
                    self.or_exit(check, exit);
                }
                Stmt::If(check) if self.is_check(check) => {
                    self.passed(check);
                    unreported.push(&**check);
                    let mut rest = stmts[at + 1..].iter().filter(|stmt| !self.is_quiet(stmt));
                    // The next check may be in a call, which reports by itself.
                    if outlines
                        || !matches!(rest.next(), Some(Stmt::If(next)) if self.is_check(next))
                    {
                        self.report(&std::mem::take(&mut unreported));
                    }
                }
                Stmt::If(choice) => self.choice(choice),
                Stmt::While(repeat) => self.repeat(repeat),
                Stmt::Store(store) => {
                    let address = self.address(store.array, store.index.first().copied());
                    let value = self.name(store.value);
                    self.text.line(format_args!("store({address}, {value});"));
                }
                Stmt::Vector(vector) => self.vector(vector),
                Stmt::Loop(_) => unreachable!("skeletons print loops"),
            }
        }
        self.outlines = outer;
    }

    fn definition(&mut self, value: Value) {
        let def = &self.code.values[value];
        let right = match def.op {
            Op::Read(array) => match &self.arrays[&array] {
                (pointer, Some(twin)) => format!("load_scalar({pointer}, {twin})"),
                (_, None) => format!("load({})", self.address(array, def.args.first().copied())),
            },
            Op::Fail(_) => {
                self.failure(value);
                literal::literal(def.ty, 0)
            }
            Op::Pack => {
                let (name, lanes) = (self.name(value), self.names(&def.args));
                return self
                    .text
                    .line(format_args!("{} = {{{lanes}}};", declaration(def.ty, &name)));
            }
            Op::Native(snippet, _) => {
                // The snippet may end in a comment.
                format!("({})({}\n)({})", def.ty, snippet.callee, self.names(&def.args))
            }
            Op::Extract => format!("{}[{}]", self.name(def.args[0]), self.name(def.args[1])),
            Op::Insert => {
                self.declare(&[value]);
                self.assign(&[value], &def.args[..1]);
                let [local, index, lane] = [value, def.args[1], def.args[2]].map(|v| self.name(v));
                return self.text.line(format_args!("{local}[{index}] = {lane};"));
            }
            _ => {
                let mut args: Vec<String> = def.args.iter().map(|&arg| self.name(arg)).collect();
                (self.dialect.respell)(def, &self.code.values, &mut args)
                    .unwrap_or_else(|| expression::expression(def, &self.code.values, &args))
            }
        };
        let name = self.name(value);
        self.text.line(format_args!("const {} {name} = {right};", def.ty));
    }

    /// Declares variables for those of `values` that do not live in another's.
    fn declare(&mut self, values: &[Value]) {
        for &value in values {
            if !self.homes.contains_key(&value) {
                let name = self.name(value);
                self.text.line(format_args!("{};", declaration(self.ty(value), &name)));
            }
        }
    }

    /// Assigns all at once, so that a source may be another's target.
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

    fn choice(&mut self, choice: &If) {
        self.declare(&choice.results);
        let test = self.name(choice.test);
        self.text.open(format_args!("if ({test}) {{"));
        for (which, branch) in choice.branches.iter().enumerate() {
            if which == 1 {
                self.text.reopen("} else {");
            }
            self.stmts(&branch.stmts);
            self.assign(&choice.results, &branch.yields);
        }
        self.text.close("}");
    }

    fn repeat(&mut self, repeat: &While) {
        let [test, step] = &repeat.regions;
        self.declare(&repeat.results);
        self.assign(&repeat.results, &repeat.init);
        for (k, &state) in repeat.results.iter().enumerate() {
            let name = self.name(state);
            self.bind(test.params[k], name.clone());
            self.bind(step.params[k], name);
        }
        self.text.open("for (;;) {");
        self.stmts(&test.stmts);
        let holds = self.name(test.yields[0]);
        self.text.line(format_args!("if (!{holds}) break;"));
        self.poll(repeat);
        self.stmts(&step.stmts);
        self.assign(&repeat.results, &step.yields);
        self.text.close("}");
    }

    /// Prints what leaves a loop that could go on for ever, once its results are no longer wanted.
    pub fn poll(&mut self, repeat: &While) {
        if self.polls && !repeat.is_bounded {
            self.text.line(format_args!("if (must_stop({}, &spins)) break;", names::FAILURE));
        }
    }

    fn vector(&mut self, vector: &Vector) {
        let (ty, count) = (self.ty(vector.lanes[0]), vector.lanes.len());
        let name = self.temporary("lanes");
        let address = self.shifted(vector.array, vector.base, vector.delta);
        let form = if vector.aligned { "aligned" } else { "vector" };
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
        .map_or_else(|| format!("{ty} {name}"), |(lane, len)| format!("{lane} {name}[{len}]"))
}

fn assignment(ty: Type, to: &str, from: &str) -> String {
    if ty.as_local().is_some() {
        format!("copy_lanes({to}, {from});")
    } else {
        format!("{to} = {from};")
    }
}
