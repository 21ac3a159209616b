//! Tests `open_npy` and `to_npy`, which read and write files chunk by chunk.

use std::fs;
use std::path::{Path, PathBuf};

use accel::*;
use accel_runtime::exec::PartitionLimits;
use accel_runtime::settings::Synchrony;
use tempfile::TempDir;

use super::noise;
use crate::harness::{
    IN_CHUNKS, Rig, SHRUNKEN_CPU, SplitMode, Suite, Target, assert_same, cpu_with, tests,
};

pub fn register(suite: &mut Suite) {
    let (name, test) = ("split::files::results_reach_their_files", results_reach_their_files);
    suite.everywhere(name, test);
    suite.with_split(&format!("{name}_in_chunks"), SplitMode::Chunks, test);
    suite.with_split(&format!("{name}_on_three_devices"), SplitMode::Devices, test);
    tests!(suite.on_both_drivers: each_byte_is_counted, a_sort_computes_its_keys_from_a_file);
    tests!(suite.with_cpu:
        a_failed_run_leaves_the_old_file,
        a_long_run_reports_and_is_cancelled,
        no_file_has_a_name_until_all_are_written,
        no_result_is_backed_by_the_file_of_another,
        a_transpose_reads_its_file_once,
        a_chain_reads_a_rotated_file_about_once,
        a_chain_over_a_reshaped_file_is_one_kernel,
        strided_reads_count_the_gaps,
    );
    tests!(suite.plain: unsuitable_files_are_refused, a_file_that_changes_is_an_error, any_byte_order_opens);
}

const LEN: usize = 5003;

fn folder_with(xs: &Vector<i64>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("xs.npy");
    xs.save_npy(&path).unwrap();
    (folder, path)
}

fn bytes_of<T: Prim, D: Dim>(xs: Acc<T, D>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Interpreter.run(xs).unwrap().write_npy(&mut bytes).unwrap();
    bytes
}

