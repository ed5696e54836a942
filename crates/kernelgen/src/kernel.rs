//! The frame of a case: its launch, parameters and data, and the functions that it calls.

use std::array::from_fn;
use std::collections::BTreeSet;

use fastrand::Rng;
use manylane_interp::{Argument, NdRange};
use manylane_ir::{
    AddressSpace, BinaryOp, CastOp, Function, Global, GlobalData, Inlining, Kernel, KernelParam,
    Module, Op, ParamKind, Type, Value, verify,
};

use crate::generator::{Body, Generator, Spread, stride_of};
use crate::memory::Layout;
use crate::{Case, Config, Features};

/// The kernel's parameters, in order. The functions that it calls take them too.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Param {
    /// The variables' last values.
    Results,
    /// Cells that each belong to one work-item.
    Cells,
    /// A struct for each work-item.
    Structs,
    /// The same buffer.
    Twin,
    Ints,
    Floats,
    /// The targets of atomics.
    Totals,
    Shared,
    /// The global size along x, an `i32`.
    Width,
    /// An `i32` from 0 to [`MAX_TRIPS`].
    Trips,
    /// A vector or scalar of any type.
    Extra,
    Record,
}

pub(crate) const MAX_TRIPS: u64 = 5;
pub(crate) const RECORD_BYTES: u32 = 32;
pub(crate) const TABLE_BYTES: u32 = 128;
pub(crate) const TOTALS_BYTES: u32 = 1024;

/// The launch, and how work-items number themselves.
pub(crate) struct Grid {
    pub range: NdRange,
    pub index_type: Type,
}

impl Grid {
    pub fn items(&self) -> u64 {
        self.range.global_size.iter().product()
    }

    pub fn group_items(&self) -> u64 {
        self.range.local_size.iter().product()
    }
}

/// The memory that the kernel uses.
pub(crate) struct Resources {
    /// The bytes needed behind each parameter.
    pub extents: [u64; <Param as strum::VariantArray>::VARIANTS.len()],
    pub cells: Layout,
    pub struct_size: u32,
    pub extra_type: Type,
    pub shared_type: Type,
    /// Whether the local array is a variable, not a parameter.
    pub shared_is_variable: bool,
    pub shared_is_used: bool,
    pub shared_variable: Option<Global>,
    pub local_total: Option<Global>,
    pub table: Option<Global>,
    /// Whether work-items of one group may leave the kernel at different places.
    pub returns_diverge: bool,
}

fn choose_features(rng: &mut Rng, seed: u64, allowed: Features) -> Features {
    let percent = if seed < 30 { 25 } else { rng.u32(20..80) };
    let drawn = Features::all().iter().filter(|_| rng.u32(..100) < percent);
    let mut features = drawn.collect::<Features>() & allowed;
    for rare in [Features::HALF, Features::DIVERGENT_COLLECTIVES, Features::RETURN_BEFORE_BARRIER] {
        features.set(rare, features.contains(rare) && rng.u32(..3) == 0);
    }
    // Kernels without these get gangs that span groups.
    if rng.u32(..3) == 0 {
        features -=
            Features::BARRIERS | Features::GROUP_COLLECTIVES | Features::SUB_GROUP_COLLECTIVES;
    }
    if !features.contains(Features::SUB_GROUP_COLLECTIVES) {
        features -= Features::DIVERGENT_COLLECTIVES;
    }
    features
}

