//! Copies bytes from the host to a device, back to the host, and between devices.
//!
//! Each transfer borrows a copy stream, so it overlaps with kernels and with other threads'
//! transfers. A transfer that reads the device first waits for the compute stream through an event.
//! Each is complete when its function returns. The context must be current.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_runtime::array::{CopyRange, Pin};
use accel_runtime::parallel;
use accel_runtime::settings::Synchrony;
use parking_lot::{FairMutex, Mutex};

use super::Allocation;
use super::context::{Context, Event};
use crate::driver::{Address, Handle, Pinned};

/// This many staging threads saturate the bus from pageable memory.
const MAX_STAGING_THREADS: usize = 8;
/// Staging is worth starting threads for a transfer of at least this many chunks.
const WORTH_STAGING: usize = 4;
/// Idle copy streams of one direction beyond this many are destroyed.
const MAX_IDLE_STREAMS: usize = 2 * MAX_STAGING_THREADS;
/// A download of up to this many bytes uses the compute stream, which is quicker than ordering a
/// copy stream after it.
const SHORT_BYTES: usize = 4096;
/// Below this size, the driver copies pageable memory as fast as pinned memory.
const WORTH_PINNING: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
enum Direction {
    Up,
    Down,
    Across,
}

/// A stream for transfers, with its page-locked staging buffer.
#[derive(Debug)]
struct CopyStream {
    stream: Handle,
    staging: Option<Pinned>,
}

impl CopyStream {
    fn staging(&mut self, context: &Context, len: usize) -> Result<&mut [u8]> {
        let buffer = match self.staging.take() {
            Some(buffer) => buffer,
            None => context.driver.allocate_pinned(context.options.tuning.staging_bytes)?,
        };
        Ok(&mut self.staging.insert(buffer).bytes()[..len])
    }

    fn close(self, context: &Context) {
        context.finalize(|driver| driver.destroy_stream(self.stream));
        if let Some(buffer) = self.staging {
            context.finalize(|driver| driver.free_pinned(buffer));
        }
    }
}

/// The idle copy streams of a context, by direction.
#[derive(Debug, Default)]
pub(super) struct CopyStreams {
    idle: [Mutex<Vec<CopyStream>>; 3],
    /// One lock for each direction, held by a transfer that can saturate the bus. Concurrent
    /// transfers would all finish late and together, and leave the other direction idle meanwhile.
    bus_locks: [FairMutex<()>; 3],
}

impl CopyStreams {
    pub fn close(&self, context: &Context) {
        let copy_streams = self.idle.iter().flat_map(|idle| std::mem::take(&mut *idle.lock()));
        copy_streams.for_each(|copy_stream| copy_stream.close(context));
    }
}

fn is_synchronous(context: &Context) -> bool {
    context.options.synchrony >= Synchrony::Copies
}

/// Lends `action` a copy stream, or the compute stream if copies are synchronous.
fn with_copy_stream<T>(
    context: &Context,
    direction: Direction,
    action: impl FnOnce(&mut CopyStream) -> Result<T>,
) -> Result<T> {
    if is_synchronous(context) {
        return action(&mut CopyStream { stream: context.stream, staging: None });
    }
    let idle = &context.copy_streams.idle[direction as usize];
    let found = idle.lock().pop();
    let mut copy_stream = match found {
        Some(copy_stream) => copy_stream,
        None => CopyStream {
            stream: context.after_trimming(|| context.driver.create_stream())?,
            staging: None,
        },
    };
    let outcome = action(&mut copy_stream);
    let mut idle = idle.lock();
    if idle.len() < MAX_IDLE_STREAMS {
        idle.push(copy_stream);
    } else {
        drop(idle);
        copy_stream.close(context);
    }
    outcome
}

/// How many threads should stage a transfer of pageable memory, if any.
fn staging_threads(context: &Context, direction: Direction, bytes: usize) -> Option<usize> {
    let chunks = bytes / context.options.tuning.staging_bytes;
    // A download tends to page-fault its destination, so even one chunk is worth a thread.
    let threads = if matches!(direction, Direction::Down) { chunks + 1 } else { chunks / 2 };
    (chunks >= WORTH_STAGING && !is_synchronous(context))
        .then_some(threads.min(MAX_STAGING_THREADS))
}

