//! Forward mode, which rewrites each operation to compute tangents beside its values.

mod operations;
mod scalar;

use accel_ir::build::{BlockBuilder, Column, ids};
use accel_ir::{
    ArrayId, Block, Control, Derivative, Flow, Instr, Library, Native, Port, Renaming, columns_of,
};

pub(super) use self::operations::overwrites;
pub(super) use self::scalar::{Duals, Tangents};
use super::activity::{self, Active};
use super::algebra::{add, or_zero, slope_type};
use super::emit::Emit;
use super::products::{product, space};

/// Appends the function of a forward derivative with its tangents, and returns the results.
pub(super) fn expand(control: &mut Control, out: &mut BlockBuilder<'_>) -> Vec<Port> {
    let Block { params, body, yields } = control.blocks.remove(0);
    let mut forward = Forward { out, active: Active::default(), tangents: Tangents::default() };
    for (x, dx) in columns_of(&params).zip(columns_of(&control.init[params.len()..])) {
        let (dx, shape) = (forward.out.column(dx), forward.out.shape(x));
        if dx.ty.is_inexact() {
            forward.active.insert(x);
            forward
                .tangents
                .columns
                .insert(x, forward.out.converted(Some(dx), &shape, slope_type(dx.ty)));
        }
    }
    forward.analyse_and_run(body, &Vec::from_iter(columns_of(&yields)));
    let mut tangents = yields.clone();
    for port in &mut tangents {
        for column in &mut port.columns {
            let (ty, tangent) = (forward.out.column(*column).ty, forward.tangent(*column));
            if ty.is_inexact() {
                *column = forward.out.converted(tangent, &port.shape, ty).id;
            }
        }
    }
    [yields, tangents].concat()
}

struct Forward<'a, 'b> {
    out: &'a mut BlockBuilder<'b>,
    active: Active,
    tangents: Tangents,
}

impl Forward<'_, '_> {
    fn tangent(&self, array: ArrayId) -> Option<Column> {
        self.tangents.columns.get(&array).copied()
    }

    fn tangent_or_zeros(&mut self, array: ArrayId) -> Column {
        let (shape, ty) = (self.out.shape(array), slope_type(self.out.column(array).ty));
        self.out.converted(self.tangent(array), &shape, ty)
    }

    /// The positions of the active columns among some.
    fn positions(&self, arrays: &[ArrayId]) -> Vec<usize> {
        (0..arrays.len()).filter(|&k| self.active.contains(&arrays[k])).collect()
    }

    /// A new column for the tangent of `array`, which the caller must define.
    fn new_tangent(&mut self, array: ArrayId) -> ArrayId {
        let (shape, ty) = (self.out.shape(array), slope_type(self.out.column(array).ty));
        let tangent = self.out.new_columns(&shape, &[ty])[0];
        self.tangents.columns.insert(array, tangent);
        tangent.id
    }

    fn analyse_and_run(&mut self, body: Vec<Instr>, results: &[ArrayId]) {
        activity::extend(&mut self.active, &body, results, self.out.signature);
        body.into_iter().for_each(|instr| self.instr(instr));
    }

