//! Labels, and the statements that go to them: `switch`, `goto`, `break` and `continue`.

use std::mem;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::lex::{Punct, Symbol, Token};
use crate::source::Span;
use crate::tree::{Label, LabelHints, Statement, VariableId};
use crate::types::Type;

/// The most cases that the ranges of one program add.
const MAX_RANGED_CASES: i128 = 1 << 17;

/// The control flow of the function that is being read.
#[derive(Default)]
pub struct Flow {
    pub statements: Vec<Statement>,
    pub break_to: Option<Label>,
    pub continue_to: Option<Label>,
    switch: Option<Switch>,
    named: FxHashMap<Symbol, NamedLabel>,
    /// The position of each `goto`'s name, and the label that it means.
    gotos: Vec<(usize, Symbol)>,
    /// The labels of the statement expression that is being read.
    enclosed: Vec<Symbol>,
}

struct NamedLabel {
    label: Label,
    defined_at: Option<Span>,
    /// The tokens that may jump here: no jump enters a statement expression.
    reach: Range<usize>,
}

struct Switch {
    ty: Type,
    cases: Vec<(u64, Label)>,
    default: Option<Label>,
    /// Where each value, and `default`, stands.
    seen: FxHashMap<Option<u64>, Span>,
    /// The first variable that is declared within the body.
    first_variable: VariableId,
}

