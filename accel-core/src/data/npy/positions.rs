//! Reads and writes at explicit offsets (`pread` and `pwrite`), so that several threads can share a
//! file.

use std::fs::File;
use std::io;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;

/// Repeats `step` until `len` bytes have been transferred. `step` is given the number done so far.
fn exactly(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(more) => done += more,
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            Err(why) => return Err(why),
        }
    }
    Ok(())
}

pub(super) fn read(file: &File, at: u64, into: &mut [u8]) -> io::Result<()> {
    #[cfg(unix)]
    let step = File::read_at;
    #[cfg(windows)]
    let step = File::seek_read;
    exactly(into.len(), |done| step(file, &mut into[done..], at + done as u64))
}

pub(super) fn write(file: &File, at: u64, bytes: &[u8]) -> io::Result<()> {
    #[cfg(unix)]
    let step = File::write_at;
    #[cfg(windows)]
    let step = File::seek_write;
    exactly(bytes.len(), |done| step(file, &bytes[done..], at + done as u64))
}
