//! Checks that IR is well formed.
//!
//! The rules, for what the entry reaches:
//! - Each value is defined once, by a block's parameter or instruction, and that definition
//!   dominates its uses. Constants stand in no block, and have no bits beyond their type's.
//! - No edge leads to the entry, and each edge matches its block's parameters.
//! - Operands and results have the types that [`Op`] states.
//! - A kernel's interface matches its parameters, and a global's contents fit within it.

mod types;

use std::fmt;

use rustc_hash::FxHashSet;

use crate::cfg::Cfg;
use crate::text::Printer;
use crate::{
    AddressSpace, Block, Function, GlobalData, Module, Op, ParamKind, SecondaryMap, Terminator,
    Type, Value,
};

/// A module that has passed [`verify`].
#[derive(Clone, Debug)]
pub struct Verified(Module);

impl Verified {
    pub fn into_inner(self) -> Module {
        self.0
    }
}

impl std::ops::Deref for Verified {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.0
    }
}

/// The first rule that a module breaks. `Debug`, and so `unwrap`, adds the listing.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid IR in @{symbol}: {message}")]
pub struct VerifyError {
    /// The function or global at fault.
    pub symbol: String,
    pub message: String,
    /// The function's text, numbered as the message is.
    pub listing: String,
}

impl fmt::Debug for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}\n{}", self.listing)
    }
}

type Outcome = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
use require;

/// Checks every global and function.
pub fn verify(module: Module) -> Result<Verified, VerifyError> {
    verify_module(&module).map(|()| Verified(module))
}

pub(crate) fn verify_module(module: &Module) -> Result<(), VerifyError> {
    for global in module.globals.values() {
        check_global(module, global).map_err(|message| VerifyError {
            symbol: global.name.clone(),
            message,
            listing: String::new(),
        })?;
    }
    module.functions.values().try_for_each(|function| verify_function(module, function))
}

/// Checks one function, which need not be in the module that its calls and globals refer to.
pub fn verify_function(module: &Module, function: &Function) -> Result<(), VerifyError> {
    let error = |message, listing| VerifyError { symbol: function.name.clone(), message, listing };
    check_tables(function).map_err(|message| error(message, String::new()))?;
    check_interface(function)
        .and_then(|()| check_body(module, function))
        .map_err(|message| error(message, format!("{function:#}")))
}

fn check_global(module: &Module, global: &GlobalData) -> Outcome {
    use AddressSpace::*;
    require!(matches!(global.space, Global | Constant | Local), "it is in {} space", global.space);
    require!(global.align.is_power_of_two(), "its alignment is not a power of two");
    require!(global.initial.len() as u64 <= global.size, "its initial bytes exceed its size");
    let blank = global.initial.is_empty() && global.relocations.is_empty();
    require!(global.space != Local || blank, "local memory has no initial contents");
    for relocation in &global.relocations {
        let end = relocation.offset.saturating_add(u64::from(module.address_bits / 8));
        require!(end <= global.size, "a relocation lies outside it");
        let target = module.globals.get(relocation.target);
        require!(target.is_some_and(|target| target.space != Local), "a relocation has no target");
    }
    Ok(())
}

/// What must hold before the function can even be walked.
fn check_tables(function: &Function) -> Outcome {
    let mut seen = crate::EntitySet::with_capacity(function.blocks.len());
    let mut stack = vec![Function::ENTRY];
    while let Some(block) = stack.pop() {
        let Some(data) = function.blocks.get(block) else {
            return Err(format!("{block} does not exist"));
        };
        if seen.insert(block) {
            let mut defined = data.params.iter().chain(&data.insts);
            let known = defined.all(|&value| function.values.is_valid(value));
            require!(known, "{block} lists a value that does not exist");
            stack.extend(function.successors(block));
        }
    }
    Ok(())
}

fn check_interface(function: &Function) -> Outcome {
    let Some(kernel) = &function.kernel else { return Ok(()) };
    require!(function.result == Type::VOID, "a kernel returns nothing");
    require!(
        kernel.params.len() == function.params().len(),
        "the interface lists other parameters"
    );
    for (param, &value) in kernel.params.iter().zip(function.params()) {
        let ty = function.ty(value);
        let fits = match param.kind {
            ParamKind::Value { size } => {
                (ty.is_int() || ty.is_float()) && size == ty.bytes(64).next_power_of_two()
            }
            ParamKind::Aggregate { align, .. } => {
                ty == Type::ptr(AddressSpace::Constant) && align.is_power_of_two()
            }
            ParamKind::Buffer(space) => {
                ty == Type::ptr(space)
                    && matches!(space, AddressSpace::Global | AddressSpace::Constant)
            }
            ParamKind::Local => ty == Type::ptr(AddressSpace::Local),
            ParamKind::Image(..) => ty == Type::ptr(AddressSpace::Constant),
            ParamKind::Sampler => ty == Type::I32,
        };
        require!(fits, "{value} is a {ty}, which does not suit {:?}", param.kind);
    }
    Ok(())
}

