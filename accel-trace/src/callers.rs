//! Remembers who called each operation that can fail, where `RUST_BACKTRACE` asks for that.
//!
//! Unwinding the stack is cheap beside looking up its names, which therefore waits for an error. While
//! tracing, a site holds a number that is unique in the process. Lowering renumbers the sites of a
//! program from 1, so that tracing it again gives the same program, and finds the same plan.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::Location;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use accel_ir::error::{Error, Site, call_of, reworded};
use rustc_hash::FxHashMap;

/// The most backtraces that are kept for lowering, and that a thread takes between two runs.
const MAX_PENDING: usize = 8192;
/// The most callers that an error names.
const MAX_CALLERS: usize = 8;
/// The most other calls of the same line that are compared with the one that failed.
const MAX_COMPARED: usize = 64;

/// The number of the newest backtrace, and the newest backtraces.
static PENDING: Mutex<(u32, VecDeque<Arc<Backtrace>>)> = Mutex::new((0, VecDeque::new()));

thread_local!(static TAKEN: Cell<usize> = const { Cell::new(0) });

/// The same site, with the number of a backtrace from here.
pub(crate) fn noted(site: Site) -> Site {
    static IS_WANTED: LazyLock<bool> =
        LazyLock::new(|| Backtrace::capture().status() == BacktraceStatus::Captured);
    if !*IS_WANTED || site.call != 0 || TAKEN.replace(TAKEN.get() + 1) >= MAX_PENDING {
        return site;
    }
    let backtrace = Arc::new(Backtrace::force_capture());
    let (newest, pending) = &mut *PENDING.lock().unwrap_or_else(PoisonError::into_inner);
    *newest = newest.wrapping_add(1);
    pending.push_front(backtrace);
    pending.truncate(MAX_PENDING);
    Site { call: *newest, ..site }
}

/// The backtraces of one program's sites.
#[derive(Debug, Default)]
pub struct Callers {
    calls: Vec<(&'static Location<'static>, Option<Arc<Backtrace>>)>,
    /// The number in the program of each number from tracing.
    numbers: FxHashMap<u32, u32>,
}

impl Callers {
    pub(crate) fn new() -> Callers {
        TAKEN.set(0);
        Callers::default()
    }

    /// The same site, with the number that it has in this program.
    pub(crate) fn renumbered(&mut self, site: Site) -> Site {
        if site.call == 0 {
            return site;
        }
        let call = *self.numbers.entry(site.call).or_insert_with(|| {
            let (newest, pending) = &*PENDING.lock().unwrap_or_else(PoisonError::into_inner);
            let backtrace = pending.get(newest.wrapping_sub(site.call) as usize);
            self.calls.push((site.location, backtrace.cloned()));
            self.calls.len() as u32
        });
        Site { call, ..site }
    }

    /// Adds the callers to an error, if the program reaches its line from several places.
    pub fn name(&self, error: Error) -> Error {
        let own = (call_of(&error) as usize).checked_sub(1).and_then(|at| self.calls.get(at));
        let Some((location, Some(backtrace))) = own else { return error };
        let chain = callers(backtrace, location);
        let others = self.calls.iter().filter(|(other, _)| other == location);
        let mut others = others.flat_map(|(_, other)| other).take(MAX_COMPARED);
        if others.all(|other| callers(other, location) == chain) {
            return error;
        }
        let lines = chain.iter().map(|caller| format!("\n  called from {caller}"));
        reworded(&error, format!("{error}{}", String::from_iter(lines)))
    }
}

/// The user's functions that led to the one in which `location` lies, innermost first. Each has its
/// line, if the program has debug information.
fn callers(backtrace: &Backtrace, location: &Location<'_>) -> Vec<String> {
    let (text, mut frames) = (backtrace.to_string(), Vec::<String>::new());
    for line in text.lines().map(str::trim) {
        match (line.starts_with("at "), frames.last_mut()) {
            (true, Some(frame)) => *frame = format!("{frame} {line}"),
            _ => frames.push(line.split_once(": ").map_or(line, |(_, name)| name).to_string()),
        }
    }
    let is_foreign = |frame: &String| {
        let (name, crates) = (frame.trim_start_matches(['<', '&']), LIBRARIES.iter());
        FOLDERS.iter().any(|folder| frame.contains(folder))
            || crates
                .copied()
                .any(|own| name.starts_with(own) || name.contains(&format!(" as {own}")))
    };
    let place = format!("{}:{}:", location.file(), location.line());
    let first = frames.iter().rposition(|frame| frame.contains(&place)).map_or(0, |at| at + 1);
    let own =
        frames.drain(first..).take_while(|frame| !frame.contains("__rust_begin_short_backtrace"));
    own.filter(|frame| !is_foreign(frame)).take(MAX_CALLERS).collect()
}

/// How the names of functions begin that are not the user's.
const LIBRARIES: [&str; 7] =
    ["__rust", "accel::", "accel_core::", "accel_trace::", "alloc::", "core::", "std::"];
/// An inlined function has no path in its name, so it is told by its file.
const FOLDERS: [&str; 4] = ["/rustc/", "accel-core", "accel-trace", "/src/rt/"];
