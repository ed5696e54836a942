//! The application's pointers.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use manylane_runtime::{Error, ErrorKind, Result, ensure};

use super::{Handle, Kind, Param, Ref};

/// A pointer that the driver only keeps or hands on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub usize);

// SAFETY: it is a `usize`.
unsafe impl bytemuck::NoUninit for Address {}

impl Address {
    pub const NULL: Address = Address(0);

    pub fn is_null(self) -> bool {
        self == Address::NULL
    }

    pub fn as_ptr<T>(self) -> *mut T {
        self.0 as *mut T
    }
}

/// A pointer, perhaps null, to what the call may read.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A pointer, perhaps null, to what the call may write.
pub struct Out<T>(*mut T);

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::InvalidValue, format!("{what} is null"))
}

impl<T: Copy> In<T> {
    pub const NULL: In<T> = In(std::ptr::null());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn address(&self) -> Address {
        Address(self.0 as usize)
    }

    pub fn read(&self) -> Option<T> {
        // SAFETY: the caller of the API gave a valid pointer, or null.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    pub fn require(&self, what: &str) -> Result<T> {
        self.read().ok_or_else(|| missing(what))
    }

    /// `count` must be the number that the specification gives for this array.
    pub fn slice(&self, count: usize) -> Option<&[T]> {
        // SAFETY: the caller of the API gave that many elements, or null.
        (!self.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    /// An array that is null exactly when its count is 0.
    pub fn list(&self, count: u32, what: &str) -> Result<&[T]> {
        ensure!(self.is_null() == (count == 0), InvalidValue, "{what} and its count disagree");
        Ok(self.slice(count as usize).unwrap_or_default())
    }

    /// An array with at least one element.
    pub fn filled(&self, count: u32, what: &str) -> Result<&[T]> {
        ensure!(count > 0, InvalidValue, "{what} is empty");
        self.list(count, what)
    }

    /// The elements before the first 0. Empty if the pointer is null.
    pub fn terminated(&self) -> &[T]
    where
        T: Default + PartialEq,
    {
        let mut count = 0;
        while self.slice(count + 1).is_some_and(|list| list[count] != T::default()) {
            count += 1;
        }
        self.slice(count).unwrap_or_default()
    }

    /// A list of names and values, with the 0 that ends it. Empty if the pointer is null.
    pub fn properties(&self) -> Vec<T>
    where
        T: Default + PartialEq,
    {
        let mut pairs = 0;
        while self.slice(2 * pairs + 1).is_some_and(|list| list[2 * pairs] != T::default()) {
            pairs += 1;
        }
        self.slice(2 * pairs + 1).unwrap_or_default().to_vec()
    }
}

impl In<u8> {
    /// The same pointer, for a parameter whose type another argument decides.
    pub fn cast<T>(&self) -> In<T> {
        In(self.0.cast())
    }

    /// The bytes up to the terminating zero.
    pub fn c_string(&self) -> Option<&[u8]> {
        // SAFETY: the caller of the API gave a terminated string, or null.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes())
    }

    /// A terminated string, or nothing for null.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.c_string().unwrap_or_default()).into_owned()
    }
}

impl In<Handle> {
    /// The objects of an array that is null exactly when its count is 0.
    pub fn objects<T: Kind>(&self, count: u32, what: &str) -> Result<Vec<Ref<T>>> {
        self.list(count, what)?.iter().map(|handle| handle.get()).collect()
    }
}

impl<T> Clone for In<T> {
    fn clone(&self) -> In<T> {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T: Copy> Out<T> {
    pub const NULL: Out<T> = Out(std::ptr::null_mut());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Does nothing if the pointer is null.
    pub fn write(&self, value: T) {
        self.write_all([value]);
    }

    /// The application must have given room for all of `values`.
    pub fn write_all(&self, values: impl IntoIterator<Item = T>) {
        if !self.is_null() {
            for (index, value) in values.into_iter().enumerate() {
                // SAFETY: the caller of the API gave room for that many elements.
                unsafe { self.0.add(index).write_unaligned(value) };
            }
        }
    }
}

impl Out<u8> {
    /// The application must have given room for `count` pointers here.
    pub(super) fn targets(&self, count: usize) -> impl Iterator<Item = Out<u8>> {
        let pointers = In(self.0.cast_const().cast::<*mut u8>());
        pointers.slice(count).unwrap_or_default().to_vec().into_iter().map(Out)
    }
}

/// Lets a type stand for a C pointer whose target has the same layout as its own.
macro_rules! pointers {
    ($(impl$(<$any:ident>)? for $theirs:ty => $ours:ty = $make:expr;)*) => {$(
        impl$(<$any>)? Param<$theirs> for $ours {
            unsafe fn from_c(raw: $theirs) -> Result<Self> {
                Ok($make(raw as _))
            }
        }
    )*};
}

pointers! {
    impl for *mut c_void => Address = Address;
    impl for *const c_void => Address = Address;
    impl<T> for *const T => In<T> = In;
    impl for *const c_void => In<u8> = In;
    impl for *mut c_void => In<u8> = In;
    impl for *const i8 => In<u8> = In;
    impl for *const usize => In<[usize; 3]> = In;
    impl for *const *mut c_void => In<Handle> = In;
    impl for *mut *mut c_void => In<Address> = In;
    impl for *mut *mut c_void => In<Handle> = In;
    impl for *mut *const c_void => In<Address> = In;
    impl for *mut *const c_void => In<In<u8>> = In;
    impl for *mut *const i8 => In<In<u8>> = In;
    impl for *mut *const u8 => In<In<u8>> = In;
    impl<T> for *mut T => Out<T> = Out;
    impl for *mut c_void => Out<u8> = Out;
    impl for *mut *mut c_void => Out<Address> = Out;
}
