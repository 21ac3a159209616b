//! Shares arrays with other frameworks as DLPack tensors, on the host and on a GPU.
//!
//! A tensor is a pointer, a layout and a deleter. An import keeps the tensor as the owner of the array's
//! memory, and an export keeps the column until the consumer calls the deleter.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use accel_core::lang::{from_raw, raw};
use accel_cuda::runtime::Allocation;
use accel_ir::error::{Site, internal};
use accel_ir::{Type, element_count};
use accel_runtime::array::{Column, Host, RawArray};
use accel_runtime::exec::Device;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, versioned};

use super::sealed::Sealed;
use crate::{Array, Cuda, Dim, ErrorKind, Prim, Result, Vector, iota, use_};

/// Conversions between an [`Array`] and a DLPack tensor in the host's memory. This trait is sealed. For
/// tensors on a GPU, see [`Cuda::import_dlpack`].
///
/// ```
/// use accel::*;
///
/// let tensor = run(iota(6).reshape([2, 3]))?.into_dlpack()?;
/// // SAFETY: nothing else has the tensor, so nothing changes it.
/// let m = unsafe { Matrix::<i64>::from_dlpack(tensor)? };
/// assert_eq!(m.get([1, 0])?, 3);
/// # Ok::<(), Error>(())
/// ```
pub trait Dlpack: Sealed + Sized {
    /// An array that reads a tensor of either DLPack version where it lies, and never writes it. A tensor
    /// that is not in row-major order, is misaligned or holds `bool`s is copied once.
    ///
    /// # Safety
    /// Nothing may change the tensor's memory until accel has called its deleter.
    ///
    /// # Errors
    /// `ElementType` or `Shape` if it has another type or rank, `Device` if it is not on the host, and
    /// `Format` if its description is invalid.
    #[track_caller]
    unsafe fn from_dlpack<M: ManagedTensorBase + 'static>(tensor: Managed<M>) -> Result<Self>;

    /// A tensor that shares the array's memory on the host. If anything else holds the array, the tensor
    /// is marked as read-only, and its consumer must not write it.
    ///
    /// # Errors
    /// Those of reading the array.
    fn into_dlpack(self) -> Result<versioned::Dlpack>;
}

fn dtype(ty: Type) -> DLDataType {
    let code = match ty {
        Type::Bool => DLDataTypeCode::BOOL,
        Type::BF16 => DLDataTypeCode::BFLOAT,
        _ if ty.is_complex() => DLDataTypeCode::COMPLEX,
        _ if ty.is_float() => DLDataTypeCode::FLOAT,
        _ if ty.is_signed() => DLDataTypeCode::INT,
        _ => DLDataTypeCode::UINT,
    };
    DLDataType::scalar(code, 8 * ty.bytes() as u8)
}

/// A type as NumPy and PyTorch name it.
fn name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    let kinds = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
    let lanes = if lanes == 1 { String::new() } else { format!("x{lanes}") };
    format!("{}{bits}{lanes}", kinds.get(usize::from(code.0)).unwrap_or(&"a float of width "))
}

/// Whether the strides of a tensor with elements are those of row-major order. An axis of extent 1 may
/// have any stride.
fn is_row_major(shape: &[i64], strides: &[i64]) -> bool {
    let step = |inner, (&extent, &stride): (&i64, &i64)| {
        (extent == 1 || stride == inner).then_some(inner * extent)
    };
    shape.iter().zip(strides).rev().try_fold(1, step).is_some()
}

/// Where the elements of a tensor are.
struct Layout {
    device: DLDevice,
    shape: Vec<usize>,
    /// The steps along each axis, in elements, unless they are those of row-major order.
    strides: Option<Vec<i64>>,
    /// The address of the lowest element.
    address: u64,
    /// How many elements lie from there to the highest one, and how many of those before element 0.
    span: usize,
    first: i64,
}

