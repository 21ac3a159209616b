//! The per-thread arena in which scalar operations are recorded while a closure is traced.
//!
//! Entries live in *segments*. Each open closure has a segment, which is dropped when the closure
//! returns. Two more hold the *root* entries, which are made with no closure open; when the newer
//! of those two is full, the older is dropped. A [`Handle`] names its segment by a number that is
//! never reused, so a stale handle is always recognised.
//!
//! An entry of a closure keeps alive the sizes and columns that it reads. A root entry does so only
//! until it is first used, and from then on holds just a soft reference (see `graph::soft`).
//!
//! Recording checks nothing. `extract` finds scope errors later, from the values that a closure's
//! results use. It cannot go by which closure happens to be open, because a thread pool may start
//! one trace inside another. The arena is never borrowed while user code runs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use accel_ir::error::Site;
use accel_ir::limits::MAX_OPERATIONS;
use accel_ir::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::builder::capture::Columns;
use crate::effects::after_effects;
use crate::graph::{Ref, SoftCache, SoftRef};

/// The capacity of each root segment, in entries.
const ROOT_ENTRIES: usize = 1 << 16;
/// An unused root entry stops keeping its arrays alive after this many runs on its thread.
const UNUSED_RUNS: u64 = 4;
/// The most unused root reads that keep their arrays alive at once, since each may hold a file
/// open. The oldest is released first.
const UNUSED_ENTRIES: usize = 256;

/// One primitive scalar of the code being traced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handle {
    /// A constant, by its bits. It needs no entry, so it never goes stale.
    Const(Type, u64),
    /// A computed value, by the address of its entry in the arena.
    Entry(Type, Address),
}

/// The primitive parts of a value, in order.
pub type Handles = SmallVec<[Handle; 4]>;

/// Where an entry is. Addresses sort in the order in which their entries were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    segment: UniqueId,
    index: u32,
}

/// The id of a segment or a region. Ids increase and are never reused, even across threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct UniqueId(u64);

impl UniqueId {
    /// The region of the root entries. No segment has this id.
    const ROOT: UniqueId = UniqueId(0);

    pub fn fresh() -> UniqueId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        UniqueId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Handle {
    /// The type of the scalar.
    pub fn ty(self) -> Type {
        let (Handle::Const(ty, _) | Handle::Entry(ty, _)) = self;
        ty
    }
}

/// One recorded operation.
pub(super) struct Entry {
    /// The region (closure body, branch or loop body) that was open when the entry was recorded.
    /// The operation stays in that region, so it runs only where the user wrote it.
    pub region: UniqueId,
    pub kind: EntryKind,
    /// The outermost region whose parameters it depends on, if any.
    pub varies_with: Option<UniqueId>,
    /// The user's arithmetic operation that gave this result, with its operands.
    pub origin: Option<Box<(Site, Handles)>>,
}

pub(super) enum EntryKind {
    Param,
    Op(Op, Handles),
    Size(Target),
    Read(Target, Handles),
    If(Handle, Box<[TracedRegion; 2]>),
    While {
        init: Handles,
        regions: Box<[TracedRegion; 2]>,
        is_bounded: bool,
    },
    /// One result of an `If` or a `While`.
    Result(Handle, usize),
    /// Several handles behind a single handle, for a type such as `Local` that must be `Copy`. A
    /// group is unpacked before any use, so `extract` never meets one.
    Group(Handles),
}

/// The size or the column that an entry reads.
pub(super) enum Target {
    InClosure(Ref),
    Root(SoftRef),
}

/// Strong references to what a range of adjacent root entries read. They are dropped as soon as any
/// of those entries is used.
struct KeepAlive {
    first: Address,
    _targets: Vec<Ref>,
    /// The value of `Arena::runs` when the entries were made.
    run: u64,
}

/// A region whose tracing has finished.
pub(super) struct TracedRegion {
    pub region: UniqueId,
    pub params: Handles,
    pub yields: Handles,
    /// An array operation that was built and read within the region, and that depends on a
    /// [captured](crate::nested) value.
    pub array_work: Option<Site>,
    /// The region's [token](crate::effects), if it has effects.
    pub token: Option<Handle>,
}

impl TracedRegion {
    /// A region with no entries of its own.
    pub fn yielding(yields: &[Handle]) -> TracedRegion {
        let (region, params) = (UniqueId::fresh(), Handles::new());
        TracedRegion { region, params, yields: yields.into(), array_work: None, token: None }
    }

