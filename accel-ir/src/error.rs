//! This module defines accel's only error type, and the [`Site`] in the user's program that an
//! error blames.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::Arc;

/// The result of anything in accel that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the operation, the offending values and the line that built it.
///
/// ```
/// use accel::*;
///
/// let error = run(iota(2).map(|i| 6 / i)).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::DivideByZero);
/// assert!(error.to_string().starts_with("cannot divide 6 by zero in `/` at "));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    /// The driver's function that failed, and its status.
    driver: Option<(&'static str, u32)>,
    location: Option<&'static Location<'static>>,
    /// The [`Site::call`] of that location.
    call: u32,
    /// Whether the message ends by naming a slice.
    names_slice: bool,
}

/// The class of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that must agree do not, an extent is negative, or an axis does not exist.
    Shape,
    /// An index lies outside its array, or an integer outside a function's domain, as for `ilog2`.
    OutOfBounds,
    /// An integer was divided by zero.
    DivideByZero,
    /// An operation that needs at least one element met none.
    Empty,
    /// A value was used outside the closure that it belongs to.
    Scope,
    /// The program, a size in it or a number of threads is outside a stated limit.
    Limit,
    /// The back end cannot be used on this machine, or a setting cannot be read.
    Unavailable,
    /// The host or the device has too little memory.
    OutOfMemory,
    /// The device or its driver failed.
    Device,
    /// The call was cancelled before it finished.
    Cancelled,
    /// A file or a folder could not be read or changed.
    Io,
    /// A native function of yours failed, or did not compile.
    Foreign,
    /// A file or a stream is not in the format that was asked for, or is damaged.
    Format,
    /// A file holds another type of element than was asked for, or cannot hold this one.
    ElementType,
    /// The ranks of a job do not make the same calls, or an array was read while it was spread
    /// over several ranks.
    Ranks,
    /// An assertion in scalar code failed, or one of the checks that `ACCEL_CHECK` turns on.
    Assertion,
    /// A bug in accel.
    Internal,
}

/// Numbers the kinds of errors. The match is exhaustive, so a new kind cannot be left out.
macro_rules! kinds {
    ($($Kind:ident)*) => {
        /// Every kind of error.
        pub const KINDS: &[ErrorKind] = &[$(ErrorKind::$Kind),*];

        /// The position of a kind in [`KINDS`], which is how the kind is sent to other processes.
        pub fn number_of(kind: ErrorKind) -> u64 {
            enum Number { $($Kind),* }
            match kind { $(ErrorKind::$Kind => Number::$Kind as u64),* }
        }
    };
}
kinds! {
    Shape OutOfBounds DivideByZero Empty Scope Limit Unavailable OutOfMemory Device Cancelled Io
    Foreign Format ElementType Ranks Assertion Internal
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The `CUresult`, if the CUDA driver reported this error.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| 6 / i)).unwrap_err().driver_code(), None);
    /// ```
    pub fn driver_code(&self) -> Option<u32> {
        self.0.driver.map(|(_, code)| code)
    }

    /// The driver's function that gave the [code](Error::driver_code), such as `cuLaunchKernel`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| 6 / i)).unwrap_err().driver_call(), None);
    /// ```
    pub fn driver_call(&self) -> Option<&str> {
        self.0.driver.map(|(call, _)| call)
    }

    /// The place in your source that the message blames, if there is one.
    ///
    /// ```
    /// # use accel::*;
    /// let (error, line) = (run(iota(2).map(|i| 6 / i)).unwrap_err(), line!());
    /// assert_eq!(error.location().map(|place| place.line()), Some(line));
    /// ```
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `unwrap` and `main` print this form, so it must read as well as `Display` does.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Makes an error. This is a free function because every method of [`Error`] is stable API.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error(Arc::new(Details {
        kind,
        message: message.into(),
        driver: None,
        call: 0,
        location: None,
        names_slice: false,
    }))
}

