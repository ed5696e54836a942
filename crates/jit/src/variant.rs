//! Machine code for the calls of a pipeline that agree with some facts.
#![allow(unsafe_code)]

use std::sync::Arc;

use manylane_compiler::{Emit, Format, StandardFloatMode, compile_module};
use manylane_ir::Module;
use manylane_pipeline::{
    ArgumentFacts, Facts, Failure, HalideBuffer, Lowered, Machine, Plan, Program, Result, bail,
    skeleton_name,
};
use manylane_runtime::device::cpu::Code;
use manylane_runtime::device::hexagon::Transport;
use manylane_runtime::specialize::{self, Cache, Key};
use manylane_target::{Os, Target};
use smallvec::SmallVec;

use super::dsp::Remote;
use super::gpu::{Accelerator, Loaded, Loan, Residence};
use super::server::{Served, Server};
use super::{Argument, View, compiler_error, compiling, device_error, services};

const ENTRY: &str = "pipeline";

/// What a variant assumes of its arguments.
pub struct CallFacts(pub Facts);

impl specialize::Facts<[Argument<'_>]> for CallFacts {
    fn admit(&self, arguments: &[Argument]) -> bool {
        let CallFacts(Facts(each)) = self;
        each.iter().zip(arguments).all(|pair| match pair {
            (ArgumentFacts::Buffer(facts), Argument::Buffer(view)) => {
                facts.iter().zip(view.dims()).all(|(facts, &dim)| facts.admits(dim))
            }
            (ArgumentFacts::Scalar(known), Argument::Scalar(_, bits)) => known == bits,
            _ => true,
        })
    }
}

/// All that a variant is made from, but its plan.
#[derive(Clone)]
pub struct Recipe {
    pub program: Program,
    pub facts: Facts,
    pub machine: Machine,
    pub accelerator: Option<Accelerator>,
    /// The DSP, if it is not the one that the process shares.
    pub dsp: Option<Arc<dyn Transport>>,
}

pub struct Variant {
    /// Names the code of the host and of any DSP.
    pub key: Key,
    failures: Vec<Failure>,
    entry: unsafe extern "C" fn(*const *const u8) -> i32,
    remote: Option<Remote>,
    _code: Code,
    kernels: Option<Loaded>,
    inputs: usize,
    served: Served,
}

fn object_of(module: Module, target: &Target) -> Result<(Key, Vec<u8>)> {
    let key = Key::of((module.to_string(), target));
    let compile =
        || compile_module(module, target, Format::Code(Emit::Object)).map_err(compiler_error);
    Cache::of_user().get_or_make(key, compile, |object| Ok((key, object)))
}

impl Recipe {
    pub fn compile(&self, plan: &Plan) -> Result<Variant> {
        let Recipe { program, facts, machine, accelerator, dsp } = self;
        let program = &program.with_plan(plan.clone());
        let ((key, object), remote, failures, kernels, served) = compiling(|| {
            let Lowered { module, dsp, dsp_parameters, failures, kernels, services, summaries } =
                program.lower(ENTRY, facts, machine)?;
            let remote =
                dsp.map(|dsp| object_of(dsp, &machine.target.dsp(Os::Qurt))).transpose()?;
            let remote = remote.map(|object| (object, dsp_parameters));
            let served = Served { services, summaries, memos: Default::default() };
            Ok((object_of(module, &machine.target)?, remote, failures, kernels, served))
        })?;
        let key = Key::of((key, remote.as_ref().map(|((key, _), _)| key)));
        let remote = remote
            .map(|((_, object), used)| {
                Remote::load(dsp.clone(), &object, &skeleton_name(ENTRY), used)
            })
            .transpose()?;
        let code = Code::load(&object, &services::resolve).map_err(device_error)?;
        let entry = code.symbol(ENTRY).expect("a pipeline exports its entry");
        // SAFETY: this is the function that `Lowered` describes, and its code is kept with it.
        let entry = unsafe {
            std::mem::transmute::<*const u8, unsafe extern "C" fn(*const *const u8) -> i32>(entry)
        };
        let kernels = match accelerator {
            _ if kernels.kernels.is_empty() => None,
            Some(device) => Some(Loaded::new(device, kernels)?),
            None => bail!("a pipeline that is made by `ahead_of_time` has no GPU to run on"),
        };
        Ok(Variant {
            key,
            failures,
            entry,
            remote,
            _code: code,
            kernels,
            inputs: program.inputs().len(),
            served,
        })
    }
}

