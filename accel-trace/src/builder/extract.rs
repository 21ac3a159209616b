//! Copies the arena entries that a closure's results depend on into self-contained IR [`Code`].
//!
//! Entries from outside the closure are copied in too, provided that they depend on no parameter of
//! another closure. Those that do are [captured](crate::nested), and the code reads their columns.
//! Every use of an `Exp` outside its scope is detected here.

use accel_ir::error::{Error, ErrorKind, Result, Site, internal};
use accel_ir::limits::MAX_NESTING;
use accel_ir::{
    Args, Code, Def, Given, Id, If, Op, Origin, Region, Stmt, Type, Value, Values, While,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::OpBuilder;
use super::capture::{self, Columns};
use crate::Handle;
use crate::arena::{Address, Arena, EntryKind, Target, TracedRegion, UniqueId};
use crate::graph::too_many_operations;

fn escaped(site: Site) -> Error {
    site.advise(
        ErrorKind::Scope,
        "an `Exp` is used outside the closure or branch that made it",
        "return it from there instead. The operator of a fold, a scan or a `permute` cannot pass its \
         operands to an array operation. To keep a scalar for long outside any closure, make it an \
         array with `unit`",
    )
}

fn outlived(site: Site) -> Error {
    site.advise(
        ErrorKind::Scope,
        "an `Exp` that was made outside any closure reads an array that has been dropped",
        "an `Exp` keeps its arrays only until its first use. To keep a scalar for longer, make it \
         an array with `unit`",
    )
}

/// Which of the entries that depend on the parameters of other regions are captured. The rest are
/// copied.
#[derive(Clone, Copy)]
pub(super) enum Boundary {
    /// All of them, so that they are computed once for all the closure's elements.
    Closure,
    /// Only those parameters, and what has been captured before. The region `closed` counts as open.
    Parameters { closed: Option<UniqueId> },
}

/// The code of `function`, which is the innermost open closure or has no entries of its own.
pub(super) fn extract(
    arena: &mut Arena,
    builder: &mut OpBuilder,
    function: &TracedRegion,
    boundary: Boundary,
) -> Result<Code> {
    if arena.is_full() {
        return Err(too_many_operations(Some(builder.site)));
    }
    let (contents, captured) = needed_entries(arena, builder.site, function, boundary)?;
    let columns = |(address, ty)| {
        (address, capture::columns(arena, builder.site, Handle::Entry(ty, address)))
    };
    let mut extractor = Extractor {
        captured: captured.into_iter().map(columns).collect(),
        arena,
        builder,
        contents,
        values: Values::default(),
        visible: FxHashMap::default(),
        from_root: Vec::new(),
        origins: Vec::new(),
    };
    let body = extractor.region(function, 0)?;
    let Extractor { values, from_root, origins, .. } = extractor;
    arena.mark_used(&from_root);
    Ok(Code { values, body, origins })
}

type Contents = FxHashMap<UniqueId, Vec<(Address, Type)>>;

/// Finds the entries that the function's results depend on, and groups them by region in the order
/// in which they were recorded. Also returns those that are to be captured.
fn needed_entries(
    arena: &Arena,
    site: Site,
    function: &TracedRegion,
    boundary: Boundary,
) -> Result<(Contents, Vec<(Address, Type)>)> {
    let is_open = |region| {
        arena.is_open(region)
            || matches!(boundary, Boundary::Parameters { closed } if closed == Some(region))
    };
    let mut contents = Contents::from_iter([(function.region, Vec::new())]);
    let mut seen = FxHashSet::default();
    let mut needed = Vec::new();
    let mut pending: Vec<Handle> = function.yields.to_vec();
    while let Some(handle) = pending.pop() {
        let Handle::Entry(ty, address) = handle else { continue };
        if !seen.insert(address) {
            continue;
        }
        let entry = arena.entry(address).ok_or_else(|| escaped(site))?;
        let is_captured = entry.varies_with.is_some()
            && entry.region != function.region
            && is_open(entry.region)
            && match (&entry.kind, boundary) {
                (EntryKind::Param, _) => true,
                (EntryKind::If(..) | EntryKind::While { .. }, _) => false,
                (_, Boundary::Closure) => ty.as_local().is_none(),
                (_, Boundary::Parameters { .. }) => arena.captures.contains_key(&address),
            };
        needed.push((address, ty, entry, is_captured));
        match &entry.kind {
            _ if is_captured => {}
            EntryKind::Param | EntryKind::Size(_) => {}
            EntryKind::Op(_, args) | EntryKind::Read(_, args) => pending.extend(args),
            EntryKind::Result(source, _) => pending.push(*source),
            EntryKind::If(test, _) => pending.push(*test),
            EntryKind::While { init, .. } => pending.extend(init),
            EntryKind::Group(_) => return Err(internal("a group of handles was never opened")),
        }
        if let EntryKind::If(_, regions) | EntryKind::While { regions, .. } = &entry.kind {
            for inner in &**regions {
                contents.insert(inner.region, Vec::new());
                pending.extend(&inner.yields);
            }
        }
    }
    needed.sort_unstable_by_key(|(address, ..)| *address);
    let mut captured = Vec::new();
    for (address, ty, entry, is_captured) in needed {
        let is_param = matches!(entry.kind, EntryKind::Param);
        let region = match entry.region {
            own if contents.contains_key(&own) => own,
            closed if !is_open(closed) => return Err(escaped(site)),
            _ => function.region,
        };
        captured.extend(is_captured.then_some((address, ty)));
        if is_captured || !is_param {
            contents.entry(region).or_default().push((address, ty));
        }
    }
    Ok((contents, captured))
}

struct Extractor<'a> {
    arena: &'a Arena,
    builder: &'a mut OpBuilder,
    contents: Contents,
    captured: FxHashMap<Address, Columns>,
    values: Values,
    /// The IR values of each entry that is in scope in the region being written.
    visible: FxHashMap<Address, Args>,
    /// The root entries that this code uses to read a size or a column.
    from_root: Vec<Address>,
    origins: Vec<Origin>,
}

