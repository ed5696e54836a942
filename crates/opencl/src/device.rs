//! Devices and what they say of themselves (§4.2, §4.3).

use std::sync::OnceLock;

use manylane_ir::ImageKind;
use manylane_ir::abi::BLOCK_ALIGN;
use manylane_spirv::support as spirv;
use runtime::device::{DeviceKind, Sharing};
use runtime::{ImageLayout, process};

use crate::abi::unknown_query;
use crate::platform::{self, Platform};
use crate::prelude::*;
use crate::sub_device::{self, Partition};
use crate::{command_buffer, usm};

/// The queue properties that every device has.
pub const QUEUE_PROPERTIES: cl_command_queue_properties =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

const SPIRV_MINOR_VERSIONS: [u32; 7] = [0, 1, 2, 3, 4, 5, 6];

const FINE_GRAINED_BUFFERS: cl_device_svm_capabilities =
    CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER | CL_DEVICE_SVM_ATOMICS;

/// The extensions of a device that shares addresses with the host.
const POINTER_EXTENSIONS: [&str; 2] = ["cl_ext_buffer_device_address", usm::EXTENSION];

const DOT_PRODUCT_ACCELERATION: [cl_device_info; 2] = [
    CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_8BIT,
    CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED,
];

// The queries of `cl_ext_float_atomics`, and the bits of their answers for global memory.
const CL_DEVICE_SINGLE_FP_ATOMIC_CAPABILITIES_EXT: cl_device_info = 0x4231;
const CL_DEVICE_DOUBLE_FP_ATOMIC_CAPABILITIES_EXT: cl_device_info = 0x4232;
const CL_DEVICE_HALF_FP_ATOMIC_CAPABILITIES_EXT: cl_device_info = 0x4233;
const FP_ATOMIC_LOAD_STORE_ADD_MIN_MAX: u64 = 0b111;

pub struct Device {
    pub inner: runtime::Device,
    /// `None` for a root device.
    pub partition: Option<Partition>,
}

impl Kind for Device {
    const INVALID: ErrorKind = ErrorKind::InvalidDevice;
}

fn type_bit(kind: DeviceKind) -> cl_device_type {
    match kind {
        DeviceKind::Cpu => CL_DEVICE_TYPE_CPU,
        DeviceKind::Gpu => CL_DEVICE_TYPE_GPU,
        DeviceKind::Accelerator => CL_DEVICE_TYPE_ACCELERATOR,
    }
}

pub fn extension_version(name: &str) -> cl_version {
    match name {
        "cl_ext_buffer_device_address" => make_version(1, 0, 2),
        "cl_intel_subgroups_short" => make_version(1, 1, 0),
        "cl_khr_integer_dot_product" => make_version(2, 0, 0),
        command_buffer::EXTENSION => make_version(0, 9, 8),
        command_buffer::mutable::EXTENSION => make_version(0, 9, 5),
        usm::EXTENSION => make_version(1, 2, 0),
        _ => make_version(1, 0, 0),
    }
}

fn of_kind(kind: DeviceKind) -> &'static [Ref<Device>] {
    static DEVICES: [OnceLock<Vec<Ref<Device>>>; 3] = [const { OnceLock::new() }; 3];
    let wrap = |inner: &runtime::Device| Ref::new(Device { inner: inner.clone(), partition: None });
    runtime::sync::once(&DEVICES[kind as usize], || {
        runtime::Device::of_kind(kind).iter().map(wrap).collect()
    })
    .as_slice()
}

/// The devices of these types, of which there may be none. The default device is the CPU.
pub fn of_type(types: cl_device_type) -> Result<Vec<Ref<Device>>> {
    const KNOWN: cl_device_type = (CL_DEVICE_TYPE_CUSTOM << 1) - 1;
    ensure!(
        types == CL_DEVICE_TYPE_ALL || types != 0 && types & !KNOWN == 0,
        InvalidDeviceType,
        "{types:#x} is not a set of device types"
    );
    let types =
        if types & CL_DEVICE_TYPE_DEFAULT == 0 { types } else { types | CL_DEVICE_TYPE_CPU };
    let kinds = DeviceKind::ALL.into_iter().filter(|&kind| types & type_bit(kind) != 0);
    Ok(kinds.flat_map(of_kind).cloned().collect())
}

