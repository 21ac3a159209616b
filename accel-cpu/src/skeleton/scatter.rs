//! Combines values into places. The lanes stage a strip of keys and values, and a plain loop
//! applies them.

use accel_codegen::c::names;
use accel_ir::text::commas;
use accel_ir::{Loop, Op, Region, Sink, Stmt, Type, Value, Values};

use super::Writer;
use super::walk::Groups;
use crate::strategy::{BINS_BYTES, bin_bytes, identities};

impl<'a> Writer<'a> {
    /// With `copies`, each slot has that many bins of its own for each element of the target.
    pub(super) fn scatter(&mut self, nest: &'a Loop, copies: Option<u64>) -> Option<()> {
        let Sink::Scatter(targets) = &nest.sink else { return None };
        let position = |target| self.kernel.writes.iter().position(|write| write.array == target);
        let columns = targets.iter().map(|&target| position(target).map(names::output));
        let columns = columns.collect::<Option<Vec<_>>>()?;
        self.operator(&nest.operator, None);
        let commit = |this: &mut Self, part: &str| {
            let old = commas(columns.iter().map(|column| format!("{column}[key]")));
            this.line(format_args!("const Part next = combine(env, {part}, (Part){{{old}}});"));
            for (k, column) in columns.iter().enumerate() {
                this.line(format_args!("{column}[key] = next.field{k};"));
            }
        };
        let has_identity = identities(self.kernel).is_some();
        let add_to_bin = match has_identity {
            true => "bin->part = combine(env, part, bin->part);",
            false => "*bin = (Bin){bin->is_used ? combine(env, part, bin->part) : part, true};",
        };
        if let Some(copies) = copies {
            self.own_bins(copies);
            self.open("for (u64 key = begin; phase == FINISH && key < end; ++key) {");
            self.open("for (u64 k = 0; k < slots; ++k) {");
            self.line("const Bin bin = all[k * room + key];");
            if !has_identity {
                self.line("if (!bin.is_used) continue;");
            }
            commit(self, "bin.part");
            self.close();
            self.close();
        }

        let entry = self.entries(nest, copies.unwrap_or(1));
        let (place, part) = entry.split_at(entry.len() - targets.len());
        // Nothing is applied once a check has failed, so a point that only failed need not be left
        // out.
        if !self.kernel.checks.is_empty() {
            self.line("if (failed || task->failure[0]) goto done;");
        }
        let apply = |this: &mut Self| {
            this.line(format_args!("if (!{}) continue;", place[0]));
            // A target of rank 0 has no offset.
            this.line(format_args!(
                "const u64 key = {};",
                place.get(1).map_or("0", String::as_str)
            ));
            this.line(format_args!("const Part part = {{{}}};", commas(part)));
            if copies.is_none() {
                return commit(this, "part");
            }
            this.line("Bin* const bin = own + key + copy;");
            this.line(add_to_bin);
        };
        // The points take the copies in turn. In an unrolled round, that costs no instruction.
        let copies = copies.unwrap_or(1);
        self.line("const u64 whole = (to - from) / 8 * 8;");
        self.open("for (u64 round = 0; round < whole; round += 8) {");
        self.line("#pragma GCC unroll 8");
        self.open("for (u64 turn = 0; turn < 8; ++turn) {");
        self.line(format_args!("const u64 k = round + turn, copy = turn % {copies};"));
        apply(self);
        self.close();
        self.close();
        self.open("for (u64 k = whole, copy = 0; k < to - from; ++k) {");
        apply(self);
        self.close();
        self.close();
        if copies > 1 {
            self.open("for (u64 key = 0; phase == PART && key < bins; ++key) {");
            self.line("Bin* const bin = all + slot * room + key;");
            self.line("*bin = own[key * COPIES];");
            self.open("for (u64 k = key * COPIES + 1; k < (key + 1) * COPIES; ++k) {");
            if !has_identity {
                self.line("if (!own[k].is_used) continue;");
            }
            self.line("const Part part = own[k].part;");
            self.line(add_to_bin);
            self.close();
            self.close();
        }
        Some(())
    }

