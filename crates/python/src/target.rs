//! The parts of a target, so that Python need not know how its string is spelled.

use manylane_target::{self as ml, Features};
use pyo3::prelude::*;

use crate::OrRaise;

#[pyclass(frozen)]
pub struct Target(ml::Target);

/// The parser is what knows which combinations exist.
fn parsed(text: impl ToString) -> PyResult<Target> {
    text.to_string().parse().map(Target).or_raise()
}

#[pymethods]
impl Target {
    /// `None` is the host, as far as `MANYLANE_TARGET` allows.
    #[new]
    fn new(name: Option<&str>) -> PyResult<Target> {
        name.map_or_else(|| ml::Target::from_environment().map(Target).or_raise(), parsed)
    }

    #[staticmethod]
    fn of(arch: &str, bits: u32, os: &str) -> PyResult<Target> {
        parsed(format!("{arch}-{bits}-{os}"))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn arch(&self) -> String {
        self.0.arch.family().to_string()
    }

    fn bits(&self) -> u32 {
        self.0.address_bits()
    }

    fn os(&self) -> String {
        self.0.os.to_string()
    }

    fn vector_bytes(&self) -> u32 {
        self.0.vector_bytes()
    }

    fn has(&self, feature: &str) -> bool {
        Features::named(feature).is_some_and(|feature| self.0.has(feature))
    }

    /// Features belong to an architecture, so they go when it changes. So does a system that the
    /// DSP and the hosts do not share.
    fn with_arch(&self, name: &str) -> PyResult<Target> {
        let plain = parsed(name)?;
        if self.0.arch.family() == plain.0.arch {
            Ok(Target(self.0.clone()))
        } else if self.0.is_dsp() || plain.0.is_dsp() {
            Ok(plain)
        } else {
            plain.with_os(&self.os())
        }
    }

    /// The two widths of ARM share no features.
    fn with_bits(&self, bits: u32) -> PyResult<Target> {
        if bits == self.bits() {
            Ok(Target(self.0.clone()))
        } else {
            Target::of(&self.arch(), bits, &self.os())
        }
    }

    /// Whether this process can run its code, and has any GPU that it names.
    fn is_available(&self, py: Python) -> bool {
        self.0.runs_on_host()
            && py.detach(|| manylane::pipeline::Accelerator::for_target(&self.0).is_ok())
    }

    fn with_os(&self, name: &str) -> PyResult<Target> {
        parsed(ml::Target { os: name.parse().or_raise()?, ..self.0.clone() })
    }

    /// A feature that another implies stays for as long as that does.
    fn with_feature(&self, name: &str, is_on: bool) -> PyResult<Target> {
        if is_on {
            return parsed(format!("{}-{name}", self.0));
        }
        let spelled = self.0.features - self.0.features.implied();
        let features = spelled - Features::named(name).unwrap_or(Features::empty());
        parsed(ml::Target { features, ..self.0.clone() })
    }
}
