//! This module verifies the scoping and the types of scalar code.

use super::{Verdict, ensure};
use crate::{ArrayId, Code, Def, IdVec, Loop, Op, Region, Sink, Stmt, Type, Value};

/// Looks up the type of an array's elements, and the types of an index into it.
pub type Layout<'a> = dyn Fn(ArrayId) -> Option<(Type, Vec<Type>)> + 'a;

/// Verifies scalar code outside any program. `layout` describes the arrays that it accesses.
pub fn scalar_code(code: &Code, layout: &Layout<'_>) -> Verdict {
    let states = IdVec::filled(code.values.len(), State::Unseen);
    Checker { code, layout, states }.region(&code.body)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Visible,
    OutOfScope,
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
            ensure!(visible || self.code.values[value].op.is_floating(), value);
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
            self.states[value] = State::OutOfScope;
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
            Stmt::Barrier(_) => {}
            Stmt::Prefetch(array, offset) => {
                ensure!(
                    (self.layout)(*array).is_some_and(|(_, index)| index == [ty(*offset)]),
                    array
                );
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
        let is_flat = nest.extents.is_empty();
        ensure!(is_flat || index == types(&nest.extents), nest.extents);
        ensure!(types(&nest.operator.params) == element.repeat(2), nest.results);
        let width = nest.tile.as_ref().map_or(1, |tile| tile.width);
        match &nest.sink {
            Sink::Fold | Sink::Segment(_) => {
                ensure!(yields == element && types(&nest.results) == element, yields);
            }
            Sink::Scan { sweep, tile } => {
                ensure!(yields.starts_with(&element) && types(&nest.results) == element, yields);
                let point = [&element[..], &yields].concat();
                ensure!(types(&sweep.params) == [&index[..], &point].concat(), yields);
                let whole = [index.clone(), point.repeat(width)].concat();
                ensure!(tile.iter().all(|tile| types(&tile.params) == whole), yields);
            }
            Sink::Sort { finish, .. } => {
                ensure!(element.is_empty() && yields.iter().all(|ty| ty.is_int()), yields);
                ensure!(types(&finish.params[1..]) == yields, yields);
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
            op => op.is_well_typed(def.ty, &args),
        }
    }
}
