//! Lowering of one function's parameters and statements.

use manylane_ir::{
    self as ir, AddressSpace, Block, Builder, Edge, FuncId, Module, Op, Terminator, UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use super::Unit;
use super::place::{Memory, Place};
use crate::check::Checker;
use crate::diagnostics::Diagnostic;
use crate::source::Span;
use crate::tree::{
    Body, ExprId, ExprKind, FunctionId, Label, Origin, Program, Statement, VariableId,
};
use crate::types::Type;

/// The state of lowering within one function.
pub struct Lowering<'a> {
    pub unit: &'a mut Unit,
    pub check: &'a Checker,
    pub program: &'a Program,
    pub module: &'a mut Module,
    pub builder: Builder<'a>,
    /// Where each variable is. Addresses are made in the entry block.
    pub variables: FxHashMap<VariableId, Place>,
    blocks: FxHashMap<Label, Block>,
    /// Where an aggregate result goes.
    result: Option<Memory>,
    /// The target of each [`ExprKind::Update`] under way, and its old value once that is read.
    pub updates: Vec<(Place, Option<Value>)>,
    pub depth: usize,
    /// The limit that has been passed, after which nothing more is lowered.
    pub error: Option<Diagnostic>,
    /// The last place in the source that was looked up.
    located: Span,
    /// The variables that each stop shows first, if the function has stops.
    pub ids: Option<Vec<(ir::debug::Named, Value)>>,
    /// The number of the latest stop's expression.
    pub position: usize,
}

/// Fills in the body of a function that has been declared in the module.
pub fn define(
    unit: &mut Unit,
    check: &Checker,
    module: &mut Module,
    source: FunctionId,
    id: FuncId,
) -> Result<(), Diagnostic> {
    let source = &check.program.functions[source];
    let placeholder = ir::Function::new("", &[], ir::Type::VOID);
    let mut function = std::mem::replace(&mut module.functions[id], placeholder);
    let mut params = function.params().to_vec();
    let result = function.result;
    let builder = Builder::new(&mut function, ir::Function::ENTRY);
    let program = &check.program;
    let mut lowering = Lowering {
        unit,
        check,
        program,
        module,
        builder,
        variables: Default::default(),
        blocks: Default::default(),
        result: None,
        updates: Vec::new(),
        depth: 0,
        error: None,
        located: Span::NONE,
        ids: None,
        position: 0,
    };
    lowering.locate(source.span);
    if check.language.has_stops && matches!(source.origin, Origin::Program) {
        lowering.ids = Some(lowering.store_ids());
    }
    if source.result.is_aggregate() {
        lowering.result = Some(lowering.memory_at(params.remove(0), source.result.into()));
    }
    match (&source.body, &source.origin) {
        (Some(body), _) => lowering.body(body, &params),
        (None, Origin::Library(manylane_builtins::Body::Op(op))) => {
            let value = lowering.builder.emit(op.clone(), result, &params);
            lowering.leave(Some(value));
        }
        (None, _) => unreachable!("a function without a body is imported"),
    }
    let error = lowering.error;
    unit.values += function.values.len();
    module.functions[id] = function;
    error.map_or(Ok(()), Err)
}

