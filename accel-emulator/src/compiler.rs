//! Compiles CUDA C into a shared library for the host.
//!
//! `host.hpp` goes before the source, and supplies CUDA's built-ins. An exported function after the
//! source runs one thread of the kernel.

use std::io::Write;
use std::process::{Command, Stdio};

use accel_cuda::nvrtc::Compiler;
use accel_ir::error::{ErrorKind, Result, error, internal};

const HOST_SHIMS: &str = include_str!("host.hpp");
const OPTIONS: [&str; 10] = [
    "-std=c++17",
    "-O0",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
    "-w",
    "-pipe",
];

/// The host's C++ compiler: `CXX`, or else `c++`.
#[derive(Debug)]
pub struct HostCompiler {
    program: std::ffi::OsString,
    identity: String,
}

impl HostCompiler {
    /// Finds the compiler, or returns an error if it cannot be run.
    pub fn find() -> Result<HostCompiler> {
        let program = std::env::var_os("CXX").unwrap_or_else(|| "c++".into());
        let version = Command::new(&program).arg("--version").output().map_err(|cause| {
            error(
                ErrorKind::Unavailable,
                format!("cannot run the C++ compiler {program:?}: {cause}"),
            )
        })?;
        let version = String::from_utf8_lossy(&version.stdout);
        Ok(HostCompiler { program, identity: format!("{version} {OPTIONS:?} {HOST_SHIMS}") })
    }

    fn build(&self, unit: &str) -> std::io::Result<Result<Vec<u8>>> {
        let folder = tempfile::tempdir()?;
        let library = folder.path().join("kernel.so");
        let mut child = Command::new(&self.program)
            .args(OPTIONS)
            // The process has the C libraries loaded, and linking with none is several times faster.
            .args(["-x", "c++", "-", "-nostdlib", "-o"])
            .arg(&library)
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child.stdin.take().map(|mut input| input.write_all(unit.as_bytes())).transpose()?;
        let output = child.wait_with_output()?;
        Ok(match output.status.success() {
            true => Ok(std::fs::read(library)?),
            false => Err(internal(String::from_utf8_lossy(&output.stderr))),
        })
    }
}

impl Compiler for HostCompiler {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str, entry: &str) -> Result<Vec<u8>> {
        let export = r#"extern "C" __attribute__((visibility("default")))"#;
        let unit = format!(
            "{HOST_SHIMS}\n#line 1\n{source}\n\
             {export} const unsigned {entry}_arity = emulated::arity({entry});\n\
             {export} void {entry}_thread(const emulated::Thread* thread, const u64* words) {{\n\
               emulated::run({entry}, thread, words);\n\
             }}\n"
        );
        self.build(&unit).map_err(internal)?
    }
}
