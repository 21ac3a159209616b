//! This pass fuses a filter into the folds and scatters that are its only consumers.
//!
//! Those consumers then run over the filter's source with its predicate as a guard, so no stream
//! compaction is needed. Maps may lie between the filter and its consumers, as long as no operation
//! uses an element's position in the filtered vector. The program must be simplified, so that equal
//! sizes have one name.

use accel_ir::builder::{Builder, Plain, Rules, inline};
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Binary, Code, Def, Fold, HostStmt, Instr, Kind, Op, Port, Program,
    Requirement, Rule, Signature, SizeDef, SizeId, Stmt, Trim, Type, Value, Work, columns_of,
    sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::fieldwise;
use crate::simplify::remove_dead_columns;

/// A filter with more users than this is compacted rather than fused.
const MAX_USERS: usize = 64;

pub fn fuse_filters(mut program: Program) -> Program {
    let outputs = program.signature.outputs.clone();
    if block(&mut program.body, &outputs, &mut program.signature) {
        remove_dead_columns(&mut program);
        drop_lengths(&mut program.body, &outputs);
        remove_dead_columns(&mut program);
    }
    program
}

/// Rewrites the consumers of each filter that can be fused, and returns whether there was any.
fn block(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) -> bool {
    let mut has_changed = false;
    for instr in body.iter_mut() {
        if let Instr::Control(control) = instr {
            for inner in &mut control.blocks {
                has_changed |= block(&mut inner.body, &inner.yields, signature);
            }
        }
    }
    if !body.iter().any(|instr| matches!(instr, Instr::Trim(_))) {
        return has_changed;
    }
    let (mut users, mut producers) = (FxHashMap::<_, Vec<usize>>::default(), FxHashMap::default());
    for (at, instr) in body.iter().enumerate() {
        instr.uses().into_iter().for_each(|array| users.entry(array).or_default().push(at));
        producers.extend(instr.results().into_iter().map(|array| (array, at)));
    }
    columns_of(yields).for_each(|array| users.entry(array).or_default().push(body.len()));

    let mut replacements = FxHashMap::default();
    for instr in body.iter() {
        let Instr::Trim(trim) = instr else { continue };
        let compaction =
            trim.sources.first().and_then(|source| work(body, *producers.get(source)?));
        let is_filter =
            |op: &&ArrayOp| matches!(&op.kind, Kind::Scatter(scatter) if scatter.compacts);
        let Some(compaction) = compaction.filter(is_filter) else { continue };
        if let Some(filter) = FilterFusion::find(body, trim, compaction, &users, &producers) {
            for &(at, sink) in &filter.sinks {
                replacements.insert(at, filter.guarded(sink, signature));
            }
        }
    }
    has_changed |= !replacements.is_empty();
    for (at, instr) in std::mem::take(body).into_iter().enumerate() {
        match replacements.remove(&at) {
            Some(ops) => body.extend(ops.into_iter().map(|op| Instr::Work(Box::new(op)))),
            None => body.push(instr),
        }
    }
    has_changed
}

fn work(body: &[Instr], at: usize) -> Option<&ArrayOp> {
    if let Instr::Work(op) = body.get(at)? { Some(op) } else { None }
}

/// A filter, and all the operations that use its elements.
struct FilterFusion<'a> {
    trim: &'a Trim,
    /// The scatter that would compact the selected elements.
    compaction: &'a ArrayOp,
    /// The maps between the filter and its sinks, in program order.
    maps: Vec<&'a ArrayOp>,
    /// The folds and scatters that consume the elements, with their positions in the block.
    sinks: Vec<(usize, &'a ArrayOp)>,
}

