//! Where a warp is made to wait for all of its threads.

use manylane_ir::{Collective, Function, LaunchFacts, Module, Op, Scope, Value};
use manylane_simt::{Hardware, Options, lower};

/// The waits (`w`) and ballots (`b`) that `rest` becomes, with `|` between blocks.
/// It starts with the block `after`, which follows a loop that parts the threads.
fn waits(rest: &str) -> String {
    let text = format!(
        "kernel fn @k(p: ptr.global) {{
        start:
            lane = local_id.0
            few = ult lane, i64 4
            own = ptr_add p, lane
            jump spin
        spin:
            seen: i8 = load.1.volatile own
            more = ne seen, i8 0
            branch more, spin, after
        {rest}
        }}"
    );
    let vote = "votes = sub_group.ballot few\nstore.8 p, votes";
    let mut module: Module = text.replace("VOTE", vote).parse().unwrap();
    let kernel = module.find_function("k").unwrap();
    let hardware = Hardware::of(&manylane_target::Target::cuda(9, 0));
    let options =
        Options { hardware, mapping: None, observes_groups: true, optimizer: Default::default() };
    lower(&mut module, kernel, &LaunchFacts::default(), &options).unwrap();
    let function: &Function = &module.functions[kernel];
    let letter = |&inst: &Value| match function[inst].op {
        Op::Barrier(Scope::SubGroup) => Some('w'),
        Op::Collective(Collective::Ballot, _) => Some('b'),
        Op::Native(_) => Some('?'),
        _ => None,
    };
    let blocks = manylane_ir::cfg::reverse_postorder(function).into_iter();
    let words = blocks.map(|block| function[block].insts.iter().filter_map(letter).collect());
    words.filter(|word: &String| !word.is_empty()).collect::<Vec<_>>().join("|")
}

#[test]
fn a_warp_waits_where_all_of_it_comes_or_has_ended() {
    assert_eq!(waits("after:\nVOTE\nreturn"), "wb");
    assert_eq!(waits("after:\nbranch few, some, end\nsome:\nVOTE\njump end\nend:\nreturn"), "wb");
}

#[test]
fn a_warp_waits_before_a_branch_that_some_of_it_may_skip() {
    let rest = "after:\nbranch few, some, end
        some:\nnative.whole_sub_group\nVOTE\njump end
        end:\nbarrier.work_group\nreturn";
    assert_eq!(waits(rest), "w|b");
}

#[test]
fn elsewhere_only_the_programs_promise_makes_it_wait() {
    let rest = "after:\nbranch few, again, end
        again:\nlater: i8 = load.1.volatile own\nstill = ne later, i8 0\nbranch still, again, some
        some:\nPROMISE\nVOTE\njump end
        end:\nbarrier.work_group\nreturn";
    assert_eq!(waits(&rest.replace("PROMISE", "native.whole_sub_group")), "wb");
    assert_eq!(waits(&rest.replace("PROMISE", "")), "b");
}
