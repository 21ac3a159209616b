//! Reads and parses all of accel's environment variables, and implements the log that `ACCEL_LOG`
//! turns on.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use accel_ir::ArithmeticChecks;
use accel_ir::error::{Error, ErrorKind, Result, error};
use accel_ir::text::commas;

const DEFAULT_CACHE_LIMIT: u64 = 1 << 30;

/// What the environment asks of a back end. The default has no disk cache and logs nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    /// The folder of the disk cache.
    pub cache_dir: Option<PathBuf>,
    /// The size of the disk cache in bytes. Zero turns it off.
    pub cache_limit: u64,
    /// The NVRTC library or its folder.
    pub nvrtc: Option<PathBuf>,
    /// The C compiler.
    pub cc: Option<PathBuf>,
    /// Where cuBLAS and cuFFT are.
    pub libraries: Libraries,
    /// The most device memory that a context may hold, in bytes.
    pub memory_limit: Option<u64>,
    /// Which operations wait for the device before they return.
    pub synchrony: Synchrony,
    /// Which results of arithmetic are failures.
    pub checks: ArithmeticChecks,
    /// What to print.
    pub log: Log,
}

/// Where to look for the optional libraries, cuBLAS and cuFFT.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Libraries {
    /// In the usual places.
    #[default]
    Anywhere,
    /// In this folder alone.
    In(PathBuf),
    /// Nowhere.
    Off,
}

/// Which operations wait for the device, for debugging. Each level includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Synchrony {
    /// Only operations that need a result.
    #[default]
    Off,
    /// Each copy, which then runs alone.
    Copies,
    /// Each launch.
    Launches,
}

/// A back end, as `ACCEL_BACKEND` names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BackendName {
    /// The GPU with this ordinal, or else the best one.
    Cuda(Option<usize>),
    /// The GPUs with these ordinals together, or else all of them.
    Gpus(Option<Vec<usize>>),
    /// The processor.
    Cpu,
    /// The interpreter.
    Interpreter,
}

/// Something that `ACCEL_LOG` can ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// Each plan.
    Plan,
    /// Each kernel's text.
    Source,
    /// One line for each real compilation.
    Compile,
    /// Hits and misses.
    Cache,
    /// Each launch.
    Launch,
    /// Allocations and transfers.
    Memory,
    /// Contexts and modules.
    Driver,
    /// Each call of the driver.
    Calls,
}

/// In the order of [`Topic`].
const TOPICS: [&str; 8] =
    ["plan", "source", "compile", "cache", "launch", "memory", "driver", "calls"];

/// A set of topics that are printed to standard error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Log(u8);

impl Log {
    /// What `ACCEL_LOG` asked for when this was first called.
    pub fn of_process() -> Log {
        static LOG: OnceLock<Log> = OnceLock::new();
        *LOG.get_or_init(|| Settings::from_env().unwrap_or_default().log)
    }

    /// Prints `message` if `topic` is wanted, and offers it to `tracing`.
    pub fn say(self, topic: Topic, message: impl Display) {
        #[cfg(feature = "tracing")]
        match topic {
            Topic::Plan => tracing::debug!(target: "accel::plan", "{message}"),
            Topic::Source => tracing::debug!(target: "accel::source", "{message}"),
            Topic::Compile => tracing::debug!(target: "accel::compile", "{message}"),
            Topic::Cache => tracing::debug!(target: "accel::cache", "{message}"),
            Topic::Launch => tracing::debug!(target: "accel::launch", "{message}"),
            Topic::Memory => tracing::debug!(target: "accel::memory", "{message}"),
            Topic::Driver => tracing::debug!(target: "accel::driver", "{message}"),
            Topic::Calls => tracing::trace!(target: "accel::calls", "{message}"),
        }
        if self.0 >> topic as u8 & 1 == 1 {
            print_line(format_args!("{} {message}", TOPICS[topic as usize]));
        }
    }
}

/// Prints a warning. Callers must ensure that each warning is printed only once.
pub fn warn(message: impl Display) {
    print_line(format_args!("warning: {message}"));
}

fn print_line(line: impl Display) {
    // One write keeps lines whole, and a closed standard error is no reason to panic.
    let _ = std::io::stderr().write_all(format!("accel: {line}\n").as_bytes());
}

/// Reads an environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn unreadable(name: &str, value: &OsString, expected: &str) -> Error {
    error(ErrorKind::Unavailable, format!("{name} is {value:?}, but must be {expected}"))
}

/// Reads `name`, if it is set.
fn parsed<T>(
    lookup: &impl Fn(&str) -> Option<OsString>,
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = lookup(name) else { return Ok(None) };
    let result = value.to_str().and_then(|text| parse(text.trim()));
    result.map(Some).ok_or_else(|| unreadable(name, &value, expected))
}

/// Reads `4096`, `64K`, `256M`, `1G` or `1T`, with units that are powers of 1024.
fn byte_count(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_uppercase();
    let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix)?;
    digits.trim().parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// What `ACCEL_CHECK` asks for.
pub fn arithmetic_checks() -> Result<ArithmeticChecks> {
    read_checks(&variable)
}

