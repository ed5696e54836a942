//! The source of a Python extension module that calls a pipeline's object.

use super::header::c_type;
use crate::{Parameter, Program, Result};

impl Program {
    /// C that defines the module `name`, with one function of that name. It is also valid C++.
    pub fn python_extension(&self, name: &str, constants: usize) -> Result<String> {
        let describe = |Parameter { name, ty, dimensions, is_output }: &Parameter| {
            let name: String = name.bytes().map(|byte| format!("\\{byte:03o}")).collect();
            let [code, bits, ..] = ty.abi_code().to_le_bytes();
            let dimensions = dimensions.map_or(-1, |it| it as i32);
            format!(
                "    {{\"{name}\", {code}, {bits}, {dimensions}, {is_output}}}, /* {} */\n",
                c_type(*ty)
            )
        };
        let parameters: String = self.arguments(constants).iter().map(describe).collect();
        let body = include_str!("python.c.in").replace("@PARAMETERS@\n", &parameters);
        let header = self.header(name, constants)?;
        Ok(format!("#include <Python.h>\n\n{header}\n{}", body.replace("@NAME@", name)))
    }
}
