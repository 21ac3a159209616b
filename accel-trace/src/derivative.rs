//! Builds the node of a derivative, from a function that it traces.

use accel_ir::error::Site;
use accel_ir::{Derivative, Rule};

use crate::stack::known_outside;
use crate::{ControlKind, Ref, View, control};

/// Parameters for the arrays `like`, and the views of them that a function is traced on. Those keep
/// their known extents.
fn parameters(site: Site, like: &[View]) -> [Vec<View>; 2] {
    let params =
        Vec::from_iter(like.iter().map(|own| View::parameter(site, own.shape.len(), &own.types())));
    let seen = like.iter().zip(&params).map(|(own, param)| own.with(&param.columns)).collect();
    [params, seen]
}

/// The arrays `given`, each with a check that it has the shape of its partner in `like`.
fn shaped(site: Site, like: &[View], given: &[View]) -> Vec<View> {
    let checked = |(like, given): (&View, &View)| {
        let both = Ref::require(site, Rule::EqualShapes, [&like.shape[..], &given.shape].concat());
        View { shape: both[..like.shape.len()].to_vec(), columns: given.columns.clone() }
    };
    like.iter().zip(given).map(checked).collect()
}

/// Builds the node, and returns the function's values and then the derivatives.
fn node(site: Site, kind: Derivative, init: &[View], blocks: &[[Vec<View>; 2]]) -> [Vec<View>; 2] {
    let [params, yields] = &blocks[0];
    let mut values = control(site, ControlKind::Derivative(kind), init, blocks);
    let mut derivatives = values.split_off(kind.values(yields).len());
    for (result, own) in values.iter_mut().zip(yields) {
        for (extent, own) in result.shape.iter_mut().zip(&own.shape) {
            *extent = known_outside(site, params, own).unwrap_or_else(|| extent.clone());
        }
    }
    let like = if kind == Derivative::Reverse { init } else { &values };
    derivatives.iter_mut().zip(like).for_each(|(own, like)| *own = like.with(&own.columns));
    [values, derivatives]
}

/// `f(x)`, and its derivative in the direction `dx`.
pub fn forward(
    site: Site,
    [x, dx]: [&[View]; 2],
    f: impl FnOnce(Vec<View>) -> Vec<View>,
) -> [Vec<View>; 2] {
    let [params, seen] = parameters(site, x);
    node(site, Derivative::Forward, &[x, &shaped(site, x, dx)].concat(), &[[params, f(seen)]])
}

/// `y`, and the derivative by `x` of its inner product with `dy`. `f(x)` gives `y` and `dy`.
pub fn reverse(
    site: Site,
    x: &[View],
    f: impl FnOnce(Vec<View>) -> [Vec<View>; 2],
) -> [Vec<View>; 2] {
    let [params, seen] = parameters(site, x);
    let [y, dy] = f(seen);
    let dy = shaped(site, &y, &dy);
    node(site, Derivative::Reverse, x, &[[params, [y, dy].concat()]])
}

/// `f(x)`, whose reverse derivative `backward` gives from `x`, `f(x)` and the derivative by that.
pub fn custom(
    site: Site,
    x: &[View],
    f: impl FnOnce(Vec<View>) -> Vec<View>,
    backward: impl FnOnce([Vec<View>; 3]) -> Vec<View>,
) -> Vec<View> {
    let [params, seen] = parameters(site, x);
    let y = f(seen);
    let ([own_x, seen_x], [own_y, _]) = (parameters(site, x), parameters(site, &y));
    let [own_dy, seen_dy] = parameters(site, &own_y);
    let dx = shaped(site, x, &backward([seen_x, own_y.clone(), seen_dy]));
    let blocks = [[params, y], [[own_x, own_y, own_dy].concat(), dx]];
    let [values, _] = node(site, Derivative::Custom, x, &blocks);
    values
}
