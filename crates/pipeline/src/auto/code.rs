//! An automatic schedule as code that applies it: a statement for each definition.

use std::fmt::Write;

use super::{Action, Automatic, Choice};
use crate::{Directive, Func, LoopKind, LoopLevel, Source, TailStrategy, Var};

/// What a variable cannot be called, in one language or the other.
const RESERVED: &str = "abstract and as assert async await become box break class const continue \
    crate def del do dyn elif else enum except extern false final finally fn for from gen global hl \
    if impl import in is lambda let loop macro match mod move mut nonlocal not or override pass \
    pipeline priv pub raise ref return self static struct super trait true try type typeof unsafe \
    unsized use virtual where while with yield";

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
    sources: Vec<(Source, String)>,
    vars: Vec<(Var, String)>,
    /// The new variables, and the functions that have a loop of each name.
    fresh: Vec<(String, Vec<u32>)>,
    names: Vec<String>,
    declarations: String,
    statements: String,
}

impl Automatic {
    pub fn code(&self, syntax: Syntax) -> String {
        let mut printer = ScheduleWriter {
            syntax,
            automatic: self,
            sources: Vec::new(),
            vars: Vec::new(),
            fresh: Vec::new(),
            names: Vec::new(),
            declarations: String::new(),
            statements: String::new(),
        };
        let is_directive = |it: &Choice| matches!(it.action, Action::Directive(_));
        let chains = |a: &Choice, b: &Choice| {
            (&a.func, a.stage) == (&b.func, b.stage) && is_directive(a) && is_directive(b)
        };
        self.steps.chunk_by(chains).for_each(|steps| printer.statement(steps));
        printer.declarations + "\n" + &printer.statements
    }
}

/// `stem`, and then `stem2` and so on.
fn numbered(stem: &str) -> impl Iterator<Item = String> {
    [stem.to_owned()].into_iter().chain((2..).map(move |number| format!("{stem}{number}")))
}

