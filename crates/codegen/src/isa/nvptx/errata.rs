//! Respells the PTX instructions that NVIDIA's assembler is known to miscompile.
//!
//! The faults are those of CUDA 13.0's optimizer, and the assembler is part of the user's driver.
//! LLVM's instruction selection makes these instructions from many forms of IR, so only its output
//! shows them all. Each has a spelling with the same meaning that the assembler gets right.

use std::collections::HashSet;
use std::fmt::Write;

/// One line of LLVM's output, such as `min.u16 %rs4, %rs3, 255;`.
struct Instruction<'a> {
    /// `min`
    operation: &'a str,
    /// `u16`
    ty: &'a str,
    /// The destination comes first.
    operands: Vec<&'a str>,
}

impl<'a> Instruction<'a> {
    fn parse(line: &'a str) -> Option<Instruction<'a>> {
        let (opcode, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
        let (operation, ty) = opcode.rsplit_once('.')?;
        Some(Instruction { operation, ty, operands: operands.split(',').map(str::trim).collect() })
    }

    fn is_copy(&self) -> bool {
        self.operation == "mov" || self.operation.starts_with("cvt.")
    }
}

pub fn work_around(ptx: &str) -> String {
    let instructions: Vec<_> = ptx.lines().map(Instruction::parse).collect();
    let compared = compared_registers(instructions.iter().flatten());
    let overwritten = zeros_that_products_overwrite(&instructions);
    let mut shifts = ShiftedProducts::default();
    let mut mended = String::with_capacity(ptx.len());
    for (line, instruction) in ptx.lines().zip(&instructions) {
        let respelled = instruction
            .as_ref()
            .and_then(|it| shifts.respell(it).or_else(|| respell(it, &compared, &overwritten)));
        _ = match respelled {
            Some(instructions) => writeln!(mended, "\t{instructions}"),
            None => writeln!(mended, "{line}"),
        };
    }
    mended
}

/// The registers that a comparison reads, or reads a copy of.
fn compared_registers<'a>(
    instructions: impl DoubleEndedIterator<Item = &'a Instruction<'a>>,
) -> HashSet<&'a str> {
    let mut compared = HashSet::new();
    for instruction in instructions.rev() {
        if instruction.operation.starts_with("setp")
            || instruction.is_copy() && compared.contains(instruction.operands[0])
        {
            compared.extend(&instruction.operands[1..]);
        }
    }
    compared
}

/// The registers that a wide product writes, and those that are copied into such a one.
fn zeros_that_products_overwrite<'a>(instructions: &[Option<Instruction<'a>>]) -> HashSet<&'a str> {
    let all = || instructions.iter().flatten();
    let products = all().filter(|it| it.operation.ends_with(".wide"));
    let mut registers: HashSet<_> = products.map(|it| it.operands[0]).collect();
    for copy in all().rev().filter(|it| it.operation == "mov") {
        if registers.contains(copy.operands[0]) {
            registers.extend(&copy.operands[1..]);
        }
    }
    registers
}

fn respell(
    &Instruction { operation, ty, ref operands }: &Instruction,
    compared: &HashSet<&str>,
    overwritten: &HashSet<&str>,
) -> Option<String> {
    Some(match (operation, ty, &operands[..]) {
        // A sum that adds one high product several times loses some of them.
        ("mul.hi", "s32" | "u32", [d, a, b]) => format!("mad.hi.{ty} {d}, {a}, {b}, 0;"),
        // A pair is cleared by a slow instruction. If a product under a predicate may overwrite it, its
        // readers wait only for that product. This zero is one that the assembler cannot see.
        ("mov", "b64", [d, "0"]) if overwritten.contains(d) => format!(
            "{{ .reg .b32 %t; mov.u32 %t, %nctaid.z; shr.u32 %t, %t, 31; mov.b64 {d}, {{%t, %t}}; }}"
        ),
        // The negation of -32768 is taken for 32768. A difference may turn out to be a negation.
        ("neg", "s16", [d, a]) => format!("not.b16 {d}, {a}; add.s16 {d}, {d}, 1;"),
        // `min(min(x, -y), z)` becomes one instruction, which has no negation. So it is for `max`.
        ("neg", "s32", [d, a]) => format!("not.b32 {d}, {a}; add.s32 {d}, {d}, 1;"),
        ("sub", "s16", [d, a, b]) => {
            format!("{{ .reg .b16 %t; not.b16 %t, {b}; add.s16 %t, %t, {a}; add.s16 {d}, %t, 1; }}")
        }
        ("abs", "s16", [d, a]) => in_32_bits("s", d, &[a], "abs.s32 %t0, %t0;"),
        // A magnitude is taken to be positive, which that of the least number is not.
        ("abs", "s32", [d, a]) => {
            format!("{{ .reg .b32 %t; not.b32 %t, {a}; add.s32 %t, %t, 1; max.s32 {d}, %t, {a}; }}")
        }
        ("abs", "s64", [d, a]) => {
            format!("{{ .reg .s64 %t; neg.s64 %t, {a}; max.s64 {d}, %t, {a}; }}")
        }
        // This becomes an instruction on pairs that also does the comparison, of the wrong half.
        ("min" | "max", "s16" | "u16", [d, a, b]) if compared.contains(d) => {
            let sign = &ty[..1];
            in_32_bits(sign, d, &[a, b], &format!("{operation}.{sign}32 %t0, %t0, %t1;"))
        }
        // A sign extension that changes nothing is dropped, and the zero extension after it too.
        ("cvt.s16", "s8", [d, a]) => in_32_bits("u", d, &[a], "cvt.s32.s8 %t0, %t0;"),
        // A later widening may be turned into a second conversion, which fills half a register.
        ("cvt.rzi.s16" | "cvt.rzi.u16", _, [d, a]) => {
            let wide = operation.replace("16", "32");
            in_32_bits("u", d, &[], &format!("{wide}.{ty} %t0, {a};"))
        }
        // Where two such products follow one another, their factors are multiplied in 32 bits.
        ("mul.lo", "s64", [d, a, b]) => by_halves(d, a, large_constant(b)?, "0"),
        ("mad.lo", "s64", [d, a, b, c]) => by_halves(d, a, large_constant(b)?, c),
        _ => return None,
    })
}

