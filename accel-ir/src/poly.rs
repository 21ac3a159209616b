//! This module puts integer arithmetic into a normal form: a polynomial whose variables are the
//! values that are not computed by `+`, `-` or `*`.
//!
//! Two indices that are equal by the laws of a ring get the same polynomial. In particular,
//! splitting a position into `(p / w, p - p / w * w)` and linearising it again gives `p`, so
//! reshaping and flattening cost no division. Coefficients are exact, so a polynomial's value over
//! the integers is congruent to what the wrapping code computes, and equal to it whenever it fits.

use smallvec::SmallVec;

use crate::{Binary, Def, Id, IdVec, Op, SizeId, Type, Unary, Value, Values};

// A value with a larger polynomial is treated as opaque, which keeps the analysis linear in the
// size of the code.
const MAX_TERMS: usize = 32;
const MAX_DEGREE: usize = 8;

/// A variable of a polynomial. Sizes sort first, so products begin with what varies least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    /// A size.
    Size(SizeId),
    /// An axis, or a value that is opaque to this analysis.
    Value(Value),
}

/// A product of atoms and a number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    /// The atoms, sorted.
    pub factors: SmallVec<[Atom; 2]>,
    /// The constant factor, which is not zero.
    pub coefficient: i64,
}

/// A sum of terms with distinct factors, sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Poly(Vec<Term>);

impl From<Atom> for Poly {
    fn from(atom: Atom) -> Poly {
        Poly(vec![Term { factors: [atom].into_iter().collect(), coefficient: 1 }])
    }
}

impl From<i64> for Poly {
    fn from(coefficient: i64) -> Poly {
        let term = Term { factors: SmallVec::new(), coefficient };
        Poly(if coefficient == 0 { Vec::new() } else { vec![term] })
    }
}

// Arithmetic gives `None` when a coefficient overflows or the result is too large.
impl Poly {
    fn collect(mut terms: Vec<Term>) -> Option<Poly> {
        terms.sort();
        let mut merged: Vec<Term> = Vec::with_capacity(terms.len());
        for term in terms {
            match merged.last_mut() {
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.checked_add(term.coefficient)?;
                }
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.coefficient != 0);
        (merged.len() <= MAX_TERMS).then_some(Poly(merged))
    }

    /// The terms. Any constant term comes first.
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// The polynomial's value, if it has no atoms.
    pub fn as_constant(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [term] if term.factors.is_empty() => Some(term.coefficient),
            _ => None,
        }
    }

    /// The atoms of all terms, perhaps with repeats.
    pub fn atoms(&self) -> impl Iterator<Item = Atom> {
        self.0.iter().flat_map(|term| term.factors.iter().copied())
    }

    /// The sum.
    pub fn plus(&self, other: &Poly) -> Option<Poly> {
        Poly::collect([&self.0[..], &other.0].concat())
    }

    /// The difference.
    pub fn minus(&self, other: &Poly) -> Option<Poly> {
        self.plus(&other.times(&Poly::from(-1))?)
    }

    /// The product.
    pub fn times(&self, other: &Poly) -> Option<Poly> {
        let mut terms = Vec::with_capacity(self.0.len() * other.0.len());
        for a in &self.0 {
            for b in &other.0 {
                let mut factors = a.factors.clone();
                factors.extend_from_slice(&b.factors);
                factors.sort();
                let coefficient = a.coefficient.checked_mul(b.coefficient)?;
                (factors.len() <= MAX_DEGREE).then(|| terms.push(Term { factors, coefficient }))?;
            }
        }
        Poly::collect(terms)
    }

    /// Returns `slope` and `rest` such that this equals `slope * atom + rest`, if it is linear in
    /// `atom`.
    pub fn split(&self, atom: Atom) -> Option<(Poly, Poly)> {
        let (mut slope, rest): (Vec<Term>, Vec<Term>) =
            self.0.iter().cloned().partition(|term| term.factors.contains(&atom));
        for term in &mut slope {
            let degree = term.factors.len();
            term.factors.retain(|factor| *factor != atom);
            (term.factors.len() + 1 == degree).then_some(())?;
        }
        Some((Poly::collect(slope)?, Poly(rest)))
    }
}

/// Provides the definition of each size as a polynomial.
pub trait SizeForms: std::fmt::Debug {
    /// The polynomial of `size`, in terms of the sizes that have no arithmetic definition.
    fn form(&self, size: SizeId) -> &Poly;
}

/// Computes and caches the polynomials of the `i64` values of some code, which may still be under
/// construction.
#[derive(Debug, Default)]
pub struct Forms<'a> {
    /// `None` for a value that is its own atom.
    forms: IdVec<Value, Option<Poly>>,
    extents: Option<&'a dyn SizeForms>,
    ignores_boundaries: bool,
}

impl<'a> Forms<'a> {
    /// An analysis that expands sizes to their definitions. By default each size is an atom.
    pub fn expanding(extents: &'a dyn SizeForms) -> Self {
        Forms { extents: Some(extents), ..Forms::default() }
    }

    /// An analysis of a stencil's interior, where clamping, mirroring and wrapping change no index.
    pub fn interior() -> Self {
        Forms { ignores_boundaries: true, ..Forms::default() }
    }

    /// The polynomial of `value`.
    pub fn of(&mut self, values: &Values, value: Value) -> Poly {
        while self.forms.len() <= value.index() {
            let form = self.derive(&values[Value::new(self.forms.len())]);
            self.forms.push(form);
        }
        self.cached(value)
    }

    fn cached(&self, value: Value) -> Poly {
        self.forms[value].clone().unwrap_or_else(|| Atom::Value(value).into())
    }

    fn derive(&self, def: &Def) -> Option<Poly> {
        let arg = |k: usize| self.cached(def.args[k]);
        match def.op {
            _ if def.ty != Type::I64 => None,
            Op::Const(bits) => Some((bits as i64).into()),
            Op::Size(size) => Some(match self.extents {
                Some(extents) => extents.form(size).clone(),
                None => Atom::Size(size).into(),
            }),
            Op::Unary(Unary::Neg) => Poly::default().minus(&arg(0)),
            Op::Binary(Binary::Clamp | Binary::Mirror | Binary::Wrap)
                if self.ignores_boundaries =>
            {
                Some(arg(0))
            }
            Op::Binary(Binary::Add) => arg(0).plus(&arg(1)),
            Op::Binary(Binary::Sub) => arg(0).minus(&arg(1)),
            Op::Binary(Binary::Mul) => arg(0).times(&arg(1)),
            _ => None,
        }
    }
}
