//! This module encodes keys as *words*: unsigned integers that compare field by field in the order
//! of a sort.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Def, Op, Type, Value};

/// `value op constant`, with the constant in the type that `op` needs.
pub(super) fn by(out: &mut Builder, value: Value, op: Binary, constant: u64) -> Value {
    let is_shift = matches!(op, Binary::Shl | Binary::Shr);
    let constant =
        out.constant(if is_shift { Type::U32 } else { out.values()[value].ty }, constant);
    out.binary(op, value, constant)
}

fn sign_bit(ty: Type) -> u64 {
    if ty.is_signed() || ty.is_float() { 1 << (ty.width() - 1) } else { 0 }
}

/// The bits of a float, and those bits without the sign.
fn bits_and_magnitude(out: &mut Builder, key: Value) -> [Value; 2] {
    let ty = out.values()[key].ty;
    let bits = out.push(Def::new(ty.unsigned(), Op::Bitcast, &[key]));
    [bits, by(out, bits, Binary::And, !sign_bit(ty))]
}

/// An unsigned integer of the same width with the same order. Both zeros have one ordinal, and so
/// have all NaNs.
fn ordinal(out: &mut Builder, key: Value) -> Value {
    let ty = out.values()[key].ty;
    if !ty.is_float() {
        let bits = out.cast(key, ty.unsigned());
        return by(out, bits, Binary::Xor, sign_bit(ty));
    }
    let ([bits, magnitude], middle) =
        (bits_and_magnitude(out, key), out.constant(ty.unsigned(), sign_bit(ty)));
    let [below, above] = [Binary::Sub, Binary::Add].map(|op| out.binary(op, middle, magnitude));
    let is_positive = out.binary(Binary::Lt, bits, middle);
    let (number, last) =
        (out.select(is_positive, above, below), out.constant(ty.unsigned(), u64::MAX));
    let is_number = by(out, magnitude, Binary::Le, ty.round(f64::INFINITY));
    out.select(is_number, number, last)
}

/// Says where in some words the ordinal of each field of a key lies.
pub(super) struct Packing {
    /// For each field, its word and the number of bits below it there.
    places: Vec<(usize, u32)>,
    fields: Vec<Type>,
    pub words: Vec<Type>,
}

impl Packing {
    pub fn new(fields: Vec<Type>) -> Packing {
        let (mut widths, mut places) = (Vec::<u32>::new(), Vec::new());
        for ty in &fields {
            match widths.last_mut().filter(|width| **width + ty.width() <= 64) {
                Some(width) => *width += ty.width(),
                None => widths.push(ty.width()),
            }
            places.push((widths.len() - 1, widths[widths.len() - 1]));
        }
        places.iter_mut().for_each(|(word, above)| *above = widths[*word] - *above);
        let words = widths.iter().map(|&width| if width <= 32 { Type::U32 } else { Type::U64 });
        Packing { places, fields, words: words.collect() }
    }

    pub fn word_of(&self, field: usize) -> usize {
        self.places[field].0
    }

    pub fn pack(&self, out: &mut Builder, key: &[Value]) -> Vec<Value> {
        let mut words = out.zeros(&self.words);
        for (&field, &(word, shift)) in key.iter().zip(&self.places) {
            let bits = ordinal(out, field);
            let bits = out.cast(bits, self.words[word]);
            let bits = by(out, bits, Binary::Shl, shift.into());
            words[word] = out.binary(Binary::Or, words[word], bits);
        }
        words
    }

    /// Recovers field `k`, which must not be a float.
    pub fn unpack(&self, out: &mut Builder, words: &[Value], k: usize) -> Value {
        let ((word, shift), ty) = (self.places[k], self.fields[k]);
        let bits = by(out, words[word], Binary::Shr, shift.into());
        let bits = out.cast(bits, ty.unsigned());
        let bits = by(out, bits, Binary::Xor, sign_bit(ty));
        if ty == Type::Bool { by(out, bits, Binary::Ne, 0) } else { out.cast(bits, ty) }
    }
}

