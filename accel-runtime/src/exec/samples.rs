//! Collects the values that reach each `dbg!` during a call, and prints them when the call ends.
//!
//! A kernel writes them to a *log*. That has [`LOG_WORDS`] for each check: how many values were seen,
//! which stops soon after [`SAMPLES`], and then the operands of the first ones.

use std::io::Write;

use accel_ir::error::Site;
use accel_ir::{Check, Fault, MAX_CHECK_OPERANDS};
use parking_lot::Mutex;

/// How many values of one `dbg!` are printed.
const SAMPLES: usize = 8;
/// The size of a log, for each check.
const LOG_WORDS: usize = 1 + SAMPLES * MAX_CHECK_OPERANDS;

const _: () =
    assert!(SAMPLES == 8 && LOG_WORDS == 129, "the back ends' `sample`s have these numbers");

/// The size of the log for some checks. It is zero unless one of them is a `dbg!`.
pub fn log_words(checks: &[Check]) -> usize {
    if checks.iter().any(Check::is_sample) { checks.len() * LOG_WORDS } else { 0 }
}

/// The values of each `dbg!` so far, with at most one more than is printed.
#[derive(Debug, Default)]
pub struct Samples(Mutex<Vec<(Site, Vec<String>)>>);

impl Samples {
    /// Adds a value that has reached `check`. `None` stands for some that were not kept.
    pub fn add(&self, check: &Check, operands: Option<&[i64]>) {
        let Fault::Sample(message) = check.fault else { return };
        let mut all = self.0.lock();
        let at = all.iter().position(|(site, _)| *site == check.site).unwrap_or_else(|| {
            all.push((check.site, Vec::new()));
            all.len() - 1
        });
        let values = &mut all[at].1;
        match operands {
            _ if values.len() > SAMPLES => {}
            Some(words) if values.len() < SAMPLES => {
                values.push(message.text(&words[check.slices.into()..]))
            }
            _ => values.push("..".to_string()),
        }
    }

    /// Adds the values of a log that are not in an `earlier` copy of it, which may be empty.
    pub fn add_log(&self, checks: &[Check], log: &[i64], earlier: &[i64]) {
        for (k, (check, words)) in checks.iter().zip(log.chunks(LOG_WORDS)).enumerate() {
            let known = earlier.get(k * LOG_WORDS).copied().unwrap_or(0) as usize;
            for at in known..(words[0] as usize).min(SAMPLES + 1) {
                self.add(check, words[1..].chunks(MAX_CHECK_OPERANDS).nth(at));
            }
        }
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        let all = self.0.get_mut();
        all.sort_by_key(|(site, _)| site.location);
        for (Site { operation, location, .. }, values) in all {
            let line = format!("[{location}] {operation} = {}\n", values.join(", "));
            // A closed standard error is no reason to fail.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
