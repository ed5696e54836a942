//! Calling pipelines in this process.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use manylane_pipeline::{
    ArgumentFacts, Condition, Constant, Dim, DimFacts, Element, Error, ErrorKind, Facts, Func,
    Given, ImageParam, Input, Machine, Parameter, Program, Queried, Result, SOME_OUTPUTS_EMPTY,
    Syntax, Type, Version, bail, ensure,
};
use manylane_runtime::device::cpu::thread_count;
use manylane_runtime::specialize::Variants;
use manylane_runtime::sync::lock;
use manylane_target::Features;

use super::external::Externs;
use super::gpu::Accelerator;
use super::tuning::Search;
use super::variant::{CallFacts, Recipe};
use super::{Buffer, Profile, Target, View, compiling, of_kind};

/// The last of a pipeline's variants assumes nothing.
const MAX_VARIANTS: usize = 16;
/// Code for any size is scheduled for the sizes of the call that needs it, if a buffer is this large.
const TYPICAL_BYTES: usize = 512 << 10;

/// A GPU's loads are only wide where the strides are known, so there more shapes have code of their
/// own.
const EXACT_ON_GPU: usize = 8;

/// An argument of a call.
#[derive(Debug)]
pub enum Argument<'a> {
    /// A type, and a value's bits.
    Scalar(Type, u64),
    Buffer(View<'a>),
}

impl<'a> Argument<'a> {
    pub(super) fn view(&self) -> Option<&View<'a>> {
        if let Argument::Buffer(view) = self { Some(view) } else { None }
    }
}

impl<T: Element> From<T> for Argument<'_> {
    fn from(value: T) -> Self {
        Argument::Scalar(T::TYPE, value.raw())
    }
}

impl<'a> From<View<'a>> for Argument<'a> {
    fn from(view: View<'a>) -> Self {
        Argument::Buffer(view)
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Argument<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view().into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Argument<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.view_mut().into()
    }
}

/// Some functions as they were when this was made, with their compiled code.
///
/// The first call compiles for exactly its buffers' shapes. A call with other shapes compiles once
/// more, for buffers of any size that are laid out like its own. Any thread may call at any time.
pub struct Pipeline {
    pub(super) program: Program,
    parameters: Vec<Parameter>,
    /// How many of the inputs a call gives.
    pub(super) given: usize,
    pub(super) machine: Machine,
    accelerator: Option<Accelerator>,
    pub(super) externs: Externs,
    /// If there are any, one of these serves each call.
    versions: Vec<(Condition, Result<Pipeline>)>,
    variants: Variants<CallFacts, Arc<Search>>,
    /// The variant that was last made or tuned.
    latest: Mutex<Option<Arc<Search>>>,
    /// Serves the calls that are too large for what the variants assume.
    without_assumptions: OnceLock<Box<Pipeline>>,
    /// Scheduled for calls that failed under the automatic schedule of another size.
    refitted: Variants<CallFacts, Arc<Search>>,
}

impl Pipeline {
    /// A pipeline whose calls take every input, in the order of [`Program::inputs`].
    pub fn new(outputs: &[Func]) -> Result<Pipeline> {
        Pipeline::with_inputs(outputs, Program::new(outputs)?.inputs())
    }

    /// A pipeline whose calls take these inputs, in this order. Any other must be an image that
    /// has been set.
    pub fn with_inputs(outputs: &[Func], inputs: &[Input]) -> Result<Pipeline> {
        Pipeline::for_target(outputs, inputs, host_target()?)
    }

    /// Like [`Pipeline::with_inputs`]. It checks the schedule, and compiles nothing yet.
    pub fn for_target(outputs: &[Func], inputs: &[Input], target: Target) -> Result<Pipeline> {
        let accelerator = Accelerator::for_target(&target)?;
        Pipeline::build(outputs, inputs, this_machine(target, accelerator.as_ref()), accelerator)
    }

    /// Like [`Pipeline::with_inputs`], with block loops on this device.
    pub fn on_device(outputs: &[Func], inputs: &[Input], device: &Accelerator) -> Result<Pipeline> {
        let machine = this_machine(host_target()?, Some(device));
        Pipeline::build(outputs, inputs, machine, Some(device.clone()))
    }

