//! A pipeline as it stood at one moment, which later changes to its functions do not affect.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::language::expr::Kind;
use crate::language::func::{Definition, FuncData};
use crate::language::input::{Constraints, checked_promises, constant_promises};
use crate::language::schedule::{Loops, Step};
use crate::language::wrapper::Wrappers;
use crate::{
    Expr, Func, Given, ImageParam, Input, LoopLevel, Machine, Plan, Result, Source, Type, bail,
    ensure,
};

/// The functions that some outputs need, with their definitions and schedules.
#[derive(Clone)]
pub struct Program {
    outputs: Vec<Func>,
    inputs: Vec<Input>,
    /// In the order they were found.
    pub(crate) funcs: Vec<(Func, FuncData)>,
    positions: FxHashMap<u32, usize>,
    images: Vec<(ImageParam, Wrappers, Constraints)>,
    /// Of each input that is used.
    revisions: Vec<(Input, usize)>,
    /// Reports that are checked before anything is computed.
    pub(crate) requirements: Vec<Expr>,
    /// Its code may assume that indices are small, and check that at each call.
    pub(crate) assumes_small: bool,
    /// Its schedule is taken as written, even if that leaves most of it open.
    is_literal: bool,
    /// How its automatic schedule departs from the rules.
    pub(crate) plan: Plan,
}

/// One argument of a compiled pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    /// None for a scalar.
    pub dimensions: Option<usize>,
    pub is_output: bool,
}

impl Program {
    pub fn new(outputs: &[Func]) -> Result<Program> {
        ensure!(!outputs.is_empty(), "a pipeline needs an output");
        let mut program = Program {
            outputs: outputs.to_vec(),
            inputs: Vec::new(),
            funcs: Vec::new(),
            positions: FxHashMap::default(),
            images: Vec::new(),
            revisions: Vec::new(),
            requirements: Vec::new(),
            assumes_small: true,
            is_literal: false,
            plan: Plan::default(),
        };
        for (at, output) in outputs.iter().enumerate() {
            ensure!(output.is_defined(), "the output {} has no definition", output.name());
            ensure!(!outputs[..at].contains(output), "{} is an output twice", output.name());
            program.include(output)?;
        }
        Ok(program)
    }

    /// Adds a function and all that it uses.
    pub(crate) fn include(&mut self, func: &Func) -> Result<()> {
        let mut pending = vec![func.clone()];
        while let Some(func) = pending.pop() {
            if self.positions.contains_key(&func.id()) {
                continue;
            }
            let mut data = func.data().clone();
            pending.extend(data.wrappers.0.iter().map(|(_, wrapper)| wrapper.clone()));
            let mut required = data.requirements.clone();
            if self.outputs.contains(&func) {
                required.extend(checked_promises(func.name(), &data.constraints, |at, field| {
                    func.field(at, field)
                }));
            }
            let mut nodes: VecDeque<Expr> =
                data.exprs_mut().into_iter().flat_map(|it| it.nodes()).collect();
            nodes.extend(required.iter().flat_map(Expr::nodes));
            self.requirements.extend(required);
            while let Some(node) = nodes.pop_front() {
                let input = match node.kind() {
                    Kind::Call(callee, _) => {
                        pending.push(callee.clone());
                        continue;
                    }
                    Kind::Param(param) => Input::from(param),
                    Kind::Image(image) | Kind::Shape(image, ..) => Input::from(image),
                    &Kind::OutputShape(id, ref name, at, _) => {
                        let output = self.outputs.iter().find(|output| output.id() == id);
                        let Some(output) = output else {
                            bail!("the buffer of {name} is used, but {name} is not an output")
                        };
                        ensure!(at < output.args().len(), "{name} has no dimension {at}");
                        continue;
                    }
                    _ => continue,
                };
                if self.inputs.contains(&input) {
                    continue;
                }
                if let Input::Image(image) = &input {
                    let wrappers = image.wrappers();
                    pending.extend(wrappers.0.iter().map(|(_, wrapper)| wrapper.clone()));
                    self.images.push((image.clone(), wrappers, image.constraints()));
                    if let Some((stage, _)) = image.producer() {
                        nodes.extend(stage.inputs()?.iter().map(|input| match input {
                            Input::Scalar(param) => param.into(),
                            Input::Image(image) => {
                                Expr::new(Kind::Image(image.clone()), image.ty(), [])
                            }
                        }));
                    }
                }
                let required = input.requirements();
                nodes.extend(required.iter().flat_map(Expr::nodes));
                self.requirements.extend(required);
                self.revisions.push((input.clone(), input.revision()));
                self.inputs.push(input);
            }
            self.positions.insert(func.id(), self.funcs.len());
            self.funcs.push((func, data));
        }
        Ok(())
    }