pub fn list(
    _: Option<Ref<Platform>>,
    types: cl_device_type,
    room: cl_uint,
    out: Out<Address>,
    count: Out<cl_uint>,
) -> Result<()> {
    let handles: Vec<_> = of_type(types)?.iter().map(Ref::handle).collect();
    platform::list_handles(&handles, room, out, count)?;
    ensure!(!handles.is_empty(), DeviceNotFound, "there is no device of this type");
    Ok(())
}

pub fn host_timer(_: Ref<Device>, time: Out<cl_ulong>) -> Result<()> {
    ensure!(!time.is_null(), InvalidValue, "the time has nowhere to go");
    time.write(process::now());
    Ok(())
}

/// Every device reports times by the host's clock.
pub fn both_timers(_: Ref<Device>, device: Out<cl_ulong>, host: Out<cl_ulong>) -> Result<()> {
    ensure!(!device.is_null() && !host.is_null(), InvalidValue, "a time has nowhere to go");
    let now = process::now();
    device.write(now);
    host.write(now);
    Ok(())
}

pub fn info(device: Ref<Device>, name: cl_device_info, reply: Reply) -> Result<()> {
    let info = device.inner.info();
    let dialect = device.inner.dialect();
    let has_images = device.inner.has_images();
    let partition = device.partition.as_ref();
    let extensions = || {
        let mut names: Vec<_> =
            dialect.extensions.iter().map(String::as_str).chain(platform::EXTENSIONS).collect();
        names.extend(has_images.then_some("cl_khr_image2d_from_buffer"));
        names.extend(POINTER_EXTENSIONS.into_iter().filter(|_| device.inner.shares_memory()));
        names.sort_unstable();
        names.dedup();
        names
    };
    let width = |bytes: u32| {
        if info.kind == DeviceKind::Gpu {
            1
        } else {
            (info.target.vector_bytes() / bytes).clamp(1, 16)
        }
    };
    let if_has = |extension: &str, value: u64| if dialect.has(extension) { value } else { 0 };
    let image = |kind, axis: usize| ImageLayout::max_extent(kind)[axis] * usize::from(has_images);
    let if_images = |count: u32| count * u32::from(has_images);
    let floats = CL_FP_DENORM
        | CL_FP_INF_NAN
        | CL_FP_ROUND_TO_NEAREST
        | CL_FP_ROUND_TO_ZERO
        | CL_FP_ROUND_TO_INF
        | CL_FP_FMA;
    let atomics = [
        ("__opencl_c_atomic_order_acq_rel", CL_DEVICE_ATOMIC_ORDER_ACQ_REL),
        ("__opencl_c_atomic_order_seq_cst", CL_DEVICE_ATOMIC_ORDER_SEQ_CST),
        ("__opencl_c_atomic_scope_device", CL_DEVICE_ATOMIC_SCOPE_DEVICE),
        ("__opencl_c_atomic_scope_all_devices", CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES),
    ];
    let float_atomics = |width: &str| {
        let in_space = |space| {
            if_has(
                &format!("__opencl_c_ext_{width}_{space}_atomic_add"),
                FP_ATOMIC_LOAD_STORE_ADD_MIN_MAX,
            )
        };
        in_space("global") | in_space("local") << 16
    };
    let atomics = || {
        let least = CL_DEVICE_ATOMIC_ORDER_RELAXED | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP;
        atomics.iter().fold(least, |all, &(feature, bit)| all | if_has(feature, bit))
    };

    match name {
        CL_DEVICE_TYPE => reply.value(type_bit(info.kind)),
        CL_DEVICE_NAME => reply.text(&info.name),
        CL_DEVICE_VENDOR => reply.text(platform::VENDOR),
        CL_DEVICE_VENDOR_ID => reply.value(info.vendor_id),
        CL_DEVICE_PLATFORM => reply.value(platform::handle()),
        CL_DEVICE_PROFILE => reply.text(platform::PROFILE),
        CL_DEVICE_VERSION => reply.text(platform::VERSION),
        CL_DEVICE_NUMERIC_VERSION => reply.value(platform::NUMERIC_VERSION),
        CL_DRIVER_VERSION => reply.text(env!("CARGO_PKG_VERSION")),
        CL_DEVICE_UUID => reply.list(&device.inner.uuid()),
        CL_DRIVER_UUID => reply.list(&runtime::device::uuid_of(platform::VERSION)),
        // Only Windows has these.
        CL_DEVICE_LUID_VALID => reply.flag(false),
        CL_DEVICE_LUID => reply.list(&[0_u8; CL_LUID_SIZE_KHR]),
        CL_DEVICE_NODE_MASK => reply.value(0_u32),
        // The form that the specification demands, with a date that no version of the suite has.
        CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => reply.text("v0000-01-01-00"),
        CL_DEVICE_AVAILABLE | CL_DEVICE_COMPILER_AVAILABLE | CL_DEVICE_LINKER_AVAILABLE => {
            reply.flag(true)
        }
        CL_DEVICE_MAX_COMPUTE_UNITS => reply.value(info.compute_units),
        CL_DEVICE_MAX_CLOCK_FREQUENCY => reply.value(info.clock_mhz),
        CL_DEVICE_ADDRESS_BITS => reply.value(dialect.address_bits),
        CL_DEVICE_ENDIAN_LITTLE => reply.flag(true),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => reply.value(1_usize),
        CL_DEVICE_EXECUTION_CAPABILITIES => reply.value(
            CL_EXEC_KERNEL
                | if device.inner.uses_host_memory() { CL_EXEC_NATIVE_KERNEL } else { 0 },
        ),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => reply.value(QUEUE_PROPERTIES),
        CL_DEVICE_PREFERRED_INTEROP_USER_SYNC => reply.flag(true),

        // The language. A device without all of OpenCL C 2.0 must name 1.2 here.
        CL_DEVICE_OPENCL_C_VERSION => reply.text("OpenCL C 1.2 Manylane"),
        CL_DEVICE_OPENCL_C_NUMERIC_VERSION_KHR => reply.value(make_version(1, 2, 0)),
        CL_DEVICE_OPENCL_C_ALL_VERSIONS => reply.names(
            [(1, 0), (1, 1), (1, 2), (3, 0), (3, 1)]
                .map(|(major, minor)| ("OpenCL C", make_version(major, minor, 0))),
        ),
        CL_DEVICE_OPENCL_C_FEATURES => {
            reply.names(dialect.features.iter().map(|name| (name.as_str(), make_version(3, 0, 0))))
        }
        CL_DEVICE_EXTENSIONS => reply.text(extensions().join(" ")),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => {
            reply.names(extensions().into_iter().map(|name| (name, extension_version(name))))
        }
        CL_DEVICE_IL_VERSION => {
            reply.text(SPIRV_MINOR_VERSIONS.map(|minor| format!("SPIR-V_1.{minor}")).join(" "))
        }
        CL_DEVICE_ILS_WITH_VERSION => {
            reply.names(SPIRV_MINOR_VERSIONS.map(|minor| ("SPIR-V", make_version(1, minor, 0))))
        }
        CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS => reply.strings(spirv::instruction_sets()),
        CL_DEVICE_SPIRV_EXTENSIONS => reply.strings(spirv::extensions(&dialect)),
        CL_DEVICE_SPIRV_CAPABILITIES => reply.list(&spirv::capabilities(&dialect)),
        CL_DEVICE_KERNEL_CLOCK_CAPABILITIES_KHR => reply.value(if_has(
            "cl_khr_kernel_clock",
            CL_DEVICE_KERNEL_CLOCK_SCOPE_DEVICE_KHR
                | CL_DEVICE_KERNEL_CLOCK_SCOPE_WORK_GROUP_KHR
                | CL_DEVICE_KERNEL_CLOCK_SCOPE_SUB_GROUP_KHR,
        )),
        CL_DEVICE_BUILT_IN_KERNELS => reply.text(""),
        CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION => reply.names([]),
        CL_DEVICE_SINGLE_FP_CONFIG => {
            let flushed = if info.target.keeps_denormals() { 0 } else { CL_FP_DENORM };
            reply.value(floats & !flushed | CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
        }
        CL_DEVICE_DOUBLE_FP_CONFIG => reply.value(if_has("cl_khr_fp64", floats)),
        CL_DEVICE_HALF_FP_CONFIG => reply.value(if_has("cl_khr_fp16", floats)),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR | CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR => {
            reply.value(width(1))
        }
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT | CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT => {
            reply.value(width(2))
        }
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_INT
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT => reply.value(width(4)),
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG | CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG => {
            reply.value(width(8))
        }
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE | CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE => {
            reply.value(width(8) * u32::from(dialect.has("cl_khr_fp64")))
        }
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF | CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF => {
            reply.value(width(2) * u32::from(dialect.has("cl_khr_fp16")))
        }
        CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES => reply.value(atomics()),
        CL_DEVICE_ATOMIC_FENCE_CAPABILITIES => reply
            .value(atomics() | CL_DEVICE_ATOMIC_ORDER_ACQ_REL | CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM),
        CL_DEVICE_SINGLE_FP_ATOMIC_CAPABILITIES_EXT => reply.value(float_atomics("fp32")),
        CL_DEVICE_DOUBLE_FP_ATOMIC_CAPABILITIES_EXT => reply.value(float_atomics("fp64")),
        CL_DEVICE_HALF_FP_ATOMIC_CAPABILITIES_EXT => reply.value(float_atomics("fp16")),
        CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT => {
            reply.flag(dialect.has("__opencl_c_generic_address_space"))
        }
        CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT => {
            reply.flag(dialect.has("__opencl_c_work_group_collective_functions"))
        }
        CL_DEVICE_INTEGER_DOT_PRODUCT_CAPABILITIES => reply.value(
            if_has(
                "__opencl_c_integer_dot_product_input_4x8bit",
                CL_DEVICE_INTEGER_DOT_PRODUCT_INPUT_4x8BIT,
            ) | if_has(
                "cl_khr_integer_dot_product",
                CL_DEVICE_INTEGER_DOT_PRODUCT_INPUT_4x8BIT_PACKED,
            ),
        ),
        name if DOT_PRODUCT_ACCELERATION.contains(&name) => reply.list(&[CL_FALSE; 6]),
        CL_DEVICE_PRINTF_BUFFER_SIZE => reply.value(runtime::PRINT_BUFFER_SIZE),

        // Command buffers.
        CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR => reply.value(command_buffer::CAPABILITIES),
        CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR => reply.value(QUEUE_PROPERTIES),
        CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR => reply.value::<cl_bitfield>(0),
        CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR => reply.value(command_buffer::mutable::FIELDS),

        // Launches.
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => reply.value(3_u32),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => reply.list(&info.max_item_sizes.map(|size| size as usize)),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => reply.value(info.max_group_size as usize),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => reply.value(info.sub_group_size as usize),
        CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT => reply.flag(true),
        CL_DEVICE_MAX_NUM_SUB_GROUPS => {
            let narrowest = dialect.sub_group_sizes().first().copied();
            reply.value(info.max_group_size.div_ceil(narrowest.unwrap_or(info.sub_group_size)))
        }
        CL_DEVICE_SUB_GROUP_SIZES_INTEL => {
            reply.list(&Vec::from_iter(dialect.sub_group_sizes().iter().map(|&it| it as usize)))
        }
        CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS => {
            reply.flag(dialect.has("cl_khr_subgroups"))
        }
        CL_DEVICE_MAX_PARAMETER_SIZE => reply.value(2048_usize),
        CL_DEVICE_MAX_CONSTANT_ARGS => reply.value(16_u32),

        // Memory.
        CL_DEVICE_GLOBAL_MEM_SIZE => reply.value(info.global_memory),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE => reply.value(info.max_allocation),
        CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => reply.value(info.max_allocation.min(64 << 20)),
        CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE | CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE => {
            reply.value(if_has("__opencl_c_program_scope_global_variables", 16 << 20) as usize)
        }
        CL_DEVICE_GLOBAL_MEM_CACHE_TYPE => reply.value(CL_READ_WRITE_CACHE),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE => reply.value(info.cache_size),
        CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE => reply.value(info.cache_line),
        CL_DEVICE_LOCAL_MEM_TYPE => {
            reply.value(if info.kind == DeviceKind::Gpu { CL_LOCAL } else { CL_GLOBAL })
        }
        CL_DEVICE_LOCAL_MEM_SIZE => reply.value(info.local_memory),
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => reply.value(8 * BLOCK_ALIGN),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE => reply.value(BLOCK_ALIGN),
        CL_DEVICE_HOST_UNIFIED_MEMORY => reply.flag(device.inner.is_integrated()),
        CL_DEVICE_ERROR_CORRECTION_SUPPORT => reply.flag(false),
        CL_DEVICE_SVM_CAPABILITIES => reply.value(match info.sharing {
            Sharing::None => 0,
            Sharing::Coarse => CL_DEVICE_SVM_COARSE_GRAIN_BUFFER,
            Sharing::Fine => FINE_GRAINED_BUFFERS,
            Sharing::System => FINE_GRAINED_BUFFERS | CL_DEVICE_SVM_FINE_GRAIN_SYSTEM,
        }),
        CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL..=CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL => {
            reply.value(usm::capabilities(info.sharing, name))
        }
        // 0 stands for the natural alignment.
        CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT => reply.value(0_u32),

        // Images.
        CL_DEVICE_IMAGE_SUPPORT => reply.flag(has_images),
        CL_DEVICE_MAX_SAMPLERS => reply.value(if_images(16)),
        CL_DEVICE_MAX_READ_IMAGE_ARGS => reply.value(if_images(128)),
        CL_DEVICE_MAX_WRITE_IMAGE_ARGS | CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS => {
            reply.value(if_images(64))
        }
        CL_DEVICE_IMAGE2D_MAX_WIDTH => reply.value(image(ImageKind::Image2d, 0)),
        CL_DEVICE_IMAGE2D_MAX_HEIGHT => reply.value(image(ImageKind::Image2d, 1)),
        CL_DEVICE_IMAGE3D_MAX_WIDTH => reply.value(image(ImageKind::Image3d, 0)),
        CL_DEVICE_IMAGE3D_MAX_HEIGHT => reply.value(image(ImageKind::Image3d, 1)),
        CL_DEVICE_IMAGE3D_MAX_DEPTH => reply.value(image(ImageKind::Image3d, 2)),
        CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => reply.value(image(ImageKind::Image2dArray, 2)),
        CL_DEVICE_IMAGE_MAX_BUFFER_SIZE => reply.value(image(ImageKind::Image1dBuffer, 0)),
        CL_DEVICE_IMAGE_PITCH_ALIGNMENT | CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT => {
            reply.value(if_images(1))
        }

        // Partitions.
        CL_DEVICE_PARENT_DEVICE => {
            reply.value(partition.map_or(Address::NULL, |it| it.parent.handle()))
        }
        CL_DEVICE_REFERENCE_COUNT => reply.value(partition.map_or(1, |_| device.references())),
        CL_DEVICE_PARTITION_PROPERTIES => reply.list(sub_device::schemes(&device.inner)),
        CL_DEVICE_PARTITION_TYPE => reply.list(partition.map_or(&[][..], |it| &it.properties)),
        CL_DEVICE_PARTITION_MAX_SUB_DEVICES => reply.value(device.inner.most_sub_devices()),

        // Affinity domains, pipes and device queues, of which there are none.
        CL_DEVICE_PARTITION_AFFINITY_DOMAIN
        | CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES
        | CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES => reply.value::<cl_bitfield>(0),
        CL_DEVICE_PIPE_SUPPORT
        | CL_DEVICE_MAX_PIPE_ARGS
        | CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS
        | CL_DEVICE_PIPE_MAX_PACKET_SIZE
        | CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE
        | CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE
        | CL_DEVICE_MAX_ON_DEVICE_QUEUES
        | CL_DEVICE_MAX_ON_DEVICE_EVENTS => reply.value(0_u32),
        _ => unknown_query(name),
    }
}