    pub(super) fn build(
        outputs: &[Func],
        inputs: &[Input],
        machine: Machine,
        accelerator: Option<Accelerator>,
    ) -> Result<Pipeline> {
        let program = Program::new(outputs)?;
        let is_set = |used: &&Input| {
            !inputs.contains(used)
                && matches!(used, Input::Image(image) if image.binding().is_some())
        };
        let given: Vec<&Input> = inputs.iter().filter(|it| !it.is_extern()).collect();
        let used = || program.inputs().iter();
        let rest = used().filter(is_set).chain(used().filter(|it| it.is_extern()));
        let all: Vec<Input> = given.iter().copied().chain(rest).cloned().collect();
        Pipeline::placed(program.with_inputs(&all)?, given.len(), machine, accelerator)
    }

    /// A pipeline whose calls take the first `given` inputs of a program.
    pub fn from_program(program: Program, given: usize, target: Target) -> Result<Pipeline> {
        ensure!(given <= program.inputs().len(), "the program has fewer than {given} inputs");
        let accelerator = Accelerator::for_target(&target)?;
        Pipeline::placed(program, given, this_machine(target, accelerator.as_ref()), accelerator)
    }

    /// Another pipeline for the same machine.
    pub(super) fn with_program(&self, program: Program, given: usize) -> Result<Pipeline> {
        Pipeline::with_externs(program, given, self.machine.clone(), self.accelerator.clone())
    }

    pub fn target(&self) -> &Target {
        &self.machine.target
    }

    fn placed(
        program: Program,
        given: usize,
        machine: Machine,
        accelerator: Option<Accelerator>,
    ) -> Result<Pipeline> {
        if program.has_hexagon_stages() && machine.target.runs_on_host() {
            super::share_with_dsp();
        }
        Pipeline::with_externs(program, given, machine, accelerator)
    }

    pub(super) fn with_externs(
        program: Program,
        given: usize,
        machine: Machine,
        accelerator: Option<Accelerator>,
    ) -> Result<Pipeline> {
        let externs = Externs::new(program.inputs(), &machine, accelerator.as_ref())?;
        Ok(Pipeline { externs, ..Pipeline::of_program(program, given, machine, accelerator)? })
    }

    /// The same pipeline, for a target with the feature `profile`. See [`Profile::of`].
    pub fn profiled(&self) -> Result<Pipeline> {
        let mut machine = self.machine.clone();
        machine.target.features |= Features::PROFILE;
        Pipeline::with_externs(self.program.clone(), self.given, machine, self.accelerator.clone())
    }

    /// Compiles with timers, makes one [`call`](Pipeline::call), and tells where its time went.
    pub fn profile<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<Profile> {
        Profile::of(|| self.profiled()?.call(arguments))
    }

    fn of_program(
        program: Program,
        given: usize,
        machine: Machine,
        accelerator: Option<Accelerator>,
    ) -> Result<Pipeline> {
        let mut versions = Vec::new();
        for Version { condition, program } in program.versions()? {
            let pipeline = match program {
                Ok(it) => {
                    Ok(Pipeline::of_program(it, given, machine.clone(), accelerator.clone())?)
                }
                Err(refusal) => Err(refusal),
            };
            versions.push((condition, pipeline));
        }
        if versions.is_empty() && !program.is_unscheduled() {
            compiling(|| program.check(&machine))?;
        }
        Ok(Pipeline { versions, ..Pipeline::uncompiled(program, given, machine, accelerator) })
    }

    fn uncompiled(
        program: Program,
        given: usize,
        machine: Machine,
        accelerator: Option<Accelerator>,
    ) -> Pipeline {
        Pipeline {
            parameters: program.parameters(),
            program,
            given,
            machine,
            accelerator,
            versions: Vec::new(),
            variants: Variants::default(),
            latest: Mutex::default(),
            without_assumptions: OnceLock::new(),
            refitted: Variants::default(),
            externs: Externs::default(),
        }
    }

    fn without_assumptions(&self) -> &Pipeline {
        if self.without_assumptions.get().is_none() {
            let program = self.program.without_assumptions();
            let pipeline = Pipeline::uncompiled(
                program,
                self.given,
                self.machine.clone(),
                self.accelerator.clone(),
            );
            let _ = self.without_assumptions.set(Box::new(pipeline));
        }
        self.without_assumptions.get().expect("it was just set")
    }

