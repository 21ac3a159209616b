//! Finds NVRTC at run time, and compiles CUDA C with it. Neither step needs a GPU.

#[allow(unsafe_code)]
mod library;

use std::fmt::Debug;
use std::path::Path;

use accel_ir::error::{ErrorKind, Result, error};
use library::Library;

use crate::search;

/// Turns CUDA C into an image that a [`Driver`](crate::driver::Driver) can load.
pub trait Compiler: Debug + Send + Sync {
    /// Everything but the source that decides the image: version, target and options.
    fn identity(&self) -> &str;

    /// Compiles a translation unit whose one kernel is `entry`.
    fn compile(&self, source: &str, entry: &str) -> Result<Vec<u8>>;

    /// Whether a kernel may set the condition of a graph's loop.
    fn has_conditions(&self) -> bool {
        true
    }
}

/// NVRTC, set up for one architecture.
#[derive(Debug)]
pub struct Nvrtc {
    library: Library,
    options: Vec<String>,
    gives_ptx: bool,
    identity: String,
}

/// Text that occurs in the launch bounds of a kernel that asks for several resident blocks on each
/// multiprocessor.
const OCCUPANCY_MARKER: &str = ", RESIDENT(";

/// The oldest version that has all that the kernels use.
const OLDEST_VERSION: (u32, u32) = (12, 0);
/// From this version on, NVRTC can skip the built-in headers of textures and the device runtime.
const MINIMAL_VERSION: (u32, u32) = (12, 4);
/// From this version on, NVRTC starts the driver for a cache of its own unless it is told not to.
const CACHING_VERSION: (u32, u32) = (12, 9);

impl Nvrtc {
    /// Finds a library that can compile for `architecture` and is of CUDA `newest_major` or older.
    ///
    /// If the user `chose` a file or a folder, nothing else is tried. The error lists what was.
    pub fn find(chosen: Option<&Path>, architecture: u32, newest_major: u32) -> Result<Nvrtc> {
        let open = |path: &Path| {
            let refuse = |why| format!("{}: {why}", path.display());
            Nvrtc::new(Library::open(path)?, architecture, newest_major).map_err(refuse)
        };
        let tried = match search::find(search::NVRTC, chosen, open) {
            Ok(nvrtc) => return Ok(nvrtc),
            Err(tried) => tried,
        };
        let limited = if chosen.is_some() { " where ACCEL_NVRTC points" } else { "" };
        let (toolkit, wheel) = match newest_major {
            12 => ("CUDA 12 toolkit", "nvidia-cuda-nvrtc-cu12"),
            _ => ("CUDA toolkit", "nvidia-cuda-nvrtc"),
        };
        let message = format!(
            "no usable NVRTC{limited}. Tried:{tried}\nTo mend this, install the {toolkit}, or run \
             `pip install {wheel}` in an active virtual environment, or set ACCEL_NVRTC to the \
             library or its folder."
        );
        Err(error(ErrorKind::Unavailable, message))
    }

    fn new(library: Library, architecture: u32, newest_major: u32) -> Result<Nvrtc, String> {
        let version @ (major, minor) = library.version;
        if version < OLDEST_VERSION {
            return Err(format!("version {major}.{minor} is too old"));
        }
        if major > newest_major {
            return Err(format!(
                "version {major}.{minor} is newer than CUDA {newest_major}, the last that the driver and the card can run"
            ));
        }
        let target = library.architectures.iter().filter(|&&known| known <= architecture).max();
        let target = *target.ok_or_else(|| {
            format!("version {major}.{minor} cannot compile for sm_{architecture}")
        })?;
        // For a card that is newer than NVRTC, the driver compiles PTX for an older one.
        let gives_ptx = target != architecture;
        let mut options = vec![
            format!("--gpu-architecture={}_{target}", if gives_ptx { "compute" } else { "sm" }),
            "--std=c++17".to_string(),
            "--fmad=false".to_string(),
        ];
        options.extend((version >= MINIMAL_VERSION).then(|| "--minimal".to_string()));
        options.extend((version >= CACHING_VERSION).then(|| "--no-cache".to_string()));
        let identity = format!("NVRTC {major}.{minor} {}", options.join(" "));
        Ok(Nvrtc { library, options, gives_ptx, identity })
    }

    /// Its version, and where it was found.
    pub fn describe(&self) -> String {
        let (major, minor) = self.library.version;
        format!("{major}.{minor}, from {}", self.library.path.display())
    }

    /// The same compiler, allowed to trade accuracy for speed.
    pub fn with_fast_math(mut self) -> Nvrtc {
        self.options.retain(|option| option != "--fmad=false");
        self.options.push("--use_fast_math".to_string());
        self.identity += " --use_fast_math";
        self
    }

    /// The same compiler, which fails on a kernel that spills registers or uses local memory.
    pub fn refusing_spills(mut self) -> Nvrtc {
        for option in ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"] {
            self.options.push(format!("--ptxas-options={option}"));
            self.identity += option;
        }
        self
    }

    /// The PTX for a translation unit, whatever the target.
    pub fn ptx(&self, source: &str) -> Result<String> {
        let ptx = self.library.compile(source, &self.options, true)?;
        Ok(String::from_utf8_lossy(&ptx).trim_end_matches('\0').to_string())
    }
}

impl Compiler for Nvrtc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str, _entry: &str) -> Result<Vec<u8>> {
        let compile = |more: &[&str]| {
            let more = more.iter().map(|option| option.to_string());
            let options = Vec::from_iter(self.options.iter().cloned().chain(more));
            self.library.compile(source, &options, self.gives_ptx)
        };
        if !source.contains(OCCUPANCY_MARKER) {
            return compile(&[]);
        }
        // Asking for several resident blocks limits each thread's registers. If that causes a
        // spill, compile again without the request.
        compile(&["--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"])
            .or_else(|_| compile(&["--define-macro=ANY_OCCUPANCY"]))
    }

    fn has_conditions(&self) -> bool {
        self.library.version >= (12, 4)
    }
}
