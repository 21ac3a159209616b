//! Tests reading and writing `.npy` against real NumPy. `fixtures.py make` wrote the files that
//! these tests read, and `.ci/run` has `fixtures.py check` read the files that they write.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use accel::*;

use super::fails;
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        every_type_and_rank_is_read_and_written,
        every_version_is_read,
        fortran_order_becomes_row_major,
        headers_of_other_writers_are_read,
        any_byte_but_zero_is_true,
        a_header_describes_its_file,
        a_stream_may_trickle_and_hold_several,
        data_moves_in_bulk,
    );
    tests!(suite.everywhere: a_result_is_written);
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/data/fixtures").join(name)
}

/// A file of version 2.0 with this header.
pub fn with_text(text: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x02\x00", &(text.len() as u32).to_le_bytes()[..], text.as_bytes(), data].concat()
}

/// A file in C order whose header has these values.
pub fn with_header(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_text(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}\n"), data)
}

#[track_caller]
fn holds<T: Prim, S: Extents>(path: &Path, shape: S, want: &[T]) -> Array<T, S::Dim> {
    let bytes = fs::read(path).unwrap();
    let [streamed, loaded] = [Array::read_npy(&bytes[..]), Array::load_npy(path)].map(|array| {
        let array: Array<T, S::Dim> = array.unwrap();
        assert_eq!(array.shape().as_ref(), shape.as_ref());
        assert_same(array.as_slice().unwrap(), want);
        array
    });
    drop(streamed);
    loaded
}

fn written() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("npy")
}

#[track_caller]
fn both_ways<T: Prim, S: Extents>(name: &str, shape: S, want: &[T]) {
    let name = format!("{name}.npy");
    holds(&fixture(&name), shape, want).save_npy(written().join(&name)).unwrap();
    holds(&written().join(name), shape, want);
}

#[track_caller]
fn both_orders<T: Prim>(code: &str, want: [T; 6]) {
    both_ways(code, [2, 3], &want);
    if size_of::<T>() > 1 {
        holds(&fixture(&format!("{code}-big.npy")), [2, 3], &want);
    }
}

const FLOATS: [f32; 6] = [-1.5, 0.0, 0.25, 3.0, 1000.0, f32::INFINITY];

fn every_type_and_rank_is_read_and_written() {
    // NumPy must not be shown the files of an earlier run.
    let _ = fs::remove_dir_all(written());
    fs::create_dir_all(written()).unwrap();
    macro_rules! integers {
        ($($code:literal $T:ident)*) => {$(both_orders($code, [$T::MIN, 1, 2, 3, 100, $T::MAX]);)*};
    }
    integers!("i1" i8 "i2" i16 "i4" i32 "i8" i64 "u1" u8 "u2" u16 "u4" u32 "u8" u64);
    both_orders("b1", [true, false, false, true, true, false]);
    both_orders("f4", FLOATS);
    both_orders("f8", FLOATS.map(f64::from));
    #[cfg(feature = "half")]
    both_orders("f2", FLOATS.map(half::f16::from_f32));
    #[cfg(feature = "complex")]
    {
        use num_complex::Complex;
        both_orders("c8", std::array::from_fn(|k| Complex::new(FLOATS[k], k as f32)));
        both_orders("c16", std::array::from_fn(|k| Complex::new(FLOATS[k].into(), k as f64)));
    }
    both_ways("rank0", [], &[2.5]);
    both_ways("rank1", [3], &[0, 1, 2]);
    both_ways("rank6", [2, 1, 3, 1, 2, 2], &Vec::from_iter(0..24));
    both_ways::<f32, _>("empty", [2, 0, 3], &[]);
}

fn every_version_is_read() {
    for (name, major) in [("f4.npy", 1), ("version2.npy", 2), ("version3.npy", 3)] {
        assert_eq!(fs::read(fixture(name)).unwrap()[6], major);
        holds(&fixture(name), [2, 3], &FLOATS);
    }
}

fn fortran_order_becomes_row_major() {
    holds(&fixture("fortran.npy"), [2, 3, 4, 5], &Vec::from_iter(0..120i16));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let [a, d] = [(); 2].map(|()| random.choice([0, 1, 2, 31, 32, 33, 70]).unwrap());
        let [b, c] = [(); 2].map(|()| random.usize(1..4));
        let shape = format!("({a}, {b}, {c}, {d})");
        let text = format!("{{'descr': '<u4', 'fortran_order': True, 'shape': {shape}}}");
        let data = Vec::from_iter((0..(a * b * c * d) as u32).flat_map(u32::to_le_bytes));
        let got = Array::<u32, Dim4>::read_npy(&with_text(&text, &data)[..]).unwrap();
        let place = |[i, j, k, l]: [usize; 4]| (i + a * (j + b * (k + c * l))) as u32;
        let want = Array::from_fn([a, b, c, d], place).unwrap();
        assert_eq!(got.shape(), want.shape());
        assert_same(got.as_slice().unwrap(), want.as_slice().unwrap());
    }
}

