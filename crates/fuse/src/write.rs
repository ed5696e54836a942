//! Writes the kernel that runs a group.
//!
//! It calls each member in turn, and the optimizer does the rest. A work-item keeps what it stores to
//! its own cells in a variable, with a flag that says whether it has. Loads take it from there, and the
//! kernel ends by storing what anything can still see.

use std::ops::Range;

use manylane_analysis::Cell;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Access, AddressSpace, BinaryOp, Builder, Comparison, FuncId, Function, Kernel, LaunchFacts,
    Module, Op, Query, Type, Value, link,
};

use crate::group::Use;
use crate::study::kernel_id;
use crate::{Group, Object, Obstacle, Study};

/// The most stores to different bytes of one object that a work-item holds back.
const MOST_PIECES: usize = 32;

/// One kernel for a group of launches.
pub struct Fused {
    /// It is launched with the sizes that it names, and no offset.
    pub study: Study,
    /// For each parameter, the member and its argument. An image stands for its pixels.
    pub sources: Vec<(usize, usize)>,
}

/// Bytes of an object that each work-item stores, and holds in its variable meanwhile.
struct Piece {
    object: Object,
    cell: Cell,
    ty: Type,
    align: u32,
    /// A member that stores them, and the parameter by which it does.
    source: (usize, usize),
    /// Where they are in the variable. Their flag comes after them.
    held_at: i64,
}

impl Piece {
    fn flag_at(&self) -> i64 {
        self.held_at + i64::from(self.cell.size)
    }
}

/// An instruction of a member that is to use the variable.
struct Redirection {
    member: usize,
    inst: Value,
    held_at: i64,
    flag_at: i64,
}

fn span(cell: &Cell) -> Range<i64> {
    cell.offset..cell.offset + i64::from(cell.size)
}

impl Group {
    /// Nothing reads the objects for which `is_seen` is false after the group, so it need not write
    /// them. With `streaming`, what it does write at its end goes past the cache.
    pub fn fuse(
        &self,
        is_seen: impl Fn(Object) -> bool,
        streaming: bool,
    ) -> Result<Fused, Obstacle> {
        let mut pieces = Vec::new();
        let mut redirections = Vec::new();
        self.objects().for_each(|it| _ = self.hold_back(it, &mut pieces, &mut redirections));
        let (mut kernel, sources, arguments) = self.signature();

        let members = self.members.iter().enumerate().map(|(number, member)| {
            let mut module = member.body.study.module.clone();
            let own = redirections.iter().filter(|it| it.member == number);
            as_callee(&mut module, number, &own.collect::<Vec<_>>());
            module
        });
        let mut module = link(members.collect()).expect("the members have no name in common");
        let size_type = module.size_type();

        let mut b = Builder::new(&mut kernel, Function::ENTRY);
        let held = b.add_slot(pieces.last().map_or(1, |it| it.flag_at() as u32 + 1), 16);
        for piece in &pieces {
            let (flag, clear) = (b.ptr_add_imm(held, piece.flag_at()), b.int(Type::I8, 0));
            b.store(flag, clear, 1);
        }
        for (number, member) in self.members.iter().enumerate() {
            let mut takes_part = b.int(Type::BOOL, 1);
            for (axis, items) in (0..).zip(member.body.study.global_size()) {
                let id = b.emit(Op::Query(Query::GlobalId, axis), size_type, &[]);
                let is_inside = b.compare_imm(Comparison::Ult, id, items as i64);
                takes_part = b.binary(BinaryOp::And, takes_part, is_inside);
            }
            let callee = module.find_function(&callee_name(number)).expect("it was linked");
            let arguments = [&arguments[number][..], &[held]].concat();
            only_if(&mut b, takes_part, |b| b.effect(Op::Call(callee), &arguments));
        }
        for piece in pieces.iter().filter(|piece| is_seen(piece.object)) {
            let (member, param) = piece.source;
            let place = self.members[member].places[param].expect("it points into the object");
            let cell = Cell { offset: piece.cell.offset - place.offset, ..piece.cell };
            let is_stored = is_set(&mut b, held, piece.flag_at());
            only_if(&mut b, is_stored, |b| {
                let address = address_of(b, arguments[member][param], &cell, size_type);
                let from = b.ptr_add_imm(held, piece.held_at);
                let value = b.load(piece.ty, from, 1);
                let access = Access { streaming, ..Access::aligned(piece.align) };
                b.effect(Op::Store(access), &[address, value]);
            });
        }
        b.ret(None);

        let id: FuncId = module.functions.push(kernel);
        let (module, _) = manylane_opt::extract_kernel(&module, id);
        Ok(Fused { study: Study::again(module, self.facts())?, sources })
    }

