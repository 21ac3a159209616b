//! Exchanges arrays with Apache Arrow, `.safetensors` files and DLPack. Each reads primitives where they
//! lie, and leaves parsing to the format's own crate.

#[cfg(feature = "arrow")]
pub mod arrow;
#[cfg(feature = "dlpack")]
#[allow(unsafe_code)]
pub mod dlpack;
#[cfg(feature = "safetensors")]
pub mod safetensors;

#[cfg(any(feature = "arrow", feature = "dlpack"))]
mod sealed {
    pub trait Sealed {}

    impl<T, D> Sealed for crate::Array<T, D> {}
}
