//! Pipelines as machine code: in this process, and in C programs.

use std::process::Command;

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use image::{DynamicImage, GrayAlphaImage, ImageBuffer, Luma, LumaA, Rgb, RgbImage};
use manylane::pipeline::*;
use manylane::runtime::device::hexagon;
use manylane_pipelinegen::{self as generator, Case};
use manylane_target::{GpuModel, GpuTuning};

use crate::command::Folder;

fn view<'a>(array: &generator::Array, words: &'a mut [u64]) -> View<'a> {
    let dims = &array.dims;
    match array.ty {
        Type::U8 => View::of_mut::<u8>(cast_slice_mut(words), dims),
        Type::U16 => View::of_mut::<u16>(cast_slice_mut(words), dims),
        Type::I16 => View::of_mut::<i16>(cast_slice_mut(words), dims),
        Type::U32 => View::of_mut::<u32>(cast_slice_mut(words), dims),
        Type::I32 => View::of_mut::<i32>(cast_slice_mut(words), dims),
        _ => View::of_mut::<f32>(cast_slice_mut(words), dims),
    }
    .unwrap()
}

#[test]
fn random_pipelines_agree_with_plain_evaluation() {
    let machine = &Machine::new(Target::from_environment().unwrap(), 2);
    manylane_kernelgen::seeds(1000..1016)
        .for_each(|seed| check_case(&Case::random(seed, machine), machine, seed));
}

#[test]
fn fused_and_concurrent_producers_agree_with_plain_evaluation() {
    let machine = &Machine::new(Target::from_environment().unwrap(), 2);
    manylane_kernelgen::seeds(1500..1510)
        .for_each(|seed| check_case(&Case::with_siblings(seed, machine), machine, seed));
}

#[test]
fn an_extern_function_is_given_what_it_asks_for() -> Result<()> {
    struct Reversal;
    impl Extern for Reversal {
        fn query(&self, arguments: &mut [(Type, Queried)], output: &[Dim]) -> Result<()> {
            let Dim { min, extent, .. } = output[0];
            arguments[0].1 = Queried::Open(vec![Dim { min: 1 - min - extent, extent, stride: 1 }]);
            Ok(())
        }

        fn compute(&self, arguments: &[Argument], outputs: &mut [View]) -> Result<()> {
            let Argument::Buffer(source) = &arguments[0] else { panic!("it is a function") };
            let result = outputs[0].as_mut_slice::<i32>()?;
            result.copy_from_slice(source.as_slice()?);
            result.reverse();
            Ok(())
        }
    }
    let [x] = vars(["x"]);
    let cubes = ExternArgument::Func(Func::define("cubes", x, x * x * x)?);
    let mirrored = Func::new("mirrored");
    mirrored.define_extern(Reversal, &[cubes], &[Type::I32], &[x])?;
    let out = Func::define("out", x, mirrored.at(x + 1))?;
    assert_eq!(out.realize::<i32>(&[3])?.into_vec(), [-1, -8, -27]);
    Ok(())
}

/// The CPU device runs the kernels, unless `MANYLANE_GPU_TARGET` is a target such as `host-cuda`.
fn some_device(seed: u64) -> Accelerator {
    let device = match std::env::var("MANYLANE_GPU_TARGET") {
        Ok(target) => Accelerator::required_by(&target.parse().unwrap()),
        Err(_) => Accelerator::own(&manylane::Device::cpu().unwrap()),
    };
    let models = [GpuModel::Nvidia, GpuModel::T800, GpuModel::G76];
    // So that even a small case gives each thread several points.
    let tuning = GpuTuning { threads_per_unit: 0, ..models[seed as usize % 3].tuning() };
    device.unwrap().with_tuning(tuning)
}

#[test]
pub fn random_gpu_schedules_agree_with_plain_evaluation() {
    for seed in manylane_kernelgen::seeds(2000..2010) {
        let gpu = Some(some_device(seed).describe());
        let machine = &Machine { gpu, ..Machine::new(Target::from_environment().unwrap(), 2) };
        check_case(&Case::random(seed, machine), machine, seed);
    }
}

