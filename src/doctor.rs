//! Reports which of the drivers, libraries and compilers that accel can use are on this machine,
//! and how to get the missing ones.

use std::fmt;

use accel_cuda::driver::{Driver, NvidiaDriver};
use accel_cuda::libraries::{Blas, Fft, Search};
use accel_cuda::nvrtc::Nvrtc;
use accel_ir::text;
use accel_runtime::cache::Cache;
use accel_runtime::settings::{BackendName, Settings};

use crate::backend::default_and_why;
use crate::{Cpu, Error, Result};

/// The error for a missing tool ends with its remedy, which these words introduce.
const CURE: &str = "\nTo mend this, ";

/// What [`doctor`] found. `{}` prints it as text that suits a bug report.
///
/// ```
/// for finding in accel::doctor().findings.iter().filter(|finding| !finding.is_fine) {
///     eprintln!("{}: {}", finding.subject, finding.cure.as_ref().unwrap_or(&finding.text));
/// }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Diagnosis {
    /// One finding for each subject. The choice of back end comes last.
    pub findings: Vec<Finding>,
}

/// One part of a [`Diagnosis`]. Its words may change between releases.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding {
    /// What was examined, such as `NVRTC`.
    pub subject: String,
    /// Whether the subject works, or was turned off on purpose.
    pub is_fine: bool,
    /// What was found, or else what was tried.
    pub text: String,
    /// How to fix the problem.
    pub cure: Option<String>,
}

fn finding(subject: impl Into<String>, outcome: Result<String, impl fmt::Display>) -> Finding {
    let (is_fine, all) = (outcome.is_ok(), outcome.unwrap_or_else(|why| why.to_string()));
    let (text, cure) = match all.split_once(CURE) {
        Some((text, cure)) => (text.into(), Some(cure.into())),
        None => (all, None),
    };
    Finding { subject: subject.into(), is_fine, text, cure }
}

/// Examines the `ACCEL_` variables, the driver, the GPUs, NVRTC, cuBLAS, cuFFT, the C compiler and the
/// cache, and says which back end [`run`](crate::run) uses and why. It opens that back end, and
/// never fails.
///
/// `cargo run --example doctor` prints this.
///
/// ```
/// let diagnosis = accel::doctor();
/// assert!(diagnosis.findings.iter().any(|finding| finding.subject == "NVRTC"));
/// println!("{diagnosis}");
/// ```
pub fn doctor() -> Diagnosis {
    let (settings, faults) = Settings::despite_errors();
    let mut findings = vec![finding("Variables", variables(&faults))];

    let driver = NvidiaDriver::load().map_err(|unusable| unusable.error);
    let devices = driver.clone().and_then(|driver| driver.devices());
    findings.push(finding("Driver", devices.clone().and(driver.clone()).map(|d| d.describe())));
    let devices = devices.unwrap_or_default();
    for (ordinal, device) in devices.iter().enumerate() {
        let (major, minor) = (device.architecture / 10, device.architecture % 10);
        let (name, memory) = (&device.name, text::bytes(device.memory.into()));
        let text = format!("{name}, compute capability {major}.{minor}, {memory}");
        findings.push(finding(format!("GPU {ordinal}"), device.require_supported().map(|()| text)));
    }

    let wanted = match BackendName::from_env() {
        Ok(Some(BackendName::Cuda(ordinal))) => ordinal,
        _ => None,
    };
    let card = accel_cuda::choose(&devices, wanted).ok().map(|ordinal| &devices[ordinal]);
    let architecture = card.map_or(u32::MAX, |card| card.architecture);
    let of_driver = driver.map_or(u32::MAX, |driver| driver.major_version());
    let newest_major = card.map_or(of_driver, |card| card.newest_major(of_driver));
    let nvrtc = Nvrtc::find(settings.nvrtc.as_deref(), architecture, newest_major);
    findings.push(finding("NVRTC", nvrtc.map(|nvrtc| nvrtc.describe())));
    let search = Search { places: settings.libraries.clone(), newest_major };
    for (subject, function, found) in [
        ("cuBLAS", "matmul", Blas::find(&search).map(|blas| Some(blas?.path))),
        ("cuFFT", "fft", Fft::find(&search).map(|fft| Some(fft?.path))),
    ] {
        let outcome = match found {
            Ok(Some(path)) => Ok(format!("from {}", path.display())),
            Ok(None) => Ok("turned off".into()),
            Err(why) => Err(format!("only `{function}` needs it, to be fast on a GPU: {why}")),
        };
        findings.push(finding(subject, outcome));
    }
    let cpu = crate::cpu::open(&Settings { cache_limit: 0, ..settings.clone() }, None);
    let described = |cpu: Cpu| {
        format!("{} threads, with {}", cpu.threads(), cpu.0.device.compiler().describe())
    };
    findings.push(finding("CPU", cpu.map(described)));
    findings.push(finding("Cache", cache(&settings)));
    let chosen = default_and_why().map(|(backend, why)| format!("{backend:?}, since {why}"));
    findings.push(finding("Back end", chosen.map_err(|why| format!("`run` fails: {why}"))));
    Diagnosis { findings }
}

fn variables(faults: &[Error]) -> Result<String, String> {
    if !faults.is_empty() {
        let mut lines = Vec::from_iter(faults.iter().map(Error::to_string));
        lines.sort();
        let which = if faults.len() == 1 { "it" } else { "each" };
        return Err(format!("{}{CURE}change {which} or unset it.", lines.join("\n")));
    }
    let is_ours =
        |(name, _): &(std::ffi::OsString, _)| name.as_encoded_bytes().starts_with(b"ACCEL_");
    let set = std::env::vars_os().filter(is_ours);
    let mut set =
        Vec::from_iter(set.map(|(name, value)| format!("{}={}", name.display(), value.display())));
    set.sort();
    Ok(if set.is_empty() { "none is set".into() } else { set.join("\n") })
}

fn cache(settings: &Settings) -> Result<String, String> {
    let cure = format!("{CURE}set ACCEL_CACHE_DIR to a folder that only you can write.");
    let cache = Cache::new(settings);
    let folder = match &settings.cache_dir {
        _ if settings.cache_limit == 0 => return Ok("turned off".into()),
        None => return Err(format!("it has no folder, so each process compiles anew{cure}")),
        Some(folder) => folder.display(),
    };
    cache.probe().map_err(|why| format!("{folder} cannot be used: {why}{cure}"))?;
    let statistics = cache.statistics();
    let [used, limit] =
        [statistics.disk_bytes, settings.cache_limit].map(|bytes| text::bytes(bytes.into()));
    Ok(format!("{folder} holds {} kernels, in {used} of {limit}", statistics.disk_entries))
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indented = |text: &str| text.replace('\n', &format!("\n{:14}", ""));
        for Finding { subject, is_fine, text, cure } in &self.findings {
            writeln!(f, "{} {subject:10} {}", if *is_fine { "ok" } else { "!!" }, indented(text))?;
            if let Some(cure) = cure {
                writeln!(f, "{:14}To mend this, {}", "", indented(cure))?;
            }
        }
        Ok(())
    }
}
