//! Making pipelines of a shader, and dispatching them.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use ash::vk;
use manylane_compiler::{GpuKernel, Shader, on_compiler_thread};
use manylane_ir::abi::{self, BlockGrid};
use manylane_simt::grids::Dispatch;
use manylane_target::VulkanFeatures;
use smallvec::{SmallVec, smallvec};

use super::adapter::Adapter;
use super::memory::{Block, Side};
use super::session::{Session, check};
use super::stream::VulkanStream;
use crate::device::gpu::{self, BlockShape, Pool};
use crate::device::{Allocation, Argument, Launch, Place, Stream, Transfer};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, ensure};

/// A shader keeps the pipelines of so many shapes of block.
const MOST_PIPELINES: usize = 32;

/// The most bytes that one command writes to a buffer.
const LARGEST_UPDATE: usize = 65_536;

/// A shader that has been loaded.
pub struct Code {
    session: &'static Session,
    shader: Shader,
    pooled_bytes: u32,
    /// The block that holds the constant data, and their address in it.
    constants: Option<(Arc<Block>, u64)>,
    /// The latest is last.
    pipelines: Mutex<Vec<Arc<Pipeline>>>,
}

/// Machine code for blocks of one shape.
struct Pipeline {
    session: &'static Session,
    raw: vk::Pipeline,
    shape: BlockShape,
    _constants: Option<Arc<Block>>,
}

impl Code {
    pub fn load(
        adapter: &'static Adapter,
        kernel: &GpuKernel,
        shape: Option<BlockShape>,
    ) -> Result<Code> {
        let damaged = || Error::new(ErrorKind::OutOfResources, "the shader is damaged");
        let mut code = Code {
            session: adapter.session()?,
            shader: Shader::from_bytes(&kernel.output).ok_or_else(damaged)?,
            pooled_bytes: kernel.pooled_bytes,
            constants: None,
            pipelines: Mutex::default(),
        };
        code.constants = code.place_constants()?;
        shape.map(|shape| code.pipeline(shape)).transpose()?;
        Ok(code)
    }

    fn place_constants(&self) -> Result<Option<(Arc<Block>, u64)>> {
        let constants = &self.shader.interface.constants;
        if constants.bytes.is_empty() {
            return Ok(None);
        }
        let size = constants.bytes.len() + constants.align as usize;
        let block = Arc::new(self.session.allocate(size, Side::Device)?);
        let address = block.address().next_multiple_of(constants.align.into());
        let bytes = constants.at(address);
        let stream: &dyn Stream = &VulkanStream::new(self.session.adapter)?;
        let from = Place::Host(bytes.as_ptr() as u64);
        // SAFETY: both sides are that large. The bytes have been read when this returns.
        unsafe { stream.copy(&Transfer::flat(Place::Device(address), from, bytes.len())) }?;
        // Later commands come after the copy, and the block must outlive it.
        VulkanStream::of(stream).record(|_, batch| batch.kept.push(block.clone()))?;
        Ok(Some((block, address)))
    }

    /// One whose pool is large enough, and not so large that fewer blocks would run at once.
    fn pipeline(&self, mut shape: BlockShape) -> Result<Arc<Pipeline>> {
        let mut pipelines = lock(&self.pipelines);
        let suits = |it: &&Arc<Pipeline>| {
            let BlockShape { threads, pool_bytes } = it.shape;
            let sizes = shape.pool_bytes..=(2 * shape.pool_bytes).max(1024);
            threads == shape.threads && sizes.contains(&pool_bytes)
        };
        if let Some(pipeline) = pipelines.iter().rfind(suits) {
            return Ok(pipeline.clone());
        }
        let limit = u64::from(self.session.adapter.profile.local_bytes);
        let fixed = self.shader.interface.local_bytes;
        let needed = fixed + u64::from(shape.pool_bytes);
        ensure!(
            needed <= limit,
            OutOfResources,
            "with padding and work-group functions, the kernel needs {needed} bytes of local memory, \
             and the GPU has {limit}"
        );
        // A program whose local arguments keep growing must not compile for each launch.
        if pipelines.iter().any(|it| it.shape.threads == shape.threads) {
            let room = ((limit - fixed) / 16 * 16) as u32;
            shape.pool_bytes = shape.pool_bytes.next_power_of_two().min(room);
        }
        let raw = on_compiler_thread(|| Ok(self.compile(shape))).map_err(Error::of_compiler)??;
        if pipelines.len() == MOST_PIPELINES {
            pipelines.remove(0);
        }
        let _constants = self.constants.as_ref().map(|(block, _)| block.clone());
        let pipeline = Arc::new(Pipeline { session: self.session, raw, shape, _constants });
        pipelines.push(pipeline.clone());
        Ok(pipeline)
    }

