//! Pipelines with stages on the Hexagon DSP.
#![allow(unsafe_code)]

use std::process::Command;

use manylane::pipeline::*;
use manylane::runtime::device::hexagon::{Simulator, Transport};
use manylane_pipelinegen::Case;

use crate::command::Folder;
use crate::pipelines::{check_case, seeds};

#[test]
fn random_pipelines_agree_with_plain_evaluation() {
    let machine = &Machine::new("host-hvx".parse().unwrap(), 2);
    for seed in seeds("2000..2006") {
        let output = Case::random(seed, machine).program.outputs()[0].clone();
        // Its producers at the root, and its updates, stay on the host.
        output.hexagon().unwrap();
        check_case(&Case::calling(&mut fastrand::Rng::with_seed(seed), &output), machine, seed);
    }
}

/// `out(x) = 2 * gain * input(x) + 1`, in three stages of which the middle one is on the DSP.
fn sandwich(target: &str) -> Result<Pipeline> {
    let ([x], gain) = (vars(["x"]), Param::new(Type::U16, "gain"));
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

#[test]
fn a_target_without_a_dsp_is_an_error() {
    let error = sandwich("host").unwrap().compile().unwrap_err().to_string();
    assert!(error.contains("has no DSP; add `-hvx`"), "{error}");
}

/// Stands in for FastRPC. It prints what it is asked, and answers as the DSP would.
const CALLER: &str = r#"
#include <stdio.h>
#include "scale.h"

typedef struct { void *start; size_t size; } remote_arg;

int remote_handle_open(const char *name, uint32_t *handle) {
    printf("%s ", name);
    return *handle = 0;
}

int remote_handle_invoke(uint32_t handle, uint32_t scalars, remote_arg *buffers) {
    printf("%x:", scalars);
    for (int at = 1; at < 5; at++) printf("%zu ", buffers[at].size);
    for (int x = 0; x < 100; x++) ((uint16_t *)buffers[4].start)[x] = 41;
    return *(int *)buffers[3].start = 0;
}

int main(void) {
    uint8_t in[100] = {0};
    uint16_t out[100];
    halide_dimension_t dim = {0, 100, 1};
    halide_buffer_t input = {.host = in, .type = {halide_type_uint, 8, 1}, .dimensions = 1, .dim = &dim};
    halide_buffer_t output = {.host = (uint8_t *)out, .type = {halide_type_uint, 16, 1}, .dimensions = 1, .dim = &dim};
    int status = scale(&input, 3, &output);
    status |= scale(&input, 3, &output);
    printf("%d %d", status, out[99]);
}
"#;

#[test]
fn a_host_object_calls_fastrpc() -> Result<()> {
    let (folder, target) = (Folder::with(""), "x86-64-linux-hvx");
    let (pipeline, target) = (sandwich(target)?, target.parse().unwrap());
    folder.write("main.c", CALLER);
    pipeline.compile_to(Artifact::Header, folder.path("scale.h"), "scale", &target)?;
    pipeline.compile_to(Artifact::Object, folder.path("scale.o"), "scale", &target)?;
    let script =
        "cc -pthread main.c scale.o && ld.lld-22 -shared scale.hexagon.o -o skel.so && ./a.out";
    let output =
        Command::new("sh").args(["-c", script]).current_dir(folder.path("")).output().unwrap();
    let call = "30200:200 200 4 200 ";
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(printed, format!("scale {call}{call}0 42"));
    Ok(())
}

#[test]
fn a_qurt_object_takes_the_lock_and_runs() -> Result<()> {
    let target = "hexagon-32-qurt-hvx_v65";
    let (pipeline, target) = (sandwich(target)?, target.parse().unwrap());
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
