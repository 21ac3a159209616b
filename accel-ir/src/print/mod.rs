//! This module prints programs and plans for people to read. The text is never parsed.

mod code;

use std::fmt;

use self::code::infix_or_call;
pub use self::code::{Numbering, code, statements};
use super::{
    ArrayOp, Control, Flow, HostStmt, Instr, Kind, Port, Program, Rule, Signature, SizeDef,
};
use crate::text::{Text, commas};

/// Work that can be printed.
pub trait Show {
    /// Appends the lines that describe this work to `text`.
    fn show(&self, text: &mut Text, signature: &Signature);
}

impl<W: Show> fmt::Display for Program<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut text, signature) = (Text::default(), &self.signature);
        ports(&mut text, "input", &signature.inputs, signature);
        for (size, capacity) in &signature.capacities {
            text.line(format_args!("{size} = the device's {capacity:?}"));
        }
        self.body.iter().for_each(|step| instr(&mut text, step, signature));
        ports(&mut text, "output", &signature.outputs, signature);
        f.write_str(&text.finish())
    }
}

fn ports(text: &mut Text, title: &str, ports: &[Port], signature: &Signature) {
    for port in ports {
        let columns = port.columns.iter().map(|&id| format!("{id}: {}", signature.arrays[id].ty));
        text.line(format_args!("{title} [{}] {}", commas(&port.shape), commas(columns)));
    }
}

fn instr<W: Show>(text: &mut Text, step: &Instr<W>, signature: &Signature) {
    match step {
        Instr::Host(stmt) => text.line(stmt),
        Instr::Work(work) => work.show(text, signature),
        Instr::Sort(sort) => {
            let (results, sources) = (commas(&sort.results), commas(&sort.sources));
            let hash = sort.hashed.map(|bytes| format!("{bytes} bytes of a hash of "));
            let key = hash.unwrap_or_default() + &commas(&sort.sources[..sort.keys]);
            text.line(format_args!("{results} = sort {sources} by {key} // {}", sort.site));
        }
        Instr::Trim(trim) => {
            let (Port { shape, columns }, sources) = (&trim.result, commas(&trim.sources));
            let left = format!("[{}] {}", commas(shape), commas(columns));
            text.line(format_args!("{left} = first {}[] of {sources}", trim.count));
        }
        Instr::Control(flow) => control(text, flow, signature),
        Instr::Hoisted(inner) => {
            text.open("hoisted {");
            instr(text, inner, signature);
            text.close("}");
        }
        Instr::Free(array) => text.line(format_args!("free {array}")),
        Instr::Move(array) => text.line(format_args!("move {array}")),
    }
}

fn control<W: Show>(text: &mut Text, control: &Control<W>, signature: &Signature) {
    let (first, second) = match &control.flow {
        Flow::Foreign(native) => (format!("{native}, or else"), ""),
        Flow::If(test) => (format!("if {test}[]"), "else"),
        Flow::Versions(product) => {
            (format!("if [{}] suits a library", commas(&product.space)), "else")
        }
        Flow::Guard(size) => (format!("if {size} > 0"), "else"),
        Flow::Stack(stack) => (format!("for each of {} slices", stack.count), ""),
        Flow::Derivative(kind) => (format!("{kind:?} derivative of"), "and in reverse"),
        Flow::While => ("while".to_string(), "do"),
        Flow::For(count) => (format!("{count} times"), ""),
    };
    ports(text, "start", &control.init, signature);
    text.open(format_args!("{first} {{ // {}", control.site));
    if control.fused.is_some() {
        text.line("// runs many iterations in each launch, if its state can stay on chip");
    }
    for (which, block) in control.blocks.iter().enumerate() {
        if which > 0 {
            text.reopen(format_args!("}} {second} {{"));
        }
        ports(text, "take", &block.params, signature);
        block.body.iter().for_each(|step| instr(text, step, signature));
        ports(text, "yield", &block.yields, signature);
    }
    text.close("}");
    ports(text, "result", &control.results, signature);
}

impl Show for ArrayOp {
    fn show(&self, text: &mut Text, _: &Signature) {
        let (space, rows) = (commas(&self.space), commas(self.rows()));
        let what = match &self.kind {
            Kind::Generate { barrier: false } => format!("generate [{space}]"),
            Kind::Generate { barrier: true } => format!("compute [{space}]"),
            Kind::Fold(_) => format!("fold [{space}] to [{rows}]"),
            Kind::Scan(scan) if scan.reversed => format!("scan [{space}] backwards"),
            Kind::Scan(_) => format!("scan [{space}] in rows [{rows}]"),
            Kind::Sort(sort) => format!("sort [{space}] to [{}]", commas(&sort.shape)),
            Kind::Scatter(scatter) => {
                let (shape, defaults) = (commas(&scatter.shape), commas(&scatter.defaults));
                format!("scatter [{space}] to [{shape}] {defaults}")
            }
        };
        code(text, &format!("{} = {what}", commas(&self.results)), &self.element);
        for (position, function) in self.kind.codes().into_iter().enumerate() {
            let title = match function.body.params.len() {
                _ if matches!(self.kind, Kind::Sort(_)) => "then",
                _ if position == 0 => "by",
                0 => "from",
                _ => "between",
            };
            code(text, title, function);
        }
    }
}

impl fmt::Display for HostStmt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostStmt::Size(id, SizeDef::Const(value)) => write!(f, "{id} = {value}"),
            HostStmt::Size(id, SizeDef::Read(array)) => write!(f, "{id} = {array}[]"),
            HostStmt::Size(id, SizeDef::Binary(op, a, b, _)) => {
                write!(f, "{id} = {}", infix_or_call(op.name(), a, b))
            }
            HostStmt::Require(requirement) => {
                let sizes = &requirement.operands;
                let split = |at| (commas(&sizes[..at]), commas(&sizes[at..]));
                match requirement.rule {
                    Rule::Product => {
                        let (a, b) = split(sizes.len() / 2);
                        write!(f, "check [{a}] multiplies [{b}]")
                    }
                    Rule::Broadcasts { rank } => {
                        let (a, b) = split(rank);
                        write!(f, "check [{a}] broadcasts to [{b}]")
                    }
                    Rule::Shape => write!(f, "check [{}] is a shape", commas(sizes)),
                    Rule::EqualShapes => {
                        let (a, b) = split(sizes.len() / 2);
                        write!(f, "check [{a}] == [{b}]")
                    }
                    Rule::EqualBeside(axis) => {
                        let (a, b) = split(sizes.len() / 2);
                        write!(f, "check [{a}] == [{b}] outside axis {axis}")
                    }
                    Rule::EqualSlices => write!(f, "check {} == {}", sizes[0], sizes[1]),
                    Rule::Stacks => {
                        let (a, b) = sizes.split_at(sizes.len() / 2);
                        write!(f, "check [{}] stacks with [{}]", commas(&a[1..]), commas(&b[1..]))
                    }
                    Rule::AtLeast(least, _) => write!(f, "check {} >= {least}", sizes[0]),
                    Rule::EqualCounts { rank } => {
                        let (a, b) = split(rank);
                        write!(f, "check [{a}] holds as many as [{b}]")
                    }
                    Rule::Range => write!(f, "check {}..{} fits {}", sizes[0], sizes[1], sizes[2]),
                    Rule::Index => write!(f, "check {} is in 0..{}", sizes[0], sizes[1]),
                    Rule::NonEmpty { kept, .. } => {
                        write!(f, "check [{}] is not empty", split(kept).1)
                    }
                }
            }
        }
    }
}
