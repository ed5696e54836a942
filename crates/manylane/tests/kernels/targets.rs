//! Code for other machines, checked by their makers' tools or by reading its assembly.

use std::process::Command;

use manylane_compiler::{Emit, Format, compile_module};
use manylane_kernelgen::{Case, Config, Features};

use crate::command::Folder;

const KERNELS: &str = include_str!("targets.cl");

/// Requires that the first of `programs` that is installed accept `file`.
#[track_caller]
fn accepts(programs: &[&str], options: &str, folder: &Folder, file: &str) {
    let run = |program| {
        let mut command = Command::new(program);
        command.current_dir(folder.path("")).args(options.split(' ')).arg(file).output().ok()
    };
    let output = programs.iter().find_map(run).expect("`cargo xtask test` installs this");
    assert!(output.status.success(), "{file}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn spirv_is_valid() {
    let folder = Folder::with(KERNELS);
    folder.run("compile k.cl --target spirv64 -o k.spv");
    accepts(&["spirv-val"], "--target-env opencl2.2", &folder, "k.spv");
    folder.fails("compile k.cl --target spirv64 --emit asm", "has no text form");
}

#[test]
fn spirv_has_no_choice_of_images() {
    let source = "kernel void k(image2d_t a, image2d_t b, global int *out) {
        *out = get_image_width(*out ? a : b);
    }";
    Folder::with(source).fails("compile k.cl --target spirv64 -o k.spv", "chosen at run time");
}

#[test]
fn amdgcn_links() {
    let folder = Folder::with(KERNELS);
    for model in ["gfx803", "gfx1100"] {
        folder.run(&format!("compile k.cl --target amdgcn-{model} -o k.o"));
        accepts(&["ld.lld-22", "ld.lld"], "-shared --no-undefined", &folder, "k.o");
    }
    let assembly = folder.run("compile k.cl --target amdgcn -k groups");
    assert!(assembly.contains("ds_bpermute_b32") && assembly.contains("s_barrier"));
}

#[test]
fn amd_kernels_tell_their_runtime_what_they_need() {
    let folder = Folder::with(
        "__attribute__((reqd_work_group_size(32, 4, 2)))
         kernel void k(local char *a, local float4 *b, global float4 *out) {
             int i = get_local_id(0);
             a[i] = sub_group_reduce_add(i), b[i] = out[i];
             barrier(CLK_LOCAL_MEM_FENCE);
             out[i] = b[i ^ 1] + a[0];
         }",
    );
    for (model, wave) in [("gfx90a", 64), ("gfx1010", 32), ("gfx1100", 32), ("gfx1200", 32)] {
        let assembly = folder.run(&format!("compile k.cl --target amdgcn-{model}"));
        let assembly = assembly.split_whitespace().collect::<Vec<_>>().join(" ");
        let wave = format!(".wavefront_size: {wave}");
        let version = ".amdhsa_code_object_version 6";
        for fact in [&wave, version, ".pointee_align: 128", ".reqd_workgroup_size: - 32 - 4 - 2"] {
            assert!(assembly.contains(fact), "{model} lacks `{fact}`");
        }
    }
}

#[test]
fn ptx_atomics_keep_their_order_and_scope() {
    for (model, statement, expected) in [
        (90, "atomic_fetch_add(p, 1)", "fence.sc.gpu atom.global.add fence.acq_rel.gpu"),
        (90, "atomic_fetch_or(shared, 1)", "fence.sc.cta atom.shared.or fence.acq_rel.cta"),
        (90, "atomic_fetch_min_explicit(p, 1, memory_order_relaxed)", "atom.global.min"),
        (
            70,
            "atomic_exchange_explicit(p, 1, memory_order_acquire)",
            "fence.sc.gpu atom.global.exch fence.acq_rel.gpu",
        ),
        (
            90,
            "atomic_fetch_and_explicit(p, 1, memory_order_release, memory_scope_all_devices)",
            "fence.sc.sys ld.relaxed.sys atom.relaxed.sys fence.acq_rel.sys",
        ),
        (50, "atomic_load(p)", "membar.gl ld.volatile.global membar.gl"),
        (
            60,
            "(atomic_store_explicit(p, 1, memory_order_release), 0)",
            "membar.gl st.volatile.global membar.gl",
        ),
    ] {
        let folder = Folder::with(&format!(
            "kernel void k(global atomic_int *p, local atomic_int *shared, global int *out) {{
                 *out = {statement};
             }}"
        ));
        let ptx = folder.run(&format!("compile k.cl --target nvptx64-sm_{model}"));
        let kinds = ["fence", "membar", "atom", "ld.relaxed", "ld.volatile", "st.volatile"];
        let words = ptx.split([' ', '\t', '\n', ';']);
        let found = words.filter(|word| kinds.iter().any(|kind| word.starts_with(kind)));
        let found = found.map(|word| word.split('.').take(3).collect::<Vec<_>>().join("."));
        assert_eq!(found.collect::<Vec<_>>().join(" "), expected, "{statement}");
    }
}

