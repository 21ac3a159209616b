//! Stores a column in host memory, as [`Items`] of its own element type.
//!
//! Typed vectors let an array take over a user's `Vec`, and give it back, without a copy. The
//! functions that allocate whole columns report a lack of memory as an error instead of aborting.

use accel_ir::error::{Error, ErrorKind, Result, error};
use accel_ir::eval::Bits;
use accel_ir::{Type, text};
#[cfg(feature = "half")]
use half::{bf16, f16};
#[cfg(feature = "complex")]
use num_complex::{Complex32, Complex64};

use super::Items;
use super::pages::expect_writes;

/// A Rust type that can be the element of a column. The trait's items are visible through public
/// bounds, so their names start with `__` to avoid clashing with users' names.
pub trait Primitive: bytemuck::NoUninit + Send + Sync {
    /// The IR type of the element.
    #[doc(hidden)]
    const __TYPE: Type;
    /// The value as [bits](Type).
    #[doc(hidden)]
    fn __to_bits(self) -> Bits;
    /// The value with these bits.
    #[doc(hidden)]
    fn __from_bits(bits: Bits) -> Self;
    /// Wraps items as a column, without copying them.
    #[doc(hidden)]
    fn __wrap(items: impl Into<Items<Self>>) -> Host;
    /// The items of a column of this type.
    #[doc(hidden)]
    fn __items(host: &Host) -> &[Self];
    /// Some items, as a part of a column.
    #[doc(hidden)]
    fn __span(items: &mut [Self]) -> Span<'_>;
    /// The items of a part of a column of this type.
    #[doc(hidden)]
    fn __items_mut<'a>(span: &'a mut Span<'_>) -> &'a mut [Self];
    /// The allocation of a column of this type, which must not be lent.
    #[doc(hidden)]
    fn __unwrap(host: Host) -> Vec<Self>;
}

/// The error for `count` items of `size` bytes that the host cannot provide.
fn exhausted(count: usize, size: usize) -> Error {
    let bytes = text::bytes(count as u128 * size as u128);
    error(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} on the host"))
}

/// An empty vector with room for `len` items, or an error.
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| exhausted(len, size_of::<T>()))?;
    expect_writes(items.spare_capacity_mut());
    Ok(items)
}

/// A vector of `len` zeros, or an error.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let mut items = bytemuck::try_zeroed_vec(len).map_err(|()| exhausted(len, size_of::<T>()))?;
    expect_writes(&mut items);
    Ok(items)
}

