//! From a loop tree to IR.

mod frames;
mod remote;
mod statement;
mod streaming;
mod value;

use cranelift_entity::PrimaryMap;
use manylane_ir::{
    self as ir, AddressSpace, Builder, CastOp, Comparison, FuncId, Function, Module, Value,
};
use manylane_target::Target;
use rustc_hash::FxHashMap;

pub(crate) use self::frames::CAPTURE_BYTES;
use self::frames::{Frames, Placed, Role};
pub(crate) use self::value::{operation, weighted_sum};
use crate::language::op::Math;
use crate::library::Library;
use crate::lower::storage_alignment;
use crate::lower::tree::{Buffer, Failure, Tree};
use crate::offload::Stages;
use crate::term::{BufferId, Term, Terms};
use crate::{BufferLayout, Dim, Error, Field, Result, Type};

/// The functions that compiled pipelines import.
pub mod runtime {
    /// `void *malloc(size_t)`
    pub const ALLOCATE: &str = "malloc";
    /// `void free(void *)`
    pub const FREE: &str = "free";
    /// Like `malloc`, for memory that the DSP maps too.
    pub const ALLOCATE_SHARED: &str = "manylane_allocate_shared";
    /// Like `free`, for such memory.
    pub const FREE_SHARED: &str = "manylane_free_shared";
    /// `int parallel_for(int (*task)(void *closure, int index), void *closure, int count)`: runs
    /// the task for each index below `count`, and returns 0 or the status of one that failed.
    pub const PARALLEL_FOR: &str = "manylane_parallel_for";
    /// `int offload(uint32_t scalars, remote_arg *buffers)`: calls the DSP's half of the pipeline
    /// as FastRPC's `remote_handle_invoke` would, and returns 0 if the call arrived.
    pub const OFFLOAD: &str = "manylane_offload";
    /// `int gpu(int request, int number, const uint64_t *words, int count)`: serves a
    /// [`Request`](crate::Request), and returns 0 if it could.
    pub const GPU: &str = "manylane_gpu";
    /// `void print(const char *format, int length, const uint64_t *values, int count)`: shows what
    /// [`printed_line`](crate::printed_line) makes of them.
    pub const PRINT: &str = "manylane_print";
    /// `void serve(void *context, int number, const uint64_t *words, int count)`: carries out a
    /// [`Service`](crate::Service). The context is the argument that follows the parameters.
    pub const SERVE: &str = "manylane_serve";
}

pub(crate) const POINTER: ir::Type = ir::Type::ptr(AddressSpace::Global);
pub(crate) const CLOSURE: ir::Type = ir::Type::ptr(AddressSpace::Private);

struct Emitter<'a> {
    terms: &'a mut Terms,
    buffers: &'a PrimaryMap<BufferId, Buffer>,
    module: &'a mut Module,
    name: &'a str,
    failures: Vec<Failure>,
    /// The position of the argument that services are given.
    context: usize,
    frames: Frames,
    /// The counter of the latest vector loop.
    lane: Option<Term>,
    /// Of storage, in bytes.
    alignment: u32,
    /// The bytes of storage that are on the stack so far.
    stack: i64,
    /// The elements of each buffer that has been allocated.
    sizes: FxHashMap<BufferId, Term>,
    /// The buffers that both the host and the DSP use.
    shared: Vec<BufferId>,
    target: &'a Target,
    /// Whether the code that is being emitted runs on a DSP.
    on_dsp: bool,
    /// The buffers that are known to start at a multiple of `alignment`.
    aligned: Vec<BufferId>,
    stages: &'a mut Stages,
    library: Library,
    error: Option<Error>,
}

/// Adds `int name(void **arguments)` to the module. Each argument points to a scalar or to a
/// `halide_buffer_t`. Returns the function, and the failure that each positive status stands for.
/// What is to run on a DSP is added to `stages`.
pub(crate) fn emit(
    terms: &mut Terms,
    tree: Tree,
    name: &str,
    target: &Target,
    module: &mut Module,
    stages: &mut Stages,
) -> Result<(FuncId, Vec<Failure>)> {
    let mut emitter = Emitter {
        shared: remote::shared_buffers(terms, &tree.body, target),
        terms,
        buffers: &tree.buffers,
        module,
        name,
        failures: tree.failures,
        context: tree.services.context,
        frames: Frames::default(),
        lane: None,
        alignment: storage_alignment(target),
        stack: 0,
        sizes: FxHashMap::default(),
        target,
        on_dsp: target.is_dsp(),
        aligned: Vec::new(),
        stages,
        library: Library::new(target),
        error: None,
    };
    emitter.frames.enter_function(Function::new(name, &[POINTER], ir::Type::I32), Role::Entry);
    if emitter.on_dsp {
        emitter.whole_on_dsp(&tree.body);
    } else {
        emitter.body(&tree.body);
        emitter.succeed();
    }
    let function = emitter.frames.leave_function().function;
    emitter.terms.check_size()?;
    emitter.error.map_or(Ok(()), Err)?;
    Ok((emitter.module.functions.push(function), emitter.failures))
}

