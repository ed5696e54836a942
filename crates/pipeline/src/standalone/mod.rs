//! A pipeline for a C program: it checks its own arguments and brings its own threads.

mod c_source;
mod gpu;
mod header;
mod python;
mod query;
pub(crate) mod runtime;

use manylane_ir::passes::Runner;
use manylane_ir::{BinaryOp, Builder, CastOp, Comparison, Function, Module, Type, Value};
use manylane_target::Features;

pub use self::gpu::CompilePtx;
use self::header::ensure_identifier;
use self::runtime::{has_posix, has_qurt_threads};
use crate::emit::{self, POINTER, call, constant_data, load_at, load_field};
use crate::facts::DimFacts;
use crate::lower::graph::Graph;
use crate::lower::tree::{Failure, Stmt, Tree, code};
use crate::lower::{LoopCode, lower};
use crate::term::Terms;
use crate::{
    ArgumentFacts, BufferLayout, Dim, ErrorKind, Facts, Field, Kernels, Machine, Parameter,
    Program, Result, Version, ensure, offload,
};

/// An image whose elements are compiled into an object.
pub struct Constant {
    pub dims: Vec<Dim>,
    pub bytes: Vec<u8>,
    /// The position in `bytes` of the element at the min of each dimension.
    pub origin: usize,
}

impl Program {
    /// The parameters, without the last `constants` inputs.
    fn arguments(&self, constants: usize) -> Vec<Parameter> {
        let mut parameters = self.parameters();
        parameters.drain(self.inputs().len() - constants..self.inputs().len());
        parameters
    }

    /// A module that exports `int NAME(arguments…)` and `int NAME_argv(void **)`, as the
    /// [`header`](Program::header) declares them, and imports only from the C library.
    ///
    /// With it comes the DSP's module, if stages are marked `hexagon()`. The first then imports
    /// from FastRPC too.
    ///
    /// The last inputs are not arguments, but the `constants`.
    pub fn standalone(
        &self,
        name: &str,
        constants: &[Constant],
        machine: &Machine,
        compile_ptx: CompilePtx,
    ) -> Result<(Module, Option<Module>)> {
        let (mut host, stages, kernels) = self.entry_points(name, constants, machine)?;
        let dsp = offload::split(&mut host, name, &stages.all, offload::Stack::Own);
        let versions = (&kernels[..], self.inputs().len());
        let host = gpu::link(host, name, versions, &machine.target, compile_ptx)?;
        Ok((offload::with_fastrpc(host, name), dsp))
    }

    /// The host's code, with what it has a DSP run, and what each of its versions has a GPU run.
    fn entry_points(
        &self,
        name: &str,
        constants: &[Constant],
        machine: &Machine,
    ) -> Result<(Module, offload::Stages, Vec<Kernels>)> {
        ensure_identifier(name)?;
        let target = &machine.target;
        ensure!(!target.is_gpu(), "`{target}` has no host: a pipeline needs a CPU or DSP target");
        gpu::ensure_driver(target)?;

        let mut module = runtime::for_system(target);
        module.functions.values_mut().for_each(|function| function.exported = false);
        let parameters = self.arguments(constants.len());
        let argv = format!("{name}_argv");

        let mut function = Function::new(&argv, &[POINTER], Type::I32);
        let b = Builder::new(&mut function, Function::ENTRY);
        let mut entry = Entry { b, module: &mut module, name, reports: has_posix(target) };
        let mut buffers = entry.validate(&parameters);
        let given = self.inputs().len() - constants.len();
        for output in buffers.iter_mut().filter(|it| it.position >= given) {
            output.position += constants.len();
        }
        let arguments = entry.with_constants(given, constants, parameters.len());
        let stages = offload::Stages { all: Vec::new(), are_aligned: false };
        let mut call =
            Call { machine, constants, given, arguments, buffers, stages, kernels: Vec::new() };
        entry.answer_queries(self, &mut call)?;
        entry.require_memory(&call.buffers, &parameters, target.has(Features::CUDA));
        entry.run_specialized(self, &mut call)?;
        let prints = module.find_function(emit::runtime::PRINT).is_some();
        ensure!(!prints, "{name} uses `print` or tracing, which work only in this process");
        let is_served = module.find_function(emit::runtime::SERVE).is_some();
        ensure!(!is_served, "{name} uses `memoize` or a profile, which work only in this process");
        if has_qurt_threads(target) {
            function = on_own_stack(&mut module, function);
        }
        function.exported = true;
        module.functions.push(function);
        add_typed_entry(&mut module, name, &argv, &parameters);
        Ok((module, call.stages, call.kernels))
    }
}

