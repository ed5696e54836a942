//! Schedules: what each directive records, and which directives are legal.

use manylane_ir::BinaryOp;

use super::func::{Definition, FuncData};
use super::input::Estimates;
use super::rfactor;
use crate::{Error, ErrorKind, Expr, Func, ImageParam, Result, Type, Var, bail, ensure};

/// What a split does when its factor does not divide the extent. No strategy computes a point
/// that is not needed, so none makes a pipeline read more of its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum TailStrategy {
    /// `ShiftInwards` where it is legal and a loop gains from a constant extent, and otherwise
    /// `GuardWithIf`.
    #[default]
    Auto,
    /// The last piece is short.
    GuardWithIf,
    /// As `GuardWithIf`.
    RoundUp,
    /// The last piece overlaps the one before. Only for pure definitions.
    ShiftInwards,
}

/// How a loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum LoopKind {
    Serial,
    Parallel,
    #[strum(serialize = "vectorize")]
    Vectorized,
    #[strum(serialize = "unroll")]
    Unrolled,
    GpuBlocks,
    GpuThreads,
}

impl LoopKind {
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, LoopKind::GpuBlocks | LoopKind::GpuThreads)
    }

    /// Whether the iterations run one after another.
    pub(crate) fn is_in_order(self) -> bool {
        matches!(self, LoopKind::Serial | LoopKind::Unrolled)
    }
}

/// Where a function is computed or stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LoopLevel {
    /// At each use. A function with updates is computed in its consumer's innermost loop.
    #[default]
    Inline,
    Root,
    /// In a loop of another function. See [`LoopLevel::at`].
    At(LoopOf),
}

/// A loop of a function. It does not keep the function alive, since consumers own producers.
#[derive(Clone, Debug, PartialEq)]
pub struct LoopOf {
    pub(crate) func: u32,
    pub(crate) name: String,
    pub(crate) var: Var,
}

impl LoopLevel {
    pub fn at(func: &Func, var: impl Into<Var>) -> LoopLevel {
        LoopLevel::At(LoopOf { func: func.id(), name: func.name().into(), var: var.into() })
    }
}

/// A function or an image.
#[derive(Clone, PartialEq)]
pub enum Source {
    Func(Func),
    Image(ImageParam),
}

impl Source {
    pub fn name(&self) -> &str {
        match self {
            Source::Func(func) => func.name(),
            Source::Image(image) => image.name(),
        }
    }
}

impl From<&Func> for Source {
    fn from(func: &Func) -> Source {
        Source::Func(func.clone())
    }
}

impl From<&ImageParam> for Source {
    fn from(image: &ImageParam) -> Source {
        Source::Image(image.clone())
    }
}

/// One step of a schedule. The methods of [`Schedule`](crate::Schedule) describe them.
#[derive(Clone)]
pub enum Directive {
    Split { old: Var, outer: Var, inner: Var, factor: Expr, tail: TailStrategy },
    Fuse { inner: Var, outer: Var, fused: Var },
    Rename { old: Var, new: Var },
    Reorder(Vec<Var>),
    Run(Var, LoopKind),
    Prefetch(Prefetch),
    Hexagon,
    Atomic,
    ComputeAt(LoopLevel),
    StoreAt(LoopLevel),
    Bound { var: Var, min: Expr, extent: Expr },
    ReorderStorage(Vec<Var>),
    FoldStorage(Var, i32),
    AlignStorage(Var, i32),
    BoundExtent(Var, Expr),
    ComputeWith(Fusion),
    Async,
    Memoize,
    Trace(Trace),
}

/// What a traced function prints a line for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Trace {
    Loads,
    Stores,
    /// Each region that is computed.
    Realizations,
}

/// Which iterations of two fused loops run together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum LoopAlignStrategy {
    /// As `NoAlign`.
    #[default]
    Auto,
    /// Those at the same coordinate.
    NoAlign,
    AlignStart,
    AlignEnd,
}