    /// The specialization that serves these arguments, which suit the parameters.
    fn version(&self, arguments: &[Argument]) -> Result<Option<&Pipeline>> {
        let bits_of = |given| match given {
            Given::Scalar(at) | Given::Field(at, ..) => match (&arguments[at], given) {
                (&Argument::Scalar(_, bits), _) => bits,
                (Argument::Buffer(view), Given::Field(_, at, field)) => {
                    view.dims()[at].get(field).cast_unsigned().into()
                }
                (Argument::Buffer(_), _) => unreachable!("the arguments were checked"),
            },
        };
        let found = self.versions.iter().find(|it| it.0.holds(&self.program, bits_of));
        found.map(|it| it.1.as_ref().map_err(Error::clone)).transpose()
    }

    /// The OpenCL C of the stages that run on a GPU, for large dense buffers.
    pub fn gpu_source(&self) -> Result<String> {
        compiling(|| {
            Ok(self
                .program
                .lower("host", &self.program.usual_facts(), &self.machine)?
                .kernels
                .source())
        })
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// What a call takes.
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters[..self.given].iter().chain(&self.parameters[self.program.inputs().len()..])
    }

    /// Every function, as the code from [`Pipeline::automatic_schedule`] numbers them.
    pub fn funcs(&self) -> Vec<Func> {
        self.program.funcs()
    }

    /// Every image, as that code numbers them.
    pub fn images(&self) -> Vec<ImageParam> {
        self.program.images()
    }

    /// The loops, as Halide's `print_loop_nest` shows them.
    pub fn loop_nest(&self) -> Result<String> {
        compiling(|| self.program.loop_nest(&self.machine))
    }

    /// The statements that code for large dense buffers is made from.
    pub fn lowered_text(&self) -> Result<String> {
        compiling(|| self.program.lowered_text(&self.machine))
    }

    /// A line for each definition that is scalar in code for large dense buffers, which says why.
    pub fn remarks(&self) -> Result<Vec<String>> {
        let summaries =
            compiling(|| self.program.summaries(&self.program.usual_facts(), &self.machine))?;
        Ok(super::profile::remarks(summaries.iter()))
    }

    /// A bounds query: gives each open argument the least shape with which a call succeeds. There
    /// is an argument for each of the program's [`parameters`](Program::parameters).
    pub fn query(&self, arguments: &mut [Queried]) -> Result<()> {
        ensure!(
            self.externs.is_empty(),
            "a pipeline with an extern function answers no bounds query"
        );
        let count = self.parameters.len();
        ensure!(arguments.len() == count, "the pipeline has {count} parameters");
        for (argument, Parameter { name, dimensions, .. }) in arguments.iter().zip(&self.parameters)
        {
            let found = match argument {
                Queried::Scalar(_) => None,
                Queried::Fixed(dims) | Queried::Open(dims) => Some(dims.len()),
            };
            ensure!(found == *dimensions, "{name} has {} dimensions", dimensions.unwrap_or(0));
        }
        compiling(|| self.program.query(arguments, &self.machine))
    }

    /// The schedule that Manylane has chosen, as code to keep or to start from. It is that of the
    /// code that was last compiled or tuned, or before any call the one for large dense buffers.
    pub fn automatic_schedule(&self, syntax: Syntax) -> Result<String> {
        let (program, facts) = match self.search() {
            Some(it) => (it.recipe().program.with_plan(it.plan()), it.recipe().facts.clone()),
            None => (self.program.clone(), self.program.usual_facts()),
        };
        compiling(|| program.automatic_schedule(&facts, &self.machine, syntax))
    }

    pub(super) fn search(&self) -> Option<Arc<Search>> {
        lock(&self.latest).clone()
    }

    /// Makes a [`call`](Pipeline::call) over and over, to find the fastest automatic schedule that it
    /// can in this time. Later calls like this one use it, in this process and in others.
    pub fn tune<'a>(
        &self,
        budget: Duration,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<()> {
        self.call_partly(self.given, arguments, Some(budget))
    }

