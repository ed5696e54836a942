//! What debuggers and profilers are told of the source.
//!
//! A program that is built for a debugger keeps each variable in memory, and has a *stop* before each
//! statement. That is an [`Op::Native`] whose operands are the addresses of the variables in scope. Since
//! it may read and write them, no pass moves an access across it, and it goes wherever its code goes.

use crate::Op;

/// A module that has this gets line tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DebugInfo {
    /// Each refers to earlier ones only.
    pub types: Vec<SourceType>,
    /// For each stop, the variable that each of its operands points to.
    pub stops: Vec<Vec<Named>>,
}

/// A variable, or a member of a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Named {
    /// Empty for an anonymous member.
    pub name: String,
    /// An index into [`DebugInfo::types`], as all types are.
    pub ty: usize,
}

/// A type as the source has it. Sizes and offsets are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SourceType {
    Void,
    Scalar {
        name: String,
        size: u64,
        encoding: Encoding,
    },
    Pointer(usize),
    Array {
        element: usize,
        length: u64,
        size: u64,
    },
    /// A struct, a union or a vector, with the offset of each member.
    Record {
        name: String,
        size: u64,
        members: Vec<(u64, Named)>,
    },
    /// A record that is known only by its name, or that is being defined.
    Declared(String),
}

/// How the bits of a scalar are read. The numbers are DWARF's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Boolean = 2,
    Float = 4,
    Signed = 5,
    Unsigned = 7,
}

const STOP: &str = "stop.";

/// The stop with this index into [`DebugInfo::stops`].
pub fn stop(number: usize) -> Op {
    Op::Native(format!("{STOP}{number}").into())
}

/// The number of a stop.
pub fn as_stop(op: &Op) -> Option<usize> {
    let Op::Native(name) = op else { return None };
    name.strip_prefix(STOP)?.parse().ok()
}

impl DebugInfo {
    /// Takes in another module's. Returns what must be added to the numbers of its stops.
    pub fn append(&mut self, other: &DebugInfo) -> usize {
        let (first_type, first_stop) = (self.types.len(), self.stops.len());
        self.types.extend_from_slice(&other.types);
        self.stops.extend_from_slice(&other.stops);
        for ty in &mut self.types[first_type..] {
            match ty {
                SourceType::Pointer(ty) | SourceType::Array { element: ty, .. } => {
                    *ty += first_type
                }
                SourceType::Record { members, .. } => {
                    members.iter_mut().for_each(|(_, member)| member.ty += first_type);
                }
                _ => {}
            }
        }
        self.stops[first_stop..].iter_mut().flatten().for_each(|it| it.ty += first_type);
        first_stop
    }
}
