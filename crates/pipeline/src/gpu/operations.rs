//! The IR's operations as expressions of OpenCL C.
//!
//! The IR's integers have no sign. They are declared unsigned, so that arithmetic wraps, and are
//! read as signed by the operations that need it.

use std::fmt;

use manylane_ir::{AddressSpace, BinaryOp, CastOp, Comparison, Op, Scalar, Type, UnaryOp};

/// A name or a constant.
pub(super) struct Operand {
    pub text: String,
    pub ty: Type,
    /// Those of each lane of a constant.
    pub bits: Option<u64>,
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Operand {
    pub fn signed(&self) -> String {
        match self.bits {
            Some(bits) if self.ty == Type::I32 && bits < 1 << 31 => bits.to_string(),
            _ if self.ty.is_vector() => format!("as_{}({self})", signed_type(self.ty)),
            _ => format!("({}){self}", signed_type(self.ty)),
        }
    }

    /// C promotes a narrow scalar to an `int`, whose arithmetic may not overflow.
    fn wrapping(&self) -> String {
        let is_promoted = !self.ty.is_vector() && self.ty.bits() < 32;
        if is_promoted { format!("(uint){self}") } else { self.to_string() }
    }
}

pub(super) fn c_type(ty: Type) -> String {
    if ty.is_int() { format!("u{}", signed_type(ty)) } else { signed_type(ty) }
}

pub(super) fn signed_type(ty: Type) -> String {
    let element = match ty.scalar {
        Scalar::Bool => "bool",
        Scalar::I8 => "char",
        Scalar::I16 => "short",
        Scalar::I32 => "int",
        Scalar::I64 => "long",
        Scalar::F16 => "half",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
        Scalar::Void | Scalar::Ptr(_) => unreachable!("only numbers are named"),
    };
    if ty.is_vector() { format!("{element}{}", ty.lanes) } else { element.into() }
}

pub(super) fn constant(ty: Type, bits: u64) -> Operand {
    let name = c_type(ty);
    let text = match ty {
        _ if ty.is_vector() => format!("({name})({})", constant(ty.element(), bits)),
        _ if ty.is_float() => format!("as_{name}({})", constant(Type::int(ty.bits()), bits)),
        Type::I32 => format!("{}u", bits as i32),
        Type::I64 => format!("{bits}ul"),
        _ => format!("({name}){bits}"),
    };
    Operand { text, ty, bits: Some(bits) }
}

pub(super) fn call(name: &str, args: &[impl ToString]) -> String {
    format!("{name}({})", args.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

/// A result that may be signed, to be kept as `ty`. C converts a scalar by itself.
fn kept_as(ty: Type, result: String) -> String {
    if ty.is_vector() { format!("as_{}({result})", c_type(ty)) } else { result }
}

/// An expression to initialize a constant of type `ty` with.
pub(super) fn operation(op: &Op, ty: Type, args: &[Operand]) -> String {
    let x = &args[0];
    let y = &args[args.len() - 1];
    match *op {
        Op::Unary(op) => unary(op, x),
        Op::Binary(op) => binary(op, x, y),
        Op::Compare(Comparison::Eq | Comparison::Feq) => format!("{x} == {y}"),
        Op::Compare(Comparison::Ne | Comparison::Fne) => format!("{x} != {y}"),
        Op::Compare(Comparison::Ult | Comparison::Flt) => format!("{x} < {y}"),
        Op::Compare(Comparison::Ule | Comparison::Fle) => format!("{x} <= {y}"),
        Op::Compare(Comparison::Slt) => format!("{} < {}", x.signed(), y.signed()),
        Op::Compare(Comparison::Sle) => format!("{} <= {}", x.signed(), y.signed()),
        Op::Cast(op) => cast(op, x, ty),
        Op::Select => format!("{x} ? {} : {y}", args[1]),
        Op::Fma => call("fma", args),
        Op::Splat | Op::Concat => call(&format!("({})", c_type(ty)), args),
        Op::Extract => format!("{x}.s{:x}", y.bits.expect("the lane is a constant")),
        _ => unreachable!("a pipeline's kernel has no {op:?}"),
    }
}

fn unary(op: UnaryOp, x: &Operand) -> String {
    match op {
        UnaryOp::Not if x.ty.is_bool() => format!("!{x}"),
        UnaryOp::Not => format!("~{x}"),
        UnaryOp::Fneg => format!("-{x}"),
        UnaryOp::Abs => format!("abs({})", x.signed()),
        UnaryOp::Clz => format!("clz({x})"),
        // `ctz` came with OpenCL C 2.0.
        UnaryOp::Ctz => {
            format!("popcount(({})(~{x} & ({x} - {})))", c_type(x.ty), constant(x.ty, 1))
        }
        UnaryOp::Popcount => format!("popcount({x})"),
        UnaryOp::Fabs => format!("fabs({x})"),
        UnaryOp::Sqrt => format!("sqrt({x})"),
        UnaryOp::Floor => format!("floor({x})"),
        UnaryOp::Ceil => format!("ceil({x})"),
        UnaryOp::RoundToZero => format!("trunc({x})"),
        UnaryOp::RoundEven => format!("rint({x})"),
        UnaryOp::RsqrtEstimate => format!("native_rsqrt({x})"),
        UnaryOp::RecipEstimate => format!("native_recip({x})"),
    }
}

fn binary(op: BinaryOp, x: &Operand, y: &Operand) -> String {
    use BinaryOp::*;
    let ty = x.ty;
    let unsigned = |name| call(name, &[x, y]);
    let signed = |name| kept_as(ty, call(name, &[x.signed(), y.signed()]));
    // C takes a count modulo the width of the promoted type.
    let count = || match y.bits {
        Some(bits) => (bits % u64::from(ty.bits())).to_string(),
        None => format!("({y} & {})", constant(ty, (ty.bits() - 1).into())),
    };
    // A division by 0 may give anything, but must not trap.
    let divisor = || match y.bits {
        Some(bits) => constant(ty, bits.max(1)),
        None => Operand { text: format!("max({y}, {})", constant(ty, 1)), ty, bits: None },
    };
    match op {
        Add => format!("{} + {y}", x.wrapping()),
        Sub => format!("{} - {y}", x.wrapping()),
        Mul => format!("{} * {y}", x.wrapping()),
        Shl => format!("{} << {}", x.wrapping(), count()),
        Lshr => format!("{x} >> {}", count()),
        Ashr => kept_as(ty, format!("{} >> {}", x.signed(), count())),
        Udiv => format!("{x} / {}", divisor()),
        Urem => format!("{x} % {}", divisor()),
        Sdiv => kept_as(ty, format!("{} / {}", x.signed(), divisor().signed())),
        Srem => kept_as(ty, format!("{} % {}", x.signed(), divisor().signed())),
        And => format!("{x} & {y}"),
        Or => format!("{x} | {y}"),
        Xor => format!("{x} ^ {y}"),
        Fadd => format!("{x} + {y}"),
        Fsub => format!("{x} - {y}"),
        Fmul => format!("{x} * {y}"),
        Fdiv => format!("{x} / {y}"),
        // `fmin` may give either of two zeros.
        Fmin => format!("{y} < {x} || {x} != {x} ? {y} : {x}"),
        Fmax => format!("{y} > {x} || {x} != {x} ? {y} : {x}"),
        Smin => signed("min"),
        Umin => unsigned("min"),
        Smax => signed("max"),
        Umax => unsigned("max"),
        SaddSat => signed("add_sat"),
        UaddSat => unsigned("add_sat"),
        SsubSat => signed("sub_sat"),
        UsubSat => unsigned("sub_sat"),
        SmulHigh => signed("mul_hi"),
        UmulHigh => unsigned("mul_hi"),
        SavgDown => signed("hadd"),
        UavgDown => unsigned("hadd"),
        SavgUp => signed("rhadd"),
        UavgUp => unsigned("rhadd"),
        SabsDiff => signed("abs_diff"),
        UabsDiff => unsigned("abs_diff"),
        RotateLeft => unsigned("rotate"),
        CopySign => unsigned("copysign"),
    }
}

fn cast(op: CastOp, x: &Operand, to: Type) -> String {
    use CastOp::*;
    let reads_sign = matches!(op, Sext | SatSigned | SatSignedToUnsigned | SignedToFloat);
    let x = if reads_sign { x.signed() } else { x.to_string() };
    let gives_sign = matches!(op, SatSigned | FloatToSigned);
    let name = if gives_sign { signed_type(to) } else { c_type(to) };
    let result = match op {
        Bitcast => format!("as_{name}({x})"),
        SatSigned | SatUnsigned | SatSignedToUnsigned => format!("convert_{name}_sat({x})"),
        _ if to.is_vector() => format!("convert_{name}({x})"),
        _ => format!("({name}){x}"),
    };
    if gives_sign { kept_as(to, result) } else { result }
}

/// An atomic update of the `uint` or `float` at an address.
pub(super) fn atomic(op: BinaryOp, space: AddressSpace, address: &str, value: &Operand) -> String {
    let name = match op {
        // OpenCL C 1.2 has only an exchange for floats.
        BinaryOp::Fadd => {
            let place = format!("(volatile {space} uint *)({address})");
            return format!(
                "for (uint old, seen = *{place}; old = seen, (seen = atomic_cmpxchg({place}, old, \
                 as_uint(as_float(old) + {value}))) != old;) {{}}"
            );
        }
        BinaryOp::Add => "atomic_add",
        BinaryOp::Sub => "atomic_sub",
        BinaryOp::Smin | BinaryOp::Umin => "atomic_min",
        BinaryOp::Smax | BinaryOp::Umax => "atomic_max",
        BinaryOp::And => "atomic_and",
        BinaryOp::Or => "atomic_or",
        BinaryOp::Xor => "atomic_xor",
        _ => unreachable!("no atomic update is a {op}"),
    };
    match op {
        BinaryOp::Smin | BinaryOp::Smax => {
            format!("{name}(({space} int *)({address}), {})", value.signed())
        }
        _ => format!("{name}({address}, {value})"),
    }
}
