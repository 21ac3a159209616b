//! Discrete Fourier transforms. Each is traced as a library call, with a fallback written in the
//! language for back ends that have no FFT library.
//!
//! The fallback transforms one axis at a time. A length that is a power of two uses Stockham's
//! algorithm, in `log2 n` stages. Any other length uses Bluestein's algorithm, which turns the
//! transform into a convolution whose length is a power of two. For accuracy, angles are reduced as
//! integers and evaluated in `f64`.

use std::f64::consts::PI;

use accel_ir::error::Site;
use accel_ir::{Binary, FFT_HEADROOM, Library, Native, Rule, SizeOp, Type, Unary};
use accel_trace::complex::multiply_in_range as times;
use accel_trace::scalar::{size, zero};
use accel_trace::{ControlKind, Handle, Handles, Ref, View, control};
use num_complex::Complex;

use super::fold::fold_axes;
use super::primitive::{either, generate, one, store};
use super::zip::common_shape;
use crate::lang::acc::count;
use crate::lang::scalar::{complex, lift};
use crate::lang::{Acc, Dim0, Exp, Float, HasAxis, IntoAcc, Num};

macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident [$($bound:tt)*] $axes:literal $is_inverse:literal;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<T: Float, D: $($bound)*>(xs: impl IntoAcc<Complex<T>, D>) -> Acc<Complex<T>, D>
        where
            Complex<T>: Num,
        {
            Acc::of(transform::<T>(Site::here(stringify!($name)), &xs.__view(), $axes, $is_inverse))
        }

        impl<T: Float, D: $($bound)*> Acc<Complex<T>, D>
        where
            Complex<T>: Num,
        {
            #[doc = concat!("The method form of [`", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self) -> Self {
                $name(self)
            }
        }
    )*};
}

transforms! {
    /// The discrete Fourier transform of each row: element `k` is the sum of `x[j] * exp(-2πi jk /
    /// n)`, as in NumPy. Rows may have any length. For real numbers, first `cast` them.
    ///
    /// It goes to `rustfft` on the CPU, and to cuFFT on a GPU if that is installed, so the operand
    /// is stored. Otherwise it is a program of `log n` passes, or of several times as many unless
    /// `n` is a power of two. Either way the error is a few epsilon times `log n`, relative to the
    /// norm of the row.
    ///
    /// ```
    /// # use accel::*;
    /// # use num_complex::Complex;
    /// let spectrum = run(iota(2).cast::<Complex<f64>>().fft())?;
    /// assert_eq!(spectrum.to_vec()?, [Complex::new(1.0, 0.0), Complex::new(-1.0, 0.0)]);
    /// # Ok::<(), Error>(())
    /// ```
    fft [HasAxis] 1 false;
    /// The inverse of [`fft`], which divides by the length.
    ///
    /// ```
    /// # use accel::*;
    /// # use num_complex::Complex;
    /// let back = iota(3).cast::<Complex<f32>>().fft().ifft();
    /// assert_eq!(run(back.re().round())?.to_vec()?, [0.0, 1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ifft [HasAxis] 1 true;
    /// As [`fft`], along both of the last two axes.
    ///
    /// ```
    /// # use accel::*;
    /// # use num_complex::Complex;
    /// let spectrum = fill([2, 2], Complex::new(1.0f32, 0.0)).fft2();
    /// assert_eq!(run(spectrum.re())?.to_vec()?, [4.0, 0.0, 0.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    fft2 [HasAxis<Smaller: HasAxis>] 2 false;
    /// The inverse of [`fft2`], which divides by both lengths.
    ///
    /// ```
    /// # use accel::*;
    /// # use num_complex::Complex;
    /// let image = fill([2, 2], Complex::new(4.0f32, 0.0)).ifft2();
    /// assert_eq!(run(image.re())?.to_vec()?, [4.0, 0.0, 0.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ifft2 [HasAxis<Smaller: HasAxis>] 2 true;
}

fn transform<T: Float>(site: Site, xs: &View, axes: usize, is_inverse: bool) -> View {
    let first = xs.shape.len() - axes;
    let by_axes = |xs: &View| {
        let along = |xs: View, axis| Axis { site, axis, is_inverse }.transform(&xs);
        (first..first + axes).rev().fold(xs.clone(), along)
    };
    let function = Library::Fft { axes, is_inverse };
    if !is_inverse {
        let fallback = |args: &[View]| with_headroom::<T>(site, &args[0], first, by_axes);
        return library(site, function, std::slice::from_ref(xs), &xs.shape, fallback);
    }
    // Libraries do not normalise, so their sums may overflow where the normalised result would not.
    with_headroom::<T>(site, xs, first, |xs| {
        let sums = library(site, function, std::slice::from_ref(xs), &xs.shape, |a| by_axes(&a[0]));
        generate(site, &sums.shape, |index| {
            let count = xs.shape[first..].iter().map(extent).product();
            one(divided(sums.read(index)[0], count))
        })
    })
}