impl Layout {
    fn of<M: ManagedTensorBase>(
        site: Site,
        tensor: &Managed<M>,
        ty: Type,
        rank: usize,
    ) -> Result<Layout> {
        let invalid =
            |why: &str| site.advise(ErrorKind::Format, "the DLPack tensor is invalid", why);
        let own = tensor.validate().map_err(|why| invalid(&why.to_string()))?;
        if own.dtype() != dtype(ty) {
            let what = format!("the tensor holds {}, not {ty},", name(own.dtype()));
            return Err(site.blame(ErrorKind::ElementType, what));
        }
        if own.ndim() != rank {
            let what = format!("the tensor has shape {:?}, not rank {rank},", own.shape());
            return Err(site.blame(ErrorKind::Shape, what));
        }
        let len = element_count(own.shape()).ok_or_else(|| invalid("its shape is too large"))?;
        let strides =
            own.strides().filter(|strides| len > 0 && !is_row_major(own.shape(), strides));
        let reaches = strides.into_iter().flatten().zip(own.shape());
        let reaches = reaches.map(|(&stride, &extent)| i128::from(stride) * i128::from(extent - 1));
        let below = reaches.clone().fold(0, |sum: i128, reach| sum.saturating_sub(reach.min(0)));
        let whole = if strides.is_some() { 1 } else { len.into() };
        let span = reaches.fold(whole, |sum: i128, reach| sum.saturating_add(reach.abs()));
        let (data, size) = (own.data_ptr().expose_provenance() as i128, ty.bytes() as i128);
        let address = (span.saturating_mul(size) <= isize::MAX as i128)
            .then(|| data + i128::from(own.byte_offset()) - below * size)
            .filter(|&address| {
                len == 0 || data != 0 && address > 0 && address + span * size <= usize::MAX as i128
            })
            .ok_or_else(|| invalid("its pointer and its strides reach no memory"))?;
        Ok(Layout {
            device: own.device(),
            shape: own.shape().iter().map(|&extent| extent as usize).collect(),
            strides: strides.map(<[i64]>::to_vec),
            address: address as u64,
            span: span as usize,
            first: below as i64,
        })
    }

    fn is_on_host(&self) -> bool {
        [DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&self.device.device_type)
    }

    fn wrong_device(&self, site: Site, hint: &str) -> crate::Error {
        let DLDevice { device_type, device_id } = self.device;
        let what = match device_type {
            DLDeviceType::CUDA => format!("the tensor is on GPU {device_id}"),
            other => format!("the tensor is on a device of DLPack type {}", other.0),
        };
        site.advise(ErrorKind::Device, what, hint)
    }

    fn array<T, D>(&self, column: Column) -> Array<T, D> {
        from_raw(RawArray { shape: self.shape[..].into(), columns: [column].into_iter().collect() })
    }

    /// The array, from a tensor on the host that has this layout.
    fn on_host<T: Prim, D, M: ManagedTensorBase + 'static>(
        &self,
        tensor: Managed<M>,
    ) -> Result<Array<T, D>> {
        let (ty, size) = (T::__TYPE, T::__TYPE.bytes());
        let memory =
            HostMemory { address: self.address as usize, len: self.span * size, _tensor: tensor };
        let Some(strides) = &self.strides else {
            return Ok(self.array(Host::in_bytes(ty, memory)?.into()));
        };
        let host = Host::written(ty, self.shape.iter().product(), |out| {
            gather(out, memory.as_ref(), size, self.first, (&self.shape, strides));
            Ok(())
        });
        Ok(self.array(host?.into()))
    }
}

/// Copies the elements of a slice in row-major order. Its element 0 is element `first` of `from`.
fn gather(
    out: &mut [u8],
    from: &[u8],
    size: usize,
    first: i64,
    (shape, strides): (&[usize], &[i64]),
) {
    let Some((&extent, inner)) = shape.split_first() else {
        return out.copy_from_slice(&from[first as usize * size..][..size]);
    };
    let bytes = out.len() / extent;
    for (at, part) in (0..).zip(out.chunks_exact_mut(bytes)) {
        gather(part, from, size, first + at * strides[0], (inner, &strides[1..]));
    }
}

