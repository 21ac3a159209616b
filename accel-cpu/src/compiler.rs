//! Finds the system's C compiler and uses it to build shared libraries for this processor. The
//! compiler must accept GCC's options, as Clang does.

use std::ffi::{OsStr, OsString};
use std::io;
use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use accel_runtime::cache::Key;
use accel_runtime::settings::variable;

/// These options preserve floating-point semantics. They give up only what no accel program can
/// observe: `errno` and the exception flags.
const OPTIONS: [&str; 10] = [
    "-std=gnu11",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fvisibility=hidden",
    "-fPIC",
    "-w",
];

/// These options turn off GCC passes that would prevent vectorisation or only lengthen a loop. The
/// first two find little that is new, and take a third of the time of a kernel with many branches.
const GCC_OPTIONS: [&str; 11] = [
    "-fno-gcse",
    "-fno-gcse-after-reload",
    "-fno-tree-pre",
    "-fno-code-hoisting",
    "-fno-peel-loops",
    "-fno-thread-jumps",
    "-fno-split-paths",
    "-fno-split-loops",
    "-fno-loop-unroll-and-jam",
    "-fno-tree-loop-distribute-patterns",
    "--param=vect-epilogues-nomask=0",
];

/// The options that target this processor, in the order in which they are tried.
const TARGETS: [&[&str]; 3] = [&["-march=native"], &["-mcpu=native"], &[]];

const REMEDY: &str = "\nTo mend this, install GCC or Clang, or set ACCEL_CC to the path of one.";

/// A C compiler that takes GCC's options.
#[derive(Debug)]
pub struct Compiler {
    program: OsString,
    target: &'static [&'static str],
    /// The compiler's predefined macros, which record its version and the processor's features.
    macros: String,
    identity: String,
}

pub(crate) fn unusable(why: impl std::fmt::Display) -> Error {
    error(ErrorKind::Unavailable, format!("no usable C compiler: {why}{REMEDY}"))
}

impl Compiler {
    /// Finds the compiler at `chosen`, or else the first that works of `CC`, `cc`, `gcc` and
    /// `clang`.
    pub fn find(chosen: Option<&Path>) -> Result<Compiler> {
        Compiler::find_for(chosen, Ok)
    }

    /// Like [`find`](Self::find), but accepts a compiler only if `trial` succeeds with it. Returns
    /// the first successful trial's result, or else the first error.
    pub fn find_for<T>(chosen: Option<&Path>, trial: impl Fn(Compiler) -> Result<T>) -> Result<T> {
        let candidates: Vec<OsString> = match chosen {
            Some(path) => vec![path.into()],
            None => {
                variable("CC").into_iter().chain(["cc", "gcc", "clang"].map(Into::into)).collect()
            }
        };
        let (mut reasons, mut failure) = (Vec::new(), None);
        for program in candidates {
            match Compiler::examine(&program).map(&trial) {
                Ok(Ok(outcome)) => return Ok(outcome),
                Ok(Err(why)) => _ = failure.get_or_insert(why),
                Err(why) => reasons.push(format!("{} {why}", program.display())),
            }
        }
        Err(failure.unwrap_or_else(|| unusable(reasons.join("; "))))
    }

    fn examine(program: &OsStr) -> Result<Compiler, String> {
        let mut complaint = String::new();
        for target in TARGETS {
            let mut command = Command::new(program);
            command.args(OPTIONS).args(target).args(["-E", "-dM", "-x", "c", "-"]);
            let output = run(&mut command).map_err(|why| match why.kind() {
                NotFound => "was not found".into(),
                _ => format!("cannot be run: {why}"),
            })?;
            let macros = String::from_utf8_lossy(&output.stdout).into_owned();
            if output.status.success() && macros.contains("__GNUC__") {
                let program = program.into();
                let found = Compiler { program, target, macros, identity: String::new() };
                let identity = Key::new(&[&found.macros, &found.options().join(" ")]).to_string();
                return Ok(Compiler { identity, ..found });
            }
            complaint = String::from_utf8_lossy(&output.stderr).lines().take(1).collect();
        }
        Err(format!(
            "does not work as GCC does{}{complaint}",
            if complaint.is_empty() { "" } else { ": " }
        ))
    }

