//! What the tuner has found out about a kernel, as the disk cache keeps it for later processes.

use std::fmt;

use manylane_ir::LaunchFacts;
use serde::{Deserialize, Serialize};

use super::tuner::{self, Choice, Standings};
use super::{Cache, KernelSource, Key};
use crate::device::DeviceInfo;

/// The standings for the launches that some facts admit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding<P> {
    pub facts: LaunchFacts,
    pub standings: Standings<P>,
}

impl<P: Choice> fmt::Display for Finding<P> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dimensions = self.facts.dimensions.map_or(3, usize::from);
        let spell = |size: [u64; 3]| size.map(|it| it.to_string())[..dimensions].join("x");
        let size = self.facts.global_size.map_or("any number of".to_owned(), spell);
        let groups =
            self.facts.local_size.map(|it| format!(" in groups of {}", spell(it.map(u64::from))));
        write!(
            f,
            "Measured on launches of {size} work-items{}:\n{}",
            groups.unwrap_or_default(),
            self.standings
        )
    }
}

/// The findings about one kernel on one model of processor.
pub struct Findings<'a> {
    pub kernel: &'a KernelSource,
    pub device: &'a DeviceInfo,
}

impl Findings<'_> {
    fn key(&self) -> Key {
        self.kernel.key(("findings", &self.device.name, self.device.compute_units))
    }

    /// The latest comes first. There are none if the tuner is off.
    pub fn recall<P: Choice>(&self) -> Vec<Finding<P>> {
        tuner::is_on().then(|| Cache::of_user().get(self.key())).flatten().unwrap_or_default()
    }

    /// Keeps standings in place of any for the same facts, and traces them.
    pub fn keep<P: Choice>(&self, finding: Finding<P>) {
        manylane_compiler::trace("plans", self.kernel.name(), || finding.to_string());
        let mut all = self.recall();
        all.retain(|other| other.facts != finding.facts);
        all.insert(0, finding);
        all.truncate(KernelSource::MOST_VARIANTS);
        Cache::of_user().put(self.key(), &all);
    }
}
