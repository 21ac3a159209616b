//! Re-exports the macros of `accel-macros`, and documents them here, where their examples can use
//! `accel`.

/// Lets a closure use Rust's own control flow on [`Exp`](crate::Exp)s. See
/// [`#[function]`](macro@function) for what is translated and what is refused.
///
/// ```
/// use accel::*;
///
/// let m = iota(6).reshape([2, 3]);
/// let width = &m.extent(1);
/// let odd_sums = generate(
///     [2],
///     exp!(|[row]| {
///         let mut sum = 0;
///         for column in 0..width {
///             if m[[row, column]] % 2 == 1 {
///                 sum += m[[row, column]];
///             }
///         }
///         sum
///     }),
/// );
/// assert_eq!(run(odd_sums)?.to_vec()?, [1, 8]);
/// # Ok::<(), Error>(())
/// ```
///
/// It also takes any other expression, so long as nothing jumps out of it.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(3).map(|i| exp!(if i > 0 { 6 / i } else { -1 })))?.to_vec()?, [-1, 6, 3]);
/// # Ok::<(), Error>(())
/// ```
///
/// Conditional code cannot assign a variable from outside the macro.
///
/// ```compile_fail
/// # use accel::*;
/// iota(3).map(|mut i| {
///     exp!(if i > 0 { i = 6 / i });
///     i
/// });
/// ```
pub use accel_macros::exp;
/// Lets a function use Rust's own control flow on [`Exp`](crate::Exp)s. [`exp!`] does the same for a
/// closure.
///
/// ```
/// use accel::*;
///
/// /// The steps from `n` to 1, unless there are more than `limit`.
/// #[accel::function]
/// fn collatz(mut n: Exp<i64>, limit: u32) -> Exp<Option<u32>> {
///     for steps in 0..=limit {
///         if n == 1 {
///             return Some(steps);
///         }
///         n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
///     }
///     None
/// }
///
/// let steps = map(|n| collatz(n, 100), Vector::from(vec![1, 6, 27]));
/// assert_eq!(run(steps)?.to_vec()?, [Some(0), Some(8), None]);
/// # Ok::<(), Error>(())
/// ```
///
/// The body is rewritten to calls that trace it. It means what it means in Rust, and is evaluated
/// in the same order. Code that a branch or a jump skips does not run on the device, so it cannot
/// fail. Each piece of the source is traced once, unless its loop is unrolled. Compile errors, and
/// failures at run time, point at your own line. Branches and loops may nest 128 deep. Each arm of
/// a `match`, and each statement that may jump, adds one level for the code after it.
///
/// # What is translated
///
/// | Syntax | Notes |
/// |---|---|
/// | `if`, `&&`, `\|\|` | The value must be a scalar |
/// | `match`, `if let`, `while let`, `let`-`else`, `let` chains, `matches!` | See [Patterns](#patterns) |
/// | `loop`, `while` | A loop in the kernel |
/// | `for` over `a..b`, `a..=b` or `a..`, with any `rev` and `step_by` | A loop in the kernel, up to the very ends of the type. A `usize` or a `Size` as a bound counts in `i64`. A step of 0 is `DivideByZero` |
/// | `for` over anything else, or with `#[unroll]` | Unrolled while tracing. The items are values of the host, so they can index a `[Exp<T>; N]`. They must come to an end, even if the body has a `break` |
/// | `break`, `continue`, `return`, labelled blocks, `?` on an `Option` | With labels and values, also inside an expression |
/// | `let mut`, `mut` parameters | A scalar becomes an expression |
/// | `=`, `+=` and its kin, `&mut` | On variables, fields, indices that the host knows, elements of a `Local`, and `&mut` parameters, `self` included |
/// | `==`, `!=`, `<`, `<=`, `>`, `>=`, `as` | On primitives. With no expression among the operands, they are Rust's own |
/// | `xs[[i, j]]` | `xs.at((i, j))`, for an array or a stencil's window |
/// | `local[i]` | An element of a [`Local`](crate::Local), to read or to assign |
/// | `assert!`, `assert_eq!`, `assert_ne!`, their `debug_` forms, `panic!`, `unreachable!`, `todo!`, `unimplemented!` | The run fails with [`Assertion`](crate::ErrorKind::Assertion). The message can show expressions |
/// | `dbg!` | Prints a few values when the run ends |
/// | `Some(x)`, `None` | An `Exp<Option<T>>` |
/// | Closures | Rewritten in the same way |
///
/// A literal becomes an expression wherever an expression is needed: as an operand beside another
/// expression, as the value of a branch, and as an argument, a field or a result whose type is
/// declared. A float literal also serves for a generic `T: Float`. A float literal that becomes an
/// expression does not default to `f64`, so add a suffix if nothing else gives it a type. Convert
/// any other constant with [`lift`](crate::lift).
///
/// # Patterns
///
/// Literals, ranges, constants, tuples, arrays, structs and variants nest freely, with `|`, `@` and
/// guards. A type `Name` that derives `Elt` is matched by the name of its expression type,
/// `NameExp`. rustc checks that a `match` is exhaustive. That check needs `Name` in scope if no arm
/// catches everything and some arms look into fields.
///
/// ```
/// use accel::*;
///
/// #[derive(Clone, Copy, Elt)]
/// enum Shape {
///     Square(i32),
///     Rect { w: i32, h: i32 },
///     Dot,
/// }
///
/// #[accel::function]
/// fn aspect(shape: Exp<Shape>) -> Exp<Option<i32>> {
///     match shape {
///         ShapeExp::Square(1..) => Some(1),
///         ShapeExp::Rect { w, h } if h != 0 => Some(w / h),
///         _ => None,
///     }
/// }
///
/// let shapes = vec![Shape::Square(2), Shape::Rect { w: 6, h: 2 }, Shape::Rect { w: 1, h: 0 }];
/// assert_eq!(run(map(aspect, Vector::from(shapes)))?.to_vec()?, [Some(1), Some(3), None]);
/// # Ok::<(), Error>(())
/// ```
///
/// # The host
///
/// Whatever involves no expression runs on the host, once, while tracing. That includes both sides of
/// a branch that the device decides, so a panic in a function or a write to a `Cell` there happens in
/// any case.
///
/// `host!(..)`, which needs no import, leaves its contents untranslated. Used as the condition of
/// an `if` or a `while`, or as the value of a `match` or an `if let`, it makes that construct
/// ordinary Rust, which runs while tracing and works on any type. `let mut k = host!(0)` keeps `k`
/// on the host.
///
/// ```
/// use accel::*;
///
/// #[accel::function]
/// fn horner(x: Exp<f32>, coefficients: &[f32]) -> Exp<f32> {
///     host!(assert!(coefficients.len() < 100));
///     match host!(coefficients) {
///         [] => 0.0,
///         [first, rest @ ..] => horner(x, rest) * x + *first,
///     }
/// }
///
/// assert_eq!(run(unit(2.0).map(|x| horner(x, &[1.0, 0.0, 3.0])))?.item()?, 13.0);
/// # Ok::<(), Error>(())
/// ```
///
/// # What is refused
///
/// These are compile errors. *Conditional code* is a branch, a loop that is not unrolled, and
/// whatever follows a statement that may jump.
///
/// | Refused | Instead |
/// |---|---|
/// | Macros other than those above, `host!` and `exp!`, such as `println!` and `vec!` | Wrap them in `host!` |
/// | In conditional code, changing anything but a scalar that is declared, with a value, inside the macro | `let mut x = x;` |
/// | In conditional code, moving a value from outside it that is not `Copy`, such as a `Size` | Borrow it |
/// | `==` and `<` on tuples, arrays, structs or enums of expressions | Compare fields, or use `matches!` |
/// | Assigning to `xs[[i]]`; an `Exp` as the index of a `[T; N]`; `as usize` on an `Exp` | `permute`, `#[unroll]`, [`Local`](crate::Local) |
/// | `ref` and `&` in a pattern that is matched on the device; more than 100 arms | Match the value; nest two `match`es |
/// | A guard on alternatives that bind variables and are not different variants | Give each its own arm |
/// | A jump out of `while host!(..)`, or inside the index of a `[T; N]` | `for`; compute the index first |
/// | `#[cfg]`, `async`, `const fn` | `if host!(cfg!(..))` |
///
/// ```compile_fail,E0004
/// # use accel::*;
/// #[accel::function]
/// fn digit(x: Exp<u8>) -> Exp<bool> {
///     match x {
///         0..=9 => true,
///         11.. => false,
///     }
/// }
/// ```
///
/// ```compile_fail
/// # use accel::*;
/// #[accel::function]
/// fn half(x: Exp<i32>) -> Exp<i32> {
///     // This would print while tracing, whatever `x` is.
///     if x % 2 == 1 {
///         println!("odd");
///     }
///     x / 2
/// }
/// ```
pub use accel_macros::function;
pub use accel_macros::{Arrays, Elt};