macro_rules! columns {
    ($($(#[$only:meta])? $Variant:ident $T:ident, $to_bits:expr, $from_bits:expr;)*) => {
        /// The elements of one column.
        #[derive(Debug, Clone)]
        pub enum Host {
            $($(#[$only])? #[doc = concat!("Of `", stringify!($T), "`.")] $Variant(Items<$T>),)*
        }

        /// A part of a column, which one thread may write while others write the rest.
        #[derive(Debug)]
        pub enum Span<'a> {
            $($(#[$only])? #[doc = concat!("Of `", stringify!($T), "`.")] $Variant(&'a mut [$T]),)*
        }

        impl<'a> Span<'a> {
            /// Splits off the first `len` elements, which must exist.
            pub fn take(&mut self, len: usize) -> Span<'a> {
                match self {
                    $($(#[$only])? Span::$Variant(items) => {
                        Span::$Variant(items.split_off_mut(..len).expect("the span is long enough"))
                    })*
                }
            }
        }

        $($(#[$only])? impl Primitive for $T {
            const __TYPE: Type = Type::$Variant;

            #[inline]
            fn __to_bits(self) -> Bits {
                $to_bits(self).into()
            }
            #[inline]
            fn __from_bits(bits: Bits) -> Self {
                $from_bits(bits)
            }
            fn __wrap(items: impl Into<Items<Self>>) -> Host {
                Host::$Variant(items.into())
            }
            #[inline]
            fn __items(host: &Host) -> &[Self] {
                match host {
                    Host::$Variant(items) => items,
                    _ => unreachable!("a typed array has columns of its own types"),
                }
            }
            fn __span(items: &mut [Self]) -> Span<'_> {
                Span::$Variant(items)
            }
            #[inline]
            fn __items_mut<'a>(span: &'a mut Span<'_>) -> &'a mut [Self] {
                match span {
                    Span::$Variant(items) => items,
                    _ => unreachable!("a typed array has columns of its own types"),
                }
            }
            fn __unwrap(host: Host) -> Vec<Self> {
                match host {
                    Host::$Variant(mut items) => std::mem::take(items.owned()),
                    _ => unreachable!("a typed array has columns of its own types"),
                }
            }
        })*

        impl Host {
            /// A column of `len` zeros.
            pub fn zeroed(ty: Type, len: usize) -> Result<Host> {
                Ok(match ty {
                    $($(#[$only])? Type::$Variant => Host::$Variant(zeroed(len)?.into()),)*
                    _ => unreachable!("no column has this type"),
                })
            }

            /// An empty column with room for `len` elements.
            pub fn with_capacity(ty: Type, len: usize) -> Host {
                match ty {
                    $($(#[$only])? Type::$Variant => Host::$Variant(Vec::with_capacity(len).into()),)*
                    _ => unreachable!("no column has this type"),
                }
            }

            /// The type of the elements.
            pub fn ty(&self) -> Type {
                match self {
                    $($(#[$only])? Host::$Variant(_) => Type::$Variant,)*
                }
            }

            /// Whether the elements are the user's, so that they must not be changed or taken.
            pub fn is_lent(&self) -> bool {
                match self {
                    $($(#[$only])? Host::$Variant(items) => matches!(items, Items::Lent(..)),)*
                }
            }

            /// The elements as they lie in memory.
            pub fn bytes(&self) -> &[u8] {
                match self {
                    $($(#[$only])? Host::$Variant(items) => bytemuck::cast_slice(items),)*
                }
            }

            /// The address of the elements, for loaded code to write.
            pub fn as_mut_ptr(&mut self) -> *mut u8 {
                match self {
                    $($(#[$only])? Host::$Variant(items) => items.owned().as_mut_ptr().cast(),)*
                }
            }

            /// Changes the length without touching the memory.
            ///
            /// # Safety
            /// The column has had at least this length, and only this function has shortened it
            /// since.
            #[allow(unsafe_code)]
            pub(super) unsafe fn set_len(&mut self, len: usize) {
                match self {
                    // SAFETY: those elements were initialised, and none needs dropping.
                    $($(#[$only])? Host::$Variant(items) => unsafe { items.owned().set_len(len) },)*
                }
            }

            /// Keeps the first `len` elements, and frees the rest.
            fn shorten(&mut self, len: usize) {
                match self {
                    $($(#[$only])? Host::$Variant(items) => {
                        items.owned().truncate(len);
                        items.owned().shrink_to_fit();
                    })*
                }
            }

            /// All the elements, to be written.
            pub fn span(&mut self) -> Span<'_> {
                match self {
                    $($(#[$only])? Host::$Variant(items) => Span::$Variant(items.owned()),)*
                }
            }

            /// The bits of an element, if there is one at `position`.
            #[inline]
            pub fn get(&self, position: usize) -> Option<Bits> {
                match self {
                    $($(#[$only])? Host::$Variant(items) => {
                        items.get(position).map(|item| item.__to_bits())
                    })*
                }
            }

            /// Replaces the element at `position`, which must exist.
            #[inline]
            pub fn set(&mut self, position: usize, bits: Bits) {
                match self {
                    $($(#[$only])? Host::$Variant(items) => {
                        items.owned()[position] = $T::__from_bits(bits);
                    })*
                }
            }

            /// A copy of the first `len` elements, which must exist.
            pub fn prefix(&self, len: usize) -> Result<Host> {
                Ok(match self {
                    $($(#[$only])? Host::$Variant(items) => {
                        let mut copy = try_with_capacity(len)?;
                        copy.extend_from_slice(&items[..len]);
                        Host::$Variant(copy.into())
                    })*
                })
            }

            /// Appends an element.
            #[inline]
            pub fn push(&mut self, bits: Bits) {
                match self {
                    $($(#[$only])? Host::$Variant(items) => items.owned().push($T::__from_bits(bits)),)*
                }
            }
        }
    };
}

columns! {
    Bool bool, u64::from, |bits| bits != 0;
    I8 i8, |x| x as u64, |bits| bits as i8;
    I16 i16, |x| x as u64, |bits| bits as i16;
    I32 i32, |x| x as u64, |bits| bits as i32;
    I64 i64, |x| x as u64, |bits| bits as i64;
    U8 u8, u64::from, |bits| bits as u8;
    U16 u16, u64::from, |bits| bits as u16;
    U32 u32, u64::from, |bits| bits as u32;
    U64 u64, u64::from, |bits| bits as u64;
    F32 f32, f32::to_bits, |bits| f32::from_bits(bits as u32);
    F64 f64, f64::to_bits, |bits| f64::from_bits(bits as u64);
    #[cfg(feature = "half")]
    F16 f16, f16::to_bits, |bits| f16::from_bits(bits as u16);
    #[cfg(feature = "half")]
    BF16 bf16, bf16::to_bits, |bits| bf16::from_bits(bits as u16);
    #[cfg(feature = "complex")]
    C32 Complex32, bytemuck::cast::<_, u64>, |bits| bytemuck::cast(bits as u64);
    #[cfg(feature = "complex")]
    C64 Complex64, bytemuck::cast::<_, u128>, bytemuck::cast;
}

/// A column whose bytes are still being written. They start as zeros.
#[derive(Debug)]
pub struct HostBuilder {
    ty: Type,
    /// Not every byte is a valid `bool`, so a column of `bool` is stored as `u8` until it is
    /// finished.
    host: Host,
}

impl HostBuilder {
    /// Allocates `len` elements. Pages are touched only when they are written.
    pub fn new(ty: Type, len: usize) -> Result<HostBuilder> {
        Ok(HostBuilder {
            ty,
            host: Host::zeroed(if ty == Type::Bool { Type::U8 } else { ty }, len)?,
        })
    }

    /// The elements as they lie in memory.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.host.bytes_mut()
    }

    /// Returns the first `len` elements as a finished column.
    pub fn finish(mut self, len: usize) -> Host {
        self.host.shorten(len);
        match self.host {
            Host::U8(Items::Owned(items)) if self.ty == Type::Bool => {
                bool::__wrap(Vec::from_iter(items.into_iter().map(|byte| byte != 0)))
            }
            host => host,
        }
    }
}

impl Host {
    /// A column of `len` elements whose memory `write` fills.
    pub fn written(
        ty: Type,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Host> {
        let mut builder = HostBuilder::new(ty, len)?;
        write(builder.bytes())?;
        Ok(builder.finish(len))
    }

    /// A column that reads whole elements where they lie. It is a copy if they are misaligned, or are
    /// `bool`s, of which any byte but 0 is true.
    pub fn in_bytes(ty: Type, owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Host> {
        let owner: super::items::Bytes = std::sync::Arc::new(owner);
        let lent = match ty {
            Type::I8 => Items::in_bytes(&owner).map(Host::I8),
            Type::I16 => Items::in_bytes(&owner).map(Host::I16),
            Type::I32 => Items::in_bytes(&owner).map(Host::I32),
            Type::I64 => Items::in_bytes(&owner).map(Host::I64),
            Type::U8 => Items::in_bytes(&owner).map(Host::U8),
            Type::U16 => Items::in_bytes(&owner).map(Host::U16),
            Type::U32 => Items::in_bytes(&owner).map(Host::U32),
            Type::U64 => Items::in_bytes(&owner).map(Host::U64),
            Type::F32 => Items::in_bytes(&owner).map(Host::F32),
            Type::F64 => Items::in_bytes(&owner).map(Host::F64),
            #[cfg(feature = "half")]
            Type::F16 => Items::in_bytes(&owner).map(Host::F16),
            #[cfg(feature = "half")]
            Type::BF16 => Items::in_bytes(&owner).map(Host::BF16),
            #[cfg(feature = "complex")]
            Type::C32 => Items::in_bytes(&owner).map(Host::C32),
            #[cfg(feature = "complex")]
            Type::C64 => Items::in_bytes(&owner).map(Host::C64),
            _ => None,
        };
        let bytes = (*owner).as_ref();
        let copy = |into: &mut [u8]| {
            into.copy_from_slice(bytes);
            Ok(())
        };
        lent.map_or_else(|| Host::written(ty, bytes.len() / ty.bytes(), copy), Ok)
    }

    /// The elements as they lie in memory. They must not be of `bool`.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.span().into_bytes().expect("a builder holds `bool`s as `u8`")
    }
}

impl<'a> Span<'a> {
    /// The elements as they lie in memory, unless they are `bool`s.
    pub(super) fn into_bytes(self) -> Option<&'a mut [u8]> {
        use bytemuck::cast_slice_mut as bytes;
        Some(match self {
            Span::I8(items) => bytes(items),
            Span::I16(items) => bytes(items),
            Span::I32(items) => bytes(items),
            Span::I64(items) => bytes(items),
            Span::U8(items) => items,
            Span::U16(items) => bytes(items),
            Span::U32(items) => bytes(items),
            Span::U64(items) => bytes(items),
            Span::F32(items) => bytes(items),
            Span::F64(items) => bytes(items),
            #[cfg(feature = "half")]
            Span::F16(items) => bytes(items),
            #[cfg(feature = "half")]
            Span::BF16(items) => bytes(items),
            #[cfg(feature = "complex")]
            Span::C32(items) => bytes(items),
            #[cfg(feature = "complex")]
            Span::C64(items) => bytes(items),
            Span::Bool(_) => return None,
        })
    }
}
