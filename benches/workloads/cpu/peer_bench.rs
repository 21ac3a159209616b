//! Gives a peer the inputs of a workload, times it, and compares its result with ours.

use std::any::{Any, type_name};
use std::cell::{Cell, RefCell};
use std::hint::black_box;

use accel::{Array, Dim, Elt, Interpreter, Matrix, Prim, Vector};

use crate::measure::{Outcome, milliseconds, milliseconds_interleaved};

/// The peers group their sums less carefully than accel does. This fraction of the greatest element
/// still catches a peer that leaves out work.
const TOLERANCE: f64 = 2e-3;

/// The context in which a peer runs. `arrays` holds the workload's inputs, followed by accel's
/// result, which has been checked.
pub struct PeerBench<'a> {
    pub arrays: &'a [Box<dyn Any>],
    pub is_timed: bool,
    /// A call of accel's version, if its batches are to be interleaved with the peer's.
    pub our_call: Option<&'a dyn Fn() -> accel::Result<()>>,
    /// The milliseconds that `our_call` took.
    pub our_time: Cell<f64>,
}

impl PeerBench<'_> {
    pub fn input<T: Any>(&self, position: usize) -> Outcome<&T> {
        let found = self.arrays.get(position).and_then(|array| array.downcast_ref());
        found.ok_or_else(|| format!("array {position} is no {}", type_name::<T>()).into())
    }

    pub fn vector<T: Prim>(&self, position: usize) -> Outcome<&[T]> {
        Ok(self.input::<Vector<T>>(position)?.as_slice()?)
    }

    /// The elements of the first input, and the length of its rows.
    pub fn matrix(&self) -> Outcome<(&[f32], usize)> {
        let matrix = self.input::<Matrix<f32>>(0)?;
        Ok((matrix.as_slice()?, matrix.shape()[1]))
    }

    pub fn result<T: Any>(&self) -> Outcome<&T> {
        self.input(self.arrays.len().wrapping_sub(1))
    }

    /// The elements of our result.
    pub fn ours<T: Elt, D: Dim>(&self) -> Outcome<Vec<T>> {
        Ok(self.result::<Array<T, D>>()?.to_vec()?)
    }

    /// Times `call`, which may keep its memory in `state`. Returns the milliseconds and the final
    /// state.
    pub fn time<S>(&self, state: S, call: impl Fn(&mut S)) -> Outcome<(f64, S)> {
        let state = RefCell::new(state);
        let once = || {
            call(black_box(&mut state.borrow_mut()));
            Ok(())
        };
        once()?;
        let [ours, time] = match self.our_call {
            _ if !self.is_timed => [0.0; 2],
            Some(ours) => milliseconds_interleaved([ours, &once])?,
            None => [0.0, milliseconds(&Interpreter, once)?],
        };
        self.our_time.set(ours);
        Ok((time, state.into_inner()))
    }

    /// Times a peer that writes into a reused buffer, and checks the buffer against our result.
    pub fn time_into_buffer<T: Prim + Default + Into<f64>, D: Dim>(
        &self,
        call: impl Fn(&mut [T]),
    ) -> Outcome<f64> {
        let ours = self.ours::<T, D>()?;
        let (time, theirs) = self.time(vec![T::default(); ours.len()], |out| call(out))?;
        agree(&theirs, &ours).map(|()| time)
    }

    /// Times a peer that allocates a new array, and checks that array against our result.
    pub fn time_allocating<T: Prim + Into<f64>, D: Dim, A: IntoIterator<Item = T>>(
        &self,
        call: impl Fn() -> A,
    ) -> Outcome<f64> {
        let (time, theirs) = self.time(None, |kept| {
            *kept = None;
            *kept = Some(call());
        })?;
        agree(&Vec::from_iter(theirs.into_iter().flatten()), &self.ours::<T, D>()?).map(|()| time)
    }
}

pub fn agree<T: Copy + Into<f64>>(theirs: &[T], ours: &[T]) -> Outcome<()> {
    crate::check::same("a peer's length", theirs.len(), ours.len())?;
    let most = TOLERANCE * ours.iter().fold(0.0, |most: f64, &x| most.max(x.into().abs()));
    match theirs.iter().zip(ours).position(|(&a, &b)| {
        (a.into() - b.into()).abs().partial_cmp(&most).is_none_or(|o| o.is_gt())
    }) {
        Some(at) => Err(format!(
            "a peer has {} at {at}, and we have {}",
            theirs[at].into(),
            ours[at].into()
        )
        .into()),
        None => Ok(()),
    }
}
