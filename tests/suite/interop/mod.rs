//! Tests Arrow, safetensors and DLPack. `fixtures.py make` wrote the files that these tests read with
//! the real tools, and `.ci/run` has `fixtures.py check` read the files that they write.

#[cfg(feature = "arrow")]
mod arrow;
#[cfg(feature = "dlpack")]
#[allow(unsafe_code)]
mod dlpack;
#[cfg(feature = "safetensors")]
mod gpt2;
#[cfg(feature = "safetensors")]
mod safetensors;

use crate::harness::Suite;

pub fn register(_suite: &mut Suite) {
    #[cfg(feature = "arrow")]
    arrow::register(_suite);
    #[cfg(feature = "dlpack")]
    dlpack::register(_suite);
    #[cfg(feature = "safetensors")]
    {
        gpt2::register(_suite);
        safetensors::register(_suite);
    }
}

/// The bytes of a fixture. They are part of the binary, which may run on another machine.
#[cfg(any(feature = "arrow", feature = "safetensors"))]
macro_rules! fixture {
    ($name:literal) => {
        &include_bytes!(concat!("fixtures/", $name))[..]
    };
}
#[cfg(any(feature = "arrow", feature = "safetensors"))]
use fixture;

/// Where to write a file for `fixtures.py check`.
#[cfg(any(feature = "arrow", feature = "safetensors"))]
fn written(name: &str) -> std::path::PathBuf {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("interop");
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// A temporary file with these contents.
#[cfg(any(feature = "arrow", feature = "safetensors"))]
fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
