//! Makes C functions of entry points.
//!
//! The C signature is inferred from the dispatch table's field, so the compiler checks each entry
//! point against the Khronos header.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::Write;
use std::sync::LazyLock;

use manylane_runtime::sync::contain;
use manylane_runtime::{ErrorKind, Result};
use opencl_sys::{CL_SUCCESS, cl_int};

use super::Address;

/// A parameter of an entry point, made from what C passes.
pub trait Param<C>: Sized {
    /// # Safety
    /// `raw` is an argument of an API call, and is as the specification requires.
    unsafe fn from_c(raw: C) -> Result<Self>;
}

impl<T> Param<T> for T {
    unsafe fn from_c(raw: T) -> Result<T> {
        Ok(raw)
    }
}

/// Runs the body of an API call, which must not unwind into C, and yields any error as its code.
pub fn guard<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Result<T, cl_int> {
    static EXPLAIN: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("MANYLANE_EXPLAIN").is_some_and(|value| value != "0"));
    contain(body).map_err(|error| {
        if *EXPLAIN {
            let name = name.trim_start_matches("manylane_opencl::");
            let code = error.kind as cl_int;
            let _ = writeln!(std::io::stderr(), "manylane: {name}: {error} (error {code})");
        }
        error.kind as cl_int
    })
}

/// The value of a function item, which its type alone decides.
fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the type has no bytes, and the trait methods below are given a value of it.
    unsafe { std::mem::zeroed() }
}

/// An entry point that returns its error code.
pub trait Status<Params, C> {
    fn status(self) -> Option<C>;
}

/// One that returns its error code, and takes the last three arguments as one.
pub trait WithTail<Params, C> {
    fn with_tail(self) -> Option<C>;
}

/// One that returns its error code, and takes the first three and the last four arguments as one.
pub trait Records<Params, C> {
    fn records(self) -> Option<C>;
}

/// One that returns a pointer, and writes its error code through a further, last argument.
pub trait Creates<Params, C> {
    fn creates(self) -> Option<C>;
}

/// A C function that answers `CL_INVALID_OPERATION`, for a feature that no device has.
pub trait Refused: Sized {
    fn refused() -> Option<Self>;
}

/// # Safety
/// `code` is null or valid.
unsafe fn created(outcome: Result<Address, cl_int>, code: *mut cl_int) -> *mut c_void {
    // SAFETY: the caller's promise.
    if let Some(code) = unsafe { code.as_mut() } {
        *code = outcome.err().unwrap_or(CL_SUCCESS);
    }
    outcome.unwrap_or(Address::NULL).as_ptr()
}

