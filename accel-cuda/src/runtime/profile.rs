//! Profiles kernels by recording a pair of timed events around each launch.
//!
//! Several profiles of one context may be taken at once, and each sees every launch.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use accel_ir::error::{Result, Site};
use parking_lot::Mutex;

use super::context::{Context, Event};
use super::queue::Label;

/// The host waits for the events once this many launches are outstanding.
const OUTSTANDING: usize = 1024;

/// The kernels that ran during `Cuda::profile`. `{}` shows them as a table.
///
/// ```
/// # use accel::*;
/// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
/// let (sum, profile) = gpu.profile(|| gpu.run(iota(1 << 20).sort().sum()))?;
/// sum?;
/// if let Some(slowest) = profile.kernels.iter().max_by_key(|kernel| kernel.time) {
///     println!("{} took {:?} for {:?}", slowest.name, slowest.time, slowest.operations);
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Profile {
    /// In the order of their first launches.
    pub kernels: Vec<KernelProfile>,
}

/// All the launches of one kernel in a [`Profile`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Its name, as Nsight shows it too.
    pub name: String,
    /// The operations that were fused into it, each with its place in your source.
    pub operations: Vec<(&'static str, &'static Location<'static>)>,
    /// How often it ran.
    pub launches: u64,
    /// How long those runs took on the device, in all.
    pub time: Duration,
    /// The size of the arrays that they read and wrote, each counted whole and once a launch.
    pub bytes: u64,
}

impl KernelProfile {
    /// [`bytes`](Self::bytes) per second.
    pub fn bandwidth(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(1e-9)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} {:>8} {:>8}  kernel", "ms", "launches", "GB/s")?;
        for kernel @ KernelProfile { name, launches, time, .. } in &self.kernels {
            let (millis, speed) = (time.as_secs_f64() * 1e3, kernel.bandwidth() / 1e9);
            writeln!(f, "{millis:>10.3} {launches:>8} {speed:>8.1}  {name}")?;
            for &(operation, location) in &kernel.operations {
                writeln!(f, "{:32}{}", "", Site { operation, location, call: 0 })?;
            }
        }
        Ok(())
    }
}

/// A profile that is being taken.
#[derive(Debug, Default)]
pub(super) struct Session {
    profile: Profile,
    /// The start and end events that have not been read yet, each pair with the position of its
    /// kernel in the profile.
    outstanding: Vec<(usize, Arc<[Event; 2]>)>,
}

impl Session {
    fn add(&mut self, name: &str, label: Label<'_>, events: Arc<[Event; 2]>) -> Result<()> {
        let operations = label.sites.iter().map(|site| (site.operation, site.location)).collect();
        let (name, kernels) = (name.to_string(), &mut self.profile.kernels);
        let known = kernels.iter().position(|k| k.name == name && k.operations == operations);
        let position = known.unwrap_or(kernels.len());
        let fresh = KernelProfile { name, operations, launches: 0, time: Duration::ZERO, bytes: 0 };
        kernels.extend(known.is_none().then_some(fresh));
        kernels[position].launches += 1;
        kernels[position].bytes += label.bytes;
        self.outstanding.push((position, events));
        if self.outstanding.len() < OUTSTANDING { Ok(()) } else { self.settle() }
    }

    fn settle(&mut self) -> Result<()> {
        self.outstanding.drain(..).try_for_each(|(position, events)| {
            let [start, end] = &*events;
            end.wait()?;
            let time = end.context.within(|driver| driver.elapsed(start.handle, end.handle))?;
            self.profile.kernels[position].time += time;
            Ok(())
        })
    }
}

/// The profiles that are being taken of a context.
#[derive(Debug, Default)]
pub(super) struct Profiler {
    sessions: Mutex<Vec<Weak<Mutex<Session>>>>,
    /// The number of sessions, which every launch reads without taking the lock.
    count: AtomicUsize,
}

impl Profiler {
    pub fn is_active(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    pub fn take<T>(&self, action: impl FnOnce() -> T) -> Result<(T, Profile)> {
        let session = Arc::<Mutex<Session>>::default();
        let mut sessions = self.sessions.lock();
        sessions.push(Arc::downgrade(&session));
        self.count.store(sessions.len(), Ordering::Relaxed);
        drop(sessions);
        let value = action();
        let mut taken = std::mem::take(&mut *session.lock());
        drop(session);
        self.forget_finished(&mut self.sessions.lock());
        taken.settle().map(|()| (value, taken.profile))
    }

    fn forget_finished(&self, sessions: &mut Vec<Weak<Mutex<Session>>>) {
        sessions.retain(|session| session.strong_count() > 0);
        self.count.store(sessions.len(), Ordering::Relaxed);
    }

    /// Like [`time`](Self::time), for foreign code that may launch accel's kernels or decline the
    /// call. Kernels that other threads launch meanwhile count towards its time.
    pub fn around<'a, T>(
        &self,
        context: &Arc<Context>,
        name: &str,
        code: impl FnOnce() -> Result<Option<(Label<'a>, T)>>,
    ) -> Result<Option<T>> {
        let start = self.is_active().then(|| Event::now(context, true)).transpose()?;
        let Some((label, value)) = code()? else { return Ok(None) };
        if let Some(start) = start {
            let events = Arc::new([start, Event::now(context, true)?]);
            let sessions = self.sessions.lock();
            let mut live = sessions.iter().filter_map(Weak::upgrade);
            live.try_for_each(|session| session.lock().add(name, label, events.clone()))?;
        }
        Ok(Some(value))
    }

    pub fn time(
        &self,
        context: &Arc<Context>,
        name: &str,
        label: Label<'_>,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.is_active() {
            return launch();
        }
        // The lock keeps other threads' launches from between the two events.
        let mut sessions = self.sessions.lock();
        self.forget_finished(&mut sessions);
        let start = Event::now(context, true)?;
        launch()?;
        let events = Arc::new([start, Event::now(context, true)?]);
        let mut live = sessions.iter().filter_map(Weak::upgrade);
        live.try_for_each(|session| session.lock().add(name, label, events.clone()))
    }
}
