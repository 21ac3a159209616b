//! Prints a single-pass scan of each row.
//!
//! Each block is staged and scanned locally, and only then needs the prefix of the earlier blocks.
//! Several threads can therefore share a row and still read it only once.

use accel_ir::{Binary, Loop, Region, Sink, Stmt};
use accel_opt::analysis::fieldwise;

use super::Writer;
use super::fold::REDUCTION_STACK;
use super::lanes::Continuation;
use super::walk::FixedBatches;
use crate::strategy::carried_bytes;

const BLOCK_SCAN: &str = include_str!("../h/block_scan.h");
const SINGLE_PASS_SCAN: &str = include_str!("../h/single_pass_scan.h");
/// The index of a block's first element in the stage. It is aligned, and leaves room for the prefix
/// before it.
const FIRST: u64 = 32;
/// More fields than this would not stay in registers during an in-vector scan.
const MAX_VECTOR_FIELDS: usize = 4;

impl<'a> Writer<'a> {
    /// Opens the loop over the blocks of a row.
    pub(super) fn open_blocks(&mut self) {
        self.define("STRIP", self.tuning.strip_len(self.kernel));
        self.define("BLOCK", self.tuning.block_len(self.kernel));
        self.define("CARRIED_BYTES", carried_bytes(self.kernel));
        self.definitions.line(REDUCTION_STACK);
        self.definitions.line(SINGLE_PASS_SCAN);
        self.line("Element acc = {0}, stack[64];");
        self.open("for (u64 block = begin; block < end; block += BLOCK) {");
        self.line("const u64 stop = umin(block + BLOCK, end);");
        self.line(format_args!("u64 starts[{}] = {{0}};", self.kernel.reads.len().max(1)));
        self.tracked_reads = self.variant.is_long.then(Vec::new);
    }

    pub(super) fn open_strips(&mut self) {
        self.open("for (u64 from = block; from < stop; from += STRIP) {");
        self.line("const u64 to = umin(from + STRIP, stop);");
    }

    /// Declares the block's `number` and its `prefix`, the fold of the earlier blocks, and adds the
    /// block's aggregate `own` to `acc`. Returns the reads to prefetch while the block is written
    /// out.
    pub(super) fn exchange_prefix(&mut self, own: &str) -> Vec<usize> {
        self.line("const u64 number = partition + (block - begin) / BLOCK;");
        self.line(format_args!("const Element own = {own};"));
        self.line("if (phase == PARTIAL && !look_back(env, task, own, stack, &acc)) goto done;");
        self.line("const Element prefix = acc;");
        self.line("acc = stack_fold(env, stack, 1, number, own);");
        self.line("stack_push(env, stack, 1, number, own);");
        self.line("const u64 next_block = next_block_offset(task, stop - block);");
        self.tracked_reads.take().unwrap_or_default()
    }

    pub(super) fn close_blocks(&mut self, nest: &Loop, after: &[Stmt]) {
        self.close();
        self.line("if (partition + 1 < partitions) continue;");
        self.close_rows(nest, after);
    }

    /// Defines `IS_VECTORIZABLE`: whether the operator is a little arithmetic on four-byte fields,
    /// which is safe to run on lanes that hold garbage. If so, also defines `ElementVector`,
    /// `SCAN_LEAF` and `EACH_FIELD`.
    fn define_vector_scan(&mut self, operator: &Region) {
        let element = &self.kernel.element;
        let is_vectorizable = self.variant.is_long
            && (1..=MAX_VECTOR_FIELDS).contains(&element.len())
            && element.iter().all(|ty| ty.bytes() == 4)
            && self.uniformity.is_arithmetic(operator);
        self.define("IS_VECTORIZABLE", is_vectorizable);
        if is_vectorizable {
            self.stage("ElementVector", "_lane", 16, &[]);
            self.define(
                "SCAN_LEAF",
                self.tuning.sequential_steps.max(self.tuning.strip_len(self.kernel)),
            );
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
        let bytes = self.stage("Stage", "", self.tuning.block_len(self.kernel) + FIRST, &carried);
        self.stage_in_scratch(bytes);
        self.define("MIN_INTERLEAVED", (self.tuning.strip / 8).max(8));
        self.define("FIRST", FIRST);
        let is_low_latency = |op: &Binary| *op != Binary::Mul;
        let is_low_latency = fieldwise(&nest.operator, &self.code.values)
            .is_some_and(|ops| ops.iter().all(is_low_latency));
        self.define(
            "IS_LOW_LATENCY",
            is_low_latency && !self.kernel.element.iter().any(|ty| ty.is_float()),
        );
        self.define_vector_scan(&nest.operator);
        self.line("Element leaf_stack[32];");

        self.open_blocks();
        self.definitions.line(BLOCK_SCAN);
        self.line("Element so_far = {0}, partial = {0};");
        self.open_strips();
        self.walk(nest, ["from", "to"], FixedBatches::None, &|this, yields| {
            let element = this.element_of(&yields[..fields]);
            this.line(format_args!("put(stage, FIRST + at - block + l, {element});"));
            for ((array, _), &value) in carried.iter().zip(&yields[fields..]) {
                let value = this.printer.name(value);
                this.line(format_args!("stage->{array}[at - block + l] = {value};"));
            }
        });
        self.line(
            "scan_strip(env, stage, leaf_stack, &so_far, &partial, from - block, to - block);",
        );
        self.close();

        let tracked_reads = self.exchange_prefix("get(stage, FIRST + stop - block - 1)");
        self.line("put(stage, FIRST - 1, prefix);");
        self.open("for (u64 from = block; from < stop; from += 8 * STRIP) {");
        self.line("const u64 to = umin(from + 8 * STRIP, stop);");
        self.line("if (number > 0) prepend(env, stage, prefix, from - block, to - block);");
        let own = |shift: &'static str| {
            (0..fields).map(move |k| format!("field{k}[FIRST + at - block + l{shift}]"))
        };
        let others = carried.iter().map(|(array, _)| format!("{array}[at - block + l]"));
        for (&param, place) in
            sweep.params[2..].iter().zip(own("").chain(own(" - 1")).chain(others))
        {
            self.bind_varying(param, &format!("stage->{place}"));
        }
        let fixed_batches = self.fixed_batches(
            sweep,
            if self.variant.streams { FixedBatches::Any } else { FixedBatches::None },
        );
        self.batches(sweep, None, ["from", "to"], fixed_batches, &|this, region| {
            this.lanes(&region.stmts, Continuation::default());
            this.prefetch_next_block(&tracked_reads, "at - block", "count");
        });
        self.close();
        self.close_blocks(nest, after);
        Some(())
    }
}
