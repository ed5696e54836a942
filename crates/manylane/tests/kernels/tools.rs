//! Kernels as `manylane profile`, gdb and `perf` see them.

use std::fs;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use tinyjson::JsonValue;

use crate::command::Folder;

const MANYLANE: &str = env!("CARGO_BIN_EXE_manylane");

const WALK: &str = "kernel void walk(global uint *out) {
    uint at = get_global_id(0) + 1;
    for (int step = 0; step < 2000; step++)
        at = at * 77777 / (out[at % 4096] | at >> 29 | 1) + step;
    out[4096 + get_global_id(0)] = at;
}";

/// `run` needs no OpenCL driver, so any file will do for one.
fn profile(options: &str, program: &str) -> String {
    format!("profile --library k.cl {options} -- {program}")
}

#[test]
fn a_profile_names_the_slow_line_and_has_every_launch() {
    let folder = Folder::with(WALK);
    let run = format!("{MANYLANE} run k.cl out:a.npy:8192 -g 4096 --repeat 6");
    let report = folder.errors(&profile("--timeline t.json", &run), &[]);
    let row = report.lines().find(|line| line.ends_with(" walk")).expect(&report);
    assert_eq!(row.split_whitespace().nth(2), Some("7"), "{report}");
    let (_, lines) = report.split_once("  k.cl\n").expect(&report);
    assert!(lines.lines().next().unwrap().contains("4 | at = at * 77777"), "{report}");
    assert!(lines.contains("= gather"), "{report}");

    let events: JsonValue = fs::read_to_string(folder.path("t.json")).unwrap().parse().unwrap();
    let named = |name: &str| {
        let all = events.get::<Vec<JsonValue>>().unwrap().iter();
        Vec::from_iter(all.filter(|event| event["name"] == name.to_owned().into()))
    };
    let time = |event: &JsonValue, key: &str| *event[key].get::<f64>().unwrap();
    let launches = named("walk");
    assert_eq!(launches.len(), 7);
    assert_eq!(launches[0]["args"]["global size"], "4096x1x1".to_owned().into());
    assert!(launches.is_sorted_by(|a, b| time(a, "ts") + time(a, "dur") <= time(b, "ts")));
    let compiled = named("compile walk")[0];
    assert!(time(compiled, "ts") + time(compiled, "dur") <= time(launches[0], "ts"));
}

#[test]
fn a_profile_says_what_went_wrong() {
    let folder = Folder::with(WALK);
    folder.fails(&profile("--lines 1", "true"), "ran nothing on Manylane");
    folder.fails(&profile("--lines 1", "./absent"), "cannot run ./absent");
    folder.fails(&profile("--timeline absent/t.json", "true"), "the folder of absent/t.json");
    let killed = format!("sh -c {MANYLANE}~run~k.cl~out:a.npy:8192~-g~8;kill~-9~$$");
    let report = folder.errors(&profile("--lines 1", &killed), &[]);
    assert!(report.contains(" walk\n") && report.contains("sh failed (signal: 9"), "{report}");
}

#[test]
fn perf_finds_code_in_a_file_with_line_tables() {
    let folder = Folder::with(WALK);
    let here = folder.path("");
    let settings = [("MANYLANE_PERF", "1"), ("TMPDIR", here.to_str().unwrap())];
    assert!(folder.errors("run k.cl out:a.npy:8192 -g 8", &settings).ends_with("wrote a.npy\n"));
    let mut files = fs::read_dir(&here).unwrap().map(|entry| entry.unwrap().path());
    let path = files.find(|path| path.extension().is_some_and(|it| it == "elf")).unwrap();
    let bytes = fs::read(&path).unwrap();
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let entry = file.symbol_by_name("walk").unwrap().address();
    assert!((text.address()..text.address() + text.size()).contains(&entry));
    let lines = Command::new("objdump").arg("-dS").arg(path).current_dir(&here).output().unwrap();
    assert!(String::from_utf8_lossy(&lines.stdout).contains("at = at * 77777"));
}

/// What gdb prints when it gives these commands to two groups of 8.
fn debug(source: &str, commands: &[&str]) -> String {
    let folder = Folder::with(source);
    let mut gdb = Command::new("gdb");
    gdb.current_dir(folder.path("")).env("XDG_CACHE_HOME", folder.path("cache"));
    gdb.args(["-nx", "-batch", "-ex", "set breakpoint pending on"]);
    gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
    gdb.args(["--args", MANYLANE, "run", "k.cl", "out:a.npy:16", "5", "--local", "8"]);
    let output = gdb.arg("--options=-g -cl-opt-disable -cl-std=CL3.0").output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

#[track_caller]
fn shows_in_order(log: &str, expected: &[&str]) {
    expected.iter().fold(log, |rest, text| match rest.split_once(text) {
        Some((_, after)) => after,
        None => panic!("{text} is missing from: {log}"),
    });
}

#[test]
fn gdb_stops_at_a_line_and_shows_its_variables() {
    let source = "typedef struct Node { short key; float2 at; struct Node *next; } Node;
        int twice(int x) {
            int doubled = 2 * x;
            return doubled;
        }
        kernel void k(global int *out, int n) {
            local int tile[8];
            int i = get_global_id(0);
            Node node = {-i, (float2)(0.5f, i), &node};
            tile[i % 8] = i + n;
            barrier(CLK_LOCAL_MEM_FENCE);
            { float i = 1.5f; n += i; }
            int sum = twice(tile[0]);
            out[i] = sum + n;
            return;
        }";
    let commands = [
        "break k.cl:13 if __global_id[0] == 11",
        "run",
        "print i",
        "print n",
        "print tile",
        "print node.next->at",
        "print node.key",
        "step",
        "next 2",
        "print doubled",
        "up",
        "print __local_id",
        "down",
        "next",
        "set var sum = 100",
        "next",
        "print out[11]",
    ];
    let expected = [
        "k () at k.cl:13",
        "$1 = 11\n$2 = 6\n$3 = {13, 14, 15, 16, 17, 18, 19, 20}\n$4 = {x = 0.5, y = 11}\n$5 = -11\n",
        "twice () at k.cl:2",
        "$6 = 26",
        "$7 = {3, 0, 0}",
        "$8 = 106",
    ];
    shows_in_order(&debug(source, &commands), &expected);
}

#[test]
fn gdb_stops_for_each_work_item_of_a_sub_group() {
    let source = "kernel void k(global int *out, int n) {
            int own = get_global_id(0) * n, next = sub_group_shuffle_xor(own, 1);
            out[get_global_id(0)] = next;
        }";
    let log = debug(source, &["break k.cl:3 if own == 30", "run", "print next"]);
    shows_in_order(&log, &["$1 = 35"]);
}