fn files_in(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn results_reach_their_files(on: &Target) {
    let (folder, path) = folder_with(&noise(LEN));
    let [kept, flags] = ["kept.npy", "flags.npy"].map(|name| folder.path().join(name));
    let program = |xs: Acc<i64, Dim1>| {
        (xs.scanl1(|a, b| a + b), xs.filter(|x| x.lt(70)), xs.reverse(0).lt(9))
    };
    let (a, b, c) = program(use_(Vector::open_npy(&path).unwrap()));
    // The first result replaces the input file, and is read again to compute the last result.
    let (_, small, _, last) = on
        .run((a.to_npy(&path), b.to_npy(&kept), c.to_npy(&flags), (&a - a.maximum()).minimum()))
        .unwrap();
    let (a, b, c) = program(use_(noise(LEN)));
    assert_eq!(
        last.item().unwrap(),
        Interpreter.run(a.minimum() - a.maximum()).unwrap().item().unwrap()
    );
    assert_same(&small.to_vec().unwrap(), &Interpreter.run(&b).unwrap().to_vec().unwrap());
    for (path, want) in [(path, bytes_of(a)), (kept, bytes_of(b)), (flags, bytes_of(c))] {
        assert_same(&fs::read(path).unwrap(), &want);
    }
    assert_eq!(files_in(folder.path()), 3);
}

fn a_sort_computes_its_keys_from_a_file(rig: &Rig) {
    let (xs, gpu) = (noise(7 * 9001), rig.open());
    let limits = PartitionLimits { is_forced: false, chunk_bytes: 300_000, ..IN_CHUNKS };
    let (backend, (_folder, path)) =
        (__rt::with_splitting(gpu.clone().into(), limits), folder_with(&xs));
    let program = |xs: Vector<i64>| (use_(xs.reshape([7, 9001]).unwrap()) * 3).argsort();
    let (got, profile) =
        gpu.profile(|| backend.run(program(Vector::open_npy(path).unwrap()))).unwrap();
    assert_same(
        &got.unwrap().to_vec().unwrap(),
        &Interpreter.run(program(xs)).unwrap().to_vec().unwrap(),
    );
    assert!(
        gpu.counters().parts > 1 && !profile.to_string().contains("accel_sort_count"),
        "{profile}"
    );
}

fn each_byte_is_counted(rig: &Rig) {
    let gpu = rig.open_with(None, Synchrony::Off).unwrap();
    let backend = __rt::with_splitting(gpu.clone().into(), IN_CHUNKS);
    let (folder, path) = folder_with(&noise(LEN));
    let out = folder.path().join("out.npy");
    let narrow = backend.run1(|xs: Acc<i64, Dim1>| xs.cast::<i16>().to_npy(out)).unwrap();
    let result = narrow.call(Vector::open_npy(path).unwrap()).unwrap();
    let Counters {
        bytes_from_files,
        bytes_uploaded,
        bytes_downloaded,
        bytes_to_files,
        peak_bytes_in_use,
        ..
    } = gpu.counters();
    assert_eq!(
        [bytes_from_files, bytes_uploaded, bytes_downloaded, bytes_to_files],
        [8, 8, 2, 2].map(|size| size * LEN as u64)
    );
    assert!(peak_bytes_in_use <= 3 * IN_CHUNKS.chunk_bytes);
    assert_eq!(i64::from(result.get([LEN - 1]).unwrap()), noise(LEN).get([LEN - 1]).unwrap());
}

fn in_chunks() -> Backend {
    __rt::with_splitting(cpu_with(2, SHRUNKEN_CPU).into(), IN_CHUNKS)
}

fn a_failed_run_leaves_the_old_file() {
    let ((folder, path), cpu) = (folder_with(&noise(9)), in_chunks());
    let (old, faulty) = (fs::read(&path).unwrap(), iota(LEN).map(|i| 6 / (4000 - i)));
    assert_eq!(cpu.run(faulty.to_npy(&path)).unwrap_err().kind(), ErrorKind::DivideByZero);
    for other in ["absent/ys.npy", "ys.npy/", "ys.npy/.", "./xs.npy"] {
        let both = (iota(LEN).to_npy(&path), iota(1).to_npy(folder.path().join(other)));
        assert_eq!(cpu.run(both).unwrap_err().kind(), ErrorKind::Io, "{other}");
    }
    let chosen = acond(unit(true), || iota(2).to_npy(&path), || iota(3).to_npy(&path));
    assert_eq!(cpu.run(chosen).unwrap_err().kind(), ErrorKind::Scope);
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (old, 1));
}

fn no_result_is_backed_by_the_file_of_another() {
    let ((folder, path), xs) = (folder_with(&noise(9)), iota(LEN) * 3);
    let all = (&xs, xs.to_npy(&path), xs.to_npy(folder.path().join("ys.npy")));
    let (plain, _, other) = in_chunks().run(all).unwrap();
    fs::write(&path, "gone").unwrap();
    assert_eq!([plain, other].map(|xs| xs.get([5]).unwrap()), [15; 2]);
}

fn a_transpose_reads_its_file_once() {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), cpu_with(2, SHRUNKEN_CPU));
    let [from, to] = ["from.npy", "to.npy"].map(|name| folder.path().join(name));
    let m = noise(90 * 700).reshape([90, 700]).unwrap();
    m.save_npy(&from).unwrap();
    let opened = Matrix::<i64>::open_npy(&from).unwrap();
    assert_eq!(format!("{opened:?}"), format!("{m:?}"));
    let splitting = PartitionLimits { chunk_bytes: 100_000, ..IN_CHUNKS };
    let backend = __rt::with_splitting(cpu.clone().into(), splitting);
    backend.run(use_(&opened).transpose().to_npy(&to)).unwrap();
    assert_same(&fs::read(to).unwrap(), &bytes_of(use_(&m).transpose()));
    assert_eq!(cpu.counters().bytes_from_files, 8 * 90 * 700);
    // Nothing has kept a copy.
    fs::write(from, "gone").unwrap();
    assert_eq!(opened.get([0, 0]).unwrap_err().kind(), ErrorKind::Io);
}