    /// A hash of everything that can change the compiler's output, apart from the source and the
    /// optimisation level.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        let definitions = self.macros.lines().filter_map(|line| line.strip_prefix("#define "));
        definitions.filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).next()
    }

    /// The compiler's name, version and widest vector extension, for display.
    pub fn describe(&self) -> String {
        let version = self.value_of("__VERSION__").unwrap_or("?").trim_matches('"');
        let vectors = [
            ("__AVX512F__", "AVX-512"),
            ("__AVX2__", "AVX2"),
            ("__SSE2__", "SSE2"),
            ("__ARM_NEON", "NEON"),
        ];
        let widest = vectors.iter().find(|(name, _)| self.value_of(name).is_some());
        let vectors = widest.map(|(_, name)| format!(", for {name}")).unwrap_or_default();
        format!("{} {version}{vectors}", self.program.display())
    }

    fn options(&self) -> Vec<&'static str> {
        let mut options = [&OPTIONS, self.target].concat();
        let major = self.value_of("__GNUC__").and_then(|major| major.parse::<u32>().ok());
        let is_gcc = self.value_of("__clang__").is_none();
        if is_gcc {
            options.extend(GCC_OPTIONS);
        }
        if self.value_of("__AVX512F__").is_some() {
            options.push("-mprefer-vector-width=512");
        } else if self.value_of("__AVX2__").is_some() {
            // GCC prefers 128-bit vectors on some processors, which makes these kernels slower.
            options.push("-mprefer-vector-width=256");
            options.extend(is_gcc.then_some("-mno-avx256-split-unaligned-store"));
        }
        if is_gcc && self.value_of("_WIN64").is_some() && self.value_of("__AVX__").is_some() {
            // MinGW spills wide vectors with aligned moves, to a stack that it does not align.
            options.push("-Wa,-muse-unaligned-vector-move");
        }
        if is_gcc && major < Some(12) {
            // GCC before 12 lacks the built-in behind `fence`. This option prevents the
            // miscompilations that `fence` guards against.
            options.push("-ftrapping-math");
        }
        options
    }

    /// Compiles `source` in the empty `folder` and returns the bytes of the shared library. With
    /// `is_tiny` it optimises less, which saves compile time and changes no result.
    pub fn compile(&self, source: &str, is_tiny: bool, folder: &Path) -> Result<Vec<u8>> {
        let failed = |why: io::Error| {
            error(ErrorKind::Io, format!("cannot compile with {}: {why}", self.program.display()))
        };
        let [unit, library] = ["kernel.c", "kernel.so"].map(|name| folder.join(name));
        std::fs::write(&unit, source).map_err(failed)?;
        let mut command = Command::new(&self.program);
        command.arg(if is_tiny { "-O1" } else { "-O3" }).args(self.options());
        command.env("TMPDIR", folder);
        command.args(["-pipe", "-shared"]).arg(&unit).arg("-o").arg(&library).arg("-lm");
        let output = run(&mut command).map_err(failed)?;
        let log = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => std::fs::read(library).map_err(failed),
            // Only an error in a line of the source is accel's own bug. A full disk or a signal is
            // not.
            false
                if log
                    .lines()
                    .any(|line| line.contains("kernel.c:") && line.contains(": error:")) =>
            {
                Err(internal(log))
            }
            false => {
                Err(failed(io::Error::other(format!("{}\n{}", output.status, log.trim_end()))))
            }
        }
    }
}

fn run(command: &mut Command) -> io::Result<Output> {
    command.env("LC_ALL", "C").stdin(Stdio::null()).output()
}