fn read_checks(lookup: &impl Fn(&str) -> Option<OsString>) -> Result<ArithmeticChecks> {
    let set = set_of(lookup, "ACCEL_CHECK", &["nan", "inf", "overflow"])?;
    let [nan, inf, overflow] = [0, 1, 2].map(|k| set >> k & 1 == 1);
    Ok(ArithmeticChecks { nan, inf, overflow })
}

/// Reads some of `words` with commas between, as a bit for each.
fn set_of(lookup: &impl Fn(&str) -> Option<OsString>, name: &str, words: &[&str]) -> Result<u8> {
    let expected = format!("some of {}, with commas between", commas(words));
    let set = parsed(lookup, name, &expected, |text| {
        let mut names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.try_fold(0, |set, name| Some(set | 1 << words.iter().position(|own| *own == name)?))
    });
    set.map(Option::unwrap_or_default)
}

impl Settings {
    /// The settings of this process.
    pub fn from_env() -> Result<Settings> {
        Settings::read(variable)
    }

    /// Returns the settings of this process with every invalid variable ignored, and the error for
    /// each of those variables.
    pub fn despite_errors() -> (Settings, Vec<Error>) {
        let fault =
            |name: &str| Settings::read(|asked| variable(asked).filter(|_| asked == name)).err();
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let faults =
            names.filter(|name| name.starts_with("ACCEL_")).filter_map(|name| fault(&name));
        let settings = Settings::read(|name| variable(name).filter(|_| fault(name).is_none()));
        (settings.unwrap_or_default(), faults.chain(BackendName::from_env().err()).collect())
    }

    fn read(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
        let log = Log(set_of(&lookup, "ACCEL_LOG", &TOPICS)?);
        let limit = parsed(&lookup, "ACCEL_CACHE_LIMIT", "a size such as 256M", byte_count)?;
        let memory_limit = parsed(&lookup, "ACCEL_MEMORY_LIMIT", "a size such as 8G", byte_count)?;
        let synchrony = parsed(&lookup, "ACCEL_SYNC", "copies or launches", |text| match text {
            "copies" => Some(Synchrony::Copies),
            "launches" => Some(Synchrony::Launches),
            _ => None,
        })?;
        let default_dir = || dirs::cache_dir().map(|folder| folder.join("accel"));
        Ok(Settings {
            cache_dir: lookup("ACCEL_CACHE_DIR").map(PathBuf::from).or_else(default_dir),
            cache_limit: limit.unwrap_or(DEFAULT_CACHE_LIMIT),
            nvrtc: lookup("ACCEL_NVRTC").map(PathBuf::from),
            cc: lookup("ACCEL_CC").map(PathBuf::from),
            libraries: match lookup("ACCEL_LIBRARIES") {
                None => Libraries::Anywhere,
                Some(word) if word == "off" => Libraries::Off,
                Some(folder) if Path::new(&folder).is_dir() => Libraries::In(folder.into()),
                Some(other) => {
                    return Err(unreadable("ACCEL_LIBRARIES", &other, "off or a folder"));
                }
            },
            memory_limit,
            synchrony: synchrony.unwrap_or_default(),
            checks: read_checks(&lookup)?,
            log,
        })
    }
}

impl BackendName {
    /// The back end that `ACCEL_BACKEND` names, if it is set.
    pub fn from_env() -> Result<Option<BackendName>> {
        parsed(
            &variable,
            "ACCEL_BACKEND",
            "cuda, cuda:N, cuda:N,M,..., cuda:all, cpu or interp",
            |text| match text {
                "cpu" => Some(BackendName::Cpu),
                "interp" => Some(BackendName::Interpreter),
                "cuda" => Some(BackendName::Cuda(None)),
                "cuda:all" => Some(BackendName::Gpus(None)),
                _ => {
                    let ordinals =
                        text.strip_prefix("cuda:")?.split(',').map(|n| n.trim().parse().ok());
                    Some(match ordinals.collect::<Option<Vec<_>>>()? {
                        one if one.len() == 1 => BackendName::Cuda(Some(one[0])),
                        several => BackendName::Gpus(Some(several)),
                    })
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        Settings::read(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn sizes_have_units() {
        for (text, bytes) in
            [("0", 0), ("64k", 64 << 10), (" 256 MiB", 256 << 20), ("2GB", 2 << 30)]
        {
            assert_eq!(with("ACCEL_CACHE_LIMIT", text).unwrap().cache_limit, bytes);
        }
    }

    #[test]
    fn an_unreadable_value_names_its_variable() {
        let limits = ["-1", "1.5G", "G", "1Q", "1é", "99999999999T"];
        let cases = limits.map(|value| ("ACCEL_CACHE_LIMIT", value));
        let others =
            [("ACCEL_LOG", "plan,nonsense"), ("ACCEL_MEMORY_LIMIT", "half"), ("ACCEL_SYNC", "1")];
        for (name, value) in cases.into_iter().chain(others) {
            let message = with(name, value).unwrap_err().to_string();
            assert!(message.starts_with(&format!("{name} is {value:?}")), "{message}");
        }
    }

    #[test]
    fn topics_are_a_set() {
        assert_eq!(with("ACCEL_LOG", "plan, compile,").unwrap().log, Log(0b101));
    }
}
