//! What a physical device says of itself, and the logical device that is asked of it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use ash::{amd, arm, ext, khr, nv, vk};
use manylane_simt::grids::{MAX_BLOCK, MAX_BLOCK_DEPTH};
use manylane_target::{GpuModel, Target, VulkanFeatures as Has, VulkanProfile};

use super::session::{Session, check};
use crate::device::{DeviceInfo, DeviceKind, Sharing};
use crate::{Error, Result, bail, ensure, process};

/// The most that a ballot of ours holds.
const WIDEST_SUB_GROUP: u32 = 64;

/// Vulkan has no query of its own for these.
const GUESSED_COMPUTE_UNITS: u32 = 16;
const GUESSED_CACHE_BYTES: u64 = 1 << 20;

/// A physical device that has all that Manylane needs. It lasts as long as the process.
pub struct Adapter {
    pub instance: &'static ash::Instance,
    pub physical: vk::PhysicalDevice,
    /// These two lack what only a probe finds.
    pub info: DeviceInfo,
    pub profile: VulkanProfile,
    pub uuid: [u8; 16],
    pub driver: ([u8; 16], u32),
    pub is_software: bool,
    /// Whether a pipeline can be told the size of its sub-groups.
    pub sets_sub_group_size: bool,
    pub queue_family: u32,
    /// The nanoseconds of a timestamp's tick, and the bits that it has, which may be none.
    pub tick: f64,
    pub tick_bits: u32,
    generation: u32,
    session: OnceLock<Result<Session>>,
}

/// The structs that hold the features which Manylane uses.
#[derive(Default)]
struct Features {
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    views: vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR<'static>,
    float_atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    sub_groups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
}

/// The extensions of the last four, in their order.
const EXTENSIONS: [&CStr; 4] = [
    khr::workgroup_memory_explicit_layout::NAME,
    ext::shader_atomic_float::NAME,
    khr::shader_integer_dot_product::NAME,
    ext::subgroup_size_control::NAME,
];

impl Features {
    /// Links the structs, leaving out those of the [`EXTENSIONS`] that are not `included`.
    fn chain(&mut self, included: [bool; 4]) -> vk::PhysicalDeviceFeatures2<'_> {
        let head = vk::PhysicalDeviceFeatures2::default().features(self.core);
        let head = head.push_next(&mut self.v11).push_next(&mut self.v12);
        let optional: [&mut dyn vk::ExtendsPhysicalDeviceFeatures2; 4] =
            [&mut self.views, &mut self.float_atomics, &mut self.dot_product, &mut self.sub_groups];
        let optional = optional.into_iter().zip(included).filter(|&(_, is_included)| is_included);
        optional.fold(head, |head, (next, _)| head.push_next(next))
    }

    /// The first feature that is needed and missing.
    fn missing(&self) -> Option<&'static str> {
        let Features { core, v11, v12, .. } = self;
        let needed = [
            ("bufferDeviceAddress", v12.buffer_device_address),
            ("vulkanMemoryModel", v12.vulkan_memory_model),
            ("timelineSemaphore", v12.timeline_semaphore),
            ("hostQueryReset", v12.host_query_reset),
            ("shaderInt8", v12.shader_int8),
            ("shaderInt16", core.shader_int16),
            ("shaderInt64", core.shader_int64),
            ("storageBuffer8BitAccess", v12.storage_buffer8_bit_access),
            ("storageBuffer16BitAccess", v11.storage_buffer16_bit_access),
        ];
        needed.into_iter().find(|&(_, has)| has == vk::FALSE).map(|(name, _)| name)
    }

    fn optional(&self) -> [(Has, vk::Bool32); 6] {
        let Features { core, v12, views, .. } = self;
        let has_views = views.workgroup_memory_explicit_layout
            & views.workgroup_memory_explicit_layout8_bit_access
            & views.workgroup_memory_explicit_layout16_bit_access;
        [
            (Has::FP64, core.shader_float64),
            (Has::FP16, v12.shader_float16),
            (Has::INT64_ATOMICS, v12.shader_buffer_int64_atomics & v12.shader_shared_int64_atomics),
            (Has::LOCAL_VIEWS, has_views),
            (Has::FLOAT_ATOMICS, self.float_atomics.shader_buffer_float32_atomic_add),
            (Has::DOT_PRODUCT, self.dot_product.shader_integer_dot_product),
        ]
    }
}

