//! All of a window that decides how it may be run, but for its scalar arguments.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use manylane_fuse::{Object, Place};
use rustc_hash::FxHashSet;

use crate::command::{Parts, Region};
use crate::device::{Argument, DeviceKernel, Grid, Reach};
use crate::specialize::{KernelSource, Key};
use crate::{Arg, Buffer, Command, ImageLayout};

#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    pub steps: Vec<Step>,
    /// Those of all launches, in order.
    operands: Vec<Operand>,
    /// In the order of their first use.
    pub objects: Vec<Allocation>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Allocation {
    pub size: i64,
    escapes: bool,
    /// Nothing but the window can see its bytes.
    is_released: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Step {
    Launch {
        code: Code,
        grid: Grid,
        operands: Range<usize>,
        /// It is the launch before it once more, scalars and all.
        is_repeat: bool,
    },
    /// A fill or a copy. Each place reaches from the first byte of its box to the last.
    Transfer { to: Place, from: Option<Place>, has_gaps: bool },
}

/// A kernel on a device, which equals only itself.
#[derive(Clone)]
pub struct Code(pub Arc<dyn DeviceKernel>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operand {
    Scalar,
    Null,
    Local(u64),
    Pointer(Place),
    Image(Place, ImageLayout),
}

impl Code {
    pub fn source(&self) -> &KernelSource {
        self.0.source().expect("only such kernels are joined")
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Code) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

impl Operand {
    pub fn place(&self) -> Option<Place> {
        match *self {
            Operand::Pointer(place) | Operand::Image(place, _) => Some(place),
            _ => None,
        }
    }
}

/// The bytes of each scalar argument of some commands, in order.
pub fn scalars<'a>(commands: &[&'a Command]) -> impl Iterator<Item = &'a [u8]> {
    let arguments = commands.iter().flat_map(|&command| match command.parts() {
        Parts::Launch { args, .. } => args,
        Parts::Transfer { .. } => &[],
    });
    arguments.filter_map(Arg::scalar)
}

/// For each allocation, every mention of it.
#[derive(Default)]
struct Mentions<'a>(Vec<Vec<&'a Buffer>>);

impl<'a> Mentions<'a> {
    fn place(&mut self, buffer: &'a Buffer, offset: usize, reach: Range<usize>) -> Place {
        let known = self.0.iter().position(|it| it[0].starts_beside(buffer).is_some());
        let object = known.unwrap_or_else(|| {
            self.0.push(Vec::new());
            self.0.len() - 1
        });
        self.0[object].push(buffer);
        Place {
            object: Object(object),
            offset: (buffer.start() + offset) as i64,
            reach: [reach.start, reach.end].map(|it| it as i64 - offset as i64),
        }
    }

    fn region(&mut self, region: &'a Region) -> Place {
        let buffer = region.buffer().expect("only transfers among buffers are joined");
        self.place(buffer, region.span().start, region.span())
    }

    fn operand(&mut self, arg: &'a Arg) -> Operand {
        match arg {
            Arg::Bytes(_) | Arg::Sampler(_) => Operand::Scalar,
            Arg::Null => Operand::Null,
            Arg::Address(_) => unreachable!("a launch with a bare address runs alone"),
            &Arg::Local(size) => Operand::Local(size as u64),
            Arg::Pointer(buffer, at) => Operand::Pointer(self.place(buffer, *at, 0..buffer.size())),
            Arg::Image(image) => {
                let place = self.place(image.pixels(), 0, 0..image.pixels().size());
                Operand::Image(place, *image.layout())
            }
        }
    }

    /// Whether two of them may be the same bytes, as when both lie in the application's memory.
    fn may_overlap(&self) -> bool {
        let mut spans: Vec<_> = self.0.iter().flat_map(|it| it[0].exposed_addresses()).collect();
        spans.sort_by_key(|span| span.start);
        spans.windows(2).any(|pair| pair[1].start < pair[0].end)
    }
}

impl Shape {
    /// `None` if the commands' memory cannot be told apart.
    pub fn of(commands: &[&Command]) -> Option<Shape> {
        let mut mentions = Mentions::default();
        let mut steps = Vec::<Step>::with_capacity(commands.len());
        let mut all = Vec::new();
        for (index, command) in commands.iter().enumerate() {
            steps.push(match command.parts() {
                Parts::Launch { code, grid, args } => {
                    let code = Code(code.clone());
                    let start = all.len();
                    all.extend(args.iter().map(|arg| mentions.operand(arg)));
                    let is_repeat = matches!(
                        steps.last(),
                        Some(Step::Launch { code: before, grid: same, operands, .. })
                            if (before, *same) == (&code, grid)
                                && all[operands.clone()] == all[start..]
                                && scalars(&commands[index - 1..index]).eq(scalars(&[command]))
                    );
                    Step::Launch { code, grid, operands: start..all.len(), is_repeat }
                }
                Parts::Transfer { to, from } => Step::Transfer {
                    has_gaps: from.into_iter().chain([to]).any(|it| it.size() < it.span().len()),
                    to: mentions.region(to),
                    from: from.map(|from| mentions.region(from)),
                },
            });
        }
        if mentions.may_overlap() {
            return None;
        }
        let allocation = |mentions: &Vec<&Buffer>| Allocation {
            size: mentions[0].whole_size() as i64,
            escapes: mentions[0].escapes(),
            is_released: Buffer::are_last(mentions),
        };
        Some(Shape { steps, operands: all, objects: mentions.0.iter().map(allocation).collect() })
    }

