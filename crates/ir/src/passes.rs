//! Runs the compiler's steps, and shows their work when `MANYLANE_TRACE` asks.
//!
//! Each step of the optimizer, the vectorizer, the back ends and pipeline lowering goes through a
//! [`Runner`]. `MANYLANE_TRACE` lists, with commas, what it should do:
//!
//! | Word | Effect |
//! |---|---|
//! | `time` | Prints how long each step takes |
//! | `ir` | Prints the code after each step that changes it |
//! | a step's name | Prints the code after that step, if it changed |
//! | `verify` | Checks the code after each step, as debug builds always do |
//!
//! ```
//! use manylane_ir::{Module, passes::Runner};
//!
//! let mut module = Module::new(64);
//! let count = Runner::new("example").run("count", &mut module, |module| module.functions.len());
//! assert_eq!(count, 0);
//! ```

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Instant;

use crate::{Function, Module};

/// Code that steps work on. `Scope` is what its names refer to, such as a function's module.
pub trait Subject<Scope: ?Sized = ()>: Display {
    /// Says which rule the code breaks, if any.
    fn verify(&self, scope: &Scope) -> Result<(), String>;
}

impl Subject for Module {
    fn verify(&self, (): &()) -> Result<(), String> {
        crate::verify::verify_module(self).map_err(|error| format!("{error:?}"))
    }
}

impl Subject<Module> for Function {
    fn verify(&self, module: &Module) -> Result<(), String> {
        crate::verify_function(module, self).map_err(|error| format!("{error:?}"))
    }
}

/// Names, times, prints and verifies steps. Steps may nest.
#[derive(Debug)]
pub struct Runner<'a, Scope: ?Sized = ()> {
    /// What is being compiled, for headings.
    name: &'a str,
    scope: &'a Scope,
}

impl<'a> Runner<'a> {
    pub fn new(name: &'a str) -> Runner<'a> {
        Runner::within(name, &())
    }
}

impl<'a, Scope: ?Sized> Runner<'a, Scope> {
    pub fn within(name: &'a str, scope: &'a Scope) -> Runner<'a, Scope> {
        Runner { name, scope }
    }

    /// Runs one step.
    ///
    /// # Panics
    /// If it verifies, and the step has left invalid code. The message names the step.
    pub fn run<S: Subject<Scope> + ?Sized, T>(
        &self,
        step: &str,
        subject: &mut S,
        pass: impl FnOnce(&mut S) -> T,
    ) -> T {
        let Ok(result) =
            self.try_run(step, subject, |subject| Ok::<_, std::convert::Infallible>(pass(subject)));
        result
    }

    /// Runs a step that may fail, and may then leave the code in any state.
    pub fn try_run<S: Subject<Scope> + ?Sized, T, E>(
        &self,
        step: &str,
        subject: &mut S,
        pass: impl FnOnce(&mut S) -> Result<T, E>,
    ) -> Result<T, E> {
        let before = is_shown(step).then(|| subject.to_string());
        let result = timed(self.name, step, || pass(subject))?;
        self.inspect_change(step, subject, before);
        Ok(result)
    }

    /// Runs a step that writes new code, and does not change old code.
    pub fn make<S: Subject<Scope>>(&self, step: &str, pass: impl FnOnce() -> S) -> S {
        let subject = timed(self.name, step, pass);
        self.inspect(step, &subject);
        subject
    }

    /// Prints and verifies code as if `step` had just written it.
    pub fn inspect<S: Subject<Scope> + ?Sized>(&self, step: &str, subject: &S) {
        self.inspect_change(step, subject, is_shown(step).then(String::new));
    }

    fn inspect_change<S: Subject<Scope> + ?Sized>(
        &self,
        step: &str,
        subject: &S,
        before: Option<String>,
    ) {
        if let Some(before) = before
            && let after = subject.to_string()
            && after != before
        {
            show(self.name, &format!("after {step}"), &after);
        }
        if (cfg!(debug_assertions) || wants("verify"))
            && let Err(error) = subject.verify(self.scope)
        {
            panic!("the code is invalid after `{step}`: {error}");
        }
    }
}

/// Whether `MANYLANE_TRACE` holds this word.
pub fn wants(word: &str) -> bool {
    static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let list = std::env::var("MANYLANE_TRACE").unwrap_or_default();
        list.split(',').map(|word| word.trim().to_owned()).collect()
    });
    WORDS.iter().any(|wanted| wanted == word)
}

fn is_shown(step: &str) -> bool {
    wants("ir") || wants(step)
}

/// Prints a heading and perhaps a listing. A closed standard error is no reason to fail.
pub fn show(name: &str, heading: &str, listing: &str) {
    _ = std::io::stderr().write_all(format!("// {name}: {heading}\n{listing}").as_bytes());
}

/// Prints a listing if `MANYLANE_TRACE` holds `word`.
pub fn trace(word: &str, name: &str, listing: impl FnOnce() -> String) {
    if wants(word) {
        show(name, word, &listing());
    }
}

/// Does some work, and prints its time if `MANYLANE_TRACE` holds `time`.
pub fn timed<T>(name: &str, step: &str, work: impl FnOnce() -> T) -> T {
    let start = wants("time").then(Instant::now);
    let result = work();
    if let Some(start) = start {
        show(name, &format!("{step:<24} {:8.3} ms", start.elapsed().as_secs_f64() * 1e3), "");
    }
    result
}
