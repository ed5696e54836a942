//! Runs IR as [`manylane_ir`] defines it, as the oracle that passes and back ends are tested against.
//!
//! What the IR leaves undefined (a stray or misaligned access, a barrier that only some reach) is
//! an [`Error`] here. What it leaves unspecified (`undef`, fresh memory, lanes that are off) is a
//! conspicuous pattern of bits.
//!
//! ```
//! use manylane_interp::{Argument, Machine, NdRange};
//!
//! let module = manylane_ir::verify("
//!     kernel fn @count(out: ptr.global) {
//!     start:
//!         id = global_id.0
//!         place = ptr_add out, id
//!         sum = work_group.scan_inclusive.add i8 1
//!         store.1 place, sum
//!         return
//!     }".parse()?)?;
//! let kernel = module.find_function("count").unwrap();
//! let mut arguments = [Argument::Buffer(vec![0; 5])];
//! Machine::new(&module).launch(kernel, &NdRange::new(&[5], &[3]), &mut arguments)?;
//! assert_eq!(arguments[0].bytes(), [1, 2, 3, 1, 2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod entry;
mod frame_layout;
mod group;
mod launch;
mod memory;
mod ops;
mod thread;

use std::collections::BTreeMap;
use std::rc::Rc;

use manylane_ir::{AddressSpace, FuncId, Function, Global, Module, SecondaryMap, Type, Verified};

pub use entry::Entry;
pub use launch::{Argument, NdRange};
pub use memory::Memory;

use crate::frame_layout::FrameLayout;
use crate::thread::{Event, Thread};

/// The bits of each lane of a value. A value of no type has none.
pub type Lanes = smallvec::SmallVec<[u64; 4]>;

/// The bits of an unspecified value.
const UNSPECIFIED: u64 = 0xcdcd_cdcd_cdcd_cdcd;

/// Something undefined that a program did.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Error(format!($($message)*)))
    };
}
use bail;

/// One run of [`Op::Print`](manylane_ir::Op::Print).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Printed {
    pub format: Vec<u8>,
    pub arguments: Vec<(Type, Lanes)>,
}

type HostFunction<'m> = Rc<dyn Fn(&mut Machine<'m>, &[Lanes]) -> Result<Lanes> + 'm>;

/// A module and its memory.
pub struct Machine<'m> {
    pub memory: Memory,
    /// A power of two, at most 64. It is 8 at first, and is also the size of a gang.
    /// Launching a kernel that requires a size sets it.
    pub sub_group_size: u32,
    /// Runs groups, sub-groups and work-items last to first. A kernel without races cannot tell.
    pub backwards: bool,
    /// How many more instructions may run, so that an endless loop is an error.
    pub fuel: u64,
    /// The answer to `Query::PrintBuffer`.
    pub print_buffer: u64,
    /// The answer to `Query::ProgramData`.
    pub program_data: u64,
    pub printed: Vec<Printed>,
    module: &'m Module,
    globals: SecondaryMap<Global, u64>,
    functions: SecondaryMap<FuncId, u64>,
    layouts: SecondaryMap<FuncId, Option<Rc<FrameLayout>>>,
    host_functions: BTreeMap<String, HostFunction<'m>>,
}

impl<'m> Machine<'m> {
    /// Places the module's globals in fresh memory.
    pub fn new(module: &'m Verified) -> Machine<'m> {
        let mut memory = Memory::new(module.address_bits);
        let mut globals = SecondaryMap::new();
        let mut functions = SecondaryMap::new();
        for (id, global) in &module.globals {
            let mut bytes = global.initial.clone();
            bytes.resize(global.size as usize, 0);
            globals[id] = memory.place(global.space, bytes, global.align);
        }
        for (id, global) in &module.globals {
            let width = module.address_bits as usize / 8;
            for relocation in &global.relocations {
                let address = globals[relocation.target].wrapping_add_signed(relocation.addend);
                let place = &mut memory.object_mut(globals[id])[relocation.offset as usize..];
                place[..width].copy_from_slice(&address.to_le_bytes()[..width]);
            }
        }
        for id in module.functions.keys() {
            functions[id] = memory.place(AddressSpace::Constant, Vec::new(), 1);
        }
        Machine {
            memory,
            sub_group_size: 8,
            backwards: false,
            fuel: 200_000_000,
            print_buffer: 0,
            program_data: 0,
            printed: Vec::new(),
            module,
            globals,
            functions,
            layouts: SecondaryMap::new(),
            host_functions: BTreeMap::new(),
        }
    }

    /// Supplies the body of an imported function.
    pub fn provide(
        &mut self,
        name: &str,
        body: impl Fn(&mut Machine<'m>, &[Lanes]) -> Result<Lanes> + 'm,
    ) {
        self.host_functions.insert(name.into(), Rc::new(body));
    }

    pub fn global_address(&self, global: Global) -> u64 {
        self.globals[global]
    }

    pub fn function_address(&self, function: FuncId) -> u64 {
        self.functions[function]
    }

    /// The function that [`Machine::function_address`] gave `address` for.
    pub fn function_at(&self, address: u64) -> Result<FuncId> {
        let found = self.module.functions.keys().find(|&id| self.functions[id] == address);
        found.ok_or_else(|| Error(format!("there is no function at {address:#x}")))
    }

    /// Calls a function outside any launch, so it may not ask about work-items or wait for them.
    pub fn call(&mut self, function: FuncId, arguments: &[Lanes]) -> Result<Lanes> {
        self.call_as(None, function, arguments)
    }

    /// Like [`Machine::call`], where each argument and the result is one lane. Nothing yields 0.
    pub fn call_scalars(&mut self, function: FuncId, arguments: &[u64]) -> Result<u64> {
        let arguments: Vec<Lanes> = arguments.iter().map(|&raw| Lanes::from_elem(raw, 1)).collect();
        Ok(self.call(function, &arguments)?.first().copied().unwrap_or(0))
    }

    fn call_as(
        &mut self,
        item: Option<launch::WorkItem>,
        function: FuncId,
        arguments: &[Lanes],
    ) -> Result<Lanes> {
        if self.function(function).imported {
            let name = &self.function(function).name;
            let Some(body) = self.host_functions.get(name).cloned() else {
                bail!("@{name} is imported, and nothing provides it");
            };
            return body(self, arguments);
        }
        let mut thread = Thread::start(self, item, function, arguments)?;
        loop {
            match thread.run(self)? {
                Event::Finished(result) => return Ok(result),
                Event::Waits(_) => return Err(thread.blame(Error("there is no group".into()))),
                Event::Moved(_) => {}
            }
        }
    }

    fn function(&self, id: FuncId) -> &'m Function {
        &self.module.functions[id]
    }

    fn layout(&mut self, id: FuncId) -> Rc<FrameLayout> {
        let function = self.function(id);
        let size = self.module.size_type();
        self.layouts[id].get_or_insert_with(|| Rc::new(FrameLayout::new(function, size))).clone()
    }
}

/// The type to compute in: a pointer is the integer of its width.
fn numeric(ty: Type, size: Type) -> Type {
    if ty.is_ptr() { ty.with_element(size) } else { ty }
}
