//! Traces Rust's branches, loops and jumps as structured control flow.
//!
//! The IR has no jumps. So each target of a `break`, `continue` or `return` gets a number, and
//! a [`Flow`] holds the number of the jump in progress, or 0 for none. That number is one more
//! result of every branch and loop. Code that a jump would skip is guarded by a test for 0, so the
//! number is 0 wherever a region begins.
//!
//! A region is a closure from the variables that it assigns to an [`Outcome`].

use std::cell::Cell;

use accel_core::lang::scalar::{for_, lift, select, while_};
use accel_core::lang::{Exp, Int, IntoExp};
use accel_trace::effects::Body;

use super::steps::{Ending, Steps};
use super::value::{Places, Value, assemble, blank, choose, known};

const NO_JUMP: u32 = 0;

/// The results of a region: its value, which is `None` if tracing met a jump first, and the new
/// values of its variables.
type Outcome<V, P> = (Option<V>, <P as Places>::Values);

/// Tracks the jump in progress during one call of a function or a closure.
#[derive(Debug)]
pub struct Flow(Cell<Exp<u32>>, #[allow(dead_code)] Body);

/// How the body of a loop may end early.
#[derive(Debug, Clone, Copy)]
pub struct Jumps {
    /// The jump number of the loop's `break`.
    pub end: u32,
    /// The jump number of the loop's `continue`.
    pub next: u32,
    /// Whether any jump ends the loop.
    pub leaves: bool,
    /// Whether any jump goes to a target outside the loop.
    pub escapes: bool,
}

/// Whether `jump` is `number`, as a constant if possible.
fn is(jump: Exp<u32>, number: u32) -> Exp<bool> {
    known(jump).map_or_else(|| jump.eq(number), |bits| lift(bits == u64::from(number)))
}

/// The jump still in progress after the target of jump `number`: none if `jump` lands there, and
/// otherwise `jump`. Unless `others_exist`, no other jump can get this far.
fn after_target(jump: Exp<u32>, number: u32, others_exist: bool) -> Exp<u32> {
    match others_exist {
        true => choose(is(jump, number), |lands| if lands { lift(NO_JUMP) } else { jump }),
        false => lift(NO_JUMP),
    }
}

impl Default for Flow {
    fn default() -> Flow {
        Flow(Cell::new(lift(NO_JUMP)), Body::open())
    }
}

impl Flow {
    /// Begins a jump.
    pub fn jump(&self, number: u32) {
        self.0.set(lift(number));
    }

    /// Ends a function or a labelled block. Returns `slot` if jump `number` ended it, and otherwise
    /// `value`. `escapes` says whether a jump to an outer target may be in progress.
    pub fn land<V: Value>(&self, number: u32, escapes: bool, slot: V, value: Option<V>) -> V {
        let jump = self.0.get();
        self.0.set(after_target(jump, number, escapes));
        value.map_or(slot, |value| {
            choose(is(jump, number), |lands| if lands { slot } else { value })
        })
    }

    /// Traces a region, and gives the jump that it ends with, its value and its variables.
    fn trace<V: Value, S>(&self, region: impl FnOnce() -> (Option<V>, S)) -> (Exp<u32>, V, S) {
        self.jump(NO_JUMP);
        let (value, variables) = region();
        (self.0.get(), value.unwrap_or_else(blank), variables)
    }

    /// An `if`.
    pub fn branch<P: Places, V: Value>(
        &self,
        test: impl IntoExp<bool>,
        places: P,
        then: impl Fn(P::Values) -> Outcome<V, P>,
        otherwise: impl Fn(P::Values) -> Outcome<V, P>,
    ) -> V {
        let (mut handles, before) = (Default::default(), places.get());
        test.__push(&mut handles);
        let (jump, value, after) = choose(assemble(&handles), |holds| {
            self.trace(|| if holds { then(before) } else { otherwise(before) })
        });
        self.0.set(jump);
        places.set(after);
        value
    }

    /// Runs `rest` unless a jump is under way.
    pub fn guard<P: Places, V: Value>(
        &self,
        places: P,
        rest: impl Fn(P::Values) -> Outcome<V, P>,
    ) -> V {
        let (jump, before) = (self.0.get(), places.get());
        let (jump, value, after) = choose(is(jump, NO_JUMP), |runs| {
            if runs { self.trace(|| rest(before)) } else { (jump, blank(), before) }
        });
        self.0.set(jump);
        places.set(after);
        value
    }

    /// Traces one iteration of a loop. Returns the jump that ends the loop, if any, and the
    /// variables.
    fn iteration<S>(&self, jumps: Jumps, body: impl FnOnce() -> (Option<()>, S)) -> (Exp<u32>, S) {
        let (jump, (), variables) = self.trace(body);
        (after_target(jump, jumps.next, jumps.leaves), variables)
    }

    fn end_loop<P: Places>(&self, jumps: Jumps, places: P, (jump, after): (Exp<u32>, P::Values)) {
        self.0.set(after_target(jump, jumps.end, jumps.escapes));
        places.set(after);
    }

    /// A `loop`.
    pub fn repeat<P: Places>(
        &self,
        jumps: Jumps,
        places: P,
        body: impl Fn(P::Values) -> Outcome<(), P>,
    ) {
        self.repeat_while(jumps, places, body, |variables| (Some(lift(true)), variables));
    }

    /// A `while` whose test neither assigns nor jumps.
    pub fn repeat_while<P: Places>(
        &self,
        jumps: Jumps,
        places: P,
        body: impl Fn(P::Values) -> Outcome<(), P>,
        test: impl Fn(P::Values) -> Outcome<Exp<bool>, P>,
    ) {
        let holds = |variables| self.trace(|| test(variables)).1;
        let iteration = |variables| self.iteration(jumps, || body(variables));
        let last = if jumps.leaves {
            let goes_on = |(jump, variables)| {
                choose(is(jump, NO_JUMP), |runs| if runs { holds(variables) } else { lift(false) })
            };
            while_(goes_on, |(_, variables)| iteration(variables), (lift(NO_JUMP), places.get()))
        } else {
            (lift(NO_JUMP), while_(holds, |variables| iteration(variables).1, places.get()))
        };
        self.end_loop(jumps, places, last);
    }

    /// A `for` over a range.
    pub fn count<I: Int, P: Places>(
        &self,
        steps: Steps<I>,
        jumps: Jumps,
        places: P,
        body: impl Fn(Exp<I>, P::Values) -> Outcome<(), P>,
    ) {
        let iteration = |i, variables| self.iteration(jumps, || body(i, variables));
        let start = (lift(NO_JUMP), places.get());
        let last = match steps.ending {
            Ending::Before(end) if !jumps.leaves => {
                (start.0, for_(steps.first, end, |i, variables| iteration(i, variables).1, start.1))
            }
            _ => {
                let step = |(_, i, (_, variables))| {
                    let (jump, variables) = iteration(i, variables);
                    let goes_on = select(is(jump, NO_JUMP), steps.goes_on_after(i), false);
                    (goes_on, i.wrapping_add(steps.stride), (jump, variables))
                };
                while_(|(goes_on, ..)| goes_on, step, (steps.has_any, steps.first, start)).2
            }
        };
        self.end_loop(jumps, places, last);
    }

    /// A `for` that is unrolled, and whose body may jump.
    pub fn unroll<T, P: Places>(
        &self,
        items: impl IntoIterator<Item = T>,
        jumps: Jumps,
        places: P,
        body: impl Fn(T, P::Values) -> Outcome<(), P>,
    ) {
        let (mut items, mut is_exhausted) = (items.into_iter(), false);
        let mut state = (lift(NO_JUMP), places.get());
        while !is_exhausted && known(state.0).is_none_or(|jump| jump == u64::from(NO_JUMP)) {
            // The iterator is under the guard too, since it may trace code that can fail.
            state = choose(is(state.0, NO_JUMP), |runs| match runs.then(|| items.next()) {
                Some(Some(item)) => self.iteration(jumps, || body(item, state.1)),
                Some(None) => {
                    is_exhausted = true;
                    state
                }
                None => state,
            });
        }
        self.end_loop(jumps, places, state);
    }
}
