//! Finds out which operations a GPU does exactly.
//!
//! Vulkan lets a driver flush denormals, split `fma` and estimate quotients, and has no query for what it
//! does. A loose operation is wrong for many operands, so some thousands tell. The cache keeps the answer
//! for each version of a driver.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;
use fastrand::Rng;
use half::f16;
use manylane_compiler::{Output, build};
use manylane_ir::Module;
use manylane_target::VulkanFeatures as Has;

use super::Vulkan;
use super::adapter::Adapter;
use crate::device::{
    Argument, DeviceMemory, Driver, Executable, Grid, Launch, Place, Reach, Transfer,
};
use crate::specialize::{Cache, Key};
use crate::{Error, Result};

const CASES: usize = 8192;

const ALL_EXACT: Has = Has::EXACT_FMA_32
    .union(Has::EXACT_FMA_64)
    .union(Has::EXACT_DIVISION_32)
    .union(Has::EXACT_DIVISION_64)
    .union(Has::EXACT_SQRT_32)
    .union(Has::EXACT_SQRT_64);

/// The features that the GPU is seen to have. The thread is in the standard floating-point mode.
pub fn run(adapter: &'static Adapter) -> Result<Has> {
    let key = Key::of(("probe", adapter.uuid, adapter.driver, adapter.profile));
    let make = || measure(adapter).map(|features| features.bits());
    Cache::of_user().get_or_make(key, make, |bits| Ok(Has::from_bits_truncate(bits)))
}

/// What is wrong in the results of `probe_float` or `probe_double`.
#[derive(Default)]
struct Faults {
    division: bool,
    root: bool,
    fma: bool,
    denormals: bool,
}

/// Runs the probe of one type of float.
macro_rules! faults {
    ($probe:expr, $float:ident, $bits:ident, $kernel:literal) => {{
        let mut random = Rng::with_seed(1);
        let edges =
            [0.0, -0.0, 1.0, $float::INFINITY, $float::NAN, $float::MAX, $float::MIN_POSITIVE];
        let mut number = || match random.u32(..16) {
            0 => edges[random.usize(..edges.len())],
            1 => $float::from_bits(random.$bits(..1 << $float::MANTISSA_DIGITS)),
            2..8 => $float::from_bits(random.$bits(..)),
            _ => 1.0 + random.$float(),
        };
        let case = |index: usize| {
            let [x, y, z] = [number(), number(), number()];
            [x, y, if index.is_multiple_of(2) { z } else { -(x * y) }, 0.0, 0.0, 0.0, 0.0, 0.0]
        };
        let cases: Vec<[$float; 8]> = (0..CASES).map(case).collect();
        // The operations that are wrong where all numbers are normal, and where some are not.
        let mut wrong = [[false; 7]; 2];
        for (&[x, y, z, ..], found) in cases.iter().zip($probe.launch($kernel, &cases)?) {
            let expected = [x / y, 1.0 / y, x / 3.0, x.sqrt(), x.mul_add(y, z), x * y, x + z];
            for (index, (expected, found)) in expected.into_iter().zip(found).enumerate() {
                let is_tiny = |it: &$float| *it != 0.0 && it.abs() <= $float::MIN_POSITIVE;
                let is_same =
                    expected.to_bits() == found.to_bits() || expected.is_nan() && found.is_nan();
                wrong[usize::from([x, y, z, expected].iter().any(is_tiny))][index] |= !is_same;
            }
        }
        // A GPU that flushes only in `fma` counts as flushing, since software is several times slower.
        let denormals = wrong[1][5] || wrong[1][6] || wrong[1][4] && !wrong[0][4];
        let is_wrong = |index: usize| wrong[0][index] || wrong[1][index] && !denormals;
        Faults { division: (0..3).any(is_wrong), root: is_wrong(3), fma: is_wrong(4), denormals }
    }};
}

