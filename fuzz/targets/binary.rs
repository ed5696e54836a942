//! Any bytes are refused as a program binary, or are read as one that builds or fails cleanly.
#![no_main]

use manylane_runtime::{Binary, Context, Device, Program};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let device = Device::cpu().unwrap();
    let _ = Binary::decode(data, &device);

    // No mutation gets past the checksum, so the bytes are also tried with a right one.
    let sealed = [b"MANYLANE\x01\0\0\0", &blake3::hash(data).as_bytes()[..], data].concat();
    let Ok(binary) = Binary::decode(&sealed, &device) else { return };
    assert_eq!(Binary::decode(&binary.encode(), &device).as_ref(), Ok(&binary));
    let context = Context::new(std::slice::from_ref(&device)).unwrap();
    let program = Program::from_binaries(&context, vec![(binary, device)]).unwrap();
    if let Err(error) = program.build("") {
        assert!(!error.message.contains("internal"), "{error}");
    }
});
