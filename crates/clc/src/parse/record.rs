//! Structs and unions, and the tags that they share with enums.

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::check::{Attributes, Declaration, Member, Tag};
use crate::lex::{Punct, Symbol, Token};
use crate::types::{RecordId, Type};

impl Parser<'_> {
    /// What a tag that has just been read stands for. One that is declared or defined here hides
    /// those of outer scopes.
    pub(super) fn known_tag(&self, tag: Option<Token>) -> Option<Tag> {
        let tags = &self.check.names.tags;
        let declares = self.at(Punct::LeftBrace) || self.at(Punct::Semicolon);
        let binding = if declares { tags.find_here(tag?.symbol) } else { tags.find(tag?.symbol) };
        binding.map(|binding| binding.meaning)
    }

    pub(super) fn bind_tag(&mut self, tag: Option<Token>, meaning: Tag) {
        let Some(tag) = tag else { return };
        if let Some(earlier) = self.check.names.tags.find_here(tag.symbol) {
            self.check.conflict(tag.span, "this tag is already taken", earlier.span);
        }
        self.check.names.tags.bind(tag.symbol, meaning, tag.span);
    }

    /// record: (struct | union) attributes (name | name? `{` member* `}` attributes)
    pub(super) fn record(&mut self) -> Result<Type> {
        let is_union = self.keyword == Some(Keyword::Union);
        let span = self.next().span;
        let mut attributes = Attributes::default();
        self.entity_attributes(&mut attributes)?;
        let tag = if self.at(Punct::LeftBrace) { None } else { Some(self.name()?) };
        let defines = self.at(Punct::LeftBrace);
        let records = &self.check.program.types.records;
        let id = match self.known_tag(tag) {
            Some(Tag::Record(id))
                if records[id].is_union == is_union && !(defines && records[id].is_begun) =>
            {
                id
            }
            Some(_) if !defines && !self.at(Punct::Semicolon) => {
                self.check.error(span, "the tag belongs to another kind of type");
                return Ok(Type::Error);
            }
            _ => {
                let id = self.check.add_record(is_union, tag.map(|tag| tag.symbol));
                self.bind_tag(tag, Tag::Record(id));
                id
            }
        };
        if tag.is_none_or(|tag| self.check.names.tags.find_here(tag.symbol).is_some()) {
            self.note_layout(id, &attributes);
        }
        if defines {
            self.check.program.types.records[id].is_begun = true;
            self.obey_pragmas();
            self.next();
            let mut members = Vec::new();
            while !self.at(Punct::RightBrace) && !self.at_end() {
                self.recovering(|parser| parser.members(&mut members));
            }
            self.expect(Punct::RightBrace)?;
            self.attributes(&mut attributes)?;
            self.note_layout(id, &attributes);
            self.check_size()?;
            self.check.complete_record(id, &members, self.pack, span);
        }
        Ok(Type::Record(id))
    }

    /// Keeps what attributes ask of a record's layout until its closing brace.
    fn note_layout(&mut self, id: RecordId, attributes: &Attributes) {
        let record = &mut self.check.program.types.records[id];
        record.is_packed |= attributes.packed;
        record.least_align = record.least_align.max(attributes.align.unwrap_or(1));
    }

    /// member: specifiers (declarator (`,` declarator)*)? `;`
    fn members(&mut self, members: &mut Vec<Member>) -> Result<()> {
        if self.eat(Punct::Semicolon) || self.static_assertion()? {
            return Ok(());
        }
        let specifiers = self.specifiers()?;
        if self.eat(Punct::Semicolon) {
            if let (Type::Record(id), None) = (specifiers.base, specifiers.alias)
                && self.check.program.types.records[id].name.is_none()
            {
                let Declaration { span, ty, attributes, .. } = specifiers;
                members.push(Member { name: None, span, ty, attributes });
            }
            return Ok(());
        }
        loop {
            let member = self.declarator(&specifiers)?;
            if self.at(Punct::Colon) {
                return Err(self.fail(self.span(), "OpenCL C has no bit-fields"));
            } else if member.name == Symbol::EMPTY {
                return Err(self.expected("a name"));
            } else if member.params.is_some() {
                return Err(self.fail(member.span, "a member cannot be a function"));
            }
            let Declaration { name, span, ty, attributes, .. } = member;
            members.push(Member { name: Some(name), span, ty, attributes });
            if !self.eat(Punct::Comma) {
                // The last member's `;` may be left out, as Clang allows.
                return if self.at(Punct::RightBrace) { Ok(()) } else { self.semicolon() };
            }
        }
    }
}
