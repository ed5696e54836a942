//! Math functions, from the library that OpenCL C uses.

use manylane_builtins::{Config, Element, Flavour};
use manylane_clc::Builtins;
use manylane_ir::{FuncId, Module};
use manylane_target::{Arch, Target};

use crate::language::op::Math;
use crate::{Error, Result, Type};

pub(crate) struct Library {
    config: Config,
    /// Most pipelines never need it.
    builtins: Option<Builtins>,
}

impl Library {
    pub fn new(target: &Target) -> Library {
        let flavour = match target.arch {
            Arch::Hexagon => Flavour::Hexagon,
            Arch::Nvptx => Flavour::Nvptx,
            Arch::Spirv if target.vulkan.is_some() => Flavour::Vulkan,
            _ => Flavour::Cpu,
        };
        let address_bits = target.address_bits();
        let has_fma = target.has_fma();
        Library {
            config: Config { address_bits, flavour, has_fma, relaxed_math: false },
            builtins: None,
        }
    }

    /// The function for vectors of so many lanes, which enters the module unless it is there already.
    pub fn function(
        &mut self,
        module: &mut Module,
        function: Math,
        ty: Type,
        lanes: u16,
    ) -> Result<FuncId> {
        let element = if ty == Type::F64 { Element::Double } else { Element::Float };
        let operands =
            vec![manylane_builtins::Type::number(element, lanes as u8); function.arity()];
        let missing = || Error::new(format!("the target has no `{function}` for {ty}"));
        let builtin = manylane_builtins::resolve(&function.to_string(), &operands, &self.config)
            .map_err(|_| missing())?;
        let builtins = self.builtins.get_or_insert_with(|| Builtins::new(self.config));
        builtins.function(module, &builtin).map_err(|_| missing())
    }
}
