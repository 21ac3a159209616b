//! This pass removes the two costs of a reshape: the divisions that split its position into the
//! source's index, and the copy that stores it.
//!
//! The divisions cancel if the source is stored, or is a map of stored arrays, since its address
//! linearises the index again. They remain at each *seam*: a place between two axes where the
//! source needs their indices separately, as a transpose does (`seams`). The pass then rewrites the
//! reshape one group of axes at a time (`groups`). If a merged axis still spans seams, it is split
//! at them. The maps and folds that follow move to the parts (`refine`), and the reshape moves
//! behind them. After a fold over the merged axis, no reshape is left.
//!
//! A column is only a sequence of elements, and a [`Port`] gives it a shape. So a port that names a
//! reshape can name the source instead, and nothing is copied. After this pass, a column of a port
//! that passes an array on need not have the port's shape, but only as many elements.

mod groups;
mod refine;
mod seams;
mod sizes;

use accel_ir::poly::Forms;
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Control, Dataflow, Flow, Instr, Kind, Library, Native, Op, Port,
    Program, Shape, Signature, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::groups::{Group, groups, reshaping};
use self::refine::Refinement;
use self::seams::Seams;
use self::sizes::SizeFacts;
use crate::analysis::{Extents, position};
use crate::simplify::remove_dead_columns;

/// No operation is refined to more axes than this. Each axis costs its kernel index arithmetic.
const MAX_AXES: usize = 5;

/// Simplifies the reshapes of a program whose sizes have been given their canonical names.
pub(crate) fn simplify_reshapes(program: &mut Program, extents: &Extents) {
    let mut outputs = std::mem::take(&mut program.signature.outputs);
    let signature = &mut program.signature;
    let mut pass = Pass { signature, sizes: SizeFacts::new(extents), has_changed: false };
    pass.block(&mut program.body, &mut outputs);
    let has_changed = pass.has_changed;
    program.signature.outputs = outputs;
    if has_changed {
        remove_dead_columns(program);
    }
}

struct Pass<'a> {
    signature: &'a mut Signature,
    sizes: SizeFacts<'a>,
    has_changed: bool,
}

/// A block that is being rewritten, and what is known of the columns that it has defined so far.
#[derive(Default)]
struct Draft {
    body: Vec<Instr>,
    /// The columns that the block stores whatever fusion decides.
    stored: FxHashSet<ArrayId>,
    /// For each reshape, the column beneath it, which is no reshape itself.
    sources: FxHashMap<ArrayId, ArrayId>,
    seams: Seams,
    refinements: FxHashMap<ArrayId, Refinement>,
}

/// A `matmul` is left as it was traced, since a later pass takes in the reshapes of its operands.
fn is_matmul(control: &Control) -> bool {
    control.flow == Flow::Foreign(Native::Library(Library::Matmul))
}