    fn facts(&self) -> LaunchFacts {
        let dimensions = self.members.iter().map(|it| it.body.study.facts.dimensions);
        LaunchFacts {
            dimensions: dimensions.max().flatten(),
            local_size: self.local_size.map(|size| size.map(|it| it as u32)),
            global_size: Some(self.global_size),
            zero_offset: true,
            small_grid: self.members.iter().all(|it| it.body.study.facts.small_grid),
            ..LaunchFacts::default()
        }
    }

    /// Adds the pieces of an object and the accesses to them, unless some access straddles one.
    fn hold_back(
        &self,
        object: Object,
        pieces: &mut Vec<Piece>,
        redirections: &mut Vec<Redirection>,
    ) -> Option<()> {
        let uses = self.uses(object);
        let cells = self.private_cells(&uses)?;
        let mut held_at = pieces.last().map_or(0, |last| (last.flag_at() + 16) & !15);
        let mut own: Vec<Piece> = Vec::new();
        for (&Use { member, touch, .. }, &cell) in uses.iter().zip(&cells) {
            let kernel = self.members[member].body.study.kernel();
            let Op::Store(Access { align, .. }) = kernel[touch.inst].op else { continue };
            if let Some(piece) = own.iter_mut().find(|piece| piece.cell == cell) {
                piece.align = piece.align.min(align);
                continue;
            }
            let ty = kernel.accessed_type(touch.inst);
            own.push(Piece { object, cell, ty, align, source: (member, touch.param), held_at });
            held_at = (held_at + i64::from(cell.size) + 16) & !15;
        }
        let mut found = Vec::new();
        for (&Use { member, touch, .. }, cell) in uses.iter().zip(&cells) {
            let Range { start, end } = span(cell);
            for piece in own.iter().filter(|it| it.cell.offset < end && start < span(&it.cell).end)
            {
                let is_within = piece.cell.offset <= start && end <= span(&piece.cell).end;
                if !is_within || touch.is_write && piece.cell != *cell {
                    return None;
                }
                let held_at = piece.held_at + start - piece.cell.offset;
                found.push(Redirection {
                    member,
                    inst: touch.inst,
                    held_at,
                    flag_at: piece.flag_at(),
                });
            }
        }
        (own.len() <= MOST_PIECES).then(|| {
            pieces.append(&mut own);
            redirections.append(&mut found);
        })
    }

