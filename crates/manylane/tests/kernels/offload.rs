//! Pipelines with stages on the Hexagon DSP.
#![allow(unsafe_code)]

use std::process::Command;

use manylane::pipeline::*;
use manylane::runtime::device::hexagon::{Simulator, Transport};
use manylane_pipelinegen::Case;

use crate::command::Folder;
use crate::pipelines::check_case;

#[test]
fn random_pipelines_agree_with_plain_evaluation() {
    let machine = &Machine::new("host-hvx".parse().unwrap(), 2);
    for seed in manylane_kernelgen::seeds(2000..2006) {
        let output = Case::random(seed, machine).program.outputs()[0].clone();
        // Its producers at the root, and its updates, stay on the host.
        output.hexagon().unwrap();
        check_case(&Case::calling(&mut fastrand::Rng::with_seed(seed), &output), machine, seed);
    }
}

#[test]
fn automatic_schedules_agree_with_plain_evaluation() {
    for seed in manylane_kernelgen::seeds(3000..3003) {
        let target = if seed % 4 < 2 { "host-hvx" } else { "host-hvx_v65" };
        let machine = &Machine::new(target.parse().unwrap(), 2);
        let mut rng = fastrand::Rng::with_seed(seed);
        let output = Case::unscheduled(&mut rng);
        output.hexagon().unwrap();
        check_case(&Case::calling_within(&mut rng, &output, [400, 10, 3]), machine, seed);
    }
}

/// A random stencil over an image with random edges, in two passes.
fn stencil<T: Element>(rng: &mut fastrand::Rng, input: &ImageParam) -> Result<Func> {
    let [x, y] = vars(["x", "y"]);
    let mut edged = || {
        let constant = Boundary::Constant(vec![cast::<T>(7)]);
        let kinds = [
            Boundary::RepeatEdge,
            Boundary::MirrorImage,
            Boundary::MirrorInterior,
            Boundary::RepeatImage,
            constant,
        ];
        kinds[rng.usize(..8).saturating_sub(3)].around(input)
    };
    let sources = [edged()?, edged()?];
    let wide = [T::TYPE, Type::I16, Type::U16, Type::I32][rng.usize(..4)];
    let mut weights = rng.fork();
    let mut combine = |terms: Vec<Expr>| {
        let kind = weights.u8(..4);
        let terms = terms
            .into_iter()
            .map(|term| term.cast(wide) * if kind == 0 { 1 } else { weights.i32(1..5) });
        terms.reduce(|a, b| if kind == 0 { max(a, b) } else { a + b }).unwrap()
    };
    let rows = rng.i32(1..4);
    let strays = rng.u8(..6) == 0;
    let step = rng.i32(-5..4).max(1);
    let column = Func::define(
        "column",
        (x, y),
        combine((0..rows).map(|dy| sources[0].at((x, y + dy - 1))).collect()),
    )?;
    let offsets = (-rng.i32(0..4)..=rng.i32(0..5)).filter(|&dx| dx == 1 || rng.u8(..4) > 0);
    let mut taps: Vec<Expr> = offsets.map(|dx| column.at((x * step + dx, y))).collect();
    taps.push(sources[usize::from(strays)].at((x + rng.i32(-2..3), y)));
    if rng.u8(..4) == 0 {
        let near = RDom::new([(-1, 3)])?;
        taps.push(maximum(sources[0].at((x + near.x(), y))));
    }
    Func::define("out", (x, y), cast::<T>(combine(taps) / rng.i32(1..10)))
}

fn check_stencil<T: Element + PartialEq>(seed: u64, element: fn(u64) -> T) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let input = ImageParam::new(T::TYPE, 2, "input");
    let [x, y, xi, yi] = vars(["x", "y", "xi", "yi"]);
    let out = stencil::<T>(&mut rng, &input)?;
    let width = [128, 256, 384, rng.usize(100..400)][rng.usize(..4)];
    let (margin, lead) =
        [(0, 0), (0, 0), (128, 4), (rng.usize(..5), rng.i32(-1..3))][rng.usize(..4)];
    input.set(
        Buffer::from_fn(&[width + margin, 7], |_| element(rng.u64(..)))?.with_mins(&[-lead, 0]),
    );
    let expected = out.realize::<T>(&[width, 7])?;

    let lanes = (128 / size_of::<T>() as i32) << (rng.u8(..4) / 3);
    match rng.u8(..3) {
        0 => out.hexagon()?,
        1 => out.hexagon()?.vectorize_by(x, lanes)?,
        _ => out
            .hexagon()?
            .split(x, x, xi, lanes)?
            .split(y, y, yi, 2)?
            .reorder([xi, yi, x, y])?
            .vectorize(xi)?
            .unroll(yi)?,
    };
    let target = ["host-hvx", "host-hvx_v65"][rng.usize(..2)].parse().unwrap();
    let pipeline = Pipeline::for_target(&[out], &[], target)?;
    if rng.u8(..3) == 0 {
        pipeline.compile()?;
    }
    assert!(pipeline.realize::<T>(&[width, 7])? == expected, "seed {seed}");
    Ok(())
}

