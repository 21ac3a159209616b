//! The per-thread record of scalar operations.
//!
//! Entries live in *segments*: one for each open closure, dropped when it returns, and two for what
//! is built with no closure open, of which the older goes when the newer is full. A [`Handle`] names
//! its segment by a number that is never reused, so a stale one is always recognised.
//!
//! An entry of a closure keeps alive the sizes and columns that it reads. A *root* entry, which is
//! made with no closure open, does so only until it is first used, and then has a soft reference.
//!
//! Recording checks nothing. Scope is judged by `extract`, from the values that are used and never
//! from which closure happens to be open, since a thread pool may start one trace inside another.
//! The arena is never borrowed while user code runs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use accel_ir::limits::MAX_OPERATIONS;
use accel_ir::{Op, Type};
use smallvec::SmallVec;

use crate::graph::Ref;
use crate::soft::{Keeper, SoftRef};

/// The entries of each root segment.
const ROOT_ENTRIES: usize = 1 << 16;
/// A root entry that nothing has used is given up after this many runs on its thread.
const UNUSED_RUNS: u64 = 4;
/// So is one that this many newer ones have followed. Each may hold a file open.
const UNUSED_ENTRIES: usize = 256;

/// One primitive scalar of the code being traced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handle {
    /// A constant, by its bits. It needs no entry, so it never goes stale.
    Const(Type, u64),
    /// An entry.
    Entry(Type, Address),
}

/// The primitive parts of a value, in order.
pub type Handles = SmallVec<[Handle; 4]>;

/// Where an entry is. Addresses sort in the order in which their entries were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    segment: Stamp,
    index: u32,
}

/// Names a segment or a region, once and for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Stamp(u64);

impl Stamp {
    /// The region of what is built with no closure open. No segment has this stamp.
    const ROOT: Stamp = Stamp(0);

