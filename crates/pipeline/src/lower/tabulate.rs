//! Turns a costly function from one byte to another into a table.
//!
//! A tone curve or an equalization is then computed 256 times and not once a pixel, and the table
//! is small enough for vector code to look up in registers. The same operations give the entries, so
//! no bit changes.
//!
//! ```text
//! f(x, y) = curve(input(x, y))    =>    f_table(i) = curve(uint8(i))
//!                                       f(x, y) = f_table(int32(input(x, y)))
//! ```

use manylane_target::Target;
use rustc_hash::FxHashMap;

use super::graph::{Graph, Node, Root, Stage};
use crate::language::func::Definition;
use crate::language::op::Op;
use crate::term::{Kind, NodeId, Span, Term, Terms};
use crate::{Exprs, Func, LoopLevel, Type, Var};

/// What a term's value is decided by, besides uniform values.
#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    Nothing,
    /// This call, which yields a byte.
    Byte(Term),
    More,
}

struct TableFinder<'a> {
    terms: &'a Terms,
    graph: &'a Graph,
    consumer: NodeId,
    /// The vector unit has no floats, and so no quick way to divide either.
    lacks_floats: bool,
    /// Each term's dependence, and whether a table would save it a gather, a division or a library call.
    known: FxHashMap<Term, (Dependence, bool)>,
}

impl TableFinder<'_> {
    fn analyse(&mut self, term: Term) -> (Dependence, bool) {
        if let Some(&known) = self.known.get(&term) {
            return known;
        }
        let data = &self.terms[term];
        let mut depends_on = Dependence::Nothing;
        let mut is_costly = false;
        for &arg in &data.args {
            let (own, costs) = self.analyse(arg);
            is_costly |= costs;
            depends_on = match (depends_on, own) {
                (Dependence::Nothing, either) | (either, Dependence::Nothing) => either,
                _ if depends_on == own => depends_on,
                _ => Dependence::More,
            };
        }
        let found = match data.kind {
            Kind::Variable(_) | Kind::Op(Op::Report(_)) => (Dependence::More, false),
            Kind::Call(node, _) => {
                let source = &self.graph.nodes[node];
                let is_ready = node != self.consumer
                    && (source.stages.is_empty() || source.storage.compute == LoopLevel::Root);
                match depends_on {
                    Dependence::Nothing | Dependence::Byte(_) if is_ready => {
                        (depends_on, depends_on != Dependence::Nothing)
                    }
                    // Bounds inference lets an image's byte take every value, and so does the table.
                    _ if data.ty == Type::U8 && source.stages.is_empty() => {
                        (Dependence::Byte(term), false)
                    }
                    _ => (Dependence::More, false),
                }
            }
            Kind::Op(Op::Math(_) | Op::Binary(manylane_ir::BinaryOp::Fdiv)) => {
                (depends_on, is_costly || depends_on != Dependence::Nothing)
            }
            Kind::Op(op)
                if self.lacks_floats
                    && (data.ty.is_float()
                        || matches!(op, Op::Div | Op::Mod) && data.ty.bits() >= 32) =>
            {
                (depends_on, is_costly || depends_on != Dependence::Nothing)
            }
            _ => (depends_on, is_costly),
        };
        self.known.insert(term, found);
        found
    }

    /// The outermost term that is worth a table, and its byte.
    fn find(&mut self, stage: &Stage) -> Option<(Term, Term)> {
        self.terms.collect(stage.values.iter().copied(), |it| it.reads).into_iter().find_map(
            |term| match self.analyse(term) {
                (Dependence::Byte(byte), true)
                    if self.terms[term].ty == Type::U8
                        && !matches!(self.terms[term].kind, Kind::Call(..)) =>
                {
                    Some((term, byte))
                }
                _ => None,
            },
        )
    }
}

/// Gives each function that has such a term one table. `target` runs the vector loops.
pub(crate) fn tabulate(terms: &mut Terms, graph: &mut Graph, target: &Target) {
    let lacks_floats = !target.has_float_vectors();
    let images = graph.computed().filter(|(_, node)| node.args.len() > 1);
    let slots: Vec<_> = images.filter_map(|(id, node)| Some((id, node.table_slot?))).collect();
    for (consumer, slot) in slots {
        let node = &graph.nodes[consumer];
        let mut finder =
            TableFinder { terms, graph, consumer, lacks_floats, known: FxHashMap::default() };
        let Some((costly, byte)) = finder.find(&node.stages[0]) else { continue };
        let index = terms.placeholder();
        let each = terms.cast(index, Type::U8);
        let entry = replaced(terms, costly, byte, each);
        graph.nodes[slot] = table(terms, &format!("{}_table", node.name()), index, entry);

        let position = terms.cast(byte, Type::I32);
        let look_up = terms.call(slot, 0, Type::U8, &[position]);
        let stage = &mut graph.nodes[consumer].stages[0];
        stage.values.iter_mut().for_each(|value| *value = replaced(terms, *value, costly, look_up));
        stage.list_calls(terms);
    }
}

fn replaced(terms: &mut Terms, root: Term, old: Term, new: Term) -> Term {
    let mut done = [(old, new)].into_iter().collect();
    terms.rewrite(root, &mut done, &|it| it.reads, &mut |_, it| it)
}

/// A function of `index` that is computed at root.
fn table(terms: &mut Terms, name: &str, index: Term, entry: Term) -> Node {
    let args = Var::implicit(1);
    let loops = Definition::new(&args, args[..].into_exprs(), Vec::new(), Default::default()).loops;
    let zero = terms.int(0);
    let stage = Stage {
        site: vec![index],
        values: vec![entry],
        conditions: Vec::new(),
        // The second is the outermost loop, of one iteration, that every stage has.
        roots: vec![(index, Root::Pure(0)), (terms.placeholder(), Root::Fixed(Span::point(zero)))],
        loops,
        factors: Vec::new(),
        prefetches: Vec::new(),
        calls: terms.accesses([entry]),
        effects: Vec::new(),
        assumed: Vec::new(),
    };
    let mut node = Node {
        types: vec![Type::U8],
        args: vec![index],
        stages: vec![stage],
        bounds: vec![None],
        ..Node::empty(&(&Func::new(name)).into())
    };
    node.storage.compute = LoopLevel::Root;
    node.storage.order = vec![0];
    node
}
