//! Bindings to NVRTC. We declare our own, because cudarc's cannot load the library from a chosen
//! path.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use accel_runtime::parallel;

use crate::loader::{load_after, symbol};

type Status = c_int;
type Program = *mut c_void;
type Texts = *const *const c_char;
type Create =
    unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> Status;

const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 1;
const BUILTIN_OPERATION_FAILURE: Status = 7;

/// The pair of functions that fetch one output of a compilation.
#[derive(Debug, Clone, Copy)]
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    copy: unsafe extern "C" fn(Program, *mut c_char) -> Status,
}

/// A loaded NVRTC. It is never unloaded, since it registers thread-local destructors on the threads
/// that used it.
#[derive(Debug)]
pub(super) struct Library {
    pub path: PathBuf,
    pub version: (u32, u32),
    pub architectures: Vec<u32>,
    create: Create,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: Output,
    cubin: Output,
    ptx: Output,
}

impl Library {
    /// Opens the library at `path`, or says why not.
    pub fn open(path: &Path) -> Result<Library, String> {
        let companion = if cfg!(windows) { "nvrtc-builtins64" } else { "libnvrtc-builtins.so." };
        let library = load_after(Some(companion), path)?;
        macro_rules! symbol {
            ($name:literal) => {
                // SAFETY: the type that each use infers is that function's in `nvrtc.h`.
                unsafe { symbol(library, path, $name) }?
            };
        }
        let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status =
            symbol!("nvrtcVersion");
        let [count, list]: [unsafe extern "C" fn(*mut c_int) -> Status; 2] =
            [symbol!("nvrtcGetNumSupportedArchs"), symbol!("nvrtcGetSupportedArchs")];
        let (mut major, mut minor, mut length) = (0, 0, 0);
        // SAFETY: the pointers are to locals, and the list has the length that NVRTC asked for. A
        // failure leaves zeros, which no caller accepts.
        let architectures = unsafe {
            version(&mut major, &mut minor);
            count(&mut length);
            let mut architectures = vec![0; length.max(0) as usize];
            list(architectures.as_mut_ptr());
            architectures
        };
        Ok(Library {
            path: path.into(),
            version: (major as u32, minor as u32),
            architectures: architectures.into_iter().map(|known| known as u32).collect(),
            create: symbol!("nvrtcCreateProgram"),
            compile: symbol!("nvrtcCompileProgram"),
            destroy: symbol!("nvrtcDestroyProgram"),
            log: Output {
                size: symbol!("nvrtcGetProgramLogSize"),
                copy: symbol!("nvrtcGetProgramLog"),
            },
            cubin: Output { size: symbol!("nvrtcGetCUBINSize"), copy: symbol!("nvrtcGetCUBIN") },
            ptx: Output { size: symbol!("nvrtcGetPTXSize"), copy: symbol!("nvrtcGetPTX") },
        })
    }

    /// Compiles `source` to a cubin, or to PTX with its terminating zero.
    pub fn compile(&self, source: &str, options: &[String], wants_ptx: bool) -> Result<Vec<u8>> {
        // NVRTC recurses along chains of dependent operations, which can overflow a caller's stack.
        parallel::on_deep_stack(|| self.compile_here(source, options, wants_ptx))
    }

    fn compile_here(&self, source: &str, options: &[String], wants_ptx: bool) -> Result<Vec<u8>> {
        let c_string = |text: &str| CString::new(text).map_err(internal);
        let source = c_string(source)?;
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the strings outlive the program, which is used only between its creation and its
        // destruction. Separate programs may be compiled on separate threads.
        unsafe {
            let name = c"accel.cu".as_ptr();
            match (self.create)(&mut program, source.as_ptr(), name, 0, null(), null()) {
                SUCCESS => {}
                status => return Err(failure(status, &[])),
            }
            let status = (self.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let image = match status {
                SUCCESS => if wants_ptx { self.ptx } else { self.cubin }.fetch(program),
                status => Err(status),
            };
            let image = image
                .map_err(|status| failure(status, &self.log.fetch(program).unwrap_or_default()));
            (self.destroy)(&mut program);
            image
        }
    }
}

impl Output {
    /// # Safety
    /// `program` must be live.
    unsafe fn fetch(self, program: Program) -> Result<Vec<u8>, Status> {
        let check = |status| if status == SUCCESS { Ok(()) } else { Err(status) };
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asked for.
        unsafe {
            check((self.size)(program, &mut size))?;
            let mut bytes = vec![0u8; size];
            check((self.copy)(program, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

fn failure(status: Status, log: &[u8]) -> Error {
    let log = String::from_utf8_lossy(log);
    let log = log.trim_end_matches(['\0', '\n']);
    match status {
        OUT_OF_MEMORY => error(ErrorKind::OutOfMemory, "NVRTC ran out of host memory"),
        BUILTIN_OPERATION_FAILURE => error(
            ErrorKind::Unavailable,
            format!("NVRTC is incomplete: {log}\nTo mend this, put nvrtc-builtins in its folder."),
        ),
        _ => internal(format_args!("NVRTC refused a kernel with status {status}:\n{log}")),
    }
}
