//! Builds the programs of the suite `gradients` in `f64`, in which tests compare them with JAX's.

type Real = f64;

#[allow(clippy::duplicate_mod, dead_code, reason = "`Real` differs, and nothing here is timed")]
#[path = "gradients.rs"]
pub mod gradients;
