//! Fills `fuzz/corpus` with the repository's kernels: as source, as SPIR-V from clang, and as
//! program binaries. It adds one recording, and random pipelines. Run it from the repository's
//! root.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use manylane_pipeline::Machine;
use manylane_pipelinegen::Case;
use manylane_recording as recorded;
use manylane_runtime::{Context, Device, Program};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A larger input takes too long to try.
const MOST_BYTES: usize = 16 << 10;
/// A binary's magic word, version and checksum, which the `binary` and `pipeline` targets supply.
const HEADER_BYTES: usize = 8 + 4 + 32;
const OPTIONS: &str = "-cl-std=CL3.0";

fn main() -> Result<()> {
    let device = Device::cpu()?;
    let devices = std::slice::from_ref(&device);
    let context = Context::new(devices)?;
    let save_binary = |program: &Program| -> Result<()> {
        save(&["binary"], program.binary(&device)?.get(HEADER_BYTES..).unwrap_or_default())
    };
    save(&["recording"], &recording().encode_plain())?;
    let mut previous = None;
    for (path, source) in sources()? {
        save(&["compile", "machine"], source.as_bytes())?;
        save(&["preprocess"], format!("-DN=4 -D F(x)=x##1 -I . -w\n{source}").as_bytes())?;
        let mut programs = vec![Program::from_source(&context, source)];
        for flags in ["spirv64 -O0", "spirv64 -O2", "spirv32 -O1"] {
            let Some(module) = clang(&path, flags)? else { continue };
            save(&["spirv", "machine"], &module)?;
            programs.extend(Program::from_il(&context, &module));
        }
        for program in programs {
            if program.compile(devices, OPTIONS, &[]).is_err() {
                continue;
            }
            save_binary(&program)?;
            if let Some(other) = previous.replace(program.clone()) {
                save_binary(&Program::link(&context, devices, "", &[other, program])?.0)?;
            }
        }
    }
    let machine = Machine::new("x86-64-linux-avx2".parse()?, 2);
    for seed in 0..100 {
        let program = Case::random(seed, &machine).program;
        save(
            &["pipeline"],
            &program.to_bytes(program.inputs().len(), Vec::new())?[HEADER_BYTES..],
        )?;
    }
    Ok(())
}

/// A launch with a header and two memories. Hashes name its data, so mutation cannot add any.
fn recording() -> recorded::Recording {
    use recorded::{Arg, Code, Launch, Memory, MemoryKind, NdRange, Source, Unit, Window};
    let mut store = recorded::Store::default();
    let text = store.add(b"#include \"/opt/a.h\"\n#define B /opt/b/c\n");
    let source = Source {
        files: [("/opt/a.h".into(), text.clone())].into(),
        embedded: vec![("b.h".into(), text.clone())],
        working_directory: "/opt/app".into(),
        text,
    };
    let before = store.add(&[0; 27]);
    let after = Some(store.add(b"\0\0\x80\x7f\xff\xff\xff\xff\0\0\0\0\0\0\0\x80 and others"));
    let memory =
        |kind| Memory { kind, before: before.clone(), after: after.clone(), element: None };
    let unit = Unit { code: Code::Source(source), options: "-I. -I \"/opt\" -DA=/opt".into() };
    let launch = Launch {
        kernel: "k".into(),
        device: "d".into(),
        program: recorded::Program { units: vec![unit], link_options: None },
        range: NdRange { global: vec![4], local: Some(vec![2]), offset: None },
        args: vec![Arg::Buffer(Window { memory: 0, bytes: 0..8 }), Arg::Pointer(70), Arg::Size(4)],
        memories: [MemoryKind::Buffer { access: 1 }, MemoryKind::Shared { address: 64 }]
            .map(memory)
            .into(),
        usage: Default::default(),
        summary: None,
    };
    recorded::Recording { launches: vec![launch], omissions: Vec::new(), store }
}

/// Each file of kernels, and each string in a test that looks like one, with its file's name.
fn sources() -> Result<Vec<(String, String)>> {
    let patterns = ["*.cl", "*.clcpp", "crates/*/tests/*.rs", "crates/clc/src/preprocess/*.rs"];
    let listing = Command::new("git").arg("ls-files").args(patterns).output()?.stdout;
    let mut sources = Vec::new();
    for path in String::from_utf8(listing)?.lines() {
        let text = fs::read_to_string(path)?;
        if path.ends_with(".rs") {
            let is_source = |text: &&str| text.contains("kernel void") || text.contains("#define");
            let strings = text.split('"').filter(is_source);
            sources.extend(strings.map(|string| (path.to_owned(), string.replace("\\n", "\n"))));
        } else {
            sources.push((path.to_owned(), text));
        }
    }
    Ok(sources)
}

/// The module that clang makes of a file, if it can.
fn clang(path: &str, flags: &str) -> Result<Option<Vec<u8>>> {
    if path.ends_with(".rs") || path.starts_with("crates/builtins") {
        return Ok(None);
    }
    let standard = if path.ends_with(".cl") { OPTIONS } else { "-cl-std=CLC++2021" };
    let mut clang = Command::new("clang-22");
    clang.args([path, standard, "-c", "-o", "-", "-target"]).args(flags.split(' '));
    let output = clang.stderr(Stdio::null()).output()?;
    Ok(output.status.success().then_some(output.stdout))
}

fn save(targets: &[&str], bytes: &[u8]) -> Result<()> {
    for target in targets.iter().filter(|_| bytes.len() <= MOST_BYTES) {
        let folder = Path::new("fuzz/corpus").join(target);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(&blake3::hash(bytes).to_hex()[..16]), bytes)?;
    }
    Ok(())
}
