//! Traces calls of the user's native functions. `accel` says what they mean for each back end.

use std::any::Any;
use std::sync::Arc;

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Custom, Native, Op, Snippet};
use accel_runtime::array::RawArray;
use accel_runtime::exec::{CustomCode, Inputs, Lengths, Results};
use accel_trace::{Head, control, scalar};

use super::array::parameters;
use super::arrays::typed;
use super::elt::{assemble, handles};
use super::{Arrays, Elt, Exp, ExpOf, IntoExp, Prim, Views, views};

/// Why the user's code failed.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// From a device and some arguments to the results, or to `None` if it declines.
pub type Code<In, Out> =
    dyn Fn(Arc<dyn Any + Send + Sync>, In) -> Result<Option<Out>, Failure> + Send + Sync;

/// `code` where it runs, and else `fallback`.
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
    // The wrapper keeps the code alive, so its address stands for nothing else.
    let ends = [Arc::as_ptr(code).addr(), given.len()];
    let identity = ends.into_iter().chain(given.iter().chain(&lengths).copied()).collect();
    let code =
        untyped::<A::Owned, B::Owned>(site, name.clone(), code.clone(), [given, lengths.clone()]);
    let head = Head::Foreign(Native::Custom(Custom { name: name.clone(), identity, code }));
    let results = control(site, head, &Vec::from(items), &[[params, yields.into()]]);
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

/// A call of `snippet` where it can be compiled, and else `fallback`.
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
