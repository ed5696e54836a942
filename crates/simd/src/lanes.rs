//! `CallLanes`, the vector loops of pipelines.

use manylane_analysis::Provenance;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Args, Builder, Comparison, Function, LaunchFacts, Module, Op, Query, Type, Value,
};
use manylane_target::Target;

use crate::edit::{bind_private_memory, split_block};
use crate::gang::Setting;
use crate::{Error, Gang, Remark, prepare, remarks};

/// Replaces each `CallLanes` by vector code, in place.
///
/// Addresses are cheapest where the callee's pointer parameters are known to be near, by its own
/// facts or by the caller's.
pub fn vectorize_lanes(module: &mut Module, target: &Target) -> Result<Vec<Remark>, Error> {
    let facts = LaunchFacts::default();
    let is_call =
        |function: &Function, inst: Value| matches!(function[inst].op, Op::CallLanes { .. });
    let mut all_remarks = Vec::new();
    for id in module.functions.keys() {
        let original = &module.functions[id];
        if !original.instructions().any(|inst| is_call(original, inst)) {
            continue;
        }
        let setting = Setting::new(module, target, &facts);
        let mut caller = original.clone();
        let provenance = Provenance::new(original);
        for block in reverse_postorder(&caller) {
            while let Some(index) = caller[block].insts.iter().rposition(|&i| is_call(&caller, i)) {
                let rest = split_block(&mut caller, block, index + 1);
                let call = caller[block].insts.pop().expect("the call was found there");
                let mut b = Builder::new(&mut caller, block);
                all_remarks.extend(expand(&mut b, call, &provenance, &setting)?);
                b.jump(rest, &[]);
            }
        }
        setting.finish(&mut caller);
        setting.added.append_to(module);
        module.functions[id] = caller;
    }
    Ok(remarks::tidy(all_remarks))
}

fn expand(
    b: &mut Builder,
    call: Value,
    provenance: &Provenance,
    setting: &Setting,
) -> Result<Vec<Remark>, Error> {
    let call = b.function[call].clone();
    let Op::CallLanes { callee, lanes } = call.op else { unreachable!("the caller checked") };
    let gang = Gang { lanes: lanes.next_power_of_two(), rows: 1 };
    let callee = &setting.module.functions[callee];

    // The count takes the place of the lane's number among the parameters.
    let mut function = callee.with_same_params(Type::VOID);
    let mut args = Args::from(function.params());
    for (param, &actual) in args.iter_mut().zip(&call.args) {
        function.pointer_facts[*param].near |= provenance.is_near(actual);
        if b.function[actual].op.is_floating() {
            *param = function.floating(b.function[actual].op.clone(), b.ty(actual));
        }
    }
    let [work, done] = function.add_blocks();
    let mut own = Builder::new(&mut function, Function::ENTRY);
    let lane = own.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
    let count = std::mem::replace(&mut args[0], lane);
    match own.function.as_constant(count) == Some(gang.lanes.into()) {
        true => own.jump(work, &[]),
        false => {
            let is_on = own.compare(Comparison::Ult, lane, count);
            own.branch(is_on, work, done);
        }
    }
    own.block = work;
    setting.append(&mut own, callee, &args);
    own.jump(done, &[]);
    own.block = done;
    own.ret(None);

    setting.step("expand copies", &mut function, prepare::expand_small_copies);
    setting.split_vectors(&mut function);
    setting.simplify_addresses(&mut function);
    setting.step("replicate slots", &mut function, |it| {
        prepare::replicate_with_callees(it, gang.items(), gang, setting)
    })?;
    bind_private_memory(&mut function, gang);

    let mut interior = function.clone();
    let mut remarks = setting.step("assume interior", &mut interior, |it| {
        prepare::assume_interior(it, gang, false, setting)
    });
    let done = b.function.add_block();
    if !remarks.is_empty() {
        setting.clean_up(&mut interior);
        let (interior, more) = setting.vectorize(interior, gang);
        remarks.extend(more);
        let ran = setting.append(b, &interior, &call.args);
        let edge = b.function.add_block();
        b.function[edge].cold = true;
        b.branch(ran, done, edge);
        b.block = edge;
    }
    let (general, more) = setting.vectorize(function, gang);
    setting.append(b, &general, &call.args);
    b.jump(done, &[]);
    b.block = done;
    Ok(if remarks.is_empty() { more } else { remarks })
}