#[test]
fn sliding_windows_agree_with_the_host() {
    for seed in manylane_kernelgen::seeds(0..8) {
        match seed % 4 {
            0 | 1 => check_stencil(seed, |bits| bits as u8),
            2 => check_stencil(seed, |bits| bits as i16),
            _ => check_stencil(seed, |bits| bits as u32),
        }
        .unwrap();
    }
}

/// A row through clamps, in one of the ways that a window cannot slide over: far apart, in a loop,
/// thinned out, stretched or resampled.
fn check_edges<T: Element + PartialEq>(seed: u64, element: fn(u64) -> T) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let input = ImageParam::new(T::TYPE, 2, "input");
    let [x, y] = vars(["x", "y"]);
    let outside = Boundary::Constant(vec![cast::<T>(7)]);
    let edged = if rng.u8(..4) == 0 { outside } else { Boundary::RepeatEdge }.around(&input)?;
    let (reach, channels) = (rng.i32(1..200), rng.i32(1..4));
    let place = match seed / 3 % 5 {
        0 => x.into(),
        1 => x * rng.i32(2..4),
        2 => x / rng.i32(2..5),
        3 => (x * rng.i32(100..700) + rng.i32(..256)) >> 8,
        _ => clamp(x + rng.i32(-40..40), 3, 90) * channels,
    };
    let taps = RDom::new([(-reach / 4, rng.i32(1..6))])?;
    let out =
        Func::define("out", (x, y), edged.at((&place - reach, y)) - edged.at((&place + 1, y)))?;
    if rng.bool() {
        out.set((x, y), out.at((x, y)) * 3 + edged.at((&place + taps.x(), y + 1)))?;
    }
    let width = [256, rng.usize(5..128), rng.usize(128..700)][rng.usize(..3)];
    let size = [rng.usize(1..700), 3];
    input.set(Buffer::from_fn(&size, |_| element(rng.u64(..)))?.with_mins(&[rng.i32(-3..3), 0]));
    let expected = out.realize::<T>(&[width, 3])?;

    out.hexagon()?;
    let pipeline = Pipeline::for_target(&[out], &[], "host-hvx".parse().unwrap())?;
    if rng.u8(..3) == 0 {
        pipeline.compile()?;
    }
    assert!(pipeline.realize::<T>(&[width, 3])? == expected, "seed {seed}");
    Ok(())
}

#[test]
fn edges_and_short_rows_agree_with_the_host() {
    for seed in manylane_kernelgen::seeds(0..15) {
        match seed % 3 {
            0 | 1 => check_edges(seed, |bits| bits as u8),
            _ => check_edges(seed, |bits| bits as i16),
        }
        .unwrap();
    }
}

/// Computes `value(input, x)` on the DSP, checks it against the host, and yields the assembly.
fn selected<T: Element + PartialEq>(value: impl Fn(&ImageParam, Var) -> Expr) -> Result<String> {
    let [x] = vars(["x"]);
    let input = ImageParam::new(Type::U8, 1, "input");
    input.set(Buffer::from_fn(&[1600], |at| (at[0] * at[0] / 7) as u8)?);
    let out = Func::define("out", x, cast::<T>(value(&input, x)))?;
    let expected = out.realize::<T>(&[400])?;
    out.hexagon()?.vectorize_by(x, 128)?;
    let pipeline = Pipeline::for_target(&[out], &[], "host-hvx".parse().unwrap())?;
    assert!(pipeline.realize::<T>(&[400])? == expected);
    let text =
        pipeline.artifact(Artifact::Assembly, "f", &"hexagon-32-noos-hvx".parse().unwrap())?;
    Ok(String::from_utf8(text).unwrap())
}

