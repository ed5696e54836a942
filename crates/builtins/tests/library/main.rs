//! Overload resolution and instantiation. What the bodies compute is tested where kernels run.

use manylane_builtins::{Body, Config, Flavour, ResolveError, Type, names, overloads, resolve};

fn resolve_call(call: &str, config: &Config) -> Result<String, ResolveError> {
    let (name, arguments) = call.trim_end_matches(')').split_once('(').unwrap();
    let arguments = arguments.split(", ").filter(|argument| !argument.is_empty());
    let types: Vec<_> = arguments.map(|text| Type::parse(text, 64).unwrap()).collect();
    resolve(name, &types, config).map(|builtin| builtin.to_string())
}

#[track_caller]
fn check(call: &str, prototype: &str) {
    assert_eq!(resolve_call(call, &Config::default()).as_deref(), Ok(prototype));
}

#[test]
fn exact_types_win() {
    check("abs(short3)", "ushort3 abs(short3)");
    check("max(uchar4, uchar)", "uchar4 max(uchar4, uchar)");
    check("isnan(double)", "int isnan(double)");
    check("isnan(double2)", "long2 isnan(double2)");
    check("convert_uchar8_sat_rte(float8)", "uchar8 convert_uchar8_sat_rte(float8)");
    check("shuffle(float4, uint16)", "float16 shuffle(float4, uint16)");
}

#[test]
fn an_overload_that_is_nowhere_worse_wins_though_it_narrows() {
    check("upsample(uchar, int)", "ushort upsample(uchar, uchar)");
    check("upsample(short, long)", "int upsample(short, ushort)");
}

#[test]
fn mixed_scalars_convert_as_operands_do() {
    check("max(int, uint)", "uint max(uint, uint)");
    check("min(ulong, int)", "ulong min(ulong, ulong)");
    check("clamp(float, int, int)", "float clamp(float, float, float)");
    check("clamp(uchar, int, int)", "int clamp(int, int, int)");
    check("clamp(half, int, int)", "half clamp(half, half, half)");
    check("max(float, double)", "double max(double, double)");
    check("pown(float, float)", "float pown(float, int)");
    check("select(double, double, int)", "double select(double, double, long)");
    check("work_group_reduce_add(uchar)", "int work_group_reduce_add(int)");
}

#[test]
fn scalars_follow_vectors() {
    check("min(uchar4, int)", "uchar4 min(uchar4, uchar)");
    check("mix(float3, double, int)", "float3 mix(float3, float3, float)");
}

#[test]
fn pointers_keep_their_space() {
    check("vload4(int, local half *)", "half4 vload4(ulong, const local half *)");
    check("atomic_add(global uint *, int)", "uint atomic_add(volatile global uint *, uint)");
    check("vstore2(float2, int, local void *)", "void vstore2(float2, ulong, local float *)");
    check("to_local(private int *)", "local void * to_local(const generic void *)");
}

#[test]
fn sizes_follow_the_address_width() {
    let narrow = Config { address_bits: 32, ..Config::default() };
    assert_eq!(resolve_call("get_global_id(int)", &narrow).unwrap(), "uint get_global_id(uint)");
}

#[test]
fn wrong_calls_say_what_is_wrong() {
    for (call, error) in [
        ("convert_float_sat(int)", ResolveError::UnknownName),
        ("clamp(int, int)", ResolveError::ArgumentCount),
        ("max(int4, uint4)", ResolveError::ArgumentTypes),
        ("abs(float)", ResolveError::ArgumentTypes),
        ("vload4(int, global void *)", ResolveError::ArgumentTypes),
        ("vstore2(int2, int, constant int *)", ResolveError::ArgumentTypes),
        ("read_imagef(write_only image2d_t, int2)", ResolveError::ArgumentTypes),
    ] {
        assert_eq!(resolve_call(call, &Config::default()), Err(error), "{call}");
    }
}

#[test]
fn every_overload_instantiates_under_its_own_symbol() {
    let mut symbols = std::collections::HashSet::new();
    for builtin in names().flat_map(|name| overloads(name, &Config::default())) {
        assert!(symbols.insert(builtin.symbol()), "`{builtin}` is defined twice");
        if let Body::Source(source) = builtin.body() {
            assert!(!source.contains(['$', '#']), "{source}");
        }
    }
}

#[test]
fn every_override_instantiates() {
    for flavour in [Flavour::Nvptx, Flavour::Spirv, Flavour::Vulkan] {
        let config = Config { flavour, ..Config::default() };
        let bodies = names().flat_map(|name| overloads(name, &config)).map(|it| it.body());
        let is_native = |body: &Body| matches!(body, Body::Op(manylane_ir::Op::Native(_)));
        assert!(bodies.filter(is_native).count() > 0, "{flavour:?} has no overrides");
    }
}
