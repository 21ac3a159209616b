//! Traces calls of the user's native functions, each with a fallback written in the language. The
//! `accel` crate defines how each back end makes such a call.

use std::any::Any;
use std::sync::Arc;

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Custom, Native, Op, Snippet};
use accel_runtime::array::RawArray;
use accel_runtime::exec::{CustomCode, Inputs, Lengths, Results};
use accel_trace::{ControlKind, control, scalar};

use super::array::parameters;
use super::arrays::typed;
use super::elt::{assemble, handles};
use super::{Arrays, Elt, Exp, ExpOf, IntoExp, Prim, Views, views};

/// Why the user's code failed.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A user's native function. It takes a device and the arguments, and returns the results, or
/// `None` to decline the call.
pub type Code<In, Out> =
    dyn Fn(Arc<dyn Any + Send + Sync>, In) -> Result<Option<Out>, Failure> + Send + Sync;

/// Traces a call of `code` on arrays. `fallback` runs instead wherever `code` cannot or declines.
pub fn arrays<A: Arrays, B: Arrays>(
    site: Site,
    name: &Arc<str>,
    code: &Arc<Code<A::Host, B::Host>>,
    fallback: impl FnOnce(A::Owned) -> B,
    args: A,
) -> B::Owned {
    let Views { items, lengths: given, .. } = views(args);
    let (own, params) = parameters::<A>(site, &given);
    let Views { items: yields, lengths, .. } = views(fallback(own));
    // The wrapper keeps `code` alive, so no other function can have the same address.
    let ends = [Arc::as_ptr(code).addr(), given.len()];
    let identity = ends.into_iter().chain(given.iter().chain(&lengths).copied()).collect();
    let code =
        untyped::<A::Owned, B::Owned>(site, name.clone(), code.clone(), [given, lengths.clone()]);
    let control_kind =
        ControlKind::Foreign(Native::Custom(Custom { name: name.clone(), identity, code }));
    let results = control(site, control_kind, &Vec::from(items), &[[params, yields.into()]]);
    typed::<B>(Views::new(results.into(), lengths))
}

fn untyped<A: Arrays + 'static, B: Arrays + 'static>(
    site: Site,
    name: Arc<str>,
    code: Arc<Code<A::Host, B::Host>>,
    [given, wanted]: [Lengths; 2],
) -> Arc<CustomCode> {
    Arc::new(Box::new(move |device, args: &[RawArray]| {
        let mut args = Results::new(args.iter().cloned().collect(), given.clone());
        let outcome = code(device, A::__host(&mut args));
        let Some(host) = outcome.map_err(|why| site.adopt(format_args!("{name:?}"), why))? else {
            return Ok(None);
        };
        let mut results = Inputs::default();
        B::__inputs(&host, &mut results);
        if results.lengths != wanted {
            let what = format!(
                "{name:?} gave `Vec`s of {:?} arrays, and its fallback {wanted:?},",
                results.lengths
            );
            return Err(site.blame(ErrorKind::Shape, what));
        }
        Ok(Some(results.items.iter().map(|array| RawArray::clone(array)).collect()))
    }))
}

/// Traces a scalar call of `snippet`. `fallback` runs instead on back ends that cannot compile it.
pub fn scalars<A: Elt, R: Prim, X: IntoExp<R>>(
    site: Site,
    snippet: &'static Snippet,
    fallback: impl FnOnce(ExpOf<A>) -> X,
    args: impl IntoExp<A>,
) -> Exp<R> {
    let args = handles(args);
    let mut all = handles(fallback(assemble::<A>(&args)));
    all.extend(args);
    Exp::of(scalar::op(R::__TYPE, Op::Foreign(snippet, site), &all))
}
