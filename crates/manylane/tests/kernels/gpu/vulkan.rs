//! The Vulkan device. Each test runs on the machine's first one, which in CI is Mesa's lavapipe.

use std::process::Command;

use manylane::Grid;
use manylane::runtime::{Arg, Buffer, Command as Work, ErrorKind, NdRange, Region};
use manylane_kernelgen::{Config, Features, check_seeds};
use manylane_target::VulkanFeatures;

use super::device::{kernel, launch, queues, read};
use super::{alone, check_against_cpu, code, device, gpu, run};

/// What leaves a device with the least that Manylane needs, but for its types.
const SPARE: &str = "local_views,dot_product,float_atomics,unified_memory,exact_halves,\
    exact_fma_32,exact_fma_64,exact_division_32,exact_division_64,exact_sqrt_32,exact_sqrt_64";

/// Like [`alone`], on a Vulkan device without some features. The validation layer must be silent.
fn validated(without: &str, variables: &[(&str, &str)], scenario: impl FnOnce()) -> String {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let settings = format!(
        "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG
         khronos_validation.report_flags = error,warn
         khronos_validation.log_filename = {}",
        log.display()
    );
    let settings: Vec<_> = settings.lines().map(str::trim).collect();
    std::fs::write(folder.path().join("vk_layer_settings.txt"), settings.join("\n")).unwrap();
    let own = [
        ("MANYLANE_VULKAN", "only"),
        ("MANYLANE_VULKAN_WITHOUT", without),
        ("MANYLANE_GPU_TARGET", "host-vulkan"),
        ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
        ("VK_LAYER_SETTINGS_PATH", folder.path().to_str().unwrap()),
    ];
    let errors = alone(&[&own, variables].concat(), scenario);
    assert_eq!(std::fs::read_to_string(log).expect("the validation layer is installed"), "");
    errors
}

/// Makes a test of each function on the device as it is, and one without its spare features.
macro_rules! on_vulkan {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn whole() {
                super::validated("", &[], super::$name);
            }

            #[test]
            fn least() {
                super::validated(super::SPARE, &[], super::$name);
            }
        }
    )*};
}

on_vulkan!(random_kernels_agree, floats_are_rounded_correctly, bytes_move, memory_is_typed);

fn features() -> VulkanFeatures {
    gpu().info().target.vulkan.expect("the device is Vulkan's").features
}

fn random_kernels_agree() {
    // Which threads are together in a divergent collective is the GPU's choice.
    let left_out = Features::RETURN_BEFORE_BARRIER | Features::DIVERGENT_COLLECTIVES;
    let sub_group_size = gpu().info().sub_group_size;
    let config = Config { sub_group_size, ..Config::default() }.without(left_out);
    let driver = manylane::runtime::device::open_all_gpus().unwrap().remove(0);
    let first = if features().contains(VulkanFeatures::UNIFIED_MEMORY) { 0 } else { 100 };
    let keeps_denormals = gpu().info().target.keeps_denormals();
    check_seeds(first..first + 12, &config, |case| {
        let found = code::execute(&*driver, case)?;
        let (expected, saw_denormals) = watching_denormals(|| case.interpret(&case.module));
        if saw_denormals && !keeps_denormals { expected } else { Ok(found) }
    });
}

/// Also says whether `work` did arithmetic on a denormal number, or made one.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
pub fn watching_denormals<T>(work: impl FnOnce() -> T) -> (T, bool) {
    const DENORMAL_OR_UNDERFLOW: u32 = 0x12;
    let status = || {
        let mut bits = 0_u32;
        // SAFETY: this only writes `bits`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut bits) };
        bits
    };
    // SAFETY: only flags change, and not the mode.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &(status() & !DENORMAL_OR_UNDERFLOW)) };
    let result = std::hint::black_box(work());
    (result, status() & DENORMAL_OR_UNDERFLOW != 0)
}

/// ARM has no flag for a denormal operand, so any work may have had one.
#[cfg(not(target_arch = "x86_64"))]
pub fn watching_denormals<T>(work: impl FnOnce() -> T) -> (T, bool) {
    (work(), true)
}

#[test]
fn random_sources_agree() {
    validated("", &[], || crate::source::check_gpu(0..8, 1));
}

#[test]
fn random_pipelines_agree() {
    validated("", &[], crate::pipelines::random_gpu_schedules_agree_with_plain_evaluation);
}

