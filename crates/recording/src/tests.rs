use std::fs;
use std::time::Duration;

use crate::journal::{self, Bounds, Entry, Journal, LaunchId};
use crate::*;

const USUAL: Tolerance = Tolerance { relative: 1e-3, outliers: 1e-3 };

fn bytes<const N: usize, T>(values: impl IntoIterator<Item = T>, of: fn(T) -> [u8; N]) -> Vec<u8> {
    values.into_iter().flat_map(of).collect()
}

fn program(code: Code) -> Program {
    Program { units: vec![Unit { code, options: "-DN=1".into() }], link_options: None }
}

/// A launch that turns one buffer of zeros into `after`.
fn recording(after: &[u8], element: Option<Element>, summary: KernelSummary) -> Recording {
    let mut store = Store::default();
    let source = Source { text: store.add(b"kernel void k() {}"), ..Source::default() };
    let memory = Memory {
        kind: MemoryKind::Buffer { access: 1 },
        before: store.add(&vec![0; after.len()]),
        after: Some(store.add(after)),
        element,
    };
    let param = Param { name: "out".into(), type_name: "T*".into(), class: ParamClass::Other };
    let launch = Launch {
        kernel: "k".into(),
        device: "device".into(),
        program: program(Code::Source(source)),
        range: NdRange { global: vec![8, 2], local: Some(vec![4, 1]), offset: None },
        args: vec![Arg::Buffer(Window { memory: 0, bytes: 0..after.len() })],
        memories: vec![memory],
        usage: Usage { launches: 3, seconds_each: 0.5 },
        summary: Some(KernelSummary { params: vec![param], ..summary }),
    };
    Recording { launches: vec![launch], omissions: vec!["a note".into()], store }
}

fn sample() -> Recording {
    recording(b"some results", None, KernelSummary::default())
}

#[test]
fn a_file_reads_back_and_holds_equal_chunks_once() {
    let chunk: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 16).collect();
    let recording = recording(&chunk.repeat(20), None, KernelSummary::default());
    assert!(recording.encode_plain().len() < 3 << 16);
    assert_eq!(Recording::decode(&recording.encode().unwrap()).unwrap(), recording);
}

