//! Random kernels and pipelines as AArch64 code, under QEMU. `cargo xtask test --arm` runs the whole
//! driver that way.

use std::process::Command;

use bytemuck::{bytes_of, cast_slice};
use manylane::pipeline::{Artifact, Machine, Pipeline};
use manylane_compiler::CpuEntry;
use manylane_ir::abi::BLOCK_ALIGN;
use manylane_kernelgen::{Argument, Case, Config, Outcome, check_seeds, seeds};
use manylane_pipelinegen as pipelines;
use manylane_target::Target;

use crate::command::Folder;
use crate::random::{machine_code, variant};

const BASE: u64 = 1 << 36;

/// Maps the file `memory`, and calls `entry` with each four words of its standard input.
const CALLER: &str = r#"
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int entry(long, long, long, long);
    int main(void) {
        int file = open("memory", O_RDWR);
        mmap((void *)(1L << 36), lseek(file, 0, SEEK_END), 3, MAP_SHARED | MAP_FIXED, file, 0);
        alarm(20);
        for (long a[4]; read(0, a, sizeof a);) entry(a[0], a[1], a[2], a[3]);
    }"#;

/// The memory of an emulated process.
#[derive(Default)]
struct Memory(Vec<u8>);

impl Memory {
    fn place(&mut self, bytes: &[u8]) -> u64 {
        self.0.resize((self.0.len() + 1).next_multiple_of(BLOCK_ALIGN as usize), 0);
        self.0.extend(bytes);
        BASE + (self.0.len() - bytes.len()) as u64
    }

    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        self.0[(address - BASE) as usize..][..size].to_vec()
    }

    fn call(
        &mut self,
        objects: &[&Vec<u8>],
        symbol: &str,
        calls: &[[u64; 4]],
    ) -> Result<(), String> {
        let folder = Folder::with("");
        folder.write("main.c", CALLER);
        folder.write("memory", &self.0);
        folder.write("calls", cast_slice::<_, u8>(calls));
        (0..)
            .zip(objects)
            .for_each(|(number, object)| folder.write(&format!("{number}.o"), object));
        let script = format!(
            "aarch64-linux-gnu-gcc -static -pthread -Dentry={symbol} main.c *.o && qemu-aarch64 a.out <calls"
        );
        let status = Command::new("sh").args(["-c", &script]).current_dir(folder.path("")).status();
        self.0 = std::fs::read(folder.path("memory")).unwrap();
        status.unwrap().success().then_some(()).ok_or_else(|| "the program failed".to_owned())
    }
}

/// Odd seeds get every optional instruction.
fn target(seed: u64) -> Target {
    let features = ["", "-armv81a-arm_dot_prod-arm_fp16"][seed as usize % 2];
    format!("arm-64-linux{features}").parse().unwrap()
}

pub fn execute(case: &Case, compiled: &CpuEntry) -> Outcome {
    let mut memory = Memory::default();
    let starts: Vec<u64> = case.arguments.iter().map(|it| memory.place(it.bytes())).collect();
    let addresses = case.arguments.iter().zip(&starts).map(|(argument, &start)| match *argument {
        Argument::Alias { argument, offset } => starts[argument] + offset,
        _ => start,
    });
    let entry = case.entry(compiled.granule, compiled.scratch_bytes);
    let (block, launch) = entry.prepare(&case.range, &case.arguments, &Vec::from_iter(addresses));
    let scratch = vec![0; launch.scratch_size as usize];
    let [block, launch, scratch] = [&block, bytes_of(&launch), &scratch].map(|it| memory.place(it));
    let tiles = entry.tiles(&case.range).into_iter();
    let tiles = tiles.map(|tile| memory.place(cast_slice(&[tile.start, tile.end])));
    let calls: Vec<_> = tiles.map(|tile| [block, launch, tile, scratch]).collect();
    let objects = Vec::from_iter(compiled.earlier_objects.iter().chain([&compiled.output]));
    memory.call(&objects, &compiled.symbol, &calls)?;
    let result = |(it, start): (&Argument, u64)| memory.read(start, it.bytes().len());
    Ok(case.arguments.iter().zip(starts).map(result).map(Argument::Buffer).collect())
}