    pub fn name(&self, step: usize) -> &str {
        match &self.steps[step] {
            Step::Launch { code, .. } => code.source().name(),
            Step::Transfer { from: None, .. } => "a fill",
            Step::Transfer { .. } => "a copy",
        }
    }

    /// A few words for some steps.
    pub fn title(&self, steps: Range<usize>) -> String {
        let [first, last] = [steps.start, steps.end - 1].map(|step| self.name(step));
        match steps.len() {
            1 => first.to_owned(),
            2 => format!("{first} and {last}"),
            count => format!("{count} commands from {first} to {last}"),
        }
    }

    pub fn operands(&self, step: usize) -> &[Operand] {
        match &self.steps[step] {
            Step::Launch { operands, .. } => &self.operands[operands.clone()],
            Step::Transfer { .. } => &[],
        }
    }

    /// Names the shape and `more` in the same way in every process. Runs on a compiler thread.
    pub fn key(&self, more: impl Hash) -> Key {
        let step = |step: &Step| match step {
            Step::Launch { code, grid, operands, is_repeat } => {
                code.source().key((grid, operands, is_repeat))
            }
            Step::Transfer { .. } => Key::of(step),
        };
        Key::of((Vec::from_iter(self.steps.iter().map(step)), &self.operands, &self.objects, more))
    }

    /// The bytes of all the objects, as a share of the sum of those that each step is given.
    pub fn distinct_share(&self) -> f32 {
        let given = |(index, step): (usize, &Step)| {
            let places = match *step {
                Step::Launch { .. } => self.operands(index).iter().map(Operand::place).collect(),
                Step::Transfer { to, from, .. } => vec![Some(to), from],
            };
            let objects: FxHashSet<_> = places.into_iter().flatten().map(|it| it.object).collect();
            objects.into_iter().map(|it| self.objects[it.0].size).sum::<i64>()
        };
        let all: i64 = self.objects.iter().map(|it| it.size).sum();
        all as f32 / self.steps.iter().enumerate().map(given).sum::<i64>().max(1) as f32
    }

    /// The number of a step's first scalar among the window's.
    pub fn first_scalar(&self, step: usize) -> usize {
        (0..step).flat_map(|it| self.operands(it)).filter(|&&it| it == Operand::Scalar).count()
    }

    /// Whether anything may read what an object holds before the step of this number.
    pub fn is_seen(&self, object: Object, before: usize) -> bool {
        let Allocation { size, escapes, is_released } = self.objects[object.0];
        let is_it = |place: &Place| place.object == object;
        for step in before..self.steps.len() {
            match &self.steps[step] {
                Step::Transfer { from: Some(from), .. } if is_it(from) => return true,
                Step::Transfer { to, has_gaps, .. } if is_it(to) => {
                    return escapes || *has_gaps || to.reach[1] < size;
                }
                _ if self.operands(step).iter().flat_map(Operand::place).any(|it| is_it(&it)) => {
                    return true;
                }
                _ => {}
            }
        }
        !is_released
    }

    /// Arguments with the facts that a launch of this shape has, at addresses that are made up.
    pub fn example<'a>(&self, step: usize, scalars: &'a [Vec<u8>]) -> Vec<Argument<'a>> {
        let locate = |Place { object, offset, reach }| {
            let address = ((object.0 as u64 + 1) << 44) + offset as u64;
            let [start, end] = reach.map(|it| address.wrapping_add_signed(it));
            (address, Reach { start, end, escapes: self.objects[object.0].escapes })
        };
        let mut scalars = scalars[self.first_scalar(step)..].iter();
        let argument = |operand: &Operand| match *operand {
            Operand::Scalar => Argument::Bytes(scalars.next().expect("each has its bytes")),
            Operand::Null => Argument::Pointer(0, Reach::default()),
            Operand::Local(size) => Argument::Local(size),
            Operand::Pointer(place) => Argument::Pointer(locate(place).0, locate(place).1),
            Operand::Image(place, image) => {
                Argument::Image(image.descriptor(locate(place).0), locate(place).1)
            }
        };
        self.operands(step).iter().map(argument).collect()
    }
}
