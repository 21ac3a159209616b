//! This module recognises a scan that counts the points at which a flag is true, as the scan of a
//! filter does. A back end can run such a scan as stream compaction.

use accel_ir::{Binary, Code, Loop, Op, Sink, Stmt, Type, Value};

use super::fieldwise;

/// Describes how the sweep of a counting scan uses the count.
#[derive(Debug, Clone, PartialEq)]
pub struct Counting {
    /// The type of each value that a point carries to the sweep, or `None` for the flag itself.
    pub carried: Vec<Option<Type>>,
    /// Whether the sweep has no effect where the flag is false, whatever its other parameters hold.
    pub ignores_unflagged: bool,
    /// As `ignores_unflagged`, but assuming that the other parameters hold their true values. The
    /// sweep may then also read arrays.
    pub is_guarded: bool,
    /// Whether the sweep uses the index of its point.
    pub uses_index: bool,
}

impl Counting {
    pub(crate) fn of(code: &Code, nest: &Loop) -> Option<Counting> {
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        (fieldwise(&nest.operator, &code.values)? == [Binary::Add]).then_some(())?;
        let (&element, carried) = nest.body.yields.split_first()?;
        let element = &code.values[element];
        ((element.op, element.ty) == (Op::Cast, Type::I64)).then_some(())?;
        let flag = Some(element.args[0]).filter(|&flag| code.values[flag].ty == Type::Bool)?;

        let (index, rest) = sweep.params.split_at(nest.extents.len());
        let is_flag =
            |test: Value| rest[2..].iter().zip(carried).any(|pair| pair == (&test, &flag));
        let is_harmless = |stmt: &Stmt| match stmt {
            Stmt::If(choice) => is_flag(choice.test) && choice.branches[1].stmts.is_empty(),
            Stmt::Let(value) => match code.values[*value].op {
                Op::Binary(op) => !matches!(op, Binary::Div | Binary::Rem),
                op => matches!(op, Op::Cast | Op::Select | Op::Unary(_)),
            },
            _ => false,
        };
        let is_read = |stmt: &Stmt| matches!(stmt, Stmt::Let(value) if matches!(code.values[*value].op, Op::Read(_)));
        let ignores_unflagged = sweep.stmts.iter().all(is_harmless);
        let is_guarded = sweep.stmts.iter().all(|stmt| is_harmless(stmt) || is_read(stmt));
        let mut uses_index = false;
        sweep.each_use(&code.values, &mut |value| uses_index |= index.contains(&value));
        let carried = carried.iter().map(|&value| (value != flag).then(|| code.values[value].ty));
        Some(Counting { carried: carried.collect(), ignores_unflagged, is_guarded, uses_index })
    }
}
