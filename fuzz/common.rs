//! What the fuzz targets share. `cargo xtask fuzz` makes their seeds and runs them.

use fastrand::Rng;
use manylane_clc::Dialect;
use manylane_target::Target;

/// The language of a CPU, with pointers of either width.
pub fn dialect(address_bits: u32) -> Dialect {
    let target: Target = "x86-64-linux-avx2".parse().expect("the target is valid");
    Dialect { address_bits, ..manylane_compiler::dialect(&target) }
}

/// Changes source or SPIR-V. Most changes to bytes are refused at once, so three times in four
/// this moves whole tokens, lines, words or instructions.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let input = &data[..size];
    let changed = match random.u8(..4) {
        0 => None,
        _ if manylane_spirv::is_spirv(input) => change_module(input, &mut random),
        _ => change_source(input, &mut random),
    };
    let Some(changed) = changed.filter(|changed| changed.len() <= max_size) else {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    };
    data[..changed.len()].copy_from_slice(&changed);
    changed.len()
}

/// Each line holds words that can often stand for one another.
const KINDS: &str = "\
bool char uchar short ushort int uint long ulong half float double size_t void
char2 uchar3 short4 ushort8 int2 int3 int4 uint4 uint16 long2 half4 float2 float3 float4 float16 double3
global local constant private generic const volatile restrict static extern inline kernel
0 1 2 3 7 31 32 33 64 255 256 65536 2147483647 0x80000000 0xffffffffffffffff 0.0f 0.5 1e38f 1.0h
+ - * / % & | ^ << >> < > <= >= == != && || ,
= += -= *= /= %= &= |= ^= <<= >>=
if while switch
break continue return
x y z w xy wzyx s0 s012 lo hi even odd
get_global_id get_local_id get_group_id get_global_size get_local_size get_num_groups
min max fmin pow rotate mul_hi add_sat hadd abs_diff dot step shuffle sub_group_broadcast
abs clz popcount sqrt sin exp floor isnan any length work_group_reduce_add sub_group_scan_inclusive_max
atomic_add atomic_xchg atomic_min atomic_or";

fn change_source(source: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    if random.u8(..3) == 0 {
        let mut lines: Vec<_> = source.split_inclusive(|&byte| byte == b'\n').collect();
        rearrange(&mut lines, random)?;
        return Some(lines.concat());
    }
    let class = |byte: &u8| match byte {
        b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' => Some("word"),
        _ => b"+-*/%&|^<>=!".contains(byte).then_some("operator"),
    };
    let mut tokens: Vec<_> =
        source.chunk_by(|a, b| class(a).is_some() && class(a) == class(b)).collect();
    let solid: Vec<_> = (0..tokens.len()).filter(|&at| class(&tokens[at][0]).is_some()).collect();
let at = *random.choice(&solid)?;
let other = *random.choice(&solid)?;
    let words = |line: &'static str| line.split(' ').map(str::as_bytes).collect::<Vec<_>>();
    tokens[at] = match KINDS.lines().map(words).find(|kind| kind.contains(&tokens[at])) {
        Some(kind) if random.u8(..8) > 0 => random.choice(kind)?,
        _ if random.bool() => tokens[other],
        _ => random.choice(KINDS.lines().flat_map(words).collect::<Vec<_>>())?,
    };
    Some(tokens.concat())
}

fn change_module(module: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let words: Vec<_> = module.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let (header, mut rest) = words.split_at_checked(5)?;
    let mut instructions = Vec::new();
    while let Some(first) = rest.first() {
        let instruction;
        (instruction, rest) = rest.split_at_checked((first >> 16).max(1) as usize)?;
        instructions.push(instruction.to_vec());
    }
    let other = random.choice(&instructions)?.clone();
    let at = random.usize(..instructions.len());
let length = instructions[at].len();
let operand = random.usize(..instructions[at].len()).max(1);
    match random.u8(..8) {
        0 => rearrange(&mut instructions, random)?,
        1 => instructions[at][0] = other[0],
        2 => instructions[at][0] = instructions[at][0].wrapping_add_signed(random.i32(-8..8)),
        3 => instructions[at].resize(random.usize(1..length + 3), *random.choice(&other)?),
        4 | 5 => *instructions[at].get_mut(operand)? = *other.get(operand)?,
        6 => *instructions[at].get_mut(operand)? ^= random.u32(..16),
        _ => *instructions[at].get_mut(operand)? = random.u32(..) >> random.u8(..32),
    }
    for instruction in &mut instructions {
        instruction[0] = (instruction.len() as u32) << 16 | instruction[0] & 0xffff;
    }
    Some(header.iter().chain(&instructions.concat()).flat_map(|word| word.to_le_bytes()).collect())
}

/// Drops, repeats or moves one of the parts.
fn rearrange<T: Clone>(parts: &mut Vec<T>, random: &mut Rng) -> Option<()> {
let from = random.choice(0..parts.len())?;
let to = random.choice(0..parts.len())?;
    match random.u8(..3) {
        0 => drop(parts.remove(from)),
        1 => parts.insert(to, parts[from].clone()),
        _ => parts.swap(from, to),
    }
    Some(())
}