impl Pass<'_> {
    fn block(&mut self, body: &mut Vec<Instr>, yields: &mut [Port]) {
        let flow = Dataflow::of(body, yields);
        let stored = body.iter().flat_map(Instr::results).filter(|&array| flow.is_stored(array));
        let mut draft = Draft { stored: stored.collect(), ..Draft::default() };
        let outer = self.sizes.scope();
        for mut instr in std::mem::take(body) {
            match &mut instr {
                Instr::Host(stmt) => self.sizes.learn(stmt),
                Instr::Control(control) if !is_matmul(control) => {
                    control.blocks.iter_mut().for_each(|b| self.block(&mut b.body, &mut b.yields));
                }
                Instr::Work(op) => self.op(op, &mut draft),
                _ => {}
            }
            draft.body.push(instr);
        }
        self.sizes.end_scope(outer);
        *body = draft.body;
        if !draft.sources.is_empty() {
            self.bypass_copies(body, yields, &draft.sources);
        }
    }

    /// Rewrites one operation, and appends to the draft whatever must now precede it.
    fn op(&mut self, op: &mut ArrayOp, draft: &mut Draft) {
        if let Some(sources) = self.sources(op, draft) {
            draft.sources.extend(op.results.iter().zip(&sources));
            return self.reshape(op, &sources, draft);
        }
        let split = refine::split_for(op, &draft.refinements, self.signature);
        let Some((axes, is_exact)) = split.filter(|(axes, _)| axes.concat().len() <= MAX_AXES)
        else {
            return self.note_seams(op, draft);
        };
        let mut refined = refine::refined(op, &axes, &draft.refinements);
        refine::fold_in_stages(&mut refined, self.signature, &mut draft.body);
        self.has_changed = true;
        if refined.rows() == op.rows() {
            *op = ArrayOp { results: std::mem::take(&mut op.results), ..refined };
            return;
        }
        self.move_behind(op, refined, &axes[..op.rows().len()], is_exact, draft);
        let source = |result: &ArrayId| (*result, draft.refinements[result].column);
        draft.sources.extend(op.results.iter().map(source));
    }

    /// The columns whose elements `op` only repeats in the same order, if it is a reshape.
    fn sources(&self, op: &ArrayOp, draft: &Draft) -> Option<Vec<ArrayId>> {
        let (code, arrays) = (&op.element, &self.signature.arrays);
        (op.kind == Kind::Generate { barrier: false }).then_some(())?;
        let source = |&value: &Value| {
            let Op::Read(array) = code.values[value].op else { return None };
            let (from, index) = (&arrays[array].shape, &code.values[value].args);
            // A reshape of each slice keeps the leading axes, and reorders only the others.
            let mut keeps = |lead: usize| {
                let (forms, from, to) = (&mut Forms::default(), &from[lead..], &op.space[lead..]);
                let own = position(forms, &code.values, &code.body.params[lead..], to);
                own.is_some()
                    && own == position(forms, &code.values, &index[lead..], from)
                    && self.sizes.hold_as_many(from, to)
            };
            let axes = index.iter().zip(from).zip(code.body.params.iter().zip(&op.space));
            let shared = axes.take_while(|(a, b)| a == b).count();
            (0..=shared).any(&mut keeps).then(|| *draft.sources.get(&array).unwrap_or(&array))
        };
        let sources: Vec<ArrayId> = code.body.yields.iter().map(source).collect::<Option<_>>()?;
        let shape = &arrays[*sources.first()?].shape;
        sources.iter().all(|&source| arrays[source].shape == *shape).then_some(sources)
    }

    /// Rewrites a reshape whose divisions would not cancel, and splits its axes that span seams.
    fn reshape(&mut self, op: &mut ArrayOp, sources: &[ArrayId], draft: &mut Draft) {
        let from = self.signature.arrays[sources[0]].shape.clone();
        if draft.seams.runs(sources, 0..from.len()).len() < 2 {
            return;
        }
        let groups = groups(&from, &op.space, &self.sizes);
        op.element = reshaping(sources, &op.space, &groups, self.signature);
        self.has_changed = true;

        let (mut axes, mut parts, mut is_exact) = (Vec::<Shape>::new(), Vec::new(), true);
        for group in groups {
            let start = axes.concat().len();
            let (runs, to) = (draft.seams.runs(sources, group.from.clone()), &op.space[group.to]);
            let (&[merged], 2..) = (to, runs.len()) else {
                axes.extend(to.iter().map(|&extent| vec![extent]));
                parts.push(Group { to: start..start + to.len(), ..group });
                continue;
            };
            let shapes = runs.iter().map(|run| &from[run.clone()]);
            axes.push(self.sizes.parts(merged, shapes, op.site, self.signature, &mut draft.body));
            let part = |(from, axis)| Group { from, to: axis..axis + 1, is_exact: true };
            parts.extend(runs.into_iter().zip(start..).map(part));
            is_exact &= group.is_exact;
        }
        let space = axes.concat();
        if space.len() == op.space.len() || space.len() > MAX_AXES {
            return self.note_seams(op, draft);
        }
        let element = reshaping(sources, &space, &parts, self.signature);
        let refined = ArrayOp { space, element, results: Vec::new(), ..op.clone() };
        self.move_behind(op, refined, &axes, is_exact, draft);
    }

    /// Appends `refined` with new results, and makes `op` a reshape of them. `axes` are the parts
    /// of each axis of the results of `op`.
    fn move_behind(
        &mut self,
        op: &mut ArrayOp,
        mut refined: ArrayOp,
        axes: &[Shape],
        is_exact: bool,
        draft: &mut Draft,
    ) {
        for &result in &op.results {
            let ty = self.signature.arrays[result].ty;
            let column = self.signature.arrays.push(ArrayType { ty, shape: axes.concat() });
            draft.refinements.insert(result, Refinement { column, axes: axes.to_vec(), is_exact });
            refined.results.push(column);
        }
        let mut end = 0;
        let group = |(axis, parts): (usize, &Shape)| {
            end += parts.len();
            Group { from: end - parts.len()..end, to: axis..axis + 1, is_exact }
        };
        let groups = Vec::from_iter(axes.iter().enumerate().map(group));
        op.space = op.rows().to_vec();
        op.kind = Kind::Generate { barrier: false };
        op.element = reshaping(&refined.results, &op.space, &groups, self.signature);
        self.note_seams(&refined, draft);
        self.note_seams(op, draft);
        draft.body.push(Instr::Work(Box::new(refined)));
    }

    /// Records the seams of an operation that may be inlined. A stored column has none.
    fn note_seams(&self, op: &ArrayOp, draft: &mut Draft) {
        let is_stored = op.results.iter().any(|result| draft.stored.contains(result));
        if op.kind == (Kind::Generate { barrier: false }) && !is_stored {
            draft.seams.note(op, self.signature);
        }
    }

    /// Makes the ports that pass a reshape on name the column beneath it.
    fn bypass_copies(
        &mut self,
        body: &mut [Instr],
        yields: &mut [Port],
        sources: &FxHashMap<ArrayId, ArrayId>,
    ) {
        let (flow, arrays) = (Dataflow::of(body, yields), &self.signature.arrays);
        let bypasses = |&(&reshape, &source): &(&ArrayId, &ArrayId)| {
            // A reshape that is read anyway can be stored by the kernel that reads it, while its
            // source would need a kernel of its own.
            let is_read = flow.users(reshape).iter().any(|&user| flow.op(user).is_some());
            let (own, other) = (&arrays[reshape].shape, &arrays[source].shape);
            // Scalars are passed and returned in ways of their own, and a map that changes nothing
            // is how a user brings an input to a device.
            let is_alike = match own == other {
                true => flow.producer(source).is_some(),
                false => !own.is_empty() && !other.is_empty(),
            };
            is_alike && (flow.is_stored(source) || !is_read)
        };
        let sources = FxHashMap::<ArrayId, ArrayId>::from_iter(
            sources.iter().filter(bypasses).map(|(&reshape, &source)| (reshape, source)),
        );
        let arguments = body.iter_mut().filter_map(|instr| match instr {
            Instr::Control(control) if !is_matmul(control) => Some(&mut control.init),
            _ => None,
        });
        for column in arguments.flatten().chain(yields).flat_map(|port| &mut port.columns) {
            if let Some(&source) = sources.get(column) {
                (*column, self.has_changed) = (source, true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn cube() -> Acc<f32, Dim3> {
        use_(Array::from_vec([2, 2, 2], vec![0.0; 8]).unwrap())
    }

    /// The axes 0 and 2 merged, for each index along axis 1.
    fn merged(xs: &Acc<f32, Dim3>) -> Acc<f32, Dim2> {
        xs.swap_axes(0, 1).reshape((xs.extent(1), xs.len() / xs.extent(1)))
    }

    #[test]
    fn a_reshape_of_a_stored_array_is_not_copied() {
        let xs = cube();
        assert!(planned((xs.flatten(), xs.reshape([4, 2]).reshape([2, 4]))).work().is_empty());
        assert_eq!(planned(xs.sum().flatten()).work().len(), 1);
        assert_eq!(
            planned(afor(3, |_, v| v.reshape([4, 2]).flatten(), xs.flatten())).work().len(),
            0
        );
    }

    #[test]
    fn a_prefix_is_no_reshape() {
        assert_eq!(planned(cube().slice(0, ..1)).work().len(), 1);
    }

    #[test]
    fn folds_and_maps_move_to_the_axes_that_were_merged() {
        let rows = merged(&cube());
        check(&planned((&rows * &rows).sum()), &["pass 1", "!u64"]);
        check(&planned(rows.sin()), &["pass 1", "!u64", "!pass"]);
    }

    #[test]
    fn axes_that_stay_adjacent_stay_merged() {
        let xs = cube();
        let rows = xs.imap(|[i, _, _], x| x + i.cast::<f32>());
        let rows = rows.reshape((xs.extent(0), xs.extent(1) * xs.extent(2)));
        assert_eq!(planned(rows.sum()).work()[0].outer.len(), 1);
    }
}
