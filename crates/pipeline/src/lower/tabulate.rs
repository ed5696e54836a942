//! Turns a costly function from one byte to another into a table.
//!
//! A tone curve or an equalization is then computed 256 times and not once a pixel, and the table
//! is small enough for vector code to look up in registers. The same operations give the entries, so
//! no bit changes.

use rustc_hash::FxHashMap;

use super::graph::{Graph, Root, Stage, callee};
use crate::language::func::Definition;
use crate::language::op::Op;
use crate::term::{Kind, NodeId, Term, Terms};
use crate::{Exprs, Func, LoopLevel, Type, Var};

/// What a term's value is decided by, besides uniform values.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Nothing,
    /// This call, which yields a byte.
    Byte(Term),
    More,
}

struct Finder<'a> {
    terms: &'a Terms,
    graph: &'a Graph,
    consumer: NodeId,
    /// Floats and wide division are costly there, and looking up is cheap.
    has_hvx: bool,
    /// Each term's key, and whether a table would save it a gather, a division or a library call.
    known: FxHashMap<Term, (Key, bool)>,
}

impl Finder<'_> {
    fn key(&mut self, term: Term) -> (Key, bool) {
        if let Some(&known) = self.known.get(&term) {
            return known;
        }
        let data = &self.terms[term];
        let (mut key, mut is_costly) = (Key::Nothing, false);
        for &arg in &data.args {
            let (own, costs) = self.key(arg);
            is_costly |= costs;
            key = match (key, own) {
                (Key::Nothing, either) | (either, Key::Nothing) => either,
                _ if key == own => key,
                _ => Key::More,
            };
        }
        let found = match data.kind {
            Kind::Variable(_) | Kind::Op(Op::Report(_)) => (Key::More, false),
            Kind::Call(node, _) => {
                let source = &self.graph.nodes[node];
                let is_ready = node != self.consumer
                    && (source.stages.is_empty() || source.storage.compute == LoopLevel::Root);
                match key {
                    Key::Nothing | Key::Byte(_) if is_ready => (key, key != Key::Nothing),
                    // Bounds inference lets an image's byte take every value, and so does the table.
                    _ if data.ty == Type::U8 && source.stages.is_empty() => {
                        (Key::Byte(term), false)
                    }
                    _ => (Key::More, false),
                }
            }
            Kind::Op(Op::Math(_) | Op::Binary(manylane_ir::BinaryOp::Fdiv)) => {
                (key, is_costly || key != Key::Nothing)
            }
            Kind::Op(op)
                if self.has_hvx
                    && (data.ty.is_float()
                        || matches!(op, Op::Div | Op::Mod) && data.ty.bits() >= 32) =>
            {
                (key, is_costly || key != Key::Nothing)
            }
            _ => (key, is_costly),
        };
        self.known.insert(term, found);
        found
    }

    /// The outermost term that is worth a table, and its byte.
    fn find(&mut self, stage: &Stage) -> Option<(Term, Term)> {
        self.terms.collect(stage.values.iter().copied(), |it| it.reads).into_iter().find_map(
            |term| match self.key(term) {
                (Key::Byte(byte), true)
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

/// Gives each function that has such a term one table, in the spare node before it.
pub(crate) fn tabulate(terms: &mut Terms, graph: &mut Graph, has_hvx: bool) {
    let consumers: Vec<NodeId> =
        graph.computed().filter(|(_, node)| node.args.len() > 1).map(|(id, _)| id).collect();
    for consumer in consumers {
        let stage = &graph.nodes[consumer].stages[0];
        let Some((costly, byte)) =
            (Finder { terms, graph, consumer, has_hvx, known: FxHashMap::default() }).find(stage)
        else {
            continue;
        };
        let (id, index, zero) =
            (NodeId::from_u32(consumer.as_u32() - 1), terms.placeholder(), terms.int(0));
        debug_assert!(
            graph.nodes[callee(terms, byte)].stages.is_empty() && graph.nodes[id].inlined
        );
        let replace = |terms: &mut Terms, root: Term, old: Term, new: Term| {
            terms.rewrite(
                root,
                &mut [(old, new)].into_iter().collect(),
                &|it| it.reads,
                &mut |_, it| it,
            )
        };
        let (each, position) = (terms.cast(index, Type::U8), terms.cast(byte, Type::I32));
        let (entry, look_up) =
            (replace(terms, costly, byte, each), terms.call(id, 0, Type::U8, &[position]));
        let stage = &mut graph.nodes[consumer].stages[0];
        stage.values =
            stage.values.iter().map(|&value| replace(terms, value, costly, look_up)).collect();
        stage.calls = terms.accesses(stage.exprs());

        let args = Var::implicit(1);
        let loops =
            Definition::new(&args, args[..].into_exprs(), Vec::new(), Default::default()).loops;
        let roots = vec![(index, Root::Pure(0)), (terms.placeholder(), Root::Fixed(zero, zero))];
        let (conditions, factors, prefetches) = Default::default();
        let (name, calls) =
            (format!("{}_table", graph.nodes[consumer].name()), terms.accesses([entry]));
        let table = &mut graph.nodes[id];
        table.stages = vec![Stage {
            site: vec![index],
            values: vec![entry],
            conditions,
            roots,
            loops,
            factors,
            prefetches,
            calls,
            effects: Vec::new(),
            assumed: Vec::new(),
        }];
        (table.source, table.types, table.args, table.bounds) =
            ((&Func::new(&name)).into(), vec![Type::U8], vec![index], vec![None]);
        (table.storage.compute, table.storage.order, table.inlined) =
            (LoopLevel::Root, vec![0], false);
    }
}
