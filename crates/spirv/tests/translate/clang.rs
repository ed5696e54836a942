//! Kernels that clang has compiled.

use manylane_clc::{NoIncludes, Options, Output};
use manylane_interp::Argument;
use manylane_ir::Module;
use manylane_ir::abi::ImageDescriptor;

use crate::{dialect, pipe, run, translate};

const ITEMS: u64 = 32;

/// Each kernel at both ends of clang's range: as written, and optimized for the other pointer size.
fn modules(language: &str, source: &str) -> [Module; 2] {
    ["spirv64 -O0", "spirv32 -O2"].map(|target| {
        let binary = pipe(&format!("clang-22 {language} -target {target} -c -o - -"), source);
        translate(&binary, &[]).unwrap()
    })
}

/// Checks that clang and our own front end give a kernel the same meaning.
fn check(source: &str, further: &[Argument]) {
    let mut random = fastrand::Rng::with_seed(2);
    let input: Vec<_> = (0..ITEMS * 32).map(|_| random.u32(..) >> random.u8(..32)).collect();
    for module in modules("-x cl -cl-std=CL3.0", source) {
        let options = Options::parse("-cl-std=CL3.0").unwrap();
        let dialect = dialect(module.address_bits);
        let source = manylane_clc::preprocess(source.as_bytes(), &options, &dialect, &NoIncludes);
        let ours =
            manylane_clc::compile(source, &options, &dialect, Output::Executable).unwrap().module;
        let [expected, actual] = [ours, module].map(|module| run(module, ITEMS, &input, further));
        assert_ne!(expected, input);
        let differs = (0..input.len()).find(|&at| expected[at] != actual[at]);
        assert_eq!(differs.map(|at| (at / 32, at % 32, expected[at], actual[at])), None);
    }
}

#[test]
fn arithmetic_and_control_flow() {
    check(include_str!("kernels/arithmetic.cl"), &[]);
}

#[test]
fn built_in_functions() {
    check(include_str!("kernels/library.cl"), &[]);
}

#[test]
fn groups_and_atomics() {
    check(include_str!("kernels/groups.cl"), &[Argument::Local(64)]);
}

#[test]
fn images() {
    let image = |channel_type| {
        let width = 4;
        let height = 8;
        let row_pitch = 16;
        let channel_order = 0x10b5;
        let descriptor = ImageDescriptor {
            width,
            height,
            depth: 1,
            row_pitch,
            channel_order,
            channel_type,
            ..Default::default()
        };
        Argument::Image(descriptor, (0..128).map(|byte| byte * 2).collect())
    };
    check(include_str!("kernels/images.cl"), &[image(0x10d2), image(0x10d7), image(0x10da)]);
}

#[test]
fn cpp_for_opencl() {
    let scale = Argument::Value([3_u32, 100].into_iter().flat_map(u32::to_le_bytes).collect());
    let expected: Vec<_> =
        (0..16).map(|i| (4 * i + 6) * 3 + 100 + [2, 3, 5, 7][i as usize % 4]).collect();
    for module in modules("-x clcpp -cl-std=CLC++2021", include_str!("kernels/classes.clcpp")) {
        assert_eq!(run(module, 16, &[0; 16], std::slice::from_ref(&scale)), expected);
    }
}
