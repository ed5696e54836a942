//! Links an object into a program that calls `run` and prints `memory`, and runs it.

use std::path::Path;
use std::process::Command;

use manylane_runtime::device::hexagon::{Simulator, Transport};
use manylane_target::{Arch, Target};

const HOSTED: &str = "
    #include <stdio.h>
    extern char memory[];
    void *run(void);
    int main(void) { run(); return fwrite(memory, SIZE, 1, stdout) != 1; }
";

const ARM: &str = "
    .globl _start
    _start: bl run
    mov x0, 1; ldr x1, =memory; ldr x2, =SIZE; mov x8, 64; svc 0
    mov x0, 0; mov x8, 93; svc 0
";

fn output_of(directory: &Path, command: &str) -> Vec<u8> {
    let mut words = command.split(' ');
    let program = words.next().unwrap();
    let output = Command::new(program).args(words).current_dir(directory).output();
    let output = output.unwrap_or_else(|error| panic!("{program}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{command}`: {}\n{complaint}", output.status);
    output.stdout
}

fn simulate(object: &[u8], size: usize) -> Vec<u8> {
    let simulator = Simulator::shared().unwrap();
    let run = simulator.load(object, "run").unwrap();
    #[expect(unsafe_code)]
    // SAFETY: `run` yields the address of its own `size` bytes, and no one else knows of them.
    unsafe {
        let memory = simulator.host_address(run.call([0; 4]).unwrap().into());
        std::slice::from_raw_parts(memory, size).to_vec()
    }
}

pub fn run(object: &[u8], target: &Target, size: usize) -> Vec<u8> {
    if target.arch == Arch::Hexagon {
        return simulate(object, size);
    }
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let size = size.to_string();
    let write = |name, text: &str| {
        std::fs::write(directory.join(name), text.replace("SIZE", &size)).unwrap()
    };
    std::fs::write(directory.join("cases.o"), object).unwrap();
    if target.runs_on_host() {
        write("main.c", HOSTED);
        output_of(directory, "cc main.c cases.o -lm -o program");
        return output_of(directory, "env ./program");
    }
    if target.arch == Arch::Arm32 {
        write("main.c", HOSTED);
        let link = "clang-22 --target=arm-linux-gnueabihf -fuse-ld=lld -static";
        output_of(directory, &format!("{link} main.c cases.o -lm -o program"));
        return output_of(directory, "qemu-arm program");
    }
    assert_eq!(target.arch, Arch::Arm, "this machine cannot run code for {target}");
    write("start.s", ARM);
    output_of(directory, "llvm-mc-22 -triple=aarch64 -filetype=obj start.s -o start.o");
    output_of(directory, "ld.lld-22 start.o cases.o -o program");
    output_of(directory, "qemu-aarch64 program")
}