/// Operands of every size, and some that make an exact or a nearly cancelled result.
fn floats_are_rounded_correctly() {
    let mut random = fastrand::Rng::with_seed(3);
    for (ty, bits, words) in [("float", "uint", 1), ("double", "ulong", 2)] {
        let data: Vec<u32> = (0..20_000 * 8 * words).map(|_| random.u32(..)).collect();
        let flushes = ty == "float" && !gpu().info().target.keeps_denormals();
        let source = format!(
            "#define KEPT(v) ({} && fabs(v) <= FLT_MIN ? 0 : v)
             {bits} bits({ty} x) {{ return isnan(x) ? 5 : as_{bits}(KEPT(x)); }}
             kernel void k(global uint *words) {{
                 global {bits} *p = (global {bits} *)words + 8 * get_global_id(0);
                 {ty} edges[] = {{0, -0.0f, 1, -2, INFINITY, -INFINITY, NAN, 65520, 0x1p-25f}}, v[3];
                 for (int i = 0; i < 3; i++) {{
                     uint kind = p[3 + i] % 16;
                     v[i] = kind == 0 ? edges[p[i] % 9] : kind == 1 ? as_{ty}(p[i] >> p[6])
                         : kind < 5 ? ({ty})(short)p[i] : kind < 9 ? as_{ty}(p[i])
                         : ldexp(({ty})p[i], (int)(p[6] % 48) - 32 * {words} - 28);
                     v[i] = KEPT(v[i]);
                 }}
                 {ty} x = v[0], y = v[1], z = p[7] & 1 ? v[2] : -(x * y);
                 z = KEPT(z);
                 p[0] = bits(x / y), p[1] = bits(sqrt(x)), p[2] = bits(fma(x, y, z));
                 p[3] = bits(x / 3), p[4] = bits(sqrt(KEPT(x * x))), p[5] = bits(fmin(x, y));
                 vstore_half(isnan(x) ? 1 : x, 0, (global half *)(p + 6));
                 p[7] = bits(vload_half(0, (global half *)(p + 7)));
             }}",
            u8::from(flushes)
        );
        check_against_cpu(&source, [20_000], &data);
    }
}

fn bytes_move() {
    device::bytes_arrive_by_every_route();
    device::fills_and_boxes_match_the_cpus();
    device::a_queue_waits_for_anothers_event();
}

#[test]
fn what_drivers_get_wrong_is_respelled() {
    validated("", &[], || {
        let source = "kernel void k(global int *p) {
            p += 3 * get_global_id(0);
            p[1] = as_int((float)(uint)(short)p[0]), p[2] = as_int((float)rint(p[0] * 0.25));
            int x = p[0];
            p[2] ^= (uint)((global char *)p)[0] % ((x & 63) + 1);
            for (int i = 0; i < 5; i++) p[0] += mul_hi(x << 24, 255) + (uchar)x / 10;
            p[1] += min(min(p[2], -x), 40 - x * x);
            p[2] ^= (((ulong)x * x + 1) * 0x7fffffff + 5) * 0x10001 >> 32;
            p[2] += popcount((short)(uchar)x) + 32 * popcount((char)x) + 1024 * popcount((long)(ushort)x);
        }";
        let data: Vec<u32> = (-96..96_i32).map(i32::cast_unsigned).collect();
        check_against_cpu(source, [64], &data);
    });
}

