//! The per-thread record of scalar operations.
//!
//! Entries live in *segments*: one for each open closure, dropped when it returns, and two for what
//! is built with no closure open, of which the older goes when the newer is full. A [`Handle`] names
//! its segment by a number that is never reused, so a stale one is always recognised.
//!
//! Recording checks nothing. Scope is judged by `extract`, from the values that are used and never
//! from which closure happens to be open, since a thread pool may start one trace inside another.
//! The arena is never borrowed while user code runs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::graph::{Ref, WeakRef};
use crate::ir::{Op, Type};

/// The entries of each root segment.
const ROOT_ENTRIES: usize = 1 << 16;
/// Arrays read with no closure open are kept alive, since an `Exp` cannot say when it is done with
/// them. Beyond this many bytes, those that were not used in the last few runs are let go.
const ROOT_BYTES: usize = 256 << 20;
const ROOT_RUNS: u64 = 4;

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
    Size(WeakRef),
    Read(WeakRef, Handles),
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

/// A region that has been closed.
pub(super) struct Traced {
    pub region: Stamp,
    pub params: Handles,
    pub yields: Handles,
}

struct Segment {
    stamp: Stamp,
    entries: Vec<Entry>,
    /// Keeps alive what the entries of a closure refer to.
    held: Vec<Ref>,
}

impl Segment {
    fn new() -> Segment {
        Segment { stamp: Stamp::fresh(), entries: Vec::new(), held: Vec::new() }
    }
}

pub(super) struct Arena {
    /// The two root segments, then one for each open closure.
    segments: Vec<Segment>,
    regions: Vec<Stamp>,
    /// Keeps alive what root entries refer to, with the run in which each was last used.
    recent: VecDeque<(Ref, u64)>,
    recent_bytes: usize,
    runs: u64,
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::new(Arena {
        segments: vec![Segment::new(), Segment::new()],
        regions: Vec::new(),
        recent: VecDeque::new(),
        recent_bytes: 0,
        runs: 0,
    });
}

/// Gives `None` while the thread is exiting, when its arena is gone.
pub(super) fn with<R>(action: impl FnOnce(&mut Arena) -> R) -> Option<R> {
    ARENA.try_with(|arena| action(&mut arena.borrow_mut())).ok()
}

/// Records an entry that refers to `held`, if to anything.
pub(super) fn record(ty: Type, kind: EntryKind, held: Option<&Ref>) -> Handle {
    with(|arena| arena.push(kind, held)).map_or(stale(ty), |address| Handle::Entry(ty, address))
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
        let params: Handles = params.iter().map(|&ty| record(ty, EntryKind::Param, None)).collect();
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
    fn push(&mut self, kind: EntryKind, held: Option<&Ref>) -> Address {
        if self.regions.is_empty() && self.segments[1].entries.len() >= ROOT_ENTRIES {
            self.segments.remove(0);
            self.segments.push(Segment::new());
        }
        let top = self.segments.len() - 1;
        match held {
            Some(held) if top > 1 => self.segments[top].held.push(held.clone()),
            Some(held) => self.hold(held.clone()),
            None => {}
        }
        let region = self.regions.last().copied().unwrap_or(Stamp::ROOT);
        let segment = &mut self.segments[top];
        segment.entries.push(Entry { region, kind });
        Address { segment: segment.stamp, index: segment.entries.len() as u32 - 1 }
    }

    /// The entry at `address`, unless it is gone.
    pub fn entry(&self, address: Address) -> Option<&Entry> {
        let at = self.segments.binary_search_by_key(&address.segment, |segment| segment.stamp);
        self.segments[at.ok()?].entries.get(address.index as usize)
    }

    /// Whether an entry was made with no closure open.
    pub fn is_root(&self, address: Address) -> bool {
        address.segment <= self.segments[1].stamp
    }

    pub fn is_open(&self, region: Stamp) -> bool {
        region == Stamp::ROOT || self.regions.binary_search(&region).is_ok()
    }

    /// Keeps alive for a while what a root entry refers to.
    pub fn hold(&mut self, held: Ref) {
        if self.recent.len() >= 2 * ROOT_ENTRIES {
            self.release_oldest();
        }
        self.recent_bytes = self.recent_bytes.saturating_add(held.node.pins);
        self.recent.push_back((held, self.runs));
    }

    /// Counts a run, and lets go of what has been idle.
    pub fn age(&mut self) {
        self.runs += 1;
        while self.recent_bytes > ROOT_BYTES
            && self.recent.front().is_some_and(|(_, used)| used + ROOT_RUNS < self.runs)
        {
            self.release_oldest();
        }
    }

    fn release_oldest(&mut self) {
        let pins = self.recent.pop_front().map_or(0, |(held, _)| held.node.pins);
        self.recent_bytes = self.recent_bytes.saturating_sub(pins);
    }
}
