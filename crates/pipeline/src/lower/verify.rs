//! The rules that definitions and loop trees keep between steps.
//!
//! - Every variable is one of its definition's, or the counter of an enclosing loop.
//! - Definitions call only producers that are not inlined, and hold no loads. Trees hold no calls.
//! - Storage is allocated before it is used, and freed in the same list of statements.
//! - Operands, results, offsets and elements agree in type.

use manylane_ir::passes::Subject;

use super::graph::{Graph, Stage};
use super::tree::{Stmt, Tree};
use super::{Definitions, LoopCode};
use crate::Type;
use crate::language::op::Op;
use crate::term::{BufferId, Kind, NodeId, Term, TermData, Terms};

type Verdict = Result<(), String>;

fn rule(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}

fn has_type(terms: &Terms, term: Term, ty: Type, what: &str) -> Verdict {
    rule(terms[term].ty == ty, || format!("{what} has type {}, not {ty}", terms[term].ty))
}

/// Checks the terms within `roots`, whose variables must be among those `in_scope`. Calls and loads
/// are left to `access`.
fn terms_within(
    terms: &Terms,
    roots: impl IntoIterator<Item = Term>,
    in_scope: &[Term],
    access: impl Fn(&TermData) -> Verdict,
) -> Verdict {
    for term in terms.collect(roots, |_| true) {
        let data = &terms[term];
        let types: Vec<Type> = data.args.iter().map(|&arg| terms[arg].ty).collect();
        rule(types_agree(&data.kind, data.ty, &types), || {
            format!("{:?} cannot make {} of {types:?}", data.kind, data.ty)
        })?;
        match data.kind {
            Kind::Variable(_) => rule(in_scope.contains(&term), || {
                format!("the variable {} is free", terms.name(term).unwrap_or("i"))
            })?,
            Kind::Call(..) | Kind::Load(_) => access(data)?,
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn types_agree(kind: &Kind, ty: Type, args: &[Type]) -> bool {
    let all_are = |ty: Type| args.iter().all(|&arg| arg == ty);
    match (kind, args) {
        (Kind::Sum(numbers), _) => {
            ty == Type::I32 && all_are(ty) && numbers.len() == args.len() + 1
        }
        (Kind::Call(..), _) | (Kind::Load(_), [_]) => all_are(Type::I32),
        (Kind::Variable(_) | Kind::Shape(..), []) => ty == Type::I32,
        (Kind::Argument(_) | Kind::Op(Op::Const(_)), []) => true,
        (Kind::Op(op), _) => match (op, args) {
            // An absolute value or difference loses its sign.
            (Op::Unary(_), &[a]) | (Op::Binary(_), &[a, _]) => {
                all_are(a) && a.in_register() == ty.in_register()
            }
            (Op::Compare(_), &[a, b]) => a == b && ty == Type::Bool,
            (Op::Cast | Op::Narrow, [_]) => true,
            (Op::Reinterpret, [a]) => a.bits() == ty.bits(),
            (Op::Select, &[Type::Bool, a, b]) => a == ty && b == ty,
            (Op::Product, [_, _]) | (Op::Index, [_]) => ty == Type::I32 && all_are(ty),
            (Op::Div | Op::Mod, [_, _]) | (Op::MulAdd, [_, _, _]) | (Op::Likely, [_]) => {
                all_are(ty)
            }
            (Op::Math(function), _) => args.len() == function.arity() && all_are(ty),
            (Op::Report(_), &[a, Type::Bool, ..]) => a == ty,
            _ => false,
        },
        _ => false,
    }
}

impl Subject for Definitions {
    fn verify(&self, (): &()) -> Verdict {
        for (id, node) in self.graph.computed() {
            for stage in &node.stages {
                definition(&self.terms, &self.graph, id, stage)
                    .map_err(|broken| format!("in {}, {broken}", node.name()))?;
            }
        }
        Ok(())
    }
}

fn definition(terms: &Terms, graph: &Graph, id: NodeId, stage: &Stage) -> Verdict {
    let node = &graph.nodes[id];
    let types = |all: &[Term]| all.iter().map(|&term| terms[term].ty).collect::<Vec<_>>();
    rule(types(&stage.values) == node.types, || "the values have the wrong types".into())?;
    rule(types(&stage.site) == vec![Type::I32; node.args.len()], || "the site is wrong".into())?;
    stage.conditions.iter().try_for_each(|&it| has_type(terms, it, Type::Bool, "a condition"))?;

    let limits = stage.fixed_roots().flat_map(|(_, span)| span.ends());
    terms_within(terms, limits, &[], |_| Err("a domain reads memory".into()))?;
    let variables: Vec<Term> = stage.roots.iter().map(|&(variable, _)| variable).collect();
    let mut listed = stage.calls.clone();
    let mut found = terms.accesses(stage.all_terms());
    listed.sort_unstable();
    found.sort_unstable();
    rule(listed == found, || "the list of calls is out of date".into())?;
    terms_within(terms, stage.all_terms(), &variables, |data| {
        let Kind::Call(callee, value) = data.kind else { return Err("there is a load".into()) };
        let is_producer = callee <= id && !graph.nodes[callee].inlined;
        rule(is_producer, || "a function is called that is inlined or comes later".into())?;
        let callee = &graph.nodes[callee];
        let agrees =
            callee.types.get(value) == Some(&data.ty) && callee.args.len() == data.args.len();
        rule(agrees, || format!("a call of {} does not match its definition", callee.name()))
    })
}

impl Subject for LoopCode {
    fn verify(&self, (): &()) -> Verdict {
        let LoopCode { terms, tree, .. } = self;
        let arguments = tree.buffers.iter().filter(|(_, buffer)| buffer.parameter.is_some());
        let live = arguments.map(|(id, _)| id).collect();
        TreeChecker { terms, tree, counters: Vec::new(), live }.body(&tree.body)
    }
}

/// What a statement may use.
struct TreeChecker<'a> {
    terms: &'a Terms,
    tree: &'a Tree,
    counters: Vec<Term>,
    live: Vec<BufferId>,
}

impl TreeChecker<'_> {
    fn name(&self, buffer: BufferId) -> &str {
        &self.tree.buffers[buffer].name
    }

    fn access(&self, buffer: BufferId, ty: Type) -> Verdict {
        let name = self.name(buffer);
        rule(self.live.contains(&buffer), || format!("{name} is used while it is not allocated"))?;
        rule(self.tree.buffers[buffer].ty == ty, || format!("{name} is accessed as {ty}"))
    }

    fn body(&mut self, body: &[Stmt]) -> Verdict {
        let outer = self.live.len();
        body.iter().try_for_each(|stmt| self.statement(stmt, outer))?;
        match self.live.get(outer) {
            Some(&buffer) => Err(format!("{} is never freed", self.name(buffer))),
            None => Ok(()),
        }
    }

    /// The first `outer` of the live buffers belong to enclosing lists.
    fn statement(&mut self, stmt: &Stmt, outer: usize) -> Verdict {
        let terms = self.terms;
        terms_within(terms, stmt.terms(), &self.counters, |data| match data.kind {
            Kind::Load(buffer) => self.access(buffer, data.ty),
            _ => Err("a call is left after flattening".into()),
        })?;
        match *stmt {
            Stmt::For(ref own) => {
                has_type(terms, own.first, Type::I32, "the start of a loop")?;
                has_type(terms, own.last, Type::I32, "the end of a loop")?;
                let is_new = matches!(terms[own.counter].kind, Kind::Variable(_))
                    && !self.counters.contains(&own.counter);
                rule(is_new, || "a loop has no counter of its own".into())?;
                self.counters.push(own.counter);
                self.body(&own.body)?;
                self.counters.pop();
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                has_type(terms, condition, Type::Bool, "a condition")?;
                self.body(then)?;
                self.body(otherwise)?;
            }
            Stmt::Store(ref writes) => {
                for write in writes {
                    has_type(terms, write.offset, Type::I32, "an offset")?;
                    self.access(write.buffer, terms[write.value].ty)?;
                }
            }
            Stmt::Allocate(buffer, size) => {
                has_type(terms, size, Type::I64, "the size of storage")?;
                let is_new = !self.live.contains(&buffer);
                rule(is_new, || format!("{} is allocated twice", self.name(buffer)))?;
                self.live.push(buffer);
            }
            Stmt::Free(buffer) => {
                let Some(at) = self.live[outer..].iter().position(|&it| it == buffer) else {
                    return Err(format!(
                        "{} is freed where it was not allocated",
                        self.name(buffer)
                    ));
                };
                self.live.remove(outer + at);
            }
            Stmt::Prefetch(buffer, offset) => {
                has_type(terms, offset, Type::I32, "an offset")?;
                self.access(buffer, self.tree.buffers[buffer].ty)?;
            }
            Stmt::Check(holds, failure) => {
                has_type(terms, holds, Type::Bool, "a check")?;
                rule(failure < self.tree.failures.len(), || "a check has no message".into())?;
            }
            Stmt::Serve(_, _, ref buffers) => {
                buffers.iter().try_for_each(|&it| self.access(it, self.tree.buffers[it].ty))?
            }
            Stmt::Print(..) | Stmt::Gpu(..) => {}
        }
        Ok(())
    }
}