struct HostMemory<M: ManagedTensorBase> {
    address: usize,
    len: usize,
    _tensor: Managed<M>,
}

impl<M: ManagedTensorBase> AsRef<[u8]> for HostMemory<M> {
    fn as_ref(&self) -> &[u8] {
        match self.len {
            0 => &[],
            // SAFETY: the tensor keeps these bytes alive, and the importer promised that they stay as
            // they are.
            len => unsafe {
                std::slice::from_raw_parts(with_exposed_provenance_mut(self.address), len)
            },
        }
    }
}

/// The shape and the column of an array, which is gone afterwards.
fn parts<T, D>(array: Array<T, D>) -> (Vec<usize>, Column) {
    (raw(&array).shape.to_vec(), raw(&array).columns[0].clone())
}

/// A tensor in row-major order, whose memory `owner` keeps alive.
fn tensor(
    (shape, ty): (&[usize], Type),
    (device, data): (DLDevice, *mut c_void),
    is_writable: bool,
    owner: impl Send + 'static,
) -> Result<versioned::Dlpack> {
    let mut tensor =
        dlpark::metadata::Dynamic::compact(shape).initialize(Box::new(owner)).map_err(internal)?;
    let data = if shape.contains(&0) { std::ptr::null_mut() } else { data };
    let flags = if is_writable { DlpackFlags::empty() } else { DlpackFlags::READ_ONLY };
    tensor
        .set_data(data)
        .set_dtype(dtype(ty))
        .set_device(device)
        .set_flags(flags)
        .map_err(internal)?;
    // SAFETY: `data` has the elements of this shape and type, for as long as `owner` lives.
    Ok(unsafe { tensor.finish() })
}

impl<T: Prim, D: Dim> Dlpack for Array<T, D> {
    unsafe fn from_dlpack<M: ManagedTensorBase + 'static>(tensor: Managed<M>) -> Result<Self> {
        let site = Site::here("from_dlpack");
        match Layout::of(site, &tensor, T::__TYPE, D::RANK)? {
            layout if layout.is_on_host() => layout.on_host(tensor),
            layout => {
                Err(layout.wrong_device(site, "`Cuda::import_dlpack` takes a tensor on a GPU"))
            }
        }
    }

    fn into_dlpack(self) -> Result<versioned::Dlpack> {
        let (shape, column) = parts(self);
        column.host()?;
        let layout = (&shape[..], T::__TYPE);
        match column.into_host() {
            Ok(mut host) => tensor(layout, (DLDevice::CPU, host.as_mut_ptr().cast()), true, host),
            Err(shared) => {
                let data = shared.host()?.bytes().as_ptr().cast_mut().cast();
                tensor(layout, (DLDevice::CPU, data), false, shared)
            }
        }
    }
}

/// Device memory that a consumer uses in its own stream.
struct Exported {
    gpu: Cuda,
    stream: usize,
    _memory: Option<Arc<Allocation>>,
}

impl Drop for Exported {
    fn drop(&mut self) {
        // The consumer's work may still be queued, and accel would reuse the memory in its own stream.
        // This fails only with the device, which then runs nothing more.
        // SAFETY: the exporter promised that the stream outlives the tensor.
        let _ = unsafe { self.gpu.wait_for_stream(with_exposed_provenance_mut(self.stream)) };
    }
}