/// Each statement works out `x` through memory that Vulkan has no pointers into.
fn memory_is_typed() {
    let mut random = fastrand::Rng::with_seed(4);
    let data: Vec<u32> = (0..64).map(|_| random.u32(..)).collect();
    for statement in [
        // Bytes of one word, stored by several work-items, beside atomics of two widths.
        "local ulong a[10]; local uchar *b = (local uchar *)a;
         b[id] = x; if (id < 2) a[8 + id] = 0; SYNC
         atom_add(a + 8, (ulong)x << 9), atomic_max((local uint *)(a + 9) + id % 2, x); SYNC
         x = ((local uint *)a)[x % 20] + b[x % 80];",
        // A pointer that may lead to any space, and that goes through memory.
        "local uint a[64]; uint b[3] = {1, 2, 3}, *all[] = {a + id, b + x % 3, p + id};
         a[id] = 7, *all[x % 3] += 100, x = *all[id % 3] + 1000 * (to_local(all[x % 3]) != 0)
             + 2000 * (to_global(all[x % 3]) != 0) + (to_private(all[id % 3]) == b);",
        "struct __attribute__((packed)) { char c; long l; short s; } a[4] = {0}; local char b[64 * 11];
         a[x % 4].l = (long)x << 20, a[id % 4].s = x, ((local typeof(a[0]) *)b)[id] = a[id % 4]; SYNC
         x = ((local typeof(a[0]) *)b)[63 - id].l >> 13 ^ b[id * 11 + 10];",
        "local float sum; if (id == 0) sum = 0; SYNC
         atomic_fetch_add((local atomic_float *)&sum, (float)(x & 255)); SYNC x = sum;",
        "uchar a[40]; for (int i = 0; i < 40; i++) a[i] = x >> i % 20;
         __builtin_memmove(a + x % 7, a + id % 9, x % 31), x = a[x % 13] + 256 * a[id % 40];",
    ] {
        let source = format!(
            "#define SYNC barrier(CLK_LOCAL_MEM_FENCE);
             kernel void k(global uint *p) {{ uint id = get_local_id(0), x = p[id]; {statement} p[id] = x; }}"
        );
        check_against_cpu(&source, Grid::from([64]).local([64]), &data);
    }
    code::constants_point_to_one_another();
}

#[test]
fn deep_nests_and_locks_run() {
    validated("", &[], || {
        let steps = "x = x * 3 + 1, p[id] ^= x; if (x % 97 == 0) goto done;".repeat(120);
        let source = format!(
            "kernel void k(global uint *p) {{ uint id = get_global_id(0), x = id; {steps} done: p[id] += x; }}"
        );
        check_against_cpu(&source, [256], &[0; 256]);
        let lock = "kernel void k(global uint *p) {
            for (bool is_done = false; !is_done;)
                if (!atomic_flag_test_and_set((global atomic_flag *)p))
                    p[1] += 1, is_done = true, atomic_flag_clear((global atomic_flag *)p);
        }";
        assert_eq!(run(&gpu(), lock, Grid::from([64]).local([64]), &[0_u32; 2]), [0, 64]);
        let retries = "kernel void k(volatile global uint *p) {
            uint id = get_global_id(0), turns = p[4], old;
            for (uint i = 1; i < turns; i *= 2)
                do old = p[id % 4];
                while (atomic_cmpxchg(p + id % 4, old, old * 5 + 1) != old);
        }";
        check_against_cpu(retries, [512], &[0, 0, 0, 0, 9]);
    });
}

#[test]
fn arguments_beyond_the_push_constants_arrive() {
    validated("", &[], || {
        let [queue] = queues([gpu()]);
        let source = "struct table { uchar v[600]; };
            kernel void k(global uint *p, struct table t, long16 a, long16 b, long16 c, local int *l) {
                l[p[0]] = t.v[p[0]];
                a += b * c, p[0] = l[p[0]] + a.s0 + a.s3 + a.s7 + a.s8 + a.s9 + a.sa + a.sf;
            }";
        let kernel = kernel(&queue, source);
        let table: Vec<u8> = (0..600_u32).map(|it| (it / 3) as u8).collect();
        for index in [1_u32, 300, 599] {
            let buffer = Buffer::from_bytes(queue.context(), &index.to_le_bytes()).unwrap();
            let mut args = vec![Arg::from(&buffer), Arg::bytes(&table)];
            args.extend([2_u64, 3, 5].map(|it| Arg::bytes(&it.to_le_bytes().repeat(16))));
            args.push(Arg::Local(4 * index as usize + 4));
            launch(&queue, &kernel, &args, &NdRange::new(&[1]).unwrap()).unwrap();
            assert_eq!(read(&queue, &buffer).unwrap(), (index / 3 + 7 * 17).to_le_bytes());
        }
    });
}

#[test]
fn tuning_changes_no_result() {
    // The standings are traced after each duel.
    let count_duels = |trace: &str| trace.matches("// k: plans\n").count();
    let trace = validated("", &[("MANYLANE_TRACE", "plans")], || {
        let before = std::cell::Cell::new(0);
        device::tune([515, 259], |_, launches| {
            assert!(launches < 20_000, "no plan has been tried");
            let duels = count_duels(&std::fs::read_to_string("/proc/self/fd/2").unwrap());
            before.set(if launches == 0 { duels } else { before.get() });
            duels >= before.get() + 2
        })
    });
    assert!(count_duels(&trace) >= 4 && !trace.contains("failed"), "{trace}");
}

