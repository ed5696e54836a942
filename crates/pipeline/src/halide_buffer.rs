//! `halide_buffer_t`, by which compiled code takes its buffers. `standalone/header.h.in` says the
//! same to C programs.

use std::mem::offset_of;

/// A `halide_buffer_t` for a machine whose pointers are as wide as `Address`.
#[derive(Default)]
#[repr(C)]
pub struct HalideBuffer<Address> {
    pub device: u64,
    pub device_interface: Address,
    /// The element at the min of each dimension.
    pub host: Address,
    pub flags: u64,
    pub ty: u32,
    pub dimensions: i32,
    /// An array of [`Dim`](crate::Dim).
    pub dims: Address,
    pub padding: Address,
}

/// Where the fields of a [`HalideBuffer`] lie.
#[derive(Clone, Copy)]
pub struct BufferLayout {
    pub host: i64,
    pub flags: i64,
    pub ty: i64,
    pub dimensions: i64,
    pub dims: i64,
    pub size: usize,
}

impl BufferLayout {
    pub const fn of(address_bits: u32) -> BufferLayout {
        if address_bits == 32 { BufferLayout::with::<u32>() } else { BufferLayout::with::<u64>() }
    }

    const fn with<Address>() -> BufferLayout {
        BufferLayout {
            host: offset_of!(HalideBuffer<Address>, host) as i64,
            flags: offset_of!(HalideBuffer<Address>, flags) as i64,
            ty: offset_of!(HalideBuffer<Address>, ty) as i64,
            dimensions: offset_of!(HalideBuffer<Address>, dimensions) as i64,
            dims: offset_of!(HalideBuffer<Address>, dims) as i64,
            size: size_of::<HalideBuffer<Address>>(),
        }
    }
}
