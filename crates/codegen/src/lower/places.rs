//! Tells LLVM where in the source each instruction of a function comes from.

use manylane_ir::debug::{DebugInfo, as_stop};
use manylane_ir::{Access, AddressSpace, Function, Inst, Span, Type};

use crate::llvm::{DebugBuilder, Scope, Val};
use crate::registers::Emitter;

pub struct Places<'a, 'f> {
    builder: &'f DebugBuilder<'a>,
    info: &'f DebugInfo,
    function: Scope,
    /// The latest place in this block: that of a stop, if the module has any.
    latest: (Scope, Span),
    /// Stack slots that hold the addresses of the latest stop's variables.
    cells: Vec<Val<'a>>,
}

impl<'a, 'f> Places<'a, 'f> {
    pub fn new(
        builder: &'f DebugBuilder<'a>,
        info: &'f DebugInfo,
        function: &Function,
        declared: Val,
    ) -> Self {
        // What follows a dot names a version or a part.
        let name = function.name.split('.').next().unwrap_or_default();
        let scope = builder.function(declared, name, function.span);
        builder.locate(scope, Span::NONE);
        Places { builder, info, function: scope, latest: (scope, Span::NONE), cells: Vec::new() }
    }

    pub fn begin_block(&mut self) {
        self.latest = (self.function, Span::NONE);
    }

    /// Comes before an instruction or a terminator. One that has lost its place takes the one before.
    pub fn locate(&mut self, span: Span, is_pure: bool) {
        if self.info.stops.is_empty() {
            if span.line > 0 {
                self.latest = (self.builder.in_file_of(self.function, span), span);
            }
        } else if is_pure {
            // It could move ahead of its stop, and a breakpoint goes on a line's first instruction.
            return self.builder.locate(self.function, Span::NONE);
        }
        self.builder.locate(self.latest.0, self.latest.1);
    }

    /// Emits a stop. Each is a scope of its own, since a debugger sets a breakpoint once in each
    /// scope, and passes have copied statements.
    pub fn stop(&mut self, e: &Emitter<'a>, inst: &Inst, addresses: &[Val<'a>]) {
        let variables = &self.info.stops[as_stop(&inst.op).expect("it is a stop")];
        let bytes = Type::ptr(AddressSpace::Private).bytes(e.target.address_bits());
        let scope = self.builder.block(self.function, inst.span);
        let access = Access { volatile: true, ..Access::aligned(bytes) };
        while self.cells.len() <= addresses.len() {
            self.cells.push(e.llvm.stack_slot(bytes.into(), bytes));
        }
        self.builder.locate(self.function, Span::NONE);
        for ((variable, &address), &cell) in variables.iter().zip(addresses).zip(&self.cells) {
            e.llvm.store(cell, address, access);
            self.builder.variable(scope, inst.span, variable, cell);
        }
        e.llvm.touch_all_memory();
        self.latest = (scope, inst.span);
        self.builder.locate(scope, inst.span);
        // A spare store is the instruction to break at.
        e.llvm.store(self.cells[addresses.len()], e.llvm.int_type(8).zero(), access);
        e.llvm.touch_all_memory();
    }
}
