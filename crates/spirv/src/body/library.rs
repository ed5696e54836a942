//! Calls of the built-in library.

use std::rc::Rc;

use manylane_builtins::{self as builtins, Element, Number, Pointer};
use manylane_ir::{self as ir, Scalar, Value};

use super::{Body, Operand};
use crate::binary::{Id, unknown_form};
use crate::mangling::Demangled;
use crate::types::{Type, TypeKind};
use crate::{Result, ensure, error};

/// A value, with its type in OpenCL C.
#[derive(Clone, Copy)]
pub struct TypedValue {
    pub value: Value,
    pub ty: builtins::Type,
}

/// The OpenCL C type of a scalar or vector.
pub fn number(ty: ir::Type, signed: bool) -> Result<Number> {
    let pick = |if_signed, if_unsigned| if signed { if_signed } else { if_unsigned };
    let element = match ty.scalar {
        Scalar::Bool => Element::Bool,
        Scalar::I8 => pick(Element::Char, Element::Uchar),
        Scalar::I16 => pick(Element::Short, Element::Ushort),
        Scalar::I32 => pick(Element::Int, Element::Uint),
        Scalar::I64 => pick(Element::Long, Element::Ulong),
        Scalar::F16 => Element::Half,
        Scalar::F32 => Element::Float,
        Scalar::F64 => Element::Double,
        Scalar::Void | Scalar::Ptr(_) => return Err(error!("expected a number")),
    };
    Ok(Number { element, lanes: ty.lanes as u8 })
}

/// A pointer to numbers, or to anything.
pub fn pointer(value: Value, ty: ir::Type, pointee: Option<Number>) -> Result<TypedValue> {
    let space = ty.space().ok_or_else(|| error!("expected a pointer"))?;
    let pointer = Pointer { space, pointee, is_const: false, is_volatile: false };
    Ok(TypedValue { value, ty: builtins::Type::Pointer(pointer) })
}

/// What an `FPRoundingMode` adds to the name of a function.
pub fn rounding_suffix(mode: u32) -> Result<&'static str> {
    ["_rte", "_rtz", "_rtp", "_rtn"].get(mode as usize).copied().ok_or_else(unknown_form)
}

impl Body<'_, '_> {
    pub(super) fn argument(&mut self, id: Id, signed: bool) -> Result<TypedValue> {
        let Operand { value, ty } = self.operand(id)?;
        match ty.kind {
            TypeKind::Image(kind, access) => {
                Ok(TypedValue { value, ty: builtins::Type::Image(kind, access) })
            }
            TypeKind::Sampler => Ok(TypedValue { value, ty: builtins::Type::Sampler }),
            TypeKind::Event => Ok(TypedValue { value, ty: builtins::Type::Event }),
            TypeKind::Pointer { .. } => pointer(
                value,
                ty.ir,
                self.translator.pointee(&ty).and_then(|pointee| number(pointee.ir, signed)).ok(),
            ),
            _ => self.number_argument(value, signed),
        }
    }

    pub(super) fn number_argument(&self, value: Value, signed: bool) -> Result<TypedValue> {
        let number = number(self.function.ty(value), signed)?;
        Ok(TypedValue { value, ty: builtins::Type::Number(number) })
    }

    /// Calls with arguments whose integers all have one sign.
    pub(super) fn call_with_ids(&mut self, name: &str, ids: &[Id], signed: bool) -> Result<Value> {
        let arguments = ids.iter().map(|&id| self.argument(id, signed));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        self.call(name, &arguments)
    }

    pub(super) fn call_mangled(
        &mut self,
        callee: &Demangled,
        ids: &[Id],
        result: &Type,
    ) -> Result<Value> {
        ensure!(ids.len() <= callee.numbers.len(), "'{}' is given too many arguments", callee.name);
        let mut arguments = Vec::new();
        for (&id, &named) in ids.iter().zip(&callee.numbers) {
            let mut argument =
                self.argument(id, named.is_none_or(|number| number.element.is_signed()))?;
            if let builtins::Type::Pointer(pointer) = &mut argument.ty {
                pointer.pointee = named;
            }
            arguments.push(argument);
        }
        let value = self.call(&callee.name, &arguments)?;
        self.adapt(value, result.ir, false)
    }

    pub(super) fn call(&mut self, name: &str, arguments: &[TypedValue]) -> Result<Value> {
        let (builtin, op) =
            self.resolve(name, arguments.iter().map(|argument| argument.ty).collect())?;
        let bits = self.translator.module.address_bits;
        let mut args = Vec::new();
        for (&TypedValue { value, ty: given }, &wanted) in arguments.iter().zip(&builtin.params) {
            let signed =
                matches!(given, builtins::Type::Number(number) if number.element.is_signed());
            args.push(self.adapt(value, manylane_clc::ir_type(wanted, bits), signed)?);
        }
        Ok(self.build().emit(op, manylane_clc::ir_type(builtin.result, bits), &args))
    }

    fn resolve(
        &mut self,
        name: &str,
        types: Vec<builtins::Type>,
    ) -> Result<(Rc<builtins::Builtin>, ir::Op)> {
        let translator = &mut *self.translator;
        let key = (name.to_owned(), types);
        if let Some(known) = translator.resolved.get(&key) {
            return Ok(known.clone());
        }
        let builtin = builtins::resolve(name, &key.1, &translator.config).map_err(|why| {
            let types: Vec<_> = key.1.iter().map(ToString::to_string).collect();
            error!("{name}({}): {why}", types.join(", "))
        })?;
        let op = match builtin.body() {
            builtins::Body::Op(op) => op,
            builtins::Body::Source(_) => {
                let function = translator.library.function(&mut translator.module, &builtin);
                ir::Op::Call(function.map_err(|why| error!("{name}: {why}"))?)
            }
        };
        Ok(translator.resolved.entry(key).or_insert((builtin.into(), op)).clone())
    }

    /// Converts between the type that SPIR-V gives a value and the one that the library has for it.
    pub(super) fn adapt(&mut self, x: Value, to: ir::Type, signed: bool) -> Result<Value> {
        let from = self.function.ty(x);
        match to.scalar {
            _ if from == to => Ok(x),
            Scalar::Ptr(_) if from.is_ptr() => self.reinterpret(x, to),
            Scalar::Bool => Ok(self.is_nonzero(x)),
            _ if from.scalar == to.scalar => Ok(self.build().emit(ir::Op::Splat, to, &[x])),
            _ => self.resize(x, to, signed),
        }
    }
}
