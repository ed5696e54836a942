//! A pipeline as C, for compilers that reach machines which ours does not.
//!
//! It spells the scalar IR of [`Program::standalone`]. Integers are unsigned, so that they wrap, and
//! every pointer is a `char *`. Vector loops are plain ones, for the C compiler to vectorize.

use std::fmt::Write as _;

use manylane_ir::{
    AtomicOp, BinaryOp, Block, CastOp, Comparison, Edge, FuncId, Function, LaunchFacts, Module, Op,
    Scalar, Terminator, Type, UnaryOp, Value,
};
use manylane_opt as opt;
use manylane_target::{Os, Target};

use super::Constant;
use crate::{ErrorKind, Machine, Program, Result, bail, ensure};

impl Program {
    /// Defines what [`Program::header`] declares. The code runs on one thread, and prints nothing.
    pub fn c_source(
        &self,
        name: &str,
        constants: &[Constant],
        machine: &Machine,
    ) -> Result<String> {
        ensure!(!self.has_hexagon_stages(), "{name} has stages for a DSP, which C cannot call");
        ensure!(machine.gpu.is_none(), "C source cannot use a GPU: compile {name} to an object");
        let target = Target { os: Os::Noos, ..machine.target.clone() };
        let machine = &Machine { target, threads: 1, ..machine.clone() };
        let (mut module, ..) = self.entry_points(name, constants, machine)?;
        make_scalar(&mut module)?;
        let bytes = module.address_bits / 8;
        let mut text = include_str!("c_source.h").to_owned();
        text += &format!(
            "\ntypedef char manylane_pointers_have_{bytes}_bytes[sizeof(char *) == {bytes} ? 1 : -1];\n\n"
        );
        for (id, global) in module.globals.iter() {
            let bytes: String = global.initial.iter().map(|byte| format!("{byte},")).collect();
            let [size, align] = [global.size, global.align.into()];
            text += &format!(
                "static unsigned char manylane_{}[{size}] __attribute__((aligned({align}))) = {{{bytes}}};\n",
                id.as_u32()
            );
        }
        let defined = || module.functions.iter().filter(|(_, function)| !function.imported);
        let printer = |id| Printer { module: &module, function: &module.functions[id], id };
        for (id, _) in defined() {
            text += &(printer(id).signature() + ";\n");
        }
        for (id, _) in defined() {
            text += &printer(id).definition()?;
        }
        Ok(text)
    }
}

/// The math library computes with short vectors, and passes them between its functions.
fn make_scalar(module: &mut Module) -> Result<()> {
    let facts = &LaunchFacts::default();
    let options = opt::Options { narrow: false, inline_all: true, ..opt::Options::default() };
    opt::optimize(module, None, facts, &options)
        .map_err(|it| ErrorKind::Limit.error(it.to_string()))?;
    let context = &opt::Context::new(module.address_bits, facts);
    let defined = module.functions.values_mut().filter(|function| !function.imported);
    defined.for_each(|function| opt::split_vectors(function, context));
    Ok(())
}

fn c_type(ty: Type) -> String {
    match ty.scalar {
        Scalar::Void => "void".into(),
        Scalar::Bool => "bool".into(),
        Scalar::F16 => "_Float16".into(),
        Scalar::F32 => "float".into(),
        Scalar::F64 => "double".into(),
        Scalar::Ptr(_) => "char *".into(),
        _ => format!("uint{}_t", ty.bits()),
    }
}

/// One operand.
#[derive(Clone)]
struct Operand {
    text: String,
    ty: Type,
}

impl std::fmt::Display for Operand {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Operand {
    fn signed(&self) -> String {
        if self.ty.is_bool() {
            format!("-(int){self}")
        } else {
            format!("(int{}_t){self}", self.ty.bits())
        }
    }

    /// C promotes a narrow integer to an `int`, whose arithmetic may not overflow.
    fn wrapping(&self) -> String {
        if self.ty.bits() < 32 { format!("(uint32_t){self}") } else { self.to_string() }
    }

    /// A function of `math.h` for this type.
    fn math(&self, name: &str, args: &[&Operand]) -> String {
        let args: Vec<String> = args.iter().map(ToString::to_string).collect();
        format!("{name}{}({})", if self.ty == Type::F32 { "f" } else { "" }, args.join(", "))
    }
}

struct Printer<'a> {
    module: &'a Module,
    function: &'a Function,
    id: FuncId,
}

