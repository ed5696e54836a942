//! Hard uses of the host process. Each runs in a process of its own.

use std::process::Command;
use std::time::Duration;

use crate::harness::*;

const IOTA: &str = "kernel void k(global uint *p) { p[get_global_id(0)] = get_global_id(0); }";

/// Runs the calling test again, alone in a new process, where it does `scenario`.
fn alone(scenario: impl FnOnce()) {
    const MARK: &str = "MANYLANE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        end_if_hung();
        return scenario();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1");
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}

fn end_if_hung() {
    // SAFETY: the signal ends the process, which is the test's own.
    unsafe { libc::alarm(120) };
}

fn check_iota(rig: &Rig, kernel: cl_kernel) {
    assert!(rig.results(kernel, 1 << 18).into_iter().eq(0..1 << 18));
}

/// The bytes that C's allocator has handed out.
fn heap_in_use() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}

#[test]
fn the_child_of_a_fork_uses_old_and_new_objects() {
    alone(|| {
        let rig = Rig::new();
        let kernel = rig.kernel(IOTA);
        for _ in 0..5 {
            check_iota(&rig, kernel);
            // SAFETY: the child only uses the driver, and ends without unwinding.
            let (child, mut status) = (unsafe { libc::fork() }, -1);
            if child == 0 {
                end_if_hung();
                let passed = std::panic::catch_unwind(|| {
                    check_iota(&rig, kernel);
                    let fresh = Rig::new();
                    check_iota(&fresh, fresh.kernel(&IOTA.replace("= get", "= 0 + get")));
                });
                std::process::exit(passed.is_err().into());
            }
            // SAFETY: `status` is valid for writing.
            unsafe { libc::waitpid(child, &raw mut status, 0) };
            assert_eq!(status, 0);
        }
    });
}

#[test]
fn exit_does_not_wait_for_commands() {
    alone(|| {
        let rig = Rig::new();
        let kernel = rig.kernel("kernel void k(global volatile uint *p) { while (*p == 0); }");
        let (buffer, gate) = (rig.buffer(&[0]), create!(clCreateUserEvent(rig.context)).unwrap());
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
