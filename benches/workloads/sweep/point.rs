//! Defines one point of the sweep, which is a program and a shape. Their types are erased, so that
//! the code that runs points is compiled only once.

use accel::*;
use accel_core::lang::{from_raw, raw};
use accel_runtime::array::{Host, RawArray};

use super::elements::Sample;
use crate::cases::random_bits;
use crate::check::same;
use crate::measure::Outcome;

/// A placeholder in a shape for the extent that brings the input to its target size. That extent is
/// always odd.
pub const REST: usize = 0;

/// The bytes of most inputs.
const LARGE: usize = 256 << 20;
/// The fewest bytes that a point may move.
pub const MIN_BYTES: usize = 64 << 20;

pub type Program = Box<dyn Fn(&[RawArray]) -> Result<RawArray> + Send + Sync>;
type Prepare = Box<dyn Fn(&Backend) -> Result<Program> + Sync>;

pub struct Point {
    pub name: String,
    shape: Vec<usize>,
    input_bytes: usize,
    element_bytes: usize,
    /// If there is a second input, the axes of the first input that give its extents.
    second: Option<Vec<usize>>,
    /// An axis, and how many places at its start the program does not read.
    unread: (usize, usize),
    draw: fn(&Backend, usize, u64) -> Result<RawArray>,
    prepare: Prepare,
}

fn erased<T, D>(array: Array<T, D>) -> RawArray {
    RawArray::clone(raw(&array))
}

fn draw<T: Sample>(backend: &Backend, count: usize, stream: u64) -> Result<RawArray> {
    backend.run(iota(count).map(|at| T::draw(random_bits(at, stream)))).map(erased)
}

type Unary<T, D, U, E> = dyn Fn(Acc<T, D>) -> Acc<U, E> + Sync;
type Binary<T, D, E> = fn(Acc<T, D>, Acc<T, E>) -> Acc<T, D>;

impl Point {
    fn of<T: Sample>(what: &str, shape: &[usize], prepare: Prepare) -> Point {
        let extent = |&extent: &usize| if extent == REST { "n".into() } else { extent.to_string() };
        Point {
            name: format!(
                "{what}/{}/{}",
                T::NAME,
                Vec::from_iter(shape.iter().map(extent)).join("x")
            ),
            shape: shape.to_vec(),
            input_bytes: LARGE,
            element_bytes: T::BYTES,
            second: None,
            unread: (0, 0),
            draw: draw::<T>,
            prepare,
        }
    }

    /// A program of one array.
    pub fn new<T: Sample, D: Dim, U: Elt, E: Dim>(
        what: &str,
        shape: D::Extents,
        program: impl Fn(Acc<T, D>) -> Acc<U, E> + Sync + 'static,
    ) -> Point {
        Point::boxed(what, shape, Box::new(program))
    }

    /// Takes a boxed program, so that it is instantiated once for each signature instead of once
    /// for each closure.
    fn boxed<T: Sample, D: Dim, U: Elt, E: Dim>(
        what: &str,
        shape: D::Extents,
        program: Box<Unary<T, D, U, E>>,
    ) -> Point {
        let prepare = move |backend: &Backend| -> Result<Program> {
            let function = backend.run1(|xs: Acc<T, D>| program(xs))?;
            Ok(Box::new(move |inputs| function.call(from_raw(inputs[0].clone())).map(erased)))
        };
        Point::of::<T>(what, shape.as_ref(), Box::new(prepare))
    }

    /// A program of two arrays. The second has the extents of the first along `axes`.
    pub fn pair<T: Sample, D: Dim, E: Dim>(
        what: &str,
        shape: D::Extents,
        axes: E::Extents,
        program: Binary<T, D, E>,
    ) -> Point {
        let prepare = move |backend: &Backend| -> Result<Program> {
            let function = backend.run1(|a: Acc<T, D>, b: Acc<T, E>| program(a, b))?;
            Ok(Box::new(move |inputs| {
                function
                    .call((from_raw(inputs[0].clone()), from_raw(inputs[1].clone())))
                    .map(erased)
            }))
        };
        let second = Some(axes.as_ref().to_vec());
        Point { second, ..Point::of::<T>(what, shape.as_ref(), Box::new(prepare)) }
    }