impl Parser<'_> {
    pub(super) fn label(&mut self) -> Label {
        self.check.program.labels.push(LabelHints::default())
    }

    pub(super) fn emit(&mut self, statement: Statement) {
        self.flow.statements.push(statement);
    }

    /// Checks a function's jumps, and yields its statements.
    pub(super) fn finish_flow(&mut self) -> Vec<Statement> {
        let Flow { statements, named, gotos, .. } = mem::take(&mut self.flow);
        for (position, label) in gotos {
            let Token { symbol, span, .. } = self.tokens[position];
            if named[&label].defined_at.is_none() {
                self.fail(
                    span,
                    format!("there is no label '{}'", &self.check.session.symbols[symbol]),
                );
            } else if !named[&label].reach.contains(&position) {
                self.fail(span, "'goto' cannot enter a statement expression");
            }
        }
        statements
    }

    /// Reads statements into a list of their own, which jumps may leave but not enter.
    pub(super) fn enclosed<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (Vec<Statement>, T) {
        let start = self.position;
        let switch = self.flow.switch.take();
        let statements = mem::take(&mut self.flow.statements);
        let labels = mem::take(&mut self.flow.enclosed);
        let result = read(self);
        self.flow.switch = switch;
        for name in mem::replace(&mut self.flow.enclosed, labels) {
            self.named_label(name).reach = start..self.position;
        }
        (mem::replace(&mut self.flow.statements, statements), result)
    }

    /// (name `:` | case case-values `:` | default `:`)*
    ///
    /// Yields whether there were any.
    pub(super) fn labels(&mut self) -> Result<bool> {
        // Cases in a row share a label.
        let start = self.position;
        let mut shared = None;
        loop {
            let span = self.span();
            if self.eat_keyword(Keyword::Case) {
                for value in self.case_values()? {
                    self.case(Some(value), &mut shared, span);
                }
            } else if self.eat_keyword(Keyword::Default) {
                self.case(None, &mut shared, span);
            } else if let (Some(name), true) = (self.peek_name(), self.ahead(1).is(Punct::Colon)) {
                self.next();
                let name = self.unique_label(name);
                let named = self.named_label(name);
                let label = named.label;
                if let Some(earlier) = named.defined_at.replace(span) {
                    self.check.conflict(span, "this label is already defined", earlier);
                }
                self.flow.enclosed.push(name);
                self.check.skip_declarations(VariableId::from_u32(0));
                self.emit(Statement::Label(label));
            } else {
                return Ok(self.position > start);
            }
            self.expect(Punct::Colon)?;
        }
    }

    /// case-values: constant (`...` constant)?
    fn case_values(&mut self) -> Result<Range<i128>> {
        let span = self.span();
        let first = self.integer_constant("a case")?;
        let last = if self.eat(Punct::Ellipsis) { self.integer_constant("a case")? } else { first };
        let Some((first, last)) = first.zip(last) else { return Ok(0..0) };
        self.ranged_cases += (last - first).max(0);
        if self.ranged_cases > MAX_RANGED_CASES {
            let message = format!("ranges stand for more than {MAX_RANGED_CASES} cases");
            return Err(self.fail(span, message));
        }
        Ok(first..last + 1)
    }

    /// __label__ name (`,` name)* `;`
    pub(super) fn local_labels(&mut self) -> Result<()> {
        self.next();
        loop {
            let name = self.name()?;
            let unique = self.check.session.symbols.intern(&self.position.to_string());
            self.check.names.local_labels.bind(name.symbol, unique, name.span);
            if !self.eat(Punct::Comma) {
                return self.semicolon();
            }
        }
    }

    fn unique_label(&self, name: Symbol) -> Symbol {
        self.check.names.local_labels.find(name).map_or(name, |binding| binding.meaning)
    }

    fn named_label(&mut self, name: Symbol) -> &mut NamedLabel {
        self.flow.named.entry(name).or_insert_with(|| {
            let label = self.check.program.labels.push(LabelHints::default());
            NamedLabel { label, defined_at: None, reach: 0..usize::MAX }
        })
    }

    /// Places a `case` with its value, or `default` with none.
    fn case(&mut self, value: Option<i128>, shared: &mut Option<Label>, span: Span) {
        let label = *shared.get_or_insert_with(|| {
            let label = self.label();
            self.emit(Statement::Label(label));
            label
        });
        let Some(switch) = &mut self.flow.switch else {
            return self.check.error(span, "this label is not within a 'switch'");
        };
        self.check.skip_declarations(switch.first_variable);
        let bits =
            value.map(|value| self.check.program.types.lowered(switch.ty).wrap(value as u64));
        match bits {
            Some(bits) => switch.cases.push((bits, label)),
            None => switch.default = Some(label),
        }
        if let Some(earlier) = switch.seen.insert(bits, span).filter(|_| switch.ty != Type::Error) {
            self.check.conflict(span, "the 'switch' already has this case", earlier);
        }
    }

    /// switch `(` expression `)` statement
    pub(super) fn switch(&mut self) -> Result<()> {
        self.next();
        let value = self.parenthesized(Self::expression)?;
        let mut value = self.check.promote(value);
        let ty = self.check.ty(value);
        if !ty.is_integer() {
            let message = format!("'switch' takes an integer, not '{}'", self.check.spell(ty));
            value = self.check.reject(self.check.span(value), &[ty], message);
        }
        // This jump holds the place of the switch until its cases are known.
        let exit = self.label();
        let position = self.flow.statements.len();
        self.emit(Statement::Goto(exit));
        let first_variable = self.check.program.variables.next_key();
        let switch = Switch {
            ty: self.check.ty(value),
            cases: Vec::new(),
            seen: FxHashMap::default(),
            default: None,
            first_variable,
        };
        let outer_exit = self.flow.break_to.replace(exit);
        let outer_switch = self.flow.switch.replace(switch);
        let result = self.substatement();
        self.flow.break_to = outer_exit;
        if let Some(Switch { cases, default, .. }) =
            mem::replace(&mut self.flow.switch, outer_switch)
        {
            self.flow.statements[position] =
                Statement::Switch { value, cases, default: default.unwrap_or(exit) };
        }
        self.emit(Statement::Label(exit));
        result
    }

    /// (break | continue | goto name) `;`
    pub(super) fn jump(&mut self) -> Result<()> {
        let keyword = self.keyword;
        let span = self.next().span;
        let target = match keyword {
            Some(Keyword::Break) => {
                self.flow.break_to.ok_or("'break' is not within a loop or 'switch'")
            }
            Some(Keyword::Continue) => {
                self.flow.continue_to.ok_or("'continue' is not within a loop")
            }
            _ => {
                let name = self.name()?.symbol;
                let name = self.unique_label(name);
                self.flow.gotos.push((self.position - 1, name));
                Ok(self.named_label(name).label)
            }
        };
        let target = target.map_err(|message| self.fail(span, message))?;
        self.emit(Statement::Goto(target));
        self.semicolon()
    }
}
