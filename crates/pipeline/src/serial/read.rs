//! Plays a document's script. Nothing in it is trusted.

use std::str::FromStr;
use std::sync::Arc;

use super::document::{self, Command, Contents, Declaration, Document, Level, Node, Owner};
use super::{Restored, operations};
use crate::language::expr::Kind;
use crate::language::func::MAX_DIMENSIONS;
use crate::language::report::{PLACE, Report};
use crate::language::schedule::{Fusion, LoopOf};
use crate::language::var::{Axis, Domain};
use crate::language::wrapper::copying;
use crate::{
    Constant, Dim, Directive, Error, Expr, Func, ImageParam, Input, LoopLevel, Param, Prefetch,
    Program, Result, Schedule, Source, Stage, Type, Var, bail, ensure,
};

/// A program has too many versions long before its specializations are nested this deep.
const MAX_NESTING: usize = 128;

pub fn restore(
    document: Document,
    mut replace: impl FnMut(usize, &Input) -> Option<Input>,
) -> Result<Restored> {
    let Document { vars, inputs, given, funcs, outputs, script } = document;
    let var = |it: &document::Variable| {
        if it.is_named { Var::new(&it.stem) } else { Var::fresh_with_stem(&it.stem) }
    };
    let mut reader = Reader {
        vars: vars.iter().map(var).collect(),
        inputs: Vec::new(),
        is_replaced: Vec::new(),
        funcs: funcs.iter().map(|name| Func::new(name)).collect(),
        roles: vec![Role::Undefined; funcs.len()],
        definitions: 0,
        nodes: Vec::new(),
        stages: Vec::new(),
    };
    let mut contents = Vec::new();
    for (position, declaration) in inputs.into_iter().enumerate() {
        let (own, elements) = declared(declaration)?;
        let other = replace(position, &own);
        if let Some(other) = &other {
            ensure!(kind_of(other) == kind_of(&own), "{} is {}", own.name(), kind_of(&own));
        }
        contents.push(elements.filter(|_| other.is_none()));
        reader.is_replaced.push(other.is_some());
        reader.inputs.push(other.unwrap_or(own));
    }
    script.into_iter().try_for_each(|command| reader.play(command))?;
    let outputs: Vec<Func> =
        outputs.iter().map(|&id| reader.callable(id)).collect::<Result<_>>()?;
    ensure!(given <= reader.inputs.len(), "it has too few inputs");
    Ok(Restored { program: Program::new(&outputs)?.with_inputs(&reader.inputs)?, given, contents })
}

fn kind_of(input: &Input) -> String {
    match input {
        Input::Scalar(param) => format!("a scalar {}", param.ty()),
        Input::Image(image) => format!("{} in {} dimensions", image.ty(), image.dimensions()),
    }
}

fn declared(declaration: Declaration) -> Result<(Input, Option<Constant>)> {
    Ok(match declaration {
        Declaration::Scalar { name, ty, bits } => {
            let param = Param::new(ty.parse()?, &name);
            bits.into_iter().for_each(|bits| param.set_bits(bits));
            (Input::Scalar(param), None)
        }
        Declaration::Image { name, ty, dimensions, contents } => {
            ensure!(dimensions <= MAX_DIMENSIONS, "{name} has too many dimensions");
            let contents = contents.map(|Contents { dims, bytes, origin }| {
                let dim = |[min, extent, stride]: [i32; 3]| Dim { min, extent, stride };
                Constant { dims: dims.into_iter().map(dim).collect(), bytes, origin }
            });
            (Input::Image(ImageParam::new(ty.parse()?, dimensions, &name)), contents)
        }
    })
}

fn item<T: Clone>(all: &[T], position: usize) -> Result<T> {
    all.get(position).cloned().ok_or_else(|| Error::new("it refers to something that it lacks"))
}

fn items<T: Clone>(all: &[T], positions: &[usize]) -> Result<Vec<T>> {
    positions.iter().map(|&position| item(all, position)).collect()
}

fn parsed<T: FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| Error::new(format!("{word:?} means nothing here")))
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Undefined,
    /// With the number of definitions that came before its last.
    Defined(usize),
    /// It copies its source, and is reached only through that.
    Copy,
}

