//! This module prints scalar code as text.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::text::{Text, commas};
use crate::{Code, Def, Fault, Loop, Op, Region, Sink, Stmt, Value};

/// Numbers values in the order in which they are first printed, so that the text does not depend on
/// the dead values in the arena.
#[derive(Debug, Default)]
pub struct Numbering(FxHashMap<Value, usize>);

impl Numbering {
    /// The name of a value.
    pub fn name(&mut self, value: Value) -> String {
        let next = self.0.len();
        format!("v{}", self.0.entry(value).or_insert(next))
    }
}

struct Printer<'a> {
    code: &'a Code,
    text: &'a mut Text,
    numbering: Numbering,
}

/// Prints scalar code as a block under `title`.
pub fn code(text: &mut Text, title: &str, code: &Code) {
    Printer { code, text, numbering: Numbering::default() }.block(title, &code.body);
}

/// Prints only the statements of scalar code.
pub fn statements(text: &mut Text, code: &Code) {
    Printer { code, text, numbering: Numbering::default() }.contents(&code.body);
}

impl Printer<'_> {
    fn name(&mut self, value: Value) -> String {
        let def = &self.code.values[value];
        match def.op {
            Op::Const(bits) => def.ty.show(bits).to_string(),
            Op::Size(size) => size.to_string(),
            _ => self.numbering.name(value),
        }
    }

    fn names(&mut self, values: &[Value]) -> String {
        commas(values.iter().map(|&value| self.name(value)))
    }

    /// The left side of a statement that defines `values`.
    fn binding(&mut self, values: &[Value]) -> String {
        let typed = values.iter().map(|&v| format!("{}: {}", self.name(v), self.code.values[v].ty));
        if values.is_empty() { String::new() } else { commas(typed) + " = " }
    }

    fn expression(&mut self, def: &Def) -> String {
        let args: Vec<String> = def.args.iter().map(|&arg| self.name(arg)).collect();
        let function = match def.op {
            Op::Binary(op) => return infix_or_call(op.name(), &args[0], &args[1]),
            Op::Cast => return format!("{} as {}", args[0], def.ty),
            Op::Read(array) => return format!("{array}[{}]", commas(args)),
            Op::Unary(op) => op.name(),
            Op::MulAdd => "mul_add",
            Op::Select => "select",
            Op::Bitcast => "bitcast",
            Op::Foreign(..) => "foreign",
            Op::Native(..) => "native",
            Op::Shuffle => "shuffle",
            Op::Pack => "local",
            Op::Extract => "extract",
            Op::Insert => "insert",
            Op::Fail(check) => match check.fault {
                Fault::Index { .. } | Fault::Position(_) | Fault::Coordinate(_) => {
                    "fail_out_of_bounds"
                }
                Fault::DivideByZero(_) => "fail_divide_by_zero",
                Fault::Rule(..) | Fault::Arithmetic(_) | Fault::Other(..) => "fail",
                Fault::Assertion(_) => "fail_assertion",
                Fault::Sample(_) => "sample",
            },
            Op::Bound | Op::Const(_) | Op::Size(_) | Op::Inverse(_) => "misplaced",
        };
        format!("{function}({})", commas(args))
    }

    fn block(&mut self, title: &str, region: &Region) {
        let params = self.names(&region.params);
        self.text.open(format_args!("{title} |{params}| {{"));
        self.contents(region);
        self.text.close("}");
    }

    fn contents(&mut self, region: &Region) {
        region.stmts.iter().for_each(|stmt| self.stmt(stmt));
        if !region.yields.is_empty() {
            let yields = self.names(&region.yields);
            self.text.line(format_args!("yield {yields}"));
        }
    }

    /// Ends one block of a statement, and prints the next.
    fn next_block(&mut self, title: &str, region: &Region) {
        let params = self.names(&region.params);
        self.text.reopen(format_args!("}} {title} |{params}| {{"));
        self.contents(region);
    }

    fn nest(&mut self, left: &str, nest: &Loop) {
        let (axes, extents) = (self.names(&nest.body.params), self.names(&nest.extents));
        let verb = match &nest.sink {
            Sink::Fold if nest.results.is_empty() => "for".to_string(),
            Sink::Fold => "fold".to_string(),
            Sink::Segment(_) => "fold a segment of".to_string(),
            Sink::Scan { .. } => "scan".to_string(),
            Sink::Sort { radix_key: Some(_), .. } => "radix sort".to_string(),
            Sink::Sort { window: None, .. } => "sort".to_string(),
            Sink::Sort { window: Some([first, count]), .. } => {
                format!("select {} from rank {} of", self.names(&[*count]), self.names(&[*first]))
            }
            Sink::Scatter(targets) => format!("scatter to {} from", commas(targets)),
        };
        self.text.open(format_args!("{left}{verb} [{axes}] in [{extents}] {{"));
        self.contents(&nest.body);
        if !nest.operator.yields.is_empty() {
            self.next_block("by", &nest.operator);
        }
        match &nest.sink {
            Sink::Scan { sweep: own, .. } | Sink::Sort { finish: own, .. } => {
                self.next_block("then", own)
            }
            Sink::Segment(offsets) => self.next_block("between", offsets),
            Sink::Fold | Sink::Scatter(_) => {}
        }
        self.text.close("}");
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let left = self.binding(stmt.results());
        match stmt {
            Stmt::Let(value) => {
                let right = self.expression(&self.code.values[*value]);
                self.text.line(format_args!("{left}{right}"));
            }
            Stmt::If(choice) => {
                let test = self.name(choice.test);
                self.text.open(format_args!("{left}if {test} {{"));
                self.contents(&choice.branches[0]);
                self.text.reopen("} else {");
                self.contents(&choice.branches[1]);
                self.text.close("}");
            }
            Stmt::While(repeat) => {
                let [test, step] = &repeat.regions;
                let (state, init) = (self.names(&test.params), self.names(&repeat.init));
                self.text.open(format_args!("{left}from {init} while |{state}| {{"));
                self.contents(test);
                self.next_block("do", step);
                self.text.close("}");
            }
            Stmt::Loop(nest) => self.nest(&left, nest),
            Stmt::Store(store) => {
                let (index, value) = (self.names(&store.index), self.name(store.value));
                self.text.line(format_args!("{}[{index}] <- {value}", store.array));
            }
            Stmt::Barrier(level) => self.text.line(format_args!("barrier {level:?}")),
            Stmt::Prefetch(array, offset) => {
                let offset = self.name(*offset);
                self.text.line(format_args!("prefetch {array}[{offset}]"));
            }
            Stmt::Vector(vector) => {
                let (base, lanes) = (self.name(vector.base), self.names(&vector.lanes));
                let place = format!("{}[{base} + {}..]", vector.array, vector.delta);
                self.text.line(match vector.stores {
                    true => format!("{place} <- {lanes}"),
                    false => format!("{left}{place}"),
                });
            }
        }
    }
}

pub(super) fn infix_or_call(name: &str, a: impl fmt::Display, b: impl fmt::Display) -> String {
    if name.starts_with(char::is_alphabetic) {
        format!("{name}({a}, {b})")
    } else {
        format!("{a} {name} {b}")
    }
}