/// The float controls that a shader may ask for all at once.
fn float_controls(it: &vk::PhysicalDeviceVulkan12Properties) -> impl Iterator<Item = Has> {
    use vk::ShaderFloatControlsIndependence as Independence;
    let kinds = [
        (
            [Has::KEEP_DENORMALS_16, Has::KEEP_DENORMALS_32, Has::KEEP_DENORMALS_64],
            [
                it.shader_denorm_preserve_float16,
                it.shader_denorm_preserve_float32,
                it.shader_denorm_preserve_float64,
            ],
            it.denorm_behavior_independence,
        ),
        (
            [Has::KEEP_SPECIALS_16, Has::KEEP_SPECIALS_32, Has::KEEP_SPECIALS_64],
            [
                it.shader_signed_zero_inf_nan_preserve_float16,
                it.shader_signed_zero_inf_nan_preserve_float32,
                it.shader_signed_zero_inf_nan_preserve_float64,
            ],
            Independence::ALL,
        ),
        (
            [Has::ROUND_TO_EVEN_16, Has::ROUND_TO_EVEN_32, Has::ROUND_TO_EVEN_64],
            [
                it.shader_rounding_mode_rte_float16,
                it.shader_rounding_mode_rte_float32,
                it.shader_rounding_mode_rte_float64,
            ],
            it.rounding_mode_independence,
        ),
    ];
    kinds.into_iter().flat_map(|(controls, [half, single, double], independence)| {
        let offered = match independence {
            Independence::ALL => [half, single, double],
            Independence::TYPE_32_ONLY => [half & double, single, half & double],
            _ => [half & single & double; 3],
        };
        controls.into_iter().zip(offered).filter(|&(_, has)| has == vk::TRUE).map(|(it, _)| it)
    })
}