fn a_chain_reads_a_rotated_file_about_once() {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), cpu_with(2, SHRUNKEN_CPU));
    let (m, path) = (noise(2000 * 16).reshape([2000, 16]).unwrap(), folder.path().join("m.npy"));
    m.save_npy(&path).unwrap();
    let chain = |other: &Matrix<i64>| {
        let sum = |w: Window<i64, Dim2>| w.at([-1, 0]) + w.at([1, 0]) * 3 + w.at([0, 1]);
        let (rotated, edge) = (use_(other).rotate_left(0, 5), || Boundary::Clamp);
        stencil2(|w, v| sum(w) + v.at([0, 0]), edge(), &m, edge(), rotated).stencil(sum, edge())
    };
    let splitting = PartitionLimits { chunk_bytes: 40_000, ..IN_CHUNKS };
    let backend = __rt::with_splitting(cpu.clone().into(), splitting);
    let got = backend.run(chain(&Matrix::open_npy(&path).unwrap())).unwrap();
    assert_same(&got.to_vec().unwrap(), &Interpreter.run(chain(&m)).unwrap().to_vec().unwrap());
    let read = cpu.counters().bytes_from_files;
    assert!((8 * 32_000..9 * 32_000).contains(&read), "{read}");
}

fn a_chain_over_a_reshaped_file_is_one_kernel() {
    let (xs, cpu) = (noise(2000 * 16), cpu_with(2, SHRUNKEN_CPU));
    let (_folder, path) = folder_with(&xs);
    let chains = |xs: &Vector<i64>| {
        let flat = |w: Window<i64, Dim2>| w.at([-1, 0]) + w.at([1, 0]) * 3 + w.at([0, 1]);
        let deep = |w: Window<i64, Dim3>| w.at([-1, 0, 0]) + w.at([0, 1, 0]) * 3 + w.at([0, 0, 1]);
        let (m, cube) = (use_(xs).reshape([2000, 16]), use_(xs).reshape([1000, 4, 8]));
        let m = m.stencil(flat, Boundary::Clamp).stencil(flat, Boundary::Mirror);
        (m, cube.stencil(deep, Boundary::Constant(5)).stencil(deep, Boundary::Clamp))
    };
    let backend =
        __rt::with_splitting(cpu.into(), PartitionLimits { chunk_bytes: 40_000, ..IN_CHUNKS });
    let both = backend.run_async(chains(&Vector::open_npy(&path).unwrap()));
    let (got, want) = (both.wait().unwrap(), Interpreter.run(chains(&xs)).unwrap());
    assert_same(&got.0.to_vec().unwrap(), &want.0.to_vec().unwrap());
    assert_same(&got.1.to_vec().unwrap(), &want.1.to_vec().unwrap());
    assert_eq!(both.progress().pass, 2);
}

fn strided_reads_count_the_gaps() {
    let m = noise(2000 * 33).reshape([2000, 33]).unwrap();
    let (folder, cpu) = (tempfile::tempdir().unwrap(), cpu_with(2, SHRUNKEN_CPU));
    let path = folder.path().join("tall.npy");
    m.save_npy(&path).unwrap();
    let splitting = PartitionLimits { chunk_bytes: 100_000, ..IN_CHUNKS };
    let backend = __rt::with_splitting(cpu.clone().into(), splitting);
    let transposed = |m: &Matrix<i64>| backend.run(use_(m).transpose()).unwrap().to_vec().unwrap();
    let want = Interpreter.run(use_(&m).transpose()).unwrap().to_vec().unwrap();
    assert_same(&transposed(&m), &want);
    assert_same(&transposed(&Matrix::open_npy(&path).unwrap()), &want);
    // Each column is a strip, which is read in one piece from its first element to its last.
    assert_eq!(cpu.counters().bytes_from_files, 33 * 8 * (1999 * 33 + 1));
}