    /// Like [`Pipeline::tune`], for [`Pipeline::realize_into`].
    pub fn tune_into<'a>(
        &self,
        budget: Duration,
        outputs: impl IntoIterator<Item = View<'a>>,
    ) -> Result<()> {
        self.call_partly(0, outputs.into_iter().map(Argument::Buffer), Some(budget))
    }

    /// Compiles now, for buffers of any size that is not tiny whose first stride is 1.
    pub fn compile(&self) -> Result<()> {
        if self.versions.is_empty() && self.variants.count() == 0 {
            let facts = CallFacts(self.program.usual_facts());
            let variant = self.make_variant(&facts)?;
            self.variants.add(facts, variant);
        }
        self.versions.iter().flat_map(|it| &it.1).try_for_each(Pipeline::compile)
    }

    fn make_variant(&self, CallFacts(facts): &CallFacts) -> Result<Arc<Search>> {
        let target = &self.machine.target;
        ensure!(
            target.runs_on_host(),
            "code for `{target}` cannot run on this machine, which is `{}`",
            Target::host()
        );
        let search = Search::new(Recipe {
            program: self.program.clone(),
            facts: facts.clone(),
            machine: self.machine.clone(),
            accelerator: self.accelerator.clone(),
            dsp: None,
        })?;
        *lock(&self.latest) = Some(search.clone());
        Ok(search)
    }

    fn variant(&self, arguments: &[Argument]) -> Result<&Arc<Search>> {
        let facts = || {
            CallFacts(match self.variants.count() {
                0 => exact_facts(arguments, false),
                1..EXACT_ON_GPU if self.accelerator.is_some() => exact_facts(arguments, false),
                count if count + 1 < MAX_VARIANTS => self.general_facts(arguments),
                _ => Facts::default(),
            })
        };
        let variant = self.variants.get_or_make(arguments, facts, |facts| self.make_variant(facts));
        variant.map_err(|error| self.explained(arguments, error))
    }

    fn general_facts(&self, arguments: &[Argument]) -> Facts {
        // A schedule for a small or a thin image would serve later, larger ones badly.
        let views = || arguments.iter().filter_map(Argument::view);
        let is_typical = views().any(|view| view.size_in_bytes() >= TYPICAL_BYTES)
            && views().all(|view| {
                view.dims().iter().filter(|dim| dim.extent > 16).count() >= view.dims().len().min(2)
            });
        let facts = |(argument, comfortable): (&Argument, Vec<i32>)| {
            let Argument::Buffer(view) = argument else { return ArgumentFacts::Unknown };
            let dim = |(at, (&dim, least)): (usize, (&Dim, i32))| DimFacts {
                likely_extent: is_typical.then_some(dim.extent),
                ..DimFacts::like(view.dims(), at, least)
            };
            ArgumentFacts::Buffer(
                view.dims().iter().zip(comfortable).enumerate().map(dim).collect(),
            )
        };
        Facts(arguments.iter().zip(self.program.comfortable()).map(facts).collect())
    }

    /// Lowering with every argument known makes the same checks, and can give the numbers.
    fn explained(&self, arguments: &[Argument], error: Error) -> Error {
        compiling(|| self.program.check_call(&exact_facts(arguments, true), &self.machine))
            .err()
            .unwrap_or(error)
    }

    /// Runs the pipeline. The arguments are its inputs, and then a buffer for each value of each
    /// output. An output may share memory with an input, which is then copied first.
    ///
    /// What a GPU computes into a [`Buffer`] stays there, and the call does not wait for it.
    pub fn call<'a>(&self, arguments: impl IntoIterator<Item = Argument<'a>>) -> Result<()> {
        self.call_partly(self.given, arguments, None)
    }

    pub(super) fn run(&self, mut arguments: Vec<Argument>, tuning: Option<Duration>) -> Result<()> {
        if tuning.is_some() {
            self.program.ensure_repeatable(&self.machine)?;
        }
        self.parameters
            .iter()
            .zip(&arguments)
            .try_for_each(|(parameter, argument)| check(parameter, argument))?;
        if let Some(version) = self.version(&arguments)? {
            return version.run(arguments, tuning);
        }
        let (inputs, outputs) = arguments.split_at_mut(self.program.inputs().len());
        let outputs = || outputs.iter().filter_map(Argument::view);
        if outputs().any(View::is_empty) {
            ensure!(outputs().all(View::is_empty), "{SOME_OUTPUTS_EMPTY}");
            return Ok(());
        }
        for (at, output) in outputs().enumerate() {
            let overlaps = outputs().take(at).any(|earlier| earlier.surely_overlaps(output));
            let name = &self.parameters[inputs.len() + at].name;
            ensure!(!overlaps, "the buffer for the output {name} overlaps that of another");
        }
        let mut copies = Vec::new();
        for input in inputs {
            let Argument::Buffer(view) = input else { continue };
            let read = view.addresses();
            if outputs()
                .map(View::addresses)
                .any(|written| read.start.max(written.start) < read.end.min(written.end))
            {
                // SAFETY: the copy is kept until the call is over.
                copies.push(unsafe { view.detach() }?);
            }
        }
        // SAFETY: the variant admits the arguments, and the rest was checked above.
        let run = |search: &Arc<Search>| unsafe {
            search.run(&arguments)?;
            let Some(budget) = tuning else { return Ok(()) };
            *lock(&self.latest) = Some(search.clone());
            search.tune(budget, &arguments)?;
            // The last candidate may have failed.
            search.run(&arguments)
        };
        let mut outcome = run(self.variant(&arguments)?);
        let may_be_schedule = |error: &Error| match error.kind() {
            ErrorKind::Limit => self.program.is_automatic(&self.machine),
            ErrorKind::Bounds => self.program.is_partly_scheduled(),
            _ => false,
        };
        if outcome.as_ref().is_err_and(may_be_schedule) {
            let facts = || CallFacts(exact_facts(&arguments, true));
            outcome = self
                .refitted
                .get_or_make(&arguments[..], facts, |it| self.make_variant(it))
                .and_then(run);
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::Assumption => {
                self.without_assumptions().run(arguments, tuning)
            }
            outcome => outcome.map_err(|error| self.explained(&arguments, error)),
        }
    }

    /// Fills the outputs, using the values that the parameters and images have been given.
    pub fn realize_into<'a>(&self, outputs: impl IntoIterator<Item = View<'a>>) -> Result<()> {
        self.call_partly(0, outputs.into_iter().map(Argument::Buffer), None)
    }

    /// Takes only the first `given` inputs from the arguments. The others
    /// have the values that they have been given.
    fn call_partly<'a>(
        &self,
        given: usize,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        tuning: Option<Duration>,
    ) -> Result<()> {
        let held = |input: &Input| match input {
            Input::Image(image) => Binding::of(image).map(Some),
            Input::Scalar(_) => Ok(None),
        };
        let inputs = self.program.inputs();
        let hidden = inputs.iter().filter(|it| it.is_extern()).count();
        let rest = inputs.get(given..inputs.len() - hidden).unwrap_or_default();
        let bindings: Vec<Option<Arc<Binding>>> = rest.iter().map(held).collect::<Result<_>>()?;
        let mut arguments = arguments.into_iter();
        let mut all = Vec::new();
        arguments.by_ref().take(given).for_each(|argument| all.push(argument));
        for (input, binding) in rest.iter().zip(&bindings) {
            all.extend(binding.as_ref().map(|it| it.view().into()));
            if let Input::Scalar(param) = input {
                all.push(Argument::Scalar(
                    param.ty(),
                    param.bits().ok_or_else(|| unset(param.name()))?,
                ));
            }
        }
        arguments.for_each(|argument| all.push(argument));
        let outputs = self.parameters.len() - self.program.inputs().len();
        ensure!(
            all.len() + hidden == self.parameters.len(),
            "the pipeline takes {given} inputs and then {outputs} outputs"
        );
        if hidden == 0 { self.run(all, tuning) } else { self.run_with_externs(all, tuning) }
    }
}

