//! A column and its copies. All are immutable, so none ever goes stale.

use std::any::Any;
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Host;
use crate::error::{Result, internal};
use crate::ir::Type;

/// One device's memory. No two devices ever share a place.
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
    /// Where it lies.
    fn place(&self) -> Place;

    /// Waits for the work that writes it, and fills `into` from its start.
    fn download(&self, into: &mut [u8]) -> Result<()>;
}

/// The values of one primitive field of an array. Cloning shares it.
#[derive(Debug, Clone)]
pub struct Column(Arc<Copies>);

#[derive(Debug)]
struct Copies {
    ty: Type,
    len: usize,
    /// Set once and never evicted, so that it can be lent.
    host: OnceLock<Host>,
    /// Nothing is allocated or transferred under this lock.
    buffers: Mutex<Vec<Arc<dyn Buffer>>>,
    /// Held while downloading, so that racing readers share one transfer.
    downloading: Mutex<()>,
}

impl From<Host> for Column {
    fn from(host: Host) -> Column {
        let (ty, len) = (host.ty(), host.bytes().len() / host.ty().bytes());
        Column::new(ty, len, host.into(), Vec::new())
    }
}

impl Column {
    fn new(ty: Type, len: usize, host: OnceLock<Host>, buffers: Vec<Arc<dyn Buffer>>) -> Column {
        let buffers = Mutex::new(buffers);
        Column(Arc::new(Copies { ty, len, host, buffers, downloading: Mutex::new(()) }))
    }

    /// A column whose only copy is on a device.
    pub fn on_device(ty: Type, len: usize, buffer: Arc<dyn Buffer>) -> Column {
        Column::new(ty, len, OnceLock::new(), vec![buffer])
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
        let _turn = self.0.downloading.lock();
        if let Some(host) = self.on_host() {
            return Ok(host);
        }
        let buffer = self.0.buffers.lock().first().cloned();
        let buffer = buffer.ok_or_else(|| internal("a column has no copy"))?;
        let host = Host::written(self.0.ty, self.0.len, |bytes| buffer.download(bytes))?;
        Ok(self.0.host.get_or_init(|| host))
    }

    /// Takes the host's copy, if there is one and nothing else shares the column.
    pub fn into_host(self) -> std::result::Result<Host, Column> {
        let mut column = self;
        Arc::get_mut(&mut column.0).and_then(|copies| copies.host.take()).ok_or(column)
    }

    /// The first `len` elements, which must exist. They share the memory of any device.
    pub fn prefix(&self, len: usize) -> Result<Column> {
        let buffers = self.0.buffers.lock().clone();
        match self.on_host() {
            _ if len == self.0.len => Ok(self.clone()),
            _ if len == 0 => Ok(Host::with_capacity(self.0.ty, 0).into()),
            Some(host) if buffers.is_empty() => host.prefix(len).map(Column::from),
            _ => Ok(Column::new(self.0.ty, len, OnceLock::new(), buffers)),
        }
    }

    /// Takes the copy in `place`, if there is one and nothing else shares it, to be overwritten.
    pub fn into_buffer<B: Buffer>(mut self, place: Place) -> std::result::Result<Arc<B>, Column> {
        let own =
            Arc::get_mut(&mut self.0).and_then(|copies| find(copies.buffers.get_mut(), place));
        // One reference is the column's, and one is `own`.
        own.filter(|buffer| Arc::strong_count(buffer) == 2).ok_or(self)
    }

    /// The copy in `place`, if there is one.
    fn in_place<B: Buffer>(&self, place: Place) -> Option<Arc<B>> {
        find(&self.0.buffers.lock(), place)
    }

    /// The copy in `place`. If there is none, `upload` makes one from the host's, and it is kept.
    pub fn buffer<B: Buffer>(
        &self,
        place: Place,
        upload: impl FnOnce(&[u8]) -> Result<B>,
    ) -> Result<Arc<B>> {
        if let Some(buffer) = self.in_place(place) {
            return Ok(buffer);
        }
        let fresh = Arc::new(upload(self.host()?.bytes())?);
        let mut buffers = self.0.buffers.lock();
        // Another thread may have uploaded it meanwhile.
        Ok(find(&buffers, place).unwrap_or_else(|| {
            buffers.push(fresh.clone());
            fresh.clone()
        }))
    }
}

fn find<B: Buffer>(buffers: &[Arc<dyn Buffer>], place: Place) -> Option<Arc<B>> {
    let found: Arc<dyn Any + Send + Sync> = buffers.iter().find(|b| b.place() == place)?.clone();
    found.downcast().ok()
}
