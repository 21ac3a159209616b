//! Defines [`Column`], which tracks the copies of one column on the host and on devices.
//!
//! A shared column is immutable, so no copy ever goes stale and there is no coherence protocol. A
//! copy is made when some memory first needs it. Memory is overwritten only after its column has
//! been found to have a single owner.

use std::any::Any;
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use accel_ir::Type;
use accel_ir::error::{Result, internal};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::host_pool::Spare;
use super::{Backing, Host, HostPool, Piece, Residents};

/// A prefix reuses the column's host allocation only if that is at most this many times its size.
const MAX_WASTE: usize = 16;
/// A column keeps copies of at most this many of its windows.
const MAX_WINDOWS: usize = 64;

/// Identifies the memory of one device. No two devices ever share a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place(u64);

impl Place {
    /// A place that was never used before.
    pub fn unique() -> Place {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Place(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Memory on a device. It keeps that device alive, and frees itself when it is dropped.
pub trait Buffer: Any + Debug + Send + Sync {
    /// The device memory that this buffer is in.
    fn place(&self) -> Place;

    /// The registry of the columns that have a copy in the same place.
    fn residents(&self) -> &Residents;

    /// Whether work that is not yet queued refers to this buffer, so that it must not be evicted.
    fn is_in_use(&self) -> bool;

    /// Whether a kernel may update this buffer in place.
    fn is_updatable(&self) -> bool;

    /// Waits for the work that writes this buffer, and fills `into` from byte `offset` on.
    fn download(&self, offset: usize, into: &mut [u8], is_pinned: bool) -> Result<()>;

    /// The pool that provides host memory for downloads, and takes it back when they are dropped.
    fn spares(&self) -> &Weak<HostPool>;

    /// Page-locks host memory, if that would help transfers.
    fn pin(&self, memory: &[u8]) -> Result<Option<Pin>>;
}

/// The values of one primitive field of an array. Cloning shares it.
#[derive(Debug, Clone)]
pub struct Column(Arc<Copies>);

#[derive(Debug)]
struct Copies {
    ty: Type,
    len: usize,
    /// Keeps the host's copy page-locked. It is declared before `host`, so that it is dropped
    /// first.
    pin: Mutex<Option<Pin>>,
    /// The host's copy. It is set once and never evicted, so that references to it can be handed
    /// out.
    host: OnceLock<Host>,
    /// The pool that gets the host's copy when the column is dropped, if a back end allocated it.
    return_pool: OnceLock<Weak<HostPool>>,
    /// The length of the host's copy before `into_prefix` shortened it.
    whole_len: usize,
    /// The copies on devices. Nothing is allocated or transferred under this lock.
    buffers: Mutex<Vec<Arc<dyn Buffer>>>,
    /// The pieces or the file that hold the column, if it was not made in a single memory.
    backing: Option<Backing>,
    /// Cached copies of windows of the column, the oldest first.
    windows: Mutex<Vec<Piece>>,
    /// Held while downloading, so that racing readers share one transfer.
    downloading: Mutex<()>,
    /// The places whose [`Residents`] list this column.
    registered: Mutex<SmallVec<[Place; 2]>>,
    /// When a device last asked for the column, on a clock that counts such requests.
    last_use: AtomicU64,
    /// A token that is declared last, so that it is dropped only after the buffers have been freed.
    memory_token: Arc<()>,
}

impl Drop for Copies {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        if let Some(spares) = self.return_pool.get().and_then(Weak::upgrade)
            && let Some(mut host) = self.host.take()
        {
            // SAFETY: only `into_prefix` shortens a column. A kernel will write all of it again,
            // and clearing the rest first would cost as much as that.
            unsafe { host.set_len(self.whole_len) };
            spares.keep(Spare { pin: self.pin.get_mut().take(), host });
        }
    }
}

/// Keeps some host memory page-locked while it lives.
pub type Pin = Box<dyn Debug + Send + Sync>;

/// A weak reference to a column, which can also tell when the column's memory has been freed.
#[derive(Debug, Clone)]
pub(super) struct WeakColumn(Weak<Copies>, Weak<()>);

impl WeakColumn {
    /// Whether the column may still hold memory.
    pub fn holds_memory(&self) -> bool {
        self.1.strong_count() > 0
    }

    /// Returns the column if it is alive. If another thread is dropping it, waits until its memory
    /// is free.
    pub fn upgrade(&self) -> Option<Column> {
        let column = self.0.upgrade().map(Column);
        while column.is_none() && self.holds_memory() {
            std::thread::yield_now();
        }
        column
    }
}

fn now() -> u64 {
    static USES: AtomicU64 = AtomicU64::new(0);
    USES.fetch_add(1, Ordering::Relaxed)
}

impl From<Host> for Column {
    fn from(host: Host) -> Column {
        let (ty, len) = (host.ty(), host.bytes().len() / host.ty().bytes());
        Column::new(ty, len, host.into(), Vec::new(), None)
    }
}

impl Column {
    fn new(
        ty: Type,
        len: usize,
        host: OnceLock<Host>,
        buffers: Vec<Arc<dyn Buffer>>,
        backing: Option<Backing>,
    ) -> Column {
        let column = Column(Arc::new(Copies {
            ty,
            len,
            pin: Mutex::new(None),
            host,
            return_pool: OnceLock::new(),
            whole_len: len,
            buffers: Mutex::new(buffers),
            backing,
            windows: Mutex::default(),
            downloading: Mutex::new(()),
            registered: Mutex::default(),
            last_use: AtomicU64::new(now()),
            memory_token: Arc::default(),
        }));
        column.0.buffers.lock().iter().for_each(|buffer| column.register(&**buffer));
        column
    }

    fn register(&self, buffer: &dyn Buffer) {
        let mut places = self.0.registered.lock();
        if !places.contains(&buffer.place()) {
            places.push(buffer.place());
            let memory_token = Arc::downgrade(&self.0.memory_token);
            buffer.residents().add(WeakColumn(Arc::downgrade(&self.0), memory_token));
        }
    }

    /// A column with no elements.
    pub fn empty(ty: Type) -> Column {
        Host::with_capacity(ty, 0).into()
    }

    /// A column on the host with unspecified contents. Its memory may come from `spares`, and
    /// returns there when the column is dropped.
    pub fn blank(ty: Type, len: usize, spares: &Arc<HostPool>) -> Result<Column> {
        let bytes = len.saturating_mul(ty.bytes());
        let is_kept = HostPool::would_keep(bytes);
        let host = match is_kept.then(|| spares.take(ty, bytes)).flatten() {
            Some(spare) => spare.into_host(),
            None => Host::zeroed(ty, len).or_else(|_| {
                spares.clear();
                Host::zeroed(ty, len)
            })?,
        };
        let column = Column::from(host);
        if is_kept {
            column.0.return_pool.get_or_init(|| Arc::downgrade(spares));
        }
        Ok(column)
    }

    /// A column whose only copy is on a device.
    pub fn on_device(ty: Type, len: usize, buffer: Arc<dyn Buffer>) -> Column {
        Column::new(ty, len, OnceLock::new(), vec![buffer], None)
    }

    /// A column on the host that `write` fills. Its memory may come from `spares`.
    pub fn filled(
        ty: Type,
        len: usize,
        spares: Option<&Arc<HostPool>>,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Column> {
        let Some(spares) = spares.filter(|_| ty != Type::Bool) else {
            return Host::written(ty, len, write).map(Column::from);
        };
        let mut column = Column::blank(ty, len, spares)?;
        write(column.host_mut().ok_or_else(|| internal("a new column is shared"))?.bytes_mut())?;
        Ok(column)
    }

    /// A column that is stored in pieces or in a file. If a single piece covers it exactly, returns
    /// that piece's column.
    pub fn backed(ty: Type, len: usize, backing: Backing) -> Column {
        match &backing {
            _ if len == 0 => Column::empty(ty),
            Backing::Pieces(pieces)
                if let [Piece { range, origin: 0, column: Some(only), .. }] = &pieces[..]
                    && *range == (0..len)
                    && only.0.len == len =>
            {
                only.clone()
            }
            _ => Column::new(ty, len, OnceLock::new(), Vec::new(), Some(backing)),
        }
    }

    /// The pieces or the file that hold the column, or `None` if some memory has a whole copy.
    pub fn backing(&self) -> Option<&Backing> {
        let is_whole = || self.on_host().is_some() || !self.0.buffers.lock().is_empty();
        self.0.backing.as_ref().filter(|_| !is_whole())
    }

    /// Stores the host copy that the ranks have gathered of a distributed column.
    pub fn set_host(&self, host: Host) {
        let _guard = self.0.downloading.lock();
        self.0.host.get_or_init(|| host);
    }

    /// The pieces of the column, followed by the cached copies of its windows.
    pub fn pieces(&self) -> Vec<Piece> {
        [self.0.backing.as_ref().map_or(&[][..], Backing::pieces), &self.0.windows.lock()].concat()
    }

    /// Caches the copy of a window, and drops the cached windows for which `is_outdated` holds.
    pub fn keep_window(&self, window: Piece, is_outdated: impl Fn(&Piece) -> bool) {
        let mut windows = self.0.windows.lock();
        // The displaced windows are dropped only after the lock is released.
        let mut old = Vec::from_iter(windows.extract_if(.., |piece| is_outdated(piece)));
        old.extend((windows.len() == MAX_WINDOWS).then(|| windows.remove(0)));
        windows.push(window);
        drop(windows);
    }

    /// The column's copies on all devices whose buffers have type `B`.
    pub fn buffers<B: Buffer>(&self) -> Vec<Arc<B>> {
        let buffers = self.0.buffers.lock();
        buffers.iter().filter_map(|buffer| find(&buffers, buffer.place())).collect()
    }

    /// Whether the host's copy is page-locked.
    pub fn is_pinned(&self) -> bool {
        self.0.pin.lock().is_some()
    }

    /// Fills `into` from a device's copy. Returns `false`, and does nothing, if the host has a copy
    /// or no device has one.
    pub(super) fn download_part(&self, offset: usize, into: &mut [u8]) -> Result<bool> {
        let _guard = self.0.downloading.lock();
        let buffer = self.0.buffers.lock().first().filter(|_| self.on_host().is_none()).cloned();
        buffer.map_or(Ok(false), |buffer| buffer.download(offset, into, false).map(|()| true))
    }

    /// Whether two handles share one column.
    pub fn is(&self, other: &Column) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The type of the elements.
    pub fn ty(&self) -> Type {
        self.0.ty
    }

    /// The size of the column in memory.
    pub fn bytes(&self) -> usize {
        self.0.len * self.0.ty.bytes()
    }

    /// The host's copy, if it has one.
    pub fn on_host(&self) -> Option<&Host> {
        self.0.host.get()
    }

    /// The host's copy, downloaded if need be.
    pub fn host(&self) -> Result<&Host> {
        if let Some(host) = self.on_host() {
            return Ok(host);
        }
        if self.backing().is_some() {
            self.require_local()?;
            let host = Host::written(self.0.ty, self.0.len, |bytes| self.read(0, bytes))?;
            return Ok(self.0.host.get_or_init(|| host));
        }
        let _guard = self.0.downloading.lock();
        let buffers = self.0.buffers.lock().clone();
        // If one device has failed, another may still have a copy.
        let mut outcome = None;
        for buffer in buffers.iter().take_while(|_| self.on_host().is_none()) {
            outcome = Some(self.download(&**buffer));
        }
        self.on_host().map(Ok).or(outcome).unwrap_or_else(|| Err(internal("a column has no copy")))
    }

    /// Sets the host's copy. The caller holds `downloading`.
    fn download(&self, buffer: &dyn Buffer) -> Result<&Host> {
        let (ty, bytes) = (self.0.ty, self.bytes());
        let return_pool =
            Some(buffer.spares()).filter(|_| HostPool::would_download_into(ty, bytes));
        let host = match return_pool.and_then(|spares| spares.upgrade()?.take(ty, bytes)) {
            Some(mut spare) => {
                if spare.pin.is_none() {
                    // Pageable memory will do as well.
                    spare.pin = buffer.pin(spare.host.bytes()).unwrap_or(None);
                }
                buffer.download(0, spare.host.bytes_mut(), spare.pin.is_some())?;
                *self.0.pin.lock() = spare.pin;
                spare.host
            }
            None => Host::written(ty, self.0.len, |bytes| buffer.download(0, bytes, false))?,
        };
        return_pool.into_iter().for_each(|spares| drop(self.0.return_pool.set(spares.clone())));
        Ok(self.0.host.get_or_init(|| host))
    }

    /// The host's copy, to be overwritten, if it is the only one and nothing else shares the
    /// column.
    pub fn host_mut(&mut self) -> Option<&mut Host> {
        let copies = Arc::get_mut(&mut self.0)?;
        let has_others = copies.backing.is_some() || !copies.windows.get_mut().is_empty();
        let is_only = !has_others && copies.buffers.get_mut().is_empty();
        copies.host.get_mut().filter(|host| is_only && !host.is_lent())
    }

    /// Takes the host's copy, if there is one and nothing else shares the column.
    pub fn into_host(self) -> std::result::Result<Host, Column> {
        if self.on_host().is_none_or(Host::is_lent) {
            return Err(self);
        }
        let mut copies = Arc::try_unwrap(self.0).map_err(Column)?;
        Ok(copies.host.take().expect("the host's copy is never taken from a live column"))
    }

    /// Calls `lock` to page-lock the host's copy, unless it is already page-locked. Lent memory is left
    /// alone, since it may be read-only, or be part of another column too.
    pub fn pin(&self, lock: impl FnOnce(&[u8]) -> Result<Option<Pin>>) -> Result<()> {
        let (host, mut pin) = (self.host()?, self.0.pin.lock());
        if pin.is_none() && !host.is_lent() {
            *pin = lock(host.bytes())?;
        }
        Ok(())
    }

    /// Frees the copy in `place`, after making sure that the host has a copy.
    pub fn release(&self, place: Place) -> Result<()> {
        let is_there =
            |piece: &mut Piece| piece.column.as_ref().is_some_and(|one| one.is_in(place));
        let _windows = Vec::from_iter(self.0.windows.lock().extract_if(.., is_there));
        let pieces = self.0.backing.iter().flat_map(Backing::pieces);
        pieces.flat_map(|piece| &piece.column).try_for_each(|piece| piece.release(place))?;
        let found = self.0.buffers.lock().iter().find(|b| b.place() == place).cloned();
        if let Some(buffer) = found {
            self.host()?;
            // `buffer` outlives the lock, so nothing is freed under it.
            self.0.buffers.lock().retain(|other| !Arc::ptr_eq(other, &buffer));
        }
        Ok(())
    }

    /// The time of the column's last use, if releasing its copy in `place` would free memory.
    pub(super) fn idle_since(&self, place: Place) -> Option<u64> {
        // A download holds the buffer only briefly, so wait for it instead of calling the buffer
        // busy.
        let _guard = self.0.downloading.lock();
        let is_idle = |buffer: &Arc<dyn Buffer>| {
            buffer.place() == place && Arc::strong_count(buffer) == 1 && !buffer.is_in_use()
        };
        self.0.buffers.lock().iter().any(is_idle).then(|| self.0.last_use.load(Ordering::Relaxed))
    }

    /// Whether the column has a copy in `place`.
    pub fn is_in(&self, place: Place) -> bool {
        self.0.buffers.lock().iter().any(|buffer| buffer.place() == place)
    }

    /// Returns the first `len` elements, which must exist. The prefix shares any device buffers. It
    /// reuses the host's allocation too, unless most of that would be wasted.
    #[allow(unsafe_code)]
    pub fn into_prefix(mut self, len: usize) -> Result<Column> {
        if (self.0.len.div_ceil(MAX_WASTE)..self.0.len).contains(&len)
            && let Some(copies) = Arc::get_mut(&mut self.0)
            && copies.buffers.get_mut().is_empty()
            && let Some(host) = copies.host.get_mut().filter(|host| !host.is_lent())
        {
            // SAFETY: the vector is currently longer than `len`.
            unsafe { host.set_len(len) };
            copies.len = len;
        }
        if let Some(backing) = self.backing() {
            let mut backing = backing.clone();
            if let Backing::Pieces(pieces) | Backing::Ranks(pieces, _) = &mut backing {
                pieces.iter_mut().for_each(|piece| piece.range = piece.within(&(0..len)));
            }
            return Ok(Column::backed(self.0.ty, len, backing));
        }
        let buffers = self.0.buffers.lock().clone();
        match self.on_host() {
            _ if len == self.0.len => Ok(self.clone()),
            _ if len == 0 => Ok(Column::empty(self.0.ty)),
            Some(host) if buffers.is_empty() => host.prefix(len).map(Column::from),
            _ => Ok(Column::new(self.0.ty, len, OnceLock::new(), buffers, None)),
        }
    }

    /// Takes the buffer in `place` for an update in place, if there is one and nothing else shares
    /// it. The caller must then drop the column.
    pub fn take_buffer<B: Buffer>(&mut self, place: Place) -> Option<Arc<B>> {
        let mut buffers = self.0.buffers.lock();
        // One reference is the column's, and one is the result of `find`.
        let own = find::<B>(&buffers, place).filter(|buffer| {
            Arc::strong_count(&self.0) == 1
                && Arc::strong_count(buffer) == 2
                && buffer.is_updatable()
        });
        // Remove the buffer, so that an eviction that starts now cannot find it.
        buffers.retain(|buffer| own.is_none() || buffer.place() != place);
        own
    }

    /// The copy in `place`. If there is none, one is made and kept.
    ///
    /// If the host has no copy, `fetch` is tried first with another device's buffer. Otherwise
    /// `upload` gets the host's bytes, and whether they are page-locked.
    pub fn buffer<B: Buffer>(
        &self,
        place: Place,
        fetch: impl FnOnce(&B) -> Result<Option<B>>,
        upload: impl FnOnce(&[u8], bool) -> Result<B>,
    ) -> Result<Arc<B>> {
        self.0.last_use.store(now(), Ordering::Relaxed);
        let buffers = self.0.buffers.lock();
        if let Some(buffer) = find(&buffers, place) {
            return Ok(buffer);
        }
        let peer = buffers.iter().find_map(|buffer| find::<B>(&buffers, buffer.place()));
        drop(buffers);
        let fetched = peer.filter(|_| self.on_host().is_none()).map(|peer| fetch(&peer));
        let is_pinned = self.is_pinned();
        // If the peer has failed, the host may still get the column from another.
        let fresh = Arc::new(match fetched.and_then(Result::ok).flatten() {
            Some(buffer) => buffer,
            None => upload(self.host()?.bytes(), is_pinned)?,
        });
        let mut buffers = self.0.buffers.lock();
        // Another thread may have brought it meanwhile.
        if let Some(buffer) = find(&buffers, place) {
            drop(buffers);
            return Ok(buffer);
        }
        buffers.push(fresh.clone());
        drop(buffers);
        self.register(&*fresh);
        Ok(fresh)
    }
}

fn find<B: Buffer>(buffers: &[Arc<dyn Buffer>], place: Place) -> Option<Arc<B>> {
    let found: Arc<dyn Any + Send + Sync> = buffers.iter().find(|b| b.place() == place)?.clone();
    found.downcast().ok()
}