impl Adapter {
    pub fn new(
        instance: &'static ash::Instance,
        physical: vk::PhysicalDevice,
        left_out: Has,
    ) -> Result<Adapter> {
        // SAFETY: the device is the instance's.
        let (core, extensions, families, memory) = unsafe {
            (
                instance.get_physical_device_properties(physical),
                instance.enumerate_device_extension_properties(physical).unwrap_or_default(),
                instance.get_physical_device_queue_family_properties(physical),
                instance.get_physical_device_memory_properties(physical),
            )
        };
        let name = core.device_name_as_c_str().unwrap_or_default().to_string_lossy();
        ensure!(core.api_version >= vk::API_VERSION_1_2, DeviceNotFound, "{name} lacks Vulkan 1.2");
        let offers = |name| extensions.iter().any(|it| it.extension_name_as_c_str() == Ok(name));

        let mut features = Features::default();
        let mut chain = features.chain(EXTENSIONS.map(offers));
        // SAFETY: each struct is of a version or an extension that the device has.
        unsafe { instance.get_physical_device_features2(physical, &mut chain) };
        features.core = chain.features;
        if let Some(feature) = features.missing() {
            bail!(DeviceNotFound, "{name} lacks Vulkan's feature {feature}");
        }

        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut of_nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut of_amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut of_arm = vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM::default();
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceProperties2); 4] = [
            (ext::subgroup_size_control::NAME, &mut sizes),
            (nv::shader_sm_builtins::NAME, &mut of_nvidia),
            (amd::shader_core_properties2::NAME, &mut of_amd),
            (arm::shader_core_builtins::NAME, &mut of_arm),
        ];
        let head = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        let optional = optional.into_iter().filter(|&(name, _)| offers(name));
        let mut chain = optional.fold(head, |head, (_, next)| head.push_next(next));
        // SAFETY: as for the features.
        unsafe { instance.get_physical_device_properties2(physical, &mut chain) };

        // A family without graphics starts its work soonest.
        let computes =
            (0..).zip(&families).filter(|(_, it)| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let Some((queue_family, family)) = computes.min_by_key(|(_, it)| {
            (it.timestamp_valid_bits == 0, it.queue_flags.contains(vk::QueueFlags::GRAPHICS))
        }) else {
            bail!(DeviceNotFound, "{name} runs no compute shaders");
        };

        let is_software = core.device_type == vk::PhysicalDeviceType::CPU;
        let is_integrated = core.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU;
        let optional = features.optional().into_iter().filter(|&(_, has)| has == vk::TRUE);
        let mut has: Has = optional.map(|(it, _)| it).chain(float_controls(&v12)).collect();
        has.set(Has::UNIFIED_MEMORY, is_software || is_integrated);

        let limits = core.limits;
        let [width, height, depth] = limits.max_compute_work_group_size;
        let mut max_group_size =
            MAX_BLOCK.min(limits.max_compute_work_group_invocations).min(width).min(height);
        let sets_sub_group_size = features.sub_groups.subgroup_size_control == vk::TRUE
            && sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && sizes.min_subgroup_size < sizes.max_subgroup_size
            && sizes.min_subgroup_size <= WIDEST_SUB_GROUP;
        let mut sub_group_size = v11.subgroup_size;
        if sets_sub_group_size {
            sub_group_size = sub_group_size.min(WIDEST_SUB_GROUP);
            max_group_size = max_group_size
                .min(sizes.max_compute_workgroup_subgroups.saturating_mul(sub_group_size));
        }
        let exchanges = vk::SubgroupFeatureFlags::BALLOT | vk::SubgroupFeatureFlags::SHUFFLE;
        if !v11.subgroup_supported_operations.contains(exchanges)
            || sub_group_size > WIDEST_SUB_GROUP
        {
            sub_group_size = 1;
        }
        let profile = VulkanProfile {
            features: has - left_out,
            model: GpuModel::identify(&name),
            sub_group_size,
            max_group_size,
            max_group_count: limits.max_compute_work_group_count,
            local_bytes: limits.max_compute_shared_memory_size,
            push_constant_bytes: limits.max_push_constants_size.min(256),
        };

        let is_usable = |heap: &&vk::MemoryHeap| {
            is_integrated || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
        };
        let heaps = memory.memory_heaps_as_slice().iter().filter(is_usable);
        let global_memory = heaps.map(|heap| heap.size).max().unwrap_or(0);
        let counts = [
            of_nvidia.shader_sm_count,
            of_amd.active_compute_unit_count,
            of_arm.shader_core_count,
            if is_software { crate::device::cpu::thread_count() as u32 } else { 0 },
        ];
        let info = DeviceInfo {
            kind: DeviceKind::Gpu,
            target: Target::vulkan(profile),
            name: format!("{name} (Vulkan)"),
            vendor_id: core.vendor_id,
            compute_units: counts.into_iter().find(|&it| it > 0).unwrap_or(GUESSED_COMPUTE_UNITS),
            clock_mhz: 0,
            max_group_size,
            max_item_sizes: [max_group_size, max_group_size, depth.min(MAX_BLOCK_DEPTH)],
            sub_group_size,
            global_memory,
            max_allocation: (global_memory / 2)
                .min(v11.max_memory_allocation_size - super::memory::OVERHEAD),
            local_memory: profile.local_bytes.into(),
            cache_size: GUESSED_CACHE_BYTES,
            cache_line: 64,
            sharing: Sharing::None,
        };
        Ok(Adapter {
            instance,
            physical,
            info,
            profile,
            uuid: v11.device_uuid,
            driver: (v11.driver_uuid, core.driver_version),
            is_software,
            sets_sub_group_size,
            queue_family,
            tick: limits.timestamp_period.into(),
            tick_bits: family.timestamp_valid_bits,
            generation: process::generation(),
            session: OnceLock::new(),
        })
    }

    pub fn is_nvidia(&self) -> bool {
        self.info.vendor_id == crate::device::cuda::NVIDIA
    }

    /// The logical device, which is made when the GPU is first used.
    pub fn session(&'static self) -> Result<&'static Session> {
        ensure!(
            self.generation == process::generation(),
            DeviceNotAvailable,
            "Vulkan does not work in the child of a fork"
        );
        manylane_compiler::precede_late_destructors();
        let start = || {
            let start = || Ok(self.new_device().and_then(|device| Session::new(self, device)));
            manylane_compiler::on_compiler_thread(start).map_err(Error::of_compiler)?
        };
        self.session.get_or_init(start).as_ref().map_err(Error::clone)
    }

    fn new_device(&self) -> Result<ash::Device> {
        let has = |feature| self.profile.has(feature);
        let mut features = Features::default();
        let Features { core, v11, v12, views, float_atomics, dot_product, sub_groups } =
            &mut features;
        *core = core.shader_int16(true).shader_int64(true).shader_float64(has(Has::FP64));
        *v11 = v11.storage_buffer16_bit_access(true);
        *v12 = v12
            .buffer_device_address(true)
            .vulkan_memory_model(true)
            .timeline_semaphore(true)
            .host_query_reset(true)
            .shader_int8(true)
            .storage_buffer8_bit_access(true)
            .shader_float16(has(Has::FP16))
            .shader_buffer_int64_atomics(has(Has::INT64_ATOMICS))
            .shader_shared_int64_atomics(has(Has::INT64_ATOMICS));
        *views = views
            .workgroup_memory_explicit_layout(true)
            .workgroup_memory_explicit_layout8_bit_access(true)
            .workgroup_memory_explicit_layout16_bit_access(true);
        *float_atomics = float_atomics.shader_buffer_float32_atomic_add(true);
        *dot_product = dot_product.shader_integer_dot_product(true);
        *sub_groups = sub_groups.subgroup_size_control(true);
        let wanted = [
            has(Has::LOCAL_VIEWS),
            has(Has::FLOAT_ATOMICS),
            has(Has::DOT_PRODUCT),
            self.sets_sub_group_size,
        ];
        let names = EXTENSIONS.into_iter().zip(wanted).filter(|&(_, is_wanted)| is_wanted);
        let names: Vec<_> = names.map(|(name, _)| name.as_ptr()).collect();
        let mut chain = features.chain(wanted);
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(self.queue_family)
            .queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&names)
            .push_next(&mut chain);
        // SAFETY: the device has all that is asked for.
        check("vkCreateDevice", unsafe { self.instance.create_device(self.physical, &info, None) })
    }
}
