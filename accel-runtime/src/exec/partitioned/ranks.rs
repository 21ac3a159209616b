//! Moves pieces of columns between ranks, which are processes that make the same calls.
//!
//! Every exchange, and the end of every call, begins with an *agreement*: an all-gather of each
//! rank's status and of a hash of what it is about to do. A rank that fails skips to the end of its
//! call. The other ranks are then waiting in some agreement too, so they learn of the failure.
//! Ranks that have diverged see different hashes, so a mistake is an error and not a hang.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use accel_ir::Type;
use accel_ir::error::{Error, ErrorKind, KINDS, Result, error, number_of};
use parking_lot::ReentrantMutex;

use crate::array::{Backing, Column, Host, HostBuilder, Piece};
use crate::exec::{Counter, ExecCounters};

/// The transport between the processes of a job, such as MPI. All processes make the same calls in
/// the same order.
pub trait Link: Debug + Send + Sync {
    /// The rank of this process.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn size(&self) -> usize;

    /// Returns the `words` of every process, in the order of their ranks.
    fn all_gather(&self, words: [u64; 3]) -> Vec<[u64; 3]>;

    /// Sends and receives some messages, each paired with the rank of its peer. Messages between
    /// two ranks arrive in order, and have the length that the receiver expects.
    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]);
}

/// The status in the first word of an agreement. A value above `LEAVING` encodes an `ErrorKind`.
const OK: u64 = 0;
const LEAVING: u64 = 1;

/// Owns the link to the other ranks, and lets one call at a time use it.
#[derive(Debug)]
pub struct World {
    link: Box<dyn Link>,
    lock: ReentrantMutex<()>,
    /// The number of calls so far, which is the same on all ranks.
    calls: AtomicU64,
}

impl World {
    /// Takes a link that nothing else uses.
    pub fn new(link: Box<dyn Link>) -> World {
        World { link, lock: ReentrantMutex::new(()), calls: 0.into() }
    }

    /// The rank of this process.
    pub fn rank(&self) -> usize {
        self.link.rank()
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.link.size()
    }

    /// Returns `outcome` if every rank has succeeded and has passed the same `what`, and otherwise
    /// an error.
    pub fn agree<T>(&self, what: impl Hash, outcome: Result<T>) -> Result<T> {
        self.in_session(&ExecCounters::default(), what, |_| outcome)
    }

    /// Runs a call, which must communicate only through its session. If any rank fails, all do.
    pub(super) fn in_session<T>(
        &self,
        exec_counters: &ExecCounters,
        call: impl Hash,
        body: impl FnOnce(&Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let (_guard, fingerprint) = (self.lock.lock(), super::fingerprint(call));
        let next_id = (self.calls.fetch_add(1, Ordering::Relaxed) << 32).into();
        let is_over = false.into();
        let session = Session { link: &*self.link, exec_counters, fingerprint, next_id, is_over };
        let outcome = body(&session);
        if session.is_over.swap(true, Ordering::Relaxed) {
            return outcome;
        }
        session.agree("end", outcome.as_ref().err(), 0).and(outcome)
    }
}

/// Waits until every other rank has dropped its world too. Any call that they make meanwhile fails.
impl Drop for World {
    fn drop(&mut self) {
        while self.link.all_gather([LEAVING, 0, 0]).iter().any(|words| words[0] != LEAVING) {}
    }
}

/// A range of a column that one rank sends to another.
pub(super) struct Transfer {
    pub from: usize,
    pub to: usize,
    pub ty: Type,
    /// The column that holds the elements. Only the sender needs it.
    pub column: Option<Column>,
    pub range: Range<usize>,
}

/// One call's use of a link.
pub(in crate::exec) struct Session<'a> {
    link: &'a dyn Link,
    exec_counters: &'a ExecCounters,
    /// A hash that is equal on ranks that make the same call.
    fingerprint: u64,
    /// The identifier for the next distributed column. The high 32 bits are the number of the call,
    /// and the low 32 bits count its columns.
    next_id: AtomicU64,
    /// Whether all ranks know how the call has ended.
    is_over: AtomicBool,
}

