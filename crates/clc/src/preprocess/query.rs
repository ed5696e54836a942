//! `__has_attribute` and its kin, which answer from the tables that the parser goes by.

use strum::EnumString;

use super::{Preprocessor, Result};
use crate::attribute::{Attribute, without_underscores};
use crate::lex::{Token, TokenKind};
use crate::{check, parse::Keyword};

/// A question that a program can put to the compiler, by its macro's name less the leading `__`.
#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum FeatureTest {
    HasAttribute,
    HasCAttribute,
    HasDeclspecAttribute,
    HasBuiltin,
    HasFeature,
    HasExtension,
    HasInclude,
    HasIncludeNext,
    HasWarning,
    IsIdentifier,
}

/// Clang's names for what we have too.
const FEATURES: &[&str] = &[
    "attribute_deprecated_with_message",
    "attribute_ext_vector_type",
    "attribute_overloadable",
    "attribute_unused_on_fields",
    "enumerator_attributes",
    "nullability",
];

/// Those that Clang counts as extensions only, since C99 lacks them.
const EXTENSIONS: &[&str] = &[
    "c_alignas",
    "c_alignof",
    "c_attributes",
    "c_countof",
    "c_fixed_enum",
    "c_generic_selection_with_controlling_type",
    "c_generic_selections",
    "c_static_assert",
    "cxx_binary_literals",
    "overloadable_unmarked",
    "statement_attributes_with_gnu_syntax",
];

impl Preprocessor<'_> {
    /// Reads the parentheses that follow the query's `name`.
    pub(super) fn answer(&mut self, query: FeatureTest, name: Token) -> Result<u32> {
        use FeatureTest::*;
        let mut operand = self.parenthesized(name)?;
        match query {
            HasInclude | HasIncludeNext => {
                return Ok(self.has_include(operand, query == HasIncludeNext, name.span)?.into());
            }
            HasAttribute | HasCAttribute => operand = self.expand_list(operand, name.span)?,
            _ => {}
        }
        let words: Vec<_> = operand.iter().map(|token| self.spelling(token)).collect();
        let keyword = |word| Keyword::named(word, self.options.version());
        let is_taken = |found: Option<_>| found.is_some_and(|found| found != Attribute::Refused);
        let answer = match (query, &words[..]) {
            (HasAttribute, [word]) => is_taken(Attribute::named(word)),
            (HasCAttribute, [scope, ":", ":", word]) => is_taken(Attribute::in_scope(scope, word)),
            (HasCAttribute, [word]) => return Ok(standard_attribute_date(word)),
            (HasBuiltin, [word]) => {
                word.starts_with("__builtin_") && keyword(word).is_some() || check::is_builtin(word)
            }
            (HasFeature | HasExtension, [word]) => {
                let word = without_underscores(word);
                FEATURES.contains(&word) || query == HasExtension && EXTENSIONS.contains(&word)
            }
            (IsIdentifier, [word]) => {
                operand[0].kind == TokenKind::Identifier && keyword(word).is_none()
            }
            // We have no `__declspec`, and our warnings have no names.
            (HasDeclspecAttribute | HasWarning, _) => false,
            _ => {
                self.error(name.span, format!("'{}' needs one name", self.spelling(&name)));
                false
            }
        };
        Ok(answer.into())
    }
}

/// The year and month in which C took an attribute in, as Clang gives them; otherwise 0.
fn standard_attribute_date(name: &str) -> u32 {
    match without_underscores(name) {
        "deprecated" => 201904,
        "fallthrough" => 201910,
        "nodiscard" => 202003,
        "maybe_unused" => 202106,
        "noreturn" | "_Noreturn" => 202202,
        _ => 0,
    }
}