/// Applies a linear `map` to each sub-array that the axes from `first` on make up. A sub-array with
/// large elements is scaled down before `map` and up after it, so that no partial sum can overflow.
fn with_headroom<T: Float>(
    site: Site,
    xs: &View,
    first: usize,
    map: impl FnOnce(&View) -> View,
) -> View {
    let larger_parts = generate(site, &xs.shape, |index| {
        let [re, im] =
            [Unary::Re, Unary::Im].map(|part| Exp::<T>::of(xs.read(index)[0].unary(part)));
        one(re.abs().max(im.abs()).handle)
    });
    let peaks: Acc<T, Dim0> =
        fold_axes::<T, _, _>(site, |a: Exp<T>, b| a.max(b), Some(T::ZERO), &larger_parts, first);
    let scaled = |xs: &View, power: i32| {
        generate(site, &xs.shape, |index| {
            let number = |x: f64| Handle::Const(T::__TYPE, T::__TYPE.round(x));
            let peak = peaks.view.read(&index[..first])[0];
            let is_large = peak.binary(Binary::Mul, number(2f64.powi(FFT_HEADROOM)));
            let is_large = is_large.binary(Binary::Eq, number(f64::INFINITY));
            let factor = is_large.select(number(2f64.powi(power)), number(1.0));
            let z = xs.read(index)[0];
            let [re, im] =
                [Unary::Re, Unary::Im].map(|part| z.unary(part).binary(Binary::Mul, factor));
            one(re.binary(Binary::Complex, im))
        })
    };
    scaled(&map(&scaled(xs, -FFT_HEADROOM)), FFT_HEADROOM)
}

fn extent(of: &Ref) -> Exp<i64> {
    Exp::of(size(of))
}

fn divided(z: Handle, count: Exp<i64>) -> Handle {
    let [re, im] = [Unary::Re, Unary::Im].map(|which| {
        let part = z.unary(which);
        part.binary(Binary::Div, count.handle.cast(part.ty()))
    });
    re.binary(Binary::Complex, im)
}

/// The number of bits of a number that is not negative.
fn bits(n: Exp<i64>) -> Exp<i64> {
    64 - n.leading_zeros().cast::<i64>()
}

/// One axis to transform, and in which direction.
#[derive(Clone, Copy)]
struct Axis {
    site: Site,
    axis: usize,
    is_inverse: bool,
}

impl Axis {
    fn transform(self, xs: &View) -> View {
        let (site, n) = (self.site, self.length(xs));
        let is_power = generate(site, &[], |_| one(extent(&n).count_ones().le(1).handle));
        let branches = [self.stockham(xs), self.bluestein(xs)].map(|ys| [Vec::new(), vec![ys]]);
        let chosen = control(site, ControlKind::If(is_power.columns[0].0.clone()), &[], &branches);
        shaped(site, &chosen[0], &xs.shape)
    }

    /// The extent of the axis, or zero if the array is empty. An empty array then needs no table of
    /// twiddle factors, however long this axis is.
    fn length(self, xs: &View) -> Ref {
        let all = count(self.site, &xs.shape).0;
        Ref::arithmetic(self.site, SizeOp::Min, xs.shape[self.axis].clone(), all)
    }

    /// The twiddle factor `exp(∓πi * part / whole)`.
    fn twiddle(self, part: Exp<i64>, whole: Exp<i64>, ty: Type) -> Handles {
        let angle =
            part.cast::<f64>() / whole.cast::<f64>() * if self.is_inverse { PI } else { -PI };
        one(complex(angle.cos(), angle.sin()).handle.cast(ty))
    }

    fn read(self, xs: &View, index: &[Handle], at: Exp<i64>) -> Handle {
        let mut index = Handles::from_slice(index);
        index[self.axis] = at.handle;
        xs.read(&index)[0]
    }

    fn size(self, value: impl FnOnce() -> Exp<i64>) -> Ref {
        Ref::read_size(generate(self.site, &[], |_| one(value().handle)).columns[0].0.clone())
    }

