//! Makes the functions that a kernel calls ready to run as vector code.
//!
//! Each gets the steps that the kernel has had, for what its callers know of its pointers. A private
//! array that a callee only indexes stays interleaved, and the callee spreads its offsets to match.

use std::rc::Rc;

use manylane_analysis::{Origin, Provenance, Ranges};
use manylane_ir::{CastOp, FuncId, Function, Op, PointerFacts, Value};
use rustc_hash::FxHashMap;

use super::private::{Indexing, Interleaved, Interleaving, Use, find_uses, replicate_slots};
use crate::added::Calling;
use crate::analysis::Order;
use crate::gang::Setting;
use crate::kernel::suits_lanes;
use crate::{Error, Gang};

/// The most of the stack that a gang's copies of one function's variables may take.
const MOST_STACK_BYTES: u64 = 1 << 18;

/// No scalar needs more alignment.
const WIDEST_ALIGN_LOG2: u8 = 3;

/// A function that can run as vector code.
struct Callee {
    /// It has only scalars, but for its parameters and its result.
    function: Function,
    /// How it uses what each parameter points to, if that is aligned.
    uses: Vec<Use>,
}

/// What a caller knows of an argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Argument {
    facts: PointerFacts,
    /// That of the object that it points into.
    interleaving: Option<Interleaving>,
}

/// A call that the gang makes as one.
struct Call {
    id: FuncId,
    callee: Rc<Callee>,
    facts: Vec<PointerFacts>,
}

type Calls = FxHashMap<Value, Call>;

struct Preparer<'a> {
    setting: &'a Setting<'a>,
    gang: Gang,
    callees: FxHashMap<FuncId, Option<Rc<Callee>>>,
    ready: FxHashMap<(FuncId, Vec<Argument>), FuncId>,
}

/// [Replicates](replicate_slots) a kernel's slots for `items` work-items, and has it call functions
/// that are ready for `gang`.
pub fn replicate_with_callees(
    kernel: &mut Function,
    items: u32,
    gang: Gang,
    setting: &Setting,
) -> Result<(), Error> {
    let mut preparer =
        Preparer { setting, gang, callees: FxHashMap::default(), ready: FxHashMap::default() };
    preparer.replicate(kernel, items, Interleaved::default())
}

