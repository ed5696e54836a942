//! The answer to a `clGet…Info` call.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use bytemuck::NoUninit;
use manylane_runtime::{Result, bail, ensure};
use opencl_sys::{CL_NAME_VERSION_MAX_NAME_SIZE, cl_bool, cl_version};

use super::{Out, Param};

/// The last three parameters of every query.
pub struct Reply {
    room: usize,
    value: Out<u8>,
    size: Out<usize>,
}

impl Reply {
    pub fn value<T: NoUninit>(self, value: T) -> Result<()> {
        self.list(&[value])
    }

    pub fn flag(self, value: bool) -> Result<()> {
        self.value(cl_bool::from(value))
    }

    pub fn list<T: NoUninit>(self, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.announce(bytes.len())?;
        self.value.write_all(bytes.iter().copied());
        Ok(())
    }

    pub fn text(self, text: impl AsRef<[u8]>) -> Result<()> {
        self.list(&[text.as_ref(), &[0]].concat())
    }

    /// An array of pointers to strings.
    pub fn strings(self, strings: impl Iterator<Item = &'static CStr>) -> Result<()> {
        self.list(&Vec::from_iter(strings.map(|text| text.as_ptr() as usize)))
    }

    /// An array of `cl_name_version`.
    pub fn names<'a>(self, names: impl IntoIterator<Item = (&'a str, cl_version)>) -> Result<()> {
        let entry = |(name, version): (&'a str, cl_version)| {
            let name =
                name.bytes().take(CL_NAME_VERSION_MAX_NAME_SIZE - 1).chain(std::iter::repeat(0));
            version.to_ne_bytes().into_iter().chain(name.take(CL_NAME_VERSION_MAX_NAME_SIZE))
        };
        self.list(&names.into_iter().flat_map(entry).collect::<Vec<u8>>())
    }

    /// Copies each piece to where the application's array of pointers says.
    pub fn scatter(self, pieces: &[Vec<u8>]) -> Result<()> {
        self.announce(pieces.len() * size_of::<usize>())?;
        for (target, piece) in self.value.targets(pieces.len()).zip(pieces) {
            target.write_all(piece.iter().copied());
        }
        Ok(())
    }

    /// The bytes that the application has made room for.
    pub fn room(&self) -> usize {
        self.room
    }

    fn announce(&self, size: usize) -> Result<()> {
        let room = self.room;
        ensure!(
            self.value.is_null() || size <= room,
            InvalidValue,
            "the answer takes {size} bytes, not {room}"
        );
        self.size.write(size);
        Ok(())
    }
}

pub fn unknown_query(name: u32) -> Result<()> {
    bail!(InvalidValue, "{name:#x} is not a query of this object")
}

impl Param<(usize, *mut c_void, *mut usize)> for Reply {
    unsafe fn from_c((room, value, size): (usize, *mut c_void, *mut usize)) -> Result<Reply> {
        // SAFETY: these are arguments of an API call.
        unsafe { Ok(Reply { room, value: Out::from_c(value)?, size: Out::from_c(size)? }) }
    }
}
