//! The C header of a pipeline.

use super::ensure_identifier;
use crate::{Parameter, Program, Result, Type};

fn c_type(ty: Type) -> String {
    match ty {
        Type::Bool => "bool".into(),
        Type::F16 => "_Float16".into(),
        Type::F32 => "float".into(),
        Type::F64 => "double".into(),
        _ => format!("{ty}_t"),
    }
}

impl Program {
    /// Declares the functions of [`Program::standalone`], and `halide_buffer_t` unless Halide's own
    /// header has.
    pub fn header(&self, name: &str, constants: usize) -> Result<String> {
        ensure_identifier(name)?;
        let declare = |(position, parameter): (usize, Parameter)| {
            // The position keeps apart names that look alike, and the names from C's keywords.
            let letters =
                parameter.name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
            let (name, ty) =
                (format!("arg{position}_{}", letters.collect::<String>()), parameter.ty);
            let role = if parameter.is_output { "output" } else { "input" };
            match parameter.dimensions {
                Some(count) => format!(
                    "\n    struct halide_buffer_t *{name} /* {role}: {ty}, {count} dimensions */"
                ),
                None => format!("\n    {} {name}", c_type(ty)),
            }
        };
        let parameters: Vec<String> =
            self.arguments(constants).into_iter().enumerate().map(declare).collect();
        Ok(format!(include_str!("header.h.in"), name = name, parameters = parameters.join(",")))
    }
}