#[test]
fn gpu_schedules_agree_on_a_stand_in_for_a_gpu() {
    crate::gpu::on_stand_in(90, random_gpu_schedules_agree_with_plain_evaluation);
}

pub fn check_case(case: &Case, machine: &Machine, seed: u64) {
    let program = &case.program;
    let context = format!("seed {seed}");
    let pipeline = match machine.gpu {
        Some(_) => Pipeline::on_device(program.outputs(), program.inputs(), &some_device(seed)),
        None => Pipeline::for_target(program.outputs(), program.inputs(), machine.target.clone()),
    }
    .expect(&context);
    if seed % 2 == 1 {
        // So that the call is not the one whose exact shapes are compiled in.
        pipeline.compile().expect(&context);
    }
    check_call(case, machine, &context, |memory| {
        let arguments = case.arguments.iter().zip(memory).map(|(argument, words)| match argument {
            generator::Argument::Array(array) => view(array, words).into(),
            generator::Argument::Scalar(bits) => Argument::Scalar(Type::I32, *bits),
        });
        pipeline.call(arguments).expect(&context);
    });
}

/// Requires that `call` leave the case's results in the memory of its arguments.
pub fn check_call(
    case: &Case,
    machine: &Machine,
    context: &str,
    call: impl FnOnce(&mut [Vec<u64>]),
) {
    let words = |argument: &generator::Argument| match argument {
        generator::Argument::Array(array) => pod_collect_to_vec(&array.bytes),
        generator::Argument::Scalar(_) => Vec::new(),
    };
    let (mut memory, mut after): (Vec<Vec<u64>>, _) =
        (case.arguments.iter().map(words).collect(), case.arguments.clone());
    call(&mut memory);
    for (argument, words) in after.iter_mut().zip(&memory) {
        if let generator::Argument::Array(array) = argument {
            array.bytes = cast_slice(words)[..array.bytes.len()].to_vec();
        }
    }
    case.assert_result(&after, machine, context);
}

