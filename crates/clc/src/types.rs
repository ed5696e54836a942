//! The types of OpenCL C, their layout and their spelling.

use cranelift_entity::{PrimaryMap, entity_impl};
use manylane_builtins::{self as builtins, Pointer};
pub use manylane_builtins::{Element, Number};
use manylane_ir as ir;
use manylane_ir::{AddressSpace, ImageAccess, ImageKind};
use rustc_hash::FxHashMap;

use crate::lex::Symbol;

/// The size in bytes of the largest array or struct.
pub const MAX_OBJECT_SIZE: u64 = i32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PointeeId(u32);
entity_impl!(PointeeId, "pointee");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ArrayId(u32);
entity_impl!(ArrayId, "array");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RecordId(u32);
entity_impl!(RecordId, "record");

/// An unqualified type. Derived types are interned, so equal types compare equal.
///
/// An enum is its integer type, and an atomic type is its value's. Functions have no type, since
/// nothing can point to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// Stands for whatever an error has been reported on, and silences further errors.
    Error,
    Void,
    Number(Number),
    Pointer(PointeeId),
    Array(ArrayId),
    Record(RecordId),
    Image(ImageKind, ImageAccess),
    Sampler,
    Event,
}

impl Type {
    pub const BOOL: Type = Type::scalar(Element::Bool);
    pub const CHAR: Type = Type::scalar(Element::Char);
    pub const INT: Type = Type::scalar(Element::Int);
    pub const UINT: Type = Type::scalar(Element::Uint);
    pub const FLOAT: Type = Type::scalar(Element::Float);
    pub const DOUBLE: Type = Type::scalar(Element::Double);

    pub const fn scalar(element: Element) -> Type {
        Type::vector(element, 1)
    }

    pub const fn vector(element: Element, lanes: u8) -> Type {
        Type::Number(Number { element, lanes })
    }

    /// A type of the library that is not a pointer.
    pub fn plain(ty: builtins::Type) -> Option<Type> {
        Some(match ty {
            builtins::Type::Void => Type::Void,
            builtins::Type::Number(number) => Type::Number(number),
            builtins::Type::Image(kind, access) => Type::Image(kind, access),
            builtins::Type::Sampler => Type::Sampler,
            builtins::Type::Event => Type::Event,
            builtins::Type::Pointer(_) => return None,
        })
    }

    pub fn number(self) -> Option<Number> {
        if let Type::Number(number) = self { Some(number) } else { None }
    }

    /// The number type, if it has one lane.
    pub fn as_scalar(self) -> Option<Element> {
        self.number().filter(|number| number.lanes == 1).map(|number| number.element)
    }

    pub fn as_vector(self) -> Option<Number> {
        self.number().filter(|number| number.lanes > 1)
    }

    /// Whether this is an integer with one lane.
    pub fn is_integer(self) -> bool {
        self.as_scalar().is_some_and(|element| !element.is_float())
    }

    pub fn is_pointer(self) -> bool {
        matches!(self, Type::Pointer(_))
    }

    /// Whether values of this type live in memory only.
    pub fn is_aggregate(self) -> bool {
        matches!(self, Type::Array(_) | Type::Record(_))
    }
}

/// The signed or unsigned integer of a width.
pub fn integer(bits: u32, signed: bool) -> Element {
    match (bits, signed) {
        (..=8, true) => Element::Char,
        (..=8, false) => Element::Uchar,
        (16, true) => Element::Short,
        (16, false) => Element::Ushort,
        (32, true) => Element::Int,
        (32, false) => Element::Uint,
        (_, true) => Element::Long,
        (_, false) => Element::Ulong,
    }
}

/// The IR's type for one lane.
pub fn lane_type(element: Element) -> ir::Type {
    match element {
        Element::Bool => ir::Type::BOOL,
        Element::Half => ir::Type::F16,
        Element::Float => ir::Type::F32,
        Element::Double => ir::Type::F64,
        _ => ir::Type::int(element.bits()),
    }
}

/// What qualifies an object. Those of an array hold for its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qualifiers {
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
    /// Absent until a declaration or a pointer settles it.
    pub space: Option<AddressSpace>,
    /// The logarithm of the alignment that a typedef asked for.
    pub align_log: Option<u8>,
    /// Whether `vector_size` made the type, so that a cast to it keeps the bits.
    pub is_gnu_vector: bool,
}

impl Qualifiers {
    pub fn space(self) -> AddressSpace {
        self.space.unwrap_or(AddressSpace::Private)
    }

    pub fn is_read_only(self) -> bool {
        self.is_const || self.space == Some(AddressSpace::Constant)
    }