impl Variant {
    pub fn runs_on_dsp(&self) -> bool {
        self.remote.is_some()
    }

    pub fn runs_on_host_alone(&self) -> bool {
        self.remote.is_none() && self.kernels.is_none()
    }

    /// # Safety
    /// The arguments must be admitted and match the program's parameters. Outputs must be writable,
    /// not empty, and apart from the inputs.
    pub unsafe fn run(&self, arguments: &[Argument]) -> Result<()> {
        // SAFETY: what stands in for an argument has its shape, and is as far from the others.
        let host = |arguments: &[Argument]| unsafe { self.run_host(arguments) };
        match &self.remote {
            Some(remote) => remote.serve(arguments, self.inputs, host)?,
            None => host(arguments)?,
        }
        let mut outputs = arguments[self.inputs..].iter().filter_map(|it| it.view()?.residence());
        outputs.try_for_each(Residence::write_back)
    }

    /// # Safety
    /// As for [`Variant::run`].
    unsafe fn run_host(&self, arguments: &[Argument]) -> Result<()> {
        // Compiled code reads no other fields.
        let raw = |argument: &Argument| {
            argument.view().map_or_else(HalideBuffer::default, |view| HalideBuffer {
                host: view.origin().expose_provenance(),
                dims: view.dims().as_ptr().expose_provenance(),
                ..HalideBuffer::default()
            })
        };
        let buffers: SmallVec<[HalideBuffer<usize>; 8]> = arguments.iter().map(raw).collect();
        let pointer = |(argument, buffer): (&Argument, &HalideBuffer<usize>)| match argument {
            Argument::Scalar(_, bits) => std::ptr::from_ref(bits).cast(),
            Argument::Buffer(_) => std::ptr::from_ref(buffer).cast(),
        };
        let mut pointers: SmallVec<[*const u8; 8]> =
            arguments.iter().zip(&buffers).map(pointer).collect();
        let server =
            (!self.served.services.is_empty()).then(|| Server::new(&self.served, arguments));
        pointers.extend(server.as_ref().map(|it| std::ptr::from_ref(it).cast()));
        let _mode = StandardFloatMode::enter();
        // SAFETY: the caller has checked what the code assumes, and it checks the bounds itself.
        let host = || Ok(unsafe { (self.entry)(pointers.as_ptr()) });
        let status = match &self.kernels {
            // SAFETY: the code and the kernels were lowered together.
            Some(kernels) => unsafe { kernels.serve(arguments, self.inputs, host) }?,
            None => {
                let _loans = bring_to_host(arguments, self.inputs)?;
                host()?
            }
        };
        if status != 0 {
            return Err(self.failures[status as usize - 1].error());
        }
        server.into_iter().for_each(Server::finish);
        Ok(())
    }
}

/// Readies the arguments for code that runs only on the host. The loans keep the outputs there.
fn bring_to_host(arguments: &[Argument], inputs: usize) -> Result<SmallVec<[Loan; 2]>> {
    let mut loans = SmallVec::new();
    for (position, argument) in arguments.iter().enumerate() {
        match argument.view().and_then(View::residence) {
            Some(residence) if position < inputs => residence.copy_to_host()?,
            Some(residence) => loans.push(residence.lend()?),
            None => {}
        }
    }
    Ok(loans)
}

impl Drop for Variant {
    fn drop(&mut self) {
        services::trim();
    }
}