fn a_long_run_reports_and_is_cancelled() {
    let (folder, path) = folder_with(&noise(9));
    let (old, endless) =
        (fs::read(&path).unwrap(), in_chunks().run_async(iota(1usize << 32).to_npy(&path)));
    while endless.progress().done == 0 {
        assert_eq!(endless.status(), Status::Pending);
        std::thread::yield_now();
    }
    assert_eq!((endless.progress().pass, endless.progress().total), (1, 1 << 32));
    // The new file has no name yet, so the process could end here and leave nothing.
    assert_eq!(files_in(folder.path()), if cfg!(target_os = "linux") { 1 } else { 2 });
    endless.cancel();
    assert_eq!(endless.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((fs::read(&path).unwrap(), files_in(folder.path())), (old, 1));
    let short = in_chunks().run_async(iota(LEN).to_npy(&path));
    assert_eq!((short.wait().unwrap().len(), short.progress().done), (LEN, LEN as u64));
}

fn no_file_has_a_name_until_all_are_written() {
    // No kernel computes this result, so it is written in blocks after the other file is complete.
    const LATE: usize = 100 << 20;
    let (folder, late) = (tempfile::tempdir().unwrap(), use_(Vector::from(vec![7u8; LATE])));
    let [first, second] = ["first.npy", "second.npy"].map(|name| folder.path().join(name));
    let both = cpu_with(2, SHRUNKEN_CPU).run_async((iota(3).to_npy(first), late.to_npy(second)));
    while both.status() == Status::Pending {
        let (named, Progress { done, total, .. }) = (files_in(folder.path()), both.progress());
        if total == LATE as u64 && done < total {
            assert_eq!(named, if cfg!(target_os = "linux") { 0 } else { 2 });
        }
        std::thread::yield_now();
    }
    let (first, second) = both.wait().unwrap();
    assert_eq!((first.len(), second.len(), files_in(folder.path())), (3, LATE, 2));
}

fn unsuitable_files_are_refused() {
    let (folder, path) = folder_with(&noise(6));
    assert_eq!(Vector::<f64>::open_npy(&path).unwrap_err().kind(), ErrorKind::ElementType);
    assert_eq!(Matrix::<i64>::open_npy(&path).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Vector::<i64>::open_npy(folder.path()).unwrap_err().kind(), ErrorKind::Io);
    let bytes = bytes_of(iota(6).reshape([2, 3]));
    fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(Matrix::<i64>::open_npy(&path).unwrap_err().kind(), ErrorKind::Format);
    fs::write(&path, replaced(&bytes, "False", "True ")).unwrap();
    assert!(
        Matrix::<i64>::open_npy(&path).unwrap_err().to_string().contains("is in Fortran order")
    );
    #[cfg(unix)]
    for error in [
        Vector::<u8>::open_npy("/dev/null").err(),
        Interpreter.run(iota(1).to_npy("/dev/null")).err(),
    ] {
        assert!(error.unwrap().to_string().starts_with("`/dev/null` is no regular file"));
    }
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
}

fn a_file_that_changes_is_an_error() {
    let (_folder, path) = folder_with(&noise(100));
    let [replaced, cut] = [0, 1].map(|_| {
        noise(100).save_npy(&path).unwrap();
        Vector::<i64>::open_npy(&path).unwrap()
    });
    fs::File::options().write(true).open(&path).unwrap().set_len(200).unwrap();
    assert!(cut.to_vec().unwrap_err().to_string().contains("has changed since it was opened"));
    assert_eq!(replaced.to_vec().unwrap(), noise(100).to_vec().unwrap());
}

fn any_byte_order_opens() {
    let (_folder, path) = folder_with(&noise(1));
    let bytes = bytes_of(iota(300).cast::<u16>());
    let [own, other] = if cfg!(target_endian = "big") { [">u2", "<u2"] } else { ["<u2", ">u2"] };
    fs::write(&path, replaced(&bytes, own, other)).unwrap();
    assert!(
        Vector::<u16>::open_npy(&path)
            .unwrap()
            .to_vec()
            .unwrap()
            .into_iter()
            .eq((0..300).map(u16::swap_bytes))
    );
}