impl Preparer<'_> {
    fn replicate(
        &mut self,
        function: &mut Function,
        items: u32,
        mut interleaved: Interleaved,
    ) -> Result<(), Error> {
        let calls = self.calls(function);
        let address_bits = self.setting.module.address_bits;
        replicate_slots(
            function,
            items,
            self.gang.lanes > 1,
            address_bits,
            &mut interleaved,
            passing(&calls),
        )?;
        if calls.is_empty() {
            return Ok(());
        }
        let provenance = Provenance::new(function);
        for inst in function.instructions().collect::<Vec<_>>() {
            let Some(call) = calls.get(&inst) else { continue };
            let argument = |(&arg, &(mut facts)): (&Value, &PointerFacts)| {
                let interleaving = interleaved.get(&provenance.of(arg)).copied();
                interleaving.inspect(|it| facts.align_log2 = it.element.ilog2() as u8);
                Argument { facts, interleaving }
            };
            let arguments = function[inst].args.iter().zip(&call.facts).map(argument).collect();
            function[inst].op = Op::Call(self.make_ready(call, arguments)?);
        }
        Ok(())
    }

    fn make_ready(&mut self, call: &Call, arguments: Vec<Argument>) -> Result<FuncId, Error> {
        let key = (call.id, arguments);
        if let Some(&ready) = self.ready.get(&key) {
            return Ok(ready);
        }
        let mut function = self.with_facts(&call.callee.function, key.1.iter().map(|it| it.facts));
        let params = function.params().iter().zip(&key.1);
        let interleaved =
            params.filter_map(|(&param, it)| Some((Origin::Given(param), it.interleaving?)));
        let interleaved = interleaved.collect();
        self.replicate(&mut function, self.gang.items(), interleaved)?;
        let ready = self.setting.add_function(function, Calling::Together);
        self.ready.insert(key, ready);
        Ok(ready)
    }

    fn with_facts(
        &self,
        function: &Function,
        facts: impl Iterator<Item = PointerFacts>,
    ) -> Function {
        let mut copy = function.clone();
        function.params().iter().zip(facts).for_each(|(&param, it)| copy.pointer_facts[param] = it);
        self.setting.simplify_addresses(&mut copy);
        super::prove_alignment(&mut copy, self.setting);
        copy
    }

    /// The calls that are worth vector code: not those that seldom run.
    fn calls(&mut self, function: &Function) -> Calls {
        let mut calls = Calls::default();
        if self.gang.lanes == 1 || function.callees().next().is_none() {
            return calls;
        }
        let order = Order::new(function);
        let provenance = Provenance::new(function);
        let context = self.setting.context().with_globals(&self.setting.module.globals);
        let ranges = Ranges::new(function, &context);
        let facts = |&arg: &Value| match function.ty(arg).is_ptr() {
            true => PointerFacts {
                align_log2: ranges.of(function, arg).low.zeros().min(WIDEST_ALIGN_LOG2.into())
                    as u8,
                near: provenance.is_near(arg),
                ..PointerFacts::default()
            },
            false => PointerFacts::default(),
        };
        for &block in order.blocks.iter().filter(|&&block| !order.is_cold(block)) {
            for &inst in &function[block].insts {
                if let Op::Call(id) = function[inst].op
                    && let Some(callee) = self.callee(id)
                {
                    let facts = function[inst].args.iter().map(facts).collect();
                    calls.insert(inst, Call { id, callee, facts });
                }
            }
        }
        calls
    }

    fn callee(&mut self, id: FuncId) -> Option<Rc<Callee>> {
        if let Some(known) = self.callees.get(&id) {
            return known.clone();
        }
        let setting = self.setting;
        let source = &setting.module.functions[id];
        let stack_bytes: u64 =
            source.slots.values().map(|slot| u64::from(slot.size.max(slot.align))).sum();
        let fits = stack_bytes * u64::from(self.gang.items()) <= MOST_STACK_BYTES;
        let has_lanes =
            source.instructions().any(|it| matches!(source[it].op, Op::CallLanes { .. }));
        let callee = (!source.imported && fits && !has_lanes && suits_lanes(source)).then(|| {
            let mut function = source.clone();
            (function.kernel, function.exported) = (None, false);
            setting.step("expand copies", &mut function, super::expand_small_copies);
            setting.split_vectors(&mut function);
            Rc::new(Callee { uses: self.uses_of_params(&function), function })
        });
        self.callees.insert(id, callee.clone());
        callee
    }

    fn uses_of_params(&mut self, function: &Function) -> Vec<Use> {
        // The trial assumes that every pointer is aligned, which such code could tell.
        if function.instructions().any(|it| function[it].op == Op::Cast(CastOp::PtrToInt)) {
            return vec![None; function.params().len()];
        }
        let aligned =
            PointerFacts { align_log2: WIDEST_ALIGN_LOG2, near: true, ..PointerFacts::default() };
        let facts =
            |&it: &Value| if function.ty(it).is_ptr() { aligned } else { PointerFacts::default() };
        let trial = self.with_facts(function, function.params().iter().map(facts));
        let calls = self.calls(&trial);
        let address_bits = self.setting.module.address_bits;
        let uses = find_uses(&trial, &Provenance::new(&trial), address_bits, passing(&calls));
        let use_of = |&param: &Value| {
            uses.get(&Origin::Given(param)).copied().unwrap_or(Some(Indexing::UNUSED))
        };
        trial.params().iter().map(use_of).collect()
    }
}

/// How each call uses the argument at an index.
fn passing(calls: &Calls) -> impl Fn(Value, usize) -> Use {
    |inst, index| {
        let call = calls.get(&inst)?;
        let inside = call.callee.uses[index]?;
        let passed_align = inside.passed_align.min(1 << call.facts[index].align_log2);
        Some(if inside == Indexing::UNUSED { inside } else { Indexing { passed_align, ..inside } })
    }
}
