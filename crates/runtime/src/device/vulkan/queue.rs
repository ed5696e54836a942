//! The device's one queue.
//!
//! Commands are recorded into a *batch*, with a barrier between each two. A batch is submitted at once if
//! the GPU is short of work. Otherwise it gathers commands until it is full or somebody asks after it,
//! since a submission costs far more than a command. A timeline semaphore counts the batches that are done.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use ash::prelude::VkResult;
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};

use super::adapter::Adapter;
use super::session::{Session, check};
use crate::device::gpu::SPIN;
use crate::sync::lock;
use crate::{Error, Result, process};

/// The GPU is short of work with fewer batches than this.
const ENOUGH_BATCHES: usize = 2;
const MOST_COMMANDS: usize = 64;
const MOST_STAMPS: usize = 2 * MOST_COMMANDS;

/// The nanoseconds after which the two clocks are compared again, if the GPU is idle.
const EPOCH: u64 = 1_000_000_000;

/// A point in the queue at which the GPU reads its clock. It is set once its batch is done.
pub type Stamp = Arc<OnceLock<u64>>;

pub struct Queue {
    raw: vk::Queue,
    timeline: vk::Semaphore,
    state: Mutex<State>,
    /// The serial numbers of the last batch that was submitted, and of the last that is done with.
    submitted: AtomicU64,
    retired: AtomicU64,
    /// Once a batch is lost, so is all later work.
    failure: OnceLock<Error>,
    epoch: Mutex<Option<Epoch>>,
}

/// One moment by both clocks.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub ticks: u64,
    pub time: u64,
}

#[derive(Default)]
struct State {
    open: Option<Batch>,
    in_flight: VecDeque<Batch>,
    spare: Vec<Batch>,
    /// Whether a command may still be running that no barrier follows.
    needs_barrier: bool,
}

pub struct Batch {
    pub commands: vk::CommandBuffer,
    /// What the commands use, and the runtime does not keep for them.
    pub kept: Vec<Arc<dyn Any + Send + Sync>>,
    /// Whether the host may read what they write.
    pub is_for_host: bool,
    pool: vk::CommandPool,
    queries: vk::QueryPool,
    stamps: Vec<Stamp>,
    count: usize,
    serial: u64,
}