impl Printer<'_> {
    fn name(&self, id: FuncId) -> String {
        let function = &self.module.functions[id];
        if function.exported || function.imported {
            function.name.clone()
        } else {
            format!("manylane_f{}", id.as_u32())
        }
    }

    fn signature(&self) -> String {
        let function = self.function;
        let declare =
            |&param: &Value| format!("{} {}", c_type(function.ty(param)), self.operand(param));
        let params: Vec<String> = function.params().iter().map(declare).collect();
        let linkage = if function.exported { "MANYLANE_EXPORT" } else { "static inline" };
        let result = if function.exported { "int".into() } else { c_type(function.result) };
        format!("{linkage} {result} {}({})", self.name(self.id), params.join(", "))
    }

    fn operand(&self, value: Value) -> Operand {
        let ty = self.function.ty(value);
        let bits = match self.function[value].op {
            Op::Const(bits) => bits,
            Op::Undef => 0,
            _ => return Operand { text: format!("v{}", value.as_u32()), ty },
        };
        let text = match ty {
            Type::F64 => format!("manylane_double({bits}ull)"),
            Type::F32 => format!("manylane_float({bits}u)"),
            Type::F16 => format!(
                "(_Float16)manylane_float({}u)",
                half::f16::from_bits(bits as u16).to_f32().to_bits()
            ),
            _ => format!("({}){bits}ull", c_type(ty)),
        };
        Operand { text, ty }
    }

    fn definition(&self) -> Result<String> {
        let function = self.function;
        let mut blocks = vec![Function::ENTRY];
        let mut visited = 0;
        while let Some(&block) = blocks.get(visited) {
            for next in function.successors(block) {
                blocks.extend((!blocks.contains(&next)).then_some(next));
            }
            visited += 1;
        }
        let mut text = format!("\n{} {{\n", self.signature());
        let mut line = |line: String| writeln!(text, "{line}").expect("strings grow");
        for (slot, data) in function.slots.iter() {
            let [slot, size, align] = [slot.as_u32(), data.size.max(1), data.align];
            line(format!("    char s{slot}[{size}] __attribute__((aligned({align})));"));
        }
        // C++ does not let a jump pass a declaration.
        for &block in &blocks {
            let params = function[block].params.iter().filter(|_| block != Function::ENTRY);
            for value in params.chain(&function[block].insts).map(|&it| self.operand(it)) {
                ensure!(
                    !value.ty.is_vector(),
                    "a math function of this pipeline cannot be written as C"
                );
                if value.ty != Type::VOID {
                    line(format!("    {} {value};", c_type(value.ty)));
                }
            }
        }
        for &block in &blocks {
            line(format!("b{}:", block.as_u32()));
            for &inst in &function[block].insts {
                line(format!("    {};", self.instruction(inst)?));
            }
            line(format!("    {}", self.terminator(block)));
        }
        Ok(text + "}\n")
    }

    /// All the arguments are read before any parameter is written.
    fn jump(&self, edge: &Edge) -> String {
        let pairs = || self.function[edge.block].params.iter().zip(&edge.args).enumerate();
        let reads = pairs().map(|(at, (_, &arg))| {
            format!("{} t{at} = {}; ", c_type(self.function.ty(arg)), self.operand(arg))
        });
        let writes = pairs().map(|(at, (&param, _))| format!("{} = t{at}; ", self.operand(param)));
        format!("{{ {}goto b{}; }}", reads.chain(writes).collect::<String>(), edge.block.as_u32())
    }

    fn terminator(&self, block: Block) -> String {
        match &self.function[block].terminator {
            Terminator::Jump(edge) => self.jump(edge),
            Terminator::Branch { condition, edges } => {
                format!(
                    "if ({}) {} else {}",
                    self.operand(*condition),
                    self.jump(&edges[0]),
                    self.jump(&edges[1])
                )
            }
            Terminator::Switch { value, cases, edges } => {
                let value = self.operand(*value);
                let test =
                    |(case, edge)| format!("if ({value} == {case}ull) {} else ", self.jump(edge));
                cases.iter().zip(edges).map(test).collect::<String>()
                    + &self.jump(&edges[cases.len()])
            }
            Terminator::Return(None) => "return;".into(),
            Terminator::Return(Some(value)) => format!("return {};", self.operand(*value)),
            Terminator::Unreachable => "abort();".into(),
        }
    }

    fn instruction(&self, inst: Value) -> Result<String> {
        let data = &self.function[inst];
        let result = self.operand(inst);
        let args: Vec<Operand> = data.args.iter().map(|&arg| self.operand(arg)).collect();
        let list =
            |args: &[Operand]| args.iter().map(|it| &it.text[..]).collect::<Vec<_>>().join(", ");
        let store = |place: &Operand, value: &Operand| {
            format!("{{ {} t = {value}; memcpy({place}, &t, sizeof t); }}", c_type(value.ty))
        };
        let load = |place: &Operand| format!("memcpy(&{result}, {place}, sizeof {result})");
        let value = match (&data.op, &args[..]) {
            (&Op::Unary(op), [x]) => unary(op, x),
            (&Op::Binary(op), [x, y]) => binary(op, x, y),
            (&Op::Compare(relation), [x, y]) => compare(relation, x, y),
            (Op::Fma, [x, y, z]) => x.math("fma", &[x, y, z]),
            (Op::Select, [condition, x, y]) => format!("{condition} ? {x} : {y}"),
            (Op::Cast(CastOp::Bitcast), [x]) => {
                return Ok(store(&Operand { text: format!("&{result}"), ..result }, x));
            }
            (&Op::Cast(op), [x]) => cast(op, x, data.ty),
            (Op::SlotAddress(slot), _) => format!("s{}", slot.as_u32()),
            (Op::GlobalAddress(global), _) => format!("manylane_{}", global.as_u32()),
            (&Op::FunctionAddress(id), _) => self.name(id),
            (Op::PtrAdd, [pointer, offset]) => {
                format!("(uintptr_t){pointer} + (uintptr_t){}", offset.signed())
            }
            // With one thread, an atomic access is a plain one.
            (Op::Load(_), [place]) => return Ok(load(place)),
            (Op::Store(_), [place, value]) => return Ok(store(place, value)),
            (Op::Atomic(atomic), [place, values @ ..]) => {
                let new = match (atomic.op, values) {
                    (AtomicOp::Update(op), [x]) => binary(op, &result, x),
                    (AtomicOp::CompareExchange, [old, new]) => {
                        format!("{result} == {old} ? {new} : {result}")
                    }
                    _ => return Ok(load(place)),
                };
                return Ok(format!(
                    "{}; {}",
                    load(place),
                    store(place, &Operand { text: new, ty: data.ty })
                ));
            }
            (Op::Copy(_), all) => return Ok(format!("memmove({})", list(all))),
            (Op::Fill(_), all) => return Ok(format!("memset({})", list(all))),
            (Op::Prefetch, [place]) => return Ok(format!("__builtin_prefetch({place})")),
            (Op::Fence(..), _) => return Ok(String::new()),
            (&Op::Call(id), all) => format!("{}({})", self.name(id), list(all)),
            (Op::CallIndirect, [address, rest @ ..]) => {
                let types: Vec<String> = rest.iter().map(|it| c_type(it.ty)).collect();
                format!(
                    "(({} (*)({})){address})({})",
                    c_type(data.ty),
                    types.join(", "),
                    list(rest)
                )
            }
            (&Op::CallLanes { callee, .. }, [count, rest @ ..]) => {
                let lane = Operand { text: "lane".into(), ty: Type::I32 };
                let args = list(&[&[lane], rest].concat());
                return Ok(format!(
                    "for (int32_t lane = 0; lane < {}; lane++) {}({args})",
                    count.signed(),
                    self.name(callee)
                ));
            }
            (op, _) => bail!(Internal, "C has no spelling for {op:?}"),
        };
        Ok(if data.ty == Type::VOID {
            value
        } else {
            format!("{result} = ({})({value})", c_type(data.ty))
        })
    }
}