/// Makes an error from the status that a driver function returned.
pub fn driver_error(kind: ErrorKind, call: &'static str, code: u32, message: String) -> Error {
    Error(Arc::new(Details {
        kind,
        message,
        driver: Some((call, code)),
        call: 0,
        location: None,
        names_slice: false,
    }))
}

/// The [`Site::call`] that an error blames.
pub fn call_of(error: &Error) -> u32 {
    error.0.call
}

/// A copy of `error` with another message.
pub fn reworded(error: &Error, message: String) -> Error {
    Error(Arc::new(Details { message, ..*error.0 }))
}

/// Adds the slice in which an operation failed, or `None` if it fails in any. Inner slices are added
/// first.
pub fn in_slice(error: Error, slice: Option<i64>) -> Error {
    if error.location().is_none() {
        return error;
    }
    let slice = slice.map_or("some slice".to_string(), |number| format!("slice {number}"));
    let message = format!("{error}{} {slice}", if error.0.names_slice { " of" } else { ", in" });
    Error(Arc::new(Details { message, names_slice: true, ..*error.0 }))
}

const BUG: &str = "this is a bug in accel, please report it: ";

/// Turns an internal error from compiling a kernel into an error that blames the user's snippet at
/// `site`. If a kernel with a snippet does not compile, the snippet is the likeliest cause.
pub fn blame_snippet(site: Site, error: Error) -> Error {
    match error.0.message.strip_prefix(BUG) {
        Some(log) => site.advise(ErrorKind::Foreign, "native code did not compile", log),
        None => error,
    }
}

/// The message of `error`, without the prefix that calls it a bug in accel.
pub fn without_blame(error: &Error) -> &str {
    error.0.message.strip_prefix(BUG).unwrap_or(&error.0.message)
}

/// Reports a broken invariant, which is a bug in accel.
pub fn internal(what: impl fmt::Display) -> Error {
    error(ErrorKind::Internal, format!("{BUG}{what}"))
}

/// An operation, and the place in the user's source that called it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Site {
    /// The name of the operation, as the user knows it.
    pub operation: &'static str,
    /// Where it was called.
    pub location: &'static Location<'static>,
    /// The number under which the tracer keeps a backtrace of this call, or 0.
    pub call: u32,
}

// The ranks of a job compare hashes, and some may keep no backtraces.
impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.operation, self.location).hash(state);
    }
}

impl Site {
    /// The site of the nearest caller that is not `#[track_caller]`.
    #[track_caller]
    pub fn here(operation: &'static str) -> Site {
        Site { operation, location: Location::caller(), call: 0 }
    }

    /// An error that reads "`what` in `operation` at `file:line`".
    pub fn blame(self, kind: ErrorKind, what: impl fmt::Display) -> Error {
        self.mark(&error(kind, ""), format!("{what} in {self}"))
    }

    /// Attaches this site to a device error or an out-of-memory error that has no location yet. Any
    /// other error is returned unchanged.
    pub fn claim(self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::Device if error.location().is_none() => {
                self.mark(&error, format!("{error} in {self}"))
            }
            _ => error,
        }
    }

    /// Wraps an error from the user's native code, which `whose` names. An accel [`Error`] is
    /// returned unchanged.
    pub fn adopt(
        self,
        whose: impl fmt::Display,
        why: Box<dyn std::error::Error + Send + Sync>,
    ) -> Error {
        match why.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(why) => {
                self.advise(ErrorKind::Foreign, format!("{whose} failed"), &why.to_string())
            }
        }
    }

    fn mark(self, error: &Error, message: String) -> Error {
        let (location, call) = (Some(self.location), self.call);
        Error(Arc::new(Details { message, location, call, ..*error.0 }))
    }

    /// As [`Site::blame`], followed by a hint at how to avoid the error.
    pub fn advise(self, kind: ErrorKind, what: impl fmt::Display, hint: &str) -> Error {
        self.mark(&error(kind, ""), format!("{what} in {self}; {hint}"))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.operation, self.location.file(), self.location.line())
    }
}
