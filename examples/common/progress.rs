//! Shows the progress of long work on standard error.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

/// Work that ends sooner than this shows nothing.
const INTERVAL: Duration = Duration::from_millis(500);

/// A progress display. On a terminal it overwrites one line, and in a log it prints a line for each
/// tenth of the work.
pub struct Progress {
    last_time: Instant,
    last_percent: Option<u32>,
}

impl Progress {
    pub fn start() -> Progress {
        Progress { last_time: Instant::now(), last_percent: None }
    }

    /// Reports the share of the work that is done, from 0 to 1.
    pub fn show(&mut self, share: f64) {
        let percent = (100.0 * share) as u32;
        if self.last_time.elapsed() < INTERVAL {
            return;
        }
        if stderr().is_terminal() {
            eprint!("\r{percent:3}%");
        } else if self.last_percent.is_none_or(|last| percent / 10 > last / 10) {
            eprintln!("{percent:3}%");
        } else {
            return;
        }
        (self.last_time, self.last_percent) = (Instant::now(), Some(percent));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.last_percent.is_some() && stderr().is_terminal() {
            eprint!("\r    \r");
        }
    }
}

/// `0..count`, showing progress on the way.
pub fn steps(count: usize) -> impl Iterator<Item = usize> {
    let mut progress = Progress::start();
    (0..count).inspect(move |&done| progress.show(done as f64 / count as f64))
}