/// Compares two lists of words with `Lt` or `Le`.
pub(super) fn compare(out: &mut Builder, op: Binary, a: &[Value], b: &[Value]) -> Value {
    // One comparison of 64 bits is cheaper than the three that two narrow words would take.
    if let [.., high, low] = *a
        && out.types(&[high, low]) == [Type::U32; 2]
    {
        let [a, b] = [a, b].map(|words| {
            let (rest, pair) = words.split_at(words.len() - 2);
            [rest, &Packing::new(vec![Type::U32; 2]).pack(out, pair)].concat()
        });
        return compare(out, op, &a, &b);
    }
    let last = out.binary(op, a[a.len() - 1], b[b.len() - 1]);
    a.iter().zip(b).rev().skip(1).fold(last, |rest, (&a, &b)| {
        let [is_less, is_equal] = [Binary::Lt, Binary::Eq].map(|op| out.binary(op, a, b));
        let is_decided_later = out.binary(Binary::And, is_equal, rest);
        out.binary(Binary::Or, is_less, is_decided_later)
    })
}

/// Encodes an `f32` or an `f64` in one word, so that a sort of the words alone is stable.
///
/// Only zeros and NaNs can be equal and yet differ. There are many more NaNs than a row has
/// elements, so their codes are given to the indices of the row's zeros and of its NaNs. In
/// ascending order the codes stand for the negative numbers, the zeros, the positive numbers and
/// the NaNs.
pub(super) struct FloatCode(pub Type);

impl FloatCode {
    /// The greatest index that a code can hold.
    const MAX_INDEX: u64 = u16::MAX as u64;

    /// The codes of a zero and of a NaN with index 0.
    fn specials(&self) -> [u64; 2] {
        let infinity = self.0.round(f64::INFINITY);
        [infinity, 2 * infinity + Self::MAX_INDEX + 1]
    }

    pub fn encode(&self, out: &mut Builder, key: Value, index: Value) -> Value {
        let (word, [bits, magnitude]) = (self.0.unsigned(), bits_and_magnitude(out, key));
        let [zeros, nans] = self.specials().map(|first| out.constant(word, first));
        let negative = out.binary(Binary::Sub, zeros, magnitude);
        let positive = by(out, bits, Binary::Add, self.specials()[0] + Self::MAX_INDEX);
        let is_positive = by(out, bits, Binary::Lt, sign_bit(self.0));
        let number = out.select(is_positive, positive, negative);
        let (is_zero, index) = (by(out, magnitude, Binary::Eq, 0), out.cast(index, word));
        let special = out.select(is_zero, zeros, nans);
        let (special, below) = (out.binary(Binary::Add, special, index), out.offset(magnitude, -1));
        let is_number = out.binary(Binary::Lt, below, zeros);
        out.select(is_number, number, special)
    }

    /// The float that `code` stands for. `fetch` gives the element at an index.
    pub fn decode(
        &self,
        out: &mut Builder,
        code: Value,
        fetch: impl Fn(&mut Builder, Value) -> Value,
    ) -> Value {
        let (word, [zeros, nans]) = (self.0.unsigned(), self.specials());
        let is_negative = by(out, code, Binary::Lt, zeros);
        let mirror = out.constant(word, zeros | sign_bit(self.0));
        let negative = out.binary(Binary::Sub, mirror, code);
        let positive = by(out, code, Binary::Sub, zeros + Self::MAX_INDEX);
        let [as_zero, as_nan] = [zeros, nans].map(|first| by(out, code, Binary::Sub, first));
        let index = out.binary(Binary::Min, as_zero, as_nan);
        let is_special = by(out, index, Binary::Le, Self::MAX_INDEX);
        out.if_else(is_special, |out, which| {
            if which == 0 {
                let index = out.cast(index, Type::I64);
                return vec![fetch(out, index)];
            }
            let bits = out.select(is_negative, negative, positive);
            vec![out.push(Def::new(self.0, Op::Bitcast, &[bits]))]
        })[0]
    }
}
