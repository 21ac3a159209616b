//! This module is the verifier. In debug builds it runs after tracing, simplification, fusion and
//! tiling, and checks that:
//!
//! - every value, size and array is defined once, and before each use;
//! - nothing is used outside the region or the block that defines it, or after it was freed;
//! - operations have arguments and results of the right number and type;
//! - reads and stores have an index of the array's rank, or one offset after tiling;
//! - branches, operators and seeds agree with the values that they stand for.

mod code;

pub use self::code::{Layout, scalar_code};
use super::{
    ArrayId, ArrayOp, Code, Control, Derivative, Flow, IdVec, Instr, Kind, Port, Program,
    Signature, SizeId, Type, Work, columns_of, sizes_of,
};
use crate::error::{Result, internal};

/// The result of verification. An error says which condition failed.
pub type Verdict = std::result::Result<(), String>;

/// Returns an error that quotes the condition, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $about:expr) => {
        if !$holds {
            return Err(format!("`{}` does not hold for {:?}", stringify!($holds), $about));
        }
    };
}

use ensure;

/// In debug builds, runs `verify` and turns a failure into an internal error that names the pass.
pub fn after(stage: &str, verify: impl FnOnce() -> Verdict) -> Result<()> {
    if cfg!(debug_assertions) {
        verify().map_err(|what| internal(format!("after {stage}, {what}")))?;
    }
    Ok(())
}

/// Work that can be verified, assuming that everything it uses is defined.
pub trait Verify: Work {
    /// Verifies the work's scalar code and the types of its results.
    fn verify(&self, signature: &Signature) -> Verdict;
}

/// Checks a program or a plan.
pub fn program<W: Verify>(program: &Program<W>) -> Verdict {
    let signature = &program.signature;
    let mut defined = Defined {
        signature,
        sizes: IdVec::filled(signature.size_count, false),
        arrays: IdVec::filled(signature.arrays.len(), false),
        changes: Vec::new(),
        moved: Vec::new(),
    };
    defined.defines(signature.capacities.iter().map(|&(size, _)| size), Vec::new())?;
    defined.block(&signature.inputs, &program.body, &signature.outputs)
}

/// Checks scalar code whose reads have an index for each axis.
pub fn code(code: &Code, signature: &Signature) -> Verdict {
    scalar_code(code, &|array| {
        let column = signature.arrays.get(array)?;
        Some((column.ty, vec![Type::I64; column.shape.len()]))
    })
}

enum Change {
    Size(SizeId),
    Array(ArrayId),
}

/// The sizes and arrays that are defined at some point.
struct Defined<'a> {
    signature: &'a Signature,
    sizes: IdVec<SizeId, bool>,
    arrays: IdVec<ArrayId, bool>,
    /// An undo log, with which the end of a block restores `sizes` and `arrays`.
    changes: Vec<Change>,
    /// The columns of the `Move`s that no instruction has consumed yet.
    moved: Vec<ArrayId>,
}

