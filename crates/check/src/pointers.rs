//! Gives each pointer companions that say where it points: an object, an offset and a limit.

use manylane_analysis::{Origin, Provenance};
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Access, AddressSpace, BinaryOp, CastOp, Function, ImageField, Module, Op, ParamKind, Query,
    SecondaryMap, Type, Value,
};
use manylane_opt::{Context, Folder};
use rustc_hash::FxHashMap;

use crate::manifest::{BLOCK_LOG2, Object, SizeSource, UNKNOWN};

/// The bytes for each object in the table that the launch passes: its starting offset and limit.
pub(crate) const TABLE_ENTRY_BYTES: usize = 16;

/// The widest access that is tracked as one cell.
const MAX_GRAIN: u32 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Companions {
    /// An `i32`.
    pub object: Value,
    /// An `i64`, from the object's start.
    pub offset: Value,
    /// An `i64`: accesses that end by this offset need not call the hook.
    pub limit: Value,
}

impl Companions {
    fn values(self) -> [Value; 3] {
        [self.object, self.offset, self.limit]
    }

    fn from_values([object, offset, limit]: [Value; 3]) -> Companions {
        Companions { object, offset, limit }
    }
}

/// The objects of a kernel, and the companions of its pointers.
pub(crate) struct Pointers {
    pub objects: Vec<Object>,
    /// One for each object.
    pub roots: Vec<Root>,
    companions: SecondaryMap<Value, Option<Companions>>,
    numbers: FxHashMap<Root, u32>,
    provenance: Provenance,
    /// See [`Manifest::loses_track`](crate::Manifest).
    pub loses_track: bool,
}

/// What yields the address of an object.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Root {
    Param(Value),
    Pixels(Value),
    Plain(Op),
}

impl Pointers {
    /// `table` is the parameter that points to the table.
    pub fn track(
        function: &mut Function,
        module: &Module,
        table: Value,
        context: &Context,
    ) -> Pointers {
        let order = reverse_postorder(function);
        let pointers = Pointers {
            objects: Vec::new(),
            roots: Vec::new(),
            companions: SecondaryMap::new(),
            loses_track: false,
            numbers: FxHashMap::default(),
            provenance: Provenance::new(function),
        };
        let mut tracker =
            Tracker { pointers, folder: Folder::new(function, context), module, table };
        let is_pointer = |ty: Type| ty.is_ptr() && !ty.is_vector();

        for &block in &order {
            let insts = tracker.folder.restart(block);
            for param in tracker.folder.function[block].params.clone() {
                if !is_pointer(tracker.folder.ty(param)) || param == table {
                    continue;
                }
                tracker.pointers.companions[param] = Some(match block {
                    Function::ENTRY => tracker.root(param, Root::Param(param)),
                    _ => Companions::from_values(
                        [Type::I32, Type::I64, Type::I64]
                            .map(|ty| tracker.folder.function.add_param(block, ty)),
                    ),
                });
            }
            for inst in insts {
                tracker.folder.function[block].insts.push(inst);
                if is_pointer(tracker.folder.ty(inst)) {
                    tracker.folder.span = tracker.folder.function[inst].span;
                    tracker.pointers.companions[inst] = Some(tracker.derive(inst));
                }
            }
            let mut terminator = std::mem::take(&mut tracker.folder.function[block].terminator);
            for edge in terminator.edges_mut() {
                for index in 0..edge.args.len() {
                    let arg = edge.args[index];
                    if is_pointer(tracker.folder.ty(arg)) {
                        edge.args
                            .extend(tracker.pointers.of(tracker.folder.function, arg).values());
                    }
                }
            }
            tracker.folder.function[block].terminator = terminator;
        }
        tracker.pointers
    }

    pub fn of(&self, function: &mut Function, pointer: Value) -> Companions {
        self.companions[pointer].unwrap_or_else(|| {
            let address = function.as_constant(pointer).unwrap_or(0);
            let offset = function.constant(Type::I64, address);
            unknown(function, offset)
        })
    }

    /// The number of the only object that a pointer can point into, or else [`UNKNOWN`].
    pub fn origin(&self, function: &Function, pointer: Value) -> Option<u32> {
        let root = match self.provenance.of(pointer) {
            Origin::Nothing => return None,
            Origin::Given(given) => match &function[given].op {
                Op::Param => Root::Param(given),
                Op::Image(_) => Root::Pixels(function[given].args[0]),
                op => Root::Plain(op.clone()),
            },
            Origin::Slot(slot) => Root::Plain(Op::SlotAddress(slot)),
            Origin::Global(global) => Root::Plain(Op::GlobalAddress(global)),
            Origin::Several | Origin::Unknown(_) => return Some(UNKNOWN),
        };
        Some(*self.numbers.get(&root).unwrap_or(&UNKNOWN))
    }
}

fn unknown(function: &mut Function, address: Value) -> Companions {
    Companions {
        object: function.constant(Type::I32, UNKNOWN.into()),
        offset: address,
        limit: function.constant(Type::I64, 0),
    }
}

