//! The driver through its C interface, called as the loader calls it.
#![allow(unsafe_code)]

/// Calls an entry point through the dispatch table.
macro_rules! cl {
    ($name:ident($($arg:expr),* $(,)?)) => {{
        let function = crate::harness::table().$name.expect("the entry point exists");
        // SAFETY: each test passes what the specification asks for, or what it has refused.
        unsafe { function($($arg),*) }
    }};
}

/// Calls an extension's function, which has this type.
macro_rules! extension {
    ($type:ident($($arg:expr),* $(,)?)) => {{
        let name = CString::new(stringify!($type).trim_end_matches("_t")).unwrap();
        let address = cl!(clGetExtensionFunctionAddressForPlatform(platform(), name.as_ptr()));
        // SAFETY: the header gives the function this type, and the rest is as for `cl!`.
        unsafe { std::mem::transmute::<*mut c_void, $type>(address).expect("it exists")($($arg),*) }
    }};
}

/// Calls an entry point that must succeed.
macro_rules! ok {
    ($name:ident($($arg:expr),* $(,)?)) => {
        assert_eq!(cl!($name($($arg),*)), CL_SUCCESS, stringify!($name))
    };
}

/// Calls an entry point whose last parameter takes its error code.
macro_rules! create {
    ($name:ident($($arg:expr),* $(,)?)) => {{
        let mut code = 1;
        let object = cl!($name($($arg,)* &raw mut code));
        if code == CL_SUCCESS { Ok(object) } else { Err(code) }
    }};
}

/// The answer to a query, as a list of this type.
macro_rules! query {
    ($type:ty, $name:ident($($arg:expr),*)) => {{
        let mut size = 0;
        ok!($name($($arg,)* 0, null_mut(), &raw mut size));
        let mut answer = vec![<$type>::default(); size / size_of::<$type>()];
        ok!($name($($arg,)* size, answer.as_mut_ptr().cast(), null_mut()));
        answer
    }};
}

mod checks;
mod command_buffers;
mod devices;
mod events;
mod harness;
mod images;
mod memory;
mod pointers;
mod process;
mod programs;
mod queues;
mod survival;