    /// A program of the part of an array from `start` on along its last axis.
    pub fn sliced<T: Sample, D: HasAxis, U: Elt, E: Dim>(
        what: &str,
        start: usize,
        shape: D::Extents,
        program: fn(Acc<T, D>) -> Acc<U, E>,
    ) -> Point {
        let (what, axis) = (format!("{what}_from{start}"), D::RANK - 1);
        let sliced = move |xs: Acc<T, D>| program(xs.slice(axis, start..));
        Point { unread: (axis, start), ..Point::new(&what, shape, sliced) }
    }

    /// This point with an input of just over 64 MiB.
    pub fn small(self) -> Point {
        Point { name: self.name + "/64MiB", input_bytes: MIN_BYTES, ..self }
    }

    fn with_rest(mut shape: Vec<usize>, count: usize) -> Vec<usize> {
        let rest = count.div_ceil(fixed(&shape)) | 1;
        shape.iter_mut().filter(|extent| **extent == REST).for_each(|extent| *extent = rest);
        shape
    }

    /// The shape that is timed.
    pub fn full_shape(&self) -> Vec<usize> {
        Point::with_rest(self.shape.clone(), self.input_bytes.div_ceil(self.element_bytes))
    }

    /// A shape of about `count` elements. It keeps the given extents as far as it can, since they
    /// choose the kernel.
    pub fn shape_of(&self, count: usize) -> Vec<usize> {
        let mut shape = self.shape.clone();
        while fixed(&shape) > count / 3 {
            let longest = shape.iter_mut().max().expect("a point has an axis");
            *longest = (*longest / 2) | 1;
        }
        Point::with_rest(shape, count)
    }

    pub fn prepare(&self, backend: &Backend) -> Result<Program> {
        (self.prepare)(backend)
    }

    /// The inputs, of which the first has `shape`.
    pub fn inputs(&self, backend: &Backend, shape: Vec<usize>) -> Result<Vec<RawArray>> {
        let second =
            self.second.as_ref().map(|axes| axes.iter().map(|&axis| shape[axis]).collect());
        let input = |(shape, stream): (Vec<usize>, u64)| {
            let flat = (self.draw)(backend, shape.iter().product(), stream)?;
            Ok(RawArray { shape: shape.into(), ..flat })
        };
        std::iter::once(shape).chain(second).zip(1..).map(input).collect()
    }

    /// The bytes that any kernel must move: each element that is used, and each of the result, once.
    pub fn bytes(&self, inputs: &[RawArray], result: &RawArray) -> usize {
        let (axis, places) = self.unread;
        let unread = inputs[0].count() / inputs[0].shape[axis] * places * self.element_bytes;
        let columns = inputs.iter().chain([result]).flat_map(|array| &array.columns);
        columns.map(|column| column.bytes()).sum::<usize>() - unread
    }

    /// The interpreter's result. It must be exact, and not trivial, for a comparison to mean much.
    pub fn reference(&self, inputs: &[RawArray]) -> Outcome<RawArray> {
        let result = self.prepare(&Interpreter.into())?(inputs)?;
        let is_whole = |x: f64| x.fract() == 0.0 && (0.0..f64::from(1 << 24)).contains(&x);
        for column in &result.columns {
            let is_exact = match column.host()? {
                Host::F32(xs) => xs.iter().all(|&x| is_whole(x.into())),
                Host::F64(xs) => xs.iter().all(|&x| is_whole(x)),
                _ => true,
            };
            if !is_exact {
                return Err("its result depends on how sums are grouped".into());
            }
        }
        // A single `u8` may wrap to zero.
        let is_blank =
            |host: &Host| host.bytes().len() != 1 && host.bytes().iter().all(|&b| b == 0);
        if is_blank(result.columns[0].host()?) {
            return Err("its result is empty or all zeros".into());
        }
        Ok(result)
    }
}

fn fixed(shape: &[usize]) -> usize {
    shape.iter().filter(|&&extent| extent != REST).product()
}

/// Checks that two arrays have the same shape and the same bits.
pub fn compare(got: &RawArray, want: &RawArray) -> Outcome<()> {
    same("the shape", &got.shape[..], &want.shape[..])?;
    for (field, (got, want_column)) in got.columns.iter().zip(&want.columns).enumerate() {
        let (got, wanted) = (got.host()?, want_column.host()?);
        if got.bytes() != wanted.bytes() {
            let at = (0..want.count()).find(|&at| got.get(at) != wanted.get(at)).unwrap_or(0);
            let shape = &want.shape;
            return Err(format!("field {field} of element {at} of {shape:?} is wrong").into());
        }
    }
    Ok(())
}
