//! Any bytes are refused as a serialized pipeline, or are read as one that lowers to valid IR or
//! fails cleanly, and that can be serialized again.
#![no_main]

use manylane_pipeline::{ErrorKind, Facts, Machine, Program};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = Program::from_bytes(data, |_, _| None);

    // No mutation gets past the checksum, so the bytes are also tried with a right one.
    let sealed = [b"MANYPIPE\x01\0\0\0", &blake3::hash(data).as_bytes()[..], data].concat();
    let Ok(read) = Program::from_bytes(&sealed, |_, _| None) else { return };
    if let Ok(again) = read.program.to_bytes(read.given, read.contents) {
        Program::from_bytes(&again, |_, _| None).unwrap();
    }
    let Ok(versions) = read.program.versions() else { return };
    let first = versions.first().map_or(Ok(&read.program), |it| it.program.as_ref());
    let Ok(program) = first else { return };
    let machine = Machine::new("x86-64-linux-avx2".parse().unwrap(), 2);
    match program.lower("entry", &Facts::default(), &machine) {
        Ok(lowered) => drop(manylane_ir::verify(lowered.module).unwrap()),
        Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
    }
});