fn looks_up<T: Element + PartialEq>(entries: usize, entry: fn(i32) -> T) -> Result<bool> {
    let table = ImageParam::new(T::TYPE, 1, "table");
    table.set(Buffer::from_fn(&[entries], |at| entry(at[0].wrapping_mul(0x0123_4567) / 3))?);
    let index = |input: &ImageParam, x| cast::<i32>(input.at(x)) * 13 % entries as i32;
    Ok(selected::<T>(|input, x| table.at(index(input, x)))?.contains("vlut32"))
}

#[test]
fn hvx_has_its_own_operations_selected() -> Result<()> {
    let wide = |input: &ImageParam, x: Expr| cast::<i16>(input.at(x));
    let pair = |input: &ImageParam, x: Var| (wide(input, x.into()), wide(input, x + 500));
    let with = |combine: fn(Expr, Expr) -> Expr| {
        selected::<u8>(|input, x| {
            let (a, b) = pair(input, x);
            combine(a, b)
        })
    };
    assert!(with(|a, b| (a + b + 1) / 2)?.contains("vavg("));
    assert!(with(|a, b| abs(a - b))?.contains("vabsdiff("));
    assert!(with(|a, b| clamp((a * 5 - b * 3) >> 1, 0, 255))?.contains("):sat"));
    assert!(with(|a, b| (a * 5 + b * 3) >> 3)?.contains("vmpa("));
    let taps = |step| {
        move |input: &ImageParam, x: Var| {
            (1..3).fold(wide(input, x * step), |sum, at| sum + wide(input, x * step + at) * at)
        }
    };
    assert!(selected::<u8>(taps(1))?.contains("valign("));
    assert!(selected::<u8>(taps(3))?.contains("delta("));
    assert!(
        looks_up(256, |it| it as u8)? && looks_up(256, |it| it as u16)? && looks_up(100, |it| it)?
    );
    assert!(looks_up(17, |it| it as u8)? && looks_up(1000, |it| it as u8)?);
    assert!(!looks_up(3000, |it| it as u16)?);
    assert!(selected::<u8>(|input, x| input.at((x * 333 + 7) / 101))?.contains("vlut32"));
    assert!(with(|a, b| (&a - 100) * 99 / (&b - 9) + a % b)?.matches("vcmp.gt(").count() > 16);
    let dot = |input: &ImageParam, x: Var| {
        let product = |at| cast::<i32>(input.at(x * 4 + at)) * cast::<i8>(input.at(at + 40));
        (1..4).fold(product(0), |sum, at| sum + product(at))
    };
    assert!(selected::<i32>(dot)?.contains("vrmpy("));
    Ok(())
}

/// `out(x) = 2 * gain * input(x) + 1`, in three stages of which the middle one is on the DSP.
fn sandwich(target: &str) -> Result<Pipeline> {
    let [x] = vars(["x"]);
    let gain = Param::new(Type::U16, "gain");
    let input = ImageParam::new(Type::U8, 1, "input");
    let doubled = Func::define("doubled", x, cast::<u16>(input.at(x)) * 2)?;
    let scaled = Func::define("scaled", x, doubled.at(x) * &gain)?;
    let out = Func::define("out", x, scaled.at(x) + 1)?;
    doubled.compute_root()?;
    scaled.compute_root()?.hexagon()?.vectorize_by(x, 64)?;
    Pipeline::for_target(&[out], &[(&input).into(), (&gain).into()], target.parse().unwrap())
}

#[test]
fn host_and_dsp_see_each_others_results() -> Result<()> {
    let pipeline = sandwich("host-hvx")?;
    for (length, gain) in [(200, 3u16), (77, 5)] {
        let input = Buffer::from_fn(&[length], |at| at[0] as u8)?;
        let mut output = Buffer::<u16>::new(&[length])?;
        pipeline.call([(&input).into(), gain.into(), (&mut output).into()])?;
        assert_eq!(output, Buffer::from_fn(&[length], |at| 2 * gain * at[0] as u16 + 1)?);
    }
    Ok(())
}

/// The bytes that are copied for the DSP meanwhile.
fn copied(work: impl FnOnce() -> Result<()>) -> u64 {
    let before = bytes_copied_for_dsp();
    work().unwrap();
    bytes_copied_for_dsp() - before
}

