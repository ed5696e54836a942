//! `#pragma` and `_Pragma`. Those that we do not know are dropped without a word.

use rustc_hash::FxHashMap;

use super::expand::FrameKind;
use super::macros::MacroBinding;
use super::{Preprocessor, Result};
use crate::attribute::Attribute;
use crate::lex::{Pragma, PragmaKind, Punct, Symbol, Token, TokenKind};
use crate::source::{Author, Span};

/// What pragmas have pushed.
#[derive(Default)]
pub struct Stacks {
    pack: Option<u32>,
    packs: Vec<Option<u32>>,
    macros: FxHashMap<Symbol, Vec<MacroBinding>>,
}

impl Preprocessor<'_> {
    pub(super) fn pragma_directive(&mut self, line: &[Token], span: Span) -> Result<()> {
        if !self.in_arguments {
            return self.pragma(line, span);
        }
        // A pragma within a macro's argument takes effect where the argument is substituted.
        // It is turned into `_Pragma("...")`, which can be part of the argument.
        let keyword = Token::new(TokenKind::Identifier, self.names.pragma, span);
        let punct = |punct| Token::new(TokenKind::Punct(punct), Symbol::EMPTY, span);
        let text = self.stringify(line, keyword)?;
        let tokens = vec![keyword, punct(Punct::LeftParen), text, punct(Punct::RightParen)];
        self.push_frame(tokens, FrameKind::Replacement(self.names.pragma));
        Ok(())
    }

    pub(super) fn pragma_operator(&mut self, keyword: Token) -> Result<()> {
        let mut operand = Vec::new();
        if self.sees_parenthesis() {
            operand = self.parenthesized(keyword)?;
        }
        let [text @ Token { kind: TokenKind::String, .. }] =
            self.expand_list(operand, keyword.span)?[..]
        else {
            self.error(keyword.span, "'_Pragma' needs a string in parentheses");
            return Ok(());
        };
        let quoted = self.spelling(&text);
        let pieces: Vec<_> = quoted[1..quoted.len() - 1]
            .split(r"\\")
            .map(|piece| piece.replace("\\\"", "\""))
            .collect();
        let line =
            self.scan_text("<_Pragma>", pieces.join("\\").into(), Author::User, keyword.span)?;
        self.pragma(&line, keyword.span)
    }

    fn pragma(&mut self, line: &[Token], span: Span) -> Result<()> {
        let words: Vec<_> =
            line.iter().take(6).map(|token| token.spelling(&self.session.symbols)).collect();
        let kind = match words[..] {
            ["unroll", ..] => PragmaKind::Unroll(self.expand_list(line[1..].to_vec(), span)?),
            ["GCC", "unroll", ..] | ["clang", "loop", "unroll_count", ..] => {
                let skipped = if words[0] == "GCC" { 2 } else { 3 };
                let end = line
                    .iter()
                    .position(|token| token.is(Punct::RightParen))
                    .filter(|_| skipped == 3);
                let count = &line[skipped..end.map_or(line.len(), |close| close + 1)];
                PragmaKind::Unroll(self.expand_list(count.to_vec(), span)?)
            }
            ["clang", "loop", "unroll", "(", "full" | "enable", ..] => {
                PragmaKind::Unroll(Vec::new())
            }
            ["nounroll", ..] | ["clang", "loop", "unroll", "(", "disable", ..] => {
                PragmaKind::Unroll(vec![self.made(TokenKind::Number, "1", line[0])])
            }
            ["OPENCL" | "STDC", "FP_CONTRACT", state @ ("ON" | "OFF" | "DEFAULT"), ..] => {
                PragmaKind::Contract(state != "OFF")
            }
            ["OPENCL" | "STDC", "FP_CONTRACT", ..] => {
                self.session
                    .diagnostics
                    .warning(span, "expected ON, OFF or DEFAULT; this is ignored");
                return Ok(());
            }
            ["OPENCL", "EXTENSION", name, ":", "enable"]
                if name != "all" && !self.dialect.has(name) =>
            {
                let message = format!("this device has no extension '{name}'");
                self.session.diagnostics.warning(line[2].span, message);
                return Ok(());
            }
            ["clang", "fp", "contract", "(", state, ..] => PragmaKind::Contract(state != "off"),
            ["pack", ..] => PragmaKind::Pack(self.pack(&line[1..], span)?),
            ["options", "align", "=", mode] | ["align", "=", mode] => {
                let stacks = &mut self.pragma_stacks;
                if mode == "reset" {
                    stacks.pack = stacks.packs.pop().flatten();
                } else {
                    stacks.packs.push(stacks.pack);
                    stacks.pack = (mode == "packed").then_some(1);
                }
                PragmaKind::Pack(stacks.pack)
            }
            ["clang", "attribute", ..] => {
                let line = self.expand_list(line.to_vec(), span)?;
                let mut named =
                    line.iter().filter_map(|token| Attribute::named(self.spelling(token)));
                if !named.all(Attribute::is_hint) {
                    self.error(
                        span,
                        "this pragma is not supported; put the attribute on each declaration",
                    );
                }
                return Ok(());
            }
            ["GCC", "error", ..] => {
                let message = self.text_of(&line[2..])?;
                self.error(span, message);
                return Ok(());
            }
            ["once"] => {
                self.mark_once();
                return Ok(());
            }
            [action @ ("push_macro" | "pop_macro"), "(", quoted, ")"] => {
                let push = action == "push_macro";
                let name = quoted.trim_matches('"').to_owned();
                self.push_or_pop_macro(&name, push);
                return Ok(());
            }
            ["manylane", "preprocessed"] => {
                self.verbatim = true;
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.pragmas.push(Pragma { position: self.output.len(), kind });
        Ok(())
    }

    fn push_or_pop_macro(&mut self, name: &str, push: bool) {
        let name = self.session.symbols.intern(name);
        let stack = self.pragma_stacks.macros.entry(name).or_default();
        if push {
            stack.push(self.bindings[name].clone());
        } else if let Some(binding) = stack.pop() {
            self.bindings[name] = binding;
        }
    }

    /// Obeys `pack()`, `pack(n)`, `pack(push)`, `pack(push, n)` or `pack(pop)`.
    fn pack(&mut self, operands: &[Token], span: Span) -> Result<Option<u32>> {
        let operands = self.expand_list(operands.to_vec(), span)?;
        let words: Vec<_> =
            operands.iter().map(|token| token.spelling(&self.session.symbols)).collect();
        let stacks = &mut self.pragma_stacks;
        if let ["(", "push", ..] = words[..] {
            stacks.packs.push(stacks.pack);
        }
        match words[..] {
            ["(", "push", ")"] => {}
            ["(", "pop", ")"] => stacks.pack = stacks.packs.pop().flatten(),
            ["(", ")"] | ["(", "0", ")"] => stacks.pack = None,
            ["(", size, ")"] | ["(", "push", ",", size, ")"]
                if let Ok(size @ (1 | 2 | 4 | 8 | 16)) = size.parse() => stacks.pack = Some(size),
            // To ignore it would lay structs out differently from the host's.
            _ => self.error(span, "expected pack(), pack(N), pack(push), pack(push, N) or pack(pop), where N is 1, 2, 4, 8 or 16"),
        }
        Ok(self.pragma_stacks.pack)
    }
}
