//! Enums. An enum is its integer type.

use super::{Parser, Result};
use crate::check::{Alias, Attributes, Enumeration, Meaning, Tag};
use crate::lex::{Punct, Token};
use crate::types::{Element, Qualified, Type, integer};

struct Enumerator {
    name: Token,
    value: i128,
}

impl Parser<'_> {
    /// enumeration: enum attributes name? (`:` type-name)? (`{` enumerators `}` attributes)?
    pub(super) fn enumeration(&mut self, alias: &mut Option<Alias>) -> Result<Qualified> {
        let position = self.position;
        self.next();
        let mut attributes = Attributes::default();
        self.entity_attributes(&mut attributes)?;
        let is_anonymous = self.at(Punct::LeftBrace) || self.at(Punct::Colon);
        let tag = if is_anonymous { None } else { Some(self.name()?) };
        *alias = tag.map(|tag| Alias::Enum(tag.symbol));
        let fixed = self.underlying_type()?;
        let defines = self.at(Punct::LeftBrace);
        let known = self.known_tag(tag);
        let mut enumeration = match known {
            Some(Tag::Enum(earlier)) if !earlier.is_defined => earlier,
            Some(Tag::Enum(earlier)) if !defines => return Ok(earlier.ty),
            Some(Tag::Record(_)) if !defines => {
                return Err(self.fail(self.tokens[position].span, "this is not the tag of an enum"));
            }
            // GNU C lets an enum be used ahead of the definition that settles its type.
            _ => Enumeration {
                ty: self.check.early_enums.get(&position).copied().unwrap_or(Type::UINT.into()),
                first_mention: position,
                is_defined: false,
                is_packed: false,
                align: None,
            },
        };
        let was_mentioned = enumeration.first_mention != position;
        let assumed = enumeration.ty;
        let enumerators = if defines { self.enumerators(fixed)? } else { Vec::new() };
        if defines {
            self.attributes(&mut attributes)?;
        }
        enumeration.is_defined = defines;
        enumeration.is_packed |= attributes.packed;
        enumeration.align = enumeration.align.max(attributes.align);
        if let Some(fixed) = fixed {
            enumeration.ty = Type::scalar(fixed).into();
        } else if defines {
            let narrowest = if enumeration.is_packed { 8 } else { 32 };
            enumeration.ty = self.settle_enumerators(&enumerators, narrowest).into();
            self.apply_mode(&mut enumeration.ty.ty, &attributes, self.tokens[position].span);
        }
        enumeration.ty.qualifiers.align_to(enumeration.align);
        if !was_mentioned {
            self.bind_tag(tag, Tag::Enum(enumeration));
        } else if let Some(tag) = tag {
            self.check.names.tags.bind(tag.symbol, Tag::Enum(enumeration), tag.span);
            if enumeration.ty != assumed {
                self.check.early_enums.insert(enumeration.first_mention, enumeration.ty);
            }
        }
        Ok(enumeration.ty)
    }

    /// (`:` type-name)?
    fn underlying_type(&mut self) -> Result<Option<Element>> {
        if !(self.at(Punct::Colon) && self.starts_type(1)) {
            return Ok(None);
        }
        let span = self.next().span;
        match self.nested(Self::specifiers)?.ty.ty {
            ty if ty.is_integer() => Ok(ty.as_scalar()),
            _ => Err(self.fail(span, "an enum's type must be an integer")),
        }
    }

    /// enumerators: `{` (name attributes (`=` constant)? `,`?)* `}`
    fn enumerators(&mut self, fixed: Option<Element>) -> Result<Vec<Enumerator>> {
        self.next();
        let mut all = Vec::new();
        let mut value = 0;
        while !self.at(Punct::RightBrace) {
            let name = self.name()?;
            self.entity_attributes(&mut Attributes::default())?;
            if self.eat(Punct::Eq) {
                value = self.integer_constant("an enumerator")?.unwrap_or(value);
            }
            let element = fixed.unwrap_or(type_for(value, value, 32, value <= i32::MAX.into()));
            if fixed.is_some() && value < 0 && !element.is_signed() {
                // Clang takes `~0` and `1 << 31` for an unsigned type, and wraps them.
                value += 1 << element.bits();
            }
            if fixed.is_some() && !holds(element, value) {
                self.check.error(name.span, format!("the enum's type cannot hold {value}"));
            }
            let meaning = Meaning::Constant(Type::scalar(element), value as u64);
            self.check.bind(name.symbol, meaning, name.span);
            all.push(Enumerator { name, value });
            value += 1;
            if !self.eat(Punct::Comma) {
                break;
            }
        }
        self.expect(Punct::RightBrace)?;
        Ok(all)
    }

    /// Yields the enum's type. As in C23, the enumerators get it too if one of them is no `int`.
    fn settle_enumerators(&mut self, enumerators: &[Enumerator], narrowest: u32) -> Type {
        let values = || enumerators.iter().map(|enumerator| enumerator.value);
        let least = values().fold(0, i128::min);
        let ty = Type::scalar(type_for(least, values().fold(0, i128::max), narrowest, least < 0));
        if !values().all(|value| holds(Element::Int, value)) {
            for &Enumerator { name, value } in enumerators {
                let meaning = Meaning::Constant(ty, value as u64);
                self.check.names.ordinary.bind(name.symbol, meaning, name.span);
            }
        }
        ty
    }
}

fn holds(element: Element, value: i128) -> bool {
    let end = 1 << (element.bits() - u32::from(element.is_signed()));
    value < end && value >= if element.is_signed() { -end } else { 0 }
}

/// The narrowest integer type of `bits` or more that holds both values.
fn type_for(least: i128, greatest: i128, mut bits: u32, signed: bool) -> Element {
    while bits < 64 && ![least, greatest].iter().all(|&value| holds(integer(bits, signed), value)) {
        bits *= 2;
    }
    integer(bits, signed)
}
