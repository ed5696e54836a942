use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, Function, Terminator, Type};

fn random_graph(seed: u64) -> Function {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut function = Function::new("", &[], Type::VOID);
    let blocks: Vec<Block> = (0..random.u8(1..20)).map(|_| function.add_block()).collect();
    let value = function.undef(Type::I32);
    for data in function.blocks.values_mut() {
        let edges = (0..random.u8(1..4)).map(|_| blocks[random.usize(..blocks.len())].into());
        data.terminator = Terminator::Switch { value, cases: Vec::new(), edges: edges.collect() };
    }
    function
}

#[test]
fn a_block_dominates_what_cannot_be_reached_without_it() {
    for function in (0..500).map(random_graph) {
        let cfg = Cfg::of(&function);
        for &wall in &cfg.order {
            let mut walled = function.clone();
            walled[wall].terminator = Terminator::Unreachable;
            let walled = Cfg::of(&walled);
            for &block in &cfg.order {
                let expected = block == wall || !walled.is_reachable(block);
                assert_eq!(cfg.dominates(wall, block), expected);
            }
        }
    }
}

#[test]
fn the_graph_is_kept_until_an_edge_changes() {
    let mut function = Function::new("f", &[], manylane_ir::Type::VOID);
    let [first, second] = [(); 2].map(|()| function.add_block());
    function[Function::ENTRY].terminator = Terminator::Jump(first.into());
    let before = Cfg::of(&function);
    function[second].terminator = Terminator::Jump(first.into());
    assert!(std::sync::Arc::ptr_eq(&before, &Cfg::of(&function)));
    function[first].terminator = Terminator::Jump(second.into());
    assert_eq!(Cfg::of(&function).predecessors(first), [Function::ENTRY, second]);
}