    /// Fixes the order of the inputs. Each that the pipeline uses must be listed.
    pub fn with_inputs(mut self, inputs: &[Input]) -> Result<Program> {
        for used in &self.inputs {
            let name = used.name();
            let output = self.outputs[0].name();
            ensure!(
                inputs.contains(used),
                "{output} uses {name}, which is not among the arguments"
            );
        }
        for (at, input) in inputs.iter().enumerate() {
            ensure!(!inputs[..at].contains(input), "{} is an argument twice", input.name());
        }
        self.inputs = inputs.to_vec();
        Ok(self)
    }

    /// The program to run for a call that failed with [`ErrorKind::Assumption`]. It computes the
    /// same, perhaps more slowly, and never fails in that way.
    ///
    /// [`ErrorKind::Assumption`]: crate::ErrorKind::Assumption
    pub fn without_assumptions(&self) -> Program {
        Program { assumes_small: false, ..self.clone() }
    }

    /// The program whose automatic schedule follows this plan.
    pub fn with_plan(&self, plan: Plan) -> Program {
        Program { plan, ..self.clone() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Every image that is used, in an order that depends only on the definitions.
    pub fn images(&self) -> Vec<ImageParam> {
        self.images.iter().map(|it| it.0.clone()).collect()
    }

    pub fn outputs(&self) -> &[Func] {
        &self.outputs
    }

    /// Every function, in an order that depends only on the definitions.
    pub fn funcs(&self) -> Vec<Func> {
        self.funcs.iter().map(|(func, _)| func.clone()).collect()
    }

    pub fn has_hexagon_stages(&self) -> bool {
        fn is_remote(loops: &Loops) -> bool {
            loops.is_remote || loops.specializations.iter().any(|it| is_remote(&it.1))
        }
        self.funcs.iter().flat_map(|(_, data)| &data.definitions).any(|it| is_remote(&it.loops))
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The inputs, and then a buffer for each value of each output.
    pub fn parameters(&self) -> Vec<Parameter> {
        let input = |input: &Input| {
            let (ty, dimensions) = match input {
                Input::Scalar(param) => (param.ty(), None),
                Input::Image(image) => (image.ty(), Some(image.dimensions())),
            };
            Parameter { name: input.name().into(), ty, dimensions, is_output: false }
        };
        let mut parameters: Vec<Parameter> = self.inputs.iter().map(input).collect();
        for output in &self.outputs {
            let data = self.data(output);
            let name = output.name();
            let types = data.types();
            for (at, &ty) in types.iter().enumerate() {
                let name = if types.len() == 1 { name.into() } else { format!("{name}.{at}") };
                parameters.push(Parameter {
                    name,
                    ty,
                    dimensions: Some(data.args.len()),
                    is_output: true,
                });
            }
        }
        parameters
    }

    /// Whether no function has a directive, so that the schedule is Manylane's to choose.
    pub fn is_unscheduled(&self) -> bool {
        self.funcs.iter().all(|(_, data)| !data.scheduled)
    }

    /// Whether the schedule only pins some functions at root or inline, and says nothing of the
    /// outputs' loops. On a CPU, the automatic scheduler then does the rest.
    pub fn is_partly_scheduled(&self) -> bool {
        let leaves_room = |(func, data): &(Func, FuncData)| {
            let storage = &data.storage;
            let loops = || data.definitions.iter().map(|it| &it.loops);
            let is_shaped = loops().any(|it| it.is_shaped);
            let is_pinned = match storage.compute {
                _ if self.outputs.contains(func) => !is_shaped,
                LoopLevel::Root => true,
                LoopLevel::Inline => !(is_shaped || data.scheduled && data.definitions.len() > 1),
                LoopLevel::At(_) => false,
            };
            // Another schedule would print or require at other points.
            let mut nodes =
                data.definitions.iter().flat_map(Definition::exprs).flat_map(Expr::nodes);
            is_pinned
                && storage.store.is_none()
                && !storage.is_async
                && storage.traces.is_empty()
                && loops().all(|it| !it.is_remote && it.fusion.is_none() && !it.is_specialized())
                && !nodes.any(|node| matches!(node.kind(), Kind::Report(_)))
        };
        !self.is_literal
            && !self.is_unscheduled()
            && self.funcs.iter().all(leaves_room)
            && !self.images.iter().any(|it| it.0.traces_loads())
    }

    /// The program whose schedule is just what was written. It serves a call that the completed
    /// schedule cannot, as when a function that is no longer inlined needs more of an input.
    pub(crate) fn as_written(&self) -> Program {
        Program { is_literal: true, ..self.clone() }
    }

    /// Whether the automatic scheduler has a say, on this machine.
    pub fn is_automatic(&self, machine: &Machine) -> bool {
        let is_cpu = machine.gpu.is_none() && !machine.target.is_dsp();
        self.is_unscheduled() || is_cpu && self.is_partly_scheduled()
    }

    /// Whether every plan has the same effects, so that a call may be given to any.
    pub fn can_be_tuned(&self, machine: &Machine) -> bool {
        let is_silent = |(_, data): &(Func, FuncData)| {
            let mut nodes =
                data.definitions.iter().flat_map(Definition::exprs).flat_map(Expr::nodes);
            data.storage.traces.is_empty() && !nodes.any(|it| matches!(it.kind(), Kind::Report(_)))
        };
        self.is_automatic(machine)
            && self.funcs.iter().all(is_silent)
            && !self.images.iter().any(|it| it.0.traces_loads())
    }

    /// Fails unless there is a schedule to search for, by making one call over and over.
    pub fn ensure_repeatable(&self, machine: &Machine) -> Result<()> {
        let name = self.outputs[0].name();
        ensure!(self.is_automatic(machine), Schedule, "{name} already has a schedule");
        ensure!(
            self.can_be_tuned(machine),
            "{name} prints, traces or requires, so it is not tuned"
        );
        let is_in_place = self.outputs.iter().any(|it| !self.data(it).storage.undefined.is_empty());
        ensure!(
            !is_in_place,
            "{name} starts from `undef`, so its call cannot be repeated to tune it"
        );
        Ok(())
    }

    /// The program whose outputs are computed on the DSP.
    pub fn on_dsp(&self) -> Program {
        let mut program = self.clone();
        for output in &self.outputs {
            let definitions = &mut program.data_mut(output).definitions;
            definitions.iter_mut().for_each(|it| it.loops.is_remote = true);
        }
        program
    }

    /// Whether a definition, schedule or constraint has changed since this was made.
    pub fn is_stale(&self) -> bool {
        self.funcs.iter().any(|(func, data)| func.data().revision != data.revision)
            || self.revisions.iter().any(|(input, revision)| input.revision() != *revision)
    }

    /// For each dimension of an output, an extent from which on none of its splits needs a guard
    /// against a buffer narrower than one piece.
    pub fn comfortable_extents(&self, output: &Func) -> Vec<i32> {
        let data = self.data(output);
        let steps = &data.definitions[0].loops.steps;
        let factor_of = |dimension| {
            steps.iter().find_map(|step| match step {
                Step::Split { old, factor, .. } if *old == dimension => factor.as_integer(),
                _ => None,
            })
        };
        let is_open = self.is_unscheduled() || self.is_partly_scheduled();
        let default = if is_open { crate::auto::COMFORTABLE_EXTENT } else { 1 };
        let extent = |at| factor_of(at).map_or(if at < 2 { default } else { 1 }, |it| it as i32);
        (0..data.args.len()).map(extent).collect()
    }

    pub(crate) fn data(&self, func: &Func) -> &FuncData {
        &self.funcs[self.positions[&func.id()]].1
    }

    pub(crate) fn data_mut(&mut self, func: &Func) -> &mut FuncData {
        &mut self.funcs[self.positions[&func.id()]].1
    }

    /// An argument may be listed and not be used.
    pub(crate) fn uses(&self, input: &Input) -> bool {
        self.revisions.iter().any(|it| it.0 == *input)
    }

    pub(crate) fn image(&self, image: &ImageParam) -> Option<&(ImageParam, Wrappers, Constraints)> {
        self.images.iter().find(|known| known.0 == *image)
    }

    pub(crate) fn wrappers(&self, source: &Source) -> Option<&Wrappers> {
        match source {
            Source::Func(func) => Some(&self.data(func).wrappers),
            Source::Image(image) => self.image(image).map(|known| &known.1),
        }
    }

    pub(crate) fn wrappers_mut(&mut self, source: &Source) -> &mut Wrappers {
        match source {
            Source::Func(func) => &mut self.data_mut(func).wrappers,
            Source::Image(image) => {
                let known = self.images.iter_mut().find(|known| known.0 == *image);
                &mut known.expect("it is part of the program").1
            }
        }
    }

    /// Has each function read the others directly.
    pub(crate) fn drop_wrappers(&mut self) {
        self.funcs.iter_mut().for_each(|(_, data)| data.wrappers = Wrappers::default());
        self.images.iter_mut().for_each(|image| image.1 = Wrappers::default());
    }

    /// Forgets what was promised or required of the arguments.
    pub(crate) fn drop_promises(&mut self) {
        self.requirements.clear();
        self.funcs.iter_mut().for_each(|(_, data)| data.requirements.clear());
        self.funcs.iter_mut().for_each(|(_, data)| data.constraints.clear());
        self.images.iter_mut().for_each(|image| image.2.clear());
    }

    /// Applies [`Expr::rewrite`] to each expression of the definitions and the schedule.
    pub(crate) fn rewrite(&mut self, replace: impl Fn(&Expr) -> Option<Expr>) {
        let exprs = self.funcs.iter_mut().flat_map(|(_, data)| data.exprs_mut());
        exprs.for_each(|expr| *expr = expr.rewrite(&replace));
    }

    /// What was promised of each of [`Program::parameters`].
    pub(crate) fn promises(&self) -> Vec<Constraints> {
        let input = |input: &Input| match input {
            Input::Image(image) => self.image(image).map_or(Vec::new(), |it| it.2.clone()),
            Input::Scalar(_) => Vec::new(),
        };
        let output = |output| {
            let data = self.data(output);
            vec![data.constraints.clone(); data.types().len()]
        };
        self.inputs.iter().map(input).chain(self.outputs.iter().flat_map(output)).collect()
    }

    /// Those of the promises that are constants.
    pub(crate) fn constraints(&self) -> Vec<Constraints<i32>> {
        self.promises().iter().map(constant_promises).collect()
    }

    /// The promises about the buffer whose field this is.
    pub(crate) fn constraints_on(&mut self, field: &Expr) -> Option<&mut Constraints> {
        match field.kind() {
            Kind::Shape(image, ..) => {
                self.images.iter_mut().find(|it| it.0 == *image).map(|it| &mut it.2)
            }
            Kind::OutputShape(id, ..) => Some(&mut self.funcs[self.positions[id]].1.constraints),
            _ => None,
        }
    }

    /// The position among the parameters of the first buffer of the output with this id.
    pub(crate) fn output_position(&self, id: u32) -> Option<usize> {
        let earlier = &self.outputs[..self.outputs.iter().position(|output| output.id() == id)?];
        Some(
            self.inputs.len() + earlier.iter().map(|it| self.data(it).types().len()).sum::<usize>(),
        )
    }

    /// What a parameter or a buffer's field stands for in a call.
    pub(crate) fn given(&self, leaf: &Expr) -> Option<Given> {
        let position = |input: Input| self.inputs.iter().position(|it| *it == input);
        match *leaf.kind() {
            Kind::Param(ref param) => position(param.into()).map(Given::Scalar),
            Kind::Shape(ref image, at, field) => {
                Some(Given::Field(position(image.into())?, at, field))
            }
            Kind::OutputShape(id, _, at, field) => {
                Some(Given::Field(self.output_position(id)?, at, field))
            }
            _ => None,
        }
    }
}

impl FuncData {
    /// Every expression of the definitions and the schedule.
    pub(crate) fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let bounds = self.storage.bounds.iter_mut().flat_map(|(_, min, extent)| [min, extent]);
        let mut exprs: Vec<&mut Expr> = bounds.collect();
        exprs.extend(self.storage.extents.iter_mut().map(|(_, most)| most));
        for Definition { site, values, domain, loops } in &mut self.definitions {
            exprs.extend(site.iter_mut().chain(values).chain(&mut domain.conditions));
            exprs.extend(domain.axes.iter_mut().flat_map(|axis| [&mut axis.min, &mut axis.extent]));
            let mut pending = vec![loops];
            while let Some(loops) = pending.pop() {
                exprs.extend(loops.prefetches.iter_mut().map(|prefetch| &mut prefetch.offset));
                exprs.extend(loops.steps.iter_mut().filter_map(|step| match step {
                    Step::Split { factor, .. } => Some(factor),
                    Step::Fuse { .. } => None,
                }));
                for (condition, loops) in &mut loops.specializations {
                    exprs.push(condition);
                    pending.push(loops);
                }
            }
        }
        exprs
    }
}
