//! The text form of definitions and loop trees, for users, traces and tests.
//!
//! ```text
//! allocate rows[int64(64)]
//! for y in 0..=9:
//!   let t0 = input[x + 64*y]
//!   rows[x] = t0 + t0 * uint8(3)
//! free rows
//! ```
//!
//! Arithmetic on coordinates that is not known to be exact is written as `wrapping_add` and so on. A
//! `let` only names a term that is long or is used twice in its statement.

use std::fmt::{self, Display};

use cranelift_entity::PrimaryMap;
use manylane_ir::BinaryOp;
use rustc_hash::FxHashMap;

use super::graph::{Node, Stage};
use super::tree::{Buffer, Failure, Loop, LoopMode, Stmt, Write};
use super::{Definitions, LoopCode};
use crate::Type;
use crate::language::notation::{Binding, Written};
use crate::language::op::Op;
use crate::term::{BufferId, Kind, NodeId, Term, Terms};

/// A term gets a name if its text is longer than the first, or than the second if it is used twice.
const LONGEST: [usize; 2] = [72, 16];

struct Printer<'a, 'f> {
    f: &'a mut fmt::Formatter<'f>,
    terms: &'a Terms,
    /// What calls and loads refer to.
    nodes: PrimaryMap<NodeId, String>,
    buffers: PrimaryMap<BufferId, String>,
    variables: FxHashMap<Term, String>,
    /// How often each name has been given out.
    taken: FxHashMap<String, u32>,
    lets: u32,
    depth: usize,
}

impl<'a, 'f> Printer<'a, 'f> {
    fn new(f: &'a mut fmt::Formatter<'f>, terms: &'a Terms) -> Printer<'a, 'f> {
        Printer {
            f,
            terms,
            nodes: PrimaryMap::new(),
            buffers: PrimaryMap::new(),
            variables: FxHashMap::default(),
            taken: FxHashMap::default(),
            lets: 0,
            depth: 0,
        }
    }

    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.f, "{:1$}{text}", "", 2 * self.depth)
    }

    fn indented(&mut self, print: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        self.depth += 1;
        print(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// `name`, and then `name_2` and so on.
    fn unique(&mut self, name: &str) -> String {
        let count = self.taken.entry(name.into()).or_default();
        *count += 1;
        if *count == 1 { name.into() } else { format!("{name}_{count}") }
    }

    /// The text of each root, once the `let`s that it uses have been printed.
    fn texts(&mut self, roots: &[Term]) -> Result<Vec<String>, fmt::Error> {
        let mut all = self.terms.collect(roots.iter().copied(), |_| true);
        all.sort_unstable();
        let mut uses: FxHashMap<Term, u32> = FxHashMap::default();
        for &used in all.iter().flat_map(|&term| &self.terms[term].args).chain(roots) {
            *uses.entry(used).or_default() += 1;
        }
        let mut texts: FxHashMap<Term, Written> = FxHashMap::default();
        for term in all {
            let args: Vec<Written> =
                self.terms[term].args.iter().map(|arg| texts[arg].clone()).collect();
            let mut written = self.written(term, &args);
            if !args.is_empty() && written.text.len() > LONGEST[usize::from(uses[&term] > 1)] {
                let name = format!("t{}", self.lets);
                self.lets += 1;
                self.line(format_args!("let {name} = {}", written.text))?;
                written = Written::atom(name);
            }
            texts.insert(term, written);
        }
        Ok(roots.iter().map(|root| texts[root].text.clone()).collect())
    }

    fn written(&mut self, term: Term, args: &[Written]) -> Written {
        let terms = self.terms;
        let ty = terms[term].ty;
        match terms[term].kind {
            Kind::Variable(_) => {
                if !self.variables.contains_key(&term) {
                    let name = self.unique(terms.name(term).unwrap_or("i"));
                    self.variables.insert(term, name);
                }
                Written::atom(&self.variables[&term])
            }
            Kind::Argument(_) => Written::atom(terms.name(term).unwrap_or("?")),
            Kind::Shape(_, dimension, field) => {
                Written::atom(format!("{}.{field}{dimension}", terms.name(term).unwrap_or("?")))
            }
            Kind::Sum(ref numbers) => Written { text: sum(args, numbers), binding: Binding::Sum },
            Kind::Call(node, value) => {
                let name = self.nodes.get(node).map_or("?", String::as_str);
                Written::call(
                    if value == 0 { name.into() } else { format!("{name}.{value}") },
                    args,
                )
            }
            Kind::Load(buffer) => {
                Written::atom(format!("{}[{}]", self.buffers[buffer], args[0].text))
            }
            Kind::Op(Op::Const(bits)) if !matches!(ty, Type::I32 | Type::F32 | Type::Bool) => {
                Written::call(ty, &[Written::constant(ty, bits)])
            }
            Kind::Op(Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)))
                if ty == Type::I32 && !terms[term].reads =>
            {
                Written::call(format!("wrapping_{op}"), args)
            }
            Kind::Op(op) => Written::operation(op, ty, args),
        }
    }

    fn function(&mut self, id: NodeId, node: &Node, stage: &Stage) -> fmt::Result {
        for (variable, span) in stage.fixed_roots() {
            if stage.exprs().any(|term| self.terms.uses(term, variable)) {
                let texts = self.texts(&[variable, span.first, span.last])?;
                self.line(format_args!("over {} in {}..={}", texts[0], texts[1], texts[2]))?;
            }
        }
        for magnitude in &stage.assumed {
            let mut monomials = Vec::new();
            for (leaves, coefficient) in magnitude.monomials() {
                let sizes = self.texts(leaves)?.into_iter().map(|leaf| format!("|{leaf}|"));
                let scale =
                    (coefficient != 1.0 || leaves.is_empty()).then(|| coefficient.to_string());
                monomials.push(scale.into_iter().chain(sizes).collect::<Vec<_>>().join("*"));
            }
            self.line(format_args!("assume small {}", monomials.join(" + ")))?;
        }
        for effect in &stage.effects {
            let when = self.texts(&[effect.when])?.concat();
            let verb = if effect.report.is_error { "fail" } else { "print" };
            self.line(format_args!("if {when}: {verb} {:?}", effect.message(self.terms)))?;
        }
        let texts = self.texts(&stage.exprs().collect::<Vec<_>>())?;
        let (site, rest) = texts.split_at(node.args.len());
        let (values, conditions) = rest.split_at(stage.values.len());
        let conditions: String = conditions.iter().map(|it| format!(" where {it}")).collect();
        let name = self.nodes[id].clone();
        self.line(format_args!("{name}({}) = {}{conditions}", site.join(", "), values.join(", ")))
    }

    fn body(&mut self, body: &[Stmt], failures: &[Failure]) -> fmt::Result {
        body.iter().try_for_each(|stmt| self.statement(stmt, failures))
    }

    fn statement(&mut self, stmt: &Stmt, failures: &[Failure]) -> fmt::Result {
        let texts = self.texts(&stmt.terms())?;
        let list = texts.join(", ");
        match *stmt {
            Stmt::For(Loop { counter, kind, ref body, .. }) => {
                let counter = self.written(counter, &[]).text;
                self.line(format_args!("{kind} {counter} in {}..={}:", texts[0], texts[1]))?;
                self.indented(|this| this.body(body, failures))
            }
            Stmt::If { ref then, ref otherwise, .. } => {
                self.line(format_args!("if {list}:"))?;
                self.indented(|this| this.body(then, failures))?;
                if !otherwise.is_empty() {
                    self.line("else:")?;
                }
                self.indented(|this| this.body(otherwise, failures))
            }
            Stmt::Store(ref writes) => {
                for (at, (&Write { buffer, combines, .. }, texts)) in
                    writes.iter().zip(texts.chunks(2)).enumerate()
                {
                    let joint = if at == 0 { "" } else { "and " };
                    let sign = combines.map_or("=".into(), |op| format!("atomic {op}="));
                    let name = self.buffers[buffer].clone();
                    self.line(format_args!("{joint}{name}[{}] {sign} {}", texts[0], texts[1]))?;
                }
                Ok(())
            }
            Stmt::Allocate(buffer, _) => {
                self.line(format!("allocate {}[{list}]", self.buffers[buffer]))
            }
            Stmt::Free(buffer) => self.line(format!("free {}", self.buffers[buffer])),
            Stmt::Prefetch(buffer, _) => {
                self.line(format!("prefetch {}[{list}]", self.buffers[buffer]))
            }
            Stmt::Check(_, failure) => {
                let message = failures.get(failure).map_or("", |it| &it.message);
                self.line(format_args!("check {list} else {message:?}"))
            }
            Stmt::Print(ref format, _) => self.line(format_args!("print {format:?}, {list}")),
            Stmt::Serve(number, ..) => self.line(format_args!("service {number} ({list})")),
            Stmt::Gpu(request, number, _) => {
                self.line(format_args!("gpu {request:?} {number} ({list})"))
            }
        }
    }
}