pub(super) fn host_target() -> Result<Target> {
    Target::from_environment().map_err(|error| of_kind(ErrorKind::Usage, error))
}

fn exact_facts(arguments: &[Argument], with_scalars: bool) -> Facts {
    let facts = |argument: &Argument| match argument {
        Argument::Buffer(view) => {
            ArgumentFacts::Buffer(view.dims().iter().map(|&dim| DimFacts::exactly(dim)).collect())
        }
        &Argument::Scalar(_, bits) if with_scalars => ArgumentFacts::Scalar(bits),
        Argument::Scalar(..) => ArgumentFacts::Unknown,
    };
    Facts(arguments.iter().map(facts).collect())
}

pub(super) fn check(
    Parameter { name, ty, dimensions, is_output }: &Parameter,
    argument: &Argument,
) -> Result<()> {
    let given = match (argument, *dimensions) {
        (Argument::Scalar(given, _), None) => *given,
        (Argument::Buffer(view), Some(dimensions)) => {
            let found = view.dims().len();
            ensure!(
                found == dimensions,
                "{name} has {dimensions} dimensions, but its buffer has {found}"
            );
            ensure!(
                !is_output || view.is_writable(),
                "the buffer for the output {name} is read-only"
            );
            let repeats =
                !view.is_empty() && view.dims().iter().any(|dim| dim.stride == 0 && dim.extent > 1);
            ensure!(!(*is_output && repeats), "the buffer for the output {name} has a stride of 0");
            ensure!(
                !is_output || view.size_in_bytes() <= view.addresses().len(),
                "the buffer for the output {name} has elements that overlap"
            );
            view.ty()
        }
        (_, None) => bail!("{name} is a scalar, but is given a buffer"),
        (_, Some(_)) => bail!("{name} is a buffer, but is given a scalar"),
    };
    ensure!(given == *ty, "{name} is {ty}, but is given {given}");
    Ok(())
}