/// Allocates on a copy stream and waits, so that any stream may use the memory.
fn allocate(context: &Arc<Context>, copy_stream: &CopyStream, bytes: usize) -> Result<Allocation> {
    let to = Allocation::for_stream(context, copy_stream.stream, bytes)?;
    context.driver.synchronize(copy_stream.stream).map(|()| to)
}

pub(super) fn upload(context: &Arc<Context>, bytes: &[u8], is_pinned: bool) -> Result<Allocation> {
    let to = with_copy_stream(context, Direction::Up, |copy_stream| {
        allocate(context, copy_stream, bytes.len())
    })?;
    upload_into(&to, 0, bytes, is_pinned).map(|()| to)
}

fn upload_into(to: &Allocation, offset: usize, bytes: &[u8], is_pinned: bool) -> Result<()> {
    let (context, address) = (&to.context, to.address + offset as Address);
    let (driver, chunk) = (&context.driver, context.options.tuning.staging_bytes);

    match staging_threads(context, Direction::Up, bytes.len()).filter(|_| !is_pinned) {
        None => {
            let _bus =
                is_pinned.then(|| context.copy_streams.bus_locks[Direction::Up as usize].lock());
            with_copy_stream(context, Direction::Up, |copy_stream| {
                driver.upload(copy_stream.stream, address, bytes)
            })
        }
        Some(threads) => {
            parallel::copying(bytes.chunks(chunk).enumerate(), threads, |(k, part)| {
                let _entered = context.enter()?;
                with_copy_stream(context, Direction::Up, |copy_stream| {
                    let (stream, staged) =
                        (copy_stream.stream, copy_stream.staging(context, part.len())?);
                    staged.copy_from_slice(part);
                    driver.upload(stream, address + (k * chunk) as u64, staged)
                })
            })
        }
    }?;
    context.counters.lock().bytes_uploaded += bytes.len() as u64;
    to.log("uploaded", bytes.len());
    Ok(())
}

pub(super) fn download(
    from: &Allocation,
    offset: usize,
    into: &mut [u8],
    is_pinned: bool,
) -> Result<()> {
    let (context, len, address) = (&from.context, into.len(), from.address + offset as Address);
    let (driver, chunk) = (&context.driver, context.options.tuning.staging_bytes);
    if from.is_on_host {
        context.result_slots.read(context, from.address, into)?;
    } else if len <= SHORT_BYTES {
        driver.download(context.stream, into, address)?;
    } else if let Some(threads) =
        staging_threads(context, Direction::Down, len).filter(|_| !is_pinned)
    {
        Event::now(context, false)?.wait()?;
        parallel::copying(into.chunks_mut(chunk).enumerate(), threads, |(k, part)| {
            let _entered = context.enter()?;
            with_copy_stream(context, Direction::Down, |copy_stream| {
                let (stream, staged) =
                    (copy_stream.stream, copy_stream.staging(context, part.len())?);
                driver.download(stream, staged, address + (k * chunk) as u64)?;
                part.copy_from_slice(staged);
                Ok(())
            })
        })?;
    } else {
        let written = Event::now(context, false)?;
        let _bus =
            is_pinned.then(|| context.copy_streams.bus_locks[Direction::Down as usize].lock());
        with_copy_stream(context, Direction::Down, |copy_stream| {
            driver.follow_event(copy_stream.stream, written.handle)?;
            driver.download(copy_stream.stream, into, address)
        })?;
    }
    context.counters.lock().bytes_downloaded += len as u64;
    from.log("downloaded", len);
    Ok(())
}

/// Whether a copy from a buffer needs no help from the host, since one driver serves both ends.
fn can_copy_directly(context: &Context, from: &Allocation) -> bool {
    !from.is_on_host && context.driver.machine() == from.context.driver.machine()
}