fn unary(op: UnaryOp, x: &Operand) -> String {
    let bits = x.ty.bits();
    match op {
        UnaryOp::Not if x.ty.is_bool() => format!("!{x}"),
        UnaryOp::Not => format!("~{x}"),
        UnaryOp::Abs => format!("{} < 0 ? -{} : {x}", x.signed(), x.wrapping()),
        UnaryOp::Clz => format!("{x} ? __builtin_clzll({x}) - {} : {bits}", 64 - bits),
        UnaryOp::Ctz => format!("{x} ? __builtin_ctzll({x}) : {bits}"),
        UnaryOp::Popcount => format!("__builtin_popcountll({x})"),
        UnaryOp::Fneg => format!("-{x}"),
        UnaryOp::Fabs => x.math("fabs", &[x]),
        UnaryOp::Sqrt => x.math("sqrt", &[x]),
        UnaryOp::Floor => x.math("floor", &[x]),
        UnaryOp::Ceil => x.math("ceil", &[x]),
        UnaryOp::RoundToZero => x.math("trunc", &[x]),
        UnaryOp::RoundEven => x.math("rint", &[x]),
        UnaryOp::RsqrtEstimate => format!("1 / {}", x.math("sqrt", &[x])),
        UnaryOp::RecipEstimate => format!("1 / {x}"),
    }
}