#[test]
fn only_what_is_used_of_foreign_memory_is_copied_and_that_once() -> Result<()> {
    let [x, y] = vars(["x", "y"]);
    let input = ImageParam::new(Type::U8, 2, "input");
    let lower = Func::define("lower", (x, y), input.at((x, y + 8)) + 1)?;
    let out = Func::define("out", (x, y), lower.at((x, y)) + input.at((x, y + 8)))?;
    lower.compute_root()?.hexagon()?.vectorize_by(x, 128)?;
    out.hexagon()?.vectorize_by(x, 128)?;
    let pipeline = Pipeline::for_target(&[out], &[(&input).into()], "host-hvx".parse().unwrap())?;
    let expected = Buffer::from_fn(&[1024, 8], |at| 2 * (at[1] as u8 + 8) + 1)?;

    let input = Buffer::from_fn(&[1024, 64], |at| at[1] as u8)?;
    let mut output = Buffer::<u8>::new(&[1024, 8])?;
    assert_eq!(copied(|| pipeline.call([(&input).into(), (&mut output).into()])), 0);
    assert_eq!(output, expected);

    let input = Buffer::from_vec(&[1024, 64], input.into_vec())?;
    let mut output = Buffer::from_vec(&[1024, 8], vec![0u8; 8192])?;
    assert_eq!(copied(|| pipeline.call([(&input).into(), (&mut output).into()])), 2 * 8192);
    assert_eq!(output, expected);
    Ok(())
}

