//! One kernel of a program, as a device compiles it.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use manylane_compiler::{self as compiler, CompiledKernel, KernelOptions};
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::{FuncId, Function, Kernel, LaunchFacts, Module};
use manylane_target::Target;

use super::{Key, Variants, facts};
use crate::sync::once;
use crate::usage::Usage;

/// Code for groups of any size sets aside memory for the largest. This is the most that it should.
const SPARE_GROUP_BYTES: u64 = 128 << 20;

/// A kernel, and the target that it is compiled for.
pub struct KernelSource {
    program: Arc<Module>,
    function: FuncId,
    target: Target,
    extracted: OnceLock<Extracted>,
}

/// A kernel apart from its program.
pub struct Extracted {
    pub module: Module,
    pub observes_groups: bool,
    /// Its private memory is too large to be laid out for groups of any size.
    needs_local_size: bool,
    digest: Key,
}

impl KernelSource {
    /// The variant of this number assumes nothing, and so is the last.
    pub const MOST_VARIANTS: usize = 12;

    pub fn new(program: Arc<Module>, function: FuncId, target: Target) -> KernelSource {
        KernelSource { program, function, target, extracted: OnceLock::new() }
    }

    pub fn function(&self) -> &Function {
        &self.program.functions[self.function]
    }

    pub fn name(&self) -> &str {
        &self.function().name
    }

    pub fn interface(&self) -> &Kernel {
        self.function().kernel.as_ref().expect("it is a kernel")
    }

    pub fn extracted(&self) -> &Extracted {
        once(&self.extracted, || {
            let (module, kernel) = compiler::extract_kernel(&self.program, self.function);
            let usage = Usage::of(&module, kernel);
            let largest_group = usage.private_bytes.saturating_mul(MAX_GROUP_SIZE.into());
            Extracted {
                observes_groups: module.observes_groups(),
                needs_local_size: usage.has_barriers && largest_group > SPARE_GROUP_BYTES,
                // Only line tables depend on places, which differ in a program made from a binary.
                digest: match &module.debug {
                    None => Key::of(module.to_string()),
                    Some(debug) => Key::of((format!("{module:#}"), debug)),
                },
                module,
            }
        })
    }

    /// Names something that the cache keeps of this kernel on this target.
    pub fn key(&self, what: impl Hash) -> Key {
        Key::of((self.extracted().digest, &self.target, what))
    }

    pub fn compile(
        &self,
        facts: &LaunchFacts,
        options: KernelOptions,
    ) -> compiler::Result<CompiledKernel> {
        let module = &self.extracted().module;
        let compile =
            || compiler::compile_kernel(module, self.name(), facts, &self.target, options);
        crate::profile::compile(Some(self.name()), compile)
    }

    /// What the next of `variants` assumes, of the facts that are `wanted`. The first `unhindered`
    /// assume them all. Each later one assumes only what it has in common with the one before.
    pub fn widen<C>(
        &self,
        wanted: LaunchFacts,
        variants: &Variants<LaunchFacts, C>,
        unhindered: usize,
    ) -> LaunchFacts {
        let count = variants.count();
        let mut widened = match variants.latest_facts() {
            _ if count + 1 >= KernelSource::MOST_VARIANTS => LaunchFacts::default(),
            Some(latest) if count >= unhindered => facts::common(&wanted, latest),
            _ => return wanted,
        };
        if self.extracted().needs_local_size {
            widened.local_size = wanted.local_size;
        }
        widened
    }

    /// Drops the facts about groups if the kernel cannot tell one from another.
    pub fn without_unseen_groups(&self, facts: LaunchFacts) -> LaunchFacts {
        match self.extracted().observes_groups {
            true => facts,
            false => LaunchFacts { local_size: None, uniform_groups: false, ..facts },
        }
    }
}
