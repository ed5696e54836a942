//! The CUDA device's streams, memory, limits, failures and tuning.
#![allow(unsafe_code)]

use manylane::runtime::{
    Arg, Buffer, Command, Context, Device, ErrorKind, Event, Home, IndirectAccess, Kernel, NdRange,
    Program, Queue, QueueOptions, Region, Result, Stage,
};

use super::{gpu, on_both, on_stand_in};

on_both!(
    bytes_arrive_by_every_route,
    fills_and_boxes_match_the_cpus,
    a_queue_waits_for_anothers_event,
    unified_memory_is_reached_from_each_queue,
    a_buffer_that_is_reached_by_its_address_follows_its_users,
    all_the_local_memory_that_is_reported_can_be_used,
    a_fault_is_reported_by_the_next_wait,
    running_out_of_memory_is_an_error,
);

/// A queue for each device, in one context.
pub fn queues<const N: usize>(devices: [Device; N]) -> [Queue; N] {
    let mut different = devices.to_vec();
    different.dedup();
    let context = Context::new(&different).unwrap();
    let options = QueueOptions { profiling: true, ..QueueOptions::default() };
    devices.map(|device| Queue::new(&context, &device, options).unwrap())
}

pub fn kernel(queue: &Queue, source: &str) -> Kernel {
    let program = Program::from_source(queue.context(), source);
    program.build(crate::harness::OPTIONS).unwrap();
    program.kernel("k").unwrap()
}

pub fn launch(queue: &Queue, kernel: &Kernel, args: &[Arg], range: &NdRange) -> Result<Event> {
    // SAFETY: each kernel stays within its buffers, or strays only on the GPU.
    unsafe { queue.launch(kernel, args.to_vec(), range) }
}

pub fn read(queue: &Queue, buffer: &Buffer) -> Result<Vec<u8>> {
    let mut bytes = vec![0; buffer.size()];
    queue.read(Region::whole(buffer), &mut bytes).map(|()| bytes)
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}

/// A small read, a plain copy, and a staged one of one piece and of several each have code of their own.
pub fn bytes_arrive_by_every_route() {
    let [queue] = queues([gpu()]);
    for size in [1, 256 << 10, (256 << 10) + 1, 2 << 20, (13 << 20) + 5] {
        let bytes = random_bytes(size);
        let [first, second] = [(); 2].map(|()| Buffer::new(queue.context(), size).unwrap());
        queue.write(Region::whole(&first), &bytes).unwrap();
        let copy = Command::copy(Region::whole(&first), Region::whole(&second)).unwrap();
        queue.enqueue(copy, &[]).unwrap();
        // The copy has yet to read it.
        drop(first);
        assert!(read(&queue, &second).unwrap() == bytes, "{size}");
    }
}

pub fn fills_and_boxes_match_the_cpus() {
    let [expected, found] = [Device::cpu().unwrap(), gpu()].map(|device| {
        let [queue] = queues([device]);
        let [source, target] =
            [(); 2].map(|()| Buffer::from_bytes(queue.context(), &random_bytes(1 << 17)).unwrap());
        let patterns: [&[u8]; 4] = [&[7], &[1, 2], &[1, 2, 3, 4, 1, 2, 3, 4], &random_bytes(16)];
        for (index, pattern) in patterns.into_iter().enumerate() {
            let region = Region::strided(&source, 32_000 * index, [4800, 3, 2], [4960, 15_040]);
            queue.enqueue(Command::fill(region.unwrap(), pattern).unwrap(), &[]).unwrap();
        }
        queue
            .enqueue(Command::copy(Region::whole(&source), Region::whole(&target)).unwrap(), &[])
            .unwrap();
        let from = Region::strided(&source, 4790, [33, 5, 3], [4000, 24_000]).unwrap();
        let to = Region::strided(&target, 7, [33, 5, 3], [50, 300]).unwrap();
        queue.enqueue(Command::copy(from, to).unwrap(), &[]).unwrap();
        read(&queue, &target).unwrap()
    });
    assert!(found == expected);
}

pub fn a_queue_waits_for_anothers_event() {
    let [first, second, on_cpu] = queues([gpu(), gpu(), Device::cpu().unwrap()]);
    let kernel = kernel(&first, "kernel void k(global uchar *p) { p[get_global_id(0)] += 3; }");
    let buffer = Buffer::from_bytes(first.context(), &[1; 5000]).unwrap();
    let range = NdRange::new(&[5000]).unwrap();
    let mut events: Vec<Event> = Vec::new();
    for queue in [&first, &second, &on_cpu, &second, &first] {
        queue.barrier(events.last().map_or(&[], std::slice::from_ref)).unwrap();
        events.push(launch(queue, &kernel, &[Arg::from(&buffer)], &range).unwrap());
        queue.flush();
    }
    assert_eq!(read(&first, &buffer).unwrap(), [16; 5000]);
    let times = |event: &Event| {
        event.wait().unwrap();
        [Stage::Queued, Stage::Running, Stage::Finished].map(|stage| event.time(stage).unwrap())
    };
    assert!(events.iter().map(times).all(|times| times.is_sorted()));
}

