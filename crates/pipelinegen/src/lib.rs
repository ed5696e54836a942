//! Random pipelines with random schedules, and what plain evaluation says that they compute.

mod algorithm;
mod schedule;

use fastrand::Rng;
use manylane_pipeline::reference::Reference;
use manylane_pipeline::{ArgumentFacts, Dim, DimFacts, Facts, Func, Input, Machine, Program, Type};

/// The elements of a buffer as bytes, with gaps where its strides leave them.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub ty: Type,
    pub dims: Vec<Dim>,
    pub bytes: Vec<u8>,
}

/// One argument of a pipeline.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Scalar(u64),
    Array(Array),
}

/// A pipeline, and a call of it.
pub struct Case {
    pub program: Program,
    /// What to compile it for, which the arguments agree with.
    pub facts: Facts,
    /// One for each of the program's parameters, before the call.
    pub arguments: Vec<Argument>,
}

impl Array {
    /// An array of filler, with its dimensions in any order and sometimes spread out.
    fn random(rng: &mut Rng, ty: Type, ranges: &[(i32, i32)]) -> Array {
        let mut order: Vec<usize> = (0..ranges.len()).collect();
        if rng.u8(..4) == 0 {
            rng.shuffle(&mut order);
        }
        let mut dims = vec![Dim::default(); ranges.len()];
        let mut stride = if rng.u8(..6) == 0 { 2 } else { 1 };
        for at in order {
            dims[at] = Dim { min: ranges[at].0, extent: ranges[at].1, stride };
            stride *= ranges[at].1 + rng.i32(0..4) / 3;
        }
        Array { ty, dims, bytes: vec![0x5a; stride as usize * ty.bytes() as usize] }
    }

    /// The coordinates of each element, and its position in `bytes`.
    fn sites(&self) -> Vec<(Vec<i32>, usize)> {
        self.dims.iter().fold(vec![(Vec::new(), 0)], |sites, dim| {
            let step = |at: i32| (at * dim.stride) as usize * self.ty.bytes() as usize;
            let extend = |(site, place): (Vec<i32>, usize)| {
                (0..dim.extent)
                    .map(move |at| ([&site[..], &[dim.min + at]].concat(), place + step(at)))
            };
            sites.into_iter().flat_map(extend).collect()
        })
    }

    fn set(&mut self, place: usize, bits: u64) {
        let size = self.ty.bytes() as usize;
        self.bytes[place..place + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    fn elements(&self) -> Vec<u64> {
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
        self.bytes.chunks(self.ty.bytes() as usize).map(bits).collect()
    }
}

impl Case {
    /// One in five is left to the automatic scheduler.
    pub fn random(seed: u64, machine: &Machine) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let funcs = algorithm::random(rng);
        if rng.u8(..5) > 0 {
            schedule::randomize(rng, &funcs, machine);
        }
        Case::calling(rng, &funcs[funcs.len() - 1])
    }

    /// Like [`Case::random`], with producers that do not need each other and have like loops.
    pub fn with_siblings(seed: u64, machine: &Machine) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let funcs = algorithm::siblings(rng);
        schedule::randomize_alike(rng, &funcs, machine);
        Case::calling(rng, &funcs[funcs.len() - 1])
    }

    /// A call of any pipeline that reads its inputs only within their bounds.
    pub fn calling(rng: &mut Rng, output: &Func) -> Case {
        Case::calling_within(rng, output, [40, 12, 4])
    }

    /// The output of a random pipeline that has no schedule.
    pub fn unscheduled(rng: &mut Rng) -> Func {
        algorithm::random(rng).pop().expect("it has an output")
    }

