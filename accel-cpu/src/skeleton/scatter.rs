//! Prints a scatter, which combines each value into the target at the value's key.
//!
//! A lane loop stages a strip of keys and values, and a scalar loop applies them. To run in
//! parallel, each partition of the points gets private bins, which a second phase merges in order.
//! If the target is too large for that, partitions sort their entries into buckets instead
//! (`bucketed_scatter.h`).

use accel_codegen::c::names;
use accel_ir::text::commas;
use accel_ir::{Loop, Op, Region, Sink, Stmt, Type, Value, Values};

use super::Writer;
use super::walk::FixedBatches;
use crate::strategy::{BINS_BYTES, BUCKETS, Schedule, bin_bytes, entry_bytes, identities};

const BUCKETED_SCATTER: &str = include_str!("../h/bucketed_scatter.h");

impl<'a> Writer<'a> {
    /// With `copies`, each partition has that many private bins for each element of the target.
    /// Without, the target is updated directly.
    pub(super) fn scatter(&mut self, nest: &'a Loop, copies: Option<u64>) -> Option<()> {
        let Sink::Scatter(targets) = &nest.sink else { return None };
        let position = |target| self.kernel.writes.iter().position(|write| write.array == target);
        let columns = targets.iter().map(|&target| position(target).map(names::output));
        let columns = columns.collect::<Option<Vec<_>>>()?;
        self.operator(&nest.operator, None);
        let commit = |this: &mut Self, element: &str| {
            let old = commas(columns.iter().map(|column| format!("{column}[key]")));
            this.line(format_args!(
                "const Element next = combine(env, {element}, (Element){{{old}}});"
            ));
            for (k, column) in columns.iter().enumerate() {
                this.line(format_args!("{column}[key] = next.field{k};"));
            }
        };
        let has_identity = identities(self.kernel).is_some();
        let add_to_bin = match has_identity {
            true => "bin->element = combine(env, element, bin->element);",
            false => {
                "*bin = (Bin){bin->is_used ? combine(env, element, bin->element) : element, true};"
            }
        };
        if let Some(copies) = copies {
            self.private_bins(copies);
            self.open("for (u64 key = begin; phase == FINISH && key < end; ++key) {");
            self.open("for (u64 k = 0; k < partitions; ++k) {");
            self.line("const Bin bin = all[k * pitch + key];");
            if !has_identity {
                self.line("if (!bin.is_used) continue;");
            }
            commit(self, "bin.element");
            self.close();
            self.close();
        }

        let has_buckets = self.variant.schedule == Schedule::BucketedScatter;
        if has_buckets {
            self.buckets(&commit);
        }

        let entry = self.entries(nest, copies.unwrap_or(1));
        let (place, element) = entry.split_at(entry.len() - targets.len());
        // Nothing is applied once a check has failed, so the flag of a point need not be staged if
        // only a failure can make it false.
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
            this.line(format_args!("const Element element = {{{}}};", commas(element)));
            if has_buckets {
                this.open("if (phase == PARTIAL) {");
                this.line("unsorted[held++] = (Entry){key, element};");
                this.line("continue;");
                this.close();
            }
            if copies.is_none() {
                return commit(this, "element");
            }
            this.line("Bin* const bin = own + key + copy;");
            this.line(add_to_bin);
        };
        // Points use the copies round-robin. In the unrolled loop, choosing a copy costs no
        // instruction.
        let copies = copies.unwrap_or(1);
        self.line("const u64 whole = (to - from) / 8 * 8;");
        self.open("for (u64 base = 0; base < whole; base += 8) {");
        self.line("#pragma GCC unroll 8");
        self.open("for (u64 j = 0; j < 8; ++j) {");
        self.line(format_args!("const u64 k = base + j, copy = j % {copies};"));
        apply(self);
        self.close();
        self.close();
        self.open("for (u64 k = whole, copy = 0; k < to - from; ++k) {");
        apply(self);
        self.close();
        self.close();
        if has_buckets {
            self.line("if (phase == PARTIAL) fill_buckets(all + partition, unsorted, held);");
        }
        if copies > 1 {
            self.open("for (u64 key = 0; phase == PARTIAL && key < bins; ++key) {");
            self.line("Bin* const bin = all + partition * pitch + key;");
            self.line("*bin = own[key * COPIES];");
            self.open("for (u64 k = key * COPIES + 1; k < (key + 1) * COPIES; ++k) {");
            if !has_identity {
                self.line("if (!own[k].is_used) continue;");
            }
            self.line("const Element element = own[k].element;");
            self.line(add_to_bin);
            self.close();
            self.close();
        }
        Some(())
    }

    /// Declares `all`, the buckets of every partition, and `unsorted`, which holds the entries of
    /// this one. Prints the phase that applies some buckets, each entry by `commit`.
    fn buckets(&mut self, commit: &dyn Fn(&mut Self, &str)) {
        let key = if self.variant.is_narrow { Type::U32 } else { Type::U64 };
        let (bytes, points) = (
            entry_bytes(self.kernel, &self.variant),
            self.tuning.bucketed_points(self.kernel, &self.variant),
        );
        self.define("BUCKETS", BUCKETS);
        self.define("PARTITION", points);
        self.definitions
            .line(format_args!("typedef struct {{ {key} key; Element element; }} Entry;"));
        self.definitions
            .line(format_args!("_Static_assert(sizeof(Entry) <= {bytes}, \"an entry must fit\");"));
        self.definitions.line(BUCKETED_SCATTER);
        self.scratch_bytes = points * bytes;
        self.line("Partition* const all = task->shared;");
        self.line("Entry* const unsorted = task->scratch;");
        self.line("u64 held = 0;");
        self.open("for (u64 bucket = begin; phase == FINISH && bucket < end; ++bucket) {");
        self.open("for (const Partition* own = all; own < all + partitions; ++own) {");
        self.open(
            "for (u64 k = own->starts[bucket], stop = own->starts[bucket + 1]; k < stop; ++k) {",
        );
        self.line("const u64 key = own->entries[k].key;");
        commit(self, "own->entries[k].element");
        (0..3).for_each(|_| self.close());
    }

    /// Declares `all`, the zeroed bins of every partition, and initialises `own`, the bins that
    /// this partition updates. Replicated bins live on the stack, and are merged into `all` at the
    /// end of the task.
    fn private_bins(&mut self, copies: u64) {
        let identities = identities(self.kernel);
        self.define("COPIES", copies);
        let flag = if identities.is_some() { "" } else { " bool is_used;" };
        self.definitions.line(format_args!("typedef struct {{ Element element;{flag} }} Bin;"));
        let bytes = bin_bytes(self.kernel);
        self.definitions
            .line(format_args!("_Static_assert(sizeof(Bin) <= {bytes}, \"a bin must fit\");"));
        self.line("// Padding prevents false sharing between partitions.");
        self.line("const u64 pitch = bins + 64;");
        self.line("Bin* const all = task->shared;");
        self.line(match copies {
            1 => "Bin* const own = all + partition * pitch;".into(),
            _ => format!("ALIGNED Bin own[{}];", BINS_BYTES / bytes),
        });
        let empty = match identities {
            Some(identities) => self.constant_element(&identities),
            None if copies > 1 => "0".into(),
            None => return,
        };
        self.line(format_args!(
            "for (u64 k = 0; phase == PARTIAL && k < bins * COPIES; ++k) own[k] = (Bin){{{empty}}};"
        ));
    }

    /// Opens the loop over the strips, and stages one strip. Returns the C expression for each
    /// yield of point `k`. The staged key indexes the first of its bin's `copies`.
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
        let (key, strip) = (is_key(1).then_some(1), self.tuning.strip_len(self.kernel));
        self.arrays("Stage", &arrays, strip);
        self.line("Stage stage;");
        self.open(format_args!("for (u64 from = first_row; from < end_row; from += {strip}) {{"));
        self.line(format_args!("const u64 to = umin(from + {strip}, end_row);"));
        self.walk(nest, ["from", "to"], FixedBatches::None, &|this, yields| {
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