    /// An empty kernel with a parameter for each argument that is used, the source of each, and what
    /// each member is to be passed. Equal pointers share a parameter.
    fn signature(&self) -> (Function, Vec<(usize, usize)>, Vec<Vec<Value>>) {
        let names = self.members.iter().map(|member| &*member.body.study.kernel().name);
        let mut names: Vec<&str> = names.collect();
        names.drain(1.min(names.len())..names.len().saturating_sub(1).max(1));
        let mut kernel = Function::new(format!("fused_{}", names.join("_to_")), &[], Type::VOID);
        let mut interface = Kernel::default();
        let mut sources: Vec<(usize, usize)> = Vec::new();
        let mut arguments = Vec::new();
        for (number, member) in self.members.iter().enumerate() {
            let own = member.body.study.kernel();
            let declared = &own.kernel.as_ref().expect("it is a kernel").params;
            let blocks = reverse_postorder(own);
            let used: Vec<_> = blocks.iter().flat_map(|&block| own.uses_in(block)).collect();
            let mut pass = |(index, &param): (usize, &Value)| {
                let ty = own.ty(param);
                if !used.contains(&param) {
                    return kernel.undef(ty);
                }
                let place = member.places[index];
                let mut known = sources.iter().zip(kernel.params());
                let same = known.find(|&(&(other, index), &param)| {
                    place.is_some()
                        && self.members[other].places[index] == place
                        && kernel.ty(param) == ty
                });
                same.map(|(_, &param)| param).unwrap_or_else(|| {
                    let mut declared = declared[index].clone();
                    declared.name = format!("{}_{number}", declared.name);
                    (declared.is_const, declared.is_restrict) = (false, false);
                    interface.params.push(declared);
                    sources.push((number, index));
                    kernel.add_param(Function::ENTRY, ty)
                })
            };
            arguments.push(own.params().iter().enumerate().map(&mut pass).collect());
        }
        kernel.exported = true;
        kernel.kernel = Some(interface);
        (kernel, sources, arguments)
    }
}

fn callee_name(number: usize) -> String {
    format!("member.{number}")
}

/// Makes a plain function of a member's kernel, whose last parameter points to the variable.
fn as_callee(module: &mut Module, number: usize, redirections: &[&Redirection]) {
    for global in module.globals.values_mut() {
        global.exported = false;
    }
    let function = &mut module.functions[kernel_id()];
    (function.name, function.kernel, function.exported) = (callee_name(number), None, false);
    function.inlining = manylane_ir::Inlining::Always;
    let held = function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Private));
    for block in reverse_postorder(function) {
        for inst in std::mem::take(&mut function[block].insts) {
            let Some(to) = redirections.iter().find(|it| it.inst == inst) else {
                function[block].insts.push(inst);
                continue;
            };
            let data = function[inst].clone();
            let mut b = Builder { span: data.span, ..Builder::new(function, block) };
            let address = b.ptr_add_imm(held, to.held_at);
            if let Op::Store(_) = data.op {
                let (flag, set) = (b.ptr_add_imm(held, to.flag_at), b.int(Type::I8, 1));
                b.store(address, data.args[1], 1);
                b.store(flag, set, 1);
                continue;
            }
            let is_stored = is_set(&mut b, held, to.flag_at);
            let arms = [b.load(data.ty, address, 1), b.emit(data.op, data.ty, &data.args)];
            function[inst].op = Op::Select;
            function[inst].args = [is_stored].into_iter().chain(arms).collect();
            function[block].insts.push(inst);
        }
    }
}

fn is_set(b: &mut Builder, held: Value, flag_at: i64) -> Value {
    let address = b.ptr_add_imm(held, flag_at);
    let flag = b.load(Type::I8, address, 1);
    b.compare_imm(Comparison::Ne, flag, 0)
}

fn only_if(b: &mut Builder, condition: Value, write: impl FnOnce(&mut Builder)) {
    let [then, after] = b.function.add_blocks();
    b.branch(condition, then, after);
    b.block = then;
    write(b);
    b.jump(after, &[]);
    b.block = after;
}

fn address_of(b: &mut Builder, pointer: Value, cell: &Cell, size_type: Type) -> Value {
    let mut offset = b.int(size_type, cell.offset);
    let by_query = [(Query::GlobalId, cell.item_strides), (Query::GroupId, cell.group_strides)];
    for (query, strides) in by_query {
        for (axis, stride) in (0..).zip(strides).filter(|&(_, stride)| stride != 0) {
            let id = b.emit(Op::Query(query, axis), size_type, &[]);
            let term = b.binary_imm(BinaryOp::Mul, id, stride);
            offset = b.binary(BinaryOp::Add, term, offset);
        }
    }
    b.ptr_add(pointer, offset)
}