/// Copies from another context, or returns `None` if no direct copy is possible.
pub(super) fn fetch(
    context: &Arc<Context>,
    from: &Allocation,
    bytes: usize,
) -> Result<Option<Allocation>> {
    if !can_copy_directly(context, from) {
        return Ok(None);
    }
    let to = with_copy_stream(context, Direction::Across, |copy_stream| {
        allocate(context, copy_stream, bytes)
    })?;
    fetch_into((&to, 0), (from, 0), bytes).map(|()| Some(to))
}

/// Copies directly between two buffers, each given with an offset. They may be in the same context.
fn fetch_into(to: (&Allocation, usize), from: (&Allocation, usize), bytes: usize) -> Result<()> {
    let (context, there) = (&to.0.context, &from.0.context);
    let (driver, is_own) = (&context.driver, context.place == there.place);
    let [target, source] = [to, from].map(|(buffer, offset)| buffer.address + offset as Address);
    there.share_with(context.options.ordinal)?;
    let written = there.within(|_| Event::now(there, false))?;
    with_copy_stream(context, Direction::Across, |copy_stream| {
        driver.follow_event(copy_stream.stream, written.handle)?;
        match is_own {
            true => driver.copy(copy_stream.stream, target, source, bytes),
            false => driver.copy_across(
                copy_stream.stream,
                (context.handle, target),
                (there.handle, source),
                bytes,
            ),
        }?;
        context.watch(driver.synchronize(copy_stream.stream))
    })?;
    match is_own {
        true => context.counters.lock().bytes_copied += bytes as u64,
        false => context.counters.lock().add_from_peer(there.place, bytes as u64),
    }
    to.0.log(if is_own { "copied" } else { "fetched" }, bytes);
    Ok(())
}

/// Allocates `len` elements of `size` bytes, and copies each of `stretches` in from its nearest
/// source.
pub(super) fn assemble(
    context: &Arc<Context>,
    size: usize,
    len: usize,
    stretches: &[CopyRange],
) -> Result<Allocation> {
    // This comes first, since it may evict a source.
    let to = context.watch(with_copy_stream(context, Direction::Up, |copy_stream| {
        allocate(context, copy_stream, len * size)
    }))?;
    for CopyRange { at, column, range } in stretches {
        let (offset, bytes) = (range.start * size, range.len() * size);
        let mut near = column.buffers::<Allocation>();
        near.retain(|from| {
            can_copy_directly(context, from)
                && (from.context.place == context.place || column.on_host().is_none())
        });
        near.sort_by_key(|from| from.context.place != context.place);
        match (near.first(), column.on_host()) {
            // The error of a peer copy may be the peer's, so it must not mark this context as
            // faulted.
            (Some(from), _) => fetch_into((&to, at * size), (from, offset), bytes),
            (None, Some(host)) => context.watch(upload_into(
                &to,
                at * size,
                &host.bytes()[offset..][..bytes],
                column.is_pinned(),
            )),
            (None, None) => {
                let copy = column.copy_to_host(range.clone(), None)?;
                context.watch(upload_into(&to, at * size, copy.host()?.bytes(), false))
            }
        }?;
    }
    Ok(to)
}

/// Queues a copy of the first `bytes` on the compute stream.
pub(super) fn copy(from: &Allocation, bytes: usize) -> Result<Allocation> {
    let (context, to) = (&from.context, Allocation::new(&from.context, bytes)?);
    if from.is_on_host {
        context.result_slots.lend(from.address);
    }
    context.driver.copy(context.stream, to.address, from.address, bytes)?;
    context.counters.lock().bytes_copied += bytes as u64;
    to.log("copied", bytes);
    if is_synchronous(context) {
        context.synchronize()?;
    }
    Ok(to)
}

/// The page-locking of some host memory, which must be dropped before that memory is freed.
#[derive(Debug)]
struct Registration {
    context: Arc<Context>,
    address: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.context.finalize(|driver| driver.unpin(self.address));
    }
}

pub(super) fn pin(context: &Arc<Context>, memory: &[u8]) -> Result<Option<Pin>> {
    if memory.len() < WORTH_PINNING || !context.within(|driver| driver.pin(memory))? {
        return Ok(None);
    }
    let address = memory.as_ptr().expose_provenance();
    Ok(Some(Box::new(Registration { context: context.clone(), address })))
}