impl Cuda {
    /// An array that reads a DLPack tensor on this GPU where it lies, and never writes it. A tensor that is
    /// not in row-major order, or not aligned to 16 bytes, is copied once on the GPU. One on the host is
    /// taken as [`from_dlpack`](Dlpack::from_dlpack) takes it.
    ///
    /// accel's later work waits for what is now on `stream`, where the producer writes the tensor. The
    /// host does not wait. If you gave [`raw_stream`](Self::raw_stream) to the producer, as Python's
    /// `__dlpack__` asks, pass that.
    ///
    /// # Safety
    /// `stream` is a live stream of this context, or null for its default one. Nothing may change the
    /// tensor's memory until accel has called its deleter, and each `bool` must be 0 or 1.
    ///
    /// # Errors
    /// As for `from_dlpack`, with `Device` for a tensor on another GPU.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let stream = std::ptr::null_mut();
    /// // SAFETY: null is the default stream, and nothing writes the tensor.
    /// let xs: Vector<i64> = unsafe {
    ///     gpu.import_dlpack(gpu.export_dlpack(gpu.run(iota(3))?, stream)?, stream)?
    /// };
    /// assert_eq!(xs.to_vec()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub unsafe fn import_dlpack<T: Prim, D: Dim>(
        &self,
        tensor: Managed<impl ManagedTensorBase + 'static>,
        stream: *mut c_void,
    ) -> Result<Array<T, D>> {
        let site = Site::here("import_dlpack");
        let layout = Layout::of(site, &tensor, T::__TYPE, D::RANK)?;
        if layout.device.device_type == DLDeviceType::CUDAHOST {
            // SAFETY: the caller vouches for the stream, where a copy may still be filling this memory.
            unsafe { self.wait_for_stream(stream) }.and_then(|()| self.synchronize())?;
        }
        if layout.is_on_host() {
            return layout.on_host(tensor);
        }
        if layout.device != self.dlpack_device()
            && layout.device.device_type != DLDeviceType::CUDAMANAGED
        {
            return Err(layout.wrong_device(site, &format!("this is GPU {}", self.ordinal())));
        }
        // SAFETY: the caller vouches for the stream and the memory, which the tensor keeps alive.
        let mut flat: Vector<T> = unsafe {
            self.wait_for_stream(stream)?;
            self.wrap([layout.span], layout.address, tensor)?
        };
        if let Some(strides) = &layout.strides {
            let spanned = use_(flat);
            flat = self.run(iota(layout.shape.iter().product::<usize>()).map(|mut rest| {
                let mut at = crate::lift(layout.first);
                for (&extent, &stride) in layout.shape.iter().zip(strides).rev() {
                    (at, rest) = (at + rest % extent as i64 * stride, rest / extent as i64);
                }
                spanned.at([at])
            }))?;
        }
        Ok(layout.array(parts(flat).1))
    }

    /// A DLPack tensor that shares an array's memory on this GPU, after uploading it if need be. If anything
    /// else holds the array, the tensor is marked as read-only, and its consumer must not write it.
    ///
    /// Later work on `stream`, where the consumer will use the tensor, waits for accel's. When the tensor
    /// is deleted, accel waits for that stream in turn before it reuses the memory. The host waits for
    /// neither.
    ///
    /// # Safety
    /// `stream` is a stream of this context that outlives the tensor, or null for the default one. It is
    /// not the per-thread default stream, since any thread may delete the tensor.
    ///
    /// # Errors
    /// `OutOfMemory` if no room can be made for the array.
    #[track_caller]
    pub unsafe fn export_dlpack<T: Prim, D>(
        &self,
        array: Array<T, D>,
        stream: *mut c_void,
    ) -> Result<versioned::Dlpack> {
        drop(self.borrow(&array)?);
        let (shape, mut column) = parts(array);
        let (memory, is_writable) = match self.gpu().take(&mut column) {
            _ if column.bytes() == 0 => (None, true),
            Some(own) => (Some(own), true),
            None => (Some(self.gpu().lend(&column)?), false),
        };
        // SAFETY: the caller vouches for the stream.
        unsafe { self.make_stream_wait(stream)? };
        let data =
            with_exposed_provenance_mut(memory.as_ref().map_or(0, |own| own.address() as usize));
        let owner =
            Exported { gpu: self.clone(), stream: stream.expose_provenance(), _memory: memory };
        tensor((&shape, T::__TYPE), (self.dlpack_device(), data), is_writable, owner)
    }

    fn dlpack_device(&self) -> DLDevice {
        DLDevice::cuda(self.ordinal() as i32)
    }
}
