//! Launches that the driver repeats as one graph.
//!
//! The graph is built node by node. Capturing a stream would fail if another thread of the application
//! waited for the whole device meanwhile.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode};

use super::api::cu;
use super::gpu::{Gpu, Raw};
use super::stream::CudaStream;
use crate::device::{Fill, Recording, Stream, Transfer};
use crate::sync::lock;
use crate::{Result, bail};

/// A stream that adds each launch to a graph, after the one before it.
pub struct Recorder {
    gpu: &'static Gpu,
    graph: Raw<CUgraph>,
    last: Mutex<Option<Raw<CUgraphNode>>>,
}

pub struct Graph {
    gpu: &'static Gpu,
    executable: Raw<CUgraphExec>,
}

impl Graph {
    pub fn record(gpu: &'static Gpu, work: &dyn Fn(&dyn Stream) -> Result<()>) -> Result<Graph> {
        let _entered = gpu.enter()?;
        let (mut graph, mut executable) = (null_mut(), null_mut());
        cu!(cuGraphCreate(&raw mut graph, 0))?;
        let recorder = Recorder { gpu, graph: Raw(graph), last: Mutex::default() };
        work(&recorder)?;
        cu!(cuGraphInstantiateWithFlags(&raw mut executable, graph, 0))?;
        Ok(Graph { gpu, executable: Raw(executable) })
    }
}

impl Recorder {
    pub fn of(stream: &dyn Stream) -> Option<&Recorder> {
        (stream as &dyn Any).downcast_ref()
    }

    /// The GPU's context is current.
    pub fn add(&self, launch: &CUDA_KERNEL_NODE_PARAMS) -> Result<()> {
        let mut last = lock(&self.last);
        let before = last.as_ref().map(|node| node.0);
        let before = before.as_slice();
        let first = before.first().map_or(std::ptr::null(), std::ptr::from_ref);
        let mut node = null_mut();
        let launch = std::ptr::from_ref(launch);
        cu!(cuGraphAddKernelNode_v2(&raw mut node, self.graph.0, first, before.len(), launch))?;
        *last = Some(Raw(node));
        Ok(())
    }
}

impl Stream for Recorder {
    unsafe fn copy(&self, _: &Transfer) -> Result<()> {
        bail!(InvalidOperation, "a graph takes only launches")
    }

    unsafe fn fill(&self, _: &Fill) -> Result<()> {
        bail!(InvalidOperation, "a graph takes only launches")
    }

    fn is_recording(&self) -> bool {
        true
    }
}

impl Recording for Graph {
    unsafe fn replay(&self, stream: &dyn Stream) -> Result<()> {
        let _entered = self.gpu.enter()?;
        cu!(cuGraphLaunch(self.executable.0, CudaStream::of(stream).for_work()))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.gpu.release(|_| cu!(cuGraphDestroy(self.graph.0)));
    }
}

impl Drop for Graph {
    /// The driver lets a run that is under way finish.
    fn drop(&mut self) {
        self.gpu.release(|_| cu!(cuGraphExecDestroy(self.executable.0)));
    }
}