/// Memory that an image can be given to keep.
pub trait Memory: Send + Sync + 'static {
    fn view(&self) -> View<'_>;
}

impl<T: Element> Memory for Buffer<T> {
    fn view(&self) -> View<'_> {
        Buffer::view(self)
    }
}

impl<M: Memory> Memory for Arc<M> {
    fn view(&self) -> View<'_> {
        M::view(self)
    }
}

fn unset(name: &str) -> Error {
    Error::new(format!("{name} has not been set"))
}

pub(super) struct Binding(Box<dyn Memory>);

impl Binding {
    pub fn of(image: &ImageParam) -> Result<Arc<Binding>> {
        image.binding().and_then(|it| it.downcast().ok()).ok_or_else(|| unset(image.name()))
    }

    pub fn view(&self) -> View<'_> {
        self.0.view()
    }

    /// A copy of what an image has been set to.
    pub fn constant(image: &ImageParam) -> Result<Constant> {
        let binding = Binding::of(image)?;
        let view = binding.view();
        ensure!(
            (view.ty(), view.dims().len()) == (image.ty(), image.dimensions()),
            "{} is set to a buffer of another kind",
            image.name()
        );
        let (bytes, origin) = view.to_bytes()?;
        Ok(Constant { dims: view.dims().to_vec(), bytes, origin })
    }
}

/// Gives an image the elements that `realize` reads.
pub trait Bind {
    fn set(&self, memory: impl Memory);

    /// The dimensions of what it has been given, if anything.
    fn dims(&self) -> Option<Vec<Dim>>;
}

impl Bind for ImageParam {
    fn set(&self, memory: impl Memory) {
        self.bind(Some(Arc::new(Binding(Box::new(memory)))));
    }

    fn dims(&self) -> Option<Vec<Dim>> {
        Some(Binding::of(self).ok()?.view().dims().to_vec())
    }
}

/// Computes a single output of a single value, from 0 in each dimension.
pub trait Realize {
    fn realize<T: Element>(&self, extents: &[usize]) -> Result<Buffer<T>>;
}

impl Realize for Pipeline {
    fn realize<T: Element>(&self, extents: &[usize]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::new(extents)?;
        self.realize_into([buffer.view_mut()])?;
        Ok(buffer)
    }
}

/// Each call makes a new [`Pipeline`]. Keep one to run it again without lowering it again.
impl Realize for Func {
    fn realize<T: Element>(&self, extents: &[usize]) -> Result<Buffer<T>> {
        Pipeline::new(std::slice::from_ref(self))?.realize(extents)
    }
}

fn this_machine(target: Target, accelerator: Option<&Accelerator>) -> Machine {
    Machine { gpu: accelerator.map(Accelerator::describe), ..Machine::new(target, thread_count()) }
}
