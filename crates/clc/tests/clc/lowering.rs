//! The shape of the IR, where later passes or users' results depend on it.

use expect_test::{Expect, expect};
use manylane_clc::{Dialect, Output};
use manylane_ir::{Access, AddressSpace, Module, Op};

use crate::{compile_for, dialect, module};

#[track_caller]
fn check(source: &str, expected: Expect) {
    expected.assert_eq(&module(source, "").to_string());
}

fn count(module: &Module, wanted: &Op) -> usize {
    let in_function =
        |f: &manylane_ir::Function| f.instructions().filter(|&v| f[v].op == *wanted).count();
    module.functions.values().map(in_function).sum()
}

#[test]
fn unchanged_variables_and_cheap_choices_need_no_slot_or_branch() {
    check(
        "kernel void k(global int *p, int a) { int b = a + 1; *p = a > 0 && b < 9 ? a : b; }",
        expect![[r#"
            export kernel fn @k(v0: ptr.global {name "p" type "int*"}, v1: i32 {name "a" type "int"}) uniform_groups {
            b0:
                v2: i32 = add v1, i32 1
                v3: bool = slt i32 0, v1
                v4: bool = slt v2, i32 9
                v5: bool = and v3, v4
                v6: i32 = select v5, v1, v2
                store.4 v0, v6
                return
            }
        "#]],
    );
}

#[test]
fn a_lane_of_shared_memory_is_written_alone() {
    check(
        "kernel void k(global float4 *p) { p->z = p->x; }",
        expect![[r#"
        export kernel fn @k(v0: ptr.global {name "p" type "float4*"}) uniform_groups {
        b0:
            v1: f32 = load.16 v0
            v2: ptr.global = ptr_add v0, i32 8
            store.8 v2, v1
            return
        }
    "#]],
    );
}

#[test]
fn a_private_table_that_never_changes_is_shared() {
    check(
        "kernel void k(global char *p) { char t[] = {3, 1, 4}; *p = t[*p]; }",
        expect![[r#"
        global @t.0 constant size 3 align 1 = "030104"

        export kernel fn @k(v0: ptr.global {name "p" type "char*"}) uniform_groups {
        b0:
            v1: ptr.constant = global_address @t.0
            v2: i8 = load.1 v0
            v3: i64 = sext v2
            v4: ptr.constant = ptr_add v1, v3
            v5: i8 = load.1 v4
            store.1 v0, v5
            return
        }
    "#]],
    );
}

#[test]
fn a_const_variable_is_in_constant_memory_unless_its_address_is_taken() {
    let source = "const int read[] = {1, 2}, pointed[] = {3, 4};
        kernel void k(global int *p) { *p = read[*p] + vload2(0, pointed).x; }";
    let module = module(source, "-cl-std=CL3.0");
    let spaces: Vec<_> = module.globals.values().map(|global| global.space).collect();
    assert_eq!(spaces, [AddressSpace::Constant, AddressSpace::Global]);
}

#[test]
fn an_access_claims_only_the_alignment_that_every_element_has() {
    let source = "typedef int wide __attribute__((aligned(16)));
        typedef float4 loose __attribute__((aligned(4)));
        kernel void k(global wide *p, global loose *q, int i) { p[i] = 1; q[i] = 1; }";
    assert_eq!(count(&module(source, ""), &Op::Store(Access::aligned(4))), 2);
}

#[test]
fn only_what_kernels_reach_is_lowered() {
    let module = module(
        "float unused(float x) { return tgamma(x); }
         float used(float x) { return fabs(x); }
         kernel void k(global float *p) { *p = used(*p); }",
        "",
    );
    let names: Vec<_> = module.functions.values().map(|function| &function.name).collect();
    assert_eq!(names, ["k", "used"]);
}

#[test]
fn contraction_stays_within_an_expression_and_obeys_the_pragma() {
    let fused = |body: &str, has_fma| {
        let source = format!("kernel void k(global float *p, float a, float b) {{\n{body}\n}}");
        let dialect = Dialect { has_fma, ..dialect(64) };
        count(&compile_for(&source, "", &dialect, Output::Executable).unwrap().module, &Op::Fma)
    };
    assert_eq!(fused("p[0] = a * b + a; p[1] -= a * b;", true), 2);
    assert_eq!(fused("p[0] = a * b + a;", false), 0);
    assert_eq!(fused("float product = a * b; p[0] = product + a;", true), 0);
    assert_eq!(
        fused("{\n#pragma OPENCL FP_CONTRACT OFF\np[0] += a * b; } p[1] += a * b;", true),
        1
    );
}

#[test]
fn the_data_model_is_the_dialects() {
    let source = "_Static_assert(sizeof(size_t) == 4 && sizeof(global int *) == 4, \"\");
        constant int a[2] = {1, 2}; constant int *constant p[] = {a, a + 1};
        kernel void k(global long *out, long i) { out[i] = out + get_global_id(0) - out + *p[i]; }";
    let compiled = compile_for(source, "", &dialect(32), Output::Executable).unwrap();
    let module = manylane_ir::verify(compiled.module).unwrap();
    let offsets: Vec<_> =
        module.globals.values().flat_map(|g| &g.relocations).map(|r| r.offset).collect();
    assert_eq!(offsets, [0, 4]);
}