fn measure(adapter: &'static Adapter) -> Result<Has> {
    let profile = adapter.profile;
    // The back end then leaves each operation to the GPU.
    let mut assumed = profile.features | ALL_EXACT;
    assumed.set(Has::EXACT_FMA_64, profile.has(Has::FP64));
    assumed.set(Has::EXACT_HALVES, profile.has(Has::FP16));
    let gpu = Vulkan::new(adapter, assumed);
    let source = include_bytes!("probe.cl");
    let built = build(source, "", &[], &gpu.info.target, Output::Executable);
    let module = Arc::new(built.map_err(Error::of_compiler)?.module);
    let probe = Probe { executable: Driver::load(&gpu, module.clone(), false)?, module, gpu };

    let mut found = Has::empty();
    let faults = faults!(probe, f32, u32, "probe_float");
    found.set(Has::EXACT_DIVISION_32, !faults.division);
    found.set(Has::EXACT_SQRT_32, !faults.root);
    found.set(Has::EXACT_FMA_32, !faults.fma);
    found.set(Has::DENORMALS_32, !faults.denormals);
    if profile.has(Has::FP64) {
        let faults = faults!(probe, f64, u64, "probe_double");
        found.set(Has::EXACT_DIVISION_64, !faults.division);
        found.set(Has::EXACT_SQRT_64, !faults.root);
        found.set(Has::EXACT_FMA_64, !faults.fma);
        found.set(Has::DENORMALS_64, !faults.denormals);
    }
    found.set(Has::EXACT_HALVES, profile.has(Has::FP16) && probe.converts_halves()?);
    Ok(found)
}

struct Probe {
    gpu: Vulkan,
    module: Arc<Module>,
    executable: Arc<dyn Executable>,
}

impl Probe {
    /// What a kernel leaves in its one buffer, which has an element for each work-item.
    fn launch<T: Pod>(&self, name: &str, elements: &[T]) -> Result<Vec<T>> {
        let kernel =
            self.executable.kernel(self.module.find_function(name).expect("it is there"))?;
        let mut results = elements.to_vec();
        let size = size_of_val(elements);
        let memory = self.gpu.allocate(size)?;
        let start = memory.address();
        let reach = Reach { start, end: start + size as u64, escapes: false };
        let grid = Grid {
            dimensions: 1,
            offset: [0; 3],
            global_size: [elements.len() as u64, 1, 1],
            local_size: [64, 1, 1],
            free_local_size: false,
        };
        let (device, host) = (Place::Device(start), Place::Host(results.as_mut_ptr() as u64));
        let stream = self.gpu.stream()?;
        let launch =
            Launch { grid, arguments: &[Argument::Pointer(start, reach)], print_buffer: 0 };
        // SAFETY: the kernel stays within the buffer, and the work is waited for.
        let given = unsafe {
            (stream.copy(&Transfer::flat(device, host, size)))
                .and_then(|()| kernel.launch(&*stream, &launch))
                .and_then(|()| stream.copy(&Transfer::flat(host, device, size)))
        };
        given.and(stream.synchronize()).map(|()| results)
    }

    /// Each half, and a float that is halfway to the next, or just beside that.
    fn converts_halves(&self) -> Result<bool> {
        let case = |bits: u16| {
            let [own, next] = [bits, bits.wrapping_add(1)].map(|it| f16::from_bits(it).to_f32());
            let halfway =
                if next.is_infinite() { 65_520_f32.copysign(own) } else { own.midpoint(next) };
            [halfway.to_bits().wrapping_add(u32::from(bits % 3)).wrapping_sub(1), bits.into()]
        };
        let cases: Vec<[u32; 2]> = (0..=u16::MAX).map(case).collect();
        let is_same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        let widened = |bits: u32| f16::from_bits(bits as u16).to_f32();
        let is_right = |(&[float, half], [narrow, wide]): (&[u32; 2], [u32; 2])| {
            is_same(widened(narrow), f16::from_f32(f32::from_bits(float)).to_f32())
                && is_same(f32::from_bits(wide), widened(half))
        };
        Ok(cases.iter().zip(self.launch("probe_half", &cases)?).all(is_right))
    }
}
