//! A module on its way through the passes, which stop if the process exits.

use manylane_ir::passes::Runner;
pub use manylane_ir::passes::{show, timed, trace, wants};
use manylane_ir::{Module, Verified};

use crate::thread::may_go_on;
use crate::{Error, Result};

pub struct Passes {
    pub subject: String,
    pub module: Module,
}

impl Passes {
    pub fn new(subject: impl Into<String>, module: Module) -> Result<Passes> {
        let subject = subject.into();
        may_go_on()?;
        Runner::new(&subject).inspect("input", &module);
        Ok(Passes { subject, module })
    }

    pub fn run<T>(&mut self, name: &str, pass: impl FnOnce(&mut Module) -> T) -> Result<T> {
        self.try_run(name, |module| Ok(pass(module)))
    }

    pub fn try_run<T>(
        &mut self,
        name: &str,
        pass: impl FnOnce(&mut Module) -> Result<T>,
    ) -> Result<T> {
        may_go_on()?;
        Runner::new(&self.subject).try_run(name, &mut self.module, pass)
    }

    /// Verifies in every build, since LLVM must see nothing else.
    pub fn finish(self) -> Result<Verified> {
        may_go_on()?;
        timed(&self.subject, "verify", || manylane_ir::verify(self.module))
            .map_err(|error| Error::Internal(format!("the passes made invalid IR: {error}")))
    }
}