    /// Declares `all` bins, which start as zeros, and readies the slot's `own`. Copies lie apart from
    /// those, and the slot combines them when it is done.
    fn own_bins(&mut self, copies: u64) {
        let identities = identities(self.kernel);
        self.define("COPIES", copies);
        let flag = if identities.is_some() { "" } else { " bool is_used;" };
        self.definitions.line(format_args!("typedef struct {{ Part part;{flag} }} Bin;"));
        let bytes = bin_bytes(self.kernel);
        self.definitions
            .line(format_args!("_Static_assert(sizeof(Bin) <= {bytes}, \"a bin must fit\");"));
        self.line("// No two slots share a line of the cache.");
        self.line("const u64 room = bins + 64;");
        self.line("Bin* const all = task->shared;");
        self.line(match copies {
            1 => "Bin* const own = all + slot * room;".into(),
            _ => format!("ALIGNED Bin own[{}];", BINS_BYTES / bytes),
        });
        let empty = match identities {
            Some(identities) => self.constant_part(&identities),
            None if copies > 1 => "0".into(),
            None => return,
        };
        self.line(format_args!(
            "for (u64 k = 0; phase == PART && k < bins * COPIES; ++k) own[k] = (Bin){{{empty}}};"
        ));
    }

    /// Opens the loop over the strips, and stages one. Gives the expression for each yield of point
    /// `k`. Its key is that of the first of the `copies` of its bin.
    fn entries(&mut self, nest: &'a Loop, copies: u64) -> Vec<String> {
        let (yields, values) = (&nest.body.yields, &self.code.values);
        let inside = nest.tile.as_ref().map_or(yields, |tile| &tile.body.yields);
        let mut bodies = [&nest.body].into_iter().chain(nest.tile.as_ref().map(|tile| &tile.body));
        let is_wanted = bodies.all(|body| is_true_or_fails(values, body, body.yields[0]));
        let is_key = |k: usize| k == 1 && yields.len() == 2 + self.kernel.element.len();
        let is_staged = |&k: &usize| {
            is_key(k) || !matches!(values[yields[k]].op, Op::Const(_)) || inside[k] != yields[k]
        };
        let ty = |k: usize| {
            if is_key(k) && self.variant.is_narrow { Type::U32 } else { values[yields[k]].ty }
        };
        let staged = Vec::from_iter((0..yields.len()).skip(is_wanted.into()).filter(is_staged));
        let arrays = Vec::from_iter(staged.iter().map(|&k| (format!("entry{k}"), ty(k))));
        let (key, strip) = (is_key(1).then_some(1), self.tuning.strip_of(self.kernel));
        self.arrays("Stage", &arrays, strip);
        self.line("Stage stage;");
        self.open(format_args!("for (u64 from = first_row; from < end_row; from += {strip}) {{"));
        self.line(format_args!("const u64 to = least(from + {strip}, end_row);"));
        self.walk(nest, ["from", "to"], Groups::None, &|this, yields| {
            for &k in &staged {
                let mut value = this.printer.name(yields[k]);
                if key == Some(k) && copies > 1 {
                    value = format!("(u32){value} * COPIES");
                }
                this.line(format_args!("stage.entry{k}[at - from + l] = {value};"));
            }
        });
        let entry = |k| match k {
            0 if is_wanted => "true".into(),
            _ if staged.contains(&k) => format!("stage.entry{k}[k]"),
            _ => self.printer.name(yields[k]),
        };
        (0..yields.len()).map(entry).collect()
    }
}

/// Whether a `bool` of a region is true unless a check fails.
fn is_true_or_fails(values: &Values, region: &Region, flag: Value) -> bool {
    let by_choice = |stmt: &Stmt| {
        let Stmt::If(choice) = stmt else { return false };
        let position = choice.results.iter().position(|&result| result == flag);
        position.is_some_and(|k| {
            choice.branches.iter().all(|one| is_true_or_fails(values, one, one.yields[k]))
        })
    };
    matches!(values[flag].op, Op::Const(1) | Op::Fail(_)) || region.stmts.iter().any(by_choice)
}