    /// Gives `results` the tangents of the columns that `equivalent` writes.
    fn like(
        &mut self,
        results: &[ArrayId],
        equivalent: impl FnOnce(&mut BlockBuilder<'_>) -> Vec<Column>,
    ) {
        let start = self.out.body.len();
        let (others, body) = (ids(&equivalent(self.out)), self.out.body.split_off(start));
        let wanted = self.positions(results);
        self.analyse_and_run(body, &Vec::from_iter(wanted.iter().map(|&k| others[k])));
        for k in wanted {
            let tangent = self.tangent(others[k]);
            self.tangents.columns.extend(tangent.map(|own| (results[k], own)));
        }
    }

    fn instr(&mut self, mut instr: Instr) {
        let results = instr.results();
        let wanted = self.positions(&results);
        match &mut instr {
            _ if wanted.is_empty() => {}
            Instr::Work(op) => return self.operation(op),
            Instr::Sort(sort) => self.carry(&wanted, [&mut sort.sources, &mut sort.results]),
            Instr::Trim(trim) => self.carry(&wanted, [&mut trim.sources, &mut trim.result.columns]),
            Instr::Control(control) => {
                self.out.site = control.site;
                if let Flow::Foreign(_) | Flow::Derivative(Derivative::Custom) = control.flow {
                    self.out.body.push(Instr::Control(control.clone()));
                    return self.call(control);
                }
                self.control(control);
            }
            _ => {}
        }
        self.out.body.push(instr);
    }

    /// Makes an instruction that only moves its sources move their tangents too.
    fn carry(&mut self, wanted: &[usize], [sources, results]: [&mut Vec<ArrayId>; 2]) {
        for &k in wanted {
            sources.push(self.tangent_or_zeros(sources[k]).id);
            results.push(self.new_tangent(results[k]));
        }
    }

    /// Appends the tangents of the columns at some positions to each of some ports.
    fn widen(
        &mut self,
        ports: &mut [Port],
        wanted: &[Vec<usize>],
        mut tangent: impl FnMut(&mut Self, ArrayId) -> ArrayId,
    ) {
        let skipped = ports.len() - wanted.len();
        for (port, wanted) in ports[skipped..].iter_mut().zip(wanted) {
            wanted.iter().for_each(|&k| port.columns.push(tangent(self, port.columns[k])));
        }
    }

    /// A branch or a loop passes tangents along with the values.
    fn control(&mut self, control: &mut Control) {
        let (is_loop, last) = (control.is_loop(), control.blocks.len() - 1);
        let state = &control.blocks[last].params;
        let like =
            if is_loop { &state[state.len() - control.init.len()..] } else { &control.results };
        let wanted = Vec::from_iter(like.iter().map(|port| self.positions(&port.columns)));
        let passed = |this: &mut Self, array| this.tangent_or_zeros(array).id;
        if is_loop {
            self.widen(&mut control.init, &wanted, passed);
        }
        for (k, block) in control.blocks.iter_mut().enumerate() {
            if is_loop {
                self.widen(&mut block.params, &wanted, Self::new_tangent);
            }
            if !is_loop || k == last {
                let outer = std::mem::take(&mut self.out.body);
                std::mem::take(&mut block.body).into_iter().for_each(|instr| self.instr(instr));
                self.widen(&mut block.yields, &wanted, passed);
                block.body = std::mem::replace(&mut self.out.body, outer);
            }
        }
        self.widen(&mut control.results, &wanted, Self::new_tangent);
    }

    /// Appends the tangents of a call. Apart from those of libraries, they are its first block's.
    fn call(&mut self, call: &Control) {
        let (args, results) =
            (Vec::from_iter(columns_of(&call.init)), Vec::from_iter(columns_of(&call.results)));
        match call.flow {
            Flow::Foreign(Native::Library(Library::Matmul)) => {
                let (space, mut terms) = (space(&call.init), Vec::new());
                for k in 0..2 {
                    let (mut operands, tangent) =
                        ([0, 1].map(|k| self.out.column(args[k])), self.tangent(args[k]));
                    if tangent.is_some() {
                        operands[k] =
                            self.out.converted(tangent, &call.init[k].shape, operands[k].ty);
                        terms.push(product(self.out, operands, &space));
                    }
                }
                let ty = slope_type(self.out.column(results[0]).ty);
                let sum = self.out.generate(&space[..space.len() - 1], |out, index| {
                    let sum = terms.iter().fold(None, |sum, term| {
                        let own = term.at(out, index);
                        let own = out.cast(own, ty);
                        add(out, sum, Some(own))
                    });
                    vec![or_zero(out, sum, ty)]
                });
                self.tangents.columns.insert(results[0], sum[0]);
            }
            Flow::Foreign(Native::Library(Library::Fft { .. })) => {
                let tangent = self.tangent_or_zeros(args[0]);
                let transformed = transform_like(self.out, call, tangent);
                self.tangents.columns.insert(results[0], transformed);
            }
            _ => self.like(&results, |out| {
                let (body, yields) =
                    Renaming::default().inline(&call.blocks[0], &call.init, out.signature);
                out.body.extend(body);
                yields
                    .iter()
                    .zip(&call.results)
                    .for_each(|(own, result)| out.equate(&own.shape, &result.shape));
                out.columns(&Vec::from_iter(columns_of(&yields)))
            }),
        }
    }
}

/// Appends a copy of a Fourier transform with another argument.
pub(super) fn transform_like(
    out: &mut BlockBuilder<'_>,
    call: &Control,
    argument: Column,
) -> Column {
    let (mut copy, mut names) = (call.clone(), Renaming::default());
    copy.init[0].columns = vec![argument.id];
    let copy = names.copy([&Instr::Control(Box::new(copy))], out.signature);
    out.body.extend(copy);
    let result = names.ports(&call.results).remove(0);
    out.equate(&result.shape, &call.init[0].shape);
    out.column(result.columns[0])
}
