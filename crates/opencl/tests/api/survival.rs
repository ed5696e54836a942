//! Hard uses of the host process. Each runs in a process of its own.

#[cfg(target_arch = "x86_64")]
use std::arch::asm;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::harness::*;
use crate::process::{alone, alone_with, end_if_hung, heap_in_use, in_child, limit_addresses};

const IOTA: &str = "kernel void k(global uint *p) { p[get_global_id(0)] = get_global_id(0); }";

fn check_iota(rig: &Rig, kernel: cl_kernel) {
    assert!(rig.results(kernel, 1 << 18).into_iter().eq(0..1 << 18));
}

#[test]
fn the_child_of_a_fork_uses_old_and_new_objects() {
    alone(|| {
        let rig = Rig::new();
        let kernel = rig.kernel(IOTA);
        for _ in 0..5 {
            check_iota(&rig, kernel);
            in_child(|| {
                check_iota(&rig, kernel);
                let fresh = Rig::new();
                check_iota(&fresh, fresh.kernel(&IOTA.replace("= get", "= 0 + get")));
            });
        }
    });
}

#[test]
fn exit_does_not_wait_for_commands() {
    alone(|| {
        let rig = Rig::new();
        let kernel = rig.kernel("kernel void k(global volatile uint *p) { while (*p == 0); }");
        let buffer = rig.buffer(&[0]);
        let gate = create!(clCreateUserEvent(rig.context)).unwrap();
        set(kernel, 0, &buffer);
        assert_eq!(rig.launch(kernel, 64, Some(1)), CL_SUCCESS);
        let blocked = rig.fill(buffer, 1, &[gate]);
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(status(blocked), CL_QUEUED);
        std::process::exit(0);
    });
}

#[test]
fn memory_stays_flat_over_launches_and_builds() {
    alone(|| {
        let round = |number: usize| {
            let rig = Rig::new();
            let kernel =
                rig.kernel(&format!("kernel void k(global uint *p) {{ *p += {number}; }}"));
            let buffer = rig.buffer(&[0]);
            set(kernel, 0, &buffer);
            for _ in 0..2000 {
                assert_eq!(rig.launch(kernel, 1, None), CL_SUCCESS);
            }
            assert_eq!(rig.read(buffer), [2000 * number as u32]);
            ok!(clReleaseKernel(kernel));
            ok!(clReleaseMemObject(buffer));
        };
        let settled = |rounds: std::ops::Range<usize>| {
            rounds.for_each(round);
            std::thread::sleep(Duration::from_millis(200));
            heap_in_use()
        };
        // A leak shows in every stretch. The LLVM machine that is kept for hot kernels shows in one,
        // and timing decides which.
        let heaps = [0..10, 10..40, 40..70, 70..100].map(settled);
        let growths = heaps.windows(2).filter(|pair| pair[1] >= pair[0] + (256 << 10)).count();
        assert!(growths <= 1, "the heap kept growing: {heaps:?} bytes");
    });
}

#[test]
fn a_thread_with_a_small_stack_builds_and_runs() {
    alone(|| {
        let scenario = || {
            let rig = Rig::new();
            let nested = format!("{}i{}", "(".repeat(100), ")".repeat(100));
            let kernel = rig.kernel(&format!(
                "kernel void k(global uint *p) {{
                    uint table[8192];
                    for (uint i = 0; i < 8192; i++) table[i] = {nested};
                    p[get_global_id(0)] = table[p[get_global_id(0)] + get_global_id(0)];
                }}"
            ));
            assert!(rig.results(kernel, 64).into_iter().eq(0..64));
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn(scenario).unwrap().join().unwrap();
    });
}

#[test]
fn an_idle_driver_wakes_no_thread() {
    alone(|| {
        let wakings = || {
            // SAFETY: all zeros is a valid `rusage`, and it is valid for writing.
            let usage = unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
                usage
            };
            usage.ru_nvcsw + usage.ru_nivcsw
        };
        let rig = Rig::new();
        check_iota(&rig, rig.kernel(IOTA));
        let is_quiet = |_| {
            let before = wakings();
            std::thread::sleep(Duration::from_millis(200));
            wakings() - before <= 2
        };
        assert!((0..100).any(is_quiet));
    });
}

