//! This module defines the text of an assertion or a `dbg!`. The text stays on the host, and a kernel
//! reports only the words of the values in it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashSet;

use crate::Type;

/// The values of a message take at most this many operands, which leaves four for slices.
pub const MAX_MESSAGE_WORDS: usize = crate::MAX_CHECK_OPERANDS - 4;

/// A text with places for values.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Message(Vec<Part>);

/// A part of a [`Message`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Part {
    /// Literal text.
    Text(String),
    /// A primitive of one word, in accel's own format.
    Primitive(Type),
    /// A value in the user's format.
    Formatted(Formatter),
}

/// Turns the words of a value into text.
#[derive(Clone)]
pub struct Formatter {
    /// How many words the value has.
    pub words: usize,
    /// Two formatters have equal identities only if they behave the same.
    pub identity: usize,
    /// The function from words to text.
    pub show: Arc<Show>,
}

type Show = dyn Fn(&[i64]) -> String + Send + Sync;

impl Message {
    /// The one copy of this message in the process, so that a [`Check`](crate::Check) can be `Copy`.
    pub fn intern(parts: Vec<Part>) -> &'static Message {
        static ALL: LazyLock<Mutex<FxHashSet<&'static Message>>> = LazyLock::new(Mutex::default);
        let (message, mut all) =
            (Message(parts), ALL.lock().unwrap_or_else(PoisonError::into_inner));
        all.get(&message).copied().unwrap_or_else(|| {
            let message = &*Box::leak(Box::new(message));
            all.insert(message);
            message
        })
    }

    /// The text, with the values that these words hold.
    pub fn text(&self, mut words: &[i64]) -> String {
        let mut take = |count| words.split_off(..count).expect("each value has its words");
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Primitive(ty) => ty.show(take(1)[0] as u64).to_string(),
            Part::Formatted(value) => (value.show)(take(value.words)),
        };
        self.0.iter().map(text).collect()
    }
}

impl PartialEq for Formatter {
    fn eq(&self, other: &Formatter) -> bool {
        (self.words, self.identity) == (other.words, other.identity)
    }
}

impl Eq for Formatter {}

// The ranks of a job compare hashes, and an identity may be an address.
impl Hash for Formatter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

impl fmt::Debug for Formatter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} words", self.words)
    }
}
