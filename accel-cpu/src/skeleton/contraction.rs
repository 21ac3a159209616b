//! Prints a tiled contraction, in the manner of a BLAS matrix product: packed panels of operands in
//! the caches, and a small block of outputs in vector registers.
//!
//! Unlike a matrix product, it takes any operands, element and operator. The operator has no
//! identity, so the first step of a leaf initialises the accumulators. A panel is padded by
//! repeating the last index.

use accel_codegen::tile::ContractionCode;
use accel_ir::text::commas;
use accel_ir::{Loop, Type, struct_bytes};

use super::{Writer, stored};
use crate::strategy::CacheTile;

const CONTRACTION: &str = include_str!("../h/contraction.h");
/// For each side: the struct of its packed operands, and the indices of one panel.
const SIDES: [[&str; 2]; 2] = [["left", "ROWS"], ["right", "COLUMNS"]];

impl<'a> Writer<'a> {
    /// A task's rows are tile numbers, within the ranges of the groups that the launch covers.
    pub(super) fn contraction(&mut self, nest: &'a Loop, tile: CacheTile) -> Option<()> {
        let code = ContractionCode::of(nest)?;
        self.define_contraction(code, tile);
        let [height, width] = tile.sides;
        for line in [
            &format!("const u64 down = (end1 - begin1 + {}) / {height};", height - 1),
            &format!("const u64 across = (end2 - begin2 + {}) / {width};", width - 1),
            "const u64 leaves = phase == FINISH ? partitions : (end - begin + DEPTH - 1) / DEPTH;",
        ] {
            self.line(line);
        }
        self.open("for (u64 tile = first_row; tile < end_row; ++tile) {");
        for line in [
            "const u64 batch = begin0 + tile / across / down;",
            &format!("const u64 first0 = begin1 + tile / across % down * {height};"),
            &format!("const u64 first1 = begin2 + tile % across * {width};"),
            &format!(
                "const u64 size0 = umin(end1 - first0, {height}), size1 = umin(end2 - first1, {width});"
            ),
            "const u64 padded0 = (size0 + ROWS - 1) / ROWS * ROWS;",
            "const u64 padded1 = (size1 + COLUMNS - 1) / COLUMNS * COLUMNS, outputs = padded0 * padded1;",
            &format!(
                "Element* const partials = (Element*)task->shared + tile * partitions * {};",
                tile.outputs()
            ),
        ] {
            self.line(line);
        }
        self.open("for (u64 leaf = 0; leaf < leaves; ++leaf) {");
        self.line("if (leaf > 0) push_tile(env, stack, leaf - 1, totals, outputs);");
        self.open("if (phase == FINISH) {");
        self.line(
            "__builtin_memcpy(totals, partials + leaf * outputs, outputs * sizeof(Element));",
        );
        self.line("continue;");
        self.close();
        self.line("const u64 from = begin + leaf * DEPTH, steps = umin(end - from, DEPTH);");
        (0..2).try_for_each(|side| self.pack(code, side))?;
        self.fold_blocks(code);
        self.close();
        self.line("fold_tile(env, stack, leaves - 1, totals, outputs);");
        self.open("if (phase == PARTIAL) {");
        self.line(
            "__builtin_memcpy(partials + partition * outputs, totals, outputs * sizeof(Element));",
        );
        self.line("continue;");
        self.close();

        self.open("for (u64 i = 0; i < size0; ++i) {");
        self.open("INDEPENDENT for (u64 l = 0; l < size1; ++l) {");
        for (param, name) in code.output.into_iter().zip(["batch", "(first0 + i)", "(first1 + l)"])
        {
            self.printer.bind(param, name);
        }
        self.unpack(&code.core.results, "totals[i * padded1 + l]");
        self.printer.stmts(code.finish);
        (0..3).for_each(|_| self.close());
        Some(())
    }

