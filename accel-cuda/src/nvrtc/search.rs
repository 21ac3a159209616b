//! Where NVRTC may be.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The names of the library, newest first.
const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
};

/// A path to open, or why there is none in some place.
pub(super) type Candidate = Result<PathBuf, String>;

/// What to try, in order: the user's choice alone if there is one; else the system's loader, the
/// toolkit, and NVIDIA's wheel in an active Python environment.
pub(super) fn candidates(
    chosen: Option<&Path>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<Candidate> {
    match chosen {
        Some(folder) if folder.is_dir() => return under(folder),
        Some(file) => return vec![Ok(std::path::absolute(file).unwrap_or_else(|_| file.into()))],
        None => {}
    }
    let mut found: Vec<Candidate> = NAMES.iter().map(|name| Ok(name.into())).collect();
    let named = |name: &str| match variable(name) {
        Some(root) => under(Path::new(&root)),
        None => vec![Err(format!("{name}: not set"))],
    };
    found.extend(["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(named));
    if cfg!(unix) {
        let mut toolkits = vec![PathBuf::from("/usr/local/cuda")];
        toolkits.extend(children(Path::new("/usr/local"), "cuda-"));
        toolkits.push("/opt/cuda".into());
        found.extend(toolkits.iter().flat_map(|root| under(root)));
    }
    found.extend(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(named));
    found
}

/// The libraries in a folder, a toolkit, a Python environment or a folder of Python packages.
fn under(root: &Path) -> Vec<Candidate> {
    let mut packages = vec![root.to_path_buf(), root.join("Lib/site-packages")];
    packages.extend(children(&root.join("lib"), "python").iter().map(|v| v.join("site-packages")));
    let wheels =
        packages.iter().flat_map(|p| ["nvidia/cu13", "nvidia/cuda_nvrtc"].map(|w| p.join(w)));
    let folders = std::iter::once(root.to_path_buf()).chain(wheels).flat_map(|base| {
        ["", "lib64", "lib", "bin", "bin/x64", "bin/x86_64"].map(|f| base.join(f))
    });
    let files = folders.flat_map(|folder| NAMES.iter().map(move |name| folder.join(name)));
    let found: Vec<Candidate> = files.filter(|file| file.is_file()).map(Ok).collect();
    if found.is_empty() { vec![Err(format!("{}: no NVRTC there", root.display()))] } else { found }
}

/// The entries of `folder` whose names begin with `prefix`, last name first.
pub(super) fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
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
        let all = candidates(None, |name| Some(root.join(name).into()));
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
            assert!(candidates(None, |_| None).contains(&Ok(name.into())), "the loader is asked");
            for (variable, folder) in [
                ("CUDA_HOME", "lib64"),
                ("CONDA_PREFIX", "lib"),
                ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
                ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"),
            ] {
                let root = tempfile::tempdir().unwrap();
                let library = Ok(touch(root.path(), &format!("{folder}/{name}")));
                let all = candidates(None, |asked| (asked == variable).then(|| root.path().into()));
                assert!(all.contains(&library), "{all:?}");
                assert_eq!(candidates(Some(root.path()), |_| None), [library]);
            }
        }
    }

    #[test]
    fn a_choice_rules_out_everything_else() {
        let root = tempfile::tempdir().unwrap();
        let library = touch(root.path(), "libnvrtc.so.12");
        for chosen in [root.path(), &library] {
            assert_eq!(candidates(Some(chosen), |_| Some("/".into())), [Ok(library.clone())]);
        }
    }
}