fn binary(op: BinaryOp, x: &Operand, y: &Operand) -> String {
    use BinaryOp::*;
    let bits = x.ty.bits();
    let [ux, sx, sy] = [x.wrapping(), x.signed(), y.signed()];
    let count = format!("({y} & {})", bits - 1);
    let [most, all] =
        [u64::MAX >> (65 - bits.max(2)), u64::MAX >> (64 - bits)].map(|it| format!("{it}ull"));
    // Where a signed result has overflowed, the true one lies on the side of the first operand.
    let saturated = |name: &str| {
        format!(
            "({{ int{bits}_t t; __builtin_{name}_overflow({sx}, {sy}, &t) ? {most} + ({sx} < 0) : (uint64_t)t; }})"
        )
    };
    match op {
        Add => format!("{ux} + {y}"),
        Sub => format!("{ux} - {y}"),
        Mul => format!("{ux} * {y}"),
        Sdiv => format!("{y} == 0 ? 0 : {sy} == -1 ? -{ux} : (uint64_t)({sx} / {sy})"),
        Udiv => format!("{y} ? {x} / {y} : 0"),
        Srem => format!("{y} == 0 ? {x} : {sy} == -1 ? 0 : (uint64_t)({sx} % {sy})"),
        Urem => format!("{y} ? {x} % {y} : {x}"),
        And => format!("{x} & {y}"),
        Or => format!("{x} | {y}"),
        Xor => format!("{x} ^ {y}"),
        Shl => format!("{ux} << {count}"),
        Lshr => format!("{x} >> {count}"),
        Ashr => format!("{sx} >> {count}"),
        RotateLeft => format!("{ux} << {count} | {x} >> (-{count} & {})", bits - 1),
        Smin => format!("{sy} < {sx} ? {y} : {x}"),
        Smax => format!("{sy} > {sx} ? {y} : {x}"),
        Umin => format!("{y} < {x} ? {y} : {x}"),
        Umax => format!("{y} > {x} ? {y} : {x}"),
        SaddSat => saturated("add"),
        SsubSat => saturated("sub"),
        UaddSat => format!("{y} > {all} - {x} ? {all} : {ux} + {y}"),
        UsubSat => format!("{y} > {x} ? 0 : {ux} - {y}"),
        SmulHigh if bits == 64 => {
            format!("manylane_high({x}, {y}) - ({sx} < 0 ? {y} : 0) - ({sy} < 0 ? {x} : 0)")
        }
        UmulHigh if bits == 64 => format!("manylane_high({x}, {y})"),
        SmulHigh => format!("(int64_t){sx} * {sy} >> {bits}"),
        UmulHigh => format!("(uint64_t){x} * {y} >> {bits}"),
        SavgDown => format!("({sx} & {sy}) + (({sx} ^ {sy}) >> 1)"),
        UavgDown => format!("({x} & {y}) + (({x} ^ {y}) >> 1)"),
        SavgUp => format!("({sx} | {sy}) - (({sx} ^ {sy}) >> 1)"),
        UavgUp => format!("({x} | {y}) - (({x} ^ {y}) >> 1)"),
        SabsDiff => format!("{sx} < {sy} ? {y} - {ux} : {ux} - {y}"),
        UabsDiff => format!("{x} < {y} ? {y} - {ux} : {ux} - {y}"),
        Fadd => format!("{x} + {y}"),
        Fsub => format!("{x} - {y}"),
        Fmul => format!("{x} * {y}"),
        Fdiv => format!("{x} / {y}"),
        Fmin => format!("{y} < {x} || {x} != {x} ? {y} : {x}"),
        Fmax => format!("{y} > {x} || {x} != {x} ? {y} : {x}"),
        CopySign => x.math("copysign", &[x, y]),
    }
}

fn compare(relation: Comparison, x: &Operand, y: &Operand) -> String {
    match relation {
        Comparison::Eq | Comparison::Feq => format!("{x} == {y}"),
        Comparison::Ne | Comparison::Fne => format!("{x} != {y}"),
        Comparison::Ult | Comparison::Flt => format!("{x} < {y}"),
        Comparison::Ule | Comparison::Fle => format!("{x} <= {y}"),
        Comparison::Slt => format!("{} < {}", x.signed(), y.signed()),
        Comparison::Sle => format!("{} <= {}", x.signed(), y.signed()),
    }
}

/// What C then converts to `to` by itself.
fn cast(op: CastOp, x: &Operand, to: Type) -> String {
    let limit = |sign_bits: u32| u64::MAX >> (64 - to.bits() + sign_bits);
    match op {
        CastOp::Sext | CastOp::SignedToFloat => x.signed(),
        CastOp::SatSigned => format!("manylane_clamp({}, -{1}ll - 1, {1}ll)", x.signed(), limit(1)),
        CastOp::SatSignedToUnsigned => format!("manylane_clamp({}, 0, {}ll)", x.signed(), limit(0)),
        CastOp::SatUnsigned => format!("{x} > {0}ull ? {0}ull : {x}", limit(0)),
        CastOp::FloatToSigned => format!("(int{}_t){x}", to.bits()),
        CastOp::PtrToInt | CastOp::IntToPtr => format!("(uintptr_t){x}"),
        _ => x.to_string(),
    }
}