impl ScheduleWriter<'_> {
    fn pick<T>(&self, python: T, rust: T) -> T {
        if self.syntax == Syntax::Python { python } else { rust }
    }

    /// Binds `value` to a new identifier that resembles `wanted`. Returns it, and the line.
    fn bind(&mut self, wanted: &str, value: &str) -> (String, String) {
        let plain =
            |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
        let mut stem: String = wanted.chars().map(plain).collect();
        let is_word = stem.starts_with(|it: char| it.is_ascii_alphabetic());
        if !is_word || RESERVED.split(' ').any(|it| it == stem) {
            stem.insert_str(0, "v_");
        }
        let name = numbered(&stem).find(|it| !self.names.contains(it)).expect("numbers go on");
        self.names.push(name.clone());
        let line = self.pick(format!("{name} = {value}\n"), format!("let {name} = {value};\n"));
        (name, line)
    }

    fn declare(&mut self, wanted: &str, value: &str) -> String {
        let (name, line) = self.bind(wanted, value);
        self.declarations += &line;
        name
    }

    fn source(&mut self, source: &Source) -> String {
        if let Some(known) = self.sources.iter().find(|known| known.0 == *source) {
            return known.1.clone();
        }
        let program = &self.automatic.program;
        let (kind, at) = match source {
            Source::Func(func) => ("func", program.funcs().iter().position(|it| it == func)),
            Source::Image(image) => ("image", program.images().iter().position(|it| it == image)),
        };
        let at = at.expect("it is part of the program");
        let value = self.pick(
            format!("pipeline.get_{kind}({at})"),
            format!("pipeline.{kind}s()[{at}].clone()"),
        );
        let name = self.declare(source.name(), &value);
        self.sources.push((source.clone(), name.clone()));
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
        let owner = self.source(&func.into());
        let update = stage.wrapping_sub(1);
        let rvars = if stage == 0 { Vec::new() } else { func.rvars(update) };
        let name = match [func.args(), rvars].map(|all| all.iter().position(|&it| it == var)) {
            [None, None] if var.stem() == Var::fresh().stem() => self.fresh(func, wanted),
            [None, None] => self.fresh(func, var.stem()),
            [at, reduction] => {
                let (wanted, value) = match (at, reduction.unwrap_or(0)) {
                    (Some(at), _) if var.is_named() => (var.to_string(), format!("args()[{at}]")),
                    (Some(at), _) => (format!("v{at}"), format!("args()[{at}]")),
                    (None, at) => (format!("r{at}"), format!("rvars({update})[{at}]")),
                };
                // Its function may be one that a statement has made.
                let (name, line) = self.bind(&wanted, &format!("{owner}.{value}"));
                self.statements += &line;
                name
            }
        };
        self.vars.push((var, name.clone()));
        name
    }

    /// Functions share their new variables, as they would in a schedule by hand.
    fn fresh(&mut self, func: &Func, wanted: &str) -> String {
        let is_alike = |name: &str| name.trim_end_matches(char::is_numeric) == wanted;
        let free = self.fresh.iter_mut().find(|it| is_alike(&it.0) && !it.1.contains(&func.id()));
        if let Some((name, users)) = free {
            users.push(func.id());
            return name.clone();
        }
        let name = self.declare(wanted, self.pick("hl.Var()", "Var::fresh()"));
        self.fresh.push((name.clone(), vec![func.id()]));
        name
    }

    fn list(&mut self, Choice { func, stage, .. }: &Choice, vars: &[Var]) -> String {
        Vec::from_iter(vars.iter().map(|&var| self.var(func, *stage, var, "part"))).join(", ")
    }

    fn level(&mut self, verb: &str, level: &LoopLevel) -> String {
        let LoopLevel::At(at) = level else { return format!("{verb}_root()") };
        let funcs = self.automatic.program.funcs();
        let owner = funcs.iter().find(|it| it.id() == at.func).expect("it is part of the program");
        let (name, var) = (self.source(&owner.into()), self.var(owner, 0, at.var, ""));
        format!("{verb}_at({}{name}, {var})", self.pick("", "&"))
    }

    fn statement(&mut self, steps: &[Choice]) {
        let first @ Choice { func, stage, action } = &steps[0];
        let origin =
            if let Action::Copy(source, _) = action { source.clone() } else { func.into() };
        let mut subject = self.source(&origin);
        if *stage > 0 {
            subject += &format!(".update({})", stage - 1);
        }
        let (borrow, check) = self.pick(("", ""), ("&", "?"));
        let consumers = |this: &mut Self, all: &[Func]| {
            let suffix = this.pick("", ".clone()");
            Vec::from_iter(all.iter().map(|it| this.source(&it.into()) + suffix))
        };
        let (made, method, items) = match action {
            Action::Factor(kept, partial) => {
                let pair =
                    |&(rvar, var): &(Var, Var)| format!("({})", self.list(first, &[rvar, var]));
                (partial, "rfactor", kept.iter().map(pair).collect())
            }
            Action::Clone(all, clone) => (clone, "clone_in", consumers(self, all)),
            Action::Copy(_, all) => (func, "in_", consumers(self, all)),
            Action::Directive(_) => {
                let calls = self.calls(steps).join(&format!("{check}."));
                let end = self.pick("", "?;");
                return writeln!(self.statements, "{subject}.{calls}{end}").expect("strings grow");
            }
        };
        let call = format!("{subject}.{method}({borrow}[{}]){check}", items.join(", "));
        let (name, line) = self.bind(made.name(), &call);
        self.statements += &line;
        self.sources.push((made.into(), name));
        // It has loops with the names of its origin's.
        let users = self.fresh.iter_mut().map(|it| &mut it.1).filter(|it| it.contains(&func.id()));
        users.for_each(|users| users.push(made.id()));
    }

    fn calls(&mut self, steps: &[Choice]) -> Vec<String> {
        let mut calls = Vec::new();
        let mut steps = steps.iter().peekable();
        while let Some(step @ Choice { action: Action::Directive(directive), .. }) = steps.next() {
            // A split that only gives a loop to vectorize or unroll needs no name for it.
            if let Directive::Split { old, outer, inner, factor, tail: TailStrategy::Auto } =
                directive
                && let Some(Action::Directive(Directive::Run(var, kind))) =
                    steps.peek().map(|it| &it.action)
                && matches!(kind, LoopKind::Vectorized | LoopKind::Unrolled)
                && (old, inner) == (outer, var)
                && self.automatic.steps.iter().filter(|it| it.mentions(*inner)).count() == 2
            {
                steps.next();
                calls.push(format!(
                    "{kind}{}({}, {factor})",
                    self.pick("", "_by"),
                    self.list(step, &[*old])
                ));
            } else {
                calls.push(self.call(step, directive));
            }
        }
        calls
    }

    fn call(&mut self, step: &Choice, directive: &Directive) -> String {
        let [open, close] = self.pick(["", ""], ["[", "]"]);
        match directive {
            Directive::Split { old, outer, inner, factor, tail } => {
                let old = self.list(step, &[*old]);
                let stem = old.trim_end_matches(char::is_numeric);
                let outer = self.var(&step.func, step.stage, *outer, &format!("{stem}o"));
                let inner = self.var(&step.func, step.stage, *inner, &format!("{stem}i"));
                let arguments = format!("{old}, {outer}, {inner}, {factor}");
                match tail {
                    TailStrategy::Auto => format!("split({arguments})"),
                    _ => self.pick(
                        format!("split({arguments}, hl.TailStrategy.{tail})"),
                        format!("split_with({arguments}, TailStrategy::{tail})"),
                    ),
                }
            }
            Directive::Fuse { inner, outer, fused } => {
                format!("fuse({})", self.list(step, &[*inner, *outer, *fused]))
            }
            Directive::Reorder(vars) => format!("reorder({open}{}{close})", self.list(step, vars)),
            Directive::ReorderStorage(vars) => {
                format!("reorder_storage({open}{}{close})", self.list(step, vars))
            }
            Directive::Run(var, kind) if kind.is_gpu() => {
                format!("{kind}({open}{}{close})", self.list(step, &[*var]))
            }
            Directive::Run(var, kind) => format!("{kind}({})", self.list(step, &[*var])),
            Directive::Hexagon => "hexagon()".into(),
            Directive::Atomic => "atomic()".into(),
            Directive::ComputeAt(level) => self.level("compute", level),
            Directive::StoreAt(level) => self.level("store", level),
            _ => unreachable!("the scheduler uses no other directive"),
        }
    }
}

impl Choice {
    fn mentions(&self, var: Var) -> bool {
        match &self.action {
            Action::Directive(Directive::Split { old, outer, inner, .. }) => {
                [old, outer, inner].contains(&&var)
            }
            Action::Directive(Directive::Run(own, _)) => *own == var,
            Action::Directive(Directive::Reorder(vars)) => vars.contains(&var),
            Action::Directive(Directive::ComputeAt(LoopLevel::At(at))) => at.var == var,
            _ => false,
        }
    }
}
