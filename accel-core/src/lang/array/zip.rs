//! Zips and unzips arrays of equal shape. Arrays are stored as a column per field, so `zip` and
//! `unzip` only regroup columns and copy nothing.

// A zip takes an argument for each field of a tuple.
#![allow(clippy::too_many_arguments)]

use accel_ir::error::Site;
use accel_ir::{Rule, SizeOp};
use accel_trace::{OpBuilder, Ref, View};

use super::map::each;
use crate::lang::elt::types;
use crate::lang::{Acc, Dim, Elt, ExpOf, IntoAcc, Lift};

/// The shape that two arrays must share.
pub(super) fn common_shape(site: Site, a: &[Ref], b: &[Ref]) -> Vec<Ref> {
    if a == b {
        return a.to_vec();
    }
    let mut both = Ref::require(site, Rule::EqualShapes, [a, b].concat());
    both.truncate(a.len());
    both
}

/// The columns of all `views`, under the shape that they must share.
pub(super) fn side_by_side(site: Site, views: &[&View]) -> View {
    let shapes = views.iter().map(|view| view.shape.clone());
    View {
        shape: shapes.reduce(|a, b| common_shape(site, &a, &b)).unwrap_or_default(),
        columns: views.iter().flat_map(|view| view.columns.clone()).collect(),
    }
}

/// Takes the next field of an array of tuples.
fn field<T: Elt, D>(rest: &mut View) -> Acc<T, D> {
    let columns = rest.columns.drain(..types::<T>().len()).collect();
    Acc::of(View { shape: rest.shape.clone(), columns })
}

macro_rules! zips {
    ($($zip:ident $unzip:ident $zip_with:ident $izip_with:ident [$($A:ident $a:ident)*] $count:literal;)*) => {$(
        /// Arrays of one shape as an array of tuples. Nothing is copied.
        ///
        /// # Errors
        /// `Shape` if the shapes differ.
        ///
        /// ```
        /// # use accel::*;
        /// let xs = iota(3);
        #[doc = concat!("let tuples = ", stringify!($zip), "(", zips!(@args $($a)*), ");")]
        /// assert_eq!(run(tuples)?.get([2])?.1, 2);
        /// # Ok::<(), Error>(())
        /// ```
        #[track_caller]
        pub fn $zip<$($A: Elt,)* D: Dim>($($a: impl IntoAcc<$A, D>),*) -> Acc<($($A,)*), D> {
            Acc::of(side_by_side(Site::here(stringify!($zip)), &[$(&$a.__view()),*]))
        }

        #[doc = concat!("An array for each field: the inverse of [`", stringify!($zip), "`].")]
        /// Nothing is copied.
        ///
        /// ```
        /// # use accel::*;
        #[doc = concat!("let (first, ..) = ", stringify!($unzip), "(iota(3).map(|i| (", $("i + ", zips!(@one $a), ", ",)* ")));")]
        /// assert_eq!(run(first)?.to_vec()?, [1, 2, 3]);
        /// # Ok::<(), Error>(())
        /// ```
        pub fn $unzip<$($A: Elt,)* D: Dim>(xs: impl IntoAcc<($($A,)*), D>) -> ($(Acc<$A, D>,)*) {
            let mut rest = View::clone(&xs.__view());
            ($(field::<$A, D>(&mut rest),)*)
        }

        impl<$($A: Elt,)* D: Dim> Acc<($($A,)*), D> {
            #[doc = concat!("An array for each field: the method form of [`", stringify!($unzip), "`].")]
            pub fn unzip(&self) -> ($(Acc<$A, D>,)*) {
                $unzip(self)
            }
        }

        /// Applies `f` to the elements at each index of arrays of one shape.
        ///
        /// # Errors
        /// `Shape` if the shapes differ.
        ///
        /// ```
        /// # use accel::*;
        /// let xs = iota(2);
        #[doc = concat!("let sums = ", stringify!($zip_with), "(|", stringify!($($a),*), "| ", zips!(@sum $($a)*), ", ", zips!(@args $($a)*), ");")]
        #[doc = concat!("assert_eq!(run(sums)?.to_vec()?, [0, ", $count, "]);")]
        /// # Ok::<(), Error>(())
        /// ```
        #[track_caller]
        pub fn $zip_with<$($A: Elt,)* D: Dim, R: Lift>(
            function: impl FnOnce($(ExpOf<$A>),*) -> R,
            $($a: impl IntoAcc<$A, D>),*
        ) -> Acc<R::Elt, D> {
            let site = Site::here(stringify!($zip_with));
            let zipped = side_by_side(site, &[$(&$a.__view()),*]);
            each::<($($A,)*), D, R>(site, &zipped, |_, ($($a,)*)| function($($a),*))
        }

        #[doc = concat!("As [`", stringify!($zip_with), "`], with the index first.")]
        ///
        /// ```
        /// # use accel::*;
        /// let xs = iota(2);
        #[doc = concat!("let sums = ", stringify!($izip_with), "(|[i], ", stringify!($($a),*), "| ", zips!(@sum $($a)*), " - i, ", zips!(@args $($a)*), ");")]
        #[doc = concat!("assert_eq!(run(sums)?.to_vec()?, [0, ", $count, " - 1]);")]
        /// # Ok::<(), Error>(())
        /// ```
        #[track_caller]
        pub fn $izip_with<$($A: Elt,)* D: Dim, R: Lift>(
            function: impl FnOnce(D::Index, $(ExpOf<$A>),*) -> R,
            $($a: impl IntoAcc<$A, D>),*
        ) -> Acc<R::Elt, D> {
            let site = Site::here(stringify!($izip_with));
            let zipped = side_by_side(site, &[$(&$a.__view()),*]);
            each::<($($A,)*), D, R>(site, &zipped, |index, ($($a,)*)| function(index, $($a),*))
        }
    )*};
    (@args $first:ident $($a:ident)*) => { concat!("&xs" $(, zips!(@next $a))*) };
    (@sum $first:ident $($a:ident)*) => { stringify!($first $(+ $a)*) };
    (@next $a:ident) => { ", &xs" };
    (@one $a:ident) => { "1" };
}