fn all_the_local_memory_that_is_reported_can_be_used() {
    let [queue] = queues([gpu()]);
    let limit = queue.device().info().local_memory as usize;
    let range = NdRange::new(&[64]).and_then(|range| range.with_local_size(&[64])).unwrap();
    // The bytes of two variables, and of an argument. Padding and a collective come on top.
    for [small, large, given] in [[1, 20 << 10, limit - (20 << 10) - 1], [3, limit - 4, 1]] {
        let source = format!(
            "kernel void k(global uchar *p, local uchar *c) {{
                 local uchar a[{small}], b[{large}];
                 int i = get_local_id(0), last = p[i];
                 a[{small} - last] = 1, b[{large} - last] = 2, c[{given} - last] = 4;
                 int count = work_group_reduce_add(last);
                 barrier(CLK_LOCAL_MEM_FENCE);
                 last = count / 64;
                 p[i] = count + a[{small} - last] + b[{large} - last] + c[{given} - last];
             }}"
        );
        let kernel = kernel(&queue, &source);
        let buffer = Buffer::from_bytes(queue.context(), &[1; 64]).unwrap();
        launch(&queue, &kernel, &[Arg::from(&buffer), Arg::Local(given)], &range).unwrap();
        assert_eq!(read(&queue, &buffer).unwrap(), [71; 64]);
        let refused = launch(&queue, &kernel, &[Arg::from(&buffer), Arg::Local(given + 1)], &range);
        assert_eq!(refused.err().map(|error| error.kind), Some(ErrorKind::OutOfResources));
    }
}

#[test]
fn a_turing_gpu_has_less_spare_local_memory_and_no_pools() {
    on_stand_in(75, all_the_local_memory_that_is_reported_can_be_used);
}

fn a_fault_is_reported_by_the_next_wait() {
    let [queue] = queues([gpu()]);
    let kernel = kernel(&queue, "kernel void k(global ulong *p) { *(global int *)p[0] = 1; }");
    let buffer = Buffer::from_bytes(queue.context(), &64_u64.to_le_bytes()).unwrap();
    let event =
        launch(&queue, &kernel, &[Arg::from(&buffer)], &NdRange::new(&[1]).unwrap()).unwrap();
    assert_eq!(read(&queue, &buffer).unwrap_err().kind, ErrorKind::OutOfResources);
    assert!(event.wait().is_err());
}

fn running_out_of_memory_is_an_error() {
    let [queue] = queues([gpu()]);
    let size = queue.device().info().max_allocation as usize;
    let refused = (0..3).map(|_| Buffer::new(queue.context(), size)).collect::<Result<Vec<_>>>();
    assert_eq!(refused.err().map(|error| error.kind), Some(ErrorKind::AllocationFailure));
    assert!(Buffer::new(queue.context(), 1 << 20).is_ok());
}

/// Launches each of two kernels over so many work-items again and again, until `is_done` says so of
/// the kernel's number and its launches so far.
pub fn tune([width, height]: [usize; 2], is_done: impl Fn(usize, usize) -> bool) {
    let [on_cpu, on_gpu] = queues([Device::cpu().unwrap(), gpu()]);
    let free = "kernel void k(global const uint *in, global uint *out) {
        uint x = get_global_id(0), y = get_global_id(1), sum = 0;
        for (uint turn = 0; turn < 8 + (y & 3); turn++) sum = 31 * sum + in[y + turn];
        out[x * get_global_size(1) + y] = sum + x;
    }";
    let grouped = "kernel void k(global const uint *in, global uint *out) {
        size_t i = get_global_linear_id();
        out[i] = work_group_scan_exclusive_add(in[i]) ^ work_group_reduce_max(in[i]);
    }";
    let count = width * height;
    let input = Buffer::from_bytes(on_cpu.context(), &random_bytes(4 * count)).unwrap();
    for (number, (source, range)) in [
        (free, NdRange::new(&[width, height])),
        (grouped, NdRange::new(&[count]).and_then(|range| range.with_local_size(&[256]))),
    ]
    .into_iter()
    .enumerate()
    {
        let kernel = kernel(&on_cpu, source);
        let range = range.unwrap();
        let run = |queue: &Queue| {
            let output = Buffer::from_bytes(queue.context(), &vec![0; 4 * count]).unwrap();
            launch(queue, &kernel, &[Arg::from(&input), Arg::from(&output)], &range).unwrap();
            read(queue, &output).unwrap()
        };
        let expected = run(&on_cpu);
        for launches in (0..).take_while(|&launches| !is_done(number, launches)) {
            assert!(run(&on_gpu) == expected, "launch {launches} of {source}");
        }
    }
}