impl Extractor<'_> {
    fn region(&mut self, traced: &TracedRegion, depth: usize) -> Result<Region> {
        if depth > MAX_NESTING {
            let what = format!("scalar control flow nests more than {MAX_NESTING} deep");
            return Err(self.builder.site.blame(ErrorKind::Limit, what));
        }
        let mut region = Region::default();
        let mut defined = Vec::new();
        for &param in &traced.params {
            let value = self.bound(param.ty());
            region.params.push(value);
            if let Handle::Entry(_, address) = param {
                self.visible.insert(address, Args::from_slice(&[value]));
                defined.push(address);
            }
        }
        for (address, ty) in self.contents.remove(&traced.region).unwrap_or_default() {
            let is_captured = self.captured.contains_key(&address);
            let values = self.entry(address, ty, &mut region.stmts, depth)?;
            self.origins.extend(self.origin(address, &values).filter(|_| !is_captured));
            self.visible.insert(address, values);
            defined.push(address);
        }
        region.yields = self.values_of(&traced.yields)?.into_vec();
        for address in defined {
            self.visible.remove(&address);
        }
        Ok(region)
    }

    /// The origin of an entry, if it has one whose operands are all in scope.
    fn origin(&self, address: Address, values: &[Value]) -> Option<Origin> {
        let (site, operands) = self.arena.entry(address)?.origin.as_deref()?;
        let given = |operand: &Handle| match *operand {
            Handle::Const(ty, bits) => Some(Given::Const(ty, bits)),
            Handle::Entry(_, address) => Some(Given::Value(self.visible.get(&address)?[0])),
        };
        let operands = operands.iter().map(given).collect::<Option<_>>()?;
        Some(Origin { site: *site, result: values[0], operands })
    }

    fn regions(
        &mut self,
        [first, second]: &[TracedRegion; 2],
        depth: usize,
    ) -> Result<[Region; 2]> {
        Ok([self.region(first, depth + 1)?, self.region(second, depth + 1)?])
    }

    fn entry(
        &mut self,
        address: Address,
        ty: Type,
        stmts: &mut Vec<Stmt>,
        depth: usize,
    ) -> Result<Args> {
        if let Some(columns) = self.captured.remove(&address) {
            let mut define = |def| {
                let value = self.values.push(def);
                stmts.push(Stmt::Let(value));
                value
            };
            let read = |(column, ty): &(_, Type)| {
                Def::new(*ty, Op::Read(self.builder.depend_on(column)), &[])
            };
            let args: Args = columns.iter().map(read).map(&mut define).collect();
            return Ok(match ty.as_local() {
                Some(_) => Args::from_slice(&[define(Def { ty, op: Op::Pack, args })]),
                None => args,
            });
        }
        let entry = self.arena.entry(address).ok_or_else(|| escaped(self.builder.site))?;
        let (op, args) = match &entry.kind {
            EntryKind::Op(op, args) => (*op, &args[..]),
            EntryKind::Size(size) => (Op::Size(self.target(address, size)), &[][..]),
            EntryKind::Read(column, index) => (Op::Read(self.target(address, column)), &index[..]),
            EntryKind::Result(source, k) => return Ok([self.lookup(*source, *k)?][..].into()),
            EntryKind::If(test, branches) => {
                let test = self.lookup(*test, 0)?;
                let results: Args = branches[0].yields.iter().map(|y| self.bound(y.ty())).collect();
                let branches = self.regions(branches, depth)?;
                stmts.push(Stmt::If(Box::new(If { test, branches, results: results.to_vec() })));
                return Ok(results);
            }
            EntryKind::While { init, regions, is_bounded } => {
                let results: Vec<Value> = init.iter().map(|state| self.bound(state.ty())).collect();
                let (init, defined) = (self.values_of(init)?.into_vec(), results[..].into());
                let (regions, is_bounded) = (self.regions(regions, depth)?, *is_bounded);
                stmts.push(Stmt::While(Box::new(While { init, regions, results, is_bounded })));
                return Ok(defined);
            }
            EntryKind::Param | EntryKind::Group(_) => unreachable!("no region lists these"),
        };
        let args = self.values_of(args)?;
        let value = self.values.push(Def { ty, op, args });
        if !op.is_floating() {
            stmts.push(Stmt::Let(value));
        }
        Ok(Args::from_slice(&[value]))
    }

    fn target<I: Id>(&mut self, address: Address, target: &Target) -> I {
        match target {
            Target::InClosure(target) => self.builder.depend_on(target),
            Target::Root(target) => {
                self.from_root.push(address);
                let site = self.builder.site;
                self.builder.depend_on(&target.upgrade(|| outlived(site)))
            }
        }
    }

    fn bound(&mut self, ty: Type) -> Value {
        self.values.push(Def::new(ty, Op::Bound, &[]))
    }

    /// The `k`th IR value of a handle. Only an `If` or a `While` entry has more than one.
    fn lookup(&mut self, handle: Handle, k: usize) -> Result<Value> {
        match handle {
            Handle::Const(ty, bits) => Ok(self.values.push(Def::new(ty, Op::Const(bits), &[]))),
            Handle::Entry(_, address) => {
                let values = self.visible.get(&address);
                values.map(|values| values[k]).ok_or_else(|| escaped(self.builder.site))
            }
        }
    }

    fn values_of(&mut self, handles: &[Handle]) -> Result<Args> {
        handles.iter().map(|&handle| self.lookup(handle, 0)).collect()
    }
}