fn choose_range(rng: &mut Rng, features: Features) -> NdRange {
    let dimensions = [1, 1, 1, 2, 2, 3][rng.usize(..6)];
    let widths: &[u64] = match dimensions {
        1 => &[1, 3, 4, 7, 8, 16, 20, 32, 33, 64, 100, 128],
        2 => &[1, 2, 4, 5, 8, 16, 16, 32, 35],
        _ => &[1, 2, 3, 4, 8, 17],
    };
    let mut range = NdRange { dimensions: dimensions as u8, ..NdRange::new(&[], &[]) };
    // Now and then, enough for wide gangs to have an interior.
    let (mut room, more) = if rng.u32(..4) == 0 { (700, 3) } else { (200, 1) };
    for d in 0..dimensions {
        let local = if d == 0 {
            widths[rng.usize(..widths.len())]
        } else {
            [1, 2, 3, 4, 4, 8][rng.usize(..6)]
        };
        let groups = rng.u64(1..=if d == 0 { 4 + 32 / (local * dimensions as u64) } else { 3 });
        let groups = (groups * more).min(room / local).max(1);
        let short = if features.contains(Features::SHORT_GROUPS) { rng.u64(..local) } else { 0 };
        range.local_size[d] = local;
        range.global_size[d] = local * groups - short;
        if features.contains(Features::OFFSETS) {
            range.offset[d] = [0, 1, 5, 64, 1000, 65500, (1 << 31) - 21][rng.usize(..7)];
        }
        room /= range.global_size[d];
    }
    range
}

/// Words that are mostly moderate as `f32` and as `f64`, with the awkward values among them.
fn float_bytes(mut rng: Rng) -> impl Iterator<Item = u8> {
    let special = [0.0, -0.0, 1.0, 0.5, -2.5, 1e-40, f32::MAX, f32::INFINITY, f32::NAN];
    let word = move || match rng.u32(..12) {
        0 => special[rng.usize(..special.len())],
        _ => (rng.f32() - 0.5) * 20.0,
    };
    std::iter::repeat_with(word).flat_map(f32::to_le_bytes)
}

pub(crate) fn int_bytes(mut rng: Rng) -> impl Iterator<Item = u8> {
    let word = move || match rng.u32(..8) {
        0 => [0, -1, i32::MIN, i32::MAX][rng.usize(..4)],
        1 | 2 => rng.i32(-10..10),
        _ => rng.i32(..),
    };
    std::iter::repeat_with(word).flat_map(i32::to_le_bytes)
}