impl Session<'_> {
    pub fn rank(&self) -> usize {
        self.link.rank()
    }

    pub fn size(&self) -> usize {
        self.link.size()
    }

    /// Makes the backing of a new column that is distributed over the ranks. All ranks must make
    /// the same columns in the same order, so that their identifiers match.
    pub(super) fn distributed_backing(&self, pieces: Vec<Piece>) -> Backing {
        Backing::Ranks(pieces, self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Runs an agreement. Returns every rank's `word` if no rank has failed and all are at the same
    /// `step`. Otherwise the call is over, and every rank returns an error.
    pub fn agree(&self, step: impl Hash, failure: Option<&Error>, word: u64) -> Result<Vec<u64>> {
        let (token, message) =
            (super::fingerprint((self.fingerprint, step)), failure.map(Error::to_string));
        let all = self.link.all_gather(match failure.zip(message.as_ref()) {
            Some((why, text)) => [LEAVING + 1 + number_of(why.kind()), token, text.len() as u64],
            None => [OK, token, word],
        });
        let find = |test: &dyn Fn(&[u64; 3]) -> bool| all.iter().position(test);
        let why = if let Some(rank) = find(&|words| words[0] == LEAVING) {
            error(ErrorKind::Ranks, format!("rank {rank} has left the job"))
        } else if let Some(rank) = find(&|words| words[0] != OK) {
            let mut text = vec![0; all[rank][2] as usize];
            match &message {
                Some(own) if rank == self.rank() => {
                    let others = (0..self.size()).filter(|&other| other != rank);
                    self.link
                        .exchange(&Vec::from_iter(others.map(|to| (to, own.as_bytes()))), &mut []);
                }
                _ => self.link.exchange(&[], &mut [(rank, &mut text)]),
            }
            let kind = KINDS.get((all[rank][0] - LEAVING - 1) as usize).copied();
            error(
                kind.unwrap_or(ErrorKind::Internal),
                format!("on rank {rank}: {}", String::from_utf8_lossy(&text)),
            )
        } else if let Some(rank) = find(&|words| words[1] != all[0][1]) {
            let what = format!(
                "ranks 0 and {rank} are not running the same program on the same shapes and values"
            );
            error(ErrorKind::Ranks, what)
        } else {
            return Ok(all.iter().map(|words| words[2]).collect());
        };
        self.is_over.store(true, Ordering::Relaxed);
        Err(failure.cloned().unwrap_or(why))
    }

    /// Carries out `transfers`, which must be the same list on every rank. Returns the elements of
    /// each transfer that this rank receives, and `None` for the others.
    pub(super) fn exchange(&self, transfers: &[Transfer]) -> Result<Vec<Option<Column>>> {
        let (rank, mut builders, mut outgoing) =
            (self.rank(), Vec::new(), Vec::<(usize, Column, Range<usize>)>::new());
        if transfers.is_empty() {
            return Ok(Vec::new());
        }
        let mut last: Option<(&Transfer, Column)> = None;
        for transfer @ Transfer { from, to, ty, column, range } in transfers {
            builders.push((*to == rank).then(|| HostBuilder::new(*ty, range.len())).transpose()?);
            let Some(column) = column.as_ref().filter(|_| *from == rank) else { continue };
            if column.on_host().is_some() {
                outgoing.push((*to, column.clone(), range.clone()));
                continue;
            }
            // A range that goes to several ranks is downloaded only once.
            let is_same = |(other, _): &(&Transfer, _)| {
                other.range == *range && other.column.as_ref().is_some_and(|one| one.is(column))
            };
            let copy = last
                .take()
                .filter(is_same)
                .map_or_else(|| column.copy_to_host(range.clone(), None), |(_, copy)| Ok(copy))?;
            outgoing.push((*to, copy.clone(), 0..range.len()));
            last = Some((transfer, copy));
        }
        let mut sends = Vec::new();
        for (to, column, range) in &outgoing {
            let size = column.ty().bytes();
            sends.push((*to, &column.host()?.bytes()[range.start * size..range.end * size]));
        }
        self.agree(
            Vec::from_iter(transfers.iter().map(|one| (one.from, one.to, one.ty, one.range.len()))),
            None,
            0,
        )?;
        let arriving = transfers
            .iter()
            .zip(&mut builders)
            .filter_map(|(one, builder)| Some((one.from, builder.as_mut()?.bytes())));
        let mut receives = Vec::from_iter(arriving);
        self.link.exchange(&sends, &mut receives);
        self.exec_counters.add(Counter::Sent, sends.iter().map(|(_, bytes)| bytes.len()).sum());
        self.exec_counters
            .add(Counter::Received, receives.iter().map(|(_, bytes)| bytes.len()).sum());
        let arrived = transfers
            .iter()
            .zip(builders)
            .map(|(one, builder)| Some(builder?.finish(one.range.len()).into()));
        Ok(arrived.collect())
    }

    /// Sends each column from the rank that owns it to all the others. Each entry has the owner's
    /// rank, the type, the length and, on the owner, the column.
    pub(super) fn broadcast(
        &self,
        columns: Vec<(usize, Type, usize, Option<Column>)>,
    ) -> Result<Vec<Option<Column>>> {
        let mut transfers = Vec::new();
        for (from, ty, len, column) in &columns {
            let to_each =
                |to| Transfer { from: *from, to, ty: *ty, column: column.clone(), range: 0..*len };
            transfers.extend((0..self.size()).filter(|to| to != from).map(to_each));
        }
        let arrived = self.exchange(&transfers)?;
        let each = arrived
            .chunks((self.size() - 1).max(1))
            .map(|copies| copies.iter().flatten().next().cloned());
        Ok(columns
            .into_iter()
            .zip(each.chain(std::iter::repeat(None)))
            .map(|(own, copy)| copy.or(own.3))
            .collect())
    }

    /// Fetches remote windows. `needs` lists columns, each with the windows that every rank needs.
    /// Returns a view of each column in which this rank's windows are local. A column that all
    /// ranks need whole keeps its gathered copy on the host.
    pub fn fetch(&self, needs: &[(&Column, Vec<Vec<Range<usize>>>)]) -> Result<Vec<Column>> {
        let (mut transfers, mut places) = (Vec::new(), Vec::new());
        for (position, (column, windows)) in needs.iter().enumerate() {
            let Some(Backing::Ranks(pieces, _)) = column.backing() else { continue };
            for piece in pieces {
                let each = windows.iter().enumerate().filter(|(to, _)| *to != piece.rank);
                for (to, window) in each.flat_map(|(to, own)| own.iter().map(move |one| (to, one)))
                {
                    let Range { start, end } = piece.within(window);
                    if start < end {
                        let (range, ty) = (start - piece.origin..end - piece.origin, column.ty());
                        transfers.push(Transfer {
                            from: piece.rank,
                            to,
                            ty,
                            column: piece.column.clone(),
                            range,
                        });
                        places.push((position, start..end));
                    }
                }
            }
        }
        let mut arrived = vec![Vec::new(); needs.len()];
        for ((position, range), copy) in places.into_iter().zip(self.exchange(&transfers)?) {
            arrived[position].extend(copy.map(|copy| Piece::new(range.clone(), range.start, copy)));
        }
        let mut views = Vec::new();
        for ((column, windows), arrived) in needs.iter().zip(arrived) {
            let (ty, len) = (column.ty(), column.bytes() / column.ty().bytes());
            let Some(Backing::Ranks(pieces, _)) = column.backing() else {
                views.push((*column).clone());
                continue;
            };
            let own = pieces.iter().filter(|piece| piece.column.is_some()).cloned();
            let view = Column::backed(ty, len, Backing::Pieces(own.chain(arrived).collect()));
            let is_gathered =
                windows.len() == self.size() && windows.iter().all(|own| own.contains(&(0..len)));
            views.push(match is_gathered {
                true => {
                    // The ranks agree first, since either all of them keep the copy or none does.
                    let host = Host::written(ty, len, |bytes| view.read(0, bytes))?;
                    self.agree("gathered", None, 0)?;
                    column.set_host(host);
                    (*column).clone()
                }
                false => view,
            });
        }
        Ok(views)
    }

    /// Makes some columns whole on every rank.
    pub fn gather<'c>(&self, columns: impl IntoIterator<Item = &'c Column>) -> Result<()> {
        let all = |column: &Column| {
            vec![vec![Range { start: 0, end: column.bytes() / column.ty().bytes() }]; self.size()]
        };
        self.fetch(&Vec::from_iter(columns.into_iter().map(|column| (column, all(column)))))
            .map(drop)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if !*self.is_over.get_mut() {
            let _ = self.agree("end", Some(&error(ErrorKind::Foreign, "a call panicked")), 0);
        }
    }
}
