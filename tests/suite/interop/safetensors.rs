//! Tests reading and writing `.safetensors` files.

use accel::*;

use super::{file_of, fixture, written};
use crate::data::fails;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: every_type_goes_both_ways, mistakes_name_the_file_and_the_tensor, damage_is_an_error);
    tests!(suite.everywhere: a_file_is_replaced_while_it_is_read);
}

fn every_type_goes_both_ways() {
    let temporary = file_of(fixture!("tensors.safetensors"));
    let (file, mut writer) = (Safetensors::open(&temporary).unwrap(), SafetensorsWriter::new());
    macro_rules! copy {
        ($($name:literal $T:ty),*) => {$(
            let m: Matrix<$T> = file.get($name).unwrap();
            assert_eq!((m.shape(), m.to_vec().unwrap()), ([2, 3], [0u8, 1, 1, 1, 0, 1].map(|x| x as $T).into()));
            assert_eq!(m.as_slice().unwrap().as_ptr(), file.get::<$T, Dim2>($name).unwrap().as_slice().unwrap().as_ptr());
            writer = writer.tensor($name, &m);
        )*};
    }
    copy!("i1" i8, "i2" i16, "i4" i32, "i8" i64, "u1" u8, "u2" u16, "u4" u32, "u8" u64, "f4" f32, "f8" f64);
    let writer = writer
        .tensor("b1", &file.get::<bool, Dim2>("b1").unwrap())
        .tensor("scalar", &file.get::<f32, Dim0>("scalar").unwrap());
    writer
        .tensor("empty", &file.get::<i32, Dim2>("empty").unwrap())
        .save(written("tensors.safetensors"))
        .unwrap();
    assert_eq!(
        (file.metadata("made by"), file.shape("empty"), file.names().len()),
        (Some("NumPy"), Some(&[2, 0][..]), 15)
    );
    assert_eq!(file.dtype("f2").unwrap(), "F16");
    #[cfg(feature = "half")]
    assert_eq!(file.get::<half::f16, Dim1>("f2").unwrap().get([0]).unwrap().to_f32(), 0.5);
    #[cfg(feature = "complex")]
    assert_eq!(file.get::<num_complex::Complex32, Dim1>("c8").unwrap().get([0]).unwrap().im, 2.0);
}

#[rustfmt::skip]
fn mistakes_name_the_file_and_the_tensor() {
    use ErrorKind::{ElementType, Format, Io, Shape};
    let (temporary, xs) = (file_of(fixture!("tensors.safetensors")), Vector::from(vec![1]));
    let file = Safetensors::open(&temporary).unwrap();
    fails(file.get::<f64, Dim2>("f4"), ElementType, &format!("`{}` holds `f4` as F32, not as f64", temporary.path().display()));
    fails(file.get::<f32, Dim1>("f4"), Shape, "holds `f4` with shape [2, 3], not of rank 1");
    fails(file.get::<f32, Dim0>("model.scalar"), Format, "it has `scalar`");
    fails(Safetensors::open("/nowhere"), Io, "cannot read `/nowhere`");
    fails(Safetensors::open(std::env::temp_dir()), Io, "is no regular file");
    fails(SafetensorsWriter::new().tensor("a", &xs).tensor("a", &xs).save(&temporary), Format, "the name `a`");
    fails(SafetensorsWriter::new().tensor("__metadata__", &xs).save(&temporary), Format, "the name `__metadata__`");
    fails(SafetensorsWriter::new().save("/nowhere/a"), Io, "cannot write `/nowhere/a`");
    assert_eq!(std::fs::read(&temporary).unwrap(), fixture!("tensors.safetensors"));
}

#[rustfmt::skip]
fn damage_is_an_error() {
    let whole = fixture!("tensors.safetensors");
    for len in (0..whole.len()).step_by(37) {
        fails(Safetensors::open(file_of(&whole[..len])), ErrorKind::Format, "is no whole safetensors file");
    }
    // Older writers did not pad the header, which leaves the data misaligned.
    let header = br#"{"x":{"dtype":"I32","shape":[1],"data_offsets":[0,4]}} "#;
    let file =
        file_of(&[&(header.len() as u64).to_le_bytes(), &header[..], &[7, 0, 0, 0]].concat());
    assert_eq!(
        Safetensors::open(&file).unwrap().get::<i32, Dim1>("x").unwrap().to_vec().unwrap(),
        [7]
    );
}

fn a_file_is_replaced_while_it_is_read(on: &Target) {
    let path = file_of(&[]);
    let save = |xs: &Vector<i64>| {
        SafetensorsWriter::new().tensor("x", xs).metadata("k", "v").save(&path).unwrap()
    };
    let load = || Safetensors::open(&path).unwrap().get::<i64, Dim1>("x").unwrap();
    save(&on.run(iota(300)).unwrap());
    let old = load();
    save(&on.run(use_(&old).take(2) + 1).unwrap());
    assert_eq!((on.eval(sum(old)), load().to_vec().unwrap()), (vec![44850], vec![1, 2]));
}
