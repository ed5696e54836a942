//! A part of the processor: the same device, with fewer threads.

use std::sync::Arc;

use manylane_ir::Module;

use super::pool::{Membership, Team};
use crate::device::{DeviceInfo, Driver, Executable, Stream, uuid_of};
use crate::{Device, Result};

/// Some of the compute units of the processor.
pub struct SubDevice {
    parent: Device,
    info: DeviceInfo,
    team: Team,
}

impl SubDevice {
    /// The parts of `parent` that have these numbers of compute units, none of them in common.
    pub(crate) fn divide(parent: &Device, units: &[u32]) -> impl Iterator<Item = SubDevice> {
        let mut next = parent.driver().as_sub_device().map_or(0, |whole| whole.team.first);
        units.iter().map(move |&compute_units| {
            let team = Team { first: next, size: compute_units as usize };
            next += team.size;
            let info = DeviceInfo { compute_units, ..parent.info().clone() };
            SubDevice { parent: parent.clone(), info, team }
        })
    }

    pub(crate) fn parent(&self) -> &Device {
        &self.parent
    }

    /// While the result lives, this thread shares its work only with the sub-device's threads.
    pub(crate) fn enter(&self) -> Membership {
        self.team.join()
    }
}

// SAFETY: all that it hands out is its parent's.
#[expect(unsafe_code)]
unsafe impl Driver for SubDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn uuid(&self) -> Option<[u8; 16]> {
        Some(uuid_of(&format!("{} {} {}", self.info.name, self.team.first, self.team.size)))
    }

    fn as_sub_device(&self) -> Option<&SubDevice> {
        Some(self)
    }

    fn group_memory(&self) -> Option<u64> {
        self.parent.driver().group_memory()
    }

    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        self.parent.driver().load(module, optimize)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        self.parent.driver().stream()
    }
}