    /// Gives the region one more parameter, which it does not use.
    pub fn add_param(&mut self, ty: Type) {
        let (region, kind) = (self.region, EntryKind::Param);
        let entry = Entry { region, kind, varies_with: Some(region), origin: None };
        let address = with(|arena| arena.append(entry)).flatten();
        self.params.push(address.map_or(stale(ty), |address| Handle::Entry(ty, address)));
    }
}

struct Segment {
    id: UniqueId,
    entries: Vec<Entry>,
}

impl Segment {
    fn new() -> Segment {
        Segment { id: UniqueId::fresh(), entries: Vec::new() }
    }
}

pub(super) struct Arena {
    /// The two root segments, then one for each open closure.
    segments: Vec<Segment>,
    /// The open regions, innermost last, each with its [array work](TracedRegion::array_work) and its
    /// token.
    regions: Vec<(UniqueId, Option<Site>, Option<Handle>)>,
    /// The token of the code outside any region.
    root_token: Option<Handle>,
    /// The columns that stand for each captured entry.
    pub captures: FxHashMap<Address, Columns>,
    /// What the unused root entries keep alive, keyed by the address of the last entry of each
    /// range.
    unused: BTreeMap<Address, KeepAlive>,
    cache: Arc<SoftCache>,
    /// How many runs and calls this thread has started.
    runs: u64,
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::new(Arena {
        segments: vec![Segment::new(), Segment::new()],
        regions: Vec::new(),
        root_token: None,
        captures: FxHashMap::default(),
        unused: BTreeMap::new(),
        cache: Arc::default(),
        runs: 0,
    });
}

/// Runs `action` on this thread's arena. Returns `None` while the thread is exiting, when the arena
/// is gone.
pub(super) fn with<R>(action: impl FnOnce(&mut Arena) -> R) -> Option<R> {
    ARENA.try_with(|arena| action(&mut arena.borrow_mut())).ok()
}

/// Counts a run or a call, and releases the arrays of root entries that have gone unused for too
/// long.
pub fn count_run() {
    with(Arena::age);
}

/// Records an entry that reads no size or column. The handle is stale if the arena is full or gone.
pub(super) fn record(ty: Type, kind: EntryKind) -> Handle {
    with(|arena| arena.push(kind, None))
        .flatten()
        .map_or(stale(ty), |address| Handle::Entry(ty, address))
}

/// Records an entry for each of `targets`, which together make one value.
pub(super) fn record_reads(targets: &[(Ref, Type)], kind: impl Fn(Target) -> EntryKind) -> Handles {
    let addresses = with(|arena| arena.push_reads(targets, kind)).unwrap_or_default();
    let handle = |(k, &(_, ty)): (usize, &(Ref, Type))| {
        addresses.get(k).map_or(stale(ty), |&address| Handle::Entry(ty, address))
    };
    targets.iter().enumerate().map(handle).collect()
}

/// A handle whose entry is gone. Using it is an error.
pub(super) fn stale(ty: Type) -> Handle {
    Handle::Entry(ty, Address { segment: UniqueId::ROOT, index: 0 })
}

/// Applies `look` to the entry of a handle. Returns `None` for a constant or a stale handle.
pub(super) fn peek<R>(handle: Handle, look: impl FnOnce(&EntryKind) -> Option<R>) -> Option<R> {
    let Handle::Entry(_, address) = handle else { return None };
    with(|arena| look(&arena.entry(address)?.kind))?
}

/// A guard for the region being traced. Dropping it closes the region, even when user code panics.
pub(super) struct OpenRegion {
    region: UniqueId,
    owns_segment: bool,
}

impl OpenRegion {
    /// Opens a region of scalar control flow.
    pub fn branch() -> OpenRegion {
        let region = UniqueId::fresh();
        with(|arena| arena.regions.push((region, None, None)));
        OpenRegion { region, owns_segment: false }
    }

    /// Opens a closure of an array operation.
    pub fn closure() -> OpenRegion {
        with(|arena| arena.segments.push(Segment::new()));
        let mut open = OpenRegion::branch();
        open.owns_segment = true;
        open
    }

    /// Runs `body` on new parameters.
    pub fn trace(&self, params: &[Type], body: impl FnOnce(&[Handle]) -> Handles) -> TracedRegion {
        let params: Handles = params.iter().map(|&ty| record(ty, EntryKind::Param)).collect();
        let yields = body(&params);
        let yields = if self.owns_segment { after_effects(yields) } else { yields };
        let open = with(|arena| arena.regions.last().copied()).flatten();
        let (region, array_work, token) = open.unwrap_or((self.region, None, None));
        TracedRegion { region, yields, params, array_work, token }
    }
}

impl Drop for OpenRegion {
    fn drop(&mut self) {
        with(|arena| {
            arena.regions.pop();
            self.owns_segment.then(|| (arena.segments.pop(), arena.forget_captures()))
        });
    }
}

impl Arena {
    /// Records an entry. `captures` is that of the node which it reads.
    fn push(&mut self, kind: EntryKind, captures: Option<UniqueId>) -> Option<Address> {
        if self.regions.is_empty() && self.segments[1].entries.len() >= ROOT_ENTRIES {
            self.segments.remove(0);
            self.segments.push(Segment::new());
            let oldest = Address { segment: self.segments[0].id, index: 0 };
            self.unused = self.unused.split_off(&oldest);
        }
        if self.is_full() {
            return None;
        }
        let region = self.regions.last().map_or(UniqueId::ROOT, |open| open.0);
        let varies_with = self.varies_with(&kind, region).into_iter().chain(captures).min();
        self.append(Entry { region, kind, varies_with, origin: None })
    }