impl Queue {
    pub fn new(adapter: &Adapter, device: &ash::Device) -> Result<Queue> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was made with this queue, and with timeline semaphores.
        let (raw, timeline) = unsafe {
            (device.get_device_queue(adapter.queue_family, 0), device.create_semaphore(&info, None))
        };
        Ok(Queue {
            raw,
            timeline: check("vkCreateSemaphore", timeline)?,
            state: Mutex::default(),
            submitted: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            failure: OnceLock::new(),
            epoch: Mutex::default(),
        })
    }

    pub fn is_retired(&self, serial: u64) -> bool {
        self.retired.load(Acquire) >= serial
    }

    /// For a call after whose failure the queue cannot go on.
    fn vital<T>(&self, call: &str, result: VkResult<T>) -> Result<T> {
        check(call, result).map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    fn ensure_sound(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Session {
    /// Has `write` record one command after all earlier ones. Returns the serial number of its batch.
    pub fn record(&self, write: impl FnOnce(&mut Batch)) -> Result<u64> {
        let state = &mut *lock(&self.queue.state);
        let needs_barrier = std::mem::replace(&mut state.needs_barrier, true);
        let batch = self.open_batch(state)?;
        if needs_barrier {
            let access = Access::SHADER_READ
                | Access::SHADER_WRITE
                | Access::TRANSFER_READ
                | Access::TRANSFER_WRITE;
            self.barrier(batch, Stage::COMPUTE_SHADER | Stage::TRANSFER, access);
        }
        write(batch);
        batch.count += 1;
        Ok(batch.serial)
    }

    /// Has the GPU read its clock once all earlier commands are done.
    pub fn stamp(&self) -> Result<(u64, Stamp)> {
        let state = &mut *lock(&self.queue.state);
        let batch = self.open_batch(state)?;
        if self.adapter.tick_bits > 0 {
            let query = batch.stamps.len() as u32;
            // SAFETY: the batch is being recorded, and has room for another query.
            unsafe {
                self.device.cmd_write_timestamp(
                    batch.commands,
                    Stage::BOTTOM_OF_PIPE,
                    batch.queries,
                    query,
                )
            };
        }
        let stamp = Stamp::default();
        batch.stamps.push(stamp.clone());
        Ok((batch.serial, stamp))
    }

    /// The nanoseconds from one reading of the GPU's clock to a later one.
    pub fn nanoseconds(&self, start: u64, end: u64) -> f64 {
        match self.adapter.tick_bits {
            0 => end.saturating_sub(start) as f64,
            bits => (end.wrapping_sub(start) & u64::MAX >> (64 - bits)) as f64 * self.adapter.tick,
        }
    }

    /// A recent moment that lies before all later commands.
    pub fn epoch(&self) -> Result<Epoch> {
        let mut known = lock(&self.queue.epoch);
        let is_busy = || lock(&self.queue.state).needs_barrier;
        if let Some(epoch) = known.filter(|epoch| process::now() - epoch.time < EPOCH || is_busy())
        {
            return Ok(epoch);
        }
        let (serial, stamp) = self.stamp()?;
        self.wait(serial)?;
        let ticks = *stamp.get().expect("its batch is done");
        Ok(*known.insert(Epoch { ticks, time: process::now() }))
    }

    /// Submits the open batch, if the GPU is short of work.
    pub fn offer(&self) -> Result<()> {
        let state = &mut *lock(&self.queue.state);
        if state.in_flight.len() >= ENOUGH_BATCHES {
            self.retire(state, self.count_done()?)?;
        }
        if state.in_flight.len() < ENOUGH_BATCHES { self.submit(state) } else { Ok(()) }
    }

    /// Whether a batch is done. It is submitted, if it has not been.
    pub fn poll(&self, serial: u64) -> Result<bool> {
        let queue = &self.queue;
        if queue.is_retired(serial) {
            return Ok(true);
        }
        self.adapter.session()?;
        queue.ensure_sound()?;
        if queue.submitted.load(Acquire) < serial {
            self.submit(&mut lock(&queue.state))?;
        }
        let done = self.count_done()?;
        if !queue.is_retired(done) {
            let state = &mut *lock(&queue.state);
            self.retire(state, done)?;
            if state.in_flight.len() < ENOUGH_BATCHES {
                self.submit(state)?;
            }
        }
        Ok(queue.is_retired(serial))
    }

    /// A wait polls at first, unless the device needs the cores.
    pub fn wait(&self, serial: u64) -> Result<()> {
        let began = Instant::now();
        while !self.poll(serial)? {
            if !self.adapter.is_software && began.elapsed() < SPIN {
                std::hint::spin_loop();
                continue;
            }
            let (timeline, value) = ([self.queue.timeline], [serial]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&timeline).values(&value);
            // SAFETY: the semaphore is the device's.
            match unsafe { self.device.wait_semaphores(&info, 1_000_000_000) } {
                Err(vk::Result::TIMEOUT) => {}
                waited => self.queue.vital("vkWaitSemaphores", waited)?,
            }
        }
        Ok(())
    }

    fn count_done(&self) -> Result<u64> {
        // SAFETY: the semaphore is the device's.
        let done = unsafe { self.device.get_semaphore_counter_value(self.queue.timeline) };
        // A driver may say that the device is lost by signalling every value.
        let is_possible = |&done: &u64| done < u64::MAX;
        let done =
            done.and_then(|it| Some(it).filter(is_possible).ok_or(vk::Result::ERROR_DEVICE_LOST));
        self.queue.vital("vkGetSemaphoreCounterValue", done)
    }

    fn barrier(&self, batch: &Batch, before: Stage, access: Access) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE | Access::TRANSFER_WRITE)
            .dst_access_mask(access);
        let after = Stage::COMPUTE_SHADER | Stage::TRANSFER;
        let flags = vk::DependencyFlags::empty();
        // SAFETY: the batch is being recorded.
        unsafe {
            self.device.cmd_pipeline_barrier(
                batch.commands,
                after,
                before,
                flags,
                &[barrier],
                &[],
                &[],
            )
        };
    }

    /// A batch with room for a command and a stamp.
    fn open_batch<'a>(&self, state: &'a mut State) -> Result<&'a mut Batch> {
        self.queue.ensure_sound()?;
        let is_full = |it: &Batch| it.count >= MOST_COMMANDS || it.stamps.len() >= MOST_STAMPS;
        if state.open.as_ref().is_some_and(is_full) {
            self.submit(state)?;
        }
        if state.open.is_none() {
            let mut batch = state.spare.pop().map_or_else(|| self.new_batch(), Ok)?;
            batch.serial = self.queue.submitted.load(Acquire) + 1;
            let info = vk::CommandBufferBeginInfo::default()
                .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
            // SAFETY: the GPU is done with the batch, and the lock is held.
            let begun = unsafe {
                let reset = self.device.reset_command_pool(batch.pool, Default::default());
                reset.and_then(|()| self.device.begin_command_buffer(batch.commands, &info))
            };
            self.queue.vital("vkBeginCommandBuffer", begun)?;
            state.open = Some(batch);
        }
        Ok(state.open.as_mut().expect("it has been opened"))
    }

    fn new_batch(&self) -> Result<Batch> {
        let (device, queue) = (&self.device, &self.queue);
        // SAFETY: each call is given what the ones before it have made.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default()
                .flags(vk::CommandPoolCreateFlags::TRANSIENT)
                .queue_family_index(self.adapter.queue_family);
            let pool =
                queue.vital("vkCreateCommandPool", device.create_command_pool(&info, None))?;
            let info =
                vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands =
                queue.vital("vkAllocateCommandBuffers", device.allocate_command_buffers(&info))?[0];
            let info = vk::QueryPoolCreateInfo::default()
                .query_type(vk::QueryType::TIMESTAMP)
                .query_count(MOST_STAMPS as u32);
            let queries =
                queue.vital("vkCreateQueryPool", device.create_query_pool(&info, None))?;
            device.reset_query_pool(queries, 0, MOST_STAMPS as u32);
            let (kept, stamps) = Default::default();
            Ok(Batch {
                commands,
                kept,
                is_for_host: false,
                pool,
                queries,
                stamps,
                count: 0,
                serial: 0,
            })
        }
    }

    fn submit(&self, state: &mut State) -> Result<()> {
        let queue = &self.queue;
        queue.ensure_sound()?;
        let Some(batch) = state.open.take() else { return Ok(()) };
        if batch.is_for_host {
            self.barrier(&batch, Stage::HOST, Access::HOST_READ | Access::HOST_WRITE);
        }
        let (commands, timeline, value) = ([batch.commands], [queue.timeline], [batch.serial]);
        state.in_flight.push_back(batch);
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&value);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&timeline)
            .push_next(&mut signal);
        // SAFETY: the batch has been recorded, and the lock is held.
        let submitted = unsafe {
            let ended = self.device.end_command_buffer(commands[0]);
            ended.and_then(|()| self.device.queue_submit(queue.raw, &[info], vk::Fence::null()))
        };
        queue.vital("vkQueueSubmit", submitted)?;
        queue.submitted.store(value[0], Release);
        Ok(())
    }

    /// Reads the stamps of the batches that are done, and lets go of what they kept.
    fn retire(&self, state: &mut State, done: u64) -> Result<()> {
        while let Some(mut batch) = state.in_flight.pop_front_if(|batch| batch.serial <= done) {
            if !batch.stamps.is_empty() {
                // A queue without a clock makes do with the host's.
                let mut ticks = vec![process::now(); batch.stamps.len()];
                let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
                if self.adapter.tick_bits > 0 {
                    // SAFETY: the GPU has written these queries, and is done with them.
                    unsafe {
                        let read =
                            self.device.get_query_pool_results(batch.queries, 0, &mut ticks, flags);
                        self.queue.vital("vkGetQueryPoolResults", read)?;
                        self.device.reset_query_pool(batch.queries, 0, ticks.len() as u32);
                    }
                }
                batch.stamps.drain(..).zip(ticks).for_each(|(stamp, ticks)| _ = stamp.set(ticks));
            }
            batch.kept.clear();
            (batch.count, batch.is_for_host) = (0, false);
            self.queue.retired.store(batch.serial, Release);
            state.spare.push(batch);
        }
        // A submission sees all that was done before it.
        state.needs_barrier &= state.open.is_some() || !state.in_flight.is_empty();
        Ok(())
    }
}
