//! Random sets of overloads, among which we must choose as Clang does.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

use fastrand::Rng;

use crate::compile;

const CALLS: usize = 1500;

/// The overloads of a set return these, so that a call's size tells which one it goes to.
const RESULTS: [&str; 4] = ["char", "short", "int", "long"];

fn number(random: &mut Rng) -> String {
    let all = "bool char uchar short int uint long ulong half float double int2 float2";
    random.choice(all.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
}

fn pointer(random: &mut Rng) -> String {
    let space = ["global", "global", "global", "generic", "generic", "local"][random.usize(..6)];
    let qualifiers = ["", "", "const", "volatile", "const volatile"][random.usize(..5)];
    let pointee = ["int", "int", "uint", "float", "void", "void"][random.usize(..6)];
    if random.u8(..12) == 0 { "bool".into() } else { format!("{space} {qualifiers} {pointee} *") }
}

/// One line that declares overloads, and a function in which `SIZE` is checked against a call.
fn case(index: usize, random: &mut Rng) -> String {
    let kinds: Vec<_> =
        (0..random.usize(1..4)).map(|_| [number, pointer][random.usize(..2)]).collect();
    let mut types = || kinds.iter().map(|kind| kind(random)).collect::<Vec<_>>();
    let mut lists = Vec::new();
    let mut line = String::new();
    while lists.len() < RESULTS.len() {
        let params = types().join(", ");
        if !lists.contains(&params) {
            let result = RESULTS[lists.len()];
            let attributes = format!("overloadable, deprecated(\"{}\")", 1 << lists.len());
            write!(line, "__attribute__(({attributes})) {result} f{index}({params}); ").unwrap();
            lists.push(params);
        }
    }
    let arguments = types()
        .iter()
        .map(|ty| match random.u8(..12) {
            0 => "0".to_owned(),
            1 => "(void *)0".to_owned(),
            _ => format!("*({ty} private *)p"),
        })
        .collect::<Vec<_>>();
    let call = format!("f{index}({})", arguments.join(", "));
    line + &format!(
        "void g{index}(private void *p) {{ _Static_assert(sizeof({call}) == SIZE, \"\"); }}\n"
    )
}

#[test]
fn a_call_goes_where_it_does_in_clang() {
    let mut random = Rng::with_seed(1);
    let cases: Vec<_> = (0..CALLS).map(|index| case(index, &mut random)).collect();
    let options = "-x cl -cl-std=CL2.0 -target spir64 -DSIZE=0 -fsyntax-only -ferror-limit=0 -";
    let mut clang = Command::new("clang-22");
    clang.args(options.split(' ')).arg("-fno-caret-diagnostics");
    let mut clang = clang.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let source = format!("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{}", cases.concat());
    clang.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let log = String::from_utf8(clang.wait_with_output().unwrap().stderr).unwrap();

    let mut resolved = 0;
    for (index, case) in cases.iter().enumerate() {
        let size =
            log.split_once(&format!("'f{index}' is deprecated: ")).map(|(_, rest)| &rest[..1]);
        let ours = compile(case, &format!("-cl-std=CL2.0 -DSIZE={}", size.unwrap_or("0")));
        match (size, ours) {
            (Some(_), Ok(_)) => resolved += 1,
            (None, Err(failure)) if failure.log.contains("overload fits") => {}
            (size, ours) => panic!("{case}\nClang: {size:?}\n{}", ours.unwrap_err()),
        }
    }
    assert!((CALLS / 4..CALLS * 3 / 4).contains(&resolved), "{resolved} calls were resolved");
}