zips! {
    zip unzip zip_with izip_with [A a B b] 2;
    zip3 unzip3 zip_with3 izip_with3 [A a B b C c] 3;
    zip4 unzip4 zip_with4 izip_with4 [A a B b C c E d] 4;
    zip5 unzip5 zip_with5 izip_with5 [A a B b C c E d F e] 5;
    zip6 unzip6 zip_with6 izip_with6 [A a B b C c E d F e G f] 6;
    zip7 unzip7 zip_with7 izip_with7 [A a B b C c E d F e G f H g] 7;
    zip8 unzip8 zip_with8 izip_with8 [A a B b C c E d F e G f H g I h] 8;
    zip9 unzip9 zip_with9 izip_with9 [A a B b C c E d F e G f H g I h J j] 9;
    zip10 unzip10 zip_with10 izip_with10 [A a B b C c E d F e G f H g I h J j K k] 10;
    zip11 unzip11 zip_with11 izip_with11 [A a B b C c E d F e G f H g I h J j K k L l] 11;
    zip12 unzip12 zip_with12 izip_with12 [A a B b C c E d F e G f H g I h J j K k L l M m] 12;
}

/// As [`zip`], but where shapes differ it takes the smaller extent on each axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(zip_shortest(iota(2), iota(5) + 10))?.to_vec()?, [(0, 10), (1, 11)]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn zip_shortest<A: Elt, B: Elt, D: Dim>(
    a: impl IntoAcc<A, D>,
    b: impl IntoAcc<B, D>,
) -> Acc<(A, B), D> {
    let (site, a, b) = (Site::here("zip_shortest"), a.__view(), b.__view());
    let smaller = |(a, b): (&Ref, &Ref)| Ref::arithmetic(site, SizeOp::Min, a.clone(), b.clone());
    let shape: Vec<Ref> = a.shape.iter().zip(&b.shape).map(smaller).collect();
    let element = |index: &[_]| a.read(index).into_iter().chain(b.read(index)).collect();
    Acc::of(OpBuilder::new(site).generate(&shape, element))
}

impl<A: Elt, D: Dim> Acc<A, D> {
    /// Pairs this array with another: the method form of [`zip`].
    #[track_caller]
    pub fn zip<B: Elt>(&self, other: impl IntoAcc<B, D>) -> Acc<(A, B), D> {
        zip(self, other)
    }

    /// Pairs this array with another: the method form of [`zip_shortest`].
    #[track_caller]
    pub fn zip_shortest<B: Elt>(&self, other: impl IntoAcc<B, D>) -> Acc<(A, B), D> {
        zip_shortest(self, other)
    }

    /// Combines this array with another: the method form of [`zip_with`].
    #[track_caller]
    pub fn zip_with<B: Elt, R: Lift>(
        &self,
        f: impl FnOnce(ExpOf<A>, ExpOf<B>) -> R,
        other: impl IntoAcc<B, D>,
    ) -> Acc<R::Elt, D> {
        zip_with(f, self, other)
    }
}