impl Lowering<'_> {
    fn body(&mut self, body: &Body, arguments: &[Value]) {
        for (&id, &argument) in body.params.iter().zip(arguments) {
            let variable = &self.program.variables[id];
            let ty = variable.ty.ty;
            if ty.is_aggregate() {
                // A caller passes a copy of its own making, but the host's is in constant memory.
                let passed = self.memory_at(argument, ty.into());
                if variable.needs_memory
                    && self.builder.ty(argument).space() != Some(AddressSpace::Private)
                {
                    let copy = self.allocate(id);
                    self.copy(copy, passed, ty);
                } else {
                    self.variables.insert(id, Place::Memory(passed));
                }
            } else if variable.needs_memory {
                let memory = self.allocate(id);
                self.store(memory, argument);
            } else {
                self.variables.insert(id, Place::Value(argument));
            }
        }
        self.statements(&body.statements);
        self.leave(None);
    }

    /// Gives the instructions that follow a place in the source.
    pub fn locate(&mut self, span: Span) {
        let sources = &self.check.session.sources;
        let span = sources.outermost(span);
        if std::mem::replace(&mut self.located, span) != span {
            self.builder.span = sources.ir_span(span, &mut self.module.files);
        }
    }

    /// Returns. Without a value, a function that should have one returns an unspecified one.
    fn leave(&mut self, value: Option<Value>) {
        let result = self.builder.function.result;
        let value = (result != ir::Type::VOID)
            .then(|| value.unwrap_or_else(|| self.builder.function.undef(result)));
        self.builder.ret(value);
    }

    fn block(&mut self, label: Label) -> Block {
        *self.blocks.entry(label).or_insert_with(|| {
            let function = &mut *self.builder.function;
            let hints = self.program.labels[label];
            let block = function.add_block();
            function[block].unroll = hints.unroll;
            function[block].cold = hints.cold;
            block
        })
    }

    pub fn statements(&mut self, statements: &[Statement]) {
        let mut rest = statements.iter().peekable();
        while let Some(statement) = rest.next() {
            self.stop_before(statement);
            match *statement {
                Statement::Evaluate(value) => self.evaluate(value),
                Statement::Declare(variable, ref initializer) => {
                    self.declare(variable, initializer.as_deref())
                }
                Statement::Label(label) => {
                    let block = self.block(label);
                    self.builder.jump(block, &[]);
                    self.builder.block = block;
                }
                _ => {
                    self.transfer(statement);
                    // What follows is reached by its label, or not at all.
                    self.builder.block =
                        match rest.next_if(|next| matches!(next, Statement::Label(_))) {
                            Some(&Statement::Label(label)) => self.block(label),
                            _ => self.builder.function.add_block(),
                        };
                }
            }
        }
    }

    /// Ends the current block with a statement that control does not pass through.
    fn transfer(&mut self, statement: &Statement) {
        match *statement {
            Statement::Goto(label) => {
                let block = self.block(label);
                self.builder.jump(block, &[]);
            }
            Statement::Branch(test, labels) => {
                let targets = labels.map(|label| self.block(label));
                self.branch(test, targets);
            }
            Statement::Switch { value, ref cases, default } => {
                let value = self.value(value);
                let labels = cases.iter().map(|&(_, label)| label).chain([default]);
                let edges = labels.map(|label| Edge::from(self.block(label))).collect();
                let cases = cases.iter().map(|&(bits, _)| bits).collect();
                self.builder.terminate(Terminator::Switch { value, cases, edges });
            }
            Statement::Return(value, span) => {
                let value = value.and_then(|value| self.returned(value));
                self.locate(span);
                self.leave(value);
            }
            Statement::Evaluate(_) | Statement::Declare(..) | Statement::Label(_) => {}
        }
    }

    fn returned(&mut self, id: ExprId) -> Option<Value> {
        match (self.result, self.program[id].ty) {
            (Some(result), _) => self.write(result, id),
            (None, Type::Void) => self.evaluate(id),
            (None, _) => return Some(self.value(id)),
        }
        None
    }

    /// Ends the current block with a jump to the first target if a `bool` is true.
    pub fn branch(&mut self, test: ExprId, targets: [Block; 2]) {
        let [then, otherwise] = targets;
        let target = |bits| if bits != 0 { then } else { otherwise };
        self.nested(test, |lowering| match lowering.program[test].kind {
            ExprKind::Constant(bits) => lowering.builder.jump(target(bits), &[]),
            ExprKind::Expected(inner, _) => lowering.branch(inner, targets),
            ExprKind::Op(Op::Unary(UnaryOp::Not), ref operands) => {
                lowering.branch(operands[0], [otherwise, then])
            }
            ExprKind::Conditional([first, x, y]) => {
                let arms = [x, y].map(|arm| match lowering.program[arm].kind {
                    ExprKind::Constant(bits) => (target(bits), None),
                    _ => (lowering.builder.function.add_block(), Some(arm)),
                });
                lowering.branch(first, arms.map(|(block, _)| block));
                for (block, arm) in arms {
                    if let Some(arm) = arm {
                        lowering.builder.block = block;
                        lowering.branch(arm, targets);
                    }
                }
            }
            _ => {
                let condition = lowering.value(test);
                lowering.builder.branch(condition, then, otherwise);
            }
        });
    }
}