#[test]
fn random_kernels_agree() {
    check_seeds(4000..4016, &Config { sub_group_size: 4, ..Config::default() }, |case| {
        let (facts, options) = variant(case);
        execute(case, &machine_code(case, &facts, &target(case.seed), options)?)
    });
}

/// Places the elements and a `halide_buffer_t`, and returns the address of each.
fn place_array(
    memory: &mut Memory,
    pipelines::Array { ty, dims, bytes }: &pipelines::Array,
) -> [u64; 2] {
    let host = memory.place(bytes);
    let shape: Vec<_> = dims.iter().map(|it| [it.min, it.extent, it.stride, 0]).collect();
    let shape = memory.place(cast_slice(&shape));
    let code = if ty.is_float() { 2 } else { u64::from(!ty.is_signed()) };
    let kind = code | u64::from(ty.bytes()) << 11 | 1 << 16 | (dims.len() as u64) << 32;
    [host, memory.place(cast_slice(&[0, 0, host, 0, kind, shape, 0]))]
}

#[test]
fn random_pipelines_agree() {
    for seed in seeds(4000..4006) {
        let machine = &Machine::new(target(seed), 2);
        let case = pipelines::Case::random(seed, machine);
        let pipeline = Pipeline::with_inputs(case.program.outputs(), case.program.inputs());
        let object = pipeline.unwrap().artifact(Artifact::Object, "f", &machine.target).unwrap();
        let mut memory = Memory::default();
        let place = |argument: &pipelines::Argument| match argument {
            pipelines::Argument::Scalar(bits) => [memory.place(bytes_of(bits)); 2],
            pipelines::Argument::Array(array) => place_array(&mut memory, array),
        };
        let (hosts, list): (Vec<_>, Vec<_>) =
            case.arguments.iter().map(place).map(<(_, _)>::from).unzip();
        let list = memory.place(cast_slice(&list));
        memory.call(&[&object], "f_argv", &[[list, 0, 0, 0]]).unwrap();
        let mut after = case.arguments.clone();
        for (argument, host) in after.iter_mut().zip(hosts) {
            if let pipelines::Argument::Array(array) = argument {
                array.bytes = memory.read(host, array.bytes.len());
            }
        }
        case.assert_result(&after, machine, &format!("seed {seed}"));
    }
}

#[test]
fn neon_has_its_own_instructions() {
    for (body, instructions) in [
        ("vstore3(vload3(i, a).zxy + (uchar)1, i, b);", &["ld3", "st3"][..]),
        ("constant uchar table[16] = {3, 1, 4, 1, 5, 9, 2, 6}; b[i] = table[a[i] & 15];", &["tbl"]),
        ("((global uint *)b)[i] = dot(vload4(i, a), vload4(i + 9, a));", &["udot"]),
        // The last to count itself may read what the others have stored.
        ("if (atomic_inc((global int *)b) == 9) b[4] = a[0];", &["ldaddal"]),
    ] {
        let folder = Folder::with(&format!(
            "kernel void k(global uchar *a, global uchar *b) {{ int i = get_global_id(0); {body} }}"
        ));
        let code = folder.run(&format!("compile k.cl --emit asm --target {}", target(1)));
        assert!(instructions.iter().all(|it| code.contains(it)), "{body}\n{code}");
    }
}

/// A difference whose top bit is set must not be negated.
#[test]
fn a_scalar_distance_is_not_an_absolute_value() {
    for ty in ["uint", "ulong"] {
        let folder = Folder::with(&format!(
            "kernel void k(global {ty} *p) {{ p[2] = abs_diff(p[0] & 4095, p[1] | 4096); }}"
        ));
        for (target, negation) in [("arm-64-linux", "cneg"), ("arm-32-linux", "rsbmi")] {
            let code = folder.run(&format!("compile k.cl --emit asm --target {target}"));
            assert!(!code.contains(negation) && !code.contains("asr #31"), "{code}");
        }
    }
}
