//! Reads the text of a `.npy` header, which is a Python dictionary, and has `ndarray-npy` parse it.
//!
//! That crate allocates whatever length a file claims, and its parser backtracks in time that is
//! exponential in the nesting of brackets. So this module first rejects text that is long or has
//! many brackets.

use std::io::Read;

use accel_ir::error::{Error, ErrorKind, Result};
use ndarray_npy::npy::header::Header;

use crate::data::file::Origin;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The most bytes in a header with its padding. Format version 1.0 can express no more.
const MAX_PADDED: u64 = u16::MAX as u64;
/// The most bytes without the padding. A header of NumPy's highest rank, 64, needs fewer than 300.
const MAX_TEXT: usize = 1024;
/// The most opening brackets: one each for the dictionary, the shape and a time unit as in
/// `<M8[ns]`.
const MAX_BRACKETS: usize = 3;

/// Reads a header and no more. Gives it with the number of bytes that it took.
pub(super) fn read(origin: Origin<'_>, reader: &mut dyn Read) -> Result<(Header, u64)> {
    let mut up_to = |len: u64| {
        let mut bytes = Vec::new();
        reader.take(len).read_to_end(&mut bytes).map_err(|why| origin.cannot("read", why))?;
        Ok::<_, Error>(bytes)
    };
    let damaged = |what: &str| origin.blame(ErrorKind::Format, what);
    let cut_short = || damaged("ends inside its header");

    let start = up_to(8)?;
    let width = match start.strip_prefix(MAGIC).ok_or_else(|| wrong_magic(origin, &start))? {
        [1, 0] => 2,
        [2 | 3, 0] => 4,
        [major, minor] => {
            return Err(damaged(&format!("has version {major}.{minor}, not 1.0, 2.0 or 3.0")));
        }
        _ => return Err(cut_short()),
    };
    let digits = up_to(width)?;
    if digits.len() as u64 != width {
        return Err(cut_short());
    }
    let len = digits.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
    if len > MAX_PADDED {
        return Err(damaged(&format!("claims a header of {len} bytes, more than {MAX_PADDED}")));
    }
    let padded = up_to(len)?;
    if padded.len() as u64 != len {
        return Err(cut_short());
    }
    Ok((parse(origin, padded.trim_ascii())?, 8 + width + len))
}

/// The error for data that does not start with the magic string. It names common other formats.
fn wrong_magic(origin: Origin<'_>, start: &[u8]) -> Error {
    let (what, hint) = match start {
        [] => return origin.blame(ErrorKind::Format, "is empty"),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => (
            "is a zip archive such as .npz, not a .npy file",
            "unzip it: each array is a .npy file",
        ),
        [0x80, 2..=5, ..] => ("is a Python pickle, not a .npy file", "write it with `numpy.save`"),
        _ => return origin.blame(ErrorKind::Format, "is not a .npy file"),
    };
    origin.advise(ErrorKind::Format, what, hint)
}

fn parse(origin: Origin<'_>, text: &[u8]) -> Result<Header> {
    if is_structured(text) {
        let hint = "save each field as an array of its own";
        return Err(origin.advise(ErrorKind::ElementType, "holds a structured array", hint));
    }
    let malformed = || {
        let (shown, rest) = text.split_at(text.len().min(120));
        let shown = String::from_utf8_lossy(shown).replace(char::is_control, "\u{fffd}");
        let more = if rest.is_empty() { "" } else { "..." };
        origin.blame(ErrorKind::Format, format!("has the malformed header `{shown}{more}`"))
    };
    // Brackets in strings count too, so that no trick of quoting can hide one.
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    let is_plain =
        |&byte: &u8| byte.is_ascii_whitespace() || byte.is_ascii_graphic() && byte != b'\\';
    if text.len() > MAX_TEXT || brackets > MAX_BRACKETS || !text.iter().all(is_plain) {
        return Err(malformed());
    }
    // The versions differ only in the width of the length, and in text that is not ASCII.
    let line = one_line(text);
    let framed = [MAGIC, &[1, 0], &(line.len() as u16).to_le_bytes(), &line].concat();
    let header = Header::from_reader(&mut &framed[..]).map_err(|_| malformed())?;
    if header.type_descriptor.is_string() { Ok(header) } else { Err(malformed()) }
}

/// Whether `descr` is a list of fields.
fn is_structured(text: &[u8]) -> bool {
    let bare: Vec<u8> = text.iter().copied().filter(|byte| !b" '\"".contains(byte)).collect();
    bare.windows(8).any(|window| window == b"descr:[(")
}

/// `text` with a line break only at its end, and without the `L` that Python 2 put after an extent
/// or the `u` that it put before a string.
fn one_line(text: &[u8]) -> Vec<u8> {
    let mut quotes = 0;
    let bytes = text.iter().enumerate().map(|(at, &byte)| {
        let is_quote = |byte: &u8| b"'\"".contains(byte);
        quotes += usize::from(is_quote(&byte));
        let is_noise = match byte {
            b'L' => text[..at].last().is_some_and(u8::is_ascii_digit),
            b'u' | b'U' => quotes % 2 == 0 && text.get(at + 1).is_some_and(is_quote),
            _ => byte.is_ascii_whitespace(),
        };
        if is_noise { b' ' } else { byte }
    });
    bytes.chain([b'\n']).collect()
}