impl<'a> FilterFusion<'a> {
    fn find(
        body: &'a [Instr],
        trim: &'a Trim,
        compaction: &'a ArrayOp,
        users: &FxHashMap<ArrayId, Vec<usize>>,
        producers: &FxHashMap<ArrayId, usize>,
    ) -> Option<FilterFusion<'a>> {
        let mut filter = FilterFusion { trim, compaction, maps: Vec::new(), sinks: Vec::new() };
        let mut filtered: FxHashSet<ArrayId> = trim.result.columns.iter().copied().collect();
        let users_of = |arrays: &[ArrayId]| -> Vec<usize> {
            arrays.iter().filter_map(|array| users.get(array)).flatten().copied().collect()
        };
        let mut pending = std::collections::BTreeSet::from_iter(users_of(&trim.result.columns));
        while let Some(at) = pending.pop_first() {
            let op = work(body, at).filter(|op| op.space == trim.result.shape)?;
            // An array that is filled with one value can be treated as a map of the filtered
            // vector.
            for fill in
                op.element.reads().iter().filter_map(|array| work(body, *producers.get(array)?))
            {
                let is_fill =
                    fill.kind == Kind::Generate { barrier: false } && fill.space == op.space;
                if is_fill
                    && !filtered.contains(&fill.results[0])
                    && is_pointwise(&fill.element, &FxHashSet::default())
                {
                    filtered.extend(&fill.results);
                    filter.maps.push(fill);
                }
            }
            let others = op.kind.codes().into_iter().flat_map(Code::reads).chain(op.defaults());
            let is_plain = is_pointwise(&op.element, &filtered)
                && !others.into_iter().any(|array| filtered.contains(&array));
            match &op.kind {
                _ if !is_plain || filter.maps.len() + filter.sinks.len() >= MAX_USERS => {
                    return None;
                }
                Kind::Generate { barrier: false } => {
                    filtered.extend(&op.results);
                    pending.extend(users_of(&op.results));
                    filter.maps.push(op);
                }
                Kind::Fold(_) => filter.sinks.push((at, op)),
                Kind::Scatter(scatter) if !scatter.compacts => filter.sinks.push((at, op)),
                _ => return None,
            }
        }
        Some(filter)
    }

    /// Builds the element function of `sink` over the filter's source. Where the predicate holds,
    /// it yields `kept` of the sink's element, and elsewhere it yields `dropped`.
    fn element(
        &self,
        sink: &ArrayOp,
        kept: impl Fn(&mut Builder, Vec<Value>) -> Vec<Value>,
        dropped: impl Fn(&mut Builder) -> Vec<Value>,
    ) -> Code {
        let (mut out, index) = Builder::new(&vec![Type::I64; self.compaction.space.len()]);
        let entry = inline(&mut out, &mut Plain, &self.compaction.element, &index);
        let values = self.compaction.results.iter().zip(self.compaction.kind.value(&entry));
        let values: FxHashMap<_, _> = values.collect();
        let yields = out.if_else(entry[0], |out, which| {
            if which == 1 {
                return dropped(out);
            }
            let columns = self.trim.result.columns.iter().zip(&self.trim.sources);
            let mut known =
                Substitution(columns.map(|(&column, source)| (column, *values[source])).collect());
            let unused = [out.constant(Type::I64, 0)];
            for map in &self.maps {
                let values = inline(out, &mut known, &map.element, &unused);
                known.0.extend(map.results.iter().copied().zip(values));
            }
            let values = inline(out, &mut known, &sink.element, &unused);
            kept(out, values)
        });
        out.finish(yields)
    }

    /// The operations that take the place of `sink`.
    fn guarded(&self, sink: &ArrayOp, signature: &mut Signature) -> Vec<ArrayOp> {
        let (space, types) =
            (self.compaction.space.clone(), sink.element.types(&sink.element.body.yields));
        let padded = |bits: Vec<u64>| {
            let padding = |out: &mut Builder| {
                types.iter().zip(&bits).map(|(&ty, &bits)| out.constant(ty, bits)).collect()
            };
            let element = self.element(sink, |_, values| values, padding);
            vec![ArrayOp { space: space.clone(), element, ..sink.clone() }]
        };
        // A scatter entry of zeros has a false flag, so it writes nothing.
        let Kind::Fold(fold) = &sink.kind else { return padded(vec![0; types.len()]) };
        let ops = fieldwise(&fold.operator.body, &fold.operator.values);
        let identities =
            |ops: Vec<Binary>| ops.iter().zip(&types).map(|(op, &ty)| op.identity(ty)).collect();
        if let Some(bits) = ops.and_then(identities) {
            return padded(bits);
        }

        // No identity is known to pad with, so each element gets a leading flag that says whether
        // it is present.
        let fields = [&[Type::Bool], &types[..]].concat();
        let present =
            |out: &mut Builder, values| [vec![out.constant(Type::Bool, 1)], values].concat();
        let element = self.element(sink, present, |out| out.zeros(&fields));
        let (mut out, both) = Builder::new(&fields.repeat(2));
        let (a, b) = both.split_at(fields.len());
        let combined = combine_present(&mut out, &fold.operator, a, b);
        let lifted = Fold { kept: 0, operator: out.finish(combined), seed: None, offsets: None };
        let column = |&ty| signature.arrays.push(ArrayType { ty, shape: Vec::new() });
        let results: Vec<ArrayId> = fields.iter().map(column).collect();

        let (mut out, _) = Builder::new(&[]);
        let read = |(&array, &ty)| out.push(Def::new(ty, Op::Read(array), &[]));
        let mut total: Vec<Value> = results.iter().zip(&fields).map(read).collect();
        if let Some(seed) = &fold.seed {
            let seed = inline(&mut out, &mut Plain, seed, &[]);
            let seed = present(&mut out, seed);
            total = combine_present(&mut out, &fold.operator, &seed, &total);
        }
        let (site, kind) = (sink.site, Kind::Generate { barrier: false });
        let seeded = out.finish(total[1..].to_vec());
        vec![
            ArrayOp { site, space, element, kind: Kind::Fold(Box::new(lifted)), results },
            ArrayOp {
                site,
                space: Vec::new(),
                element: seeded,
                kind,
                results: sink.results.clone(),
            },
        ]
    }
}

