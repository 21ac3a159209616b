//! Scans each row block by block. A block is staged and scanned by itself; only then does it need
//! the fold of those before it, so threads can share a row and still read it once.

use accel_ir::{Binary, Loop, Region, Sink, Stmt};
use accel_opt::analysis::fieldwise;

use super::Writer;
use super::fold::PILE;
use super::lanes::Sequel;
use super::walk::Groups;
use crate::strategy::carried_bytes;

const SCAN: &str = include_str!("../h/scan.h");
const CHAIN: &str = include_str!("../h/chain.h");
/// The place of a block's first part, which is aligned, and has room for its prefix before it.
const FIRST: u64 = 32;
/// More would not stay in registers.
const MAX_PLAIN_FIELDS: usize = 4;

impl<'a> Writer<'a> {
    /// Opens the loop over the blocks of a row.
    pub(super) fn open_blocks(&mut self) {
        self.define("STRIP", self.tuning.strip_of(self.kernel));
        self.define("BLOCK", self.tuning.block_of(self.kernel));
        self.define("CARRIED_BYTES", carried_bytes(self.kernel));
        self.definitions.line(PILE);
        self.definitions.line(CHAIN);
        self.line("Part total = {0}, runs[64];");
        self.open("for (u64 block = begin; block < end; block += BLOCK) {");
        self.line("const u64 stop = least(block + BLOCK, end);");
        self.line(format_args!("u64 starts[{}] = {{0}};", self.kernel.reads.len().max(1)));
        self.followed = self.variant.is_long.then(Vec::new);
    }

    pub(super) fn open_strips(&mut self) {
        self.open("for (u64 from = block; from < stop; from += STRIP) {");
        self.line("const u64 to = least(from + STRIP, stop);");
    }

    /// Gets the block's `number` and `prefix`, the fold of those before it. Adds `own` to the `total`.
    /// Gives the columns to ask for while the block is written out.
    pub(super) fn relay(&mut self, own: &str) -> Vec<usize> {
        self.line("const u64 number = slot + (block - begin) / BLOCK;");
        self.line(format_args!("const Part own = {own};"));
        self.line("if (phase == PART && !join_chain(env, task, own, runs, &total)) goto done;");
        self.line("const Part prefix = total;");
        self.line("total = close_pile(env, runs, 1, number, own);");
        self.line("pile(env, runs, 1, number, own);");
        self.line("const u64 leap = leap_of(task, stop - block);");
        self.followed.take().unwrap_or_default()
    }

    pub(super) fn close_blocks(&mut self, nest: &Loop, after: &[Stmt]) {
        self.close();
        self.line("if (slot + 1 < slots) continue;");
        self.close_rows(nest, after);
    }

    /// Defines `IS_PLAIN`: whether the operator is a little arithmetic on fields of four bytes, which may
    /// also be done on lanes that mean nothing. If so, defines `Ways` and `EACH_FIELD` too.
    fn in_vectors(&mut self, operator: &Region) {
        let element = &self.kernel.element;
        let is_plain = self.variant.is_long
            && (1..=MAX_PLAIN_FIELDS).contains(&element.len())
            && element.iter().all(|ty| ty.bytes() == 4)
            && self.spread.is_arithmetic(operator);
        self.define("IS_PLAIN", is_plain);
        if is_plain {
            self.stage("Ways", "_way", 16, &[]);
            self.define("STRETCH", self.tuning.span.max(self.tuning.strip_of(self.kernel)));
            let each = element
                .iter()
                .enumerate()
                .map(|(k, ty)| format!(" f({ty}, field{k}, __VA_ARGS__)"));
            self.define("EACH_FIELD(f, ...)", String::from_iter(each));
        }
    }

    pub(super) fn scan(&mut self, outer: &'a Loop) -> Option<()> {
        let (nest, after) = self.open_rows(outer)?;
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        let fields = nest.results.len();
        let carried = self.code.types(&nest.body.yields[fields..]).into_iter().enumerate();
        let carried = Vec::from_iter(carried.map(|(k, ty)| (format!("carried{k}"), ty)));
        self.operator(&nest.operator, None);
        let bytes = self.stage("Stage", "", self.tuning.block_of(self.kernel) + FIRST, &carried);
        self.stage_in_scratch(bytes);
        self.define("ABREAST_FROM", (self.tuning.strip / 8).max(8));
        self.define("FIRST", FIRST);
        let is_quick = |op: &Binary| *op != Binary::Mul;
        let is_quick = fieldwise(&nest.operator, &self.code.values)
            .is_some_and(|ops| ops.iter().all(is_quick));
        self.define("IS_QUICK", is_quick && !self.kernel.element.iter().any(|ty| ty.is_float()));
        self.in_vectors(&nest.operator);
        self.line("Part strips[32];");

        self.open_blocks();
        self.definitions.line(SCAN);
        self.line("Part so_far = {0}, partial = {0};");
        self.open_strips();
        self.walk(nest, ["from", "to"], Groups::None, &|this, yields| {
            let part = this.part_of(&yields[..fields]);
            this.line(format_args!("put(stage, FIRST + at - block + l, {part});"));
            for ((array, _), &value) in carried.iter().zip(&yields[fields..]) {
                let value = this.printer.name(value);
                this.line(format_args!("stage->{array}[at - block + l] = {value};"));
            }
        });
        self.line("scan_strip(env, stage, strips, &so_far, &partial, from - block, to - block);");
        self.close();

        let followed = self.relay("get(stage, FIRST + stop - block - 1)");
        self.line("put(stage, FIRST - 1, prefix);");
        self.open("for (u64 from = block; from < stop; from += 8 * STRIP) {");
        self.line("const u64 to = least(from + 8 * STRIP, stop);");
        self.line("if (number > 0) prepend(env, stage, prefix, from - block, to - block);");
        let own = |shift: &'static str| {
            (0..fields).map(move |k| format!("field{k}[FIRST + at - block + l{shift}]"))
        };
        let others = carried.iter().map(|(array, _)| format!("{array}[at - block + l]"));
        for (&param, place) in
            sweep.params[2..].iter().zip(own("").chain(own(" - 1")).chain(others))
        {
            self.settle(param, &format!("stage->{place}"));
        }
        let groups =
            self.groups(sweep, if self.variant.streams { Groups::Any } else { Groups::None });
        self.pieces(sweep, None, ["from", "to"], groups, &|this, region| {
            this.lanes(&region.stmts, Sequel::default());
            this.look_to_next_block(&followed, "at - block", "count");
        });
        self.close();
        self.close_blocks(nest, after);
        Some(())
    }
}