impl Defined<'_> {
    fn uses(&self, sizes: impl IntoIterator<Item = SizeId>, arrays: &[ArrayId]) -> Verdict {
        let shapes = arrays.iter().flat_map(|&array| &self.signature.arrays[array].shape);
        for size in sizes.into_iter().chain(shapes.copied()) {
            ensure!(self.sizes.get(size) == Some(&true), size);
        }
        for &array in arrays {
            ensure!(self.arrays[array], array);
        }
        Ok(())
    }

    fn defines(
        &mut self,
        sizes: impl IntoIterator<Item = SizeId>,
        arrays: Vec<ArrayId>,
    ) -> Verdict {
        for size in sizes {
            ensure!(!std::mem::replace(&mut self.sizes[size], true), size);
            self.changes.push(Change::Size(size));
        }
        for array in arrays {
            ensure!(!std::mem::replace(&mut self.arrays[array], true), array);
            self.changes.push(Change::Array(array));
        }
        Ok(())
    }

    fn free(&mut self, array: ArrayId) {
        if std::mem::replace(&mut self.arrays[array], false) {
            self.changes.push(Change::Array(array));
        }
    }

    /// Checks that `arrays` are defined and include every column just moved, and frees the moved
    /// columns.
    fn takes(&mut self, arrays: &[ArrayId]) -> Verdict {
        self.uses([], arrays)?;
        for array in std::mem::take(&mut self.moved) {
            ensure!(arrays.contains(&array), array);
            self.free(array);
        }
        Ok(())
    }

    fn block<W: Verify>(&mut self, params: &[Port], body: &[Instr<W>], yields: &[Port]) -> Verdict {
        let start = self.changes.len();
        self.defines(sizes_of(params), columns_of(params).collect())?;
        body.iter().try_for_each(|instr| self.instr(instr))?;
        self.uses(sizes_of(yields), &[])?;
        self.takes(&columns_of(yields).collect::<Vec<_>>())?;
        for change in self.changes.split_off(start) {
            match change {
                Change::Size(size) => self.sizes[size] = false,
                Change::Array(array) => self.arrays[array] ^= true,
            }
        }
        Ok(())
    }

    fn instr<W: Verify>(&mut self, instr: &Instr<W>) -> Verdict {
        let arrays = &self.signature.arrays;
        let types = |columns: &[ArrayId]| columns.iter().map(|&c| arrays[c].ty).collect::<Vec<_>>();
        let is_scalar =
            |array: ArrayId, ty| arrays[array].ty == ty && arrays[array].shape.is_empty();
        match instr {
            Instr::Hoisted(inner) => return self.instr(inner),
            Instr::Free(array) => self.free(*array),
            Instr::Move(array) => self.moved.push(*array),
            // A trim reads its sources and may also consume them, so its moves are checked below.
            Instr::Trim(_) => {}
            _ => self.takes(&instr.takes())?,
        }
        self.uses(instr.sizes(), &instr.reads())?;
        match instr {
            Instr::Host(stmt) => {
                ensure!(stmt.array().is_none_or(|a| is_scalar(a, Type::I64)), stmt)
            }
            Instr::Work(work) => work.verify(self.signature)?,
            Instr::Sort(sort) => {
                ensure!(types(&sort.sources) == types(&sort.results), sort);
                ensure!((1..=sort.sources.len()).contains(&sort.keys), sort);
            }
            Instr::Trim(trim) => {
                ensure!(types(&trim.sources) == types(&trim.result.columns), trim);
                ensure!(is_scalar(trim.count, Type::I64), trim);
                self.takes(&trim.sources)?;
            }
            Instr::Control(control) => self.control(control)?,
            Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => {}
        }
        self.defines(instr.new_sizes(), instr.results())
    }

    fn control<W: Verify>(&mut self, control: &Control<W>) -> Verdict {
        let kind = |port: &Port| {
            let types = port.columns.iter().map(|&array| self.signature.arrays[array].ty);
            (port.shape.len(), types.collect::<Vec<_>>())
        };
        let kinds = |ports: &[Port]| ports.iter().map(kind).collect::<Vec<_>>();
        let (mut state, scalar) = (kinds(&control.results), |ty| vec![(0, vec![ty])]);
        let wanted = match control.flow {
            Flow::If(_) | Flow::Versions(_) | Flow::Guard(_) => {
                vec![(Vec::new(), state.clone()); 2]
            }
            Flow::Foreign(_) if control.blocks.iter().all(|block| block.params.is_empty()) => {
                vec![(Vec::new(), state.clone())]
            }
            Flow::Foreign(_) => vec![(kinds(&control.init), state.clone())],
            Flow::While => {
                vec![(state.clone(), scalar(Type::Bool)), (state.clone(), state.clone())]
            }
            Flow::For(_) => vec![([scalar(Type::I64), state.clone()].concat(), state.clone())],
            Flow::Derivative(kind) => {
                let (init, yields) = (kinds(&control.init), kinds(&control.blocks[0].yields));
                ensure!(kind.results(&init, &yields) == state, control.site);
                let block = |k| (kind.params(k, &init, &yields), [&yields, &init][k].clone());
                (0..=usize::from(kind == Derivative::Custom)).map(block).collect()
            }
            Flow::Stack(_) => {
                let outputs = state.split_off(control.init.len().min(state.len()));
                let slices = outputs.into_iter().map(|(rank, types)| (rank.wrapping_sub(1), types));
                let yields = state.iter().cloned().chain(slices).collect();
                vec![([scalar(Type::I64), state.clone()].concat(), yields)]
            }
        };
        let found = control.blocks.iter().map(|block| (kinds(&block.params), kinds(&block.yields)));
        ensure!(
            found.eq(wanted) && (!control.is_loop() || kinds(&control.init) == state),
            control.site
        );
        control.blocks.iter().try_for_each(|b| self.block(&b.params, &b.body, &b.yields))
    }
}

impl Verify for ArrayOp {
    fn verify(&self, signature: &Signature) -> Verdict {
        self.codes().try_for_each(|function| code(function, signature))?;
        let fields = self.fields();
        let found = self.results.iter().map(|&array| &signature.arrays[array]);
        let wanted = self.shapes().into_iter().flat_map(|s| fields.iter().map(move |&ty| (ty, s)));
        ensure!(found.map(|array| (array.ty, &array.shape[..])).eq(wanted), self.site);
        let index = self.element.types(&self.element.body.params);
        ensure!(index == vec![Type::I64; self.space.len()], self.site);
        if let Kind::Sort(sort) = &self.kind {
            let words = self.element.types(&self.element.body.yields);
            let params = sort.finish.types(&sort.finish.body.params);
            ensure!(params == [&index[1..], &words].concat(), self.site);
            return Ok(());
        }
        let mut functions = self.kind.codes();
        if let Some(offsets) = self.kind.offsets() {
            functions.pop();
            let ends = [&offsets.body.params, &offsets.body.yields].map(|end| offsets.types(end));
            ensure!(ends == [[Type::I64]; 2], self.site);
            ensure!(self.space.len() == self.rows().len() + 1, self.site);
        }
        // An operator comes first, and then perhaps a seed.
        for (function, operands) in functions.into_iter().zip([2, 0]) {
            ensure!(function.types(&function.body.params) == fields.repeat(operands), self.site);
            ensure!(function.types(&function.body.yields) == fields, self.site);
        }
        if let Kind::Scatter(scatter) = &self.kind {
            let defaults = scatter.defaults.iter().map(|&array| signature.arrays[array].ty);
            ensure!(scatter.defaults.is_empty() || defaults.eq(fields), self.site);
        }
        Ok(())
    }
}