#[test]
fn a_buffer_is_transferred_only_when_the_other_side_needs_it() -> Result<()> {
    let device = Accelerator::own(&manylane::Device::cpu().unwrap())?;
    let [x] = vars(["x"]);
    let input = ImageParam::new(Type::I32, 1, "input");
    let doubled = [Func::define("doubled", x, input.at(x) * 2)?];
    let on_device = Pipeline::on_device(&doubled, &[(&input).into()], &device)?;
    let on_host = Pipeline::with_inputs(&doubled, &[(&input).into()])?;
    let mut a = Buffer::from_fn(&[300], |at| at[0])?;
    let mut b = Buffer::<i32>::new(&[300])?;
    on_device.call([(&a).into(), (&mut b).into()])?;
    on_device.call([(&b).into(), (&mut a).into()])?;
    assert!(a.residence().device_dirty() && b.residence().device_dirty());
    a[[1]] += 1;
    on_device.call([(&a).into(), (&mut b).into()])?;
    assert_eq!(b.clone().into_vec()[..3], [0, 10, 16]);
    assert!(!a.residence().host_dirty() && !b.residence().device_dirty());
    on_device.call([(&b).into(), (&mut a).into()])?;
    on_host.call([(&a).into(), (&mut b).into()])?;
    on_device.call([(&b).into(), (&mut a).into()])?;
    assert_eq!(a[[1]], 80);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn kernels_and_pipelines_share_a_buffer() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let [x] = vars(["x"]);
    let input = ImageParam::new(Type::I32, 1, "input");
    let doubled = [Func::define("doubled", x, input.at(x) * 2)?];
    let inputs = [(&input).into()];
    // The DSP has memory of its own, as a GPU has.
    let dsp = manylane::Device::new(hexagon::open(hexagon::Simulator::new(false)?));
    for context in [manylane::Context::cpu()?, manylane::Context::new(&dsp)?] {
        let source = "kernel void add(global int *p) { p[get_global_id(0)] += get_global_id(0); }";
        let add = context.build(source)?.kernel("add")?;
        let on_device = Pipeline::on_device(&doubled, &inputs, &Accelerator::from(&context))?;
        let on_host = Pipeline::with_inputs(&doubled, &inputs)?;
        let [a, b] = [context.zeros::<i32>(320)?, context.zeros::<i32>(320)?];
        // SAFETY: there is one thread, the buffers are two, and the kernel stays within them.
        unsafe {
            let [mut from, mut to] = [DeviceArray::new(&a, &[300])?, DeviceArray::new(&b, &[300])?];
            for (round, pipeline) in (1..).zip([&on_device, &on_host, &on_host, &on_device]) {
                add.launch([320], &[&a])?;
                pipeline.call([from.view().into(), to.view().into()])?;
                add.launch([1], &[&b])?;
                let expected = (0..320).map(|at| if at < 300 { 2 * round * at } else { 0 });
                assert!(b.to_vec()?.into_iter().eq(expected), "round {round}");
            }
            let [input, output] = [from.view(), to.view()];
            let residences = [&input, &output].map(|view| view.residence().unwrap());
            on_device.call([input.into(), output.into()])?;
            assert!(residences.iter().all(|it| it.device_dirty()), "the host was given a copy");

            let other = Accelerator::own(&manylane::Device::cpu()?)?;
            let elsewhere = Pipeline::on_device(&doubled, &inputs, &other)?;
            let refusal = elsewhere.call([from.view().into(), to.view().into()]).unwrap_err();
            assert!(refusal.to_string().contains("cannot leave its device"), "{refusal}");
            assert!(DeviceArray::new(&a, &[321]).is_err());
        }
    }
    Ok(())
}

/// A parallel blur of `input`, weighted by a buffer that is compiled in, and scaled by `gain`.
fn blur() -> Result<Pipeline> {
    let [x, y] = vars(["x", "y"]);
    let gain = Param::new(Type::F32, "gain");
    let input = ImageParam::new(Type::U8, 2, "input");
    let taps = ImageParam::new(Type::U8, 1, "taps");
    taps.set(Buffer::from_vec(&[2], vec![1u8, 3])?);
    let rows = Func::define(
        "rows",
        (x, y),
        widening_mul(input.at((x, y)), taps.at(0)) + widening_mul(input.at((x + 1, y)), taps.at(1)),
    )?;
    let blur =
        Func::define("blur", (x, y), cast::<u16>((rows.at((x, y)) + rows.at((x, y + 1))) * &gain))?;
    blur.parallel_by(y, 4)?.vectorize_by(x, 8)?;
    rows.compute_root()?.parallel(y)?;
    Pipeline::with_inputs(&[blur], &[(&input).into(), (&gain).into()])
}

#[test]
fn calls_are_checked() -> Result<()> {
    let blur = blur()?;
    let input = Buffer::from_fn(&[10, 10], |at| at[0] as u8)?;
    let call = |input: Argument, gain: Argument, extents: [usize; 2]| {
        let mut output = Buffer::<u16>::new(&extents)?;
        blur.call([input, gain, (&mut output).into()]).map(|()| output.into_vec())
    };
    let failure = |input, gain, extents| call(input, gain, extents).unwrap_err().to_string();
    let given = || Argument::from(&input);
    let gain = || Argument::from(1f32);
    let too_small = "the input input is too small in dimension 0: 0 to 10 is needed, but it has 0 to 9 \
        (read by rows)";
    assert_eq!(failure(given(), gain(), [10, 9]), too_small);
    assert_eq!(call(given(), gain(), [3, 1])?, [6, 14, 22]);
    assert_eq!(call(given(), gain(), [2, 2])?, [6, 14, 6, 14]);
    // Now it is the compiled code that notices.
    assert_eq!(failure(given(), gain(), [10, 2]), too_small);
    assert_eq!(call(given(), gain(), [0, 100])?, []);
    assert_eq!(failure(given(), 1.into(), [1, 1]), "gain is float32, but is given int32");
    assert_eq!(failure(gain(), gain(), [1, 1]), "input is a buffer, but is given a scalar");
    Ok(())
}