#[test]
fn the_child_of_a_fork_does_not_serve_threads_that_are_gone() {
    alone(|| {
        let rig = Rig::new();
        let buffer = rig.buffer(&[0]);
        let gate = create!(clCreateUserEvent(rig.context)).unwrap();
        rig.fill(buffer, 7, &[gate]);
        let word = AtomicU32::new(0);
        let handle = buffer as usize;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let rig = &rig;
                let buffer = handle as cl_mem;
                let to = word.as_ptr().cast();
                ok!(clEnqueueReadBuffer(
                    rig.queue,
                    buffer,
                    CL_TRUE,
                    0,
                    4,
                    to,
                    0,
                    null(),
                    null_mut()
                ));
            });
            std::thread::sleep(Duration::from_millis(200));
            // SAFETY: the child only uses the driver, and ends without unwinding.
            let child = unsafe { libc::fork() };
            let mut status = -1;
            ok!(clSetUserEventStatus(gate, CL_COMPLETE));
            if child == 0 {
                end_if_hung();
                let seen = (rig.read(buffer)[0], word.load(Relaxed));
                std::process::exit((seen != (7, 0)).into());
            }
            // SAFETY: `status` is valid for writing.
            unsafe { libc::waitpid(child, &raw mut status, 0) };
            assert_eq!(status, 0);
        });
        assert_eq!(word.into_inner(), 7);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_hosts_floating_point_mode_is_neither_used_nor_changed() {
    // It rounds up, takes denormals for zero, and traps on all else.
    const HOSTILE: u32 = 0xc040;
    let exchange_mode = |new: u32| {
        let mut old = 0u32;
        // SAFETY: while the mode is set, the test itself does no floating-point arithmetic.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new)
        };
        old
    };
    let [printed, _] = alone_with(&[], || {
        let standard = exchange_mode(HOSTILE);
        let rig = Rig::new();
        let kernel = rig.kernel(
            r#"kernel void k(global float *p) { *p = (*p + 1e-44f) / 3; printf("%f %g", 0.1f, 1e-310); }"#,
        );
        let results = [(); 3].map(|()| rig.results(kernel, 1)[0]);
        assert_eq!((exchange_mode(standard), results), (HOSTILE, [2; 3]));
    });
    assert!(printed.contains("0.100000 1e-310"), "{printed}");
}

#[test]
fn a_process_with_few_addresses_to_spare_builds_and_runs() {
    alone_with(&[("MANYLANE_THREADS", "2")], || {
        let rig = Rig::new();
        limit_addresses(200 << 20);
        let too_large = create!(clCreateBuffer(rig.context, 0, 300 << 20, null_mut()));
        let filled = too_large.map(|buffer| {
            let event = rig.fill(buffer, 1, &[]);
            cl!(clWaitForEvents(1, &raw const event))
        });
        assert_ne!(filled, Ok(CL_SUCCESS));
        let rig = Rig::new();
        check_iota(&rig, rig.kernel(IOTA));
    });
}

#[test]
fn lack_of_memory_is_an_error_code() {
    fn run(source: &str) -> Result<u32, cl_int> {
        let succeed = |code| if code == CL_SUCCESS { Ok(()) } else { Err(code) };
        let rig = Rig::new();
        let program = rig.program(source);
        succeed(build(program, ""))?;
        let kernel = kernel_of(program);
        let buffer = create!(clCreateBuffer(rig.context, 0, 1 << 20, null_mut()))?;
        set(kernel, 0, &buffer);
        succeed(rig.launch(kernel, 1 << 18, None))?;
        Ok(rig.try_read(buffer)?[7])
    }
    alone_with(&[("MANYLANE_CACHE_MB", "0"), ("MALLOC_ARENA_MAX", "1")], || {
        let steps = "if (x > p[i]) p[i] = x; x += i & 8;\n".repeat(100);
        let long = format!(
            "kernel void k(global uint *p) {{ uint i = get_global_id(0), x = i; {steps} }}"
        );
        for megabytes in (4..160).step_by(12) {
            in_child(|| {
                let limit = limit_addresses(megabytes << 20);
                let memory =
                    query!(u64, clGetDeviceInfo(Rig::new().device, CL_DEVICE_GLOBAL_MEM_SIZE));
                assert!(memory[0] <= limit);
                for outcome in [IOTA, &long].map(run) {
                    assert!(
                        matches!(outcome, Ok(7) | Err(CL_OUT_OF_HOST_MEMORY | CL_OUT_OF_RESOURCES)),
                        "{outcome:?}"
                    );
                }
                let rig = Rig::new();
                while create!(clCreateBuffer(rig.context, 0, 4000, null_mut())).is_ok() {}
            });
        }
    });
}

