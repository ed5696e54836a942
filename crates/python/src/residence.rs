//! Where the contents of a `manylane.Buffer` are.
#![allow(unsafe_code)]

use std::sync::Arc;

use manylane::pipeline::{self as ml, Accelerator, Memory};
use pyo3::prelude::*;

use crate::OrRaise;
use crate::array::Array;

/// An array with its residence, which every Buffer that is a part of it shares.
pub struct Home {
    pub residence: ml::Residence,
    /// Present if the array is the user's, and so is never out of their reach.
    loan: Option<ml::Loan>,
    _array: Array,
}

impl Drop for Home {
    /// The user's array outlives its Buffer, and must not lose what a GPU wrote. There is nobody to
    /// tell of a failure.
    fn drop(&mut self) {
        if self.loan.is_some() {
            _ = self.residence.copy_to_host();
        }
    }
}

#[pyclass(frozen)]
pub struct Residence(Arc<Home>);

/// Keeps the host's memory current for as long as it lives.
#[pyclass(frozen)]
pub struct Loan {
    _loan: ml::Loan,
}

impl Residence {
    pub fn home(&self) -> Arc<Home> {
        self.0.clone()
    }

    /// Another thread may hold the residence for the length of a call.
    fn ask<T: Send>(&self, py: Python, question: impl Send + FnOnce(&ml::Residence) -> T) -> T {
        py.detach(|| question(&self.0.residence))
    }
}

#[pymethods]
impl Residence {
    #[new]
    fn new(array: &Bound<PyAny>, name: &str, is_lent: bool) -> PyResult<Residence> {
        let array = Array::plain(array, &[], name)?;
        // SAFETY: the home keeps the array in place. `manylane.Buffer` tells the residence of each
        // access of its own, and shows the memory to others only with a loan.
        let residence = unsafe { ml::Residence::of(&array.view()) };
        let loan = is_lent.then(|| residence.lend()).transpose().or_raise()?;
        Ok(Residence(Arc::new(Home { residence, loan, _array: array })))
    }

    fn lend(&self, py: Python) -> PyResult<Loan> {
        Ok(Loan { _loan: self.ask(py, ml::Residence::lend).or_raise()? })
    }

    fn copy_to_device(&self, py: Python, target: &str) -> PyResult<()> {
        let target = target.parse().or_raise()?;
        self.ask(py, |it| it.copy_to_device(&Accelerator::required_by(&target)?)).or_raise()
    }

    fn copy_to_host(&self, py: Python) -> PyResult<()> {
        if self.device_dirty() {
            self.ask(py, ml::Residence::copy_to_host).or_raise()?;
        }
        Ok(())
    }

    fn set_host_dirty(&self, py: Python) -> PyResult<()> {
        self.ask(py, ml::Residence::set_host_dirty).or_raise()
    }

    fn set_device_dirty(&self, py: Python) -> PyResult<()> {
        self.ask(py, ml::Residence::set_device_dirty).or_raise()
    }

    fn device_sync(&self, py: Python) -> PyResult<()> {
        self.ask(py, ml::Residence::device_sync).or_raise()
    }

    fn device_free(&self, py: Python) -> PyResult<()> {
        self.ask(py, ml::Residence::device_free).or_raise()
    }

    fn has_device_allocation(&self, py: Python) -> bool {
        self.ask(py, |it| it.device().is_some())
    }

    fn host_dirty(&self, py: Python) -> bool {
        self.ask(py, ml::Residence::host_dirty)
    }

    fn device_dirty(&self) -> bool {
        self.0.residence.device_dirty()
    }
}