    /// Defines the types and templates, and lays out the scratch memory.
    fn define_contraction(&mut self, code: ContractionCode<'a>, tile: CacheTile) {
        self.operator(&code.core.operator, None);
        let (kernel, mut widest) = (self.kernel, 4);
        let element = &kernel.element;
        for (side, [name, _]) in SIDES.into_iter().enumerate() {
            let types = self.code.types(code.operands[side]);
            widest = types.iter().chain(element).map(|ty| ty.bytes()).fold(widest, usize::max);
            let arrays: Vec<(String, Type)> =
                types.into_iter().enumerate().map(|(k, ty)| (format!("operand{k}"), ty)).collect();
            let (ty, offset) = (format!("Packed{side}"), self.scratch_bytes);
            self.line(format_args!("{ty}* const restrict {name} = task->scratch + {offset};"));
            let bytes = self.arrays(&ty, &arrays, tile.sides[side] * tile.depth);
            self.scratch_bytes += bytes.next_multiple_of(64);
        }
        let packed = self.scratch_bytes;
        self.line(format_args!("Element* const totals = task->scratch + {packed};"));
        self.line(format_args!("Element* const stack = totals + {};", tile.outputs()));
        let levels = if self.variant.is_narrow { 32 } else { 64 } - tile.depth.ilog2();
        self.scratch_bytes += u64::from(1 + levels) * tile.outputs() * struct_bytes(element) as u64;
        self.define("WIDEST", widest);
        self.define("ROWS", if element.len() == 1 { 4 } else { 2 });
        self.define("DEPTH", tile.depth);
        self.definitions.line(CONTRACTION);
    }

    /// Computes the operands of one side for the steps of a leaf.
    fn pack(&mut self, code: ContractionCode<'a>, side: usize) -> Option<()> {
        let ([name, width], region) = (SIDES[side], code.sides[side]);
        let own = self.kernel.layout().contraction?.sides[side];
        let mut loops = [
            "for (u64 step = 0; step < steps; ++step) {".to_string(),
            format!("for (u64 k = 0; k < padded{side}; ++k) {{"),
        ];
        // A position among several axes takes divisions, which should stay out of the inner loop.
        if own.follows_steps || own.axes.count_ones() > 1 {
            loops.reverse();
        }
        loops.iter().for_each(|line| self.open(line));
        self.line(format_args!("const u64 at = first{side} + umin(k, size{side} - 1);"));
        for (&param, name) in region.params.iter().zip(["batch", "at", "(from + step)"]) {
            self.printer.bind(param, name);
        }
        self.printer.stmts(&region.stmts);
        for (k, &value) in region.yields.iter().enumerate() {
            let value = self.printer.name(value);
            self.line(format_args!("{name}->operand{k}[packed_at(k, step, {width})] = {value};"));
        }
        (0..2).for_each(|_| self.close());
        Some(())
    }

    /// Folds a leaf into `totals`, one block of outputs at a time.
    fn fold_blocks(&mut self, code: ContractionCode<'a>) {
        let each_output = |this: &mut Self, body: &dyn Fn(&mut Self)| {
            this.open("UNROLLED for (u64 r = 0; r < ROWS; ++r) {");
            this.open("VECTORISED for (u64 l = 0; l < COLUMNS; ++l) {");
            body(this);
            (0..2).for_each(|_| this.close());
        };
        let places = ["i * DEPTH + step * ROWS + r", "j * DEPTH + step * COLUMNS + l"];
        for (side, [name, _]) in SIDES.into_iter().enumerate() {
            for (k, &value) in code.operands[side].iter().enumerate() {
                let ty = self.printer.ty(value);
                let cast = if ty == Type::Bool { "(bool)" } else { "" };
                self.printer.bind(value, format!("{cast}{name}->operand{k}[{}]", places[side]));
            }
        }
        let fields = 0..self.kernel.element.len();
        let accumulator = commas(fields.clone().map(|k| format!("acc{k}[r][l]")));
        let fold_step = |this: &mut Self, is_first: bool| {
            each_output(this, &|this| {
                this.printer.stmts(&code.core.body.stmts);
                let mut next = this.element_of(&code.core.body.yields);
                if !is_first {
                    next = format!("combine(env, (Element){{{accumulator}}}, {next})");
                }
                this.line(format_args!("const Element next = {next};"));
                fields
                    .clone()
                    .for_each(|k| this.line(format_args!("acc{k}[r][l] = next.field{k};")));
            });
        };

        self.open("for (u64 j = 0; j < padded1; j += COLUMNS) {");
        self.open("for (u64 i = 0; i < padded0; i += ROWS) {");
        for (k, &ty) in self.kernel.element.iter().enumerate() {
            self.line(format_args!("ALIGNED {} acc{k}[ROWS][COLUMNS];", stored(ty)));
        }
        self.line("u64 step = 0;");
        fold_step(self, true);
        self.open("for (step = 1; step < steps; ++step) {");
        fold_step(self, false);
        self.close();
        each_output(self, &|this| {
            this.line(format_args!(
                "totals[(i + r) * padded1 + j + l] = (Element){{{accumulator}}};"
            ));
        });
        (0..2).for_each(|_| self.close());
    }
}
