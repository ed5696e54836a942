//! Building derived types: pointers, arrays, structs and unions.

use manylane_ir::AddressSpace;

use super::{Attributes, Checker};
use crate::lex::Symbol;
use crate::source::Span;
use crate::types::{Field, Layout, MAX_OBJECT_SIZE, Qualified, Record, RecordId, Type};

/// A member as it was declared.
pub struct Member {
    pub name: Option<Symbol>,
    pub span: Span,
    pub ty: Qualified,
    pub attributes: Attributes,
}

impl Checker {
    pub fn pointer_to(&mut self, mut pointee: Qualified, span: Span) -> Type {
        if matches!(pointee.ty, Type::Image(..) | Type::Sampler) {
            self.error(span, "nothing can point to an image or a sampler");
            return Type::Error;
        }
        pointee.qualifiers.space.get_or_insert(self.language.default_space());
        pointee.qualifiers.is_restrict = false;
        self.program.types.pointer_to(pointee)
    }

    pub fn array_of(&mut self, element: Type, length: Option<u64>, span: Span) -> Type {
        let message = match element {
            Type::Error => return element,
            Type::Image(..) | Type::Sampler => {
                "there are no arrays of images or samplers".to_owned()
            }
            _ if self.program.types.layout(element).is_none() => {
                format!("the element type, '{}', is incomplete", self.spell(element))
            }
            _ => match self.program.types.array_of(element, length) {
                Some(array) => return array,
                None => format!("this array is larger than {MAX_OBJECT_SIZE} bytes"),
            },
        };
        self.error(span, message);
        Type::Error
    }

    /// A struct or union that is not complete yet.
    pub fn add_record(&mut self, is_union: bool, tag: Option<Symbol>) -> RecordId {
        let keyword = if is_union { "union" } else { "struct" };
        let name = tag.map(|tag| format!("{keyword} {}", &self.session.symbols[tag]));
        self.program.types.records.push(Record { is_union, name, ..Record::default() })
    }

    /// Lays out a struct or union. `pack` is the limit that a pragma has put on alignment.
    pub fn complete_record(
        &mut self,
        id: RecordId,
        members: &[Member],
        pack: Option<u32>,
        span: Span,
    ) {
        let Record { is_union, is_packed, least_align, .. } = self.program.types.records[id];
        let mut layout = Layout { size: 0, align: least_align.max(1) };
        for (index, member) in members.iter().enumerate() {
            let ty = self.member_type(member, index + 1 == members.len());
            let is_packed = is_packed || member.attributes.packed;
            let natural = if is_packed { 1 } else { self.program.types.align_of(ty) };
            let align =
                natural.max(member.attributes.align.unwrap_or(1)).min(pack.unwrap_or(u32::MAX));
            let offset = if is_union { 0 } else { layout.size.next_multiple_of(align.into()) };
            layout.size = layout.size.max(offset + self.program.types.size_of(ty.ty));
            layout.align = layout.align.max(align);

            let records = &mut self.program.types.records;
            let names: Vec<Symbol> = match (member.name, ty.ty) {
                (None, Type::Record(inner)) => records[inner].by_name.keys().copied().collect(),
                (name, _) => name.into_iter().collect(),
            };
            self.member_names += names.len();
            let record = &mut records[id];
            record.fields.push(Field { name: member.name, ty, offset, align });
            let repeats =
                names.into_iter().filter(|&name| record.by_name.insert(name, index).is_some());
            if let Some(name) = repeats.min() {
                self.error(
                    member.span,
                    format!("there is already a member '{}'", &self.session.symbols[name]),
                );
            }
        }
        layout.size = layout.size.next_multiple_of(layout.align.into());
        if layout.size > MAX_OBJECT_SIZE {
            self.error(span, format!("this type is larger than {MAX_OBJECT_SIZE} bytes"));
            layout.size = 0;
        }
        self.program.types.records[id].layout = Some(layout);
    }

    fn member_type(&mut self, member: &Member, is_last: bool) -> Qualified {
        let Qualified { ty, mut qualifiers } = member.ty;
        let is_flexible = is_last && matches!(ty, Type::Array(_));
        let message = match ty {
            Type::Image(..) | Type::Sampler | Type::Event => {
                format!("a member cannot be '{}'", self.spell(ty))
            }
            _ if self.program.types.layout(ty).is_none() && !is_flexible => {
                format!("the member's type, '{}', is incomplete", self.spell(ty))
            }
            _ if qualifiers.space.take().is_some_and(|space| space != AddressSpace::Private) => {
                "a member cannot have an address space of its own".to_owned()
            }
            _ => return Qualified { ty, qualifiers },
        };
        self.error(member.span, message);
        Type::Error.into()
    }
}