impl Emitter<'_> {
    /// Reads from the arguments, in the outermost scope.
    fn argument(
        &mut self,
        position: usize,
        read: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Placed {
        let bits = self.module.address_bits;
        self.frames.compute(&[], |b, _| {
            let argument = load_at(
                b,
                POINTER,
                b.function.params()[0],
                position as i64 * i64::from(bits / 8),
                bits,
            );
            read(b, argument)
        })
    }

    fn scalar_argument(&mut self, position: usize, ty: Type) -> Placed {
        self.argument(position, |b, place| load(b, ty.in_register(), place, ty.bytes()))
    }

    fn buffer_memory(&mut self, position: usize) -> Placed {
        let bits = self.module.address_bits;
        self.argument(position, |b, buffer| {
            load_at(b, POINTER, buffer, BufferLayout::of(bits).host, bits)
        })
    }

    fn buffer_field(&mut self, position: usize, dimension: usize, field: Field) -> Placed {
        let bits = self.module.address_bits;
        self.argument(position, |b, buffer| load_field(b, buffer, dimension, field, bits))
    }

    /// Calls an imported function.
    fn call(&mut self, name: &str, result: ir::Type, args: &[Value]) -> Value {
        call(self.module, &mut self.frames.here(), name, result, args)
    }

    fn math_function(&mut self, function: Math, ty: Type) -> FuncId {
        self.library.function(self.module, function, ty, 1).unwrap_or_else(|error| {
            self.error = Some(error);
            self.module.functions.next_key()
        })
    }
}

/// Calls a function of the module, which is imported unless it is already there.
pub(crate) fn call(
    module: &mut Module,
    b: &mut Builder,
    name: &str,
    result: ir::Type,
    args: &[Value],
) -> Value {
    let callee = module.find_function(name).unwrap_or_else(|| {
        let types: Vec<ir::Type> = args.iter().map(|&arg| b.ty(arg)).collect();
        let mut declaration = Function::new(name, &types, result);
        declaration.imported = true;
        module.functions.push(declaration)
    });
    b.emit(ir::Op::Call(callee), result, args)
}

/// The address of new constant data of the pipeline `name`.
pub(crate) fn constant_data(
    module: &mut Module,
    b: &mut Builder,
    name: &str,
    initial: Vec<u8>,
) -> Value {
    let name = format!("{name}.data{}", module.globals.len());
    let space = AddressSpace::Constant;
    let data = ir::GlobalData::new(name, space, initial.len().max(1) as u64, 8);
    let data = module.globals.push(ir::GlobalData { initial, ..data });
    b.emit(ir::Op::GlobalAddress(data), ir::Type::ptr(space), &[])
}

pub(crate) fn load_at(
    b: &mut Builder,
    ty: ir::Type,
    base: Value,
    offset: i64,
    address_bits: u32,
) -> Value {
    let place = b.ptr_add_imm(base, offset);
    b.load(ty, place, ty.bytes(address_bits))
}

/// Reads one field of a dimension of a `halide_buffer_t`.
pub(crate) fn load_field(
    b: &mut Builder,
    buffer: Value,
    dimension: usize,
    field: Field,
    address_bits: u32,
) -> Value {
    let dims = load_at(b, POINTER, buffer, BufferLayout::of(address_bits).dims, address_bits);
    load_at(
        b,
        ir::Type::I32,
        dims,
        (dimension * size_of::<Dim>() + 4 * field as usize) as i64,
        address_bits,
    )
}

/// A boolean is a byte in memory.
pub(crate) fn load(b: &mut Builder, ty: ir::Type, place: Value, align: u32) -> Value {
    if !ty.is_bool() {
        return b.load(ty, place, align);
    }
    let byte = b.load(Type::Bool.in_memory(), place, align);
    b.compare_imm(Comparison::Ne, byte, 0)
}

pub(crate) fn store(b: &mut Builder, place: Value, value: Value, align: u32) {
    let value = if b.ty(value).is_bool() {
        b.cast(CastOp::Zext, value, Type::Bool.in_memory())
    } else {
        value
    };
    b.store(place, value, align);
}