#[test]
fn missing_features_are_not_advertised() {
    validated("fp64,fp16,int64_atomics", &[], || {
        let dialect = manylane_compiler::dialect(&gpu().info().target);
        let names = dialect.extensions.iter().chain(&dialect.features);
        let is_missing =
            |name: &&String| ["fp64", "fp16", "khr_int64"].iter().any(|it| name.contains(it));
        assert_eq!(names.filter(is_missing).count(), 0);
        // The library needs none of them.
        let source = "kernel void k(global float *p) {
            vstore_half(fma(p[0], p[1], 1) + pow(p[0], p[1]) + rint(1e3f * sin(1e9f * p[0])), 4, (global half *)p);
            p[0] = vload_half(4, (global half *)p), p[2] = 0;
        }";
        assert_eq!(run(&gpu(), source, [1], &[2_f32, 3.0, 0.0]), [930.0, 3.0, 0.0]);
    });
}

#[test]
fn the_hosts_view_of_a_buffer_is_the_integrated_devices() {
    validated("", &[], || {
        let [queue] = queues([gpu()]);
        let buffer = Buffer::from_bytes(queue.context(), &[1; 4]).unwrap();
        queue.run(Work::fill(Region::whole(&buffer), &[9]).unwrap(), &[]).unwrap();
        // SAFETY: the buffer has a first byte, and no command is using it.
        #[expect(unsafe_code)]
        let seen = unsafe { buffer.host_pointer().unwrap().cast::<u8>().read() };
        assert_eq!(seen == 9, gpu().is_integrated());
    });
}

#[test]
fn a_software_rasterizer_is_not_listed_unasked() {
    alone(&[("MANYLANE_VULKAN", "")], || {
        let gpus = manylane::Device::of_kind(manylane::runtime::device::DeviceKind::Gpu);
        assert!(gpus.iter().all(|gpu| !gpu.info().name.contains("llvmpipe")));
    });
}

/// Stands before the system's loader, and loses the device once `LOSE_THE_GPU` is set.
const LOSING_LOADER: &str = r#"
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    typedef void *Finder(void *, const char *);
    static Finder *find_in_device;
    static int (*count)(void *, void *, void *);
    static int count_or_lose(void *device, void *semaphore, void *value) {
        return getenv("LOSE_THE_GPU") ? -4 : count(device, semaphore, value);
    }
    static void *find(void *device, const char *name) {
        void *found = find_in_device(device, name);
        return strcmp(name, "vkGetSemaphoreCounterValue") ? found : (count = found, count_or_lose);
    }
    void *vkGetInstanceProcAddr(void *instance, const char *name) {
        void *found = ((Finder *)dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr"))(instance, name);
        return strcmp(name, "vkGetDeviceProcAddr") ? found : (find_in_device = found, find);
    }"#;

#[test]
fn a_lost_device_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("loader.c"), LOSING_LOADER).unwrap();
    let compile = r#"cc -shared -fPIC -o libvulkan.so.1 loader.c -ldl \
        -DLOADER="\"$(/sbin/ldconfig -p | awk '/libvulkan.so.1 /{print $NF; exit}')\"""#;
    assert!(
        Command::new("sh").args(["-c", compile]).current_dir(&folder).status().unwrap().success()
    );
    let variables =
        [("MANYLANE_VULKAN", "only"), ("LD_LIBRARY_PATH", folder.path().to_str().unwrap())];
    alone(&variables, || {
        let [queue] = queues([gpu()]);
        let kernel = kernel(&queue, "kernel void k(global uchar *p) { p[0]++; }");
        let buffer = Buffer::from_bytes(queue.context(), &[1]).unwrap();
        let step = || {
            launch(&queue, &kernel, &[Arg::from(&buffer)], &NdRange::new(&[1]).unwrap())?;
            read(&queue, &buffer)
        };
        assert_eq!(step().unwrap(), [2]);
        // SAFETY: the test is alone in its process, and its queue is idle.
        #[expect(unsafe_code)]
        unsafe {
            std::env::set_var("LOSE_THE_GPU", "1")
        };
        for _ in 0..2 {
            assert_eq!(step().unwrap_err().kind, ErrorKind::OutOfResources);
        }
    });
}