/// Combines two optional elements, whose first fields say whether they are present.
fn combine_present(out: &mut Builder, operator: &Code, a: &[Value], b: &[Value]) -> Vec<Value> {
    let [both, either] = [Binary::And, Binary::Or].map(|op| out.binary(op, a[0], b[0]));
    let values = out.if_else(both, |out, which| match which {
        0 => inline(out, &mut Plain, operator, &[&a[1..], &b[1..]].concat()),
        _ => a[1..].iter().zip(&b[1..]).map(|(&x, &y)| out.select(a[0], x, y)).collect(),
    });
    [vec![either], values].concat()
}

/// Whether `code` uses its index only to read the `filtered` columns, and reads them at no other
/// index.
fn is_pointwise(code: &Code, filtered: &FxHashSet<ArrayId>) -> bool {
    let (index, mut reads, mut uses, mut is_own) = (&code.body.params[..], 0, 0, true);
    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::Let(value) = stmt
            && let Def { op: Op::Read(array), args, .. } = &code.values[*value]
            && filtered.contains(array)
        {
            (reads, is_own) = (reads + 1, is_own && args[..] == *index);
        }
    });
    code.body.each_use(&code.values, &mut |value| uses += usize::from(index.contains(&value)));
    is_own && reads == uses
}

/// Replaces each read of some columns by a given value.
struct Substitution(FxHashMap<ArrayId, Value>);

impl Rules for Substitution {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let known = if let Op::Read(array) = def.op { self.0.get(&array) } else { None };
        known.copied().unwrap_or_else(|| out.push(def))
    }
}