/// Implements the traits for these parameters, and for each shorter list.
macro_rules! shims {
    () => { shims!(@one); };
    ($a:ident $A:ident $C:ident $($rest:ident)*) => {
        shims!(@one $a $A $C $($rest)*);
        shims!($($rest)*);
    };
    (@one $($a:ident $A:ident $C:ident)*) => {
        impl<F, $($A: Param<$C>, $C,)*> Status<($($A,)*), unsafe extern "C" fn($($C),*) -> cl_int> for F
        where
            F: Fn($($A),*) -> Result<()> + Copy,
        {
            fn status(self) -> Option<unsafe extern "C" fn($($C),*) -> cl_int> {
                unsafe extern "C" fn shim<F, $($A: Param<$C>, $C,)*>($($a: $C),*) -> cl_int
                where
                    F: Fn($($A),*) -> Result<()> + Copy,
                {
                    // SAFETY: these are the arguments of an API call.
                    let body = || conjure::<F>()($(unsafe { $A::from_c($a)? }),*);
                    guard(std::any::type_name::<F>(), body).err().unwrap_or(CL_SUCCESS)
                }
                Some(shim::<F, $($A, $C,)*>)
            }
        }

        impl<F, $($A: Param<$C>, $C,)* T: Param<(X, Y, Z)>, X, Y, Z>
            WithTail<($($A,)* T,), unsafe extern "C" fn($($C,)* X, Y, Z) -> cl_int> for F
        where
            F: Fn($($A,)* T) -> Result<()> + Copy,
        {
            fn with_tail(self) -> Option<unsafe extern "C" fn($($C,)* X, Y, Z) -> cl_int> {
                unsafe extern "C" fn shim<F, $($A: Param<$C>, $C,)* T: Param<(X, Y, Z)>, X, Y, Z>(
                    $($a: $C,)* x: X, y: Y, z: Z,
                ) -> cl_int
                where
                    F: Fn($($A,)* T) -> Result<()> + Copy,
                {
                    // SAFETY: these are the arguments of an API call.
                    let body = || unsafe { conjure::<F>()($($A::from_c($a)?,)* T::from_c((x, y, z))?) };
                    guard(std::any::type_name::<F>(), body).err().unwrap_or(CL_SUCCESS)
                }
                Some(shim::<F, $($A, $C,)* T, X, Y, Z>)
            }
        }

        impl<F, $($A: Param<$C>, $C,)* T: Param<(P, Q, R, W, X, Y, Z)>, P, Q, R, W, X, Y, Z>
            Records<(T, $($A,)*), unsafe extern "C" fn(P, Q, R, $($C,)* W, X, Y, Z) -> cl_int> for F
        where
            F: Fn(T, $($A),*) -> Result<()> + Copy,
        {
            fn records(self) -> Option<unsafe extern "C" fn(P, Q, R, $($C,)* W, X, Y, Z) -> cl_int> {
                unsafe extern "C" fn shim<F, $($A: Param<$C>, $C,)* T, P, Q, R, W, X, Y, Z>(
                    p: P, q: Q, r: R, $($a: $C,)* w: W, x: X, y: Y, z: Z,
                ) -> cl_int
                where
                    F: Fn(T, $($A),*) -> Result<()> + Copy,
                    T: Param<(P, Q, R, W, X, Y, Z)>,
                {
                    // SAFETY: these are the arguments of an API call.
                    let body = || unsafe {
                        conjure::<F>()(T::from_c((p, q, r, w, x, y, z))?, $($A::from_c($a)?),*)
                    };
                    guard(std::any::type_name::<F>(), body).err().unwrap_or(CL_SUCCESS)
                }
                Some(shim::<F, $($A, $C,)* T, P, Q, R, W, X, Y, Z>)
            }
        }

        impl<F, $($A: Param<$C>, $C,)*>
            Creates<($($A,)*), unsafe extern "C" fn($($C,)* *mut cl_int) -> *mut c_void> for F
        where
            F: Fn($($A),*) -> Result<Address> + Copy,
        {
            fn creates(self) -> Option<unsafe extern "C" fn($($C,)* *mut cl_int) -> *mut c_void> {
                unsafe extern "C" fn shim<F, $($A: Param<$C>, $C,)*>(
                    $($a: $C,)* code: *mut cl_int,
                ) -> *mut c_void
                where
                    F: Fn($($A),*) -> Result<Address> + Copy,
                {
                    // SAFETY: these are the arguments of an API call.
                    unsafe {
                        let body = || conjure::<F>()($($A::from_c($a)?),*);
                        created(guard(std::any::type_name::<F>(), body), code)
                    }
                }
                Some(shim::<F, $($A, $C,)*>)
            }
        }

        impl<$($C),*> Refused for unsafe extern "C" fn($($C),*) -> cl_int {
            fn refused() -> Option<Self> {
                extern "C" fn shim<$($C),*>($(_: $C),*) -> cl_int {
                    ErrorKind::InvalidOperation as cl_int
                }
                Some(shim::<$($C),*>)
            }
        }

        impl<$($C),*> Refused for unsafe extern "C" fn($($C,)* *mut cl_int) -> *mut c_void {
            fn refused() -> Option<Self> {
                unsafe extern "C" fn shim<$($C),*>($(_: $C,)* code: *mut cl_int) -> *mut c_void {
                    // SAFETY: `code` is an argument of an API call.
                    unsafe { created(Err(ErrorKind::InvalidOperation as cl_int), code) }
                }
                Some(shim::<$($C),*>)
            }
        }
    };
}

shims!(a A0 C0 b A1 C1 c A2 C2 d A3 C3 e A4 C4 f A5 C5 g A6 C6 h A7 C7 i A8 C8 j A9 C9 k A10 C10);