#[test]
fn r600_answers_image_queries() {
    let folder = Folder::with(KERNELS.split("kernel void sub_groups").next().unwrap());
    // The width of the second image is word 17: nine are the launch's, and eight come before it.
    assert!(folder.run("compile k.cl --target r600 -k queries").contains("KC0[4].Y"));
    assert!(folder.run("compile k.cl --target r600 -k groups").contains("GROUP_BARRIER"));
    folder.fails("compile k.cl --target r600 -k resample", "uses the pixels of an image");
}

#[test]
fn r600_refuses_what_it_cannot_do() {
    let folder = Folder::with(
        "kernel void counts(global int *p) { atomic_inc(p); }
         kernel void takes(global int *p) { p[1] = atomic_inc(p); }
         kernel void fences(global int *p) { *p = 1; mem_fence(CLK_GLOBAL_MEM_FENCE); p[4] = 2; }",
    );
    assert!(folder.run("compile k.cl --target r600 -k counts").contains("ATOMIC_ADD"));
    folder.fails("compile k.cl --target r600 -k takes", "uses the result of an atomic function");
    folder.fails("compile k.cl --target r600 -k fences", "uses a fence");
}

#[test]
fn random_kernels_compile() {
    let folder = Folder::with("");
    let compile = |seed, config: Config, target: &str| {
        let module = Case::new(seed, &config).module.into_inner();
        let object = Format::Code(Emit::Object);
        let output = compile_module(module, &target.parse().unwrap(), object);
        output.unwrap_or_else(|error| panic!("seed {seed} for {target}: {error}"))
    };
    for seed in 0..40 {
        let name = format!("{seed}.spv");
        folder.write(&name, compile(seed, Config::default(), "spirv64"));
        accepts(&["spirv-val"], "--target-env spv1.3", &folder, &name);
    }
    for seed in 0..6 {
        compile(seed, Config::default(), "amdgcn");
        let absent = Features::DOUBLE | Features::HALF | Features::GENERIC_POINTERS | Features::FMA;
        compile(seed, Config { address_bits: 32, ..Config::default().without(absent) }, "r600");
    }
}

#[test]
fn gpus_are_listed_and_identified() {
    let folder = Folder::with("");
    let list = folder.run("targets");
    assert!(
        ["spirv-64-opencl", "gfx906", "G78AE"].iter().all(|word| list.contains(word)),
        "{list}"
    );
    let known = folder.run("targets --identify Mali-G76~MP12");
    assert!(known.starts_with("model: G76 (0x230)\narchitecture: Bifrost (0x200)\n"), "{known}");
    assert!(folder.run("targets --identify Mali-G99").contains("architecture: none"));
}

#[test]
fn spilled_vectors_are_aligned() {
    let for_each = |line: fn(usize) -> String| (0..40).map(line).collect::<String>();
    let loads = for_each(|n| format!("float s{n} = a[get_global_id(0) + {n} * 4096];"));
    let products = for_each(|n| format!("s{n} *= s{};", (n + 1) % 40));
    let stores = for_each(|n| format!("a[get_global_id(0) + {n} * 4096] = s{n};"));
    let folder = Folder::with(&format!(
        "kernel void k(global float *a, int n) {{ {loads} while (n--) {{ {products} }} {stores} }}"
    ));
    for (features, register) in [("avx2", "%ymm"), ("avx512", "%zmm")] {
        let assembly = folder.run(&format!("compile k.cl --target x86-64-linux-{features}"));
        let spills = |mnemonic: &str| {
            let has_all =
                |line: &&str| [mnemonic, register, "(%rsp)"].iter().all(|it| line.contains(it));
            assembly.lines().filter(has_all).count()
        };
        assert!(spills("vmovaps") > 0 && spills("vmovups") == 0, "{features}: {assembly}");
    }
}
