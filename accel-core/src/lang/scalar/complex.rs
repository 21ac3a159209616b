//! The methods of complex `Exp`s and `Acc`s, named as in the `num-complex` crate. The operators and
//! the elementary functions are expanded by `accel_trace::complex`.

use accel_ir::error::Site;
use accel_ir::{Binary, Unary};
use accel_trace::complex::inverse;
use num_complex::Complex;

use crate::lang::array::transform;
use crate::lang::elt::flatten;
use crate::lang::{Acc, Exp, Float, IntoExp, Lift, Num};

/// The complex number with these parts, which are both `f32` or both `f64`.
///
/// A `Complex` is a [`Num`], and has [`exp`](Exp::exp), [`ln`](Exp::ln) and [`sqrt`](Exp::sqrt),
/// but no order. Its operators give the same bits as those of the `num-complex` crate, except where
/// those overflow or underflow on the way to a result that is in range. An array of them is one
/// column with the parts interleaved. No real converts by itself: use [`scale`](Exp::scale) or
/// [`cast`](Exp::cast). Generic code asks for `T: Float` and `Complex<T>: Num`.
///
/// Outside any closure, a lifted `Complex<f64>` lasts as long as any computed [`Exp`], and not for
/// ever as other constants do.
///
/// ```
/// use accel::*;
/// use num_complex::Complex;
///
/// let zs = run(iota(2).map(|k| complex(k.cast::<f32>(), 1.0) * Complex::new(0.0, 1.0)))?;
/// assert_eq!(zs.as_slice()?, [Complex::new(-1.0, 0.0), Complex::new(-1.0, 1.0)]);
/// # Ok::<(), Error>(())
/// ```
pub fn complex<T: Float>(re: impl Lift<Elt = T>, im: impl IntoExp<T>) -> Exp<Complex<T>>
where
    Complex<T>: Num,
{
    Exp::<T>::of(flatten(re)[0]).binary(Binary::Complex, im)
}

/// Writes a method's doc example, which asserts that `$result` gives `$output` when `z` is
/// `3 + 4i`.
macro_rules! example {
    ($result:expr, $output:expr) => {
        concat!(
            "\n\n```\n# use accel::*;\n# use num_complex::Complex;\n",
            "let z = Complex::new(3.0f32, 4.0);\nassert_eq!(run(",
            $result,
            ")?.item()?, ",
            stringify!($output),
            ");\n# Ok::<(), Error>(())\n```"
        )
    };
}

/// Declares functions of a complex number, for scalars and for whole arrays.
macro_rules! functions {
    ($(
        $(#[$doc:meta])*
        $method:ident -> $Out:ty, |$z:ident| $body:expr, $then:literal $output:expr;
    )*) => {
        impl<T: Float> Exp<Complex<T>>
        where
            Complex<T>: Num,
        {$(
            $(#[$doc])*
            #[doc = example!(
                concat!("unit(lift(z).", stringify!($method), "()", $then, ")"),
                $output
            )]
            pub fn $method(self) -> Exp<$Out> {
                let $z = self;
                $body
            }
        )*}

        impl<T: Float, D> Acc<Complex<T>, D>
        where
            Complex<T>: Num,
        {$(
            #[doc = concat!("[`Exp::", stringify!($method), "`], element by element.")]
            #[doc = example!(concat!("unit(z).", stringify!($method), "()", $then), $output)]
            #[track_caller]
            pub fn $method(&self) -> Acc<$Out, D> {
                transform(Site::here(stringify!($method)), self, Exp::$method)
            }
        )*}
    };
}

functions! {
    /// The real part.
    re -> T, |z| z.unary(Unary::Re), "" 3.0;
    /// The imaginary part.
    im -> T, |z| z.unary(Unary::Im), "" 4.0;
    /// The conjugate.
    conj -> Complex<T>, |z| complex(z.re(), -z.im()), "" Complex::new(3.0, -4.0);
    /// `1 / self`.
    inv -> Complex<T>, |z| Exp::of(inverse(z.handle)), "" Complex::new(0.12, -0.16);
    /// The magnitude, without overflow on the way.
    norm -> T, |z| z.re().hypot(z.im()), ".round()" 5.0;
    /// `re * re + im * im`, which is faster than [`norm`](Exp::norm).
    norm_sqr -> T, |z| z.re() * z.re() + z.im() * z.im(), "" 25.0;
    /// `re.abs() + im.abs()`.
    l1_norm -> T, |z| z.re().abs() + z.im().abs(), "" 7.0;
    /// The angle from the positive real axis, from -π to π.
    arg -> T, |z| z.im().atan2(z.re()), ".to_degrees().round()" 53.0;
}

impl<T: Float> Exp<Complex<T>>
where
    Complex<T>: Num,
{
    /// The number with this magnitude and this angle in radians.
    #[doc = example!("unit(Exp::from_polar(z.re, 0.0))", Complex::new(3.0, 0.0))]
    pub fn from_polar(radius: impl Lift<Elt = T>, angle: impl IntoExp<T>) -> Self {
        let (sin, cos) = Exp::from_operand(angle).sin_cos();
        complex(cos, sin).scale(Exp::<T>::of(flatten(radius)[0]))
    }

    /// The point of the unit circle at this angle in radians.
    #[doc = example!("unit(Exp::cis(0.0f32) * z)", z)]
    pub fn cis(angle: impl Lift<Elt = T>) -> Self {
        let (sin, cos) = Exp::<T>::of(flatten(angle)[0]).sin_cos();
        complex(cos, sin)
    }

    /// `(self.norm(), self.arg())`.
    #[doc = example!("unit(lift(z - z).to_polar())", (0.0, 0.0))]
    pub fn to_polar(self) -> (Exp<T>, Exp<T>) {
        (self.norm(), self.arg())
    }

    /// Multiplies both parts by a real.
    #[doc = example!("unit(lift(z).scale(2.0))", Complex::new(6.0, 8.0))]
    pub fn scale(self, factor: impl IntoExp<T>) -> Self {
        let factor = Exp::from_operand(factor);
        complex(self.re() * factor, self.im() * factor)
    }

    /// Divides both parts by a real.
    #[doc = example!("unit(lift(z).unscale(2.0))", Complex::new(1.5, 2.0))]
    pub fn unscale(self, divisor: impl IntoExp<T>) -> Self {
        let divisor = Exp::from_operand(divisor);
        complex(self.re() / divisor, self.im() / divisor)
    }

    /// The same number with parts of another type.
    #[doc = example!("unit(lift(z).cast_parts::<f64>())", Complex::new(3.0f64, 4.0))]
    pub fn cast_parts<U: Float>(self) -> Exp<Complex<U>>
    where
        Complex<U>: Num,
    {
        complex(self.re().cast::<U>(), self.im().cast::<U>())
    }
}

impl<T: Float, D> Acc<Complex<T>, D>
where
    Complex<T>: Num,
{
    /// [`Exp::cast_parts`], element by element.
    #[doc = example!("unit(z).cast_parts::<f64>()", Complex::new(3.0f64, 4.0))]
    #[track_caller]
    pub fn cast_parts<U: Float>(&self) -> Acc<Complex<U>, D>
    where
        Complex<U>: Num,
    {
        transform(Site::here("cast_parts"), self, Exp::cast_parts::<U>)
    }
}
