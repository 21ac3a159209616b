//! Moves bytes to a device, from it and between two.
//!
//! Each transfer has a stream to itself, so it overlaps with kernels and with other threads'
//! transfers. It follows the compute stream by an event if it reads the device, and is over when its
//! function returns. All these need the context to be current.

use std::sync::Arc;

use accel_core::array::Pin;
use accel_core::error::Result;
use accel_core::parallel;
use accel_core::settings::Synchrony;
use parking_lot::{FairMutex, Mutex};

use super::Allocation;
use super::context::{Context, Event};
use crate::driver::{Handle, Pinned};

/// So many threads can fill the bus from pageable memory.
const COPIERS: usize = 8;
/// A thread is worth starting for this many chunks.
const CHUNKS_PER_COPIER: usize = 2;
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
        None => Lane { stream: context.driver.create_stream()?, staging: None },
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
fn copiers(context: &Context, bytes: usize) -> Option<usize> {
    let threads = bytes / (CHUNKS_PER_COPIER * context.options.tuning.staging_bytes);
    // One thread would do only what the driver does, after allocating a buffer.
    (threads > 1 && !is_plain(context)).then_some(threads.min(COPIERS))
}

/// Memory that any stream may use.
fn allocate(context: &Arc<Context>, lane: &Lane, bytes: usize) -> Result<Allocation> {
    let to = Allocation::for_stream(context, lane.stream, bytes)?;
    context.driver.synchronize(lane.stream).map(|()| to)
}

pub(super) fn upload(context: &Arc<Context>, bytes: &[u8], is_pinned: bool) -> Result<Allocation> {
    let (driver, chunk) = (&context.driver, context.options.tuning.staging_bytes);
    let to = on_lane(context, Direction::Up, |lane| allocate(context, lane, bytes.len()))?;
    match copiers(context, bytes.len()).filter(|_| !is_pinned) {
        None => {
            let _turn = is_pinned.then(|| context.lanes.turns[Direction::Up as usize].lock());
            on_lane(context, Direction::Up, |lane| driver.upload(lane.stream, to.address, bytes))
        }
        Some(threads) => parallel::each(bytes.chunks(chunk).enumerate(), threads, |(k, part)| {
            let _entered = context.enter()?;
            on_lane(context, Direction::Up, |lane| {
                let (stream, staged) = (lane.stream, lane.staging(context, part.len())?);
                staged.copy_from_slice(part);
                driver.upload(stream, to.address + (k * chunk) as u64, staged)
            })
        }),
    }?;
    context.counters.lock().bytes_uploaded += bytes.len() as u64;
    to.log("uploaded", bytes.len());
    Ok(to)
}

pub(super) fn download(from: &Allocation, into: &mut [u8], is_pinned: bool) -> Result<()> {
    let (context, len) = (&from.context, into.len());
    let (driver, chunk) = (&context.driver, context.options.tuning.staging_bytes);
    if from.is_on_host {
        context.mailbox.read(context, from.address, into)?;
    } else if len <= SHORT_BYTES {
        driver.download(context.stream, into, from.address)?;
    } else if let Some(threads) = copiers(context, len).filter(|_| !is_pinned) {
        Event::now(context, false)?.wait()?;
        parallel::each(into.chunks_mut(chunk).enumerate(), threads, |(k, part)| {
            let _entered = context.enter()?;
            on_lane(context, Direction::Down, |lane| {
                let (stream, staged) = (lane.stream, lane.staging(context, part.len())?);
                driver.download(stream, staged, from.address + (k * chunk) as u64)?;
                part.copy_from_slice(staged);
                Ok(())
            })
        })?;
    } else {
        let written = Event::now(context, false)?;
        let _turn = is_pinned.then(|| context.lanes.turns[Direction::Down as usize].lock());
        on_lane(context, Direction::Down, |lane| {
            driver.follow_event(lane.stream, written.handle)?;
            driver.download(lane.stream, into, from.address)
        })?;
    }
    context.counters.lock().bytes_downloaded += len as u64;
    from.log("downloaded", len);
    Ok(())
}

/// Copies from another context without the host, if one driver serves both.
pub(super) fn fetch(
    context: &Arc<Context>,
    from: &Allocation,
    bytes: usize,
) -> Result<Option<Allocation>> {
    let (driver, there) = (&context.driver, &from.context);
    if from.is_on_host || driver.machine() != there.driver.machine() {
        return Ok(None);
    }
    there.share_with(context.options.ordinal)?;
    let written = there.within(|_| Event::now(there, false))?;
    let to = on_lane(context, Direction::Across, |lane| {
        let to = allocate(context, lane, bytes)?;
        driver.follow_event(lane.stream, written.handle)?;
        let ends = ((context.handle, to.address), (there.handle, from.address));
        driver.copy_across(lane.stream, ends.0, ends.1, bytes)?;
        context.watch(driver.synchronize(lane.stream)).map(|()| to)
    })?;
    context.counters.lock().add_from_peer(there.place, bytes as u64);
    to.log("fetched", bytes);
    Ok(Some(to))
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
