//! The IR kernel for one nest of block loops.
//!
//! Directly nested block loops are the dimensions of the grid, and directly nested thread loops
//! those of the group. What lies between the two is run by the whole group in step: its storage is
//! local memory, and a barrier follows each part of it.

use cranelift_entity::PrimaryMap;
use manylane_ir::{
    self as ir, AddressSpace, BinaryOp, Block, Builder, Comparison, Function, GlobalData,
    KernelParam, ParamKind, Query, Scope, Value,
};
use rustc_hash::FxHashMap;

use super::atomics::PrivatizedTable;
use super::group::{DIMENSIONS, direct_nest, group_size, thread_nests};
use super::operations::c_type;
use super::values::Vectors;
use super::{BufferUse, Construct, Gpu, Kernel, Kernels, Outline, Subscript};
use crate::lower::tree::{Buffer, Loop, LoopMode, Stmt, outer_buffers, walk};
use crate::term::{BufferId, Term, Terms};
use crate::{Result, Type, bail, ensure};

const MAX_PRIVATE_BYTES: u64 = 64 << 10;

/// That of the widest access that a GPU has.
const ARRAY_ALIGNMENT: u32 = 16;

pub(super) struct KernelBuilder<'a> {
    pub terms: &'a mut Terms,
    pub buffers: &'a PrimaryMap<BufferId, Buffer>,
    pub gpu: &'a Gpu,
    pub kernels: &'a mut Kernels,
    pub group_size: [u32; 3],
    pub function: Function,
    /// Where the next instruction goes.
    block: Block,
    outline: Outline,
    /// Where each buffer's element at offset 0 is.
    pub arrays: FxHashMap<BufferId, Value>,
    /// The values that terms have in each open scope.
    pub scopes: Vec<FxHashMap<Term, Value>>,
    /// What the host passes, after the buffers.
    pub scalars: Vec<Term>,
    pub vectors: Vectors,
    pub privatized: Vec<PrivatizedTable>,
    /// The elements of each buffer that lies in local memory.
    local_lengths: FxHashMap<BufferId, u64>,
    local_bytes: u64,
}

/// Adds the kernel for a block loop to `kernels`, and returns the words of its launch.
pub(super) fn build(
    terms: &mut Terms,
    buffers: &PrimaryMap<BufferId, Buffer>,
    gpu: &Gpu,
    kernels: &mut Kernels,
    outer: &Loop,
) -> Result<Vec<Term>> {
    let blocks = countable_blocks(terms, outer);
    let body = &blocks[blocks.len() - 1].body;
    let used = outer_buffers(terms, &[Stmt::For(outer.clone())]);
    let mut builder = KernelBuilder {
        group_size: group_size(terms, body, gpu.max_group_size),
        function: Function::new(format!("stage{}", kernels.kernels.len()), &[], ir::Type::VOID),
        terms,
        buffers,
        gpu,
        kernels,
        block: Function::ENTRY,
        outline: Outline::default(),
        arrays: FxHashMap::default(),
        scopes: vec![FxHashMap::default()],
        scalars: Vec::new(),
        vectors: Vectors::default(),
        privatized: Vec::new(),
        local_lengths: FxHashMap::default(),
        local_bytes: 0,
    };
    for &(buffer, _) in &used {
        let array = builder.function.add_param(Function::ENTRY, crate::emit::POINTER);
        builder.outline.elements.insert(array, buffers[buffer].ty.in_memory());
        builder.arrays.insert(buffer, array);
    }
    let mut words = vec![builder.terms.int(1); DIMENSIONS];
    for (dimension, it) in blocks.iter().rev().enumerate() {
        words[dimension] = builder.terms.extent(it.first, it.last);
        let id = builder.query(Query::GroupId, dimension);
        let counter = builder.first_plus(it, id);
        builder.bind(it.counter, counter);
    }
    builder.privatize_tables(body)?;
    builder.in_step(body, false)?;
    builder.merge_tables()?;
    builder.here().ret(None);

    let owner = used.iter().find(|it| it.1).map_or("", |it| &buffers[it.0].name);
    ensure!(
        builder.local_bytes <= gpu.local_memory,
        Schedule,
        "the blocks of {owner} need {} bytes of shared memory, but the device has {}",
        builder.local_bytes,
        gpu.local_memory
    );
    words.extend(&builder.scalars);
    builder.finish(&used);
    Ok(words)
}