    /// The union of both. Where both name a space or an alignment, that of `self` wins.
    pub fn and(self, other: Qualifiers) -> Qualifiers {
        Qualifiers {
            is_const: self.is_const || other.is_const,
            is_volatile: self.is_volatile || other.is_volatile,
            is_restrict: self.is_restrict || other.is_restrict,
            space: self.space.or(other.space),
            align_log: self.align_log.or(other.align_log),
            is_gnu_vector: self.is_gnu_vector || other.is_gnu_vector,
        }
    }

    /// Whether both have the same space, and agree on `const` and `volatile`.
    pub fn are_like(self, other: Qualifiers) -> bool {
        let key = |q: Qualifiers| (q.space(), q.is_const, q.is_volatile);
        key(self) == key(other)
    }

    /// Those that a value keeps when it is read, since they belong to its typedef.
    pub fn of_value(self) -> Qualifiers {
        let Qualifiers { align_log, is_gnu_vector, .. } = self;
        Qualifiers { align_log, is_gnu_vector, ..Qualifiers::default() }
    }

    /// Takes on the alignment that an attribute asks for, even a lesser one.
    pub fn align_to(&mut self, align: Option<u32>) {
        self.align_log = align.map(|align| align.ilog2() as u8).or(self.align_log);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Qualified {
    pub ty: Type,
    pub qualifiers: Qualifiers,
}

impl Qualified {
    pub fn in_space(ty: Type, space: AddressSpace) -> Qualified {
        Qualified { ty, qualifiers: Qualifiers { space: Some(space), ..Qualifiers::default() } }
    }
}

impl From<Type> for Qualified {
    fn from(ty: Type) -> Qualified {
        Qualified { ty, qualifiers: Qualifiers::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub align: u32,
}

#[derive(Clone, Copy)]
pub struct Array {
    pub element: Type,
    pub length: Option<u64>,
    pub element_layout: Layout,
}

/// A struct or union.
#[derive(Default)]
pub struct Record {
    pub is_union: bool,
    /// This and the next are what the attributes of any of its declarations ask for.
    pub is_packed: bool,
    pub least_align: u32,
    /// The tag, or else the first typedef name.
    pub name: Option<String>,
    pub fields: Vec<Field>,
    /// The field that has each name, or that is the anonymous member holding it.
    pub by_name: FxHashMap<Symbol, usize>,
    /// Whether the opening brace has been read.
    pub is_begun: bool,
    /// Absent until the closing brace.
    pub layout: Option<Layout>,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: Option<Symbol>,
    pub ty: Qualified,
    pub offset: u64,
    pub align: u32,
}

/// The derived types of one compilation.
#[derive(Default)]
pub struct Types {
    pub address_bits: u32,
    pub records: PrimaryMap<RecordId, Record>,
    pub arrays: PrimaryMap<ArrayId, Array>,
    pointees: PrimaryMap<PointeeId, Qualified>,
    pointee_ids: FxHashMap<Qualified, PointeeId>,
    array_ids: FxHashMap<(Type, Option<u64>), ArrayId>,
}

impl Types {
    pub fn new(address_bits: u32) -> Types {
        Types { address_bits, ..Types::default() }
    }

    pub fn size_type(&self) -> Type {
        Type::scalar(integer(self.address_bits, false))
    }

    pub fn difference_type(&self) -> Type {
        Type::scalar(integer(self.address_bits, true))
    }

    /// `pointee` must name its space.
    pub fn pointer_to(&mut self, pointee: Qualified) -> Type {
        if pointee.ty == Type::Error {
            return Type::Error;
        }
        let id = self.pointee_ids.entry(pointee).or_insert_with(|| self.pointees.push(pointee));
        Type::Pointer(*id)
    }

    /// Any type of the library.
    pub fn import(&mut self, ty: builtins::Type) -> Type {
        let builtins::Type::Pointer(Pointer { space, pointee, is_const, is_volatile }) = ty else {
            return Type::plain(ty).unwrap_or(Type::Error);
        };
        let qualifiers =
            Qualifiers { is_const, is_volatile, space: Some(space), ..Qualifiers::default() };
        self.pointer_to(Qualified { ty: pointee.map_or(Type::Void, Type::Number), qualifiers })
    }

    pub fn pointee(&self, ty: Type) -> Option<Qualified> {
        if let Type::Pointer(id) = ty { Some(self.pointees[id]) } else { None }
    }

    /// `None` if the element is incomplete, or the array too large.
    pub fn array_of(&mut self, element: Type, length: Option<u64>) -> Option<Type> {
        let element_layout = self.layout(element)?;
        let size = element_layout.size.max(1).checked_mul(length.unwrap_or(0))?;
        (size <= MAX_OBJECT_SIZE).then(|| {
            let array = Array { element, length, element_layout };
            let id = self.array_ids.entry((element, length));
            Type::Array(*id.or_insert_with(|| self.arrays.push(array)))
        })
    }

    pub fn array(&self, ty: Type) -> Option<Array> {
        if let Type::Array(id) = ty { Some(self.arrays[id]) } else { None }
    }

    /// Whether two types differ in no more than typedefs' attributes and lengths that are left out.
    pub fn are_compatible(&self, mut a: Type, mut b: Type) -> bool {
        while a != b {
            (a, b) = match (a, b) {
                (Type::Pointer(x), Type::Pointer(y)) => match [x, y].map(|id| self.pointees[id]) {
                    [x, y] if x.qualifiers.are_like(y.qualifiers) => (x.ty, y.ty),
                    _ => return false,
                },
                (Type::Array(x), Type::Array(y)) => match [x, y].map(|id| self.arrays[id]) {
                    [x, y] if x.length.zip(y.length).is_none_or(|(m, n)| m == n) => {
                        (x.element, y.element)
                    }
                    _ => return false,
                },
                _ => return false,
            };
        }
        true
    }

    /// `None` for an incomplete type.
    pub fn layout(&self, ty: Type) -> Option<Layout> {
        let size = match ty {
            Type::Void => return None,
            Type::Record(id) => return self.records[id].layout,
            Type::Array(id) => {
                let Array { length, element_layout, .. } = self.arrays[id];
                return Some(Layout { size: element_layout.size * length?, ..element_layout });
            }
            Type::Number(Number { element, lanes }) => {
                element.bits().div_ceil(8) * u32::from(lanes.next_power_of_two())
            }
            Type::Pointer(_) | Type::Image(..) => self.address_bits / 8,
            Type::Sampler | Type::Event => 4,
            Type::Error => 1,
        };
        Some(Layout { size: size.into(), align: size })
    }

    /// The size, or 0 for an incomplete type.
    pub fn size_of(&self, ty: Type) -> u64 {
        self.layout(ty).map_or(0, |layout| layout.size)
    }

    pub fn align_of(&self, qualified: Qualified) -> u32 {
        match (qualified.qualifiers.align_log, qualified.ty) {
            (Some(log), _) => 1 << log,
            (None, Type::Array(id)) => self.arrays[id].element_layout.align,
            (None, ty) => self.layout(ty).map_or(1, |layout| layout.align),
        }
    }

    /// The type of the IR value that stands for `ty`. An aggregate is passed by its address.
    pub fn lowered(&self, ty: Type) -> ir::Type {
        match ty {
            Type::Error | Type::Void => ir::Type::VOID,
            Type::Number(number) => lane_type(number.element).with_lanes(number.lanes.into()),
            Type::Pointer(id) => ir::Type::ptr(self.pointees[id].qualifiers.space()),
            Type::Array(_) | Type::Record(_) => ir::Type::ptr(AddressSpace::Private),
            Type::Image(..) => ir::Type::ptr(AddressSpace::Constant),
            Type::Sampler | Type::Event => ir::Type::I32,
        }
    }

    /// The type as a cast would spell it.
    pub fn spell(&self, ty: impl Into<Qualified>) -> String {
        const MAX_LENGTH: usize = 200;
        let Qualified { mut ty, mut qualifiers } = ty.into();
        let mut declarator = String::new();
        let base = loop {
            match ty {
                _ if declarator.len() > MAX_LENGTH => break "...".to_owned(),
                Type::Pointer(id) => {
                    declarator = format!("*{}{declarator}", spell_qualifiers(qualifiers));
                    Qualified { ty, qualifiers } = self.pointees[id];
                }
                Type::Array(id) => {
                    let length = self.arrays[id].length.map(|length| length.to_string());
                    if declarator.starts_with('*') {
                        declarator = format!("({})", declarator.trim_end());
                    }
                    declarator = format!("{declarator}[{}]", length.unwrap_or_default());
                    ty = self.arrays[id].element;
                }
                Type::Error => break "?".to_owned(),
                Type::Void => break "void".to_owned(),
                Type::Number(number) => break number.to_string(),
                Type::Image(kind, access) => break format!("{access} {kind}_t"),
                Type::Sampler => break "sampler_t".to_owned(),
                Type::Event => break "event_t".to_owned(),
                Type::Record(id) => match &self.records[id] {
                    Record { name: Some(name), .. } => break name.clone(),
                    Record { is_union: true, .. } => break "union {...}".to_owned(),
                    Record { .. } => break "struct {...}".to_owned(),
                },
            }
        };
        let gap = if declarator.starts_with('[') { "" } else { " " };
        format!("{}{base}{gap}{declarator}", spell_qualifiers(qualifiers)).trim_end().to_owned()
    }
}

/// Each word is followed by a space.
fn spell_qualifiers(qualifiers: Qualifiers) -> String {
    let mut text = qualifiers.space.map(|space| format!("{space} ")).unwrap_or_default();
    text.push_str(if qualifiers.is_const { "const " } else { "" });
    text.push_str(if qualifiers.is_volatile { "volatile " } else { "" });
    text
}
