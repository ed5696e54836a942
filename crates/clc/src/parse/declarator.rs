//! Declarators, parameter lists and type names.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::check::{Declaration, StorageClass, VectorExtent};
use crate::lex::{Punct, Symbol};
use crate::source::Span;
use crate::types::{Element, Qualified, Qualifiers, Type};

/// One step from the specifiers' type toward the declared one.
enum Derivation {
    Pointer(Qualifiers),
    Array(Option<u64>),
    Function(Vec<Declaration>),
}

type Derivations = SmallVec<[(Derivation, Span); 2]>;

impl Parser<'_> {
    /// type-name: specifiers abstract-declarator
    pub(super) fn type_name(&mut self) -> Result<Qualified> {
        let specifiers = self.specifiers()?;
        let declaration = self.declarator(&specifiers)?;
        if declaration.is_deduced
            || declaration.name != Symbol::EMPTY
            || declaration.storage != StorageClass::Plain
        {
            Err(self.fail(declaration.span, "expected a type, not a declaration"))
        } else if declaration.params.is_some() {
            Err(self.fail(declaration.span, "OpenCL C has no function types"))
        } else {
            Ok(declaration.ty)
        }
    }

    /// Reads a declarator, which may be abstract, and applies it to the specifiers.
    pub(super) fn declarator(&mut self, specifiers: &Declaration) -> Result<Declaration> {
        let mut declaration = specifiers.clone();
        let derivations = self.derivations(&mut declaration)?;
        self.apply_mode(&mut declaration.ty.ty, &declaration.attributes, declaration.span);
        if let Some(extent) = declaration.attributes.vector {
            declaration.ty.qualifiers.is_gnu_vector = matches!(extent, VectorExtent::Bytes(_));
            declaration.ty.ty = self.vector_type(declaration.ty.ty, extent, declaration.span);
        }
        for (derivation, span) in derivations {
            let ty = declaration.ty;
            match derivation {
                _ if declaration.params.is_some() => {
                    return Err(self.fail(span, "OpenCL C has no function pointers"));
                }
                Derivation::Pointer(qualifiers) => {
                    declaration.ty = Qualified { ty: self.check.pointer_to(ty, span), qualifiers };
                }
                Derivation::Array(length) => {
                    declaration.ty.ty = self.check.array_of(ty.ty, length, span)
                }
                Derivation::Function(params) => declaration.params = Some(params),
            }
        }
        let space = declaration.attributes.space.take();
        self.set_space(&mut declaration.ty.qualifiers.space, space, declaration.span);
        Ok(declaration)
    }

    fn vector_type(&mut self, scalar: Type, extent: VectorExtent, span: Span) -> Type {
        let vector =
            scalar.as_scalar().filter(|&element| element != Element::Bool).and_then(|element| {
                let size = element.bits() / 8;
                let lanes = match extent {
                    VectorExtent::Lanes(lanes) => lanes,
                    VectorExtent::Bytes(bytes) if bytes % size == 0 => bytes / size,
                    VectorExtent::Bytes(_) => return None,
                };
                matches!(lanes, 2..=4 | 8 | 16).then(|| Type::vector(element, lanes as u8))
            });
        vector.unwrap_or_else(|| {
            self.check.reject(span, &[scalar], "a vector has 2, 3, 4, 8 or 16 lanes of numbers");
            Type::Error
        })
    }

    /// declarator: (`*` qualifiers)* (name | `(` declarator `)`)? (`[` length `]` | `(` params `)`)*
    fn derivations(&mut self, declaration: &mut Declaration) -> Result<Derivations> {
        let mut derivations = Derivations::new();
        self.attributes(&mut declaration.attributes)?;
        while self.at(Punct::Star) {
            let span = self.next().span;
            let mut qualifiers = Qualifiers::default();
            self.qualifiers(&mut qualifiers, &mut declaration.attributes)?;
            derivations.push((Derivation::Pointer(qualifiers), span));
        }
        let mut inner = Derivations::new();
        if let Some(name) = self.peek_name() {
            declaration.name = name;
            declaration.span = self.next().span;
            self.entity_attributes(&mut declaration.attributes)?;
        } else if self.at(Punct::Caret) {
            return Err(self.refuse_block());
        } else if self.at(Punct::LeftParen)
            && !self.starts_type(self.past_attributes(1))
            && !self.ahead(1).is(Punct::RightParen)
        {
            inner = self
                .nested(|parser| parser.parenthesized(|parser| parser.derivations(declaration)))?;
        }
        let first_suffix = derivations.len();
        loop {
            self.attributes(&mut declaration.attributes)?;
            let span = self.span();
            let suffix = if self.eat(Punct::LeftBracket) {
                Derivation::Array(self.array_length(declaration)?)
            } else if self.at_old_style_params() {
                Derivation::Function(self.nested(Self::old_style_params)?)
            } else if self.at(Punct::LeftParen) {
                let name = declaration.name;
                Derivation::Function(
                    self.nested(|parser| parser.parenthesized(|parser| parser.params(name)))?,
                )
            } else {
                break;
            };
            derivations.push((suffix, span));
        }
        derivations[first_suffix..].reverse();
        derivations.extend(inner);
        Ok(derivations)
    }

    pub(super) fn refuse_block(&mut self) -> super::Reported {
        self.fail(self.span(), "blocks need device enqueue, which is not supported")
    }

    /// What follows `[`. Of the qualifiers that a parameter may have here, `restrict` is kept.
    fn array_length(&mut self, declaration: &mut Declaration) -> Result<Option<u64>> {
        let mut qualifiers = Qualifiers::default();
        self.eat_keyword(Keyword::Static);
        self.qualifiers(&mut qualifiers, &mut declaration.attributes)?;
        self.eat_keyword(Keyword::Static);
        declaration.ty.qualifiers.is_restrict |= qualifiers.is_restrict;
        if self.eat(Punct::RightBracket) {
            return Ok(None);
        }
        let span = self.span();
        let length = self.integer_constant("an array's length")?.unwrap_or(1);
        self.expect(Punct::RightBracket)?;
        Ok(Some(u64::try_from(length).unwrap_or_else(|_| {
            self.check.error(span, format!("an array's length cannot be {length}"));
            1
        })))
    }

    /// params: (specifiers declarator (`,` specifiers declarator)*)?
    fn params(&mut self, function: Symbol) -> Result<Vec<Declaration>> {
        let mut params = Vec::new();
        while !(params.is_empty() && self.at(Punct::RightParen)) {
            if self.at(Punct::Ellipsis) {
                let span = self.next().span;
                if &self.check.session.symbols[function] != "printf" {
                    self.check.error(span, "OpenCL C has no variadic functions");
                }
                break;
            }
            let specifiers = self.specifiers()?;
            if params.is_empty() && specifiers.ty.ty == Type::Void && self.at(Punct::RightParen) {
                break;
            }
            let mut param = self.declarator(&specifiers)?;
            self.check.adjust_param(&mut param);
            params.push(param);
            if !self.eat(Punct::Comma) {
                break;
            }
        }
        Ok(params)
    }

    /// Whether a list of names comes next, and then a declaration, as in K&R C.
    fn at_old_style_params(&self) -> bool {
        let is_name =
            |distance| self.ahead(distance).identifier().is_some() && !self.starts_type(distance);
        let mut distance = 1;
        while is_name(distance) && self.ahead(distance + 1).is(Punct::Comma) {
            distance += 2;
        }
        self.at(Punct::LeftParen)
            && is_name(distance)
            && self.ahead(distance + 1).is(Punct::RightParen)
            && self.starts_type(self.past_attributes(distance + 2))
    }

    /// old-style-params: `(` name (`,` name)* `)` (specifiers declarator (`,` declarator)* `;`)+
    fn old_style_params(&mut self) -> Result<Vec<Declaration>> {
        let mut names = Vec::new();
        while !self.next().is(Punct::RightParen) {
            names.push(self.name()?);
        }
        let mut declared = FxHashMap::default();
        while !self.at(Punct::LeftBrace) {
            let specifiers = self.specifiers()?;
            loop {
                let mut param = self.declarator(&specifiers)?;
                self.check.adjust_param(&mut param);
                declared.insert(param.name, param);
                if !self.eat(Punct::Comma) {
                    break;
                }
            }
            self.expect(Punct::Semicolon)?;
        }
        let params = names.iter().map(|name| declared.remove(&name.symbol));
        let params = params.collect::<Option<_>>().filter(|_| declared.is_empty());
        params.ok_or_else(|| self.fail(names[0].span, "these names differ from those declared"))
    }
}
