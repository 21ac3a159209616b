//! This module writes the arithmetic of derivatives, which form a real vector space whatever their
//! type. Where a derivative is an `Option`, `None` is zero.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Def, Op, Type, Unary, Value};

/// The type of the derivatives of a value. Those of halves are `f32`, so that their sums do not stall.
pub(super) fn slope_type(ty: Type) -> Type {
    match ty.as_local() {
        Some((element, len)) => slope_type(element).local(len as u16),
        None if ty.is_half() => Type::F32,
        None => ty,
    }
}

pub(super) fn type_of(out: &Builder, value: Value) -> Type {
    out.values()[value].ty
}

pub(super) fn unary(out: &mut Builder, op: Unary, x: Value) -> Value {
    let ty = type_of(out, x);
    out.push(Def::new(op.result(ty).unwrap_or(ty), Op::Unary(op), &[x]))
}

pub(super) fn int(out: &mut Builder, value: i64) -> Value {
    out.constant(Type::I64, value as u64)
}

pub(super) fn real(out: &mut Builder, ty: Type, x: f64) -> Value {
    out.constant(ty, ty.round(x))
}

/// Whether all of some tests hold.
pub(super) fn all(out: &mut Builder, tests: &[Value]) -> Value {
    let always = out.constant(Type::Bool, 1);
    tests.iter().fold(always, |all, &test| out.binary(Binary::And, all, test))
}

pub(super) fn zero(out: &mut Builder, ty: Type) -> Value {
    let Some((element, len)) = ty.as_local() else { return out.constant(ty, 0) };
    let zeros = vec![out.constant(element, 0); len];
    out.push(Def::new(ty, Op::Pack, &zeros))
}

pub(super) fn or_zero(out: &mut Builder, derivative: Option<Value>, ty: Type) -> Value {
    derivative.unwrap_or_else(|| zero(out, ty))
}

pub(super) fn nonzero(out: &Builder, derivative: Value) -> Option<Value> {
    (out.as_const(derivative) != Some(0)).then_some(derivative)
}

/// The elements of a `Local`, or else the value itself.
pub(super) fn elements(out: &mut Builder, value: Value) -> Vec<Value> {
    let Some((ty, len)) = type_of(out, value).as_local() else { return vec![value] };
    let element = |k| {
        let at = int(out, k);
        out.push(Def::new(ty, Op::Extract, &[value, at]))
    };
    (0..len as i64).map(element).collect()
}

/// The number of real components of a type.
pub(super) fn dimension(ty: Type) -> usize {
    let (element, len) = ty.as_local().unwrap_or((ty, 1));
    len << usize::from(element.is_complex())
}

/// The real components of a value.
pub(super) fn components(out: &mut Builder, value: Value) -> Vec<Value> {
    let mut found = Vec::new();
    for element in elements(out, value) {
        match type_of(out, element).is_complex() {
            true => found.extend([Unary::Re, Unary::Im].map(|part| unary(out, part, element))),
            false => found.push(element),
        }
    }
    found
}

/// The value of type `ty` with these real components, which are converted as needed.
pub(super) fn compose(out: &mut Builder, ty: Type, components: &[Option<Value>]) -> Value {
    if let Some((element, _)) = ty.as_local() {
        let all = Vec::from_iter(
            components.chunks(dimension(element)).map(|own| compose(out, element, own)),
        );
        return out.push(Def::new(ty, Op::Pack, &all));
    }
    let Some(part) = ty.part() else {
        let own = or_zero(out, components[0], ty);
        return out.cast(own, ty);
    };
    let [re, im] = [0, 1].map(|k| compose(out, part, &components[k..=k]));
    out.binary(Binary::Complex, re, im)
}

/// The derivative of type `ty` whose component `k` is 1, and whose others are 0.
pub(super) fn basis(out: &mut Builder, ty: Type, k: usize) -> Value {
    let one = real(out, Type::F32, 1.0);
    compose(out, ty, &Vec::from_iter((0..dimension(ty)).map(|own| (own == k).then_some(one))))
}

pub(super) fn add(out: &mut Builder, a: Option<Value>, b: Option<Value>) -> Option<Value> {
    let [a, b] = [a, b].map(|own| nonzero(out, own?));
    let (Some(a), Some(b)) = (a, b) else { return a.or(b) };
    let ty = type_of(out, a);
    if ty.is_float() {
        return Some(out.binary(Binary::Add, a, b));
    }
    let [a, b] = [a, b].map(|own| components(out, own));
    let sums = Vec::from_iter(a.into_iter().zip(b).map(|(a, b)| add(out, Some(a), Some(b))));
    Some(compose(out, ty, &sums))
}

/// The product of two reals, in the type of the first. It is zero if either is.
pub(super) fn times(out: &mut Builder, a: Value, b: Value) -> Option<Value> {
    let ty = type_of(out, a);
    let (a, b) = (nonzero(out, a)?, nonzero(out, b)?);
    let b = out.cast(b, ty);
    Some(out.binary(Binary::StrongMul, a, b))
}

/// The sum of the products of some pairs of reals, in the type `ty`.
pub(super) fn dot(
    out: &mut Builder,
    ty: Type,
    pairs: impl IntoIterator<Item = (Value, Value)>,
) -> Option<Value> {
    pairs.into_iter().fold(None, |sum, (a, b)| {
        let a = out.cast(a, ty);
        let product = times(out, a, b);
        add(out, sum, product)
    })
}

/// As [`Builder::if_else`], but a value that both branches yield stays known.
pub(super) fn choose(
    out: &mut Builder,
    test: Value,
    mut branch: impl FnMut(&mut Builder, usize) -> Vec<Value>,
) -> Vec<Value> {
    let mut yields = [Vec::new(), Vec::new()];
    let mut results = out.if_else(test, |out, which| {
        yields[which] = branch(out, which);
        yields[which].clone()
    });
    for (result, (a, b)) in results.iter_mut().zip(yields[0].iter().zip(&yields[1])) {
        *result = if a == b { *a } else { *result };
    }
    results
}

/// What `body` computes if `test` is true, and otherwise zeros.
pub(super) fn when(
    out: &mut Builder,
    test: Value,
    types: &[Type],
    mut body: impl FnMut(&mut Builder) -> Vec<Value>,
) -> Vec<Value> {
    choose(out, test, |out, which| match which {
        0 => body(out),
        _ => types.iter().map(|&ty| zero(out, ty)).collect(),
    })
}
