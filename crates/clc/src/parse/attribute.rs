//! `__attribute__((...))`, `[[...]]` and `_Alignas`.

use manylane_ir::Unroll;

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::attribute::{Attribute, without_underscores};
use crate::check::{Attributes, VectorExtent};
use crate::lex::{Punct, Token, TokenKind};
use crate::source::Span;
use crate::types::{Element, Type, integer};

/// The greatest alignment that can be asked for.
pub const MAX_ALIGNMENT: u32 = 1 << 16;

/// What `aligned` without a number means to Clang.
const DEFAULT_ALIGNMENT: u32 = 16;

impl Parser<'_> {
    /// Attributes at the start of a declaration or statement, or beside the name that is declared.
    pub(super) fn entity_attributes(&mut self, attributes: &mut Attributes) -> Result<()> {
        while self.gnu_attributes(attributes)? || self.bracketed_attributes(attributes)? {}
        Ok(())
    }

    /// Attributes anywhere else. Here `[[...]]` can only qualify a type or make a vector of it.
    pub(super) fn attributes(&mut self, attributes: &mut Attributes) -> Result<()> {
        while self.gnu_attributes(attributes)? || self.at_bracketed_attributes(0) {
            let mut bracketed = Attributes::default();
            self.bracketed_attributes(&mut bracketed)?;
            attributes.space = bracketed.space.or(attributes.space);
            attributes.vector = bracketed.vector.or(attributes.vector);
        }
        Ok(())
    }

    pub(super) fn at_bracketed_attributes(&self, distance: usize) -> bool {
        (distance..distance + 2).all(|distance| self.ahead(distance).is(Punct::LeftBracket))
    }

    /// The distance to the first token, from this one on, that is no attribute or `__extension__`.
    pub(super) fn past_attributes(&self, mut distance: usize) -> usize {
        loop {
            distance = match self.keyword_ahead(distance) {
                Some(Keyword::Extension) => distance + 1,
                Some(Keyword::Attribute) => self.past_brackets(distance + 1),
                _ if self.at_bracketed_attributes(distance) => self.past_brackets(distance),
                _ => return distance,
            };
        }
    }

    /// The distance to the token after a bracket and its match.
    fn past_brackets(&self, mut distance: usize) -> usize {
        let mut depth = 0;
        loop {
            match self.ahead(distance).kind {
                TokenKind::Punct(Punct::LeftParen | Punct::LeftBracket) => depth += 1,
                TokenKind::Punct(Punct::RightParen | Punct::RightBracket) => depth -= 1,
                TokenKind::End => return distance,
                _ => {}
            }
            distance += 1;
            if depth <= 0 {
                return distance;
            }
        }
    }

    /// __attribute__ `((` (attribute? `,`)* attribute? `))` | _Alignas `(` ... `)`, if one is next.
    fn gnu_attributes(&mut self, attributes: &mut Attributes) -> Result<bool> {
        if self.eat_keyword(Keyword::Alignas) {
            let align = self.nested(|parser| parser.parenthesized(Self::alignas_operand))?;
            attributes.align = attributes.align.max(align);
            return Ok(true);
        } else if !self.eat_keyword(Keyword::Attribute) {
            return Ok(false);
        }
        let list = |parser: &mut Self| loop {
            if let Some(name) = parser.peek().identifier() {
                let attribute = Attribute::named(&parser.check.session.symbols[name]);
                parser.attribute(attribute, attributes)?;
            }
            if !parser.eat(Punct::Comma) {
                return Ok(true);
            }
        };
        self.nested(|parser| parser.parenthesized(|parser| parser.parenthesized(list)))
    }

    /// `[[` (((name `::`)? attribute)? `,`?)* `]]`, if that is next.
    fn bracketed_attributes(&mut self, attributes: &mut Attributes) -> Result<bool> {
        if !self.at_bracketed_attributes(0) {
            return Ok(false);
        }
        self.seek(self.position + 2);
        loop {
            let words = [0, 1, 2, 3].map(|i| self.ahead(i).spelling(&self.check.session.symbols));
            let mut attribute = None;
            if let [scope, ":", ":", name] = words {
                attribute = Attribute::in_scope(scope, name);
                self.seek(self.position + 3);
            }
            if self.peek().identifier().is_some() {
                self.nested(|parser| parser.attribute(attribute, attributes))?;
            }
            if !self.eat(Punct::Comma) {
                self.expect(Punct::RightBracket)?;
                return self.expect(Punct::RightBracket).map(|()| true);
            }
        }
    }

    /// attribute: name (`(` arguments `)`)?
    fn attribute(&mut self, attribute: Option<Attribute>, all: &mut Attributes) -> Result<()> {
        let Token { symbol, span, .. } = self.next();
        let name = self.check.session.symbols.shared(symbol);
        let name = without_underscores(&name);
        if self.at(Punct::LeftParen) && self.ahead(1).is(Punct::RightParen) {
            self.seek(self.position + 2);
        }
        let has_arguments = self.at(Punct::LeftParen);
        match attribute.unwrap_or(Attribute::Hint) {
            Attribute::Aligned if has_arguments => {
                let count = self.parenthesized(Self::count)?;
                all.align = all.align.max(Some(self.alignment(count.into(), span)));
            }
            Attribute::Aligned => all.align = all.align.max(Some(DEFAULT_ALIGNMENT)),
            Attribute::Packed => all.packed = true,
            Attribute::Mode => all.mode = Some(self.parenthesized(Self::mode)?),
            Attribute::ExtVectorType => {
                all.vector = Some(VectorExtent::Lanes(self.parenthesized(Self::count)?))
            }
            Attribute::VectorSize => {
                all.vector = Some(VectorExtent::Bytes(self.parenthesized(Self::count)?))
            }
            Attribute::Space(space) => self.set_space(&mut all.space, Some(space), span),
            Attribute::Overloadable => all.overloadable = true,
            Attribute::GnuInline => all.gnu_inline = true,
            Attribute::InternalLinkage => all.internal_linkage = true,
            Attribute::Inlining(inlining) => all.inlining = inlining,
            Attribute::UnrollHint if has_arguments => {
                all.unroll = unroll_by(self.parenthesized(Self::count)?)
            }
            Attribute::UnrollHint => all.unroll = Unroll::Fully,
            attribute @ (Attribute::RequiredGroupSize | Attribute::GroupSizeHint) => {
                let [x, y, z] = self.parenthesized(Self::extents)?;
                all.report(name, format!("{x},{y},{z}"));
                if attribute == Attribute::RequiredGroupSize {
                    all.required_group_size = Some([x, y, z]);
                }
            }
            Attribute::RequiredSubGroupSize => {
                let size = self.parenthesized(Self::count)?;
                self.check.required_sub_group_sizes.push((size, span));
                all.required_sub_group_size = Some(size);
                all.report(name, size.to_string());
            }
            Attribute::VectorTypeHint => {
                let ty = self.parenthesized(Self::type_name)?.ty;
                all.report(name, self.check.spell(ty));
            }
            Attribute::Hint if has_arguments => self.seek(self.position + self.past_brackets(0)),
            Attribute::Hint => {}
            Attribute::Refused => {
                return Err(self.fail(span, format!("the attribute '{name}' is not supported")));
            }
        }
        Ok(())
    }

    /// One of GCC's machine modes, as a type of its kind and width.
    fn mode(&mut self) -> Result<Element> {
        let name = self.name()?;
        Ok(match without_underscores(&self.check.session.symbols[name.symbol]) {
            "QI" | "byte" => Element::Char,
            "HI" => Element::Short,
            "SI" => Element::Int,
            "DI" => Element::Long,
            "word" | "pointer" => integer(self.check.config.address_bits, true),
            "HF" => Element::Half,
            "SF" => Element::Float,
            "DF" if self.check.language.has_double => Element::Double,
            _ => return Err(self.fail(name.span, "this mode is not supported")),
        })
    }

    /// Gives a number the width that `mode` asks for.
    pub(super) fn apply_mode(&mut self, ty: &mut Type, attributes: &Attributes, span: Span) {
        match (ty, attributes.mode) {
            (_, None) => {}
            (Type::Number(number), Some(mode)) if number.element.is_float() == mode.is_float() => {
                let resized = integer(mode.bits(), number.element.is_signed());
                number.element = if mode.is_float() { mode } else { resized };
            }
            (ty, _) => _ = self.check.reject(span, &[*ty], "the mode does not suit this type"),
        }
    }

    /// type-name | constant. Zero asks for nothing.
    fn alignas_operand(&mut self) -> Result<Option<u32>> {
        if self.starts_type(0) {
            return self.type_name().map(|ty| Some(self.check.program.types.align_of(ty)));
        }
        let span = self.span();
        let value = self.integer_constant("an alignment")?.filter(|&value| value != 0);
        Ok(value.map(|value| self.alignment(value, span)))
    }

    /// A positive constant; 1 after an error.
    fn count(&mut self) -> Result<u32> {
        let span = self.span();
        let value = self.integer_constant("an attribute's argument")?.unwrap_or(1);
        Ok(u32::try_from(value).ok().filter(|&count| count > 0).unwrap_or_else(|| {
            self.check.error(span, format!("this must be positive and below 2^32, not {value}"));
            1
        }))
    }

    /// 1 after an error.
    fn alignment(&mut self, value: i128, span: Span) -> u32 {
        let is_valid = |&align: &u32| align.is_power_of_two() && align <= MAX_ALIGNMENT;
        u32::try_from(value).ok().filter(is_valid).unwrap_or_else(|| {
            let message = format!("an alignment must be a power of two, up to {MAX_ALIGNMENT}");
            self.check.error(span, message);
            1
        })
    }

    fn extents(&mut self) -> Result<[u32; 3]> {
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            self.expect(Punct::Comma)?;
            *extent = self.count()?;
        }
        Ok(extents)
    }
}

impl Attributes {
    fn report(&mut self, name: &str, arguments: String) {
        self.reported.retain(|earlier| !earlier.starts_with(name));
        self.reported.push(format!("{name}({arguments})"));
    }
}

pub fn unroll_by(count: u32) -> Unroll {
    if count <= 1 { Unroll::Never } else { Unroll::By(count) }
}