    fn append(&mut self, entry: Entry) -> Option<Address> {
        let segment = self.segments.last_mut()?;
        segment.entries.push(entry);
        Some(Address { segment: segment.id, index: segment.entries.len() as u32 - 1 })
    }

    fn varies_with(&self, kind: &EntryKind, region: UniqueId) -> Option<UniqueId> {
        let outermost = |groups: &[&[Handle]]| {
            let of = |handle: &Handle| match *handle {
                Handle::Entry(_, address) => self.entry(address)?.varies_with,
                Handle::Const(..) => None,
            };
            groups.iter().copied().flatten().filter_map(of).min()
        };
        match kind {
            EntryKind::Param => Some(region),
            EntryKind::Size(_) | EntryKind::Group(_) => None,
            EntryKind::Op(_, args) | EntryKind::Read(_, args) => outermost(&[args]),
            EntryKind::Result(source, _) => outermost(&[&[*source]]),
            EntryKind::If(test, own) => outermost(&[&[*test], &own[0].yields, &own[1].yields]),
            EntryKind::While { init, regions: own, .. } => {
                outermost(&[init, &own[0].yields, &own[1].yields]).filter(|&at| at < own[0].region)
            }
        }
    }

    /// Takes the columns of captured entries once no region is open, for the caller to drop.
    pub fn forget_captures(&mut self) -> Option<FxHashMap<Address, Columns>> {
        self.regions.is_empty().then(|| std::mem::take(&mut self.captures))
    }

    fn push_reads(
        &mut self,
        targets: &[(Ref, Type)],
        kind: impl Fn(Target) -> EntryKind,
    ) -> SmallVec<[Address; 4]> {
        let (is_root, targets) = (self.segments.len() == 2, targets.iter().map(|(one, _)| one));
        let push = |target: &Ref| {
            let node = &target.node;
            if node.captures.is_some() {
                let site = node.kind.site().unwrap_or(Site::here("an array operation"));
                let around = self.regions.iter_mut().take_while(|(region, ..)| *region < node.born);
                around.for_each(|(_, work, _)| _ = work.get_or_insert(site));
            }
            let kind = kind(match is_root {
                true => Target::Root(SoftRef::new(target, &self.cache)),
                false => Target::InClosure(target.clone()),
            });
            self.push(kind, node.captures)
        };
        let addresses: SmallVec<[Address; 4]> = targets.clone().map_while(push).collect();
        // Extents need no strong reference: a soft one can recover them after their array is gone.
        if let Some((&first, &last)) = addresses.first().zip(addresses.last())
            && is_root
            && !targets.clone().all(Ref::is_shape_only)
        {
            let keep_alive =
                KeepAlive { first, _targets: targets.cloned().collect(), run: self.runs };
            self.unused.insert(last, keep_alive);
            if self.unused.len() > UNUSED_ENTRIES {
                self.unused.pop_first();
            }
        }
        addresses
    }

    /// Whether the innermost closure has exceeded the limit on a program's operations. Nothing more
    /// is recorded in it then.
    pub fn is_full(&self) -> bool {
        self.segments.last().is_some_and(|top| top.entries.len() > MAX_OPERATIONS)
    }

    /// The entry at `address`, unless it is gone.
    pub fn entry(&self, address: Address) -> Option<&Entry> {
        let at = self.segments.binary_search_by_key(&address.segment, |segment| segment.id);
        self.segments[at.ok()?].entries.get(address.index as usize)
    }

    /// Gives an entry its origin, unless it has one.
    pub fn set_origin(&mut self, address: Address, site: Site, operands: &[Handle]) {
        let segment = self.segments.last_mut().filter(|top| top.id == address.segment);
        if let Some(entry) = segment.and_then(|top| top.entries.get_mut(address.index as usize)) {
            entry.origin.get_or_insert_with(|| Box::new((site, operands.into())));
        }
    }

    /// The token of the innermost region.
    pub fn token(&mut self) -> &mut Option<Handle> {
        self.regions.last_mut().map_or(&mut self.root_token, |open| &mut open.2)
    }

    pub fn is_at_root(&self) -> bool {
        self.regions.is_empty()
    }

    pub fn is_open(&self, region: UniqueId) -> bool {
        region == UniqueId::ROOT
            || self.regions.binary_search_by_key(&region, |open| open.0).is_ok()
    }

    /// Drops the strong references of the root entries at `addresses`. The operation that uses
    /// those entries now keeps their arrays alive.
    pub fn mark_used(&mut self, addresses: &[Address]) {
        for &address in addresses {
            if let Some((&last, keep_alive)) = self.unused.range(address..).next()
                && keep_alive.first <= address
            {
                self.unused.remove(&last);
            }
        }
    }

    fn age(&mut self) {
        self.runs += 1;
        while let Some(oldest) = self.unused.first_entry()
            && oldest.get().run + UNUSED_RUNS < self.runs
        {
            oldest.remove();
        }
    }
}