/// The host can count only the blocks whose limits no other block loop decides.
fn countable_blocks<'a>(terms: &Terms, outer: &'a Loop) -> Vec<&'a Loop> {
    let mut counters = vec![outer.counter];
    walk(&outer.body, &mut |stmt| {
        if let Stmt::For(it) = stmt {
            counters.push(it.counter);
        }
    });
    let varies = |limit| counters.iter().any(|&counter| terms.uses(limit, counter));
    direct_nest(outer).into_iter().take_while(|it| !varies(it.first) && !varies(it.last)).collect()
}

impl KernelBuilder<'_> {
    fn finish(mut self, used: &[(BufferId, bool)]) {
        let scalars: Vec<Type> = self.scalars.iter().map(|&it| self.terms[it].ty).collect();
        let array_params = used.iter().map(|&(buffer, is_written)| KernelParam {
            name: buffer.to_string(),
            kind: ParamKind::Buffer(AddressSpace::Global),
            type_name: c_type(self.buffers[buffer].ty.in_memory()) + "*",
            is_const: !is_written,
            is_volatile: false,
            is_restrict: true,
        });
        let scalar_params = scalars.iter().enumerate().map(|(at, ty)| KernelParam {
            name: format!("p{at}"),
            kind: ParamKind::Value { size: ty.bytes() },
            type_name: c_type(ty.in_memory()),
            is_const: false,
            is_volatile: false,
            is_restrict: false,
        });
        self.function.exported = true;
        self.function.kernel = Some(ir::Kernel {
            params: array_params.chain(scalar_params).collect(),
            required_group_size: Some(self.group_size),
            uniform_groups: true,
            ..ir::Kernel::default()
        });
        self.kernels.kernels.push(Kernel {
            name: self.function.name.clone(),
            group_size: self.group_size,
            buffers: used
                .iter()
                .map(|&(id, is_written)| BufferUse { number: id.as_u32() as usize, is_written })
                .collect(),
            scalars,
            function: self.kernels.module.functions.push(self.function),
            outline: self.outline,
        });
    }

    pub fn here(&mut self) -> Builder<'_> {
        Builder::new(&mut self.function, self.block)
    }

    pub fn bind(&mut self, term: Term, value: Value) -> Value {
        self.scopes.last_mut().expect("the kernel is a scope").insert(term, value);
        value
    }

    /// Runs `build` in a scope of its own, so that what it loads is not taken for later loads.
    fn scoped<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(FxHashMap::default());
        let result = build(self);
        self.scopes.pop();
        result
    }

    /// An id of the work-item, as an `i32`.
    fn query(&mut self, query: Query, dimension: usize) -> Value {
        let size_type = self.kernels.module.size_type();
        let id = self.here().emit(ir::Op::Query(query, dimension as u8), size_type, &[]);
        self.here().resize(id, ir::Type::I32, false)
    }

    /// The work-item's number in its group.
    pub fn linear_id(&mut self) -> Value {
        let mut id = self.query(Query::LocalId, 0);
        let mut stride = self.group_size[0];
        for dimension in 1..DIMENSIONS {
            if self.group_size[dimension] > 1 {
                let own = self.query(Query::LocalId, dimension);
                let own = self.here().binary_imm(BinaryOp::Mul, own, stride.into());
                id = self.here().binary(BinaryOp::Add, own, id);
                stride *= self.group_size[dimension];
            }
        }
        id
    }

    fn first_plus(&mut self, own: &Loop, id: Value) -> Value {
        match self.terms.as_int(own.first) {
            Some(0) => id,
            _ => {
                let first = self.value(own.first);
                self.here().binary(BinaryOp::Add, first, id)
            }
        }
    }

    pub fn barrier(&mut self) {
        self.here().effect(ir::Op::Barrier(Scope::WorkGroup), &[]);
    }

    /// Has `arm` build both arms of a branch. It is told whether the condition holds.
    pub fn branch(
        &mut self,
        condition: Value,
        mut arm: impl FnMut(&mut Self, bool) -> Result<()>,
    ) -> Result<()> {
        let [then, otherwise, join] = [(); 3].map(|()| self.function.add_block());
        self.outline.constructs.insert(self.block, Construct::Branch { join });
        self.here().branch(condition, then, otherwise);
        for (block, holds) in [(then, true), (otherwise, false)] {
            self.block = block;
            self.scoped(|this| arm(this, holds))?;
            self.here().jump(join, &[]);
        }
        self.block = join;
        Ok(())
    }

    pub fn when(
        &mut self,
        condition: Value,
        mut then: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.branch(condition, |this, holds| if holds { then(this) } else { Ok(()) })
    }

    /// A loop whose counter goes from `first` to at most `last`.
    pub fn count(
        &mut self,
        [first, last]: [Value; 2],
        step: u32,
        body: impl FnOnce(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let [head, inside, after] = [(); 3].map(|()| self.function.add_block());
        let counter = self.function.add_param(head, ir::Type::I32);
        self.here().jump(head, &[first]);
        self.block = head;
        let goes_on = self.here().compare(Comparison::Sle, counter, last);
        self.here().branch(goes_on, inside, after);
        self.block = inside;
        self.scoped(|this| body(this, counter))?;
        let next = self.here().binary_imm(BinaryOp::Add, counter, step.into());
        self.here().jump(head, &[next]);
        self.outline.constructs.insert(head, Construct::Loop { last, step, next });
        self.block = after;
        Ok(())
    }

    /// A new array in local memory.
    pub fn local_array(&mut self, name: &str, ty: Type, length: u64) -> Value {
        let bytes = length * u64::from(ty.bytes());
        self.local_bytes += bytes;
        let name = format!("{}_{name}", self.function.name);
        let data = GlobalData::new(name, AddressSpace::Local, bytes, ARRAY_ALIGNMENT);
        let address = ir::Op::GlobalAddress(self.kernels.module.globals.push(data));
        // OpenCL C declares local memory only in a kernel's outermost scope.
        let mut entry = Builder::new(&mut self.function, Function::ENTRY);
        let array = entry.emit(address, ir::Type::ptr(AddressSpace::Local), &[]);
        self.outline.elements.insert(array, ty.in_memory());
        array
    }

    fn length(&self, buffer: BufferId, size: Term) -> Result<u64> {
        let Some(length) = self.terms.as_int(size) else {
            let name = &self.buffers[buffer].name;
            bail!(
                Schedule,
                "{name} is stored within a GPU block, so its size must be bounded by a small constant"
            )
        };
        Ok(length.max(1) as u64)
    }

    /// Unrolled copies of an allocation take turns with one array.
    fn allocate_local(&mut self, buffer: BufferId, size: Term) -> Result<()> {
        let Buffer { name, ty, .. } = &self.buffers[buffer];
        let length = self.length(buffer, size)?;
        match self.local_lengths.insert(buffer, length) {
            Some(earlier) => {
                ensure!(earlier == length, Schedule, "{name} has several sizes in one GPU block")
            }
            None => {
                let array = self.local_array(&buffer.to_string(), *ty, length);
                self.arrays.insert(buffer, array);
            }
        }
        Ok(())
    }

    fn allocate_private(&mut self, buffer: BufferId, size: Term) -> Result<()> {
        let Buffer { name, ty, .. } = &self.buffers[buffer];
        let bytes = self.length(buffer, size)?.saturating_mul(ty.bytes().into());
        ensure!(
            bytes <= MAX_PRIVATE_BYTES,
            Schedule,
            "{name} takes {bytes} bytes in each GPU thread, which is too many"
        );
        let align = if bytes < ARRAY_ALIGNMENT.into() { ty.bytes() } else { ARRAY_ALIGNMENT };
        let array = self.here().add_slot(bytes as u32, align);
        self.outline.elements.insert(array, ty.in_memory());
        self.arrays.insert(buffer, array);
        Ok(())
    }

    /// Statements that every thread of a group reaches. `followed` says whether more come after.
    fn in_step(&mut self, body: &[Stmt], followed: bool) -> Result<()> {
        let is_work = |stmt: &Stmt| !matches!(stmt, Stmt::Allocate(..) | Stmt::Free(_));
        for (at, stmt) in body.iter().enumerate() {
            let followed = followed || body[at + 1..].iter().any(is_work);
            let mut nests = Vec::new();
            thread_nests(std::slice::from_ref(stmt), &mut nests);
            match *stmt {
                Stmt::Allocate(buffer, size) => {
                    self.allocate_local(buffer, size)?;
                    continue;
                }
                Stmt::Free(_) => continue,
                Stmt::For(ref it) if it.kind == LoopMode::Threads => {
                    let nest = direct_nest(it);
                    self.share(&nest, &nest[nest.len() - 1].body)?
                }
                _ if nests.is_empty() => self.share(&[], std::slice::from_ref(stmt))?,
                _ => {
                    let repeats = matches!(stmt, Stmt::For(_));
                    self.compound(stmt, &mut |this, body| this.in_step(body, followed || repeats))?;
                    continue;
                }
            }
            if followed {
                self.barrier();
            }
        }
        Ok(())
    }

    /// Shares a nest of thread loops around `body` among the group. A single loop is shared among all
    /// of the group, whatever its shape. Otherwise only the first thread works along a dimension that
    /// has no loop.
    fn share(&mut self, nest: &[&Loop], body: &[Stmt]) -> Result<()> {
        let is_flat = nest.len() == 1;
        let mut stray = None;
        for dimension in nest.len()..DIMENSIONS {
            if !is_flat && self.group_size[dimension] > 1 {
                let id = self.query(Query::LocalId, dimension);
                stray = Some(stray.map_or(id, |other| self.here().binary(BinaryOp::Or, other, id)));
            }
        }
        let Some(stray) = stray else {
            return self.scoped(|this| this.thread_loops(nest, is_flat, body));
        };
        let is_first = self.here().compare_imm(Comparison::Eq, stray, 0);
        self.when(is_first, |this| this.thread_loops(nest, is_flat, body))
    }

    fn thread_loops(&mut self, nest: &[&Loop], is_flat: bool, body: &[Stmt]) -> Result<()> {
        let [own, inner @ ..] = nest else { return self.serial(body) };
        let (threads, id) = match is_flat {
            true => (self.group_size.iter().product(), self.linear_id()),
            false => (self.group_size[inner.len()], self.query(Query::LocalId, inner.len())),
        };
        let start = self.first_plus(own, id);
        let iteration = |this: &mut Self, counter| {
            this.bind(own.counter, counter);
            this.thread_loops(inner, is_flat, body)
        };
        let extent = self.terms.extent(own.first, own.last);
        if self.terms.as_int(extent) == Some(threads.into()) {
            return iteration(self, start);
        }
        let last = self.value(own.last);
        if self.terms.upper_bound(extent, threads.into()).is_none() {
            return self.count([start, last], threads, iteration);
        }
        let has_work = self.here().compare(Comparison::Sle, start, last);
        self.when(has_work, |this| iteration(this, start))
    }

    /// A loop or a branch, whose bodies `build` builds.
    fn compound(
        &mut self,
        stmt: &Stmt,
        build: &mut dyn FnMut(&mut Self, &[Stmt]) -> Result<()>,
    ) -> Result<()> {
        match stmt {
            Stmt::For(it) => {
                let limits = self.scoped(|this| [it.first, it.last].map(|term| this.value(term)));
                self.count(limits, 1, |this, counter| {
                    this.bind(it.counter, counter);
                    build(this, &it.body)
                })
            }
            Stmt::If { condition, then, otherwise } => {
                let condition = self.scoped(|this| this.value(*condition));
                self.branch(condition, |this, holds| {
                    build(this, if holds { then } else { otherwise })
                })
            }
            _ => unreachable!("the others have no body"),
        }
    }

    /// What one thread does.
    fn serial(&mut self, body: &[Stmt]) -> Result<()> {
        for stmt in body {
            match *stmt {
                Stmt::Store(ref writes) => self.scoped(|this| this.write(writes)),
                Stmt::Allocate(buffer, size) => self.allocate_private(buffer, size)?,
                Stmt::Free(_) | Stmt::Prefetch(..) => {}
                Stmt::Print(..) => bail!(Schedule, "a GPU block cannot `print` or be traced"),
                Stmt::Check(..) => bail!(
                    Schedule,
                    "a GPU block cannot `require`, and its storage must have a size, and any fold a length, that is known to be enough"
                ),
                _ => self.compound(stmt, &mut Self::serial)?,
            }
        }
        Ok(())
    }

    /// The address of an element.
    pub fn address(&mut self, array: Value, index: Value) -> Value {
        let size = self.outline.elements[&array].bits() / 8;
        let size_type = self.kernels.module.size_type();
        let mut b = self.here();
        let wide = b.resize(index, size_type, true);
        let offset = b.binary_imm(BinaryOp::Mul, wide, size.into());
        let address = b.ptr_add(array, offset);
        self.outline.addresses.insert(address, Subscript { array, index });
        address
    }
}
