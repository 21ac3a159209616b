//! Fuses a filter into the folds and scatters that are its only users.
//!
//! Those then run over the filter's source, with its test as a guard, and nothing is packed. Maps
//! may stand between, as long as no operation uses an element's position in the filtered vector.

use accel_ir::builder::{Builder, Plain, Rules, inline};
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Binary, Code, Def, Fold, HostStmt, Instr, Kind, Op, Port, Program,
    Requirement, Rule, Signature, SizeDef, SizeId, Stmt, Trim, Type, Value, Work, columns_of,
    sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::fieldwise;
use crate::simplify::sweep_columns;

/// A filter with more users than this is packed.
const MAX_USERS: usize = 64;

pub fn fuse_filters(mut program: Program) -> Program {
    let outputs = program.signature.outputs.clone();
    if block(&mut program.body, &outputs, &mut program.signature) {
        sweep_columns(&mut program);
        drop_lengths(&mut program.body, &outputs);
        sweep_columns(&mut program);
    }
    program
}

/// Rewrites the users of each filter that allows it, and says whether any did.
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
        let packer = trim.sources.first().and_then(|source| work(body, *producers.get(source)?));
        let is_filter = |op: &&ArrayOp| matches!(&op.kind, Kind::Scatter(scatter) if scatter.packs);
        let Some(packer) = packer.filter(is_filter) else { continue };
        if let Some(sieve) = FilterFusion::find(body, trim, packer, &users, &producers) {
            for &(at, sink) in &sieve.sinks {
                replacements.insert(at, sieve.guarded(sink, signature));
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

/// A filter, and all that uses its elements.
struct FilterFusion<'a> {
    trim: &'a Trim,
    packer: &'a ArrayOp,
    /// In program order.
    maps: Vec<&'a ArrayOp>,
    /// With their positions.
    sinks: Vec<(usize, &'a ArrayOp)>,
}

impl<'a> FilterFusion<'a> {
    fn find(
        body: &'a [Instr],
        trim: &'a Trim,
        packer: &'a ArrayOp,
        users: &FxHashMap<ArrayId, Vec<usize>>,
        producers: &FxHashMap<ArrayId, usize>,
    ) -> Option<FilterFusion<'a>> {
        let mut sieve = FilterFusion { trim, packer, maps: Vec::new(), sinks: Vec::new() };
        let mut packed: FxHashSet<ArrayId> = trim.result.columns.iter().copied().collect();
        let users_of = |arrays: &[ArrayId]| -> Vec<usize> {
            arrays.iter().filter_map(|array| users.get(array)).flatten().copied().collect()
        };
        let mut pending = std::collections::BTreeSet::from_iter(users_of(&trim.result.columns));
        while let Some(at) = pending.pop_first() {
            let op = work(body, at).filter(|op| op.space == trim.result.shape)?;
            // An array of one value is as good as a map.
            for fill in
                op.element.reads().iter().filter_map(|array| work(body, *producers.get(array)?))
            {
                let is_fill =
                    fill.kind == Kind::Generate { barrier: false } && fill.space == op.space;
                if is_fill
                    && !packed.contains(&fill.results[0])
                    && is_pointwise(&fill.element, &FxHashSet::default())
                {
                    packed.extend(&fill.results);
                    sieve.maps.push(fill);
                }
            }
            let others = op.kind.codes().into_iter().flat_map(Code::reads).chain(op.defaults());
            let is_plain = is_pointwise(&op.element, &packed)
                && !others.into_iter().any(|array| packed.contains(&array));
            match &op.kind {
                _ if !is_plain || sieve.maps.len() + sieve.sinks.len() >= MAX_USERS => return None,
                Kind::Generate { barrier: false } => {
                    packed.extend(&op.results);
                    pending.extend(users_of(&op.results));
                    sieve.maps.push(op);
                }
                Kind::Fold(_) => sieve.sinks.push((at, op)),
                Kind::Scatter(scatter) if !scatter.packs => sieve.sinks.push((at, op)),
                _ => return None,
            }
        }
        Some(sieve)
    }

    /// The element of `sink` at a point of the source: what `kept` makes of it if the filter keeps
    /// that point, and else what `dropped` gives.
    fn element(
        &self,
        sink: &ArrayOp,
        kept: impl Fn(&mut Builder, Vec<Value>) -> Vec<Value>,
        dropped: impl Fn(&mut Builder) -> Vec<Value>,
    ) -> Code {
        let (mut out, index) = Builder::new(&vec![Type::I64; self.packer.space.len()]);
        let entry = inline(&mut out, &mut Plain, &self.packer.element, &index);
        let values = self.packer.results.iter().zip(self.packer.kind.value(&entry));
        let values: FxHashMap<_, _> = values.collect();
        let yields = out.choose(entry[0], |out, which| {
            if which == 1 {
                return dropped(out);
            }
            let columns = self.trim.result.columns.iter().zip(&self.trim.sources);
            let mut known =
                Known(columns.map(|(&column, source)| (column, *values[source])).collect());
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
            (self.packer.space.clone(), sink.element.types(&sink.element.body.yields));
        let padded = |bits: Vec<u64>| {
            let padding = |out: &mut Builder| {
                types.iter().zip(&bits).map(|(&ty, &bits)| out.constant(ty, bits)).collect()
            };
            let element = self.element(sink, |_, values| values, padding);
            vec![ArrayOp { space: space.clone(), element, ..sink.clone() }]
        };
        // An entry of zeros is not wanted.
        let Kind::Fold(fold) = &sink.kind else { return padded(vec![0; types.len()]) };
        let ops = fieldwise(&fold.operator.body, &fold.operator.values);
        let identities =
            |ops: Vec<Binary>| ops.iter().zip(&types).map(|(op, &ty)| op.identity(ty)).collect();
        if let Some(bits) = ops.and_then(identities) {
            return padded(bits);
        }

        // Each element gets a first field that says whether it is there.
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

/// Combines two elements whose first fields say whether they are there.
fn combine_present(out: &mut Builder, operator: &Code, a: &[Value], b: &[Value]) -> Vec<Value> {
    let [both, either] = [Binary::And, Binary::Or].map(|op| out.binary(op, a[0], b[0]));
    let values = out.choose(both, |out, which| match which {
        0 => inline(out, &mut Plain, operator, &[&a[1..], &b[1..]].concat()),
        _ => a[1..].iter().zip(&b[1..]).map(|(&x, &y)| out.select(a[0], x, y)).collect(),
    });
    [vec![either], values].concat()
}

/// Whether `code` uses its index just to read the `packed` columns, and reads them nowhere else.
fn is_pointwise(code: &Code, packed: &FxHashSet<ArrayId>) -> bool {
    let (index, mut reads, mut uses, mut is_own) = (&code.body.params[..], 0, 0, true);
    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::Let(value) = stmt
            && let Def { op: Op::Read(array), args, .. } = &code.values[*value]
            && packed.contains(array)
        {
            (reads, is_own) = (reads + 1, is_own && args[..] == *index);
        }
    });
    code.body.each_use(&code.values, &mut |value| uses += usize::from(index.contains(&value)));
    is_own && reads == uses
}

/// Replaces the reads of some columns.
struct Known(FxHashMap<ArrayId, Value>);

impl Rules for Known {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let known = if let Op::Read(array) = def.op { self.0.get(&array) } else { None };
        known.copied().unwrap_or_else(|| out.push(def))
    }
}

/// Removes each trim that has no columns left. If its length is still needed, a fold counts it, and
/// the host reads that after all the work that can do without it.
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

    // A scan that only gives such a length becomes a fold, which goes just before the host reads it.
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
        // A fold with no seed gives padding if the filter keeps nothing, which a late check reports.
        if let Instr::Work(op) = &instr
            && matches!(&op.kind, Kind::Fold(fold) if fold.seed.is_none())
            && delayed.iter().any(|instr| matches!(instr, Instr::Host(HostStmt::Require(_))))
        {
            late_arrays.extend(op.results.iter().copied());
        }
        if is_late {
            late_sizes.extend(instr.new_sizes());
            late_arrays.extend(instr.results());
            // Work may count on a check without naming the length, as when two sizes equal it.
            if let Instr::Host(HostStmt::Require(check)) = &instr {
                late_sizes.extend(&check.operands);
            }
        }
        if is_late { &mut delayed } else { &mut *body }.push(instr);
    }
    body.append(&mut delayed);
}

/// Turns a scan into a fold, if nothing is `read` of it but its total.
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
