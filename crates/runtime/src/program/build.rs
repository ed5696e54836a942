//! Compiling and linking for one device.

use std::sync::Arc;

use manylane_compiler::{self as compiler, Options, Output};
use manylane_ir::Module;
use manylane_target::Target;

use super::binary::{Binary, BinaryKind, Code, Unit};
use super::source_file;
use crate::device::Executable;
use crate::{Device, profile};

/// Headers, each with its name.
pub type Headers = [(String, Vec<u8>)];

/// A program that has been compiled for one device, or can be.
#[derive(Clone)]
pub(super) struct Product {
    pub binary: Binary,
    /// `None` for a binary that has only been read.
    pub module: Option<Arc<Module>>,
    pub executable: Option<Arc<dyn Executable>>,
}

/// One step of a build, which adds to a log.
pub(super) struct Builder<'a> {
    pub device: &'a Device,
    pub log: String,
}

impl Builder<'_> {
    /// Makes an object or an executable of one unit.
    pub fn compile(
        &mut self,
        unit: Unit,
        headers: &Headers,
        kind: BinaryKind,
    ) -> compiler::Result<Product> {
        let built = translate(&unit, headers, self.target(), output(kind))?;
        self.log += &built.log;
        let code = match unit.code {
            Code::Source(_) => Code::Source(built.text.into_bytes()),
            il => il,
        };
        self.finish(kind, vec![Unit { code, ..unit }], built.module)
    }

    /// Makes a library or an executable of objects, libraries or binaries.
    pub fn link(&mut self, inputs: &[Product], kind: BinaryKind) -> compiler::Result<Product> {
        // The steps that made the binary give the same module again, whose code the cache has.
        if let [Product { binary, module: None, .. }] = inputs
            && let [unit] = &binary.units[..]
            && binary.kind == kind
        {
            let built = translate(unit, &[], self.target(), output(kind))?;
            return self.finish(kind, binary.units.clone(), built.module);
        }
        let mut modules = Vec::new();
        for input in inputs {
            match &input.module {
                Some(module) => modules.push(Module::clone(module)),
                // Its warnings were given when it was first compiled.
                None => {
                    for unit in &input.binary.units {
                        modules.push(translate(unit, &[], self.target(), Output::Object)?.module);
                    }
                }
            }
        }
        let units = inputs.iter().flat_map(|input| input.binary.units.clone()).collect();
        self.finish(kind, units, compiler::link(modules, output(kind))?)
    }

    pub fn finish(
        &self,
        kind: BinaryKind,
        units: Vec<Unit>,
        module: Module,
    ) -> compiler::Result<Product> {
        let module = Arc::new(module);
        let optimize = !units
            .iter()
            .any(|unit| Options::parse(&unit.options).is_ok_and(|options| options.opt_disable));
        let load = || self.device.driver().load(module.clone(), optimize);
        let executable = (kind == BinaryKind::Executable).then(load).transpose();
        let executable =
            executable.map_err(|error| compiler::Error::Program(format!("error: {error}\n")))?;
        let binary = Binary { kind, address_bits: module.address_bits, units };
        Ok(Product { binary, module: Some(module), executable })
    }

    fn target(&self) -> &Target {
        &self.device.info().target
    }
}

fn output(kind: BinaryKind) -> Output {
    if kind == BinaryKind::Executable { Output::Executable } else { Output::Object }
}

fn translate(
    unit: &Unit,
    headers: &Headers,
    target: &Target,
    output: Output,
) -> compiler::Result<compiler::Built> {
    let mut built = profile::compile(None, || match &unit.code {
        Code::Source(source) => {
            let headers: Vec<_> =
                headers.iter().map(|(name, text)| (&name[..], &text[..])).collect();
            compiler::build(source, &unit.options, &headers, target, output)
        }
        Code::Il(il, constants) => {
            let constants = Vec::from_iter(constants.clone());
            let module = compiler::build_spirv(il, &constants, &unit.options, target, output)?;
            Ok(compiler::Built { module, log: String::new(), text: String::new() })
        }
    })?;
    let source = if let Code::Source(source) = &unit.code { Some(&source[..]) } else { None };
    source_file::describe(&mut built.module, source, &unit.options);
    Ok(built)
}
