//! Tests what saving a `.npy` file does to the file system, above all when the save fails.

use std::fs;
use std::path::{Path, PathBuf};

use accel::*;
use tempfile::TempDir;

use super::fails;
use crate::harness::{Machine, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: a_file_is_replaced, a_bad_destination_is_an_error);
    tests!(suite.emulated: a_failed_download_touches_nothing);
    #[cfg(unix)]
    unix::register(suite);
}

/// A folder with one file in it.
fn old_file() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("xs.npy");
    fs::write(&path, "old").unwrap();
    (folder, path)
}

#[track_caller]
fn assert_untouched(path: &Path) {
    assert_eq!(fs::read(path).unwrap(), b"old");
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

fn item(path: &Path) -> i32 {
    Scalar::load_npy(path).unwrap().item().unwrap()
}

fn a_file_is_replaced() {
    let (folder, path) = old_file();
    Vector::from_iter(0..1000).save_npy(&path).unwrap();
    Scalar::new(7).save_npy(&path).unwrap();
    assert_eq!((item(&path), fs::read_dir(&folder).unwrap().count()), (7, 1));
    Scalar::new(7).save_npy(folder.path().join("x".repeat(255))).unwrap();
}

fn a_bad_destination_is_an_error() {
    let ((folder, path), x) = (old_file(), Scalar::new(7));
    for name in ["", "absent/xs.npy", "absent/", "xs.npy/xs.npy", "a\0b"] {
        fails(x.save_npy(folder.path().join(name)), ErrorKind::Io, "cannot write `");
    }
    for room in [0, 130] {
        fails(x.write_npy(&mut vec![0; room][..]), ErrorKind::Io, "cannot write the stream");
    }
    // `write_npy` must flush, because a `BufWriter` discards any error that it meets when it is
    // dropped.
    fails(x.write_npy(std::io::BufWriter::new(&mut [0; 4][..])), ErrorKind::Io, "cannot write");
    #[cfg(feature = "half")]
    fails(Scalar::new(half::bf16::ONE).save_npy(&path), ErrorKind::ElementType, "hold bf16");
    assert_untouched(&path);
}

fn a_failed_download_touches_nothing(machine: &Machine) {
    let (_folder, path) = old_file();
    let xs = machine.backend().unwrap().run(iota(300)).unwrap();
    machine.0.fail_call(machine.0.counts().calls + 1);
    fails(xs.save_npy(&path), ErrorKind::Device, "in save_npy at");
    assert_untouched(&path);
    xs.save_npy(&path).unwrap();
    assert!(Vector::<i64>::load_npy(&path).unwrap().to_vec().unwrap().into_iter().eq(0..300));
}

#[cfg(unix)]
mod unix {
    use std::io::{Read, Seek, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::process::Command;

    use super::*;

    pub fn register(suite: &mut Suite) {
        tests!(suite.plain:
            permissions_are_kept,
            links_are_followed,
            a_pipe_stays_a_pipe,
            a_descriptor_is_written_at_its_offset,
            a_full_disk_leaves_the_old_file,
        );
    }

    fn permissions_are_kept() {
        let (folder, path) = old_file();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o7777;
        let new = folder.path().join("new.npy");
        Scalar::new(1).save_npy(&new).unwrap();
        assert_eq!(mode(&new), mode(&path), "a new file is like any other");
        for bits in [0o600, 0o666, 0o750, 0o444] {
            fs::set_permissions(&path, fs::Permissions::from_mode(bits)).unwrap();
            // The superuser may write a read-only file.
            let may_write = fs::File::options().write(true).open(&path).is_ok();
            assert_eq!(Scalar::new(1).save_npy(&path).is_ok(), may_write);
            assert_eq!(mode(&path), bits);
        }
    }

    fn links_are_followed() {
        let (folder, path) = old_file();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("inner")).unwrap();
        let links = [("inner/a", "../xs.npy"), ("b", "inner/a"), ("c", "new.npy"), ("d", "d")];
        links.iter().for_each(|&(link, target)| symlink(target, at(link)).unwrap());
        Scalar::new(1).save_npy(at("b")).unwrap();
        Scalar::new(2).save_npy(at("c")).unwrap();
        fails(Scalar::new(3).save_npy(at("d")), ErrorKind::Io, "cannot write");
        assert_eq!([item(&path), item(&at("new.npy"))], [1, 2]);
        assert!(links.iter().all(|(link, _)| at(link).is_symlink()));
    }

    fn a_pipe_stays_a_pipe() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        let copy = path.clone();
        let reader = std::thread::spawn(move || item(&copy));
        Scalar::new(7).save_npy(&path).unwrap();
        assert!(fs::metadata(&path).unwrap().file_type().is_fifo());
        assert_eq!(reader.join().unwrap(), 7);
    }

    fn a_descriptor_is_written_at_its_offset() {
        let (folder, path) = old_file();
        let named = fs::File::options().read(true).write(true).open(&path).unwrap();
        for mut file in [named, tempfile::tempfile_in(&folder).unwrap()] {
            file.write_all(&[1; 500]).unwrap();
            let link = folder.path().join("link");
            symlink(format!("/dev/fd/{}", file.as_raw_fd()), &link).unwrap();
            Scalar::new(7).save_npy(&link).unwrap();
            fs::remove_file(link).and_then(|()| file.rewind()).unwrap();
            let mut earlier = [0; 500];
            file.read_exact(&mut earlier).unwrap();
            assert_eq!(
                (earlier, Scalar::<i32>::read_npy(file).unwrap().item().unwrap()),
                ([1; 500], 7)
            );
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    /// Runs itself again in the old file's folder, in a process that may write only small files.
    fn a_full_disk_leaves_the_old_file() {
        const LIMITED: &str = "ACCEL_TEST_LIMITED";
        if std::env::var_os(LIMITED).is_some() {
            let xs = Vector::from_iter(0..10_000);
            fails(xs.save_npy("xs.npy"), ErrorKind::Io, "cannot write `xs.npy`: File too large");
            return fails(xs.save_npy("new.npy"), ErrorKind::Io, "File too large");
        }
        let (folder, path) = old_file();
        let script = r#"trap '' XFSZ; ulimit -f 1; exec "$0" a_full_disk_leaves_the_old_file"#;
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(std::env::current_exe().unwrap());
        let output = command.env(LIMITED, "1").current_dir(&folder).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
        assert_untouched(&path);
    }
}
