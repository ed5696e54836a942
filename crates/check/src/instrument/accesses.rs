//! The checks before loads, stores, atomics and pixels.

use manylane_ir::{
    AddressSpace, AtomicOp, BinaryOp, Comparison, Inst, Op, Ordering, ParamKind, Scope, Terminator,
    Type, Value,
};

use super::Instrumenter;
use crate::manifest::{Access, Action, Initialized, MIXER, UNKNOWN};
use crate::pointers::Root;

impl Instrumenter<'_> {
    pub(super) fn check_instruction(&mut self, inst: Value, data: &Inst) {
        let args = &data.args[..];
        let size_of = |ty: Type| Some(ty.bytes(self.module.address_bits));
        let read = |initialized, bytes| Access {
            initialized,
            is_write: false,
            is_atomic: false,
            is_local: false,
            bytes,
        };
        let write = |bytes| Access { is_write: true, ..read(Initialized::None, bytes) };
        match data.op {
            Op::Load(access) => {
                let initialized = self.uses.initialized(self.folder.function, inst);
                self.check_access(args[0], access.align, read(initialized, size_of(data.ty)), None);
            }
            Op::Store(access) => {
                let bytes = size_of(self.folder.ty(args[1]));
                self.check_access(args[0], access.align, write(bytes), Some(args[1]));
            }
            Op::Copy(access) | Op::Fill(access) => {
                if matches!(data.op, Op::Copy(_)) {
                    self.check_access(
                        args[1],
                        access.align,
                        read(Initialized::Some, None),
                        Some(args[2]),
                    );
                }
                self.check_access(args[0], access.align, write(None), Some(args[2]));
            }
            Op::Atomic(atomic) => {
                let bytes = size_of(args.get(1).map_or(data.ty, |&value| self.folder.ty(value)));
                self.manifest.has_fences |= atomic.ordering != Ordering::Relaxed;
                // Old code has no atomic store, and makes its first write by an exchange.
                let only_writes = matches!(atomic.op, AtomicOp::Store | AtomicOp::Exchange);
                let access = Access {
                    is_write: atomic.op != AtomicOp::Load,
                    is_atomic: true,
                    ..read(if only_writes { Initialized::None } else { Initialized::All }, bytes)
                };
                self.check_access(args[0], u32::MAX, access, None);
            }
            // A lane that is out of range is unspecified, and could differ between a check and its
            // access.
            Op::Extract | Op::Insert => {
                let last = self.folder.ty(args[0]).lanes - 1;
                let index = self.folder.binary_imm(BinaryOp::Umin, args[1], last.into());
                self.folder.function[inst].args[1] = index;
            }
            Op::Image(_) => self.check_image(args[0]),
            Op::Fence(..) => self.manifest.has_fences = true,
            Op::Barrier(Scope::SubGroup) => self.check_sub_group(),
            _ => {}
        }
    }

    /// `operand` is the value that is stored, or the length of a copy or fill.
    fn check_access(&mut self, pointer: Value, align: u32, access: Access, operand: Option<Value>) {
        let at = self.pointers.of(self.folder.function, pointer);
        let length = match (access.bytes, operand) {
            (None, Some(length)) => self.folder.resize(length, Type::I64, false),
            (bytes, _) => self.folder.constant(Type::I64, bytes.unwrap_or(0).into()),
        };
        let sizes = self
            .folder
            .function
            .as_constant(length)
            .map_or(0, |bytes| bytes.trailing_zeros().min(31));
        self.note_use(pointer, align.min(1 << sizes), access.is_write);

        let last = self.folder.binary_imm(BinaryOp::UsubSat, length, 1);
        let space = self.folder.ty(pointer).space();
        let writes_constant = access.is_write && space == Some(AddressSpace::Constant);
        let limit = if writes_constant { self.folder.constant(Type::I64, 0) } else { at.limit };
        let bound = self.folder.binary(BinaryOp::UsubSat, limit, last);
        let is_allowed = self.folder.compare(Comparison::Ult, at.offset, bound);
        let onward = match self.folder.function.as_constant(is_allowed) {
            Some(1) => return,
            Some(_) => None,
            None => Some(self.divert_unless(is_allowed)),
        };
        let operand = match (access.bytes, operand) {
            (Some(_), Some(value)) => self.hash(value),
            _ => length,
        };
        // Where a pointer's object is not known, its space still says where it may lead.
        let access = Access { is_local: space == Some(AddressSpace::Local), ..access };
        let answer = self.call(Action::Access(access), Some([at.object, at.offset, operand]));
        self.obey(answer, onward);
    }

    /// SPIR-V can make an image of nothing, or load one from memory that holds none.
    fn check_image(&mut self, image: Value) {
        let function = &*self.folder.function;
        if function.params().contains(&image) {
            return;
        }
        let declared = &function.kernel.as_ref().expect("it is a kernel").params;
        let images = function.params().iter().zip(declared).filter_map(|(&param, declared)| {
            matches!(declared.kind, ParamKind::Image(..)).then_some(param)
        });
        let mut is_argument = None;
        for param in images.collect::<Vec<_>>() {
            let is_it = self.folder.compare(Comparison::Eq, image, param);
            is_argument =
                Some(is_argument.map_or(is_it, |any| self.folder.binary(BinaryOp::Or, any, is_it)));
        }
        let is_argument = is_argument.unwrap_or_else(|| self.folder.constant(Type::BOOL, 0));
        let onward = self.divert_unless(is_argument);
        let null = self.folder.constant(Type::ptr(AddressSpace::Global), 0);
        let read = Access {
            initialized: Initialized::None,
            is_write: false,
            is_atomic: false,
            is_local: false,
            bytes: Some(1),
        };
        // It is reported as a read through a null pointer, which is always refused.
        self.check_access(null, 1, read, None);
        self.folder.function[self.folder.block].terminator = Terminator::Jump(self.stop.into());
        self.folder.block = onward;
    }

    /// Tells each object that `pointer` may point into how it is accessed.
    fn note_use(&mut self, pointer: Value, grain: u32, is_write: bool) {
        let space = self.folder.ty(pointer).space();
        let objects = match self.pointers.origin(self.folder.function, pointer) {
            Some(UNKNOWN) => &mut self.pointers.objects[..],
            Some(only) => &mut self.pointers.objects[only as usize..=only as usize],
            None => return,
        };
        for object in objects
            .iter_mut()
            .filter(|object| space == Some(object.space) || space == Some(AddressSpace::Generic))
        {
            object.grain = object.grain.min(grain);
            object.is_written |= is_write;
        }
    }

    /// An `i64` that is the same for equal values, and seldom for others.
    fn hash(&mut self, mut value: Value) -> Value {
        let ty = self.folder.ty(value);
        let bits = ty.lane_bits(self.module.address_bits);
        let total = bits * u32::from(ty.lanes);
        let words = if total.is_multiple_of(64) {
            Type::I64.with_lanes((total / 64) as u16)
        } else {
            ty.with_element(Type::int(bits))
        };
        value = self.folder.reinterpret(value, words);
        let mut hash = self.folder.constant(Type::I64, 0);
        for lane in 0..words.lanes {
            let word = self.folder.extract(value, lane);
            let word = self.folder.resize(word, Type::I64, false);
            let mixed = self.folder.binary_imm(BinaryOp::Mul, hash, MIXER);
            hash = self.folder.binary(BinaryOp::Add, mixed, word);
        }
        hash
    }

    pub(super) fn check_pixel(&mut self, is_inside: Value, image: Value, at: Value) {
        let object = self.pointers.of(self.folder.function, image).object;
        let onward = self.divert_unless(is_inside);
        let dimensions = self.folder.ty(at).lanes.min(3);
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let coordinate = self.folder.extract(at, axis.min(dimensions - 1));
            self.folder.resize(coordinate, Type::I64, false)
        });
        let y = self.folder.binary_imm(BinaryOp::Shl, y, 32);
        let both = self.folder.binary(BinaryOp::Or, x, y);
        let action = Action::StrayPixel { dimensions: dimensions as u8 };
        let answer = self.call(action, Some([object, both, z]));
        self.obey(answer, Some(onward));
    }

    pub(super) fn announce_objects(&mut self) {
        for number in 0..self.pointers.objects.len() {
            let space = self.pointers.objects[number].space;
            let address = match self.pointers.roots[number].clone() {
                _ if !self.pointers.objects[number].is_announced() => continue,
                Root::Param(param) | Root::Pixels(param) => param,
                Root::Plain(op) => self.folder.emit(op, Type::ptr(space), &[]),
            };
            let address = self.folder.reinterpret(address, self.module.size_type());
            let address = self.folder.resize(address, Type::I64, false);
            let object = self.folder.constant(Type::I32, number as u64);
            self.call(Action::Announce, Some([object, address, address]));
        }
    }
}