#[test]
fn the_child_of_a_fork_finds_no_object_locked() {
    alone(|| {
        let rig = Rig::new();
        let kernel = rig.kernel(IOTA);
        let buffer = rig.buffer(&[0; 4]);
        let [kernel, buffer] = [kernel as usize, buffer as usize];
        let use_everything = || {
            assert_eq!(set(kernel as cl_kernel, 0, &buffer), CL_SUCCESS);
            assert_eq!(rig.launch(kernel as cl_kernel, 4, None), CL_SUCCESS);
            assert_eq!(rig.read(buffer as cl_mem), [0, 1, 2, 3]);
            let shared = cl!(clSVMAlloc(rig.context, 0, 64, 0));
            cl!(clSVMFree(rig.context, shared));
        };
        use_everything();
        let is_done = AtomicBool::new(false);
        // A thread that is still starting may hold a lock of Rust's own, which the child needs to exit.
        let started = std::sync::Barrier::new(3);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    started.wait();
                    while !is_done.load(Relaxed) {
                        use_everything();
                    }
                });
            }
            started.wait();
            let forks =
                std::panic::catch_unwind(|| (0..200).for_each(|_| in_child(use_everything)));
            is_done.store(true, Relaxed);
            assert!(forks.is_ok());
        });
    });
}

#[test]
fn the_child_of_a_fork_exits_while_the_drivers_threads_come_and_go() {
    alone(|| {
        let first = Rig::new();
        let buffer = first.buffer(&[0]);
        for _ in 0..300 {
            for _ in 0..4 {
                // The queue starts a worker for the command, which ends once the queue is released.
                let rig = first.second(0);
                let gate = gate(&rig);
                ok!(clReleaseEvent(rig.fill(buffer, 1, &[gate])));
                ok!(clSetUserEventStatus(gate, CL_COMPLETE));
                ok!(clReleaseEvent(gate));
            }
            in_child(|| ());
        }
    });
}

#[test]
fn the_child_of_a_fork_runs_what_waits_for_another_queue() {
    alone(|| {
        let first = Rig::new();
        let second = first.second(0);
        let kernel = first.kernel("kernel void k(global volatile uint *p) { while (*p == 0); }");
        set(kernel, 0, &first.buffer(&[0]));
        assert_eq!(first.launch(kernel, 1, None), CL_SUCCESS);
        let buffer = first.buffer(&[0]);
        let behind_the_kernel = first.fill(buffer, 1, &[]);
        let last = second.fill(buffer, 2, &[behind_the_kernel]);
        std::thread::sleep(Duration::from_millis(200));
        in_child(|| assert_eq!((wait(last), second.read(buffer)), (CL_SUCCESS, vec![2])));
    });
}

/// LLVM makes statics as it goes. `exit` would destroy those that a compiler thread registered before
/// it had waited for that thread.
#[test]
fn exit_during_the_first_compilation_does_not_crash() {
    alone_with(&[("MANYLANE_CACHE_MB", "0")], || {
        for milliseconds in (0..150).step_by(5) {
            in_child(|| {
                let rig = Rig::new();
                let kernel = rig
                    .kernel("kernel void k(global float *p) { p[get_global_id(0)] = sin(p[0]); }");
                set(kernel, 0, &rig.buffer(&[0; 64]));
                assert_eq!(rig.launch(kernel, 64, None), CL_SUCCESS);
                drop(rig);
                std::thread::sleep(Duration::from_millis(milliseconds));
            });
        }
    });
}