impl<'a> Generator<'a> {
    pub fn new(seed: u64, config: &'a Config, removed: &'a BTreeSet<u64>) -> Generator<'a> {
        let mut rng = Rng::with_seed(seed);
        let features = choose_features(&mut rng, seed, config.features);
        let module = Module::new(config.address_bits);
        let range = choose_range(&mut rng, features);
        let index_type = if rng.u32(..3) == 0 { module.size_type() } else { Type::I32 };
        let waits = features.intersects(Features::BARRIERS | Features::GROUP_COLLECTIVES);
        let resources = Resources {
            extents: Default::default(),
            struct_size: 1,
            cells: Layout::default(),
            extra_type: Type::I32,
            shared_type: Type::I32,
            shared_is_variable: rng.bool(),
            shared_is_used: false,
            shared_variable: None,
            local_total: None,
            table: None,
            returns_diverge: features.contains(Features::EARLY_RETURN)
                && !features.contains(Features::SUB_GROUP_COLLECTIVES)
                && (!waits || features.contains(Features::RETURN_BEFORE_BARRIER)),
        };
        let body = Body::new(Function::new(Case::KERNEL, &[], Type::VOID), Spread::Uniform);
        let grid = Grid { range, index_type };
        let parts = Vec::new();
        Generator { seed, config, features, rng, module, grid, resources, body, parts, removed }
    }

    /// The parameters that the features call for, and what each is.
    fn interface(&self) -> Vec<(Param, Type, ParamKind)> {
        let buffer = |param, space| (param, Type::ptr(space), ParamKind::Buffer(space));
        let value = |param, ty| (param, ty, ParamKind::Value { size: stride_of(ty) });
        let constants = self.has(Features::CONSTANTS);
        let all = <Param as strum::VariantArray>::VARIANTS.iter();
        let described = all.filter_map(|&param| match param {
            Param::Floats if constants => Some(buffer(param, AddressSpace::Constant)),
            Param::Twin if !self.has(Features::ALIASING) => None,
            Param::Totals if !self.has(Features::ATOMICS) => None,
            Param::Shared => (self.has(Features::BARRIERS) && !self.resources.shared_is_variable)
                .then_some((param, Type::ptr(AddressSpace::Local), ParamKind::Local)),
            Param::Width | Param::Trips => Some(value(param, Type::I32)),
            Param::Extra => Some(value(param, self.resources.extra_type)),
            Param::Record => {
                let kind = ParamKind::Aggregate { size: RECORD_BYTES, align: 8 };
                constants.then_some((param, Type::ptr(AddressSpace::Constant), kind))
            }
            _ => Some(buffer(param, AddressSpace::Global)),
        });
        described.collect()
    }

    pub fn param(&self, param: Param) -> Value {
        let position = self.interface().iter().position(|entry| entry.0 == param);
        self.body.function.params()[position.expect("the features include the parameter")]
    }

    fn argument(&self, param: Param) -> Argument {
        let rng = Rng::with_seed(self.seed << 8 | param as u64);
        let extent = self.resources.extents[param as usize].max(1) as usize;
        let int = |value: u64| Argument::Value((value as i32).to_le_bytes().into());
        let extra = stride_of(self.resources.extra_type) as usize;
        match param {
            Param::Twin => Argument::Alias { argument: Param::Structs as usize, offset: 0 },
            Param::Results | Param::Cells | Param::Structs | Param::Ints => {
                Argument::Buffer(int_bytes(rng).take(extent).collect())
            }
            Param::Floats => Argument::Buffer(float_bytes(rng).take(extent).collect()),
            Param::Totals => Argument::Buffer(vec![0; TOTALS_BYTES as usize]),
            Param::Shared => Argument::Local(self.shared_bytes() as usize),
            Param::Width => int(self.grid.range.global_size[0]),
            Param::Trips => int(rng.clone().u64(..=MAX_TRIPS)),
            Param::Extra => Argument::Value(float_bytes(rng).take(extra).collect()),
            Param::Record => Argument::Value(int_bytes(rng).take(RECORD_BYTES as usize).collect()),
        }
    }

    pub fn add_global(
        &mut self,
        name: &str,
        space: AddressSpace,
        size: u64,
        initial: Vec<u8>,
    ) -> Global {
        self.module.globals.push(GlobalData { initial, ..GlobalData::new(name, space, size, 128) })
    }

    pub fn finish(mut self) -> Case {
        self.resources.extra_type = self.any_type();
        self.resources.shared_type = self.any_type();
        self.resources.cells = self.choose_layout();
        self.resources.struct_size = self.choose_struct_size();
        let mut params = Vec::new();
        for (param, ty, kind) in self.interface() {
            self.body.function.add_param(Function::ENTRY, ty);
            let name = param.to_string();
            let type_name = String::new();
            let [is_const, is_volatile, is_restrict] = from_fn(|_| false);
            params.push(KernelParam { name, kind, type_name, is_const, is_volatile, is_restrict });
        }
        self.body.function.kernel = Some(Kernel { params, ..Kernel::default() });
        self.body.function.exported = true;

        let most = self.pick(&[3, 22, 22]);
        let size = 2 + self.rng.u32(..=(self.seed / 8).min(most) as u32);
        self.declare_variables(1 + size.min(12) / 2);
        let end = self.new_block();
        if self.has(Features::EARLY_RETURN) {
            let spread =
                if self.resources.returns_diverge { Spread::Varying } else { Spread::Uniform };
            let bare = self.new_block();
            manylane_ir::Builder::new(&mut self.body.function, bare).ret(None);
            self.body.exits.extend([(end, spread), (bare, spread)]);
        }
        self.statements(size);
        self.continue_at(end);
        self.store_results();
        self.b().ret(None);
        self.at_entry(Generator::initialize_shared);

        let arguments = self.interface().iter().map(|entry| self.argument(entry.0)).collect();
        let kernel = self.module.functions.push(self.body.function);
        let module = verify(self.module).expect("the generator writes valid IR");
        let range = self.grid.range;
        let sub_group_size = self.config.sub_group_size;
        Case {
            seed: self.seed,
            module,
            kernel,
            range,
            arguments,
            sub_group_size,
            parts: self.parts,
        }
    }

    /// Writes each variable that was used to a plane of its own.
    fn store_results(&mut self) {
        let mut plane = 0u64;
        for variable in self.body.variables.clone() {
            let ty = variable.ty;
            let stride = stride_of(variable.ty);
            for element in 0..variable.length {
                plane = plane.next_multiple_of(stride.into());
                self.part(|g| {
                    let base = g.b().slot_address(variable.slot?);
                    let address = g.b().ptr_add_imm(base, (element * stride).into());
                    let value = g.b().load(ty, address, stride);
                    let value = g.without_nan(value);
                    let id = g.linear_id();
                    let index = g.shifted(id, plane / u64::from(stride));
                    let address = g.element(Param::Results, index, stride, ty);
                    g.b().store(address, value, stride);
                    Some(())
                });
                plane += self.grid.items() * u64::from(stride);
            }
        }
    }

    /// Writes a new function, and calls it once or twice.
    pub fn call(&mut self, size: u32) {
        let result = self.any_type();
        let argument = self.any_type();
        let spread = self.any_spread();
        let generic = self.has(Features::GENERIC_POINTERS) && self.one_in(2);
        let pointer =
            Type::ptr(if generic { AddressSpace::Generic } else { AddressSpace::Private });
        let mut types: Vec<Type> = self.interface().iter().map(|entry| entry.1).collect();
        let passed_on = self.body.function.params()[..types.len()].to_vec();
        types.extend([argument, pointer]);
        let mut function = Function::new(format!("helper{:x}", self.rng.u16(..)), &types, result);
        function.inlining = self.pick(&[Inlining::Auto, Inlining::Never]);

        let control = self.body.control.max(self.any_spread());
        let caller = std::mem::replace(&mut self.body, Body::new(function, control));
        self.helper_body(size, spread);
        let callee = self.module.functions.push(std::mem::replace(&mut self.body, caller).function);

        let lent = self.new_slot(Type::I32.with_lanes(4), 1);
        let first = self.expression(Type::I32, Spread::Varying, 1);
        let first = self.b().splat(first, 4);
        self.store_slot(lent, first);
        for _ in 0..self.rng.u32(1..=2) {
            let mut address = self.b().slot_address(lent);
            if generic {
                address = self.b().cast(CastOp::Space, address, pointer);
            }
            let own = [self.expression(argument, spread, 2), address];
            let returned =
                self.b().emit(Op::Call(callee), result, &[&passed_on[..], &own].concat());
            self.absorb(returned);
        }
        let left = self.load_slot(lent, Type::I32.with_lanes(4));
        let left = self.b().emit(Op::Reduce(BinaryOp::Add), Type::I32, &[left]);
        self.absorb(left);
    }

    fn helper_body(&mut self, size: u32, spread: Spread) {
        let &[.., argument, borrowed] = self.body.function.params() else { unreachable!() };
        self.body.borrowed = Some(borrowed);
        self.declare_variables(2);
        let ty = self.b().ty(argument);
        self.declare(ty, 1, spread);
        let slot = self.new_slot(ty, 1);
        self.body.variables.last_mut().expect("one was declared").slot = Some(slot);
        self.at_entry(|g| g.store_slot(slot, argument));

        let ends = [self.new_block(), self.new_block()];
        if self.has(Features::EARLY_RETURN) {
            self.body.exits.push((ends[1], self.body.control));
        }
        self.statements(size);
        self.b().jump(ends[0], &[]);
        for end in ends {
            self.body.block = end;
            let result = self.expression(self.body.function.result, Spread::Varying, 2);
            self.b().ret(Some(result));
        }
    }
}
