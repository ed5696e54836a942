//! The predefined macros. Each is defined when its name is first met, so the rest cost nothing.

use manylane_builtins::constant;

use super::expand::escaped;
use super::macros::{Macro, MacroKind};
use super::query::FeatureTest;
use super::{Preprocessor, Result};
use crate::lex::{self, Symbol, Token, TokenKind};
use crate::source::Span;
use crate::types::integer;

/// A macro whose value depends on where it is used.
#[derive(Clone, Copy, PartialEq)]
pub enum Computed {
    File,
    Line,
    Counter,
    IncludeLevel,
    FeatureTest(FeatureTest),
}

impl Preprocessor<'_> {
    pub(super) fn predefined(&mut self, symbol: Symbol) -> Option<Macro> {
        let name = self.session.symbols.shared(symbol);
        let computed = match &*name {
            "__FILE__" => Computed::File,
            "__LINE__" => Computed::Line,
            "__COUNTER__" => Computed::Counter,
            "__INCLUDE_LEVEL__" => Computed::IncludeLevel,
            _ if let Some(Ok(query)) = name.strip_prefix("__").map(str::parse) => {
                Computed::FeatureTest(query)
            }
            _ => {
                let (params, body) = self.predefined_text(&name)?;
                let text = format!("{name}{params} {body}");
                let line = lex::tokenize(&mut self.session, "<predefined>", &text);
                return self.parse_definition(&line[..line.len() - 1]).ok();
            }
        };
        Some(Macro { span: Span::NONE, kind: MacroKind::Computed(computed), body: Vec::new() })
    }

    /// The parameter list, if any, and the body.
    fn predefined_text(&self, name: &str) -> Option<(&'static str, String)> {
        let Preprocessor { options, dialect, .. } = *self;
        let listed = |names: &[String]| names.iter().any(|known| known == name);
        let body = match name {
            "__OPENCL_C_VERSION__" => return Some(("", options.version().to_string())),
            "__OPENCL_VERSION__" | "CL_VERSION_3_1" => "310",
            "CL_VERSION_1_0" => "100",
            "CL_VERSION_1_1" => "110",
            "CL_VERSION_1_2" => "120",
            "CL_VERSION_2_0" => "200",
            "CL_VERSION_3_0" => "300",
            // Left undefined, these would compare equal, and portable code would swap its bytes.
            "__BYTE_ORDER__" | "__ORDER_LITTLE_ENDIAN__" => "1234",
            "__ORDER_BIG_ENDIAN__" => "4321",
            _ if let Some(body) = type_macro(name, dialect.address_bits) => {
                return Some(("", body));
            }
            "__ENDIAN_LITTLE__" | "__LITTLE_ENDIAN__" | "__STDC__" | "__MANYLANE__" => "1",
            "__STDC_VERSION__" => "199901L",
            "__IMAGE_SUPPORT__" if dialect.has("__opencl_c_images") => "1",
            "__FAST_RELAXED_MATH__" if options.fast_relaxed_math => "1",
            "FP_FAST_FMAF" if dialect.has_fma => "1",
            "FP_FAST_FMA" if dialect.has_fma && dialect.has("cl_khr_fp64") => "1",
            "NULL" => "((void *)0)",
            // A build depends on its input alone, so that it can be cached. C lets the date be fixed.
            "__DATE__" => "\"Jan  1 1970\"",
            "__TIME__" => "\"00:00:00\"",
            "ATOMIC_VAR_INIT" if options.version() >= 200 => return Some(("(x)", "(x)".into())),
            "__kernel_exec" | "kernel_exec" => {
                let body = "__kernel __attribute__((work_group_size_hint(X, 1, 1))) \
                            __attribute__((vec_type_hint(T)))";
                return Some(("(X, T)", body.into()));
            }
            _ if name.starts_with("cl_") && listed(&dialect.extensions) => "1",
            _ if name.starts_with("__")
                && options.version() >= 200
                && listed(&dialect.features) =>
            {
                "1"
            }
            _ => constant(name)?,
        };
        Some(("", body.into()))
    }

    pub(super) fn compute(&mut self, computed: Computed, name: Token) -> Result<Token> {
        let position = self.session.sources.position(name.span);
        let (kind, text) = match computed {
            Computed::File => {
                let file: String = escaped(position.map_or("", |at| at.file)).collect();
                (TokenKind::String, format!("\"{file}\""))
            }
            Computed::Line => (TokenKind::Number, position.map_or(0, |at| at.line).to_string()),
            Computed::Counter => {
                self.counter += 1;
                (TokenKind::Number, (self.counter - 1).to_string())
            }
            Computed::IncludeLevel => {
                (TokenKind::Number, self.files.len().saturating_sub(1).to_string())
            }
            Computed::FeatureTest(query) if self.sees_parenthesis() => {
                (TokenKind::Number, self.answer(query, name)?.to_string())
            }
            Computed::FeatureTest(_) => return Ok(name),
        };
        self.charge_bytes(text.len(), name.span)?;
        self.charge_tokens(1, name.span)?;
        let span = name.span.within(self.session.sources.add_expansion(name.symbol, name.span));
        Ok(self.made(kind, &text, Token { span, ..name }))
    }
}

/// The body of `__INT_MAX__`, `__SIZEOF_LONG__`, `__UINT32_TYPE__` or one of their kin, on which
/// headers such as `<stdint.h>` and `<float.h>` are built.
fn type_macro(name: &str, address_bits: u32) -> Option<String> {
    let name = name.strip_prefix("__")?.strip_suffix("__")?;
    let bits_of = |ty| match ty {
        "INT8" => Some(8),
        "INT16" | "SHORT" => Some(16),
        "INT32" | "INT" | "FLOAT" => Some(32),
        "INT64" | "INTMAX" | "LONG" | "DOUBLE" => Some(64),
        "INTPTR" | "POINTER" | "SIZE" | "SIZE_T" | "PTRDIFF" | "PTRDIFF_T" => Some(address_bits),
        _ => None,
    };
    if let Some(ty) = name.strip_prefix("SIZEOF_") {
        return Some((bits_of(ty)? / 8).to_string());
    }
    let (ty, property) = name.split_once('_')?;
    let is_signed = !ty.starts_with('U') && ty != "SIZE";
    let element = bits_of(ty.trim_start_matches('U')).map(|bits| integer(bits, is_signed));
    Some(match (ty, property) {
        ("FLT" | "DBL", _) | ("CHAR", "BIT") | ("SCHAR" | "SHRT", "MAX") => constant(name)?.into(),
        (_, "TYPE") => {
            let sign = if is_signed { "signed" } else { "unsigned" };
            format!("{sign} {}", integer(element?.bits(), true).name())
        }
        (_, "MAX") => {
            let name = element?.name().to_uppercase().replace("SHORT", "SHRT");
            constant(&format!("{name}_MAX"))?.into()
        }
        _ => return None,
    })
}