/// What each version is compiled for, and called with.
struct Call<'a> {
    machine: &'a Machine,
    constants: &'a [Constant],
    /// How many inputs come before the constants.
    given: usize,
    arguments: Value,
    buffers: Vec<BufferArgument>,
    stages: offload::Stages,
    /// Of each version that needs the GPU's runtime.
    kernels: Vec<Kernels>,
}

/// A buffer that the caller passes, as opposed to a constant.
struct BufferArgument {
    position: usize,
    address: Value,
    dimensions: usize,
}

impl Call<'_> {
    fn with_constants(&self, mut facts: Facts) -> Facts {
        facts
            .0
            .resize(facts.0.len().max(self.given + self.constants.len()), ArgumentFacts::Unknown);
        for (known, constant) in facts.0[self.given..].iter_mut().zip(self.constants) {
            *known = ArgumentFacts::Buffer(
                constant.dims.iter().map(|&dim| DimFacts::exactly(dim)).collect(),
            );
        }
        facts
    }
}

/// Code whose result is the number, from 1, of the version that serves its arguments.
fn chooser(program: &Program, versions: &[Version], facts: &Facts) -> (Terms, Tree) {
    let mut program = program.clone();
    let mut terms = Terms::default();
    program.requirements = versions.iter().map(|version| !&version.condition.0).collect();
    let conditions = Graph::new(&mut terms, &program, facts).requirements.into_iter();
    let body = conditions.zip(0..).map(|(is_other, at)| Stmt::Check(is_other, at)).collect();
    (terms, Tree { body, ..Tree::default() })
}

/// The function that checks the arguments and picks a version.
struct Entry<'a> {
    b: Builder<'a>,
    module: &'a mut Module,
    name: &'a str,
    /// Whether there is a standard error to write to.
    reports: bool,
}