fn sum(atoms: &[Written], numbers: &[i64]) -> String {
    let mut text = String::new();
    for (at, &number) in numbers.iter().enumerate().filter(|&(_, &number)| number != 0) {
        text += match (at, number < 0) {
            (0, false) => "",
            (0, true) => "-",
            (_, false) => " + ",
            (_, true) => " - ",
        };
        text += &match (atoms.get(at), number.unsigned_abs()) {
            (Some(atom), 1) => atom.within(Binding::Sum),
            (Some(atom), size) => format!("{size}*{}", atom.within(Binding::Product)),
            (None, size) => size.to_string(),
        };
    }
    text
}

impl Display for LoopMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            LoopMode::Serial => write!(f, "for"),
            LoopMode::Accumulating => write!(f, "accumulating"),
            LoopMode::Parallel => write!(f, "parallel"),
            LoopMode::Unrolled(most) => write!(f, "unrolled({most})"),
            LoopMode::Strip { lanes, .. } => write!(f, "strip({lanes})"),
            LoopMode::Reduction { lanes, .. } => write!(f, "reduction({lanes})"),
            LoopMode::Lanes(lanes) => write!(f, "lanes({lanes})"),
            LoopMode::Remote => write!(f, "on_dsp"),
            LoopMode::Blocks => write!(f, "gpu_blocks"),
            LoopMode::Threads => write!(f, "gpu_threads"),
        }
    }
}

impl Display for Definitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(f, &self.terms);
        printer.nodes = self.graph.nodes.values().map(|node| printer.unique(node.name())).collect();
        for (id, node) in self.graph.computed() {
            node.stages.iter().try_for_each(|stage| printer.function(id, node, stage))?;
        }
        Ok(())
    }
}

impl Display for LoopCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(f, &self.terms);
        printer.buffers =
            self.tree.buffers.values().map(|it: &Buffer| printer.unique(&it.name)).collect();
        printer.body(&self.tree.body, &self.tree.failures)
    }
}
