//! Declaration specifiers and qualifiers.

use manylane_ir::{AddressSpace, ImageAccess};
use smallvec::SmallVec;

use super::keyword::{Basic, Keyword};
use super::{Parser, Result};
use crate::check::{Alias, Attributes, Declaration, Meaning, StorageClass};
use crate::lex::{Punct, Symbol};
use crate::source::Span;
use crate::types::{Element, Qualified, Qualifiers, Type, integer};

impl Parser<'_> {
    /// Whether specifiers start so many tokens on.
    pub(super) fn starts_type(&self, distance: usize) -> bool {
        let Some(name) = self.ahead(distance).identifier() else { return false };
        match if distance == 0 { self.keyword } else { self.keyword_ahead(distance) } {
            Some(keyword) => keyword.is_specifier(),
            None => matches!(self.check.meaning(name), Some(Meaning::Typedef(_))),
        }
    }

    /// specifiers: (storage-class | qualifier | type-specifier | attributes)+
    ///
    /// The result has no name yet.
    pub(super) fn specifiers(&mut self) -> Result<Declaration> {
        use Keyword::*;
        let mut declaration = Declaration {
            name: Symbol::EMPTY,
            span: self.span(),
            ty: Type::Error.into(),
            params: None,
            storage: StorageClass::Plain,
            is_inline: false,
            is_kernel: false,
            is_deduced: false,
            attributes: Attributes::default(),
            base: Type::Error,
            alias: None,
        };
        let mut words = SmallVec::<[Basic; 4]>::new();
        let mut named = None;
        let mut access = None;
        let mut qualifiers = Qualifiers::default();
        self.entity_attributes(&mut declaration.attributes)?;
        loop {
            self.qualifiers(&mut qualifiers, &mut declaration.attributes)?;
            let span = self.span();
            let has_type = named.is_some() || !words.is_empty();
            match self.keyword {
                Some(Word(word)) if named.is_none() => words.push(word),
                Some(Struct | Union | Enum | Typeof | TypeofUnqual) | None if !has_type => {
                    named = Some(self.nested(|parser| parser.named_type(&mut declaration.alias))?);
                    continue;
                }
                Some(AutoType) if !has_type => {
                    named = Some(Type::Void.into());
                    declaration.is_deduced = true;
                }
                Some(Word(_) | Struct | Union | Enum) => {
                    return Err(self.fail(span, "there is already a type; is a ';' missing?"));
                }
                Some(Typedef | Extern | Static) if declaration.storage != StorageClass::Plain => {
                    self.check.error(span, "the declaration already has a storage class");
                }
                Some(Typedef) => declaration.storage = StorageClass::Typedef,
                Some(Extern) => declaration.storage = StorageClass::Extern,
                Some(Static) => declaration.storage = StorageClass::Static,
                Some(Inline) => declaration.is_inline = true,
                Some(Kernel) => declaration.is_kernel = true,
                Some(Access(given)) => {
                    if access.replace(given).is_some_and(|earlier| earlier != given) {
                        self.check.error(span, "the image already has an access qualifier");
                    }
                }
                Some(Ignored | Extension) => {}
                Some(Unsupported(message)) => return Err(self.fail(span, message)),
                _ if has_type => break,
                _ => return Err(self.expected("a type")),
            }
            self.next();
        }
        let base = named.unwrap_or_else(|| self.basic_type(&mut words, declaration.span).into());
        self.set_space(&mut qualifiers.space, base.qualifiers.space, declaration.span);
        let ty = self.available(base.ty, access, declaration.span);
        declaration.ty = Qualified { ty, qualifiers: qualifiers.and(base.qualifiers) };
        declaration.base = ty;
        Ok(declaration)
    }

    /// (const | volatile | restrict | address-space | attributes)*
    pub(super) fn qualifiers(
        &mut self,
        qualifiers: &mut Qualifiers,
        attributes: &mut Attributes,
    ) -> Result<()> {
        loop {
            self.attributes(attributes)?;
            self.set_space(&mut qualifiers.space, attributes.space.take(), self.span());
            match self.keyword {
                Some(Keyword::Const) => qualifiers.is_const = true,
                Some(Keyword::Volatile) => qualifiers.is_volatile = true,
                Some(Keyword::Restrict) => qualifiers.is_restrict = true,
                Some(Keyword::Space(space)) => {
                    self.set_space(&mut qualifiers.space, Some(space), self.span())
                }
                Some(Keyword::Nullability) => {}
                _ => return Ok(()),
            }
            self.next();
        }
    }

    pub(super) fn set_space(
        &mut self,
        space: &mut Option<AddressSpace>,
        new: Option<AddressSpace>,
        span: Span,
    ) {
        if new.is_some() && space.is_some() && new != *space {
            self.check.error(span, "the type already has an address space");
        }
        *space = new.or(*space);
    }

    /// A type specifier that is not made of [`Basic`] words. Its name, if any, goes in `alias`.
    fn named_type(&mut self, alias: &mut Option<Alias>) -> Result<Qualified> {
        match self.keyword {
            Some(Keyword::Struct | Keyword::Union) => return Ok(self.record()?.into()),
            Some(Keyword::Enum) => return self.enumeration(alias),
            Some(keyword) => {
                self.next();
                let mut ty = self.typeof_operand()?;
                if keyword == Keyword::TypeofUnqual {
                    ty.qualifiers = ty.qualifiers.of_value();
                }
                ty.qualifiers.space.take_if(|&mut space| space == AddressSpace::Private);
                return Ok(ty);
            }
            None => {}
        }
        let Some(name) = self.peek_name() else { return Err(self.expected("a type")) };
        let span = self.next().span;
        match self.check.meaning(name) {
            Some(Meaning::Typedef(ty)) => {
                *alias = Some(Alias::Typedef(name));
                return Ok(ty);
            }
            Some(Meaning::Unknown) => {}
            meaning => {
                let message = match &self.check.session.symbols[name] {
                    "queue_t" | "ndrange_t" | "clk_event_t" => {
                        "device enqueue is not supported".to_owned()
                    }
                    text => format!("'{text}' is not a type"),
                };
                let reported = self.fail(span, message);
                if self.peek().identifier().is_none() && !self.at(Punct::Star) {
                    return Err(reported);
                }
                if meaning.is_none() {
                    self.check.bind(name, Meaning::Typedef(Type::Error.into()), span);
                }
            }
        }
        Ok(Type::Error.into())
    }

    fn basic_type(&mut self, words: &mut [Basic], span: Span) -> Type {
        use Basic::*;
        words.sort();
        let (sign, rest) = match *words {
            [sign @ (Signed | Unsigned), ref rest @ ..] => (Some(sign), rest),
            ref rest => (None, rest),
        };
        let bits = match (sign, rest) {
            (None, [Void]) => return Type::Void,
            (None, [Bool]) => return Type::BOOL,
            (None, [Float]) => return Type::FLOAT,
            (None, [Double]) => return Type::DOUBLE,
            (_, [Char]) => 8,
            (_, [Short] | [Short, Int]) => 16,
            (_, [] | [Int]) => 32,
            (_, [Long] | [Long, Int] | [Long, Long] | [Long, Long, Int]) => 64,
            _ => {
                self.check.error(span, "these words do not make a type");
                return Type::Error;
            }
        };
        Type::scalar(integer(bits, sign != Some(Unsigned)))
    }

    /// Gives an image its access, and refuses types that the device lacks.
    fn available(&mut self, ty: Type, access: Option<ImageAccess>, span: Span) -> Type {
        let language = self.check.language;
        let problem = match (ty, access) {
            (Type::Image(..), _) if !language.has_images => "this device has no images",
            (Type::Image(kind, _), Some(access)) => return Type::Image(kind, access),
            (Type::Number(number), _)
                if number.element == Element::Double && !language.has_double =>
            {
                "this device lacks cl_khr_fp64"
            }
            (_, Some(_)) if ty != Type::Error => "only an image takes an access qualifier",
            _ => return ty,
        };
        self.check.error(span, problem);
        Type::Error
    }
}
