//! Any bytes are refused as a recording, or are read as one that can be checked, unpacked and saved.
#![no_main]

use manylane_recording::{Code, Recording, Tolerance};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = Recording::decode(&[b"MLRECORD\x01\0\0\0", data].concat());

    // No mutation gets past the compression's checksum, so the bytes are also tried as its contents.
    let Ok(recording) = Recording::decode_plain(data) else { return };
    let store = &recording.store;
    assert_eq!(
        Recording::decode_plain(&recording.encode_plain()).unwrap().launches,
        recording.launches
    );
    for launch in &recording.launches {
        let inputs: Vec<_> = launch.memories.iter().map(|it| store.bytes(&it.before)).collect();
        launch.check(&inputs, store, Tolerance { relative: 1e-3, outliers: 0.0 });
        for unit in &launch.program.units {
            let Code::Source(source) = &unit.code else { continue };
            let outer = tempfile::tempdir().unwrap();
            let _ = source.unpack(&unit.options, store, &outer.path().join("inner"), "inner");
            assert!(outer.path().read_dir().unwrap().all(|it| it.unwrap().file_name() == "inner"));
        }
    }
});
