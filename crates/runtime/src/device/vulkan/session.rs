//! A logical device, and Vulkan's errors.
#![allow(unsafe_code)]

use ash::prelude::VkResult;
use ash::vk;

use super::adapter::Adapter;
use super::memory::Memory;
use super::queue::Queue;
use crate::{Error, ErrorKind, Result};

/// A logical device, which lasts as long as the process.
pub struct Session {
    pub adapter: &'static Adapter,
    pub device: ash::Device,
    /// That of every pipeline: push constants, and nothing else.
    pub layout: vk::PipelineLayout,
    pub memory: Memory,
    pub queue: Queue,
}

impl Session {
    pub fn new(adapter: &'static Adapter, device: ash::Device) -> Result<Session> {
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(adapter.profile.push_constant_bytes)];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: the range is within the device's limit.
        let layout = unsafe { device.create_pipeline_layout(&info, None) };
        Ok(Session {
            adapter,
            layout: check("vkCreatePipelineLayout", layout)?,
            memory: Memory::default(),
            queue: Queue::new(adapter, &device)?,
            device,
        })
    }
}

/// Turns the status of a call into an error of ours.
pub fn check<T>(call: &str, result: VkResult<T>) -> Result<T> {
    result.map_err(|status| {
        let (kind, cause) = match status {
            vk::Result::ERROR_OUT_OF_HOST_MEMORY => (ErrorKind::OutOfHostMemory, ""),
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => (ErrorKind::AllocationFailure, ""),
            vk::Result::ERROR_DEVICE_LOST => (
                ErrorKind::OutOfResources,
                ": the GPU is lost, perhaps because a kernel faulted or ran for too long",
            ),
            _ => (ErrorKind::OutOfResources, ""),
        };
        Error::new(kind, format!("{call} failed with VK_{status:?}{cause}"))
    })
}