fn headers_of_other_writers_are_read() {
    let padded = format!("{{'descr':'=u2','fortran_order':False,'shape':(2,)}}{:60000}\n", "");
    for text in [
        "{'descr': '|u2', 'fortran_order': False, 'shape': (2L,), }\n",
        "{\"shape\": (2,),\n \"fortran_order\": True, \"descr\": \"uint16\"}",
        "{u'descr': u'=u2', u'fortran_order': False, u'shape': (2L,)}",
        &padded,
    ] {
        let bytes = with_text(text, &[1u16, 2].map(u16::to_ne_bytes).concat());
        assert_eq!(Vector::<u16>::read_npy(&bytes[..]).unwrap().to_vec().unwrap(), [1, 2]);
    }
    let names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 \
                 complex64 complex128";
    for (letter, name) in "?bhiqBHIQefdFD".chars().zip(names.split(' ')) {
        let bytes = with_header(&format!("<{letter}"), "()", &[]);
        assert_eq!(NpyHeader::read(&bytes[..]).unwrap().dtype(), name);
    }
    let long = with_header("=l", "()", &std::ffi::c_long::to_ne_bytes(-5));
    assert_eq!(Scalar::<std::ffi::c_long>::read_npy(&long[..]).unwrap().item().unwrap(), -5);
    let swapped = with_header(">d", "()", &1.5f64.to_be_bytes());
    assert_eq!(Scalar::<f64>::read_npy(&swapped[..]).unwrap().item().unwrap(), 1.5);
    let empty = with_header(">f8", "(0,)", &[]);
    assert!(Vector::<f64>::read_npy(&empty[..]).unwrap().is_empty());
}

fn any_byte_but_zero_is_true() {
    let flags = Vector::<bool>::read_npy(&with_header("|b1", "(4,)", &[0, 1, 2, 255])[..]).unwrap();
    let mut bytes = Vec::new();
    flags.write_npy(&mut bytes).unwrap();
    assert!(bytes.ends_with(&[0, 1, 1, 1]));
}

fn a_header_describes_its_file() {
    for (name, dtype, shape) in [
        ("fortran.npy", "int16", &[2, 3, 4, 5][..]),
        ("c16-big.npy", "complex128", &[2, 3]),
        ("f2.npy", "float16", &[2, 3]),
        ("rank0.npy", "float64", &[]),
        ("rank7.npy", "uint8", &[1; 7]),
        ("strings.npy", "<U3", &[1]),
        ("dates.npy", "<M8[ns]", &[1]),
    ] {
        let header = NpyHeader::load(fixture(name)).unwrap();
        assert_eq!((header.dtype(), header.shape()), (dtype, shape));
        assert_eq!(header.is_fortran_order(), name == "fortran.npy");
        assert_eq!(header.holds::<i16>(), name == "fortran.npy");
    }
    let vast = with_header("<f8", "(1000000, 1000)", &[]);
    assert_eq!(NpyHeader::read(&vast[..]).unwrap().shape(), [1_000_000, 1000]);
}

/// A reader that returns at most `most` bytes at a time, is interrupted before each read, and
/// counts its calls.
struct Trickle<'a> {
    bytes: &'a [u8],
    most: usize,
    calls: usize,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.calls += 1;
        if self.calls % 2 == 1 {
            return Err(io::ErrorKind::Interrupted.into());
        }
        (&mut self.bytes).take(self.most as u64).read(buffer)
    }
}

fn a_stream_may_trickle_and_hold_several() {
    let files = ["f4-big.npy", "empty.npy", "rank0.npy"].map(|name| fs::read(fixture(name)));
    let bytes = files.map(Result::unwrap).concat();
    let reader = &mut Trickle { bytes: &bytes, most: 1, calls: 0 };
    let first: Matrix<f32> =
        NpyHeader::read(&mut *reader).unwrap().read_array(&mut *reader).unwrap();
    assert_eq!(first.to_vec().unwrap(), FLOATS);
    let header = NpyHeader::read(&mut *reader).unwrap();
    fails(header.read_array::<f32, Dim1>(&mut *reader), ErrorKind::Shape, "of rank 3, not 1");
    assert!(header.read_array::<f32, Dim3>(&mut *reader).unwrap().is_empty());
    assert_eq!(Scalar::<f64>::read_npy(reader).unwrap().item().unwrap(), 2.5);
}

fn data_moves_in_bulk() {
    let (xs, mut bytes) = (Vector::from_iter(0..1 << 18), Vec::new());
    xs.write_npy(&mut bytes).unwrap();
    assert_eq!((bytes.len() - (4 << 18)) % 64, 0, "the data is aligned");
    let mut reader = Trickle { bytes: &bytes, most: usize::MAX, calls: 0 };
    assert_same(
        &Vector::<i32>::read_npy(&mut reader).unwrap().to_vec().unwrap(),
        &xs.to_vec().unwrap(),
    );
    assert!(reader.calls < 100, "{} reads", reader.calls);
}

fn a_result_is_written(on: &Target) {
    let mut bytes = Vec::new();
    on.run(iota(6).reshape([2, 3]).map(|i| i * i)).unwrap().write_npy(&mut bytes).unwrap();
    on.check(sum(Matrix::<i64>::read_npy(&bytes[..]).unwrap()), &[2], &[5, 50]);
}
