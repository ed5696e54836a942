//! Profiles of calls.

use manylane::pipeline as ml;
use pyo3::prelude::*;

use crate::OrRaise;

#[pyclass(frozen)]
pub struct Profile(ml::Profile);

/// A name, seconds, bytes, the lanes of each definition, recomputation, and whose time includes it.
type Fields = (String, f64, u64, Vec<u16>, Option<f64>, Option<String>);

#[pymethods]
impl Profile {
    /// Of the calls that `work` makes.
    #[new]
    fn new(work: &Bound<PyAny>) -> PyResult<Profile> {
        let mut outcome = Ok(());
        let profile = ml::Profile::of(|| {
            outcome = work.call0().map(drop);
            Ok(())
        });
        outcome.and(profile.map(Profile).or_raise())
    }

    fn seconds(&self) -> f64 {
        self.0.elapsed.as_secs_f64()
    }

    fn funcs(&self) -> Vec<Fields> {
        let fields = |ml::FuncProfile { summary, time, bytes, recomputation }| {
            let lanes = summary.stages.iter().map(|it| it.lanes).collect();
            (summary.name, time.as_secs_f64(), bytes, lanes, recomputation, summary.within)
        };
        self.0.funcs.iter().cloned().map(fields).collect()
    }

    fn rows(&self) -> Vec<[String; 6]> {
        self.0.rows()
    }

    fn remarks(&self) -> Vec<String> {
        self.0.remarks()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
