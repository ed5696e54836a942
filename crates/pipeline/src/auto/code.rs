//! An automatic schedule as code that applies it.

use std::fmt::Write;

use super::{Action, Automatic, Choice};
use crate::{Directive, Func, LoopKind, LoopLevel, TailStrategy, Var};

/// The language in which a schedule is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Statements that expect `pipeline`, and the module as `hl`.
    Python,
    /// Statements that expect `pipeline`, in a function that returns a `Result`.
    Rust,
}

struct ScheduleWriter<'a> {
    syntax: Syntax,
    automatic: &'a Automatic,
    funcs: Vec<(u32, String)>,
    vars: Vec<(Var, String)>,
    names: Vec<String>,
    text: String,
}

impl Automatic {
    pub fn code(&self, syntax: Syntax) -> String {
        let mut printer = ScheduleWriter {
            syntax,
            automatic: self,
            funcs: Vec::new(),
            vars: Vec::new(),
            names: Vec::new(),
            text: String::new(),
        };
        self.steps.iter().for_each(|step| printer.step(step));
        printer.text
    }
}

impl ScheduleWriter<'_> {
    fn pick<T>(&self, python: T, rust: T) -> T {
        if self.syntax == Syntax::Python { python } else { rust }
    }

    /// Binds `value` to a new identifier that resembles `wanted`. The prefix keeps it from being a
    /// keyword, whatever the user has called things.
    fn declare(&mut self, prefix: char, wanted: &str, value: String) -> String {
        let plain = wanted
            .chars()
            .map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' });
        let stem = format!("{prefix}_{}", plain.collect::<String>());
        let mut candidates =
            [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}{number}")));
        let name =
            candidates.find(|name| !self.names.contains(name)).expect("numbers do not run out");
        self.names.push(name.clone());
        let line = self.pick(format!("{name} = {value}"), format!("let {name} = {value};"));
        writeln!(self.text, "{line}").expect("strings grow");
        name
    }

    fn func(&mut self, id: u32) -> String {
        if let Some(known) = self.funcs.iter().find(|known| known.0 == id) {
            return known.1.clone();
        }
        let funcs = self.automatic.program.funcs();
        let at = funcs.iter().position(|func| func.id() == id).expect("it is part of the program");
        let name = self.declare(
            'f',
            funcs[at].name(),
            self.pick(
                format!("pipeline.get_func({at})"),
                format!("pipeline.funcs()[{at}].clone()"),
            ),
        );
        self.funcs.push((id, name.clone()));
        name
    }

    /// A variable of a stage. One that the function does not have is declared as new.
    fn var(&mut self, func: &Func, stage: usize, var: Var, wanted: &str) -> String {
        if var == Var::OUTERMOST {
            return self.pick("hl.Var.outermost()", "Var::OUTERMOST").into();
        }
        if let Some(known) = self.vars.iter().find(|known| known.0 == var) {
            return known.1.clone();
        }
        let owner = self.func(func.id());
        let update = stage.wrapping_sub(1);
        let rvars = if stage == 0 { Vec::new() } else { func.rvars(update) };
        let (wanted, value) =
            match [func.args(), rvars].map(|all| all.iter().position(|&it| it == var)) {
                [Some(at), _] => (
                    if var.is_named() { var.to_string() } else { at.to_string() },
                    format!("{owner}.args()[{at}]"),
                ),
                [_, Some(at)] => (format!("r{at}"), format!("{owner}.rvars({update})[{at}]")),
                _ => (wanted.into(), self.pick("hl.Var()", "Var::fresh()").into()),
            };
        let name = self.declare('v', &wanted, value);
        self.vars.push((var, name.clone()));
        name
    }

    fn level(&mut self, verb: &str, level: &LoopLevel) -> String {
        let LoopLevel::At(at) = level else { return format!("{verb}_root()") };
        let funcs = self.automatic.program.funcs();
        let owner =
            funcs.iter().find(|func| func.id() == at.func).expect("it is part of the program");
        format!(
            "{verb}_at({}{}, {})",
            self.pick("", "&"),
            self.func(at.func),
            self.var(owner, 0, at.var, "")
        )
    }

    fn step(&mut self, Choice { func, stage, action }: &Choice) {
        let mut subject = self.func(func.id());
        if *stage > 0 {
            subject += &format!(".update({})", stage - 1);
        }
        let list = |this: &mut Self, vars: &[Var]| {
            vars.iter()
                .map(|&var| this.var(func, *stage, var, "part"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let [open, close] = self.pick(["", ""], ["[", "]"]);
        let end = self.pick("", "?;");
        let call = match action {
            Action::Factor(kept, partial) => {
                let pairs: Vec<String> = kept
                    .iter()
                    .map(|&(rvar, var)| format!("({})", list(self, &[rvar, var])))
                    .collect();
                let call = format!(
                    "{subject}.rfactor({}[{}]){}",
                    self.pick("", "&"),
                    pairs.join(", "),
                    self.pick("", "?")
                );
                let name = self.declare('f', partial.name(), call);
                return self.funcs.push((partial.id(), name));
            }
            Action::Clone(consumers, clone) => {
                let suffix = self.pick("", ".clone()");
                let consumers =
                    Vec::from_iter(consumers.iter().map(|it| self.func(it.id()) + suffix));
                let (borrow, check) = self.pick(("", ""), ("&", "?"));
                let call = format!("{subject}.clone_in({borrow}[{}]){check}", consumers.join(", "));
                let name = self.declare('f', clone.name(), call);
                return self.funcs.push((clone.id(), name));
            }
            Action::Directive(Directive::Split { old, outer, inner, factor, tail }) => {
                let old = list(self, &[*old]);
                let outer = self.var(func, *stage, *outer, "chunk");
                let inner = self.var(func, *stage, *inner, &format!("{}i", &old[2..]));
                let arguments = format!("{old}, {outer}, {inner}, {factor}");
                match tail {
                    TailStrategy::Auto => format!("split({arguments})"),
                    _ => self.pick(
                        format!("split({arguments}, hl.TailStrategy.{tail})"),
                        format!("split_with({arguments}, TailStrategy::{tail})"),
                    ),
                }
            }
            Action::Directive(Directive::Fuse { inner, outer, fused }) => {
                format!("fuse({})", list(self, &[*inner, *outer, *fused]))
            }
            Action::Directive(Directive::Reorder(vars)) => {
                format!("reorder({open}{}{close})", list(self, vars))
            }
            Action::Directive(Directive::ReorderStorage(vars)) => {
                format!("reorder_storage({open}{}{close})", list(self, vars))
            }
            Action::Directive(Directive::Run(
                var,
                kind @ (LoopKind::GpuBlocks | LoopKind::GpuThreads),
            )) => format!("{kind}({open}{}{close})", list(self, &[*var])),
            Action::Directive(Directive::Run(var, kind)) => {
                format!("{kind}({})", list(self, &[*var]))
            }
            Action::Directive(Directive::Hexagon) => "hexagon()".into(),
            Action::Directive(Directive::Atomic) => "atomic()".into(),
            Action::Directive(Directive::ComputeAt(level)) => self.level("compute", level),
            Action::Directive(Directive::StoreAt(level)) => self.level("store", level),
            Action::Directive(_) => unreachable!("the scheduler uses no other directive"),
        };
        writeln!(self.text, "{subject}.{call}{end}").expect("strings grow");
    }
}
