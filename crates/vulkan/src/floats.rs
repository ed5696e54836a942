//! Makes arithmetic on floats as exact as the IR says, where Vulkan promises less.
//!
//! `half` is worked on as `float`, which rounds alike. Each operation that the device was not seen to
//! do exactly becomes a function of the built-in library's `vulkan/exact.cl`.

use manylane_builtins::{Config, Element, Flavour};
use manylane_clc::Builtins;
use manylane_ir::BinaryOp::{And, CopySign, Fdiv, Or, Xor};
use manylane_ir::CastOp::{Bitcast, FloatResize};
use manylane_ir::{Builder, FuncId, Inst, LaunchFacts, Module, Op, Type, UnaryOp, Value};
use manylane_opt as opt;
use manylane_target::{Target, VulkanFeatures, VulkanProfile};
use rustc_hash::FxHashMap;

use crate::{Result, bits, expand, profile};

/// A function of the library, and the type of its operands.
type Helper = (&'static str, Type, usize);

pub fn make_exact(
    module: &mut Module,
    kernel: FuncId,
    target: &Target,
    optimizer: &opt::Options,
) -> Result<()> {
    let profile = profile(target);
    let config =
        Config { flavour: Flavour::Vulkan, has_fma: target.has_fma(), ..Config::default() };
    // The functions that are called may need others in their turn.
    loop {
        let function = &mut module.functions[kernel];
        expand(function, widen_half);
        let mut helpers = FxHashMap::<Value, Helper>::default();
        let mut wanted = Vec::new();
        for block in manylane_ir::cfg::reverse_postorder(function) {
            for &inst in &function[block].insts {
                let Some(&operand) = function[inst].args.first() else { continue };
                let is_cold = function[block].cold;
                if let Some(helper) =
                    helper(&function[inst], function.ty(operand), is_cold, profile)
                {
                    helpers.insert(inst, helper);
                    wanted.extend((!wanted.contains(&helper)).then_some(helper));
                }
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let mut builtins = Builtins::new(config);
        let link = |helper| (helper, link(module, &mut builtins, &config, helper));
        let callees: FxHashMap<Helper, FuncId> = wanted.into_iter().map(link).collect();
        expand(&mut module.functions[kernel], |b, inst| {
            let Inst { op, ty, mut args, .. } = b.function[inst].clone();
            let call = Op::Call(callees[helpers.get(&inst)?]);
            if op != Op::Cast(FloatResize) {
                return Some(b.emit(call, ty, &args));
            }
            // Conversions take and give the bits of a half, which the library cannot convert itself.
            if b.ty(args[0]) == Type::F16 {
                args[0] = b.cast(Bitcast, args[0], Type::I16);
            }
            let result = b.emit(call, if ty == Type::F16 { Type::I16 } else { ty }, &args);
            Some(bits::reinterpret(b, result, ty))
        });
        let facts = LaunchFacts::default();
        opt::inline(module, &facts, optimizer)?;
        let context = opt::Context::new(module.address_bits, &facts);
        opt::split_vectors(&mut module.functions[kernel], &context);
    }
}

fn link(module: &mut Module, builtins: &mut Builtins, config: &Config, helper: Helper) -> FuncId {
    let (name, ty, arity) = helper;
    let element = match ty {
        Type::I16 => Element::Ushort,
        Type::F16 => Element::Half,
        Type::F32 => Element::Float,
        _ => Element::Double,
    };
    let operands = vec![manylane_builtins::Type::number(element, 1); arity];
    let builtin = manylane_builtins::resolve(name, &operands, config).ok();
    let function = builtin.and_then(|builtin| builtins.function(module, &builtin).ok());
    function.unwrap_or_else(|| panic!("the library's `{name}` does not compile for {ty}"))
}

/// What does an instruction whose first operand is of type `from`, unless the device does it exactly.
/// Code that is seldom run is kept short.
fn helper(inst: &Inst, from: Type, is_cold: bool, profile: &VulkanProfile) -> Option<Helper> {
    use VulkanFeatures as Has;
    let lacks = |single, double| !profile.has(if from == Type::F32 { single } else { double });
    let has_halves = profile.has(Has::EXACT_HALVES);
    let name =
        match inst.op {
            Op::Binary(Fdiv) if lacks(Has::EXACT_DIVISION_32, Has::EXACT_DIVISION_64) => {
                if is_cold { "__ml_integer_divide" } else { "__ml_exact_divide" }
            }
            Op::Unary(UnaryOp::Sqrt) if lacks(Has::EXACT_SQRT_32, Has::EXACT_SQRT_64) => {
                if is_cold { "__ml_integer_sqrt" } else { "__ml_exact_sqrt" }
            }
            Op::Fma if from == Type::F16 || lacks(Has::EXACT_FMA_32, Has::EXACT_FMA_64) => {
                "__ml_soft_fma"
            }
            Op::Cast(FloatResize) if inst.ty == Type::F16 && (from == Type::F64 || !has_halves) => {
                "__ml_to_half_bits"
            }
            Op::Cast(FloatResize) if from == Type::F16 && !has_halves => {
                return Some(("__ml_from_half_bits", Type::I16, 1));
            }
            _ => return None,
        };
    Some((name, from, inst.args.len()))
}

/// Leaves nothing that works on a `half` but `fma`, conversion from a wider float, and conversion to `float`.
pub fn widen_half(b: &mut Builder, inst: Value) -> Option<Value> {
    let Inst { op, ty, mut args, .. } = b.function[inst].clone();
    let from = b.ty(*args.first()?);
    if ty != Type::F16 && from != Type::F16 {
        return None;
    }
    let mut masked = |index: usize, op, mask| {
        let bits = b.cast(Bitcast, args[index], Type::I16);
        b.binary_imm(op, bits, mask)
    };
    let bits = match op {
        Op::Unary(UnaryOp::Fneg) => masked(0, Xor, 0x8000),
        Op::Unary(UnaryOp::Fabs) => masked(0, And, 0x7fff),
        Op::Binary(CopySign) => {
            let [magnitude, sign] = [masked(0, And, 0x7fff), masked(1, And, 0x8000)];
            b.binary(Or, magnitude, sign)
        }
        Op::Cast(Bitcast) => return None,
        Op::Cast(FloatResize) if ty != Type::F64 => return None,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast(_) => {
            for arg in args.iter_mut().filter(|_| from == Type::F16) {
                *arg = b.cast(FloatResize, *arg, Type::F32);
            }
            if ty != Type::F16 {
                return Some(b.emit(op, ty, &args));
            }
            let wide = b.emit(op, Type::F32, &args);
            return Some(b.cast(FloatResize, wide, ty));
        }
        _ => return None,
    };
    Some(b.cast(Bitcast, bits, ty))
}