struct Tracker<'a> {
    pointers: Pointers,
    folder: Folder<'a>,
    module: &'a Module,
    table: Value,
}

impl Tracker<'_> {
    fn derive(&mut self, inst: Value) -> Companions {
        let data = self.folder.function[inst].clone();
        let source = data.args.first().and_then(|&source| self.folder.ty(source).space());
        let is_from_constant = source == Some(AddressSpace::Constant);
        let mut of = |index: usize| self.pointers.of(self.folder.function, data.args[index]);
        match data.op {
            // The hook refuses writes to constants.
            Op::Cast(CastOp::Space) if is_from_constant => {
                let base = of(0);
                Companions { limit: self.folder.constant(Type::I64, 0), ..base }
            }
            Op::Cast(CastOp::Space) => of(0),
            Op::PtrAdd => {
                let base = of(0);
                let step = self.folder.resize(data.args[1], Type::I64, true);
                Companions { offset: self.folder.binary(BinaryOp::Add, base.offset, step), ..base }
            }
            Op::Select => {
                let x = of(1).values();
                let y = of(2).values();
                Companions::from_values(
                    [0, 1, 2].map(|index| self.folder.select(data.args[0], x[index], y[index])),
                )
            }
            Op::Image(ImageField::Data)
                if self.folder.function.params().contains(&data.args[0]) =>
            {
                self.root(inst, Root::Pixels(data.args[0]))
            }
            op @ (Op::SlotAddress(_) | Op::GlobalAddress(_) | Op::Query(Query::PrintBuffer, _)) => {
                self.root(inst, Root::Plain(op))
            }
            _ => {
                self.pointers.loses_track = true;
                let address = self.folder.reinterpret(inst, self.module.size_type());
                let address = self.folder.resize(address, Type::I64, false);
                let block = self.folder.binary_imm(BinaryOp::Lshr, address, BLOCK_LOG2.into());
                let block = self.folder.resize(block, Type::I32, false);
                let object = self.folder.binary_imm(BinaryOp::Or, block, UNKNOWN.into());
                Companions { object, ..unknown(self.folder.function, address) }
            }
        }
    }

    fn root(&mut self, pointer: Value, root: Root) -> Companions {
        let next = self.pointers.objects.len() as u32;
        let number = *self.pointers.numbers.entry(root.clone()).or_insert(next);
        if number == next {
            let space = self.folder.ty(pointer).space().expect("it is a pointer");
            let (name, source) = self.describe(&root);
            self.pointers.objects.push(Object {
                name,
                space,
                source,
                grain: MAX_GRAIN,
                is_written: false,
            });
            self.pointers.roots.push(root);
        }

        let Object { space, source, .. } = self.pointers.objects[number as usize];
        let [offset, limit] = match source {
            // Local memory is always watched.
            _ if space == AddressSpace::Local => {
                [0, 0].map(|raw| self.folder.constant(Type::I64, raw))
            }
            SizeSource::Fixed(size) => [0, size].map(|raw| self.folder.constant(Type::I64, raw)),
            _ => [0, 8].map(|field| {
                let place = self
                    .folder
                    .ptr_add_imm(self.table, (number as usize * TABLE_ENTRY_BYTES + field) as i64);
                self.folder.emit(Op::Load(Access::aligned(8)), Type::I64, &[place])
            }),
        };
        Companions { object: self.folder.constant(Type::I32, number.into()), offset, limit }
    }

    fn describe(&self, root: &Root) -> (String, SizeSource) {
        let function = &*self.folder.function;
        match *root {
            Root::Param(param) | Root::Pixels(param) => {
                let index = function
                    .params()
                    .iter()
                    .position(|&other| other == param)
                    .expect("it is a parameter");
                let declared = &function.kernel.as_ref().expect("it is a kernel").params[index];
                let source = match declared.kind {
                    ParamKind::Aggregate { size, .. } => SizeSource::Fixed(size.into()),
                    // No access is made through the image itself.
                    ParamKind::Image(..) if *root == Root::Param(param) => SizeSource::Fixed(0),
                    _ => SizeSource::Argument(index),
                };
                (format!("`{}`", declared.name), source)
            }
            Root::Plain(Op::SlotAddress(slot)) => {
                ("a private variable".into(), SizeSource::Fixed(function.slots[slot].size.into()))
            }
            Root::Plain(Op::GlobalAddress(global)) => {
                let data = &self.module.globals[global];
                // A function's variables are told apart by a number after their name.
                let name = data.name.split_once('.').map_or(&*data.name, |(name, _)| name);
                let source = match data.space {
                    AddressSpace::Global => SizeSource::Variable(global),
                    _ => SizeSource::Fixed(data.size),
                };
                (format!("`{name}`"), source)
            }
            Root::Plain(_) => ("the buffer of `printf`".into(), SizeSource::Print),
        }
    }
}
