//! Interoperation with other CUDA code: shares a context and device memory, and orders work between
//! streams.

use std::any::Any;
use std::sync::Arc;

use accel_codegen::tile::VECTOR_BYTES;
use accel_ir::Type;
use accel_ir::error::{ErrorKind, Result, error};
use accel_runtime::array::Column;
use accel_runtime::exec::Device;

use super::context::Event;
use super::{Allocation, Gpu, transfer};
use crate::driver::{Address, Handle};

/// Keeps a context or an allocation of the user's alive.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// A context that other code made, and will destroy.
#[derive(Debug, Clone)]
pub struct Adopted {
    /// The context.
    pub handle: Handle,
    /// Keeps the context alive.
    pub owner: Owner,
}

impl PartialEq for Adopted {
    fn eq(&self, other: &Adopted) -> bool {
        self.handle == other.handle
    }
}

impl Allocation {
    /// The device address of the first byte.
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Gpu {
    /// Its context.
    pub fn context_handle(&self) -> Handle {
        self.context.handle
    }

    /// The stream of all its kernels.
    pub fn stream_handle(&self) -> Handle {
        self.context.stream
    }

    /// Makes the later work of `later` wait for what is now on `earlier`.
    pub fn order(&self, earlier: Handle, later: Handle) -> Result<()> {
        self.context.within(|driver| {
            driver.follow_event(later, Event::on(&self.context, earlier, false)?.handle)
        })
    }

    /// The device memory of a non-empty column. It is not evicted while the result is held.
    pub fn lend(&self, column: &Column) -> Result<Arc<Allocation>> {
        let buffer = self.to_device(column)?;
        // Other code gets a copy of a result slot, since we could not tell when the slot is free
        // again.
        if buffer.is_on_host {
            transfer::copy(&buffer, column.bytes()).map(Arc::new)
        } else {
            Ok(buffer)
        }
    }

    /// Wraps memory that other code owns as a column of `len` elements. `len` must not be zero.
    pub fn wrap(&self, address: Address, ty: Type, len: usize, owner: Owner) -> Result<Column> {
        let bytes = len * ty.bytes();
        let is_known = |address: Option<Address>| match address {
            Some(address) => self.context.within(|driver| driver.is_reachable(address)),
            None => Ok(false),
        };
        if !is_known(Some(address))? || !is_known(address.checked_add(bytes as u64 - 1))? {
            let what = format!("the {bytes} bytes at {address:#x} are not memory of the device");
            return Err(error(ErrorKind::Device, what));
        }
        let mut buffer = Allocation::foreign(&self.context, address, bytes, owner);
        // Kernels load aligned vectors, so misaligned memory is copied.
        if !address.is_multiple_of(VECTOR_BYTES as u64) {
            buffer = self.context.within(|_| transfer::copy(&buffer, bytes))?;
        }
        Ok(Column::on_device(ty, len, Arc::new(buffer)))
    }
}