#[test]
fn the_child_of_a_fork_has_its_own_copy_of_a_shared_buffer() {
    share_with_dsp();
    let mut storage = Storage::<u8>::shared(8192).unwrap();
    storage[5000] = 7;
    let mut status = 0;
    // SAFETY: the child only touches the storage, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            storage[5000] += 1;
            libc::_exit(storage[5000].into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!((libc::WEXITSTATUS(status), storage[5000]), (8, 7));
}

#[test]
fn parallel_loops_run_on_threads_of_the_dsp() -> Result<()> {
    let [x, y] = vars(["x", "y"]);
    let ramp = Func::define("ramp", (x, y), x * y)?;
    let out = Func::define("out", (x, y), ramp.at((x, y)) + ramp.at((x + 1, y)))?;
    out.hexagon()?.parallel(y)?.vectorize_by(x, 32)?;
    // Rows this long are on the heap, which the threads share.
    ramp.compute_at(&out, y)?.vectorize_by(x, 32)?;
    let target: Target = "host-hvx".parse().unwrap();
    let pipeline = Pipeline::for_target(&[out], &[], target.clone())?;
    let expected = Buffer::from_fn(&[2000, 300], |at| (2 * at[0] + 1) * at[1])?;
    assert!(pipeline.realize::<i32>(&[2000, 300])? == expected);
    let object = pipeline.artifact(Artifact::HexagonObject, "ramps", &target)?;
    assert!(object.windows(18).any(|name| name == b"qurt_thread_create"));
    Ok(())
}

#[test]
fn an_inline_function_cannot_be_offloaded() -> Result<()> {
    let [x] = vars(["x"]);
    let inner = Func::define("inner", x, x * 2)?;
    let out = Func::define("out", x, inner.at(x) + 1)?;
    inner.hexagon()?;
    out.vectorize_by(x, 8)?;
    let error = Pipeline::for_target(&[out], &[], "host-hvx".parse().unwrap()).err().unwrap();
    assert!(error.to_string().contains("inner is computed inline"), "{error}");
    Ok(())
}

#[test]
fn a_target_without_a_dsp_is_an_error() {
    let error = sandwich("host").unwrap().compile().unwrap_err().to_string();
    assert!(error.contains("has no DSP; add `-hvx`"), "{error}");
}

/// Stands in for FastRPC. It prints what it is asked, and answers as the DSP would.
const CALLER: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "scale.h"

typeof(scale) other;

typedef struct { void *start; size_t size; } remote_arg;

int remote_handle_open(const char *name, uint32_t *handle) {
    static _Atomic int opening;
    printf(opening++ ? "overlap " : "%s ", name);
    // Long enough for the other threads to arrive.
    usleep(20000);
    opening--;
    *handle = 0;
    return getenv("REFUSE") ? 0x80000406 : 0;
}

#ifdef RECENT
void *rpcmem_alloc(int heap, uint32_t flags, int size) { return printf("+"), malloc(size); }
void rpcmem_free(void *block) { printf("-"), free(block); }

int remote_session_control(uint32_t request, int *data, uint32_t size) {
    return printf("control(%u %d %d %u) ", request, data[0], data[1], size), 0;
}
#endif

int remote_handle_invoke(uint32_t handle, uint32_t scalars, remote_arg *buffers) {
    printf("%x:", scalars);
    for (int at = 1; at < 5; at++) printf("%zu ", buffers[at].size);
    for (int x = 0; x < 100; x++) ((uint16_t *)buffers[4].start)[x] = 41;
    return *(int *)buffers[3].start = 0;
}

void *run(void *function) {
    typeof(scale) *scale = function;
    uint8_t in[100] = {0};
    uint16_t out[100] = {0};
    halide_dimension_t dim = {0, 100, 1};
    halide_buffer_t input = {.host = in, .type = {halide_type_uint, 8, 1}, .dimensions = 1, .dim = &dim};
    halide_buffer_t output = {.host = (uint8_t *)out, .type = {halide_type_uint, 16, 1}, .dimensions = 1, .dim = &dim};
    int status = scale(&input, 3, &output);
    status |= scale(&input, 3, &output);
    printf("%d %d", status, out[99]);
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    int count = getenv("RACE") ? 2 : 0;
    for (int at = 0; at < count; at++) pthread_create(&threads[at], NULL, run, at ? other : scale);
    run(scale);
    for (int at = 0; at < count; at++) pthread_join(threads[at], NULL);
}
"#;

#[test]
fn a_host_object_calls_fastrpc() -> Result<()> {
    let folder = Folder::with("");
    let target = "x86-64-linux-hvx";
    let pipeline = sandwich(target)?;
    let target = target.parse().unwrap();
    folder.write("main.c", CALLER);
    pipeline.compile_to(Artifact::Header, folder.path("scale.h"), "scale", &target)?;
    pipeline.compile_to(Artifact::Object, folder.path("scale.o"), "scale", &target)?;
    pipeline.compile_to(Artifact::Object, folder.path("other.o"), "other", &target)?;
    let shell = |script: &str| {
        let output =
            Command::new("sh").args(["-c", script]).current_dir(folder.path("")).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    assert_eq!(shell("ld.lld-22 -shared scale.hexagon.o -o skel.so"), "");
    let call = "30200:200 200 4 200 ";
    assert_eq!(
        shell("cc -pthread main.c scale.o other.o && ./a.out"),
        format!("scale {call}{call}0 42")
    );
    let race = shell("RACE=1 ./a.out");
    assert_eq!(["scale", "other"].map(|name| race.matches(name).count()), [1, 1], "{race}");
    let refusal = "scale: FastRPC failed with the error 0x80000406\n\
        scale: the call to the DSP failed\n";
    assert_eq!(shell("REFUSE=1 ./a.out"), format!("scale scale -23 0{refusal}{refusal}"));
    assert_eq!(
        shell("cc -pthread -DRECENT -rdynamic main.c scale.o other.o && ./a.out"),
        format!("++control(2 3 1 8) scale {call}--++{call}--0 42")
    );
    Ok(())
}

/// The most stack that a function of a disassembled object takes, with those that it calls by name.
fn stack_bytes(listing: &str, function: &str) -> u64 {
    // Any other function is the system's.
    let Some((_, rest)) = listing.split_once(&format!("<{function}>:\n")) else { return 0 };
    let body = rest.split("\n\n").next().unwrap();
    let numbers = |after: &'static str| {
        body.split(after).skip(1).map(|text| {
            let digits = text.split(')').next().unwrap().trim_start_matches(['#', '-']);
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap()
        })
    };
    let own: u64 = ["allocframe(#", "r29 = add(r29,#-", "r29 = add(r29,##-"]
        .into_iter()
        .flat_map(numbers)
        .sum();
    let callees = body.lines().filter(|line| line.contains("call ") || line.contains("jump "));
    let callees = callees.filter_map(|line| line.split_once('<')?.1.split_once('>').map(|it| it.0));
    let callees = callees.filter(|&name| name != function && !name.contains('+'));
    own + callees.map(|name| stack_bytes(listing, name)).max().unwrap_or(0)
}

#[test]
fn a_stage_with_large_frames_stays_off_its_callers_stack() -> Result<()> {
    let [x, y] = vars(["x", "y"]);
    let input = ImageParam::new(Type::U8, 2, "input");
    let taps = (0..9).map(|at| cast::<u16>(input.at((x + at % 3, y + at / 3))) * (at + 1));
    let out = Func::define("out", (x, y), cast::<u8>(taps.reduce(|a, b| a + b).unwrap() / 64))?;
    out.hexagon()?.vectorize_by(x, 128)?;
    let pipeline = Pipeline::for_target(&[out], &[(&input).into()], "host-hvx".parse().unwrap())?;
    for (target, artifact, entry) in [
        ("arm-64-android-hvx", Artifact::HexagonObject, "f_skel_invoke"),
        ("hexagon-32-qurt-hvx", Artifact::Object, "f"),
    ] {
        let folder = Folder::with("");
        pipeline.compile_to(artifact, folder.path("f.o"), "f", &target.parse().unwrap())?;
        let script = "ld.lld-22 -shared -Bsymbolic f.o -o f.so && llvm-objdump-22 -d f.so";
        let output = Command::new("sh").args(["-c", script]).current_dir(folder.path("")).output();
        let listing = String::from_utf8(output.unwrap().stdout).unwrap();
        let names = listing.lines().filter_map(|line| line.strip_suffix(">:")?.split_once('<'));
        let deepest = names.map(|(_, name)| stack_bytes(&listing, name)).max().unwrap();
        let on_callers = stack_bytes(&listing, entry);
        assert!(on_callers > 0 && on_callers < 1024, "{target}: {on_callers}");
        assert!(deepest > 4096, "{target}: {deepest} bytes are too few to test with");
    }
    Ok(())
}

#[test]
fn the_stacks_of_qurts_threads_grow_with_the_frames() {
    let stack_for = |frame: u64| {
        let name = manylane_ir::abi::THREAD_STACK_BYTES;
        let text = format!(
            "address_bits 32
            global @{name} global size 4 align 4 = \"00001000\"
            import fn @use(frame: ptr.private, size: ptr.global)
            export fn @f() {{
                slot0: size {frame} align 8
            start:
                frame = slot_address slot0
                size: ptr.global = global_address @{name}
                call @use frame, size
                return
            }}"
        );
        let target = "hexagon-32-qurt-hvx".parse().unwrap();
        let format = manylane_compiler::Format::Code(manylane_compiler::Emit::Asm);
        let assembly = manylane_compiler::compile_module(text.parse().unwrap(), &target, format);
        let assembly = String::from_utf8(assembly.unwrap()).unwrap();
        let (_, data) = assembly.split_once(&format!("{name}:\n")).unwrap();
        data.split('"').nth(1).unwrap().to_owned()
    };
    // The bytes of 0x10_0000 and of 0x31_1000, as the assembler spells them.
    assert_eq!(stack_for(1000), r"\000\000\020");
    assert_eq!(stack_for(3 << 20), r"\000\0201");
}

#[test]
fn a_qurt_object_takes_the_lock_and_runs() -> Result<()> {
    let target = "hexagon-32-qurt-hvx_v65";
    let pipeline = sandwich(target)?;
    let target = target.parse().unwrap();
    let assembly =
        String::from_utf8(pipeline.artifact(Artifact::Assembly, "scale", &target)?).unwrap();
    assert!(
        ["call qurt_hvx_lock", "call qurt_hvx_unlock", "vmpyi("]
            .iter()
            .all(|it| assembly.contains(it))
    );

    let dsp = Simulator::new(false).unwrap();
    let scale = dsp.load(&pipeline.artifact(Artifact::Object, "scale", &target)?, "scale").unwrap();
    let memory = dsp.allocate(1024).unwrap();
    let start = memory.address() as u32;
    // Two `halide_buffer_t`s, their one dimension, and their elements.
    let buffer = |host: u32, bits: u32| {
        [0, 0, 0, start + host, 0, 0, 0x1_0001 | bits << 8, 1, start + 80, 0]
    };
    let mut words = [&buffer(256, 8)[..], &buffer(512, 16), &[0, 100, 1, 0]].concat();
    words.resize(256, 0x0707_0707);
    // SAFETY: the allocation is as long as the words, and the host waits for the call.
    let (status, last) = unsafe {
        let shared = dsp.host_address(start.into());
        shared.cast::<u32>().copy_from(words.as_ptr(), words.len());
        (scale.call([start, 3, start + 40, 0]).unwrap(), shared.add(512 + 198).cast::<u16>().read())
    };
    assert_eq!((status, last), (0, 43));
    Ok(())
}
