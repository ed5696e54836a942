//! The state of generation: random choices, the function under way, and its variables.
//!
//! Each statement and expression is a *part* with a seed of its own, so that taking one out leaves
//! the others as they were.

use std::collections::BTreeSet;

use fastrand::Rng;
use manylane_ir::{Block, Builder, Function, Module, Slot, SlotData, Type, Value};

use crate::kernel::{Grid, Resources};
use crate::{Config, Features};

/// Whether a value, or the path to a point, is the same for a whole work-group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spread {
    Uniform,
    Varying,
}

/// A slot with a first value, made when it is first mentioned.
#[derive(Clone)]
pub(crate) struct Variable {
    pub ty: Type,
    /// More than 1 for an array.
    pub length: u32,
    pub spread: Spread,
    pub seed: u64,
    pub slot: Option<Slot>,
}

/// A loop's counter, an `i32` from 0 to `limit`.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub slot: Slot,
    pub limit: u64,
    pub spread: Spread,
}

/// The function under way. Its entry block gives variables their first values.
pub(crate) struct Body {
    pub function: Function,
    pub block: Block,
    pub variables: Vec<Variable>,
    pub counters: Vec<Counter>,
    /// Where a jump may go, and how far control may have spread for it to go there.
    pub exits: Vec<(Block, Spread)>,
    pub control: Spread,
    /// A pointer to four `i32`s of the caller's.
    pub borrowed: Option<Value>,
}

impl Body {
    pub fn new(mut function: Function, control: Spread) -> Body {
        let block = function.add_block();
        Builder::new(&mut function, Function::ENTRY).jump(block, &[]);
        let variables = Vec::new();
        let counters = Vec::new();
        let exits = Vec::new();
        Body { function, block, variables, counters, exits, control, borrowed: None }
    }
}

pub(crate) struct Generator<'a> {
    pub seed: u64,
    pub config: &'a Config,
    pub features: Features,
    pub rng: Rng,
    pub module: Module,
    pub grid: Grid,
    pub resources: Resources,
    pub body: Body,
    pub parts: Vec<u64>,
    pub removed: &'a BTreeSet<u64>,
}

impl Generator<'_> {
    pub fn has(&self, features: Features) -> bool {
        self.features.contains(features)
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Picks by weight.
    pub fn weigh<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut point = self.rng.u32(..choices.iter().map(|choice| choice.0).sum::<u32>());
        let found = choices.iter().find(|(weight, _)| {
            let within = point < *weight;
            point = point.saturating_sub(*weight);
            within
        });
        found.expect("the point is below the sum").1
    }

    /// The weight of a choice that needs features.
    pub fn with(&self, features: Features, weight: u32) -> u32 {
        weight * u32::from(self.has(features))
    }

    pub fn seeded<T>(&mut self, seed: u64, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.rng, Rng::with_seed(seed));
        let made = make(self);
        self.rng = outer;
        made
    }

    /// Makes something that reduction may leave out.
    pub fn part<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let seed = self.rng.u64(..);
        if self.removed.contains(&seed) {
            return None;
        }
        self.parts.push(seed);
        Some(self.seeded(seed, make))
    }

    pub fn b(&mut self) -> Builder<'_> {
        Builder::new(&mut self.body.function, self.body.block)
    }

    pub fn new_block(&mut self) -> Block {
        self.body.function.add_block()
    }

    /// Appends to the entry block.
    pub fn at_entry<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let block = std::mem::replace(&mut self.body.block, Function::ENTRY);
        let counters = std::mem::take(&mut self.body.counters);
        let made = make(self);
        (self.body.block, self.body.counters) = (block, counters);
        made
    }

    pub fn any_spread(&mut self) -> Spread {
        self.weigh(&[(1, Spread::Uniform), (2, Spread::Varying)])
    }

    pub fn int_type(&mut self) -> Type {
        let narrow = self.with(Features::NARROW, 2);
        let long = self.with(Features::LONG, 2);
        self.weigh(&[(4, Type::I32), (narrow, Type::I8), (narrow, Type::I16), (long, Type::I64)])
    }

    pub fn float_type(&mut self) -> Option<Type> {
        let kinds = [
            (Features::FLOAT, 4, Type::F32),
            (Features::DOUBLE, 2, Type::F64),
            (Features::HALF, 1, Type::F16),
        ];
        let choices = kinds.map(|(feature, weight, ty)| (self.with(feature, weight), ty));
        choices.iter().any(|choice| choice.0 > 0).then(|| self.weigh(&choices))
    }

    pub fn scalar_type(&mut self) -> Type {
        let float = self.float_type().filter(|_| self.one_in(3));
        float.unwrap_or_else(|| self.int_type())
    }

    pub fn vector_lanes(&mut self) -> u16 {
        self.pick(&[2, 3, 4, 4, 8, 16])
    }

    pub fn any_type(&mut self) -> Type {
        let is_vector = self.has(Features::VECTORS) && self.one_in(3);
        let lanes = if is_vector { self.vector_lanes() } else { 1 };
        self.scalar_type().with_lanes(lanes)
    }

    pub fn declare(&mut self, ty: Type, length: u32, spread: Spread) {
        let seed = self.rng.u64(..);
        self.body.variables.push(Variable { ty, length, spread, seed, slot: None });
    }

    /// Gives the function its variables. The first is always a varying `i32`.
    pub fn declare_variables(&mut self, count: u32) {
        self.declare(Type::I32, 1, Spread::Varying);
        for _ in 0..count {
            let is_array = self.has(Features::PRIVATE_ARRAYS) && self.one_in(3);
            let length = if is_array { self.pick(&[2, 3, 4, 8]) } else { 1 };
            let ty = self.any_type();
            let spread = self.any_spread();
            self.declare(ty, length, spread);
        }
    }

    pub fn pick_variable(&mut self, suits: impl Fn(&Variable) -> bool) -> Option<usize> {
        let all = self.body.variables.iter().enumerate();
        let suitable: Vec<usize> =
            all.filter(|(_, variable)| suits(variable)).map(|(i, _)| i).collect();
        (!suitable.is_empty()).then(|| self.pick(&suitable))
    }

    pub fn new_slot(&mut self, ty: Type, length: u32) -> Slot {
        self.body
            .function
            .slots
            .push(SlotData { size: stride_of(ty) * length, align: stride_of(ty) })
    }

    pub fn load_slot(&mut self, slot: Slot, ty: Type) -> Value {
        let address = self.b().slot_address(slot);
        self.b().load(ty, address, stride_of(ty))
    }

    pub fn store_slot(&mut self, slot: Slot, value: Value) {
        let address = self.b().slot_address(slot);
        let ty = self.b().ty(value);
        self.b().store(address, value, stride_of(ty));
    }

    pub fn variable_slot(&mut self, index: usize) -> Slot {
        let Variable { ty, length, spread, seed, slot } = self.body.variables[index];
        if let Some(slot) = slot {
            return slot;
        }
        let slot = self.new_slot(ty, length);
        self.body.variables[index].slot = Some(slot);
        let initialize = |g: &mut Self| {
            for element in 0..length {
                let value = g.part(|g| g.source(ty, spread)).unwrap_or_else(|| g.literal_one(ty));
                let base = g.b().slot_address(slot);
                let address = g.b().ptr_add_imm(base, (element * stride_of(ty)).into());
                g.b().store(address, value, stride_of(ty));
            }
        };
        self.seeded(seed, |g| g.at_entry(initialize));
        slot
    }
}

/// The size and alignment of an array's element.
pub(crate) fn stride_of(ty: Type) -> u32 {
    ty.bytes(64).next_power_of_two()
}
