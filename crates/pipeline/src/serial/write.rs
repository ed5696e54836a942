//! Turns a program back into the definitions and directives that would make it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::document::*;
use super::operations::name_of;
use crate::language::expr::Kind;
use crate::language::func::{Definition, FuncData};
use crate::language::input::{Constraints, Estimates};
use crate::language::schedule::{Fusion, Loops, ScheduledLoop, Step, Storage};
use crate::language::wrapper::Wrappers;
use crate::{
    Constant, Error, Expr, Func, Input, LoopKind, LoopLevel, Program, Result, Source, Var, bail,
};

pub fn document(
    program: &Program,
    given: usize,
    contents: Vec<Option<Constant>>,
) -> Result<Document> {
    let mut writer = Writer {
        program,
        document: Document { given, ..Document::default() },
        vars: FxHashMap::default(),
        funcs: FxHashMap::default(),
        nodes: FxHashMap::default(),
        defined: FxHashSet::default(),
    };
    let mut contents = contents.into_iter();
    let declare = |input| declaration(input, contents.next().flatten());
    writer.document.inputs = program.inputs().iter().map(declare).collect();
    for (func, _) in &program.funcs {
        writer.func(func.id(), func.name());
    }
    writer.document.outputs = program.outputs().iter().map(|it| writer.funcs[&it.id()]).collect();
    for (position, input) in program.inputs().iter().enumerate() {
        writer.input(position, input)?;
    }
    for (func, _) in &program.funcs {
        writer.define(func)?;
    }
    for (func, data) in &program.funcs {
        writer.schedule(func, data)?;
    }
    Ok(writer.document)
}

fn declaration(input: &Input, contents: Option<Constant>) -> Declaration {
    let name = input.name().into();
    match input {
        Input::Scalar(param) => {
            Declaration::Scalar { name, ty: param.ty().to_string(), bits: param.bits() }
        }
        Input::Image(image) => {
            let contents = contents.map(|Constant { dims, bytes, origin }| {
                let dims = dims.iter().map(|it| [it.min, it.extent, it.stride]).collect();
                Contents { dims, bytes, origin }
            });
            let ty = image.ty().to_string();
            Declaration::Image { name, ty, dimensions: image.dimensions(), contents }
        }
    }
}

struct Writer<'a> {
    program: &'a Program,
    document: Document,
    vars: FxHashMap<Var, VarId>,
    funcs: FxHashMap<u32, FuncId>,
    /// By identity, which lasts as long as the node is kept.
    nodes: FxHashMap<usize, (ExprId, Expr)>,
    defined: FxHashSet<u32>,
}

