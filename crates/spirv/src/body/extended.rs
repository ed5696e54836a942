//! The `OpenCL.std` instructions. Most are the built-in function of the same name.

use manylane_builtins::{Element, Number};
use manylane_ir::{self as ir, AddressSpace, CastOp, GlobalData, Value};
use manylane_printf::ASSERTION_FORMAT;
use spirv::{Op, OpenclStd100Op as Std};

use super::library::{number, pointer, rounding_suffix};
use super::{Body, Expression, Translated};
use crate::annotations::InstructionSet;
use crate::binary::{Id, unknown_form};
use crate::{Result, ensure};

impl Body<'_, '_> {
    pub(super) fn extended(&mut self, expression: &Expression) -> Translated {
        let (Op::ExtInst, &[set, code, ref operands @ ..]) = (expression.op, expression.operands)
        else {
            return Ok(None);
        };
        let is_opencl = self.translator.annotations.sets.get(&set) == Some(&InstructionSet::OpenCl);
        ensure!(is_opencl, "%{set} is not an instruction set");
        let which = Std::from_u32(code).ok_or_else(unknown_form)?;
        let ty = expression.ty.ir;
        let name = format!("{which:?}");
        Ok(Some(match (which, operands) {
            (Std::printf, &[format, ref arguments @ ..]) => {
                let format = self.value(format)?;
                self.print(format, arguments)?
            }
            (
                Std::vloadn | Std::vload_half | Std::vload_halfn | Std::vloada_halfn,
                &[offset, address, ..],
            ) => {
                let (name, lane) = vector_access(&name, ty)?;
                let offset = self.argument(offset, false)?;
                let address = self.value(address)?;
                self.call(
                    &name,
                    &[offset, pointer(address, self.function.ty(address), Some(lane))?],
                )?
            }
            (_, &[data, offset, address, ref mode @ ..]) if name.starts_with("vstore") => {
                let data = self.argument(data, true)?;
                let offset = self.argument(offset, false)?;
                let address = self.value(address)?;
                let (name, lane) =
                    vector_access(name.trim_end_matches("_r"), self.function.ty(data.value))?;
                let name = name + mode.first().map_or(Ok(""), |&mode| rounding_suffix(mode))?;
                self.call(
                    &name,
                    &[data, offset, pointer(address, self.function.ty(address), Some(lane))?],
                )?
            }
            // Producers are careless of what a pointer points to, so the result's type decides.
            (
                Std::fract | Std::modf | Std::sincos | Std::frexp | Std::lgamma_r | Std::remquo,
                &[ref inputs @ .., output],
            ) => {
                let second = if matches!(which, Std::fract | Std::modf | Std::sincos) {
                    ty
                } else {
                    ty.with_element(ir::Type::I32)
                };
                let arguments = inputs.iter().map(|&input| self.argument(input, true));
                let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
                let output = self.value(output)?;
                arguments.push(pointer(
                    output,
                    self.function.ty(output),
                    Some(number(second, true)?),
                )?);
                self.call(&name, &arguments)?
            }
            (Std::s_upsample, &[high, low]) => {
                let arguments = [self.argument(high, true)?, self.argument(low, false)?];
                self.call("upsample", &arguments)?
            }
            (Std::fclamp, _) => self.call_with_ids("clamp", operands, true)?,
            (Std::fmax_common, _) => self.call_with_ids("max", operands, true)?,
            (Std::fmin_common, _) => self.call_with_ids("min", operands, true)?,
            (Std::nan | Std::shuffle | Std::shuffle2, _) => {
                self.call_with_ids(&name, operands, false)?
            }
            _ => match name.strip_prefix("u_") {
                Some(name) => self.call_with_ids(name, operands, false)?,
                None => {
                    self.call_with_ids(name.strip_prefix("s_").unwrap_or(&name), operands, true)?
                }
            },
        }))
    }

    /// Leaves a record in the print buffer, from which the host fails the launch.
    pub(super) fn report_assertion(&mut self, arguments: &[Id]) -> Result<Value> {
        ensure!(arguments.len() == 10, "an assertion is reported with ten arguments");
        let globals = &mut self.translator.module.globals;
        let name = format!("_$assertion{}", globals.len());
        let size = ASSERTION_FORMAT.len() as u64 + 1;
        let blank = GlobalData::new(name, AddressSpace::Constant, size, 1);
        let format = globals.push(GlobalData { initial: ASSERTION_FORMAT.into(), ..blank });
        let pointer = ir::Type::ptr(AddressSpace::Constant);
        let format = self.build().emit(ir::Op::GlobalAddress(format), pointer, &[]);
        // The condition is given first, and printed last.
        self.print(format, &[&arguments[1..], &arguments[..1]].concat())?;
        Ok(self.function.undef(ir::Type::VOID))
    }

    fn print(&mut self, format: Value, arguments: &[Id]) -> Result<Value> {
        let mut args = vec![self.reinterpret(format, ir::Type::ptr(AddressSpace::Constant))?];
        for value in self.values(arguments)? {
            args.push(match self.function.ty(value) {
                ir::Type::F16 | ir::Type::F32 => {
                    self.build().cast(CastOp::FloatResize, value, ir::Type::F64)
                }
                ir::Type::I8 | ir::Type::I16 => self.resize(value, ir::Type::I32, true)?,
                ty if ty.is_bool() => self.resize(value, ir::Type::I32, false)?,
                _ => value,
            });
        }
        Ok(self.build().emit(ir::Op::Print, ir::Type::I32, &args))
    }
}

/// The function for an instruction such as `vload_halfn` on this type, and what is in memory.
fn vector_access(instruction: &str, ty: ir::Type) -> Result<(String, Number)> {
    let stem = instruction.trim_end_matches('n');
    let name = if ty.is_vector() { format!("{stem}{}", ty.lanes) } else { stem.into() };
    let lane = number(ty.element(), true)?;
    Ok((
        name,
        if stem.ends_with("half") { Number { element: Element::Half, ..lane } } else { lane },
    ))
}