    fn compile(
        &self,
        BlockShape { threads: [x, y, z], pool_bytes }: BlockShape,
    ) -> Result<vk::Pipeline> {
        let Session { adapter, device, layout, .. } = self.session.adapter.session()?;
        let values = Shader::specialization([x, y, z], pool_bytes);
        let entries = [0, 1, 2, 3].map(|id| vk::SpecializationMapEntry {
            constant_id: id,
            offset: 4 * id,
            size: 4,
        });
        let specialization = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::bytes_of(&values));
        let info = vk::ShaderModuleCreateInfo::default().code(&self.shader.words);
        // SAFETY: our back end has written the shader for this device.
        let module =
            check("vkCreateShaderModule", unsafe { device.create_shader_module(&info, None) })?;
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&specialization);
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(adapter.profile.sub_group_size);
        if self.shader.uses_sub_groups && adapter.sets_sub_group_size {
            stage = stage.push_next(&mut size);
        }
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(*layout);
        // SAFETY: the shape is within the device's limits, and a pipeline does not need its module.
        let made = unsafe {
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            device.destroy_shader_module(module, None);
            made
        };
        check("vkCreateComputePipelines", made.map(|all| all[0]).map_err(|(_, status)| status))
    }
}

impl gpu::Code for Code {
    fn run(
        &self,
        stream: &dyn Stream,
        launch: &Launch,
        described: abi::Launch,
        dispatch: &Dispatch,
    ) -> Result<()> {
        let session = self.session.adapter.session()?;
        let pool = Pool::new(self.pooled_bytes, launch.arguments);
        let pipeline =
            self.pipeline(BlockShape { threads: dispatch.threads, pool_bytes: pool.bytes })?;

        let layout = &self.shader.interface.arguments;
        let mut words: SmallVec<[u32; 128]> = smallvec![0; layout.size as usize / 4];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let mut put = |offset: u32, value: &[u8]| {
            bytes[offset as usize..][..value.len()].copy_from_slice(value)
        };
        for ((argument, &offset), units) in
            launch.arguments.iter().zip(&layout.offsets).zip(&pool.offsets)
        {
            match argument {
                Argument::Bytes(value) => put(offset, value),
                Argument::Pointer(address, _) => put(offset, &address.to_le_bytes()),
                Argument::Local(_) => put(offset, &units.to_le_bytes()),
                Argument::Image(descriptor, _) => put(offset, bytemuck::bytes_of(descriptor)),
            }
        }
        let grid = BlockGrid { launch: described, first_group: dispatch.first_group };
        put(layout.offsets[launch.arguments.len()], bytemuck::bytes_of(&grid));
        if let Some((_, address)) = &self.constants {
            put(layout.constants_offset, &address.to_le_bytes());
        }
        let mut copy = None;
        if let Some(offset) = layout.own_offset {
            let block =
                copy.insert(Arc::new(session.allocate(layout.size as usize, Side::Device)?));
            put(offset, &block.address().to_le_bytes());
        }

        let stream = VulkanStream::of(stream);
        if let Some(block) = &copy {
            stream.record(|device, batch| {
                let offsets = (block.location.offset..).step_by(LARGEST_UPDATE);
                for (offset, part) in offsets.zip(bytes.chunks(LARGEST_UPDATE)) {
                    // SAFETY: the block is that large, and the part is whole words.
                    unsafe {
                        device.cmd_update_buffer(
                            batch.commands,
                            block.location.buffer,
                            offset,
                            part,
                        )
                    };
                }
                batch.kept.push(block.clone());
            })?;
        }
        let pushed: SmallVec<[u32; 64]> =
            layout.pushed.iter().map(|&it| words[it as usize]).collect();
        let [x, y, z] = dispatch.blocks;
        let dispatch = |device: &ash::Device, batch: &mut super::queue::Batch| {
            let commands = batch.commands;
            // SAFETY: the batch keeps the pipeline, and the grid is within the device's limits.
            unsafe {
                device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
                if !pushed.is_empty() {
                    let (stage, pushed) =
                        (vk::ShaderStageFlags::COMPUTE, bytemuck::cast_slice(&pushed));
                    device.cmd_push_constants(commands, session.layout, stage, 0, pushed);
                }
                device.cmd_dispatch(commands, x, y, z);
            }
            batch.is_for_host |= session.adapter.profile.has(VulkanFeatures::UNIFIED_MEMORY);
            batch.kept.push(pipeline);
            batch.kept.extend(copy.map(|block| block as _));
        };
        stream.record(dispatch).map(drop)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if let Ok(session) = self.session.adapter.session()
            && !manylane_compiler::is_exiting()
        {
            // SAFETY: no batch keeps it any more.
            unsafe { session.device.destroy_pipeline(self.raw, None) };
        }
    }
}