    /// The transform of a length that is a power of two, or zero.
    fn stockham(self, xs: &View) -> View {
        let (site, ty) = (self.site, xs.columns[0].1);
        let half = Ref::arithmetic(site, SizeOp::Div, self.length(xs), Ref::constant(2));
        let roots = store(site, std::slice::from_ref(&half), |k| {
            self.twiddle(Exp::of(k[0]), extent(&half), ty)
        });
        let (stage, state) = (View::parameter(site, 0, &[Type::I64]), parameter_like(site, xs));
        // Before each stage, the state holds consecutive transforms of `1 << stage` elements each.
        let next = generate(site, &state.shape, |index| {
            let (stage, at) =
                (Exp::<i64>::of(stage.read(&[])[0]), Exp::<i64>::of(index[self.axis]));
            let within = at & ((lift(1i64) << stage) - 1);
            let even = (at >> (stage + 1) << stage) + within;
            let root = roots.read(&[(within * (extent(&half) >> stage)).handle])[0];
            let odd = times(self.read(&state, index, even + extent(&half)), root);
            let odd = ((at >> stage) & 1).eq(0).handle.select(odd, odd.unary(Unary::Neg));
            one(self.read(&state, index, even).binary(Binary::Add, odd))
        });
        let control_kind = ControlKind::For(self.size(|| bits(extent(&half))));
        let step = [vec![stage, state], vec![next]];
        shaped(site, &control(site, control_kind, std::slice::from_ref(xs), &[step])[0], &xs.shape)
    }

    /// The transform of any length but zero. Since `2jk = j² + k² - (k - j)²`, it is a product with
    /// a chirp, a convolution with the conjugate chirp, and another product with the chirp.
    fn bluestein(self, xs: &View) -> View {
        let (site, n, ty) = (self.site, &xs.shape[self.axis], xs.columns[0].1);
        let mut padded = xs.shape.clone();
        padded[self.axis] = self.size(|| lift(1i64) << bits(2 * extent(n) - 2));
        let padded = Ref::require(site, Rule::Shape, padded);
        let m = &padded[self.axis];
        let chirp = store(site, std::slice::from_ref(n), |k| {
            self.twiddle(square_modulo(Exp::of(k[0]), 2 * extent(n)), extent(n), ty)
        });
        let within = |at: Exp<i64>, value: &dyn Fn() -> Handle| {
            either(at.lt(extent(n)).handle, || one(value()), || one(zero(ty)))
        };
        let signal = generate(site, &padded, |index| {
            let at = index[self.axis];
            within(Exp::of(at), &|| times(xs.read(index)[0], chirp.read(&[at])[0]))
        });
        let response = generate(site, std::slice::from_ref(m), |index| {
            let distance = Exp::<i64>::of(index[0]).min(extent(m) - Exp::of(index[0]));
            within(distance, &|| {
                let z = chirp.read(&[distance.handle])[0];
                z.unary(Unary::Re).binary(Binary::Complex, z.unary(Unary::Im).unary(Unary::Neg))
            })
        });
        let (signal, response) =
            (self.stockham(&signal), Axis { axis: 0, ..self }.stockham(&response));
        let products = generate(site, &signal.shape, |index| {
            one(times(signal.read(index)[0], response.read(&[index[self.axis]])[0]))
        });
        let sums = Axis { is_inverse: !self.is_inverse, ..self }.stockham(&products);
        generate(site, &xs.shape, |index| {
            let sum = divided(sums.read(index)[0], extent(m));
            one(times(sum, chirp.read(&[index[self.axis]])[0]))
        })
    }
}

/// `k * k % modulus` without overflow, for `k < modulus < 2^42`. No array in memory is longer.
fn square_modulo(k: Exp<i64>, modulus: Exp<i64>) -> Exp<i64> {
    let reduced = |x: Exp<i64>| x.binary::<i64>(Binary::Rem, modulus);
    reduced(reduced(reduced(k * (k >> 21)) << 21) + reduced(k * (k & ((1 << 21) - 1))))
}

/// A call of a library function whose result has `shape`. A back end without the library runs
/// `fallback` on the same arguments.
fn library(
    site: Site,
    function: Library,
    args: &[View],
    shape: &[Ref],
    fallback: impl FnOnce(&[View]) -> View,
) -> View {
    let params = Vec::from_iter(args.iter().map(|xs| parameter_like(site, xs)));
    let seen = params.iter().zip(args).map(|(param, xs)| shaped(site, param, &xs.shape));
    let yields = vec![fallback(&Vec::from_iter(seen))];
    let control_kind = ControlKind::Foreign(Native::Library(function));
    shaped(site, &control(site, control_kind, args, &[[params, yields]])[0], shape)
}

/// A parameter of the rank and the types of `xs`.
fn parameter_like(site: Site, xs: &View) -> View {
    View::parameter(site, xs.shape.len(), &xs.types())
}

/// `xs`, with a check that its shape equals `shape`. The check always passes, and lets the compiler
/// treat the two as equal.
fn shaped(site: Site, xs: &View, shape: &[Ref]) -> View {
    View { shape: common_shape(site, &xs.shape, shape), columns: xs.columns.clone() }
}
