//! The verifier, which runs after every stage in debug builds. It checks that:
//!
//! - every value, size and array is defined once, and before each use;
//! - no value is used outside the region that defines it;
//! - operations have arguments and results of the right number and type;
//! - reads and stores have an index of the array's rank, or one offset after tiling;
//! - branches, operators and seeds agree with the values that they stand for.

use super::{
    ArrayId, ArrayOp, Code, Def, HostStmt, IdVec, Instr, Kind, Loop, Op, Program, Region,
    Signature, Sink, SizeId, Stmt, Type, Value,
};
use crate::error::{Result, internal};

/// What is wrong, if anything.
pub type Verdict = std::result::Result<(), String>;

/// Fails with the condition's own text unless it holds.
macro_rules! ensure {
    ($holds:expr, $about:expr) => {
        if !$holds {
            return Err(format!("`{}` does not hold for {:?}", stringify!($holds), $about));
        }
    };
}

/// In debug builds, turns what `verify` finds into an error that names the stage.
pub fn after(stage: &str, verify: impl FnOnce() -> Verdict) -> Result<()> {
    if cfg!(debug_assertions) {
        verify().map_err(|what| internal(format!("after {stage}, {what}")))?;
    }
    Ok(())
}

/// The sizes and arrays that are defined at some point of a program or a plan.
#[derive(Debug)]
pub struct Defined<'a> {
    signature: &'a Signature,
    sizes: IdVec<SizeId, bool>,
    arrays: IdVec<ArrayId, bool>,
}

impl<'a> Defined<'a> {
    /// What is defined on entry.
    pub fn new(signature: &'a Signature) -> Self {
        let mut defined = Defined {
            signature,
            sizes: IdVec::filled(signature.size_count, false),
            arrays: IdVec::filled(signature.arrays.len(), false),
        };
        for port in &signature.inputs {
            port.shape.iter().for_each(|&size| defined.sizes[size] = true);
            port.columns.iter().for_each(|&array| defined.arrays[array] = true);
        }
        defined
    }

    /// Checks that the sizes are defined.
    pub fn use_sizes(&self, sizes: &[SizeId]) -> Verdict {
        for &size in sizes {
            ensure!(self.sizes.get(size) == Some(&true), size);
        }
        Ok(())
    }

    /// Checks that the array is defined.
    pub fn use_array(&self, array: ArrayId) -> Verdict {
        ensure!(self.arrays.get(array) == Some(&true), array);
        Ok(())
    }

    /// Records a new array.
    pub fn define(&mut self, array: ArrayId) -> Verdict {
        ensure!(self.arrays.get(array) == Some(&false), array);
        self.arrays[array] = true;
        self.use_sizes(&self.signature.arrays[array].shape)
    }

    /// Records that an array is gone.
    pub fn free(&mut self, array: ArrayId) -> Verdict {
        self.use_array(array)?;
        self.arrays[array] = false;
        Ok(())
    }

    /// Checks and records a host statement.
    pub fn host(&mut self, stmt: &HostStmt) -> Verdict {
        self.use_sizes(&stmt.operands())?;
        if let Some(array) = stmt.array() {
            self.use_array(array)?;
            let read = &self.signature.arrays[array];
            ensure!(read.ty == Type::I64 && read.shape.is_empty(), array);
        }
        if let HostStmt::Size(size, _) = stmt {
            ensure!(self.sizes.get(*size) == Some(&false), size);
            self.sizes[*size] = true;
        }
        Ok(())
    }

    /// Checks scalar code that runs here.
    pub fn code(&self, code: &Code) -> Verdict {
        let mut verdict = Ok(());
        code.each_op(|op| match op {
            Op::Read(array) if verdict.is_ok() => verdict = self.use_array(array),
            Op::Size(size) if verdict.is_ok() => verdict = self.use_sizes(&[size]),
            _ => {}
        });
        verdict?;
        scalar_code(code, &|array| {
            let column = self.signature.arrays.get(array)?;
            Some((column.ty, vec![Type::I64; column.shape.len()]))
        })
    }

    /// Checks that the results are defined.
    pub fn outputs(&self) -> Verdict {
        self.signature.outputs.iter().try_for_each(|port| self.use_sizes(&port.shape))?;
        self.signature.output_columns().try_for_each(|array| self.use_array(array))
    }
}

/// Checks a program.
pub fn program(program: &Program) -> Verdict {
    let mut defined = Defined::new(&program.signature);
    for instr in &program.body {
        match instr {
            Instr::Host(stmt) => defined.host(stmt)?,
            Instr::Array(op) => {
                defined.use_sizes(&op.space)?;
                op.codes().try_for_each(|code| defined.code(code))?;
                op.results.iter().try_for_each(|&array| defined.define(array))?;
                array_op(op, &program.signature)?;
            }
        }
    }
    defined.outputs()
}

fn array_op(op: &ArrayOp, signature: &Signature) -> Verdict {
    let types: Vec<Type> = op.results.iter().map(|&array| signature.arrays[array].ty).collect();
    let maps = |code: &Code, from: &[Type]| {
        code.types(&code.body.params) == from && code.types(&code.body.yields) == types
    };
    ensure!(op.results.iter().all(|&array| signature.arrays[array].shape == op.shape()), op.site);
    ensure!(maps(&op.element, &vec![Type::I64; op.space.len()]), op.site);
    if let Kind::Fold(fold) = &op.kind {
        ensure!(maps(&fold.operator, &types.repeat(2)), op.site);
        ensure!(fold.seed.iter().all(|seed| maps(seed, &[])), op.site);
    }
    Ok(())
}