#[test]
fn tuning_finds_a_faster_plan_and_changes_no_result() {
    // The standings are traced after each duel.
    let count_done = |trace: &str| {
        let has_winner =
            |listing: &&str| listing.lines().count() == 6 && !listing.contains("variant), in use");
        trace.split("// k: plans\n").filter(has_winner).count()
    };
    let trace = on_stand_in(90, || {
        tune([131, 67], |number, launches| {
            assert!(launches < 2000, "no plan has won");
            count_done(&std::fs::read_to_string("/proc/self/fd/2").unwrap()) > number
        })
    });
    assert!(count_done(&trace) >= 2, "{trace}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn tuning_a_real_gpu_changes_no_result() {
    tune([2051, 2053], |_, launches| launches == 200);
}

#[test]
fn exit_waits_for_the_assembler() {
    on_stand_in(90, || {
        let started =
            std::path::PathBuf::from(std::env::var_os("XDG_CACHE_HOME").unwrap()).join("started");
        // SAFETY: the test is alone in its process, and has started no thread.
        unsafe { std::env::set_var("CUDA_STAND_IN_STARTED", &started) };
        let [queue] = queues([gpu()]);
        let kernel = kernel(&queue, "kernel void k(global int *a) { a[0] = 1; }");
        let buffer = Buffer::new(queue.context(), 4).unwrap();
        queue.write(Region::whole(&buffer), &[0; 4]).unwrap();
        std::thread::spawn(move || {
            _ = launch(&queue, &kernel, &[Arg::from(&buffer)], &NdRange::new(&[1]).unwrap());
            _ = queue.finish();
        });
        while !started.exists() {
            std::thread::yield_now();
        }
    });
}

/// Adds one to each byte that an address leads to.
const FOLLOW: &str = "kernel void k(ulong bytes) { ((global uchar *)bytes)[get_global_id(0)]++; }";

fn unified_memory_is_reached_from_each_queue() {
    let [on_gpu, on_cpu] = queues([gpu(), Device::cpu().unwrap()]);
    let context = on_gpu.context();
    let follow = kernel(&on_gpu, FOLLOW);
    // Large enough to be staged, if it were taken for ordinary memory of the host's.
    let size = 3 << 20;
    for home in [Home::Host, Home::Device(gpu()), Home::Migrating] {
        let memory = Buffer::unified(context, size, home).unwrap();
        on_cpu.run(Command::fill(Region::whole(&memory), &[4]).unwrap(), &[]).unwrap();
        let address = memory.host_pointer().unwrap() as u64;
        let args = [Arg::bytes(&address.to_le_bytes())];
        launch(&on_gpu, &follow, &args, &NdRange::new(&[2]).unwrap()).unwrap();
        let other = Buffer::unified(context, size, Home::Device(gpu())).unwrap();
        on_gpu
            .run(Command::copy(Region::whole(&memory), Region::whole(&other)).unwrap(), &[])
            .unwrap();
        for queue in [&on_gpu, &on_cpu] {
            assert_eq!(read(queue, &other).unwrap()[..3], [5, 5, 4]);
        }
    }
    assert_ne!(gpu().uuid(), on_cpu.device().uuid());
}

fn a_buffer_that_is_reached_by_its_address_follows_its_users() {
    let queues = queues([gpu(), Device::cpu().unwrap()]);
    let follow = kernel(&queues[0], FOLLOW);
    let buffer = Buffer::from_bytes(queues[0].context(), &[1, 2]).unwrap();
    for queue in [&queues[1], &queues[0], &queues[1]] {
        let address = buffer.device_address(queue.device()).unwrap();
        let args = vec![Arg::bytes(&address.to_le_bytes())];
        // SAFETY: the kernel stays within the buffer.
        let launch =
            unsafe { Command::launch(queue.device(), &follow, args, &NdRange::new(&[2]).unwrap()) };
        let indirect = IndirectAccess { buffers: vec![buffer.clone()], all_unified: false };
        queue.run(launch.unwrap().reaching(indirect), &[]).unwrap();
    }
    assert_eq!(read(&queues[0], &buffer).unwrap(), [4, 5]);
}
