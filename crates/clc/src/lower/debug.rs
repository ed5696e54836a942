//! The [stops](manylane_ir::debug) of a program that is built for a debugger.

use manylane_ir::debug::{self, DebugInfo, Encoding, Named, SourceType};
use manylane_ir::{self as ir, Op, Query, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::body::Lowering;
use super::place::Place;
use crate::check::Checker;
use crate::tree::{Definition, ExprId, Statement, Storage};
use crate::types::{Element, Number, Type};

/// A stop shows at most so many variables, the latest ones.
const MOST_VARIABLES: usize = 256;

/// Records that lie deeper within a type, or behind more pointers, are known only by name.
const MOST_DEPTH: usize = 64;

/// What a debugger can print in place of the work-item functions, which it cannot call.
const IDS: [(&str, Query); 3] = [
    ("__global_id", Query::GlobalId),
    ("__local_id", Query::LocalId),
    ("__group_id", Query::GroupId),
];

/// The stops of a unit so far, and the types of their variables.
#[derive(Default)]
pub struct Stops {
    pub info: DebugInfo,
    numbers: FxHashMap<Type, usize>,
}

impl Stops {
    fn add(&mut self, ty: SourceType) -> usize {
        self.info.types.push(ty);
        self.info.types.len() - 1
    }

    fn describe(&mut self, check: &Checker, ty: Type, depth: usize) -> usize {
        if let Some(&known) = self.numbers.get(&ty) {
            return known;
        }
        let types = &check.program.types;
        let (name, size) = (check.spell(ty), types.size_of(ty));
        let described = match ty {
            _ if depth > MOST_DEPTH => return self.add(SourceType::Declared(name)),
            Type::Void | Type::Error => SourceType::Void,
            Type::Number(Number { element, lanes: 1 }) => {
                SourceType::Scalar { name, size, encoding: encoding(element) }
            }
            Type::Number(Number { element, lanes }) => {
                let ty = self.describe(check, Type::scalar(element), depth);
                let member = |lane: usize| {
                    let name = match lanes {
                        ..=4 => "xyzw"[lane..=lane].to_owned(),
                        _ => format!("s{lane:x}"),
                    };
                    ((lane * element.size()) as u64, Named { name, ty })
                };
                SourceType::Record { name, size, members: (0..lanes.into()).map(member).collect() }
            }
            Type::Pointer(_) => {
                let pointee = types.pointee(ty).expect("it is a pointer").ty;
                SourceType::Pointer(self.describe(check, pointee, depth + 1))
            }
            Type::Array(id) => SourceType::Array {
                element: self.describe(check, types.arrays[id].element, depth + 1),
                length: types.arrays[id].length.unwrap_or(0),
                size,
            },
            Type::Record(id) if types.layout(ty).is_some() => {
                let name =
                    name.trim_start_matches("struct ").trim_start_matches("union ").to_owned();
                // For members that point back to it.
                let declared = self.add(SourceType::Declared(name.clone()));
                self.numbers.insert(ty, declared);
                let members = types.records[id].fields.iter().map(|field| {
                    let name =
                        field.name.map_or("", |name| &check.session.symbols[name]).to_owned();
                    (field.offset, Named { name, ty: self.describe(check, field.ty.ty, depth + 1) })
                });
                SourceType::Record { name, size, members: members.collect() }
            }
            Type::Record(_) | Type::Image(..) | Type::Sampler | Type::Event => {
                SourceType::Declared(name)
            }
        };
        let number = self.add(described);
        self.numbers.insert(ty, number);
        number
    }
}

fn encoding(element: Element) -> Encoding {
    match element {
        Element::Bool => Encoding::Boolean,
        _ if element.is_float() => Encoding::Float,
        _ if element.is_signed() => Encoding::Signed,
        _ => Encoding::Unsigned,
    }
}

impl Lowering<'_> {
    /// Starts a function that has stops, and returns the variables that they all show.
    pub(super) fn store_ids(&mut self) -> Vec<(Named, Value)> {
        let size_type = self.module.size_type();
        let bytes = self.module.address_bits / 8;
        let stops = &mut self.unit.stops;
        let element = stops.describe(self.check, self.program.types.size_type(), 0);
        let ty = stops.add(SourceType::Array { element, length: 3, size: 3 * u64::from(bytes) });
        let b = &mut self.builder;
        let store = |(name, query): (&str, Query)| {
            let array = b.add_slot(3 * bytes, bytes);
            for dimension in 0..3 {
                let id = b.emit(Op::Query(query, dimension), size_type, &[]);
                let address = b.ptr_add_imm(array, i64::from(bytes * u32::from(dimension)));
                b.store(address, id, bytes);
            }
            (Named { name: name.to_owned(), ty }, array)
        };
        IDS.map(store).into()
    }

    /// Puts a stop before a statement, if it does anything and its function has stops.
    pub(super) fn stop_before(&mut self, statement: &Statement) {
        let Some(ids) = self.ids.clone() else { return };
        let program = self.program;
        let of = |id: ExprId| (program[id].span, id.as_u32() as usize);
        let (span, position) = match *statement {
            Statement::Evaluate(value)
            | Statement::Branch(value, _)
            | Statement::Switch { value, .. }
            | Statement::Return(Some(value), _) => of(value),
            Statement::Return(None, span) => (span, self.position),
            Statement::Declare(id, Some(_)) => {
                (program.variables[id].span, program.variables[id].visible.start)
            }
            Statement::Declare(_, None) | Statement::Label(_) | Statement::Goto(_) => return,
        };
        self.position = position;
        let mut names = FxHashSet::default();
        let visible = program.variables.iter().rev().filter(|(_, variable)| {
            variable.visible.contains(&position) && names.insert(variable.name)
        });
        let (mut variables, mut addresses): (Vec<_>, Vec<_>) = ids.into_iter().unzip();
        for (id, variable) in visible.take(MOST_VARIABLES) {
            let place = match variable.storage {
                Storage::Automatic => self.variables.get(&id).cloned(),
                Storage::Static { definition: Definition::Elsewhere, .. } => None,
                Storage::Static { .. } => Some(self.variable(id, span)),
            };
            let Some(Place::Memory(memory)) = place else { continue };
            let name = self.check.session.symbols[variable.name].to_owned();
            variables
                .push(Named { name, ty: self.unit.stops.describe(self.check, variable.ty.ty, 0) });
            addresses.push(memory.pointer);
        }
        variables.reverse();
        addresses.reverse();
        self.locate(span);
        let stops = &mut self.unit.stops.info.stops;
        self.builder.emit(debug::stop(stops.len()), ir::Type::VOID, &addresses);
        stops.push(variables);
    }
}