impl Writer<'_> {
    fn push(&mut self, command: Command) {
        self.document.script.push(command);
    }

    fn direct(&mut self, directive: Directive) {
        self.push(Command::Direct(directive));
    }

    fn var(&mut self, var: Var) -> VarId {
        *self.vars.entry(var).or_insert_with(|| {
            let vars = &mut self.document.vars;
            vars.push(Variable { stem: var.stem().into(), is_named: var.is_named() });
            vars.len() - 1
        })
    }

    /// A schedule may name a function that the program lacks. It is read back with no definition.
    fn func(&mut self, id: u32, name: &str) -> FuncId {
        *self.funcs.entry(id).or_insert_with(|| {
            self.document.funcs.push(name.into());
            self.document.funcs.len() - 1
        })
    }

    fn position(&self, input: Input) -> Result<InputId> {
        let found = self.program.inputs().iter().position(|it| *it == input);
        found.ok_or_else(|| Error::new(format!("{} is not among the arguments", input.name())))
    }

    fn owner(&mut self, source: &Source) -> Result<Owner> {
        Ok(match source {
            Source::Func(func) => Owner::Func(self.func(func.id(), func.name())),
            Source::Image(image) => Owner::Image(self.position(image.into())?),
        })
    }

    fn expr(&mut self, expr: &Expr) -> Result<ExprId> {
        for node in expr.nodes() {
            if !self.nodes.contains_key(&node.identity()) {
                let kind = self.node(&node)?;
                let args = node.args().iter().map(|it| self.nodes[&it.identity()].0).collect();
                self.push(Command::Node { kind, ty: node.ty().to_string(), args });
                self.nodes.insert(node.identity(), (self.nodes.len(), node));
            }
        }
        Ok(self.nodes[&expr.identity()].0)
    }

    fn exprs(&mut self, exprs: &[Expr]) -> Result<Vec<ExprId>> {
        exprs.iter().map(|it| self.expr(it)).collect()
    }

    fn optional(&mut self, expr: &Option<Expr>) -> Result<Option<ExprId>> {
        expr.as_ref().map(|it| self.expr(it)).transpose()
    }

    fn node(&mut self, node: &Expr) -> Result<Node> {
        if let Some(bits) = node.constant_bits() {
            return Ok(Node::Const(bits));
        }
        Ok(match node.kind() {
            &Kind::Op(op) => Node::Op(name_of(op)),
            &Kind::Var(var) => Node::Var(self.var(var)),
            Kind::Param(param) => Node::Param(self.position(param.into())?),
            Kind::Call(func, at) => Node::Call(self.func(func.id(), func.name()), *at),
            &Kind::Recur(at) => Node::Recur(at),
            Kind::Image(image) => Node::Image(self.position(image.into())?),
            Kind::Shape(image, at, field) => {
                Node::Field(self.owner(&image.into())?, *at, field.to_string())
            }
            Kind::OutputShape(id, name, at, field) => {
                Node::Field(Owner::Func(self.func(*id, name)), *at, field.to_string())
            }
            Kind::Report(report) => {
                Node::Report { is_error: report.is_error, words: report.words.clone() }
            }
            Kind::Undefined => Node::Undefined,
            _ => bail!("{node:?} cannot be serialized"),
        })
    }

    fn input(&mut self, position: InputId, input: &Input) -> Result<()> {
        match input {
            Input::Scalar(param) => {
                let [min, max] = param.range();
                if self.program.uses(input) && (min.is_some() || max.is_some()) {
                    let min = self.optional(&min)?;
                    let max = self.optional(&max)?;
                    self.push(Command::Range { param: position, min, max });
                }
                let usual = param.estimate().map(|bits| Command::UsualValue(position, bits));
                self.document.script.extend(usual);
            }
            Input::Image(image) if input.is_extern() => {
                bail!("{} is an extern function, whose code cannot be serialized", image.name())
            }
            Input::Image(image) => {
                self.estimates(Owner::Image(position), &image.estimates());
                self.document
                    .script
                    .extend(image.traces_loads().then_some(Command::TraceLoads(position)));
                if let Some((_, wrappers, constraints)) = self.program.image(image) {
                    self.promises(Owner::Image(position), constraints)?;
                    self.wrap(Owner::Image(position), wrappers);
                }
            }
        }
        Ok(())
    }

    fn estimates(&mut self, owner: Owner, estimates: &Estimates) {
        estimates.iter().for_each(|&(at, range)| self.push(Command::Estimate(owner, at, range)));
    }

    fn promises(&mut self, owner: Owner, constraints: &Constraints) -> Result<()> {
        for (at, &(dimension, field, ref value)) in constraints.iter().enumerate() {
            if constraints[at + 1..].iter().all(|it| (it.0, it.1) != (dimension, field)) {
                let value = self.optional(value)?;
                self.push(Command::Promise { owner, dimension, field: field.to_string(), value });
            }
        }
        Ok(())
    }

    fn is_copy(&self, func: &Func) -> bool {
        matches!(self.program.data(func).definitions[0].values[0].kind(), Kind::Wrapped(_))
    }

    /// Defines a function after all that it reads, and after its clones.
    fn define(&mut self, func: &Func) -> Result<()> {
        if self.is_copy(func) || !self.defined.insert(func.id()) {
            return Ok(());
        }
        let data = self.program.data(func);
        for node in data.definitions.iter().flat_map(Definition::exprs).flat_map(Expr::nodes) {
            if let Kind::Call(callee, _) = node.kind() {
                if self.is_copy(callee) {
                    bail!("{} calls the wrapper {} itself", func.name(), callee.name());
                }
                self.define(callee)?;
            }
        }
        data.wrappers.0.iter().try_for_each(|(_, wrapper)| self.define(wrapper))?;
        let id = self.funcs[&func.id()];
        for (index, definition) in data.definitions.iter().enumerate() {
            let Definition { site, values, domain, loops: _ } = definition;
            let mut values = values.clone();
            for &at in data.storage.undefined.iter().filter(|_| index == 0) {
                values[at] = Expr::undef(values[at].ty());
            }
            let mut axes = Vec::new();
            for axis in &domain.axes {
                axes.push((self.var(axis.var), self.expr(&axis.min)?, self.expr(&axis.extent)?));
            }
            let site = self.exprs(site)?;
            let values = self.exprs(&values)?;
            let conditions = self.exprs(&domain.conditions)?;
            self.push(Command::Define { func: id, site, values, axes, conditions });
        }
        self.wrap(Owner::Func(id), &data.wrappers);
        Ok(())
    }

    fn wrap(&mut self, source: Owner, Wrappers(all): &Wrappers) {
        // The reader may spell out whom a wrapper for all serves, so that one must come last.
        let mut all = all.clone();
        all.sort_by_key(|it| it.0.is_none());
        for (at, (_, wrapper)) in all.iter().enumerate() {
            if all[..at].iter().any(|it| it.1 == *wrapper) {
                continue;
            }
            let known = |&(serves, _): &(Option<u32>, Func)| match serves {
                Some(id) => self.funcs.get(&id).map(|&it| Some(it)),
                None => Some(None),
            };
            let consumers = all.iter().filter(|it| it.1 == *wrapper).filter_map(known).collect();
            let id = self.funcs[&wrapper.id()];
            self.push(Command::Wrap { source, wrapper: id, consumers });
            if self.is_copy(wrapper) {
                self.wrap(Owner::Func(id), &self.program.data(wrapper).wrappers);
            }
        }
    }

    fn level(&mut self, level: &LoopLevel) -> Level {
        match level {
            LoopLevel::Inline => Level::Inline,
            LoopLevel::Root => Level::Root,
            LoopLevel::At(at) => Level::At(self.func(at.func, &at.name), self.var(at.var)),
        }
    }

    fn schedule(&mut self, func: &Func, data: &FuncData) -> Result<()> {
        let FuncData {
            args,
            definitions,
            storage,
            wrappers: _,
            constraints,
            requirements,
            scheduled,
            revision: _,
            frozen: _,
            chain: _,
        } = data;
        let id = self.funcs[&func.id()];
        if self.program.outputs().contains(func) {
            self.promises(Owner::Func(id), constraints)?;
        }
        for report in self.exprs(requirements)? {
            self.push(Command::Require { func: id, report });
        }
        for (index, definition) in definitions.iter().enumerate() {
            self.push(Command::Stage { func: id, index });
            self.loops(&definition.loops, &Loops::of(args, definition).nest)?;
        }
        self.storage(storage, args)?;
        self.estimates(Owner::Func(id), &storage.estimates);
        self.push(Command::Scheduled(id, *scheduled));
        Ok(())
    }

    fn storage(&mut self, storage: &Storage, args: &[Var]) -> Result<()> {
        let Storage {
            compute,
            store,
            order,
            bounds,
            fold,
            alignments,
            extents,
            undefined: _,
            is_async,
            is_memoized,
            traces,
            estimates: _,
        } = storage;
        let args: Vec<VarId> = args.iter().map(|&var| self.var(var)).collect();
        let mut directives = vec![
            Directive::ComputeAt(self.level(compute)),
            Directive::ReorderStorage(order.iter().map(|&at| args[at]).collect()),
        ];
        directives.extend(store.as_ref().map(|it| Directive::StoreAt(self.level(it))));
        directives.extend(fold.map(|(at, extent)| Directive::FoldStorage(args[at], extent)));
        directives.extend(alignments.iter().map(|&(at, to)| Directive::AlignStorage(args[at], to)));
        for (at, min, extent) in bounds {
            let min = self.expr(min)?;
            directives.push(Directive::Bound { var: args[*at], min, extent: self.expr(extent)? });
        }
        for (at, most) in extents {
            directives.push(Directive::BoundExtent(args[*at], self.expr(most)?));
        }
        directives.extend(is_async.then_some(Directive::Async));
        directives.extend(is_memoized.then_some(Directive::Memoize));
        directives.extend(traces.iter().map(|it| Directive::Trace(it.to_string())));
        directives.into_iter().for_each(|directive| self.direct(directive));
        Ok(())
    }

    /// `plain` is the nest that the definition starts with.
    fn loops(&mut self, loops: &Loops, plain: &[ScheduledLoop]) -> Result<()> {
        let Loops {
            roots: _,
            steps,
            nest,
            numbers,
            prefetches,
            is_remote,
            specializations,
            refusal,
            combiners,
            fusion,
            is_shaped,
        } = loops;
        // These come first, since each starts as a copy of the loops so far.
        for (condition, loops) in specializations {
            let condition = self.expr(condition)?;
            self.push(Command::Specialize(condition));
            self.loops(loops, plain)?;
            self.push(Command::EndSpecialization);
        }
        self.document.script.extend(refusal.clone().map(Command::Refuse));
        self.document.script.extend(is_remote.then_some(Command::Direct(Directive::Hexagon)));
        self.document.script.extend(combiners.as_ref().map(|_| Command::Direct(Directive::Atomic)));
        let key = |it: &ScheduledLoop| (it.var, it.number);
        if !nest.iter().map(key).eq(plain.iter().map(key)) {
            self.reshape(plain, steps, *numbers, nest)?;
        }
        for it in nest.iter().filter(|it| it.kind != LoopKind::Serial) {
            let var = self.var(it.var);
            self.direct(Directive::Run(var, it.kind.to_string()));
        }
        if *is_shaped {
            // This changes no loop, but keeps them from the automatic scheduler.
            self.direct(Directive::Reorder(Vec::new()));
        }
        if let Some(Fusion { with, stage, alignments }) = fusion {
            let alignments =
                alignments.iter().map(|(var, how)| (self.var(*var), how.to_string())).collect();
            let (func, var) = (self.func(with.func, &with.name), self.var(with.var));
            self.direct(Directive::ComputeWith { func, stage: *stage, var, alignments });
        }
        for prefetch in prefetches {
            // Fetching what nothing reads does nothing.
            let Ok(source) = self.owner(&prefetch.source) else { continue };
            if [prefetch.at, prefetch.from].iter().all(|&var| loops.position(var).is_some()) {
                let offset = self.expr(&prefetch.offset)?;
                let [at, from] = [prefetch.at, prefetch.from].map(|var| self.var(var));
                self.direct(Directive::Prefetch { source, at, from, offset });
            }
        }
        Ok(())
    }

    /// The directives that turn one nest into another. Names are reused, so in between each loop
    /// has a new one.
    fn reshape(
        &mut self,
        plain: &[ScheduledLoop],
        steps: &[Step],
        numbers: usize,
        nest: &[ScheduledLoop],
    ) -> Result<()> {
        let names: Vec<VarId> = (0..numbers).map(|_| self.var(Var::fresh())).collect();
        let [plain, nest] = [plain, nest].map(|loops| &loops[..loops.len() - 1]);
        for it in plain {
            let old = self.var(it.var);
            self.direct(Directive::Rename { old, new: names[it.number] });
        }
        let mut current: Vec<(usize, bool)> =
            plain.iter().map(|it| (it.number, it.ordered)).collect();
        let find = |current: &[(usize, bool)], number| {
            current.iter().position(|it| it.0 == number).expect("a step takes loops that exist")
        };
        for step in steps {
            match *step {
                Step::Split { old, outer, inner, ref factor, tail } => {
                    let at = find(&current, old);
                    let ordered = current[at].1;
                    current.splice(at..=at, [(inner, ordered), (outer, ordered)]);
                    let [old, outer, inner] = [old, outer, inner].map(|it| names[it]);
                    let factor = self.expr(factor)?;
                    let tail = tail.to_string();
                    self.direct(Directive::Split { old, outer, inner, factor, tail });
                }
                Step::Fuse { inner, outer, fused } => {
                    // The fused loop takes the inner one's place, which must not be past another
                    // loop whose order matters.
                    if !current[find(&current, inner)].1 {
                        let moved = current.remove(find(&current, inner));
                        current.insert(find(&current, outer), moved);
                        self.direct(Directive::Reorder(
                            current.iter().map(|it| names[it.0]).collect(),
                        ));
                    }
                    let (_, ordered) = current.remove(find(&current, outer));
                    let at = find(&current, inner);
                    current[at] = (fused, ordered || current[at].1);
                    let [inner, outer, fused] = [inner, outer, fused].map(|it| names[it]);
                    self.direct(Directive::Fuse { inner, outer, fused });
                }
            }
        }
        self.direct(Directive::Reorder(nest.iter().map(|it| names[it.number]).collect()));
        for it in nest {
            let new = self.var(it.var);
            self.direct(Directive::Rename { old: names[it.number], new });
        }
        Ok(())
    }
}
