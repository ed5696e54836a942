//! What hosts and other front ends are told.

use expect_test::expect;
use manylane_builtins::{Config, Element, Type};
use manylane_clc::Builtins;
use manylane_ir::Module;

use crate::module;

#[test]
fn kernels_describe_their_parameters() {
    let module = module(
        "typedef struct { char c; long l; } Pair; struct S { int a; }; enum E { A };
         typedef global float *Floats;
         kernel __attribute__((reqd_work_group_size(8, 2 * 2, 1), vec_type_hint(uint4)))
         void k(global const volatile unsigned int *restrict a, constant struct S *b, Pair c,
                local Pair d[], enum E e, Floats f, float3 g, write_only image2d_t h, sampler_t i) {}",
        "",
    );
    let (_, _, kernel) = module.kernels().next().unwrap();
    assert_eq!(kernel.required_group_size, Some([8, 4, 1]));
    assert_eq!(kernel.attributes, "reqd_work_group_size(8,4,1) vec_type_hint(uint4)");
    let describe = |param: &manylane_ir::KernelParam| {
        let flags = [
            (param.is_const, " const"),
            (param.is_volatile, " volatile"),
            (param.is_restrict, " restrict"),
        ];
        let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        format!("{}: {}{flags}, {:?}\n", param.name, param.type_name, param.kind)
    };
    expect![[r#"
        a: uint* const volatile restrict, Buffer(Global)
        b: struct S* const, Buffer(Constant)
        c: Pair, Aggregate { size: 16, align: 8 }
        d: Pair*, Local
        e: enum E, Value { size: 4 }
        f: Floats, Buffer(Global)
        g: float3, Value { size: 16 }
        h: image2d_t, Image(Image2d, WriteOnly)
        i: sampler_t, Sampler
    "#]]
    .assert_eq(&kernel.params.iter().map(describe).collect::<String>());
}

#[test]
fn groups_are_uniform_before_2_0_or_on_request() {
    let is_uniform =
        |options| module("kernel void k() {}", options).kernels().all(|k| k.2.uniform_groups);
    assert!(is_uniform("") && is_uniform("-cl-std=CL3.0 -cl-uniform-work-group-size"));
    assert!(!is_uniform("-cl-std=CL2.0"));
}

#[test]
fn a_prototype_of_a_built_in_names_the_built_in() {
    let module = module(
        "size_t get_global_id(uint); int printf(constant char *, ...);
         kernel void k() { printf(\"%d\", (int)get_global_id(0)); }",
        "",
    );
    assert!(module.functions.values().all(|function| !function.imported));
}

#[test]
fn a_built_in_enters_a_foreign_module_once() {
    let config = Config::default();
    let float = Type::number(Element::Float, 1);
    let mut builtins = Builtins::new(config);
    let mut module = Module::new(64);
    for name in ["fabs", "sin"] {
        let builtin = manylane_builtins::resolve(name, &[float], &config).unwrap();
        let first = builtins.function(&mut module, &builtin).unwrap();
        assert_eq!(builtins.function(&mut module, &builtin).unwrap(), first);
        assert_eq!(module.functions[first].result, manylane_clc::ir_type(float, 64));
    }
    manylane_ir::verify(module).unwrap();
}

#[test]
fn the_functions_of_gnu_c_compile() {
    let config = Config::default();
    let mut builtins = Builtins::new(config);
    let mut module = Module::new(64);
    for name in manylane_builtins::names().filter(|name| name.starts_with("__builtin_")) {
        for builtin in manylane_builtins::overloads(name, &config) {
            builtins
                .function(&mut module, &builtin)
                .unwrap_or_else(|log| panic!("{builtin}: {log}"));
        }
    }
    manylane_ir::verify(module).unwrap();
}
