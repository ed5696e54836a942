//! Gives a test a process of its own.

use std::process::Command;

/// Runs the calling test again, alone in a new process, where it does `scenario`.
pub fn alone(scenario: impl FnOnce()) {
    alone_with(&[], scenario);
}

/// Like [`alone`], with these variables set. Returns the new process's standard output and error.
pub fn alone_with(variables: &[(&str, &str)], scenario: impl FnOnce()) -> [String; 2] {
    const MARK: &str = "MANYLANE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        end_if_hung();
        scenario();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into())
}

/// Runs `scenario` in the child of a `fork`, which then calls `exit`. Requires that all go well.
#[track_caller]
pub fn in_child(scenario: impl FnOnce()) {
    // SAFETY: the child only uses the driver, and ends without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        end_if_hung();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
        std::process::exit(outcome.is_err().into());
    }
    let mut status = -1;
    // SAFETY: `status` is valid for writing.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the child's wait status");
}

/// Lets the process map so many bytes more than it has.
pub fn limit_addresses(spare: u64) -> u64 {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
    let limit = libc::rlimit { rlim_cur: pages * 4096 + spare, rlim_max: u64::MAX };
    // SAFETY: it only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) }, 0);
    limit.rlim_cur
}

pub fn end_if_hung() {
    // SAFETY: the signal ends the process, which is the test's own.
    unsafe { libc::alarm(120) };
}

/// The bytes that C's allocator has handed out.
pub fn heap_in_use() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}