/// The loops of another definition, from the outermost down to one, that a definition shares.
#[derive(Clone)]
pub struct Fusion {
    pub(crate) with: LoopOf,
    /// Which definition of that function.
    pub(crate) stage: usize,
    /// For the loops that it names. The others are not aligned.
    pub(crate) alignments: Vec<(Var, LoopAlignStrategy)>,
}

/// In each iteration of `at`, fetch what `source` will supply `offset` iterations of `from` later.
#[derive(Clone)]
pub struct Prefetch {
    pub source: Source,
    pub at: Var,
    pub from: Var,
    pub offset: Expr,
}

/// The part of a schedule that concerns a whole function.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub compute: LoopLevel,
    /// Where it is computed, unless given.
    pub store: Option<LoopLevel>,
    /// The dimensions, from the one whose elements are adjacent outwards.
    pub order: Vec<usize>,
    /// A dimension, with its min and extent.
    pub bounds: Vec<(usize, Expr, Expr)>,
    pub fold: Option<(usize, i32)>,
    /// A dimension, and what its length in memory is a multiple of.
    pub alignments: Vec<(usize, i32)>,
    /// A dimension, and the most of it that is ever computed at once.
    pub extents: Vec<(usize, Expr)>,
    /// The values that the pure definition leaves as they are.
    pub undefined: Vec<usize>,
    pub is_async: bool,
    pub is_memoized: bool,
    pub traces: Vec<Trace>,
    pub estimates: Estimates,
}