/// Removes each trim that has no columns left. If the filtered length is still needed, a fold
/// counts it, and the host reads the count after all the work that does not depend on it.
fn drop_lengths(body: &mut Vec<Instr>, yields: &[Port]) {
    body.retain(
        |instr| !matches!(instr, Instr::Host(HostStmt::Require(check)) if always_holds(check)),
    );
    let mut needed: FxHashSet<SizeId> = sizes_of(yields).collect();
    let mut read = FxHashSet::from_iter(columns_of(yields));
    for instr in body.iter_mut() {
        if let Instr::Control(control) = instr {
            control
                .blocks
                .iter_mut()
                .for_each(|inner| drop_lengths(&mut inner.body, &inner.yields));
        }
        read.extend(instr.uses());
        instr.each(&mut |inner| {
            needed.extend(inner.sizes());
            if let Instr::Control(control) = inner {
                needed.extend(control.blocks.iter().flat_map(|block| sizes_of(&block.yields)));
            }
        });
    }

    // A scan that now only computes such a length becomes a fold, placed just before the host reads
    // it.
    let is_length = |trim: &Trim| trim.sources.is_empty();
    let lengths = body
        .iter()
        .filter_map(|instr| if let Instr::Trim(trim) = instr { Some(trim) } else { None });
    let counts: FxHashSet<ArrayId> =
        lengths.filter(|trim| is_length(trim)).map(|trim| trim.count).collect();
    let mut delayed = Vec::new();
    let (mut late_sizes, mut late_arrays) = (FxHashSet::default(), FxHashSet::default());
    for mut instr in std::mem::take(body) {
        let is_counting = match &mut instr {
            Instr::Trim(trim) if is_length(trim) && !needed.contains(&trim.result.shape[0]) => {
                continue;
            }
            Instr::Trim(trim) if is_length(trim) => {
                instr =
                    Instr::Host(HostStmt::Size(trim.result.shape[0], SizeDef::Read(trim.count)));
                true
            }
            Instr::Work(op) if counts.contains(&op.results[0]) => count_only(op, &read),
            _ => false,
        };
        let is_late = match &instr {
            _ if is_counting => true,
            _ if delayed.is_empty() => false,
            Instr::Host(stmt) if stmt.array().is_none() => true,
            Instr::Work(op) => {
                op.sizes().iter().any(|size| late_sizes.contains(size))
                    || instr.uses().iter().any(|array| late_arrays.contains(array))
            }
            _ => {
                body.append(&mut delayed);
                false
            }
        };
        // A fold without a seed yields padding if the filter keeps nothing. A delayed check reports
        // that case, so the fold's users must wait for the check.
        if let Instr::Work(op) = &instr
            && matches!(&op.kind, Kind::Fold(fold) if fold.seed.is_none())
            && delayed.iter().any(|instr| matches!(instr, Instr::Host(HostStmt::Require(_))))
        {
            late_arrays.extend(op.results.iter().copied());
        }
        if is_late {
            late_sizes.extend(instr.new_sizes());
            late_arrays.extend(instr.results());
            // Work may rely on a check without naming the length, as when two other sizes both
            // equal it.
            if let Instr::Host(HostStmt::Require(check)) = &instr {
                late_sizes.extend(&check.operands);
            }
        }
        if is_late { &mut delayed } else { &mut *body }.push(instr);
    }
    body.append(&mut delayed);
}

/// Turns a scan into a fold if only its total is in `read`, and returns whether it did.
fn count_only(op: &mut ArrayOp, read: &FxHashSet<ArrayId>) -> bool {
    let Kind::Scan(scan) = &op.kind else { return false };
    let is_total = !op.results[1..].iter().any(|array| read.contains(array));
    if is_total {
        let fold = Fold { kept: 0, operator: scan.operator.clone(), seed: None, offsets: None };
        op.kind = Kind::Fold(Box::new(fold));
        op.results.truncate(1);
    }
    is_total
}

fn always_holds(Requirement { rule, operands, .. }: &Requirement) -> bool {
    let (first, second) = operands.split_at(operands.len() / 2);
    *rule == Rule::EqualShapes && first == second
}

#[cfg(test)]
mod tests {
    use super::fuse_filters;
    use crate::testing::*;

    fn positives() -> Acc<i32, Dim1> {
        input::<i32>().filter(|x| x.gt(0))
    }

    #[test]
    fn a_folded_filter_becomes_a_guard() {
        let program = simplified(positives().map(|x| x * x).sum());
        check(&program, &["scan", "scatter", "fold"]);
        check(
            &fuse_filters(program),
            &["!scan", "!scatter", "fold [n0]", "if ", " * ", "else", "yield 0"],
        );
    }

    #[test]
    fn an_operator_without_a_known_identity_gets_a_presence_flag() {
        let program = fuse_filters(simplified(positives().fold(|a, b| a + b + a * b, 0)));
        check(&program, &["!scatter", "fold [n0]", "by |v0, v1, v2, v3|"]);
    }

    #[test]
    fn the_length_of_a_fused_filter_is_counted_by_a_fold() {
        let kept = positives();
        let program = fuse_filters(simplified((kept.sum(), iota(kept.len()))));
        check(&program, &["!scan", "!scatter"]);
        check(&program, &["fold [n0]", "fold [n0]", "n1 = ", "generate [n1]"]);
    }

    #[test]
    fn a_filter_stays_if_its_elements_or_their_positions_are_needed() {
        let kept = positives();
        check(&fuse_filters(simplified((&kept, kept.sum()))), &["scan", "scatter", "fold"]);
        check(&fuse_filters(simplified(kept.argmax())), &["scan", "scatter", "fold"]);
    }
}
