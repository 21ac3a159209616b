//! Lowers a [contraction](accel_opt::kernel::Contraction) to the separate functions that a tiled
//! matrix product calls: one for the operands of each side, one for the core, and one that finishes
//! an output. Nothing is unrolled here, since the skeletons' templates do that.
//!
//! The functions are regions of three nested loops, so that the usual passes see ordinary code. As
//! in a tiled transpose, a loop's body yields the values that are staged, and its sweep takes them.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{Loop, Region, Sink, Stmt, Value};
use accel_opt::kernel::{Axes, Operands};

use super::Tiler;

/// The functions of a contraction. Positions are those within a group of axes.
#[derive(Debug, Clone, Copy)]
pub struct ContractionCode<'a> {
    /// For each side, the region that takes a position in the batch, one in the side and a step,
    /// and yields the side's operands.
    pub sides: [&'a Region; 2],
    /// For each side, the values by which `core` knows its operands.
    pub operands: [&'a [Value]; 2],
    /// The loop whose body yields one element, and which has the operator.
    pub core: &'a Loop,
    /// The positions of an output in the batch, in the left side and in the right side.
    pub output: [Value; 3],
    /// The statements that finish that output from the results of `core`.
    pub finish: &'a [Stmt],
}

impl<'a> ContractionCode<'a> {
    /// Finds the functions in the outermost loop of the tiled code.
    pub fn of(left: &'a Loop) -> Option<Self> {
        let sweep = |nest: &'a Loop| match &nest.sink {
            Sink::Scan { sweep, .. } => Some(sweep),
            _ => None,
        };
        let first = sweep(left)?;
        let right = first.first_loop()?;
        let second = sweep(right)?;
        let (_, core, finish) = second.split_at_loop()?;
        Some(ContractionCode {
            sides: [&left.body, &right.body],
            operands: [&first.params[3..], &second.params[3..]],
            core,
            output: [first.params[0], first.params[1], second.params[1]],
            finish,
        })
    }
}

impl Tiler<'_> {
    /// Binds the outer axes of each group to the index at the group's position.
    fn bind_groups(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        (params, extents): (&[Value], &[Value]),
        groups: &[(Axes, Value)],
    ) {
        for &(axes, position) in groups {
            let [params, extents] = [params, extents].map(|all| {
                Vec::from_iter((0..all.len()).filter(|k| axes >> k & 1 == 1).map(|k| all[k]))
            });
            let index = self.index_at(out, position, 0, &extents);
            from.bind(&params, &index);
        }
    }

    /// Builds the loops for [`ThreadMapping::Contraction`](super::ThreadMapping::Contraction).
    pub(super) fn contraction(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        outer: &Loop,
        extents: &[Value],
        groups: [Axes; 3],
    ) -> Vec<Value> {
        let (before, nest, after) = outer.body.split_at_loop().expect("a fold has an inner loop");
        let sides = [groups[1], groups[2]];
        let operands = Operands::of(from.source(), outer, sides).expect("a fold has an inner loop");
        let (space, positions) = ((&outer.body.params[..], extents), [self.tiling.index; 3]);
        let lengths: Vec<Value> = from.translate(out, self, &nest.extents);

        // No region may hoist code into another, since each becomes a function of its own.
        let [(left, first), (right, second)] = [0, 1].map(|side| {
            let at = out.open(Runs::AtMostOnce, &positions);
            self.bind_groups(out, from, space, &[(groups[0], at[0]), (groups[1 + side], at[1])]);
            let step = self.index_at(out, at[2], 0, &lengths);
            from.bind(&nest.body.params, &step);
            for &stmt in &operands.stmts[side] {
                from.stmts(out, self, std::slice::from_ref(stmt));
            }
            let staged: Vec<Value> = from.translate(out, self, &operands.values[side]);
            let types = [&positions[..], &out.types(&staged)].concat();
            (out.close(staged), out.open(Runs::AtMostOnce, &types))
        });

        out.open(Runs::AtMostOnce, &[]);
        from.bind(&operands.values[0], &first[3..]);
        from.bind(&operands.values[1], &second[3..]);
        operands.core.iter().for_each(|&stmt| from.stmts(out, self, std::slice::from_ref(stmt)));
        let element = from.translate(out, self, &nest.body.yields);
        let body = out.close(element);
        let both = out.open(Runs::AtMostOnce, &super::fields(from, nest).repeat(2));
        let combined = from.region(out, self, &nest.operator, &both);
        let operator = out.close(combined);
        let totals = out.nest(Loop { body, operator, ..Loop::default() });

        let output = [(groups[0], first[0]), (groups[1], first[1]), (groups[2], second[1])];
        self.bind_groups(out, from, space, &output);
        from.stmts(out, self, before);
        from.bind(&nest.results, &totals);
        from.stmts(out, self, after);
        for body in [right, left] {
            let sink = Sink::Scan { sweep: out.close(Vec::new()), tile: None };
            out.nest(Loop { body, sink, ..Loop::default() });
        }
        Vec::new()
    }
}
