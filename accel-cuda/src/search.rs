//! Searches for NVIDIA's libraries: through the system's loader, in CUDA toolkits, and in Python
//! wheels.
//!
//! Each place that fails leaves a reason, so that an error can list everything that was tried.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A library to look for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LibrarySpec<'a> {
    /// Its name in messages.
    pub title: &'a str,
    /// The names of its file, newest first.
    pub names: &'a [&'a str],
    /// Its folder in a wheel for CUDA 12. All wheels for CUDA 13 share one folder.
    pub wheel: &'a str,
}

pub(crate) const NVRTC: LibrarySpec<'static> = LibrarySpec {
    title: "NVRTC",
    names: if cfg!(windows) {
        &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
    } else {
        &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
    },
    wheel: "cuda_nvrtc",
};

/// A path to try, or the reason why a place has no such file.
pub(crate) type Candidate = Result<PathBuf, String>;

/// What to try, in order: the user's choice alone if there is one; else the system's loader, the
/// toolkit, and NVIDIA's wheel in an active Python environment.
pub(crate) fn candidates(
    spec: LibrarySpec<'_>,
    chosen: Option<&Path>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<Candidate> {
    match chosen {
        Some(folder) if folder.is_dir() => return under(spec, folder),
        Some(file) => return vec![Ok(std::path::absolute(file).unwrap_or_else(|_| file.into()))],
        None => {}
    }
    let mut found: Vec<Candidate> = spec.names.iter().map(|name| Ok(name.into())).collect();
    let named = |name: &str| match variable(name) {
        Some(root) => under(spec, Path::new(&root)),
        None => vec![Err(format!("{name}: not set"))],
    };
    found.extend(["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(named));
    if cfg!(unix) {
        let mut toolkits = vec![PathBuf::from("/usr/local/cuda")];
        toolkits.extend(children(Path::new("/usr/local"), "cuda-"));
        toolkits.push("/opt/cuda".into());
        found.extend(toolkits.iter().flat_map(|root| under(spec, root)));
    }
    found.extend(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(named));
    found
}

/// The libraries in a folder, a toolkit, a Python environment or a folder of Python packages.
fn under(spec: LibrarySpec<'_>, root: &Path) -> Vec<Candidate> {
    let mut packages = vec![root.to_path_buf(), root.join("Lib/site-packages")];
    packages.extend(children(&root.join("lib"), "python").iter().map(|v| v.join("site-packages")));
    let wheels =
        packages.iter().flat_map(|p| ["cu13", spec.wheel].map(|w| p.join("nvidia").join(w)));
    let folders = std::iter::once(root.to_path_buf()).chain(wheels).flat_map(|base| {
        ["", "lib64", "lib", "bin", "bin/x64", "bin/x86_64"].map(|f| base.join(f))
    });
    let files = folders.flat_map(|folder| spec.names.iter().map(move |name| folder.join(name)));
    let found: Vec<Candidate> = files.filter(|file| file.is_file()).map(Ok).collect();
    if found.is_empty() {
        vec![Err(format!("{}: no {} there", root.display(), spec.title))]
    } else {
        found
    }
}

/// The first candidate that `open` accepts, or else a line for each that says why not.
pub(crate) fn find<T>(
    spec: LibrarySpec<'_>,
    chosen: Option<&Path>,
    mut open: impl FnMut(&Path) -> Result<T, String>,
) -> Result<T, String> {
    let mut tried = String::new();
    for candidate in candidates(spec, chosen, accel_runtime::settings::variable) {
        match candidate.and_then(|path| open(&path)) {
            Ok(found) => return Ok(found),
            Err(why) => tried += &format!("\n  {why}"),
        }
    }
    Err(tried)
}

/// The entries of `folder` whose names begin with `prefix`, last name first.
pub(crate) fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn touch(root: &Path, file: &str) -> PathBuf {
        let path = root.join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, "").unwrap();
        path
    }

    #[test]
    fn the_loader_comes_first_then_the_toolkit_then_the_wheel() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let toolkit = touch(root, "CUDA_HOME/lib64/libnvrtc.so.12");
        let wheel =
            touch(root, "VIRTUAL_ENV/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13");
        let all = candidates(NVRTC, None, |name| Some(root.join(name).into()));
        let at = |path: &Path| all.iter().position(|found| found.as_deref() == Ok(path)).unwrap();
        assert_eq!(at(Path::new("libnvrtc.so.13")), 0);
        assert!(at(&toolkit) < at(&wheel));
        assert!(
            all.contains(&Err(format!("{}: no NVRTC there", root.join("CUDA_PATH").display())))
        );
    }

    #[test]
    fn either_major_version_is_found_alone() {
        for name in ["libnvrtc.so.12", "libnvrtc.so.13"] {
            assert!(
                candidates(NVRTC, None, |_| None).contains(&Ok(name.into())),
                "the loader is asked"
            );
            for (variable, folder) in [
                ("CUDA_HOME", "lib64"),
                ("CONDA_PREFIX", "lib"),
                ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
                ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"),
            ] {
                let root = tempfile::tempdir().unwrap();
                let library = Ok(touch(root.path(), &format!("{folder}/{name}")));
                let all = candidates(NVRTC, None, |asked| {
                    (asked == variable).then(|| root.path().into())
                });
                assert!(all.contains(&library), "{all:?}");
                assert_eq!(candidates(NVRTC, Some(root.path()), |_| None), [library]);
            }
        }
    }

    #[test]
    fn a_choice_rules_out_everything_else() {
        let root = tempfile::tempdir().unwrap();
        let library = touch(root.path(), "libnvrtc.so.12");
        for chosen in [root.path(), &library] {
            assert_eq!(
                candidates(NVRTC, Some(chosen), |_| Some("/".into())),
                [Ok(library.clone())]
            );
        }
    }
}