#[test]
fn other_files_are_refused() {
    let file = sample().encode().unwrap();
    assert_eq!(Recording::decode(b"\x89PNG and so forth"), Err(ReadError::NotARecording));
    let later = [&file[..8], &[2, 0, 0, 0], &file[12..]].concat();
    assert_eq!(Recording::decode(&later), Err(ReadError::Version(2)));
    for length in 0..file.len() {
        assert!(Recording::decode(&file[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn a_launch_that_reaches_outside_itself_is_refused() {
    let changes: [fn(&mut Launch); 7] = [
        |it| it.args[0] = Arg::Buffer(Window { memory: 1, bytes: 0..1 }),
        |it| it.args[0] = Arg::Buffer(Window { memory: 0, bytes: 4..13 }),
        |it| it.args[0] = Arg::Image(0),
        |it| it.args[0] = Arg::Pointer(64),
        |it| it.args.clear(),
        |it| it.range.offset = Some(vec![1]),
        |it| it.program.units.clear(),
    ];
    for change in changes {
        let mut recording = sample();
        change(&mut recording.launches[0]);
        let read = Recording::decode_plain(&recording.encode_plain());
        assert!(matches!(read, Err(ReadError::Damaged(_))), "{read:?}");
    }
}

#[test]
fn whatever_reads_can_be_used() {
    let mut random = fastrand::Rng::with_seed(1);
    let plain = sample().encode_plain();
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut changed = plain.clone();
        for _ in 0..random.usize(1..4) {
            changed[random.usize(..plain.len())] = random.u8(..) >> random.u8(..8);
        }
        let Ok(recording) = Recording::decode_plain(&changed) else { continue };
        accepted += 1;
        for launch in &recording.launches {
            let inputs: Vec<_> =
                launch.memories.iter().map(|it| recording.store.bytes(&it.before)).collect();
            launch.check(&inputs, &recording.store, USUAL);
        }
    }
    assert!(accepted > 100);
}

fn verdict(
    recorded: &[u8],
    got: &[u8],
    element: Option<Element>,
    summary: &KernelSummary,
) -> Verdict {
    let recording = recording(recorded, element, summary.clone());
    recording.launches[0].check(&[got.to_vec()], &recording.store, USUAL)
}

fn differs(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Differs { .. })
}

#[test]
fn integer_kernels_must_give_the_same_bytes() {
    let integers = KernelSummary::default();
    let right = bytes(1..5000, u32::to_le_bytes);
    let mut wrong = right.clone();
    wrong[40] += 1;
    assert_eq!(verdict(&right, &right, None, &integers), Verdict::Same);
    let Verdict::Differs { detail, .. } = verdict(&right, &wrong, None, &integers) else {
        panic!()
    };
    assert_eq!(detail, "in `out`, 1 of 4999 results; at byte 40, 12 for 11");
}

#[test]
fn floats_may_round_but_not_stray() {
    let floats = KernelSummary { uses_floats: true, ..KernelSummary::default() };
    let values = |change: fn(usize, f32) -> f32| {
        bytes((0..2000).map(|i| change(i, i as f32 - 50.5)), f32::to_le_bytes)
    };
    let right = values(|_, x| x);
    for element in [None, Some(Element::Float), Some(Element::Integer { bytes: 1 })] {
        let judge = |change| verdict(&right, &values(change), element, &floats);
        assert_eq!(judge(|_, x| x * 1.0001), Verdict::Close);
        assert_eq!(judge(|i, x| if i == 7 { 0.0 } else { x }), Verdict::Close, "one outlier");
        assert!(differs(judge(|i, x| if i % 100 == 7 { 0.0 } else { x })));
        assert!(differs(judge(|i, x| if i % 2 == 0 { x * 1.1 } else { x })), "half of each pair");
        assert!(differs(judge(|_, _| f32::NAN)));
        assert!(differs(judge(|_, _| 0.0)), "nothing was written");
    }
    // A huge marker must not widen the tolerance of the rest.
    let marked = values(|i, x| if i == 0 { 1e30 } else { x });
    assert!(differs(verdict(
        &marked,
        &values(|i, x| if i == 0 { 1e30 } else { -x }),
        None,
        &floats
    )));
}

#[test]
fn integers_that_come_from_floats_may_round() {
    let floats = KernelSummary { uses_floats: true, ..KernelSummary::default() };
    let pixel = Some(Element::Integer { bytes: 1 });
    assert_eq!(verdict(&[127, 9, 9, 200], &[128, 9, 8, 201], pixel, &floats), Verdict::Close);
    assert!(differs(verdict(&[127, 9, 9, 200], &[127, 9, 90, 200], pixel, &floats)));
    let fixed = |scale: i64| bytes((-9..9).map(|i| i * scale), i64::to_le_bytes);
    assert_eq!(verdict(&fixed(1 << 32), &fixed((1 << 32) + 999), None, &floats), Verdict::Close);
    assert!(differs(verdict(&fixed(1 << 32), &fixed(3 << 31), None, &floats)));
}

#[test]
fn only_atomics_may_reorder() {
    let forwards = bytes(1..100, u32::to_le_bytes);
    let backwards = bytes((1..100).rev(), u32::to_le_bytes);
    let atomics = KernelSummary { uses_atomics: true, ..KernelSummary::default() };
    assert_eq!(verdict(&forwards, &backwards, None, &atomics), Verdict::Reordered);
    assert!(differs(verdict(&forwards, &backwards, None, &KernelSummary::default())));
    assert!(differs(verdict(&forwards, &bytes(2..101, u32::to_le_bytes), None, &atomics)));
}

#[test]
fn headers_are_found_in_their_new_place_and_stay_within_it() {
    let mut store = Store::default();
    let source = Source {
        text: store.add(b"#include \"/opt/a.h\"\n#define HALF(opt) (1 /opt)\n"),
        embedded: Vec::new(),
        files: ["/opt/a.h", "/opt/app/../b.h", "/../../c.h"]
            .map(|it| (it.into(), store.add(b"x")))
            .into(),
        working_directory: "/opt/app".into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let options = "-I/opt -I \"/opt/x y\" -I .. -DAT=/opt/app -DB=/other -DC=A-I";
    let unpacked = source.unpack(options, &store, folder.path(), "F").unwrap();
    assert_eq!(unpacked.text, b"#include \"F/root/opt/a.h\"\n#define HALF(opt) (1 /opt)\n");
    assert_eq!(
        unpacked.options,
        "-IF/root/opt -I \"F/root/opt/x y\" -I F/here/.. -DAT=F/root/opt/app \
         -DB=/other -DC=A-I -I F/here"
    );
    for path in ["root/opt/a.h", "here/../b.h", "root/c.h"] {
        assert_eq!(fs::read(folder.path().join(path)).unwrap(), b"x");
    }
}

#[test]
fn a_journal_joins_processes_and_survives_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    let bounds = Bounds { kernels: Vec::new(), skip: 0, keep: 2, sizes: 1, most_bytes: 1 << 20 };
    Journal::create(&path, &bounds).unwrap();
    assert_eq!(journal::gather(&path).unwrap(), None);

    let launch = sample().launches.remove(0);
    let series = Digest::of(&0);
    for process in 0..3 {
        let (mut journal, _) = Journal::attach(&path).unwrap();
        for bytes in [&b"kernel void k() {}"[..], &[0; 12], b"some results"] {
            journal.add(bytes).unwrap();
        }
        // The first process builds the source, and the others load its binary.
        let binary = Data::of(b"binary");
        let mut launch = Box::new(launch.clone());
        match process {
            0 => journal.append(&Entry::Binary(binary, launch.program.clone())).unwrap(),
            _ => launch.program = program(Code::Binary(binary)),
        }
        let after = launch.memories[0].after.take().into_iter().collect();
        let id = LaunchId { process, serial: 1 };
        journal.append(&Entry::Began { id, series, launch }).unwrap();
        if process != 1 {
            let time = Duration::from_secs(if process == 0 { 100 } else { 2 });
            journal.append(&Entry::Ran { series, time }).unwrap();
            journal.append(&Entry::Ended { id, after }).unwrap();
        }
    }
    let gathered = journal::gather(&path).unwrap().unwrap();
    let [finished, crashed] = &gathered.launches[..] else { panic!("{gathered:?}") };
    assert_eq!(*finished, Launch { usage: Usage { launches: 2, seconds_each: 2.0 }, ..launch });
    assert_eq!(crashed.program, finished.program);
    assert_eq!(crashed.memories[0].after, None);
    assert_eq!(gathered.omissions, ["a launch of `k` did not finish, so it has no results"]);
}
