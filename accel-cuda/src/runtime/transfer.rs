//! Moves bytes to a device, from it and between two.
//!
//! Each transfer has a stream to itself, so it overlaps with kernels and with other threads'
//! transfers. It follows the compute stream by an event if it reads the device, and is over when its
//! function returns. All these need the context to be current.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_runtime::array::{Pin, Stretch};
use accel_runtime::parallel;
use accel_runtime::settings::Synchrony;
use parking_lot::{FairMutex, Mutex};

use super::Allocation;
use super::context::{Context, Event};
use crate::driver::{Address, Handle, Pinned};

/// So many threads can fill the bus from pageable memory.
const COPIERS: usize = 8;
/// Staging is worth starting threads for this many chunks.
const WORTH_STAGING: usize = 4;
/// Idle lanes of one kind beyond this many are closed.
const KEPT_LANES: usize = 2 * COPIERS;
/// A download of this many bytes takes less time than ordering another stream.
const SHORT_BYTES: usize = 4096;
/// The driver copies less than this as fast from pageable memory.
const WORTH_PINNING: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
enum Direction {
    Up,
    Down,
    Across,
}

/// A stream for transfers.
#[derive(Debug)]
struct Lane {
    stream: Handle,
    staging: Option<Pinned>,
}

impl Lane {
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

/// The idle lanes of a context, by direction.
#[derive(Debug, Default)]
pub(super) struct Lanes {
    idle: [Mutex<Vec<Lane>>; 3],
    /// Transfers that shared the bus would all end late and together, and leave it idle in the other
    /// direction meanwhile. So those that can fill it take turns.
    turns: [FairMutex<()>; 3],
}

impl Lanes {
    pub fn close(&self, context: &Context) {
        let lanes = self.idle.iter().flat_map(|idle| std::mem::take(&mut *idle.lock()));
        lanes.for_each(|lane| lane.close(context));
    }
}

fn is_plain(context: &Context) -> bool {
    context.options.synchrony >= Synchrony::Copies
}

/// Lends `job` a lane, which is the compute stream if copies are synchronous.
fn on_lane<T>(
    context: &Context,
    direction: Direction,
    job: impl FnOnce(&mut Lane) -> Result<T>,
) -> Result<T> {
    if is_plain(context) {
        return job(&mut Lane { stream: context.stream, staging: None });
    }
    let idle = &context.lanes.idle[direction as usize];
    let found = idle.lock().pop();
    let mut lane = match found {
        Some(lane) => lane,
        None => Lane {
            stream: context.after_trimming(|| context.driver.create_stream())?,
            staging: None,
        },
    };
    let outcome = job(&mut lane);
    let mut idle = idle.lock();
    if idle.len() < KEPT_LANES {
        idle.push(lane);
    } else {
        drop(idle);
        lane.close(context);
    }
    outcome
}

/// How many threads should stage a transfer of pageable memory, if any.
fn copiers(context: &Context, direction: Direction, bytes: usize) -> Option<usize> {
    let chunks = bytes / context.options.tuning.staging_bytes;
    // A download tends to fault its memory in, so one chunk of it pays for a thread.
    let threads = if matches!(direction, Direction::Down) { chunks + 1 } else { chunks / 2 };
    (chunks >= WORTH_STAGING && !is_plain(context)).then_some(threads.min(COPIERS))
}

/// Memory that any stream may use.
fn allocate(context: &Arc<Context>, lane: &Lane, bytes: usize) -> Result<Allocation> {
    let to = Allocation::for_stream(context, lane.stream, bytes)?;
    context.driver.synchronize(lane.stream).map(|()| to)
}

pub(super) fn upload(context: &Arc<Context>, bytes: &[u8], is_pinned: bool) -> Result<Allocation> {
    let to = on_lane(context, Direction::Up, |lane| allocate(context, lane, bytes.len()))?;
    upload_into(&to, 0, bytes, is_pinned).map(|()| to)
}

fn upload_into(to: &Allocation, offset: usize, bytes: &[u8], is_pinned: bool) -> Result<()> {
    let (context, address) = (&to.context, to.address + offset as Address);
    let (driver, chunk) = (&context.driver, context.options.tuning.staging_bytes);

    match copiers(context, Direction::Up, bytes.len()).filter(|_| !is_pinned) {
        None => {
            let _turn = is_pinned.then(|| context.lanes.turns[Direction::Up as usize].lock());
            on_lane(context, Direction::Up, |lane| driver.upload(lane.stream, address, bytes))
        }
        Some(threads) => {
            parallel::copying(bytes.chunks(chunk).enumerate(), threads, |(k, part)| {
                let _entered = context.enter()?;
                on_lane(context, Direction::Up, |lane| {
                    let (stream, staged) = (lane.stream, lane.staging(context, part.len())?);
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
        context.mailbox.read(context, from.address, into)?;
    } else if len <= SHORT_BYTES {
        driver.download(context.stream, into, address)?;
    } else if let Some(threads) = copiers(context, Direction::Down, len).filter(|_| !is_pinned) {
        Event::now(context, false)?.wait()?;
        parallel::copying(into.chunks_mut(chunk).enumerate(), threads, |(k, part)| {
            let _entered = context.enter()?;
            on_lane(context, Direction::Down, |lane| {
                let (stream, staged) = (lane.stream, lane.staging(context, part.len())?);
                driver.download(stream, staged, address + (k * chunk) as u64)?;
                part.copy_from_slice(staged);
                Ok(())
            })
        })?;
    } else {
        let written = Event::now(context, false)?;
        let _turn = is_pinned.then(|| context.lanes.turns[Direction::Down as usize].lock());
        on_lane(context, Direction::Down, |lane| {
            driver.follow_event(lane.stream, written.handle)?;
            driver.download(lane.stream, into, address)
        })?;
    }
    context.counters.lock().bytes_downloaded += len as u64;
    from.log("downloaded", len);
    Ok(())
}

/// Whether a copy from a buffer needs no help from the host, since one driver serves both ends.
fn is_near(context: &Context, from: &Allocation) -> bool {
    !from.is_on_host && context.driver.machine() == from.context.driver.machine()
}

/// Copies from another context, if that is near.
pub(super) fn fetch(
    context: &Arc<Context>,
    from: &Allocation,
    bytes: usize,
) -> Result<Option<Allocation>> {
    if !is_near(context, from) {
        return Ok(None);
    }
    let to = on_lane(context, Direction::Across, |lane| allocate(context, lane, bytes))?;
    fetch_into((&to, 0), (from, 0), bytes).map(|()| Some(to))
}

/// Copies between two buffers that are near, each with an offset. They may share their context.
fn fetch_into(to: (&Allocation, usize), from: (&Allocation, usize), bytes: usize) -> Result<()> {
    let (context, there) = (&to.0.context, &from.0.context);
    let (driver, is_own) = (&context.driver, context.place == there.place);
    let [target, source] = [to, from].map(|(buffer, offset)| buffer.address + offset as Address);
    there.share_with(context.options.ordinal)?;
    let written = there.within(|_| Event::now(there, false))?;
    on_lane(context, Direction::Across, |lane| {
        driver.follow_event(lane.stream, written.handle)?;
        match is_own {
            true => driver.copy(lane.stream, target, source, bytes),
            false => driver.copy_across(
                lane.stream,
                (context.handle, target),
                (there.handle, source),
                bytes,
            ),
        }?;
        context.watch(driver.synchronize(lane.stream))
    })?;
    match is_own {
        true => context.counters.lock().bytes_copied += bytes as u64,
        false => context.counters.lock().add_from_peer(there.place, bytes as u64),
    }
    to.0.log(if is_own { "copied" } else { "fetched" }, bytes);
    Ok(())
}

/// Memory for `len` elements of `size` bytes, with each stretch copied in by the shortest way.
pub(super) fn assemble(
    context: &Arc<Context>,
    size: usize,
    len: usize,
    stretches: &[Stretch],
) -> Result<Allocation> {
    // This comes first, since it may evict a source.
    let to = context
        .watch(on_lane(context, Direction::Up, |lane| allocate(context, lane, len * size)))?;
    for Stretch { at, column, range } in stretches {
        let (offset, bytes) = (range.start * size, range.len() * size);
        let mut near = column.buffers::<Allocation>();
        near.retain(|from| {
            is_near(context, from)
                && (from.context.place == context.place || column.on_host().is_none())
        });
        near.sort_by_key(|from| from.context.place != context.place);
        match (near.first(), column.on_host()) {
            // An error in fetching may be the peer's, so it does not mark this context.
            (Some(from), _) => fetch_into((&to, at * size), (from, offset), bytes),
            (None, Some(host)) => context.watch(upload_into(
                &to,
                at * size,
                &host.bytes()[offset..][..bytes],
                column.is_pinned(),
            )),
            (None, None) => {
                let copy = column.excerpt(range.clone(), None)?;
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
        context.mailbox.lend(from.address);
    }
    context.driver.copy(context.stream, to.address, from.address, bytes)?;
    context.counters.lock().bytes_copied += bytes as u64;
    to.log("copied", bytes);
    if is_plain(context) {
        context.synchronize()?;
    }
    Ok(to)
}

/// The registration of some host memory, which must end before that is freed.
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