struct Reader {
    vars: Vec<Var>,
    inputs: Vec<Input>,
    is_replaced: Vec<bool>,
    funcs: Vec<Func>,
    roles: Vec<Role>,
    definitions: usize,
    nodes: Vec<Expr>,
    /// The definition that is being scheduled, and then the specializations that are open.
    stages: Vec<Stage>,
}

impl Reader {
    fn callable(&self, id: usize) -> Result<Func> {
        let func = item(&self.funcs, id)?;
        ensure!(matches!(self.roles[id], Role::Defined(_)), "{} has no definition", func.name());
        Ok(func)
    }

    fn param(&self, id: usize) -> Result<Param> {
        match item(&self.inputs, id)? {
            Input::Scalar(param) => Ok(param),
            Input::Image(image) => bail!("{} is no scalar", image.name()),
        }
    }

    fn image(&self, id: usize) -> Result<ImageParam> {
        match item(&self.inputs, id)? {
            Input::Image(image) => Ok(image),
            Input::Scalar(param) => bail!("{} is no image", param.name()),
        }
    }

    fn source(&self, owner: Owner) -> Result<Source> {
        match owner {
            Owner::Func(id) => item(&self.funcs, id).map(Source::Func),
            Owner::Image(id) => self.image(id).map(Source::Image),
        }
    }

    fn optional(&self, id: Option<usize>) -> Result<Option<Expr>> {
        id.map(|id| item(&self.nodes, id)).transpose()
    }

    fn stage(&self) -> Result<&Stage> {
        self.stages.last().ok_or_else(|| Error::new("a directive is for no definition"))
    }