const CALLER: &str = r#"
#include <stdio.h>
#include "blur.h"

int main(void) {
    static uint8_t in[40][50];
    static uint16_t out[39][49];
    for (int i = 0; i < 2000; i++) in[i / 50][i % 50] = i * 7;
    halide_dimension_t from[] = {{0, 50, 1}, {0, 40, 50}}, to[] = {{0, 49, 1}, {0, 39, 49}};
    halide_buffer_t input = {.host = in[0], .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = from};
    halide_buffer_t output = {.host = (uint8_t *)out, .type = {halide_type_uint, 16, 1}, .dimensions = 2, .dim = to};
    int wrong = 0;
    for (int step = 1; step <= 2; step++) {
        to[0] = (halide_dimension_t){0, 49 / step, step};
        wrong |= blur(&input, 2.0f, &output);
        for (int y = 0; y < 39; y++)
            for (int x = 0; x < 49 / step; x++)
                wrong |= out[y][x * step] != 2 * (in[y][x] + in[y + 1][x] + 3 * (in[y][x + 1] + in[y + 1][x + 1]));
    }
    input.type.lanes = output.type.lanes = 0;
    wrong |= blur(&input, 2.0f, &output);
    to[1].min = 1;
    int outside = blur(&input, 2.0f, &output), mistyped = blur(&output, 2.0f, &output);
    input.flags = 2;
    int dirty = blur(&input, 2.0f, &output);
    printf("%d %d %d %d %d\n", wrong, outside, mistyped, dirty, blur(0, 2.0f, &output));
}
"#;