/// A variable that stands for one or two others. Variables are numbered, since names are reused.
#[derive(Clone)]
pub(crate) enum Step {
    Split { old: usize, outer: usize, inner: usize, factor: Expr, tail: TailStrategy },
    Fuse { inner: usize, outer: usize, fused: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct ScheduledLoop {
    pub var: Var,
    pub number: usize,
    pub kind: LoopKind,
    /// Whether its iterations may touch the same element, so that their order matters.
    pub ordered: bool,
}

/// The loops of one definition.
#[derive(Clone, Default)]
pub(crate) struct Loops {
    /// The variables of the definition, which have the first numbers.
    pub roots: Vec<Var>,
    pub steps: Vec<Step>,
    /// Innermost first. The last is [`Var::OUTERMOST`].
    pub nest: Vec<ScheduledLoop>,
    pub numbers: usize,
    pub prefetches: Vec<Prefetch>,
    /// Whether they run on the DSP.
    pub is_remote: bool,
    /// Other loops, of which the first whose condition holds takes the place of these.
    pub specializations: Vec<(Expr, Loops)>,
    /// Why a call fails if none of them applies.
    pub refusal: Option<String>,
    /// If the update may be atomic, the operation that combines each value with the old one.
    pub combiners: Option<Vec<BinaryOp>>,
    pub fusion: Option<Fusion>,
    /// A directive has changed them, or has said that they are meant as they are.
    pub is_shaped: bool,
}

impl Loops {
    /// The default: reduction variables innermost, then pure ones in order.
    pub fn of(args: &[Var], definition: &Definition) -> Loops {
        let reductions = definition.domain.axes.iter().map(|axis| axis.var);
        let is_pure = |(var, at): (&Var, &Expr)| (at.as_var() == Some(*var)).then_some(*var);
        let pure = args.iter().zip(&definition.site).filter_map(is_pure);
        let roots: Vec<Var> = reductions.chain(pure).chain([Var::OUTERMOST]).collect();
        let nest = roots.iter().enumerate().map(|(number, &var)| {
            let ordered =
                number < definition.domain.axes.len() && !definition.is_independent_in(var);
            ScheduledLoop { var, number, kind: LoopKind::Serial, ordered }
        });
        Loops { nest: nest.collect(), numbers: roots.len(), roots, ..Loops::default() }
    }

    pub fn is_specialized(&self) -> bool {
        !self.specializations.is_empty() || self.refusal.is_some()
    }

    /// The specialization with these numbers at each depth.
    pub fn within(&mut self, path: &[usize]) -> &mut Loops {
        path.iter().fold(self, |loops, &at| &mut loops.specializations[at].1)
    }

    /// The combiners, if several threads or lanes may update one element.
    pub fn shared_combiners(&self) -> Option<&[BinaryOp]> {
        let is_shared = self.nest.iter().any(|it| it.ordered && !it.kind.is_in_order());
        self.combiners.as_deref().filter(|_| is_shared)
    }

    /// Whether several threads may update one element.
    pub fn is_atomic(&self) -> bool {
        let is_shared =
            |it: &ScheduledLoop| !it.kind.is_in_order() && it.kind != LoopKind::Vectorized;
        self.combiners.is_some() && self.nest.iter().any(|it| it.ordered && is_shared(it))
    }

    /// Where a reduction and a pure dimension are both vectorized, only one can have the lanes. Those
    /// of the pure dimension never update one element, so the reduction is unrolled.
    pub fn with_independent_lanes(mut self) -> Loops {
        let is_vector = |it: &ScheduledLoop| it.kind == LoopKind::Vectorized;
        if self.nest.iter().any(|it| is_vector(it) && !it.ordered) {
            let reductions = self.nest.iter_mut().filter(|it| is_vector(it) && it.ordered);
            reductions.for_each(|it| it.kind = LoopKind::Unrolled);
        }
        self
    }

    pub fn is_on_gpu(&self) -> bool {
        self.nest.iter().any(|it| it.kind.is_gpu())
    }

    pub fn position(&self, var: Var) -> Option<usize> {
        self.nest.iter().position(|it| it.var == var)
    }

    fn find(&self, var: Var) -> Result<usize> {
        let own = &self.nest[..self.nest.len() - 1];
        own.iter().position(|it| it.var == var).ok_or_else(|| {
            let names: Vec<String> = own.iter().map(|it| it.var.to_string()).collect();
            Error::new(format!("there is no loop over {var}; the loops are [{}]", names.join(", ")))
        })
    }

    fn ensure_unused(&self, var: Var, replaced: &[Var]) -> Result<()> {
        let free = replaced.contains(&var) || self.position(var).is_none();
        ensure!(free, "there is already a loop over {var}");
        Ok(())
    }

    fn derive(&mut self, var: Var, from: ScheduledLoop) -> ScheduledLoop {
        self.numbers += 1;
        ScheduledLoop { var, number: self.numbers - 1, ..from }
    }

    /// The numbers of the loops whose order matters, innermost first.
    fn order(&self) -> Vec<usize> {
        self.nest.iter().filter(|it| it.ordered).map(|it| it.number).collect()
    }

    fn split(
        &mut self,
        [old, outer, inner]: [Var; 3],
        factor: Expr,
        tail: TailStrategy,
    ) -> Result<()> {
        let at = self.find(old)?;
        ensure!(outer != inner, "both parts of the split of {old} are named {outer}");
        self.ensure_unused(outer, &[old])?;
        self.ensure_unused(inner, &[old])?;
        let factor = factor.uniform_index("the factor of a split")?;
        ensure!(
            factor.as_integer().is_none_or(|it| it > 0),
            "the factor of a split must be positive"
        );
        let old = self.nest[at];
        let inner = self.derive(inner, old);
        let outer = self.derive(outer, old);
        self.nest.splice(at..=at, [inner, outer]);
        let old = old.number;
        let outer = outer.number;
        let inner = inner.number;
        self.steps.push(Step::Split { old, outer, inner, factor, tail });
        Ok(())
    }

    /// Returns whether the ordered iterations still run in the same order.
    fn fuse(&mut self, inner: Var, outer: Var, fused: Var) -> Result<bool> {
        let inner_at = self.find(inner)?;
        let outer_at = self.find(outer)?;
        ensure!(inner != outer, "{inner} cannot be fused with itself");
        self.ensure_unused(fused, &[inner, outer])?;
        let before = self.order();
        let inner = self.nest[inner_at];
        let outer = self.nest[outer_at];
        let ordered = inner.ordered || outer.ordered;
        let kind = if ordered { LoopKind::Serial } else { inner.kind };
        let fused = self.derive(fused, ScheduledLoop { ordered, kind, ..inner });
        self.nest[inner_at] = fused;
        self.nest.remove(outer_at);
        self.steps.push(Step::Fuse {
            inner: inner.number,
            outer: outer.number,
            fused: fused.number,
        });
        let parts = [inner, outer].into_iter().filter(|it| it.ordered).map(|it| it.number);
        let expand =
            |number| if number == fused.number { parts.clone().collect() } else { vec![number] };
        Ok(self.order().into_iter().flat_map(expand).eq(before))
    }

    /// Returns whether the ordered iterations still run in the same order.
    fn reorder(&mut self, vars: &[Var]) -> Result<bool> {
        let before = self.order();
        let old = self.nest.clone();
        let vars = vars.strip_suffix(&[Var::OUTERMOST]).unwrap_or(vars);
        let from: Vec<usize> = vars.iter().map(|&var| self.find(var)).collect::<Result<_>>()?;
        permute(&mut self.nest, &old, &from)?;
        Ok(self.order() == before)
    }
}

/// Puts the items at the positions `from`, in that order, into those same positions.
fn permute<T: Copy>(items: &mut [T], old: &[T], from: &[usize]) -> Result<()> {
    let mut to = from.to_vec();
    to.sort_unstable();
    ensure!(to.windows(2).all(|pair| pair[0] != pair[1]), "a variable is listed twice");
    to.into_iter().zip(from).for_each(|(to, &from)| items[to] = old[from]);
    Ok(())
}

/// How messages refer to one definition of a function.
pub(crate) fn stage_name(func: &str, stage: usize) -> String {
    if stage == 0 { func.into() } else { format!("{func}.update({})", stage - 1) }
}

impl FuncData {
    /// Applies a directive to one definition, or changes nothing.
    pub fn apply(&mut self, name: &str, stage: usize, directive: Directive) -> Result<()> {
        self.apply_within(name, stage, &[], directive)
    }

    /// Like `apply`, to a specialization: see [`Loops::within`].
    pub fn apply_within(
        &mut self,
        name: &str,
        stage: usize,
        path: &[usize],
        directive: Directive,
    ) -> Result<()> {
        let schedules = !matches!(
            directive,
            Directive::Bound { .. }
                | Directive::BoundExtent(..)
                | Directive::Hexagon
                | Directive::Atomic
                | Directive::Trace(_)
        );
        let failed = |cause| {
            ErrorKind::Schedule
                .error(format!("cannot schedule {}: {cause}", stage_name(name, stage)))
        };
        self.try_apply(stage, path, directive).map_err(failed)?;
        self.scheduled |= schedules;
        self.revision += 1;
        Ok(())
    }

    fn dimension(&self, var: Var) -> Result<usize> {
        let found = self.args.iter().position(|&arg| arg == var);
        found.ok_or_else(|| Error::new(format!("{var} is not one of its pure variables")))
    }

    fn try_apply(&mut self, stage: usize, path: &[usize], directive: Directive) -> Result<()> {
        match directive {
            Directive::ComputeAt(level) => self.storage.compute = level,
            Directive::StoreAt(level) => self.storage.store = Some(level),
            Directive::Bound { var, min, extent } => {
                let at = self.dimension(var)?;
                let min = min.uniform_index("a bound")?;
                let extent = extent.uniform_index("a bound")?;
                self.storage.bounds.retain(|bound| bound.0 != at);
                self.storage.bounds.push((at, min, extent));
            }
            Directive::BoundExtent(var, most) => {
                let at = self.dimension(var)?;
                let most = most.uniform_index("a bound")?;
                ensure!(most.as_integer().is_none_or(|it| it > 0), "an extent must be positive");
                self.storage.extents.retain(|bound| bound.0 != at);
                self.storage.extents.push((at, most));
            }
            Directive::Async => self.storage.is_async = true,
            Directive::Memoize => self.storage.is_memoized = true,
            Directive::Trace(events) => self.storage.traces.push(events),
            Directive::ReorderStorage(vars) => {
                let old = self.storage.order.clone();
                let place = |var| {
                    self.dimension(var).map(|own| old.iter().take_while(|&&at| at != own).count())
                };
                let from: Vec<usize> = vars.iter().map(|&var| place(var)).collect::<Result<_>>()?;
                permute(&mut self.storage.order, &old, &from)?;
            }
            Directive::FoldStorage(var, extent) => {
                ensure!(extent > 0, "storage must be folded to a positive extent");
                self.storage.fold = Some((self.dimension(var)?, extent));
            }
            Directive::AlignStorage(var, multiple) => {
                ensure!(
                    (1..=1 << 16).contains(&multiple),
                    "storage is aligned to 1 to 65536 elements"
                );
                self.storage.alignments.push((self.dimension(var)?, multiple));
            }
            _ => {
                let Some(definition) = self.definitions.get_mut(stage) else {
                    bail!("it has no such definition yet");
                };
                let old = definition.loops.within(path).clone();
                *definition.loops.within(path) =
                    rescheduled(definition, old, stage > 0, directive)?;
            }
        }
        Ok(())
    }
}

fn rescheduled(
    definition: &Definition,
    mut loops: Loops,
    is_update: bool,
    directive: Directive,
) -> Result<Loops> {
    let mut keeps_order = true;
    loops.is_shaped |= !matches!(directive, Directive::Atomic | Directive::Hexagon);
    match directive {
        Directive::Split { old, outer, inner, factor, tail } => {
            ensure!(
                !is_update || tail != TailStrategy::ShiftInwards,
                "ShiftInwards would apply the update twice to some points of {old}"
            );
            loops.split([old, outer, inner], factor, tail)?;
        }
        Directive::Fuse { inner, outer, fused } => keeps_order = loops.fuse(inner, outer, fused)?,
        Directive::Reorder(vars) => keeps_order = loops.reorder(&vars)?,
        Directive::Rename { old, new } => {
            let at = loops.find(old)?;
            loops.ensure_unused(new, &[old])?;
            loops.nest[at].var = new;
        }
        Directive::Run(var, kind) => {
            let is_single_thread = (var, kind) == (Var::OUTERMOST, LoopKind::GpuBlocks);
            let at = if is_single_thread { loops.nest.len() - 1 } else { loops.find(var)? };
            ensure!(
                !loops.nest[at].ordered || kind.is_in_order() || loops.combiners.is_some(),
                "`{kind}` of {var} is a race, since its iterations may touch the same element; \
                 use rfactor or atomic"
            );
            loops.nest[at].kind = kind;
        }
        Directive::Hexagon => loops.is_remote = true,
        Directive::Atomic => {
            let are_numbers = definition.values.iter().all(|it| it.ty() != Type::Bool);
            loops.combiners = rfactor::combiners(definition).filter(|_| are_numbers);
            ensure!(
                loops.combiners.is_some(),
                "an atomic update combines each number with the old one by +, -, *, min, max, &, | or ^"
            );
        }
        Directive::ComputeWith(fusion) => loops.fusion = Some(fusion),
        Directive::Prefetch(prefetch) => {
            let offset = prefetch.offset.clone().uniform_index("the offset of a prefetch")?;
            ensure!(
                loops.find(prefetch.from)? >= loops.find(prefetch.at)?,
                "a prefetch at {} cannot look ahead in the inner loop {}",
                prefetch.at,
                prefetch.from
            );
            loops.prefetches.push(Prefetch { offset, ..prefetch });
        }
        _ => unreachable!("the rest concern the whole function"),
    }
    ensure!(
        keeps_order || loops.combiners.is_some() || rfactor::is_order_free(definition),
        "changing the order of its reduction variables could change the result; use rfactor"
    );
    Ok(loops)
}