    fn play(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Node { kind, ty, args } => {
                let ty = ty.parse()?;
                let args = items(&self.nodes, &args)?;
                let count = args.len();
                let node = self.node(kind, ty, args)?.checked()?;
                ensure!(node.ty() == ty && node.args().len() == count, "{node:?} is no {ty}");
                self.nodes.push(node);
            }
            Command::Define { func, site, values, axes, conditions } => {
                let mut domain =
                    Domain { axes: Vec::new(), conditions: items(&self.nodes, &conditions)? };
                for (var, min, extent) in axes {
                    let [min, extent] =
                        [min, extent].map(|it| item(&self.nodes, it)?.uniform_index("a domain"));
                    let var = item(&self.vars, var)?;
                    domain.axes.push(Axis { var, min: min?, extent: extent? });
                }
                let site = items(&self.nodes, &site)?;
                self.define(func, site, items(&self.nodes, &values)?, domain)?;
            }
            Command::Wrap { source, wrapper, consumers } => {
                self.wrap(source, wrapper, &consumers)?
            }
            Command::Promise { owner, dimension, field, value } => {
                let field = parsed(&field)?;
                let value = self.optional(value)?;
                match self.source(owner)? {
                    Source::Func(func) => drop(func.constrain(dimension, field, value)?),
                    Source::Image(image) => drop(image.constrain(dimension, field, value)?),
                }
            }
            Command::Range { param, min, max } => {
                self.param(param)?.set_range(self.optional(min)?, self.optional(max)?)?;
            }
            Command::Require { func, report } => {
                let report = item(&self.nodes, report)?;
                let fails = matches!(report.kind(), Kind::Report(it) if it.is_error);
                ensure!(fails, "{report:?} is no requirement");
                for arg in report.args() {
                    arg.clone().uniform("a requirement")?;
                }
                item(&self.funcs, func)?.data().requirements.push(report);
            }
            Command::Stage { func, index } => {
                let func = item(&self.funcs, func)?;
                self.stages = vec![index.checked_sub(1).map_or(func.pure(), |it| func.update(it))];
            }
            Command::Specialize(condition) => {
                ensure!(self.stages.len() < MAX_NESTING, "its specializations are too deep");
                self.stages.push(self.stage()?.specialize(item(&self.nodes, condition)?)?);
            }
            Command::EndSpecialization => drop(self.stages.pop()),
            Command::Refuse(message) => self.stage()?.specialize_fail(&message)?,
            Command::Direct(directive) => drop(self.stage()?.apply(self.directive(directive)?)?),
            Command::Scheduled(func, scheduled) => {
                item(&self.funcs, func)?.data().scheduled = scheduled;
            }
            Command::Estimate(owner, dimension, [min, extent]) => match self.source(owner)? {
                Source::Func(func) => drop(func.set_estimate(dimension, min, extent)?),
                Source::Image(image) => drop(image.set_estimate(dimension, min, extent)?),
            },
            Command::UsualValue(param, bits) => self.param(param)?.set_estimate(bits),
            Command::TraceLoads(image) => self.image(image)?.trace_loads(),
        }
        Ok(())
    }

    fn node(&self, kind: Node, ty: Type, args: Vec<Expr>) -> Result<Expr> {
        let types: Vec<Type> = args.iter().map(Expr::ty).collect();
        Ok(match kind {
            Node::Const(bits) => Expr::from_bits(ty, bits),
            Node::Op(name) => match operations::named(&name, ty, &types) {
                // Only a constant divides a float in this way.
                Some(op)
                    if name != "div" || !ty.is_float() || args[1].constant_bits().is_some() =>
                {
                    Expr::op(op, ty, args)
                }
                _ => bail!("{name:?} cannot make {ty} of {types:?}"),
            },
            Node::Undefined => Expr::undef(ty),
            Node::Var(id) => item(&self.vars, id)?.into(),
            Node::Param(id) => (&self.param(id)?).into(),
            Node::Call(id, value) => item(&self.callable(id)?.tuple_at(args)?, value)?,
            // It is checked with the definition that holds it.
            Node::Recur(value) => Expr::new(Kind::Recur(value), ty, args),
            Node::Image(id) => self.image(id)?.at(args),
            Node::Field(owner, dimension, field) => match self.source(owner)? {
                Source::Func(func) => func.field(dimension, parsed(&field)?),
                Source::Image(image) => image.field(dimension, parsed(&field)?),
            },
            Node::Report { is_error, words } => {
                let values = words.iter().filter(|word| word.1).count();
                let fits = types.len() == values + 2 && types[..2] == [ty, Type::Bool];
                ensure!(fits, "a message does not match its values");
                let words = words.into_iter().map(|it| (it.0.replace(PLACE, " "), it.1)).collect();
                Expr::new(Kind::Report(Arc::new(Report { is_error, words })), ty, args)
            }
        })
    }

    fn define(
        &mut self,
        id: usize,
        site: Vec<Expr>,
        values: Vec<Expr>,
        domain: Domain,
    ) -> Result<()> {
        let func = item(&self.funcs, id)?;
        let name = func.name();
        let types = func.types();
        let mut vars = func.args();
        for node in site.iter().chain(&values).chain(&domain.conditions).flat_map(Expr::nodes) {
            if let &Kind::Recur(value) = node.kind() {
                let fits = types.get(value) == Some(&node.ty())
                    && node.args().len() == vars.len()
                    && node.args().iter().all(|it| it.ty() == Type::I32);
                ensure!(fits, "{name} reads itself wrongly");
            }
        }
        vars.push(Var::OUTERMOST);
        for axis in &domain.axes {
            ensure!(!vars.contains(&axis.var), "an update of {name} has {} twice", axis.var);
            vars.push(axis.var);
        }
        ensure!(domain.conditions.iter().all(|it| it.ty() == Type::Bool), "a condition is no bool");
        if func.is_defined() {
            func.update_over(site, values, domain)?;
        } else {
            ensure!(
                domain.axes.len() + domain.conditions.len() == 0,
                "{name} starts with an update"
            );
            func.set(site, values)?;
        }
        self.roles[id] = Role::Defined(self.definitions);
        self.definitions += 1;
        Ok(())
    }

    fn wrap(&mut self, owner: Owner, id: usize, consumers: &[Option<usize>]) -> Result<()> {
        let source = self.source(owner)?;
        let wrapper = item(&self.funcs, id)?;
        let (args, types) = match &source {
            Source::Func(func) => (func.args(), func.types()),
            Source::Image(image) => (Var::implicit(image.dimensions()), vec![image.ty()]),
        };
        ensure!(!types.is_empty(), "{} is wrapped before it is defined", source.name());
        if self.roles[id] == Role::Undefined {
            *wrapper.data() = copying(&args, &types);
            self.roles[id] = Role::Copy;
        } else {
            // A clone that is finished before its source cannot read it, or any of its consumers.
            let source_role = if let Owner::Func(it) = owner { self.roles[it] } else { Role::Copy };
            let is_clone = matches!(
                (self.roles[id], source_role), (Role::Defined(own), Role::Defined(it)) if own < it
            );
            let is_alike = wrapper.types() == types && wrapper.args().len() == args.len();
            ensure!(is_clone && is_alike, "{} is no clone of {}", wrapper.name(), source.name());
        }
        wrapper.data().frozen = true;

        let mut keys = Vec::new();
        for consumer in consumers {
            match (consumer, owner) {
                (Some(consumer), _) => keys.push(Some(item(&self.funcs, *consumer)?.id())),
                // The caller's own image may serve other pipelines, which this must not change.
                (None, Owner::Image(at)) if self.is_replaced[at] => {
                    keys.extend(self.funcs.iter().map(|it| Some(it.id())));
                }
                (None, _) => keys.push(None),
            }
        }
        let served = keys.into_iter().map(|key| (key, wrapper.clone()));
        match source {
            Source::Func(func) => func.data().wrappers.0.extend(served),
            Source::Image(image) => image.add_wrappers(served),
        }
        Ok(())
    }

    fn level(&self, level: Level) -> Result<LoopLevel> {
        Ok(match level {
            Level::Inline => LoopLevel::Inline,
            Level::Root => LoopLevel::Root,
            Level::At(func, var) => {
                LoopLevel::at(&item(&self.funcs, func)?, item(&self.vars, var)?)
            }
        })
    }

    fn directive(&self, directive: document::Directive) -> Result<Directive> {
        use document::Directive as Stored;
        let var = |id| item(&self.vars, id);
        let expr = |id| item(&self.nodes, id);
        Ok(match directive {
            Stored::Split { old, outer, inner, factor, tail } => Directive::Split {
                old: var(old)?,
                outer: var(outer)?,
                inner: var(inner)?,
                factor: expr(factor)?,
                tail: parsed(&tail)?,
            },
            Stored::Fuse { inner, outer, fused } => {
                Directive::Fuse { inner: var(inner)?, outer: var(outer)?, fused: var(fused)? }
            }
            Stored::Rename { old, new } => Directive::Rename { old: var(old)?, new: var(new)? },
            Stored::Reorder(vars) => Directive::Reorder(items(&self.vars, &vars)?),
            Stored::Run(id, kind) => Directive::Run(var(id)?, parsed(&kind)?),
            Stored::Prefetch { source, at, from, offset } => Directive::Prefetch(Prefetch {
                source: self.source(source)?,
                at: var(at)?,
                from: var(from)?,
                offset: expr(offset)?,
            }),
            Stored::Hexagon => Directive::Hexagon,
            Stored::Atomic => Directive::Atomic,
            Stored::ComputeAt(level) => Directive::ComputeAt(self.level(level)?),
            Stored::StoreAt(level) => Directive::StoreAt(self.level(level)?),
            Stored::Bound { var: id, min, extent } => {
                Directive::Bound { var: var(id)?, min: expr(min)?, extent: expr(extent)? }
            }
            Stored::ReorderStorage(vars) => Directive::ReorderStorage(items(&self.vars, &vars)?),
            Stored::FoldStorage(id, extent) => Directive::FoldStorage(var(id)?, extent),
            Stored::AlignStorage(id, multiple) => Directive::AlignStorage(var(id)?, multiple),
            Stored::BoundExtent(id, most) => Directive::BoundExtent(var(id)?, expr(most)?),
            Stored::ComputeWith { func, stage, var: id, alignments } => {
                let func = item(&self.funcs, func)?;
                let with = LoopOf { func: func.id(), name: func.name().into(), var: var(id)? };
                let alignments = alignments.iter().map(|(id, how)| Ok((var(*id)?, parsed(how)?)));
                let alignments = alignments.collect::<Result<_>>()?;
                Directive::ComputeWith(Fusion { with, stage, alignments })
            }
            Stored::Async => Directive::Async,
            Stored::Memoize => Directive::Memoize,
            Stored::Trace(events) => Directive::Trace(parsed(&events)?),
        })
    }
}
