//! Tests the errors for `.npy` input that is damaged, has the wrong type or rank, or is in another
//! format.

use std::fs;
use std::io::{self, Read};

use accel::ErrorKind::{ElementType, Format, Io, Limit, Shape};
use accel::*;

use super::fails;
use super::npy::{fixture, with_header, with_text};
use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        a_wrong_type_or_rank_names_both,
        other_formats_are_named,
        a_wrong_length_names_both,
        every_truncation_is_an_error,
        a_huge_declared_shape_allocates_nothing,
        malformed_headers_are_errors,
        mutated_headers_never_panic,
        errors_of_the_reader_are_passed_on,
    );
}

fn load(name: &str) -> Result<Vector<f32>> {
    Vector::load_npy(fixture(name))
}

#[track_caller]
fn read(bytes: &[u8]) -> Result<Vector<f32>> {
    Vector::read_npy(bytes)
}

#[track_caller]
fn refuses(name: &str, kind: ErrorKind, words: &str) {
    let error = load(name).unwrap_err();
    let start = format!("`{}` {words}", fixture(name).display());
    assert!(error.kind() == kind && error.to_string().starts_with(&start), "{error:?}");
}

fn a_wrong_type_or_rank_names_both() {
    refuses("f8.npy", ElementType, "holds elements of f64, not f32, in load_npy at tests/");
    refuses("c8.npy", ElementType, "holds elements of Complex<f32>, not f32");
    refuses("strings.npy", ElementType, "holds elements of '<U3', not f32");
    refuses("dates.npy", ElementType, "holds elements of '<M8[ns]', not f32");
    refuses("f4.npy", Shape, "holds shape [2, 3] of rank 2, not 1");
    fails(Array::<u8, Dim6>::load_npy(fixture("rank7.npy")), Shape, "of rank 7, not 6");
    fails(Matrix::<bool>::load_npy(fixture("u1.npy")), ElementType, "of u8, not bool");
    #[cfg(feature = "half")]
    fails(Matrix::<half::bf16>::load_npy(fixture("f2.npy")), ElementType, "of f16, not bf16");
}

fn other_formats_are_named() {
    refuses("objects.npy", ElementType, "holds pickled Python objects");
    refuses("structured.npy", ElementType, "holds a structured array");
    refuses("archive.npz", Format, "is a zip archive such as .npz");
    refuses("list.pickle", Format, "is a Python pickle");
    fails(read(b"1,2,3\n4,5,6\n"), Format, "the stream is not a .npy file");
    fails(read(b""), Format, "is empty");
    fails(read(b"\x93NUMPY\x04\x00\x00\x00"), Format, "has version 4.0");
}

fn a_wrong_length_names_both() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("xs.npy");
    for len in [0, 1, 23, 25, 48] {
        let bytes = with_header("<f4", "(6,)", &vec![0; len]);
        fs::write(&path, &bytes).unwrap();
        let words = |found| format!("has {found} bytes of data, but shape [6] of f32 takes 24");
        let exact = words(len.to_string());
        fails(Vector::<f32>::load_npy(&path), Format, &format!("xs.npy` {exact}"));
        fails(read(&bytes), Format, &if len < 24 { exact } else { words("more than 24".into()) });
    }
    let header = with_header("<f4", "(6,)", &[]);
    fails(Vector::<f32>::read_npy(header.chain(io::repeat(0))), Format, "more than 24");
}

fn every_truncation_is_an_error() {
    for name in ["f4.npy", "version3.npy"] {
        let bytes = fs::read(fixture(name)).unwrap();
        for len in 0..bytes.len() {
            fails(Matrix::<f32>::read_npy(&bytes[..len]), Format, "the stream ");
        }
    }
}

/// No host has room for these shapes, so an attempt to allocate would give `OutOfMemory` instead of
/// the expected error.
fn a_huge_declared_shape_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("xs.npy");
    for extent in [1 << 58, i64::MAX] {
        let bytes = with_header("<f4", &format!("({extent},)"), &[0; 100]);
        fs::write(&path, &bytes).unwrap();
        fails(Vector::<f32>::load_npy(&path), Format, "has 100 bytes of data");
        fails(read(&bytes), Format, "has 100 bytes of data");
    }
    for shape in
        ["(4294967296, 4294967296)", "(0, 4294967296, 4294967296)", "(18446744073709551615,)"]
    {
        fails(read(&with_header("<f4", shape, &[])), Limit, "too many elements");
    }
    let endless = b"\x93NUMPY\x02\x00\xff\xff\xff\xff".chain(io::repeat(b' '));
    fails(NpyHeader::read(endless), Format, "claims a header of 4294967295 bytes");
}

fn malformed_headers_are_errors() {
    let nines = "9".repeat(400);
    let mut texts =
        Vec::from(["", "{}", "[]", "{'descr': '<f4'}", "\u{e9}\u{1b}[2J"].map(String::from));
    for (open, close) in
        [("(", ")"), ("[", "]"), ("{", "}"), ("{1:", "}"), ("'',(", ")"), ("-", "")]
    {
        for depth in [3, 40, 10_000] {
            texts.push(open.repeat(depth));
            texts.push(format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        }
    }
    texts.push(format!("{{{{{{{}", "1,".repeat(500)));
    texts.push("{'descr': 4, 'fortran_order': False, 'shape': ()}".into());
    texts.push("{'descr': '<f4', 'fortran_order': 0, 'shape': ()}".into());
    let files = texts.iter().map(|text| with_text(text, &[]));
    let shapes =
        ["(-1,)", "(1.5,)", "3", "('a',)", &format!("({nines},)"), &format!("({nines}+1j,)")];
    for bytes in files.chain(shapes.map(|shape| with_header("<f4", shape, &[]))) {
        fails(read(&bytes), Format, "has the malformed header");
        let message = read(&bytes).unwrap_err().to_string();
        assert!(message.len() < 300 && !message.contains(char::is_control), "{message}");
    }
}

fn mutated_headers_never_panic() {
    let (whole, mut random) = (fs::read(fixture("f4.npy")).unwrap(), fastrand::Rng::with_seed(2));
    for _ in 0..2000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let likely = random.choice(*b"()[]{}'\",:\\ \n0129-+.ejLbx_<>|").unwrap();
            bytes[random.usize(..80)] = if random.bool() { likely } else { random.u8(..) };
        }
        match Matrix::<f32>::read_npy(&bytes[..]) {
            Ok(array) => assert!(array.len() < whole.len()),
            Err(error) => {
                assert!([Format, ElementType, Shape].contains(&error.kind()), "{error:?}")
            }
        }
    }
}

struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("no signal"))
    }
}

fn errors_of_the_reader_are_passed_on() {
    let bytes = fs::read(fixture("f4.npy")).unwrap();
    for len in 0..=bytes.len() {
        let reader = bytes[..len].chain(Broken);
        fails(Matrix::<f32>::read_npy(reader), Io, "cannot read the stream: no signal");
    }
    fails(NpyHeader::load(fixture("absent.npy")), Io, "absent.npy`: ");
    fails(Vector::<f32>::load_npy(fixture("")), Io, "cannot read");
}