fn check_body(module: &Module, function: &Function) -> Outcome {
    if function.imported {
        return Ok(());
    }
    let cfg = Cfg::of(function);
    let mut body = BodyChecker { function, cfg: &cfg, homes: SecondaryMap::new() };
    body.homes.resize(function.values.len());
    // A definition's block comes before those that it dominates, so one pass is enough.
    for &block in &cfg.order {
        let data = &function[block];
        for &param in &data.params {
            require!(function[param].op == Op::Param, "{param} of {block} is not a parameter");
            require!(types::is_value(function.ty(param)), "{param} of {block} has no type");
            body.define(param, block)?;
        }
        for &inst in &data.insts {
            let mut args = function[inst].args.iter();
            args.try_for_each(|&arg| body.check_use(arg, block))
                .and_then(|()| types::check(module, function, &function[inst]))
                .and_then(|()| body.define(inst, block))
                .map_err(|rule| {
                    format!("{rule}, at `{}` in {block}", function.display_inst(inst))
                })?;
        }
        body.check_terminator(block).map_err(|rule| {
            format!("{rule}, at `{}` in {block}", Printer::exact(function).terminator(block))
        })?;
    }
    Ok(())
}

struct BodyChecker<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    /// The block of each value that has been defined so far.
    homes: SecondaryMap<Value, Option<Block>>,
}

impl BodyChecker<'_> {
    fn define(&mut self, value: Value, block: Block) -> Outcome {
        require!(self.homes[value].replace(block).is_none(), "{value} is defined twice");
        Ok(())
    }

    fn check_use(&self, value: Value, block: Block) -> Outcome {
        let Some(inst) = self.function.values.get(value) else {
            return Err(format!("{value} does not exist"));
        };
        let ty = inst.ty;
        require!(types::is_value(ty), "{value} yields nothing");
        let fits = |&raw: &u64| ty.wrap(raw) == raw;
        match &inst.op {
            Op::Undef => {}
            Op::Const(raw) => require!(fits(raw), "a constant has bits that {ty} lacks"),
            Op::ConstLanes(lanes) => require!(
                lanes.len() == usize::from(ty.lanes) && lanes.iter().all(fits),
                "a constant's lanes do not suit {ty}"
            ),
            _ => require!(
                self.homes[value].is_some_and(|home| self.cfg.dominates(home, block)),
                "no definition of {value} dominates its use"
            ),
        }
        Ok(())
    }

    fn check_terminator(&self, block: Block) -> Outcome {
        let function = self.function;
        let terminator = &function[block].terminator;
        terminator.values().try_for_each(|value| self.check_use(value, block))?;
        let ty = terminator.operand().map_or(Type::VOID, |value| function.ty(value));
        match terminator {
            Terminator::Branch { .. } => require!(ty == Type::BOOL, "the condition is a {ty}"),
            Terminator::Switch { cases, edges, .. } => {
                require!(ty.is_int() && !ty.is_vector(), "a switch cannot test a {ty}");
                require!(edges.len() == cases.len() + 1, "a switch has one more edge than cases");
                let mut seen = FxHashSet::default();
                let distinct = cases.iter().all(|&case| ty.wrap(case) == case && seen.insert(case));
                require!(distinct, "the cases are not distinct values of {ty}");
            }
            Terminator::Return(_) => {
                require!(ty == function.result, "the function returns {}", function.result)
            }
            Terminator::Jump(_) | Terminator::Unreachable => {}
        }
        for edge in terminator.edges() {
            require!(edge.block != Function::ENTRY, "an edge leads to the entry");
            let ty = |&value: &Value| function.ty(value);
            let matches = edge.args.iter().map(ty).eq(function[edge.block].params.iter().map(ty));
            require!(matches, "the arguments do not match the parameters of {}", edge.block);
        }
        Ok(())
    }
}