/// The operand's value, if it is a constant whose square may not fit in 32 bits.
fn large_constant(operand: &str) -> Option<i64> {
    operand.parse().ok().filter(|&constant| i16::try_from(constant).is_err())
}

/// `a * factor + addend` in 64 bits, from the three products that the machine would use.
fn by_halves(destination: &str, a: &str, factor: i64, addend: &str) -> String {
    let [low, high] = [factor as u32, (factor >> 32) as u32];
    format!(
        "{{ .reg .b32 %t<4>; .reg .b64 %w; mov.b64 {{%t0, %t1}}, {a}; \
         mad.wide.u32 %w, %t0, {low}, {addend}; mov.b64 {{%t2, %t3}}, %w; \
         mad.lo.s32 %t3, %t1, {low}, %t3; mad.lo.s32 %t3, %t0, {high}, %t3; \
         mov.b64 {destination}, {{%t2, %t3}}; }}"
    )
}

/// Extends 16-bit `sources` into `%t0` and `%t1`, runs `body`, and truncates `%t0`.
fn in_32_bits(sign: &str, destination: &str, sources: &[&str], body: &str) -> String {
    let extend = |(index, source)| format!("cvt.{sign}32.{sign}16 %t{index}, {source}; ");
    let extensions: String = sources.iter().enumerate().map(extend).collect();
    format!("{{ .reg .b32 %t<2>; {extensions}{body} cvt.u16.u32 {destination}, %t0; }}")
}

/// Where several sums hold `(a * w) << 4`, the assembler works out `w << 4` once. It then uses that
/// for `(b * w) << 2` too. So products are shifted plainly by one count only, and by any other with
/// a funnel shift, which costs the same.
#[derive(Default)]
struct ShiftedProducts<'a> {
    /// The registers that may hold a product of two registers.
    products: HashSet<&'a str>,
    plain_count: Option<&'a str>,
}

impl<'a> ShiftedProducts<'a> {
    /// Is given each instruction in turn.
    fn respell(&mut self, instruction: &Instruction<'a>) -> Option<String> {
        let is_register = |operand: &str| operand.starts_with('%');
        match (instruction.operation, instruction.ty, &instruction.operands[..]) {
            ("mul.lo" | "mul.wide", _, &[d, _, b]) if is_register(b) => _ = self.products.insert(d),
            (_, _, &[d, a]) if instruction.is_copy() && self.products.contains(a) => {
                _ = self.products.insert(d)
            }
            ("shl", ty @ ("b16" | "b32"), &[d, a, count]) if self.products.contains(a) => {
                let is_plain =
                    !is_register(count) && *self.plain_count.get_or_insert(count) == count;
                let funnel = |d, a| format!("shf.l.clamp.b32 {d}, 0, {a}, {count};");
                return (!is_plain).then(|| match ty {
                    "b16" => in_32_bits("u", d, &[a], &funnel("%t0", "%t0")),
                    _ => funnel(d, a),
                });
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::work_around;

    #[test]
    fn only_a_minimum_that_is_compared_is_widened() {
        let ptx = "min.u16 %rs3, %rs1, 255;
            min.u16 %rs4, %rs2, 255;
            mov.b16 %rs5, %rs4;
            setp.eq.b16 %p1, %rs5, 255;";
        let is_widened: Vec<_> =
            work_around(ptx).lines().map(|it| it.contains("min.u32")).collect();
        assert_eq!(is_widened, [false, true, false, false]);
    }

    #[test]
    fn only_a_zero_that_a_wide_product_may_overwrite_is_hidden() {
        let ptx = "mov.b64 %rd1, 0;
            mov.b64 %rd2, 0;
            mov.b64 %rd3, %rd1;
            mul.wide.u32 %rd3, %r1, 4;";
        let is_hidden: Vec<_> = work_around(ptx).lines().map(|it| it.contains("shr")).collect();
        assert_eq!(is_hidden, [true, false, false, false]);
    }

    #[test]
    fn products_are_shifted_plainly_by_one_count() {
        let ptx = "mul.lo.s32 %r3, %r1, %r2;
            mul.lo.s32 %r4, %r1, 12;
            mov.b32 %r5, %r3;
            shl.b32 %r6, %r3, 4;
            shl.b32 %r7, %r4, 2;
            shl.b32 %r8, %r5, 2;
            shl.b32 %r9, %r5, 4;";
        let mended = work_around(ptx);
        let changed = mended.lines().zip(ptx.lines()).filter(|(now, before)| now != before);
        let changed: Vec<_> = changed.map(|(now, _)| now.trim()).collect();
        assert_eq!(changed, ["shf.l.clamp.b32 %r8, 0, %r5, 2;"]);
    }
}