#[test]
fn objects_link_into_c_programs() -> Result<()> {
    let blur = blur()?;
    let host = Target::host().to_string();
    const CLANG_FOR_ARM: &str = "clang-22 --target=arm-linux-gnueabihf -fuse-ld=lld -w";
    for (target, compiler, artifact, file, runner) in [
        (&host[..], "cc", Artifact::StaticLibrary, "blur.a", "env"),
        ("arm-64-linux", "aarch64-linux-gnu-gcc", Artifact::Object, "blur.o", "qemu-aarch64"),
        ("arm-32-linux", CLANG_FOR_ARM, Artifact::Object, "blur.o", "qemu-arm"),
    ] {
        let folder = Folder::with("");
        let target = target.parse().unwrap();
        folder.write("main.c", CALLER);
        blur.compile_to(artifact, folder.path(file), "blur", &target)?;
        blur.compile_to(Artifact::Header, folder.path("blur.h"), "blur", &target)?;
        let run = |program: &str, arguments: &[&str]| {
            let output = Command::new(program)
                .args(arguments)
                .current_dir(folder.path(""))
                .output()
                .expect(program);
            let [out, error] =
                [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            assert!(output.status.success(), "{program}: {error}");
            (out, error)
        };
        let link = format!("{compiler} -Wall -Werror -static -pthread main.c {file} -o main");
        run("env", &link.split(' ').collect::<Vec<_>>());
        let (out, error) = run(runner, &["./main"]);
        assert_eq!(out, "0 -4 -3 -44 -12\n");
        assert!(
            error.starts_with("blur: the input input is too small in dimension 1 (read by "),
            "{error}"
        );
    }
    let android = blur.artifact(Artifact::Assembly, "blur", &"arm-64-android".parse().unwrap())?;
    assert!(String::from_utf8(android).unwrap().contains("blur_argv:"));
    Ok(())
}

/// Stands in for a machine of 16 cores whose files are the pairs of arguments, and counts the threads
/// that share a pipeline's work. It then calls from a child and from several threads.
const MACHINE: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "ramp.h"

static char **files;
static _Atomic int threads = 1;

FILE *__wrap_fopen(const char *path, const char *mode) {
    for (char **file = files; *file; file += 2)
        if (!strcmp(file[0], path)) return fmemopen(file[1], strlen(file[1]), "r");
    return NULL;
}

int __wrap_sched_getaffinity(int process, size_t size, void *mask) {
    memset(memset(mask, 0, size), 255, 2);
    return 0;
}

int __real_pthread_create(pthread_t *, void *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, void *attributes, void *(*start)(void *), void *argument) {
    threads++;
    return __real_pthread_create(thread, attributes, start, argument);
}

static void *check(void *unused) {
    int *out = malloc(300 * 100 * sizeof *out);
    halide_dimension_t dims[] = {{0, 300, 1}, {0, 100, 300}};
    halide_buffer_t output = {.host = (uint8_t *)out, .type = {halide_type_int, 32, 1}, .dimensions = 2, .dim = dims};
    for (int round = 0; round < 3; round++) {
        memset(out, 0, 300 * 100 * sizeof *out);
        if (ramp(&output)) abort();
        for (int at = 0; at < 300 * 100; at++)
            if (out[at] != (2 * (at % 300) + 1) * (at / 300)) abort();
    }
    return free(out), NULL;
}

int main(int count, char **arguments) {
    files = arguments + 1;
    check(NULL);
    int used = threads, status;
    if (fork() == 0) return check(NULL), 0;
    wait(&status);
    pthread_t callers[3];
    for (int at = 0; at < 3; at++) pthread_create(&callers[at], NULL, check, NULL);
    for (int at = 0; at < 3; at++) pthread_join(callers[at], NULL);
    printf("%d", used);
    return status != 0;
}
"#;

#[test]
fn an_object_starts_no_more_threads_than_its_control_group_may_run() -> Result<()> {
    let [x, y] = vars(["x", "y"]);
    let products = Func::define("products", (x, y), x * y)?;
    let ramp = Func::define("ramp", (x, y), products.at((x, y)) + products.at((x + 1, y)))?;
    products.compute_root()?.parallel(y)?;
    ramp.parallel(y)?;
    let pipeline = Pipeline::new(&[ramp])?;
    let folder = Folder::with("");
    folder.write("main.c", MACHINE);
    pipeline.compile_to(Artifact::Object, folder.path("ramp.o"), "ramp", &Target::host())?;
    pipeline.compile_to(Artifact::Header, folder.path("ramp.h"), "ramp", &Target::host())?;
    let wraps = "-Wl,--wrap=fopen,--wrap=sched_getaffinity,--wrap=pthread_create";
    let mut compiler = Command::new("cc");
    compiler.args(["-pthread", wraps, "main.c", "ramp.o"]).current_dir(folder.path(""));
    assert!(compiler.status().unwrap().success());

    let threads = |groups: &str, files: &[(&str, &str)]| {
        let mut program = Command::new(folder.path("a.out"));
        program.env_remove("MANYLANE_THREADS").args(["/proc/self/cgroup", groups]);
        for (name, text) in files {
            program.arg(format!("/sys/fs/cgroup/{name}")).arg(text);
        }
        let output = program.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(threads("0::/\n", &[("cpu.max", "max 100000\n")]), "16");
    assert_eq!(threads("0::/\n", &[("cpu.max", "250000 100000\n")]), "2");
    assert_eq!(threads("0::/hidden/by/container\n", &[("cpu.max", "5000 100000\n")]), "1");
    let nested = [("a/cpu.max", "300000 100000\n"), ("a/b/cpu.max", "500000 100000\n")];
    assert_eq!(threads("0::/a/b\n", &nested), "3");
    let version_1 = [
        ("cpu/job/cpu.cfs_quota_us", "200000\n"),
        ("cpu/job/cpu.cfs_period_us", "50000\n"),
        ("cpu/cpu.cfs_quota_us", "-1\n"),
        ("cpu/cpu.cfs_period_us", "100000\n"),
    ];
    assert_eq!(threads("5:cpuset:/\n4:cpu,cpuacct:/job\n0::/\n", &version_1), "4");
    assert_eq!(threads("5:cpuset:/job\n4:cpuacct,cpu:/\n", &version_1), "16");
    Ok(())
}

#[test]
fn apply_keeps_the_kind_of_a_picture() {
    let folder = Folder::with("");
    let open = |name: &str| image::open(folder.path(name)).unwrap();
    ImageBuffer::from_fn(9, 5, |x, _| Luma([x as u16 * 4000]))
        .save(folder.path("deep.png"))
        .unwrap();
    folder.run("apply blur deep.png out.png");
    assert_eq!(open("out.png").as_luma16().unwrap()[(4, 2)], Luma([16000]));

    GrayAlphaImage::from_fn(9, 5, |x, _| LumaA([x as u8, 200]))
        .save(folder.path("alpha.png"))
        .unwrap();
    folder.run("apply sobel alpha.png out.png");
    assert_eq!(open("out.png").as_luma_alpha8().unwrap()[(4, 2)], LumaA([8, 200]));
    assert!(folder.run("apply histogram alpha.png").starts_with("value,gray,alpha\n0,5,0\n"));
    folder.fails("apply transpose alpha.png out.jpg", "JPEG has neither alpha");

    DynamicImage::from(RgbImage::from_pixel(16, 8, Rgb([90; 3])))
        .save(folder.path("photo.jpg"))
        .unwrap();
    folder.run("apply resize photo.jpg out.jpeg --size 4x6");
    assert_eq!(open("out.jpeg").as_rgb8().unwrap(), &RgbImage::from_pixel(4, 6, Rgb([90; 3])));
    folder.fails("apply resize photo.jpg out.png", "resize needs a size");
    folder.fails("apply sobel photo.jpg out.png --radius 2", "no use for --radius");
    folder.fails("apply blur k.cl out.png", "not a PNG, JPEG, TIFF or WebP file");
}

#[test]
fn a_gradient_is_serialized_and_run() {
    let x = Var::new("x");
    let image = ImageParam::new(Type::F32, 1, "image");
    let gain = Param::new(Type::F32, "gain");
    let all = RDom::new(image.ranges()).unwrap();
    let edges = Boundary::RepeatEdge.around(&image).unwrap();
    let products = Func::define("products", x, edges.at(x) * edges.at(x + 1) * &gain).unwrap();
    let loss = Func::define("loss", (), sum(products.at(all.x()))).unwrap();
    let derivative = propagate_adjoints(&loss, Adjoint::One).unwrap();
    let outputs = [derivative.of_image(&image).unwrap(), derivative.of_param(&gain).unwrap()];
    let original = Pipeline::with_inputs(&outputs, &[(&gain).into(), (&image).into()]).unwrap();

    let bytes = serialize_pipeline(&original).unwrap();
    let inputs = deserialize_parameters(&bytes).unwrap();
    assert_eq!(Vec::from_iter(inputs.iter().map(Input::name)), ["gain", "image"]);
    let pipeline = deserialize_pipeline(&bytes, &inputs).unwrap();
    let pixels = Buffer::from_vec(&[3], vec![1f32, 2.0, 3.0]).unwrap();
    let mut of_image = Buffer::<f32>::new(&[3]).unwrap();
    let mut of_gain = Buffer::<f32>::new(&[]).unwrap();
    let results = [(&mut of_image).into(), (&mut of_gain).into()];
    pipeline.call([10f32.into(), (&pixels).into()].into_iter().chain(results)).unwrap();
    // The loss is gain * (a*b + b*c + c*c).
    assert_eq!(of_image.as_slice(), [20.0, 40.0, 80.0]);
    assert_eq!(of_gain.as_slice(), [17.0]);
}