impl Entry<'_> {
    fn require(&mut self, holds: Value, code: i32, message: &str) {
        let failed = self.b.function.add_block();
        let after = self.b.function.add_block();
        self.b.function[failed].cold = true;
        self.b.branch(holds, after, failed);
        self.b.block = failed;
        if self.reports && code != 0 {
            let line = format!("{}: {message}\n", self.name).into_bytes();
            let size_type = self.module.size_type();
            let size = self.b.int(size_type, line.len() as i64);
            let args = [self.b.int(Type::I32, 2), self.data(line), size];
            call(self.module, &mut self.b, "write", size_type, &args);
        }
        let status = self.b.int(Type::I32, code.into());
        self.b.ret(Some(status));
        self.b.block = after;
    }

    fn data(&mut self, initial: Vec<u8>) -> Value {
        constant_data(self.module, &mut self.b, self.name, initial)
    }

    /// Emits what follows for where the condition holds. It must return.
    fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let taken = self.b.function.add_block();
        let after = self.b.function.add_block();
        self.b.branch(condition, taken, after);
        self.b.block = taken;
        then(self)?;
        self.b.block = after;
        Ok(())
    }

    /// Adds a function for a tree, and calls it.
    fn run(
        &mut self,
        terms: &mut Terms,
        tree: Tree,
        call_of: &mut Call,
    ) -> Result<(Value, Vec<Failure>)> {
        let name = format!("{}.body{}", self.name, self.module.functions.len());
        let Call { machine, stages, arguments, .. } = call_of;
        let emit = |module: &mut _| emit::emit(terms, tree, &name, &machine.target, module, stages);
        let (_, failures) = Runner::new(&name).try_run("emit", self.module, emit)?;
        Ok((call(self.module, &mut self.b, &name, Type::I32, &[*arguments]), failures))
    }

    /// Runs the version of the program that the arguments choose.
    fn run_specialized(&mut self, program: &Program, call: &mut Call) -> Result<()> {
        let versions = program.versions()?;
        if versions.is_empty() {
            return self.run_program(program, call);
        }
        let (mut terms, tree) = chooser(program, &versions, &call.with_constants(Facts::default()));
        let (chosen, _) = self.run(&mut terms, tree, call)?;
        for (version, number) in versions.iter().zip(1..) {
            let applies = self.b.compare_imm(Comparison::Eq, chosen, number);
            match &version.program {
                Ok(program) => self.when(applies, |this| this.run_program(program, call))?,
                Err(refusal) => self.require_that(
                    (chosen, Comparison::Ne, number),
                    code::SPECIALIZE_FAIL,
                    &refusal.to_string(),
                ),
            }
        }
        Ok(())
    }

    /// Runs code for the usual buffers, or else code that takes any strides, the smallest outputs
    /// and indices of any size.
    fn run_program(&mut self, program: &Program, call: &mut Call) -> Result<()> {
        program.check(call.machine)?;
        let is_completed = program.is_partly_scheduled();
        let written = program.as_written();
        let versions =
            [(program, program.usual_facts(), false), (&written, Facts::default(), true)];
        for (program, facts, is_last) in versions {
            let facts = call.with_constants(facts);
            let mut applies = self.b.int(Type::BOOL, 1);
            for buffer in &call.buffers {
                for dimension in 0..buffer.dimensions {
                    let facts = facts.dim(buffer.position, dimension);
                    applies = self.and_admits(applies, buffer.address, dimension, facts);
                }
            }
            let next = self.b.function.add_block();
            self.when(applies, |this| {
                // A schedule may need extents that are constant only where nothing wraps.
                let general =
                    is_last.then(|| lower(&program.without_assumptions(), &facts, call.machine));
                let LoopCode { mut terms, tree, kernels } = match general {
                    Some(Ok(lowered)) => lowered,
                    _ => lower(program, &facts, call.machine)?,
                };
                let run = |this: &mut Self, call: &mut Call| this.run(&mut terms, tree, call);
                // Under CUDA, even code without kernels must refuse a buffer that is on the GPU.
                let (status, failures) =
                    match kernels.kernels.is_empty() && !call.machine.target.has(Features::CUDA) {
                        true => run(this, call)?,
                        false => this.with_gpu(kernels, call, run)?,
                    };
                for (failure, number) in failures.iter().zip(1..) {
                    let may_be_schedule =
                        is_completed && failure.error().kind() == ErrorKind::Bounds;
                    if (failure.code == code::ASSUMPTION || may_be_schedule) && !is_last {
                        let failed = this.b.compare_imm(Comparison::Eq, status, number);
                        let otherwise = this.b.function.add_block();
                        this.b.branch(failed, next, otherwise);
                        this.b.block = otherwise;
                        continue;
                    }
                    this.require_that(
                        (status, Comparison::Ne, number),
                        failure.code,
                        &failure.message,
                    );
                }
                this.b.ret(Some(status));
                Ok(())
            })?;
            self.b.jump(next, &[]);
            self.b.block = next;
        }
        Ok(())
    }

    /// The list of `count` arguments, with a buffer for each constant put in after the `given` inputs.
    fn with_constants(&mut self, given: usize, constants: &[Constant], count: usize) -> Value {
        let bits = self.module.address_bits;
        let arguments = self.b.function.params()[0];
        let mut list: Vec<Value> = (0..count)
            .map(|at| {
                load_at(&mut self.b, POINTER, arguments, at as i64 * i64::from(bits / 8), bits)
            })
            .collect();
        for constant in constants.iter().rev() {
            // Its shape is compiled in, and only a GPU's runtime reads it.
            let layout = BufferLayout::of(bits);
            let data = self.data(constant.bytes.clone());
            let host = self.b.ptr_add_imm(data, constant.origin as i64);
            let dims = constant.dims.iter().flat_map(|it| [it.min, it.extent, it.stride, 0]);
            let dims = self.data(dims.flat_map(i32::to_le_bytes).collect());
            let count = self.b.int(Type::I32, constant.dims.len() as i64);
            let buffer = self.b.add_slot(layout.size as u32, 8);
            for (at, value) in
                [(layout.host, host), (layout.dims, dims), (layout.dimensions, count)]
            {
                let place = self.b.ptr_add_imm(buffer, at);
                self.b.store(place, value, 4);
            }
            list.insert(given, buffer);
        }
        pointer_list(&mut self.b, &list, bits)
    }

    fn require_that(
        &mut self,
        (value, relation, limit): (Value, Comparison, i64),
        code: i32,
        message: &str,
    ) {
        let holds = self.b.compare_imm(relation, value, limit);
        self.require(holds, code, message);
    }

    /// Checks the type and the dimensions of each buffer.
    ///
    /// Calls in this process are checked in Rust, which can put the numbers in its messages. An
    /// object has no Rust to call, so it needs these checks as code of its own.
    fn validate(&mut self, parameters: &[Parameter]) -> Vec<BufferArgument> {
        let bits = self.module.address_bits;
        let arguments = self.b.function.params()[0];
        let layout = BufferLayout::of(bits);
        let mut buffers = Vec::new();
        for (position, Parameter { name, ty, dimensions, .. }) in parameters.iter().enumerate() {
            let Some(dimensions) = *dimensions else { continue };
            let buffer = load_at(
                &mut self.b,
                POINTER,
                arguments,
                position as i64 * i64::from(bits / 8),
                bits,
            );
            self.require_that(
                (buffer, Comparison::Ne, 0),
                code::BUFFER_IS_NULL,
                &format!("the buffer {name} is null"),
            );
            let [found, count] = [layout.ty, layout.dimensions]
                .map(|at| load_at(&mut self.b, Type::I32, buffer, at, bits));
            // The upper half of a type counts one lane up to Halide 21, and is 0 from Halide 22 on.
            let found = self.b.binary_imm(BinaryOp::Or, found, 1 << 16);
            self.require_that(
                (found, Comparison::Eq, ty.abi_code().into()),
                code::BAD_TYPE,
                &format!("the buffer {name} must hold {ty}"),
            );
            let message = format!("the buffer {name} must have {dimensions} dimensions");
            self.require_that(
                (count, Comparison::Eq, dimensions as i64),
                code::BAD_DIMENSIONS,
                &message,
            );
            buffers.push(BufferArgument { position, address: buffer, dimensions });
        }
        buffers
    }

    /// Checks that each buffer can be used, and returns at once if there is nothing to compute.
    ///
    /// With `takes_addresses`, one that has no host memory is used where it is on the device.
    fn require_memory(
        &mut self,
        buffers: &[BufferArgument],
        parameters: &[Parameter],
        takes_addresses: bool,
    ) {
        /// `halide_buffer_flag_device_dirty`
        const DEVICE_DIRTY: i64 = 2;
        let bits = self.module.address_bits;
        let layout = BufferLayout::of(bits);
        let declared = parameters.iter().filter(|it| it.dimensions.is_some());
        let mut outputs = Vec::new();
        for (argument, Parameter { name, is_output, .. }) in buffers.iter().zip(declared) {
            let BufferArgument { address: buffer, dimensions, .. } = *argument;
            let mut least = self.b.int(Type::I32, 1);
            for dimension in 0..dimensions {
                let extent = load_field(&mut self.b, buffer, dimension, Field::Extent, bits);
                least = self.b.binary(BinaryOp::Smin, least, extent);
            }
            let message = format!("the buffer {name} has a negative extent");
            self.require_that((least, Comparison::Ule, 1), code::NEGATIVE_EXTENT, &message);
            let host = load_at(&mut self.b, POINTER, buffer, layout.host, bits);
            let [exists, is_empty] = [(Comparison::Ne, host), (Comparison::Eq, least)]
                .map(|(is, it)| self.b.compare_imm(is, it, 0));
            let mut flags = load_at(&mut self.b, Type::I32, buffer, layout.flags, bits);
            if takes_addresses {
                let none = self.b.int(Type::I32, 0);
                flags = self.b.select(exists, flags, none);
            } else {
                let usable = self.b.binary(BinaryOp::Or, exists, is_empty);
                let message = format!("the buffer {name} has no host memory");
                self.require(usable, code::HOST_IS_NULL, &message);
            }
            let is_stale = self.b.binary_imm(BinaryOp::And, flags, DEVICE_DIRTY);
            let message = format!("the buffer {name} is dirty on a device: copy it to the host");
            self.require_that((is_stale, Comparison::Eq, 0), code::DEVICE_DIRTY, &message);
            outputs.extend(is_output.then_some(least));
        }
        let filled =
            outputs[1..].iter().fold(outputs[0], |sum, &it| self.b.binary(BinaryOp::Add, sum, it));
        self.require_that((filled, Comparison::Ne, 0), 0, "");
        self.require_that(
            (filled, Comparison::Eq, outputs.len() as i64),
            code::GENERIC,
            crate::SOME_OUTPUTS_EMPTY,
        );
    }

    fn and_admits(
        &mut self,
        mut so_far: Value,
        buffer: Value,
        dimension: usize,
        facts: DimFacts,
    ) -> Value {
        let exact = Field::ALL
            .into_iter()
            .zip(facts.fields)
            .filter_map(|(field, value)| Some((field, Comparison::Eq, value?)));
        for (field, relation, value) in
            exact.chain([(Field::Extent, Comparison::Sle, facts.least_extent)])
        {
            let actual =
                load_field(&mut self.b, buffer, dimension, field, self.module.address_bits);
            let value = self.b.int(Type::I32, value.into());
            let holds = self.b.compare(relation, value, actual);
            so_far = self.b.binary(BinaryOp::And, so_far, holds);
        }
        so_far
    }
}

