//! Moves pieces between processes that run the same calls.
//!
//! Every exchange begins with an agreement, and so does the end of every call. A rank that fails goes
//! straight to the end of its call, so whatever the others are waiting in is an agreement too, and
//! tells them. Ranks also compare what they are about to do, so a mistake is an error and not a hang.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use accel_ir::Type;
use accel_ir::error::{Error, ErrorKind, KINDS, Result, error, number_of};
use parking_lot::ReentrantMutex;

use crate::array::{Backing, Column, Draft, Host, Piece};
use crate::exec::{Count, Tally};

/// The processes of a job. All of them make the same calls in the same order.
pub trait Link: Debug + Send + Sync {
    /// The number of this one.
    fn rank(&self) -> usize;

    /// How many there are.
    fn size(&self) -> usize;

    /// The words of each.
    fn all_gather(&self, words: [u64; 3]) -> Vec<[u64; 3]>;

    /// Sends and receives some messages, each with the other rank. Between two ranks they arrive in
    /// order, and have the length that is expected.
    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]);
}

/// The first word of an agreement. One that is larger is an error of a kind.
const FINE: u64 = 0;
const LEAVING: u64 = 1;

/// A link, over which one call at a time may talk.
#[derive(Debug)]
pub struct World {
    link: Box<dyn Link>,
    turn: ReentrantMutex<()>,
    /// The calls so far, which are equally many on all ranks.
    calls: AtomicU64,
}

impl World {
    /// Takes a link that nothing else uses.
    pub fn new(link: Box<dyn Link>) -> World {
        World { link, turn: ReentrantMutex::new(()), calls: 0.into() }
    }

    /// The number of this process.
    pub fn rank(&self) -> usize {
        self.link.rank()
    }

    /// How many there are.
    pub fn size(&self) -> usize {
        self.link.size()
    }

    /// Gives `outcome` if it is good on every rank, and `what` is the same on all.
    pub fn agree<T>(&self, what: impl Hash, outcome: Result<T>) -> Result<T> {
        self.hold(&Tally::default(), what, |_| outcome)
    }

    /// Runs a call that has no exchange but through its session. If any rank fails, all do.
    pub(super) fn hold<T>(
        &self,
        tally: &Tally,
        call: impl Hash,
        body: impl FnOnce(&Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let (_turn, fingerprint) = (self.turn.lock(), super::fingerprint(call));
        let next_name = (self.calls.fetch_add(1, Ordering::Relaxed) << 32).into();
        let is_over = false.into();
        let session = Session { link: &*self.link, tally, fingerprint, next_name, is_over };
        let outcome = body(&session);
        if session.is_over.swap(true, Ordering::Relaxed) {
            return outcome;
        }
        session.agree("end", outcome.as_ref().err(), 0).and(outcome)
    }
}

/// Waits until every rank has left too. Until then, each of their calls fails.
impl Drop for World {
    fn drop(&mut self) {
        while self.link.all_gather([LEAVING, 0, 0]).iter().any(|words| words[0] != LEAVING) {}
    }
}

/// Some elements that go from one rank to another.
pub(super) struct Transfer {
    pub from: usize,
    pub to: usize,
    pub ty: Type,
    /// What holds them, where they come from.
    pub column: Option<Column>,
    pub range: Range<usize>,
}

/// One call's use of a link.
pub(in crate::exec) struct Session<'a> {
    link: &'a dyn Link,
    tally: &'a Tally,
    /// The same for ranks that make the same call.
    fingerprint: u64,
    /// For the next column that it spreads: the number of the call, then that of the column.
    next_name: AtomicU64,
    /// Whether all ranks know how it has ended.
    is_over: AtomicBool,
}

impl Session<'_> {
    pub fn rank(&self) -> usize {
        self.link.rank()
    }

    pub fn size(&self) -> usize {
        self.link.size()
    }

    /// The backing of a new column that lies on the ranks. All of them make the same, in one order.
    pub(super) fn spread(&self, pieces: Vec<Piece>) -> Backing {
        Backing::Ranks(pieces, self.next_name.fetch_add(1, Ordering::Relaxed))
    }

    /// Gives each rank's `word`, if none has failed and all are at the same `step`.
    pub fn agree(&self, step: impl Hash, failure: Option<&Error>, word: u64) -> Result<Vec<u64>> {
        let (token, message) =
            (super::fingerprint((self.fingerprint, step)), failure.map(Error::to_string));
        let all = self.link.all_gather(match failure.zip(message.as_ref()) {
            Some((why, text)) => [LEAVING + 1 + number_of(why.kind()), token, text.len() as u64],
            None => [FINE, token, word],
        });
        let find = |test: &dyn Fn(&[u64; 3]) -> bool| all.iter().position(test);
        let why = if let Some(rank) = find(&|words| words[0] == LEAVING) {
            error(ErrorKind::Ranks, format!("rank {rank} has left the job"))
        } else if let Some(rank) = find(&|words| words[0] != FINE) {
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

    /// Makes some transfers, of which all ranks have the same list. Gives what has arrived of each.
    pub(super) fn exchange(&self, transfers: &[Transfer]) -> Result<Vec<Option<Column>>> {
        let (rank, mut drafts, mut outgoing) =
            (self.rank(), Vec::new(), Vec::<(usize, Column, Range<usize>)>::new());
        if transfers.is_empty() {
            return Ok(Vec::new());
        }
        let mut last: Option<(&Transfer, Column)> = None;
        for transfer @ Transfer { from, to, ty, column, range } in transfers {
            drafts.push((*to == rank).then(|| Draft::new(*ty, range.len())).transpose()?);
            let Some(column) = column.as_ref().filter(|_| *from == rank) else { continue };
            if column.on_host().is_some() {
                outgoing.push((*to, column.clone(), range.clone()));
                continue;
            }
            // What goes to several ranks is downloaded once.
            let is_same = |(other, _): &(&Transfer, _)| {
                other.range == *range && other.column.as_ref().is_some_and(|one| one.is(column))
            };
            let copy = last
                .take()
                .filter(is_same)
                .map_or_else(|| column.excerpt(range.clone(), None), |(_, copy)| Ok(copy))?;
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
            .zip(&mut drafts)
            .filter_map(|(one, draft)| Some((one.from, draft.as_mut()?.bytes())));
        let mut receives = Vec::from_iter(arriving);
        self.link.exchange(&sends, &mut receives);
        self.tally.add(Count::Sent, sends.iter().map(|(_, bytes)| bytes.len()).sum());
        self.tally.add(Count::Received, receives.iter().map(|(_, bytes)| bytes.len()).sum());
        let arrived = transfers
            .iter()
            .zip(drafts)
            .map(|(one, draft)| Some(draft?.finish(one.range.len()).into()));
        Ok(arrived.collect())
    }

    /// Gives every rank the columns that one each has. Each comes with its rank, type and length.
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

    /// For some columns, each with the windows that each rank needs of it: a column that holds this
    /// rank's windows here. One that all need whole is gathered for good.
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
                    // If this fails, no rank may count on the copy.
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

    /// Gives every rank all of some columns.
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