/// Gives the type of an array's elements, and the types of an index into it.
pub type Layout<'a> = dyn Fn(ArrayId) -> Option<(Type, Vec<Type>)> + 'a;

/// Checks scalar code on its own.
pub fn scalar_code(code: &Code, layout: &Layout<'_>) -> Verdict {
    let states = IdVec::filled(code.values.len(), State::Unseen);
    Checker { code, layout, states }.region(&code.body)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Visible,
    Gone,
}

struct Checker<'a> {
    code: &'a Code,
    layout: &'a Layout<'a>,
    states: IdVec<Value, State>,
}

impl Checker<'_> {
    fn uses(&self, values: &[Value]) -> Verdict {
        for &value in values {
            ensure!(self.code.values.get(value).is_some(), value);
            let visible = self.states[value] == State::Visible;
            ensure!(visible || self.code.values[value].op.floats(), value);
        }
        Ok(())
    }

    fn defines(&mut self, values: &[Value]) -> Verdict {
        for &value in values {
            ensure!(self.states.get(value) == Some(&State::Unseen), value);
            self.states[value] = State::Visible;
        }
        Ok(())
    }

    fn region(&mut self, region: &Region) -> Verdict {
        self.defines(&region.params)?;
        for stmt in &region.stmts {
            self.uses(&stmt.operands(&self.code.values))?;
            stmt.regions().into_iter().try_for_each(|inner| self.region(inner))?;
            self.defines(stmt.results())?;
            self.stmt(stmt)?;
        }
        self.uses(&region.yields)?;
        for &value in region.params.iter().chain(region.stmts.iter().flat_map(Stmt::results)) {
            self.states[value] = State::Gone;
        }
        Ok(())
    }

    fn stmt(&self, stmt: &Stmt) -> Verdict {
        let types = |values: &[Value]| self.code.types(values);
        let ty = |value: Value| self.code.values[value].ty;
        match stmt {
            Stmt::Let(value) => {
                let def = &self.code.values[*value];
                ensure!(self.is_well_typed(def), def);
            }
            Stmt::If(choice) => {
                ensure!(ty(choice.test) == Type::Bool, choice.test);
                for branch in &choice.branches {
                    ensure!(branch.params.is_empty(), choice.test);
                    ensure!(types(&branch.yields) == types(&choice.results), choice.test);
                }
            }
            Stmt::While(repeat) => {
                let ([test, step], state) = (&repeat.regions, types(&repeat.results));
                for values in [&repeat.init, &test.params, &step.params, &step.yields] {
                    ensure!(types(values) == state, repeat.results);
                }
                ensure!(types(&test.yields) == [Type::Bool], repeat.results);
            }
            Stmt::Loop(nest) => self.nest(nest)?,
            Stmt::Store(store) => {
                let found = (ty(store.value), types(&store.index));
                ensure!((self.layout)(store.array) == Some(found), store);
            }
            Stmt::Vector(vector) => {
                ensure!(vector.lanes.len().is_power_of_two(), vector);
                for &lane in &vector.lanes {
                    let found = (ty(lane), vec![ty(vector.base)]);
                    ensure!((self.layout)(vector.array) == Some(found), vector);
                }
            }
        }
        Ok(())
    }

    fn nest(&self, nest: &Loop) -> Verdict {
        let types = |values: &[Value]| self.code.types(values);
        let (index, yields) = (types(&nest.body.params), types(&nest.body.yields));
        let element = types(&nest.operator.yields);
        let is_flat = nest.extents.is_empty() && index.len() == 1;
        ensure!(is_flat || index == types(&nest.extents), nest.extents);
        ensure!(types(&nest.operator.params) == element.repeat(2), nest.results);
        let width = nest.tile.as_ref().map_or(1, |tile| tile.width);
        match &nest.sink {
            Sink::Fold => ensure!(yields == element && types(&nest.results) == element, yields),
            Sink::Scan { sweep, tile } => {
                ensure!(yields.starts_with(&element) && types(&nest.results) == element, yields);
                let point = [&element[..], &yields].concat();
                ensure!(types(&sweep.params) == [&index[..], &point].concat(), yields);
                let whole = [index.clone(), point.repeat(width)].concat();
                ensure!(tile.iter().all(|tile| types(&tile.params) == whole), yields);
            }
            Sink::Scatter(targets) => {
                ensure!(targets.len() == element.len() && nest.results.is_empty(), targets);
                for (&target, &ty) in targets.iter().zip(&element) {
                    let (found, place) = (self.layout)(target).ok_or("a target is unknown")?;
                    let entry = [&[Type::Bool], &place[..], &element].concat();
                    ensure!(found == ty && yields == entry, targets);
                }
            }
        }
        if let Some(tile) = &nest.tile {
            let copies = if nest.sink == Sink::Fold { 1 } else { width };
            ensure!(types(&tile.body.params) == index, nest.results);
            ensure!(types(&tile.body.yields) == yields.repeat(copies), nest.results);
        }
        Ok(())
    }

    fn is_well_typed(&self, def: &Def) -> bool {
        let args = self.code.types(&def.args);
        match def.op {
            Op::Read(array) => (self.layout)(array) == Some((def.ty, args)),
            op => op.suits(def.ty, &args),
        }
    }
}