/// A function like `body`, for QuRT, which runs it on a stack that is large enough.
fn on_own_stack(module: &mut Module, mut body: Function) -> Function {
    let mut outer = Function::new(&body.name, &[POINTER], Type::I32);
    body.name += ".body";
    body.add_param(Function::ENTRY, Type::I32);
    let body = module.functions.push(body);
    let mut b = Builder::new(&mut outer, Function::ENTRY);
    let arguments = [b.function.params()[0], b.int(Type::I32, 0)];
    let status = runtime::call_on_own_stack(module, &mut b, body, arguments, code::OUT_OF_MEMORY);
    b.ret(Some(status));
    outer
}

/// Adds the function that takes the arguments one by one.
fn add_typed_entry(module: &mut Module, name: &str, argv: &str, parameters: &[Parameter]) {
    let ty = |it: &Parameter| if it.dimensions.is_some() { POINTER } else { it.ty.in_memory() };
    let mut function =
        Function::new(name, &parameters.iter().map(ty).collect::<Vec<_>>(), Type::I32);
    let mut b = Builder::new(&mut function, Function::ENTRY);
    let mut pointers = b.function.params().to_vec();
    for (value, _) in pointers.iter_mut().zip(parameters).filter(|it| it.1.dimensions.is_none()) {
        let place = b.add_slot(8, 8);
        b.store(place, *value, 8);
        *value = place;
    }
    let list = pointer_list(&mut b, &pointers, module.address_bits);
    let status = call(module, &mut b, argv, Type::I32, &[list]);
    b.ret(Some(status));
    function.exported = true;
    module.functions.push(function);
}

/// An array on the stack that holds `pointers`.
fn pointer_list(b: &mut Builder, pointers: &[Value], address_bits: u32) -> Value {
    let word = address_bits / 8;
    let list = b.add_slot(word * pointers.len() as u32, 8);
    for (&pointer, at) in pointers.iter().zip(0..) {
        let place = b.ptr_add_imm(list, at * i64::from(word));
        b.store(place, pointer, word);
    }
    as_global(b, list, address_bits)
}

/// On a CPU all address spaces are one.
pub(crate) fn as_global(b: &mut Builder, pointer: Value, address_bits: u32) -> Value {
    let address = b.cast(CastOp::PtrToInt, pointer, Type::int(address_bits));
    b.cast(CastOp::IntToPtr, address, POINTER)
}