    fn fresh() -> Stamp {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Stamp(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Handle {
    /// The type of the scalar.
    pub fn ty(self) -> Type {
        let (Handle::Const(ty, _) | Handle::Entry(ty, _)) = self;
        ty
    }
}

pub(super) struct Entry {
    /// The region that was open: an operation runs where it was written.
    pub region: Stamp,
    pub kind: EntryKind,
}

pub(super) enum EntryKind {
    Param,
    Op(Op, Handles),
    Size(Target),
    Read(Target, Handles),
    If(Handle, Box<[Traced; 2]>),
    While {
        init: Handles,
        regions: Box<[Traced; 2]>,
        is_bounded: bool,
    },
    /// One result of an `If` or a `While`.
    Result(Handle, usize),
    /// Several handles under one, for a type that must be `Copy`. It is opened before any use.
    Group(Handles),
}

/// The size or the column that an entry reads.
pub(super) enum Target {
    InClosure(Ref),
    Root(SoftRef),
}

/// Keeps alive what some adjacent root entries read, until any of them is used.
struct Hold {
    first: Address,
    _targets: Vec<Ref>,
    /// The number of runs when they were made.
    run: u64,
}

/// A region that has been closed.
pub(super) struct Traced {
    pub region: Stamp,
    pub params: Handles,
    pub yields: Handles,
}

struct Segment {
    stamp: Stamp,
    entries: Vec<Entry>,
}

impl Segment {
    fn new() -> Segment {
        Segment { stamp: Stamp::fresh(), entries: Vec::new() }
    }
}

pub(super) struct Arena {
    /// The two root segments, then one for each open closure.
    segments: Vec<Segment>,
    regions: Vec<Stamp>,
    /// By the address of the last entry of each.
    unused: BTreeMap<Address, Hold>,
    keeper: Arc<Keeper>,
    runs: u64,
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::new(Arena {
        segments: vec![Segment::new(), Segment::new()],
        regions: Vec::new(),
        unused: BTreeMap::new(),
        keeper: Arc::default(),
        runs: 0,
    });
}

/// Gives `None` while the thread is exiting, when its arena is gone.
pub(super) fn with<R>(action: impl FnOnce(&mut Arena) -> R) -> Option<R> {
    ARENA.try_with(|arena| action(&mut arena.borrow_mut())).ok()
}

/// Counts a run or a call, and lets go of what root entries have held unused for too long.
pub fn count_run() {
    with(Arena::age);
}

/// Records an entry that reads nothing.
pub(super) fn record(ty: Type, kind: EntryKind) -> Handle {
    with(|arena| arena.push(kind)).flatten().map_or(stale(ty), |address| Handle::Entry(ty, address))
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
    Handle::Entry(ty, Address { segment: Stamp::ROOT, index: 0 })
}

/// Looks at the entry of a handle, if it has one and that is still there.
pub(super) fn peek<R>(handle: Handle, look: impl FnOnce(&EntryKind) -> Option<R>) -> Option<R> {
    let Handle::Entry(_, address) = handle else { return None };
    with(|arena| look(&arena.entry(address)?.kind))?
}

/// A region that is open. Dropping it closes it, also when user code panics.
pub(super) struct Open {
    region: Stamp,
    owns_segment: bool,
}

impl Open {
    /// Opens a region of scalar control flow.
    pub fn branch() -> Open {
        let region = Stamp::fresh();
        with(|arena| arena.regions.push(region));
        Open { region, owns_segment: false }
    }

    /// Opens a closure of an array operation.
    pub fn closure() -> Open {
        with(|arena| arena.segments.push(Segment::new()));
        let mut open = Open::branch();
        open.owns_segment = true;
        open
    }

    /// Runs `body` on new parameters.
    pub fn trace(&self, params: &[Type], body: impl FnOnce(&[Handle]) -> Handles) -> Traced {
        let params: Handles = params.iter().map(|&ty| record(ty, EntryKind::Param)).collect();
        Traced { region: self.region, yields: body(&params), params }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        with(|arena| {
            arena.regions.pop();
            self.owns_segment.then(|| arena.segments.pop())
        });
    }
}

impl Arena {
    fn push(&mut self, kind: EntryKind) -> Option<Address> {
        if self.regions.is_empty() && self.segments[1].entries.len() >= ROOT_ENTRIES {
            self.segments.remove(0);
            self.segments.push(Segment::new());
            let oldest = Address { segment: self.segments[0].stamp, index: 0 };
            self.unused = self.unused.split_off(&oldest);
        }
        if self.is_full() {
            return None;
        }
        let region = self.regions.last().copied().unwrap_or(Stamp::ROOT);
        let segment = self.segments.last_mut()?;
        segment.entries.push(Entry { region, kind });
        Some(Address { segment: segment.stamp, index: segment.entries.len() as u32 - 1 })
    }

    fn push_reads(
        &mut self,
        targets: &[(Ref, Type)],
        kind: impl Fn(Target) -> EntryKind,
    ) -> SmallVec<[Address; 4]> {
        let (is_root, targets) = (self.segments.len() == 2, targets.iter().map(|(one, _)| one));
        let push = |target: &Ref| {
            self.push(kind(match is_root {
                true => Target::Root(SoftRef::new(target, &self.keeper)),
                false => Target::InClosure(target.clone()),
            }))
        };
        let addresses: SmallVec<[Address; 4]> = targets.clone().map_while(push).collect();
        // A soft reference is enough for an extent, which outlives its array.
        if let Some((&first, &last)) = addresses.first().zip(addresses.last())
            && is_root
            && !targets.clone().all(Ref::is_shape_only)
        {
            let hold = Hold { first, _targets: targets.cloned().collect(), run: self.runs };
            self.unused.insert(last, hold);
            if self.unused.len() > UNUSED_ENTRIES {
                self.unused.pop_first();
            }
        }
        addresses
    }

    /// Whether the innermost closure has more operations than a program may, so that recording has
    /// stopped.
    pub fn is_full(&self) -> bool {
        self.segments.last().is_some_and(|top| top.entries.len() > MAX_OPERATIONS)
    }

    /// The entry at `address`, unless it is gone.
    pub fn entry(&self, address: Address) -> Option<&Entry> {
        let at = self.segments.binary_search_by_key(&address.segment, |segment| segment.stamp);
        self.segments[at.ok()?].entries.get(address.index as usize)
    }

    pub fn is_open(&self, region: Stamp) -> bool {
        region == Stamp::ROOT || self.regions.binary_search(&region).is_ok()
    }

    /// Lets go of what some root entries read, now that a computation holds that.
    pub fn mark_used(&mut self, addresses: &[Address]) {
        for &address in addresses {
            if let Some((&last, hold)) = self.unused.range(address..).next()
                && hold.first <= address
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