    /// Like [`Case::calling`], with extents below these.
    pub fn calling_within(rng: &mut Rng, output: &Func, limits: [i32; 3]) -> Case {
        let program = Program::new(std::slice::from_ref(output)).expect("the output is defined");
        let ranges = |rng: &mut Rng, dimensions: usize| -> Vec<(i32, i32)> {
            (0..dimensions).map(|at| (rng.i32(-3..4), rng.i32(1..limits[at.min(2)]))).collect()
        };
        let shape = ranges(rng, output.args().len());
        let mut arguments = Vec::new();
        for (position, parameter) in program.parameters().into_iter().enumerate() {
            let ty = parameter.ty;
            let element = |rng: &mut Rng| match ty {
                _ if ty.is_float() => ty.bits_of_float(rng.f64() * 8.0 - 2.0),
                Type::I32 | Type::I64 if rng.bool() => ty.bits_of_integer(rng.i128(-99..100)),
                _ => ty.bits_of_integer(rng.u64(..).into()),
            };
            arguments.push(match program.inputs().get(position) {
                None => Argument::Array(Array::random(rng, ty, &shape)),
                Some(Input::Scalar(param)) => {
                    Argument::Scalar(param.bits().expect("parameters have values"))
                }
                Some(Input::Image(image)) => {
                    let ranges = ranges(rng, image.dimensions());
                    let mut array = Array::random(rng, ty, &ranges);
                    array.sites().into_iter().for_each(|(_, place)| array.set(place, element(rng)));
                    Argument::Array(array)
                }
            });
        }
        let knowledge = rng.u8(..3);
        let facts = |(argument, comfortable): (&Argument, Vec<i32>)| match (argument, knowledge) {
            (Argument::Array(array), 0) => ArgumentFacts::Buffer(
                array.dims.iter().map(|&dim| DimFacts::exactly(dim)).collect(),
            ),
            (Argument::Array(array), 1) => ArgumentFacts::Buffer(
                (0..)
                    .zip(comfortable)
                    .map(|(at, least)| DimFacts::like(&array.dims, at, least))
                    .collect(),
            ),
            _ => ArgumentFacts::Unknown,
        };
        Case {
            facts: Facts(arguments.iter().zip(program.comfortable()).map(facts).collect()),
            program,
            arguments,
        }
    }

    /// The arguments as they should be after the call.
    pub fn expected(&self, machine: &Machine) -> Vec<Argument> {
        let mut reference = Reference::default();
        let mut arguments = self.arguments.clone();
        reference.has_fma = machine.target.has_fma();
        let (inputs, outputs) = arguments.split_at_mut(self.program.inputs().len());
        for (input, argument) in self.program.inputs().iter().zip(inputs) {
            if let (Input::Image(image), Argument::Array(array)) = (input, argument) {
                reference.images.push((image.clone(), array.dims.clone(), array.elements()));
            }
        }
        for (at, output) in outputs.iter_mut().enumerate() {
            let Argument::Array(array) = output else { continue };
            for (site, place) in array.sites() {
                array.set(
                    place,
                    reference
                        .value(&self.program.outputs()[0], &site)
                        .expect("reads are in bounds")[at],
                );
            }
        }
        arguments
    }

    /// Panics, showing the loops, unless a call that left `actual` did as plain evaluation does.
    pub fn assert_result(&self, actual: &[Argument], machine: &Machine, context: &str) {
        for (actual, expected) in actual.iter().zip(self.expected(machine)).filter(|(a, b)| *a != b)
        {
            let (Argument::Array(actual), Argument::Array(expected)) = (actual, expected) else {
                continue;
            };
            let found = actual.elements();
            let wanted = expected.elements();
            let size = expected.ty.bytes() as usize;
            let wrong =
                expected.sites().into_iter().find(|it| found[it.1 / size] != wanted[it.1 / size]);
            let what = wrong.map_or("a gap is written".into(), |(site, at)| {
                format!("{:#x} at {site:?} should be {:#x}", found[at / size], wanted[at / size])
            });
            panic!(
                "{context}: {what}\n{:?}\n{}",
                expected.dims,
                self.program.loop_nest(machine).unwrap_or_default()
            );
        }
    }
}
