//! Extracts the constants from a program, and puts them back as literals or as inputs.
//!
//! A constant is identified by its position in a fixed traversal, so programs with equal structures
//! number their constants alike.

use std::sync::Arc;

use accel_ir::error::Site;
use accel_ir::{
    ArrayId, ArrayType, Code, Def, HostStmt, Id, Instr, Op, Port, Program, Signature, SizeDef,
    SizeOp, Stmt, Type, Value,
};

use crate::array::{Column, Host, RawArray};

/// A scalar constant, or a constant size as an `i64`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Constant {
    ty: Type,
    bits: u64,
}

/// For each constant of a structure, the bits that are compiled in, or `None` if it is promoted.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Pattern(Arc<[Option<u64>]>);

impl Pattern {
    /// The pattern that promotes nothing.
    pub fn exact(constants: &[Constant]) -> Pattern {
        Pattern(constants.iter().map(|constant| Some(constant.bits)).collect())
    }

    /// Whether a routine that was planned with this pattern can run a program with these constants.
    pub fn admits(&self, constants: &[Constant]) -> bool {
        self.0.iter().zip(constants).all(|(own, other)| own.is_none_or(|bits| bits == other.bits))
    }

    /// The pattern with the fewest promotions that admits everything that either pattern admits.
    pub fn join(&self, other: &Pattern) -> Pattern {
        Pattern(self.0.iter().zip(&*other.0).map(|(a, b)| a.filter(|_| a == b)).collect())
    }

    /// The number of promoted constants.
    pub fn promoted(&self) -> usize {
        self.0.iter().filter(|bits| bits.is_none()).count()
    }

    /// The values for the inputs that [`restore`] adds. They are on the host, so launches pass them
    /// by value.
    pub fn arguments(&self, constants: &[Constant]) -> Vec<Arc<RawArray>> {
        let promoted = self.0.iter().zip(constants).filter(|(bits, _)| bits.is_none());
        promoted.map(|(_, constant)| Arc::new(constant.scalar())).collect()
    }
}

impl Constant {
    fn scalar(self) -> RawArray {
        let mut host = Host::with_capacity(self.ty, 1);
        host.push(self.bits.into());
        RawArray { shape: [][..].into(), columns: [Column::from(host)].into_iter().collect() }
    }
}

/// Returns the constants of `program`, and leaves zeros in their places.
pub(super) fn take(program: &mut Program) -> Vec<Constant> {
    let mut constants = Vec::new();
    each_holder(&mut program.body, false, &mut |holder| match holder {
        ConstantHolder::Size { def, .. } => {
            if let SizeDef::Const(value) = def {
                constants.push(Constant { ty: Type::I64, bits: std::mem::take(value) as u64 });
            }
        }
        ConstantHolder::Code(code) => {
            for def in code.values.items_mut() {
                let ty = def.ty;
                constants.extend(bits_of(def).map(|at| Constant { ty, bits: std::mem::take(at) }));
            }
        }
    });
    constants
}

/// Rebuilds a program with the literals of `pattern`, and a new input for each promoted constant.
pub(super) fn restore(structure: &Program, pattern: &Pattern) -> Program {
    let Program { mut signature, mut body } = structure.clone();
    let mut literals = pattern.0.iter().copied();
    let mut prelude = Vec::new();
    each_holder(&mut body, false, &mut |holder| match holder {
        ConstantHolder::Size { def: def @ SizeDef::Const(_), is_nested } => {
            *def = match literals.next().flatten() {
                Some(bits) => SizeDef::Const(bits as i64),
                None if !is_nested => SizeDef::Read(new_input(&mut signature, Type::I64)),
                // Reading a size waits for pending checks, so the read goes before all work. The
                // block defines a copy of the size, since the block's checks prove nothing about a
                // size that is defined outside it.
                None => {
                    let read = SizeDef::Read(new_input(&mut signature, Type::I64));
                    let size = signature.new_size();
                    prelude.push(Instr::Host(HostStmt::Size(size, read)));
                    SizeDef::Binary(SizeOp::Max, size, size, Site::here("a constant size"))
                }
            };
        }
        ConstantHolder::Size { .. } => {}
        ConstantHolder::Code(code) => {
            let mut reads = Vec::new();
            for (at, def) in code.values.items_mut().iter_mut().enumerate() {
                let Some(place) = bits_of(def) else { continue };
                match literals.next().flatten() {
                    Some(bits) => *place = bits,
                    None => {
                        def.op = Op::Read(new_input(&mut signature, def.ty));
                        reads.push(Stmt::Let(Value::new(at)));
                    }
                }
            }
            // A constant is visible in every region, so its read goes at the start of the
            // outermost.
            code.body.stmts.splice(..0, reads);
        }
    });
    prelude.append(&mut body);
    Program { signature, body: prelude }
}

fn new_input(signature: &mut Signature, ty: Type) -> ArrayId {
    let array = signature.arrays.push(ArrayType { ty, shape: Vec::new() });
    signature.inputs.push(Port { shape: Vec::new(), columns: vec![array] });
    array
}

/// The bits of a constant that can be promoted. A `Local` cannot be, since no column holds one.
fn bits_of(def: &mut Def) -> Option<&mut u64> {
    match &mut def.op {
        Op::Const(bits) if def.ty.as_local().is_none() => Some(bits),
        _ => None,
    }
}

/// A part of a program that may contain constants.
enum ConstantHolder<'a> {
    Size { def: &'a mut SizeDef, is_nested: bool },
    Code(&'a mut Code),
}

fn each_holder(body: &mut [Instr], is_nested: bool, visit: &mut impl FnMut(ConstantHolder<'_>)) {
    for instr in body {
        match instr {
            Instr::Host(HostStmt::Size(_, def)) => visit(ConstantHolder::Size { def, is_nested }),
            Instr::Work(op) => op.codes_mut().for_each(|code| visit(ConstantHolder::Code(code))),
            Instr::Control(control) => {
                for block in &mut control.blocks {
                    each_holder(&mut block.body, true, visit);
                }
            }
            _ => {}
        }
    }
}
