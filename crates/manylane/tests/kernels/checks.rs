//! Kernels with bugs, and without, on the CPU device with its checks on.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use manylane::runtime::device::{self, Argument, Launch, Reach, cpu};
use manylane::{ChannelOrder, ChannelType, Context, Grid};
use manylane_kernelgen::{self as kernelgen, Config, Features, check_seeds};
use memmap2::MmapMut;

use crate::command::Folder;
use crate::harness::OPTIONS;

/// Runs `body` as two groups of 8, where `a` is 16 ints counting from 0 and `b` is 16 zeros. Returns
/// `b`, and the error if there was one.
fn run(body: &str) -> (Vec<i32>, Option<String>) {
    let source = format!(
        "kernel void k(global int *a, global int *b, local int *given) {{
            local int own[8]; int i = get_global_id(0), l = get_local_id(0);
            {body}
        }}"
    );
    let context = Context::checked_cpu().unwrap();
    let kernel = context.build_with(&source, OPTIONS).unwrap().kernel("k").unwrap();
    let a = context.buffer(&(0..16).collect::<Vec<i32>>()).unwrap();
    let b = context.zeros::<i32>(16).unwrap();
    let launched =
        kernel.launch_checked(Grid::new([16]).local([8]), &[&a, &b, &manylane::Local(32)]);
    let error = launched.and_then(|()| context.finish()).err().map(|error| error.message);
    (b.to_vec().unwrap(), error)
}

#[track_caller]
fn finds(kind: &str, body: &str) {
    let error = run(body).1.unwrap_or_else(|| panic!("nothing was found in: {body}"));
    assert!(
        error.contains(&format!("{kind} in kernel `k`, at ")) && error.contains(":3:"),
        "{error}"
    );
}

#[track_caller]
fn passes(body: &str, expected: impl Fn(i32) -> i32) {
    assert_eq!(run(body), ((0..16).map(expected).collect(), None));
}

#[test]
fn accesses_out_of_bounds() {
    finds("out-of-bounds read of global memory", "b[i] = a[i + 1];");
    finds("out-of-bounds read of global memory", "b[i] = vload4(0, a + i).w;");
    finds("out-of-bounds write of global memory", "b[i - 1] = 1;");
    finds("out-of-bounds write of global memory", "(i & 1 ? a : b)[(long)i << 32] = 1;");
    finds("out-of-bounds write of global memory", "atomic_inc(b + 16);");
    finds("out-of-bounds write of local memory", "own[l + 1] = 1;");
    finds("out-of-bounds write of local memory", "given[i] = 1;");
    finds("out-of-bounds write of private memory", "int p[4] = {0}; p[l] = 1; b[i] = p[a[0]];");
    finds(
        "out-of-bounds read of private memory",
        "int p[4] = {i}; for (int j = 0; j <= 4; j++) b[i] += p[j];",
    );
    finds("out-of-bounds read of constant memory", "constant int c[2] = {1, 2}; b[i] = c[l];");
    finds("write through a null pointer", "*(global int *)(ulong)a[0] = 1;");
}

#[test]
fn a_bad_access_is_not_made_and_ends_its_work_item() {
    let (b, error) = run("b[i] = 1; while (a[i] != 99) i++; b[get_global_id(0)] = 2;");
    assert_eq!((b, error.is_some()), (vec![1; 16], true));
    let (b, error) = run("if (i < 2) b[0] = i + 5;");
    assert_eq!((b[0], error.is_some()), (5, true));
}

#[test]
fn races() {
    finds("data race in global memory", "if (i < 2) b[0] = i;");
    finds("data race in global memory", "if (l == 0) b[0] += 1;");
    finds(
        "data race in global memory",
        "b[i] = 1; barrier(CLK_GLOBAL_MEM_FENCE); a[i] = b[15 - i];",
    );
    finds("data race in global memory", "if (i == 3) b[0] = 9; else atomic_inc(b);");
    finds("data race in local memory", "own[l] = i; b[i] = own[7 - l];");
    finds(
        "data race in local memory",
        "own[l] = i; barrier(CLK_LOCAL_MEM_FENCE); own[l] = own[0] + 1;",
    );
}

#[test]
fn uninitialized_local_memory() {
    let kind = "read of uninitialized local memory";
    finds(kind, "if (l < 7) own[l] = 1; barrier(CLK_LOCAL_MEM_FENCE); b[i] = own[l];");
    finds(kind, "if (i < 8) given[l] = 1; b[i] = given[l];");
    finds(kind, "atomic_inc(own);");
    finds(kind, "if (l == 0) { own[0] = 1; vstore2(vload2(0, own), 0, b + i); }");
}

#[test]
fn uninitialized_private_memory() {
    let kind = "use of uninitialized private memory";
    finds(kind, "int x; b[i] = x;");
    finds(kind, "int x; if (a[i] != 9) x = 1; b[i] = 2 * x;");
    finds(kind, "float sum; for (int j = 0; j < a[3]; j++) sum += a[j]; if (sum > 1) b[i] = 1;");
    finds(kind, "for (int j = 0; j < a[2]; j++) { int x; if (j == 0) x = 1; b[i] += x; }");
    finds(kind, "global int *p; if (a[i] != 9) p = b; p[i] = 1;");
    finds(kind, "int p[100]; for (int j = 0; j < a[7]; j++) p[j] = j; b[i] = p[l];");
    finds(kind, "int p[2]; p[0] = 1; b[i] = a[p[1] & 1];");
    finds(kind, "int4 v; v.xyz = i; vstore4(v, 0, b);");
    finds(kind, "struct { int p[99]; } s, t; s.p[a[0]] = 1; t = s; b[i] = t.p[a[1]];");
    finds(kind, "float whole; if (i) fract(1.5f, &whole); b[i] = whole;");
}

#[test]
fn unwritten_bits_may_be_copied_or_masked_away() {
    passes("int x; if (a[i] > 7) x = 1; int y = x + 1; b[i] = i > 7 ? y : 2;", |_| 2);
    passes("int4 v; v.y = i; int4 w = v * 3 + v; b[i] = w.y;", |i| 4 * i);
    passes("int p[100]; for (int j = 0; j <= a[7]; j++) p[j] = j; b[i] = p[l];", |i| i % 8);
    passes("union { int all; uchar low; } u; u.low = i; b[i] = u.all & 255;", |i| i);
    passes("int x; if (l == 0) x = i; b[i] = work_group_broadcast(x, 0);", |i| i / 8 * 8);
    passes("int p[9], q[9], *r = a[i] & 1 ? p : q; r[l] = i; b[i] = i & 1 ? p[l] : q[l];", |i| i);
    passes(
        "typedef struct { char c; short s; } S; S s; s.c = 1; s.s = i; ((global S *)a)[i] = s;
         b[i] = ((global S *)a)[i].s;",
        |i| i,
    );
}

#[test]
fn divergent_barriers() {
    finds("divergent barrier", "if (l < 7) barrier(CLK_LOCAL_MEM_FENCE);");
    finds("divergent barrier", "if (l == 0) return; barrier(CLK_LOCAL_MEM_FENCE);");
    finds(
        "divergent barrier",
        "if (l & 1) { b[i] = 1; barrier(0); } else { barrier(0); b[i] = 2; }",
    );
    finds("divergent barrier", "for (int j = 0; j <= a[l]; j++) barrier(CLK_LOCAL_MEM_FENCE);");
    finds("divergent work-group function", "if (l) b[i] = work_group_reduce_add(i);");
    finds("divergent sub-group barrier", "if (l) sub_group_barrier(CLK_LOCAL_MEM_FENCE);");
}

#[test]
fn what_is_ordered_or_harmless_is_not_reported() {
    passes("own[l] = i; barrier(CLK_LOCAL_MEM_FENCE); b[i] = own[7 - l];", |i| i ^ 7);
    passes("a[i] *= 2; barrier(CLK_GLOBAL_MEM_FENCE); b[i] = a[i ^ 1];", |i| 2 * (i ^ 1));
    passes("own[l] = i; sub_group_barrier(CLK_LOCAL_MEM_FENCE); b[i] = own[l ^ 1];", |i| i ^ 1);
    passes("b[0] = 7;", |i| if i == 0 { 7 } else { 0 });
    passes("atomic_add(b + l, 3);", |i| if i < 8 { 6 } else { 0 });
    passes("((global uchar *)b)[i] = 1;", |i| if i < 4 { 0x0101_0101 } else { 0 });
    passes("local int *p[2] = {own, given}; p[a[0]][l] = i; b[i] = own[l];", |i| i);
    passes(
        "typedef struct { char c; int i; float2 v; } S;
        local S from[8], to[8];
        from[l].c = 1; from[l].i = i; from[l].v.x = 2;
        S own_copy = from[l];
        to[l] = own_copy;
        b[i] = own_copy.c + own_copy.i + own_copy.v.x;",
        |i| i + 3,
    );
    // The last group to finish adds up what all have written.
    passes(
        "if (l == 0) {
            a[i] = 5;
            mem_fence(CLK_GLOBAL_MEM_FENCE);
            if (atomic_inc(a + 1) == 2) b[0] = a[0] + a[8];
        }",
        |i| if i == 0 { 10 } else { 0 },
    );
}

#[test]
fn groups_of_one_race_with_each_other() {
    let context = Context::checked_cpu().unwrap();
    let source = "kernel void k(global int *b) { b[0] = get_global_id(0); }";
    let kernel = context.build(source).unwrap().kernel("k").unwrap();
    let launched =
        kernel.launch_checked(Grid::new([64]).local([1]), &[&context.zeros::<i32>(1).unwrap()]);
    assert!(launched.and_then(|()| context.finish()).unwrap_err().message.contains("data race"));
}

#[test]
fn the_command_names_the_line_and_the_work_items() {
    let folder = Folder::with(
        "kernel void shift(global int *out) {
    local int tile[4];
    tile[get_local_id(0)] = 1;
    out[get_global_id(0) + 1] = tile[0];
}
kernel void edge(global int *out) { out[get_global_id(0) + 2] = 1; }",
    );
    let line = "run k.cl out:o.npy:4 --local 4 --check --kernel";
    folder
        .fails(&format!("{line} shift"), "data race in local memory in kernel `shift`, at k.cl:4:");
    folder
        .fails(&format!("{line} shift"), "work-item (0) of group (0) writes there too, at k.cl:3:");
    folder.fails(
        &format!("{line} edge"),
        "  work-item (2) of group (0) writes 4 bytes at offset 16 of `out`, which has 16 bytes
  this happened 2 times\n",
    );
}

#[test]
fn random_kernels_are_not_reported_and_keep_their_results() {
    let driver = cpu::open_in(cpu::Mode::Checked).unwrap();
    let config = Config { sub_group_size: driver.info().sub_group_size, ..Config::default() };
    check_seeds(0..30, &config.without(Features::RETURN_BEFORE_BARRIER), |case| {
        let copy = |argument: &kernelgen::Argument| {
            let mut pages = MmapMut::map_anon(argument.bytes().len() + 1).unwrap();
            pages[..argument.bytes().len()].copy_from_slice(argument.bytes());
            pages
        };
        let mut memory: Vec<MmapMut> = case.arguments.iter().map(copy).collect();
        let mut pointer = |index: usize, offset: u64| {
            let start = memory[index].as_mut_ptr() as u64;
            let end = start + case.arguments[index].bytes().len() as u64;
            Argument::Pointer(start + offset, Reach { start, end, escapes: false })
        };
        let arguments =
            case.arguments.iter().enumerate().map(|(index, argument)| match *argument {
                kernelgen::Argument::Value(ref bytes) => Argument::Bytes(bytes),
                kernelgen::Argument::Local(size) => Argument::Local(size as u64),
                kernelgen::Argument::Alias { argument, offset } => pointer(argument, offset),
                _ => pointer(index, 0),
            });
        let kernelgen::NdRange { dimensions, global_size, local_size, offset } = case.range;
        let grid =
            device::Grid { dimensions, offset, global_size, local_size, free_local_size: false };
        let launch = Launch { grid, arguments: &arguments.collect::<Vec<_>>(), print_buffer: 0 };
        let program = driver.load(Arc::new(case.module.clone().into_inner()), true)?;
        // SAFETY: the memory outlives the launch, and the interpreter has run it without a fault.
        unsafe { program.kernel(case.kernel)?.launch(&*driver.stream()?, &launch)? };
        let mut results = case.arguments.clone();
        for (result, pages) in results.iter_mut().zip(&memory) {
            if let kernelgen::Argument::Buffer(bytes) = result {
                *bytes = pages[..bytes.len()].into();
            }
        }
        Ok(results)
    });
}

#[test]
fn a_barrier_orders_only_the_memory_that_it_names() {
    let swap = |memory: &str, barrier: &str| {
        format!("{memory}[l] = i; {barrier}; b[i] = {memory}[l ^ 1];")
    };
    let own_a = "(a + i - l)";
    for barrier in ["barrier", "work_group_barrier", "sub_group_barrier"] {
        let [local, global] =
            ["LOCAL", "GLOBAL"].map(|it| format!("{barrier}(CLK_{it}_MEM_FENCE)"));
        finds("data race in local memory", &swap("own", &global));
        finds("data race in global memory", &swap(own_a, &local));
        passes(&swap(own_a, &global), |i| i ^ 1);
    }
    passes(&swap(own_a, "mem_fence(CLK_GLOBAL_MEM_FENCE); barrier(0)"), |i| i ^ 1);
}

#[test]
fn a_sub_group_barrier_orders_only_what_it_lies_between() {
    let wait = "sub_group_barrier(CLK_LOCAL_MEM_FENCE);";
    let pair = format!("own[l] = i; {wait} int x = own[l & 6];");
    finds("data race in local memory", &format!("{pair} own[l] = 3; b[i] = x;"));
    passes(&format!("{pair} {wait} own[l] = x + l; {wait} b[i] = own[l | 1];"), |i| {
        (i & !1) + (i & 7 | 1)
    });
}

#[test]
fn atomics_excuse_only_those_who_run_them() {
    let fence = "mem_fence(CLK_LOCAL_MEM_FENCE);";
    let start = format!("own[l] = 0; atomic_inc(a); {fence} barrier(CLK_LOCAL_MEM_FENCE);");
    finds("data race in local memory", &format!("{start} own[l] = i; b[i] = own[7 - l];"));
    // The last work-item to arrive reads what all have written.
    passes(
        &format!(
            "if (l == 0) *given = 0; {start} own[l] = l; {fence}
            if (atomic_inc(given) == 7) b[i - l] = own[3] + own[6];"
        ),
        |i| if i % 8 == 0 { 9 } else { 0 },
    );
}

#[test]
fn pointers_that_lead_nowhere_and_indices_that_leave_a_variable() {
    finds("write through a wild pointer", "*(global int *)(8192ul + a[0]) = 1;");
    finds("read through a wild pointer", "b[i] = *(local int *)((ulong)own + 2000 + a[0]);");
    let variables = "static global int v[16], w[16];";
    finds("out-of-bounds write of global memory", &format!("{variables} v[i + 1] = w[i - 1] = 1;"));
    passes(&format!("{variables} v[i] = i; w[i] = 2; b[i] = v[a[i]] * w[a[i]];"), |i| 2 * i);
}

#[test]
fn a_safe_launch_cannot_reach_the_rest_of_the_process() {
    let word = AtomicI32::new(5);
    let address = format!("({}ul + a[0])", word.as_ptr() as usize);
    let wild = "write through a wild pointer";
    finds(wild, &format!("*(global int *){address} = 1;"));
    finds(wild, &format!("*(private int *){address} = 1;"));
    finds(wild, &format!("atomic_inc((global int *){address});"));
    finds(wild, &format!("int p[2], *q[2] = {{p, (int *){address}}}; *q[a[1]] = 1;"));
    finds(wild, &format!("vstore_half(1, 0, (global half *){address});"));
    finds("read through a wild pointer", &format!("b[i] = *(constant int *){address};"));
    finds("read through a wild pointer", &format!(r#"printf("%s", (constant char *){address});"#));
    finds(
        "write of constant memory",
        "constant int c[2] = {1, 2}; *(global int *)((ulong)c + a[0]) = 3; b[i] = c[a[0]];",
    );
    assert_eq!(word.into_inner(), 5);
}

#[test]
fn pointers_to_private_and_constant_memory_are_followed_through_memory() {
    let both = "int x[2] = {i, 1}, y[2] = {2, 3}, *p[2] = {x, y};";
    passes(
        &format!("{both} barrier(CLK_LOCAL_MEM_FENCE); p[a[0]][1] += 4; b[i] = x[0] + x[1];"),
        |i| i + 5,
    );
    finds("read through a wild pointer", &format!("{both} b[i] = p[a[0]][2];"));
    passes(
        "constant int c[2] = {1, 2}, d[1] = {3}; constant int *p[2] = {c, d}; b[i] = *p[a[1]];",
        |_| 3,
    );
}

#[test]
fn an_index_that_has_no_value_is_the_same_in_a_check_and_its_access() {
    passes("int j; b[i] = a[work_group_broadcast(j, 0)] + 1;", |_| 1);
    passes("int j[64], k[64], *p = a[0] ? k : j; b[i] = a[p[i]] + 1;", |_| 1);
}

#[test]
fn only_a_checked_device_launches_safely() {
    let refused = crate::harness::kernel("kernel void k() {}").launch_checked([1], &[]);
    assert_eq!(refused.unwrap_err().kind, manylane::ErrorKind::InvalidOperation);
}

#[test]
fn a_safe_launch_reads_images_and_prints() {
    let source = r#"int pixel(image2d_t image, int x) { return read_imagei(image, (int2)(x, 0)).x; }
        kernel void k(image2d_t image, global int *sum) {
            for (int x = -1; x < 3; x++) *sum += pixel(image, x & 1);
            *sum += printf("%s", *sum ? "" : "no pixel was read");
        }"#;
    let context = Context::checked_cpu().unwrap();
    let image = context.image(&[2, 1], ChannelOrder::R, ChannelType::I32, &[3, 4]).unwrap();
    let sum = context.zeros::<i32>(1).unwrap();
    let kernel = context.build(source).unwrap().kernel("k").unwrap();
    kernel.launch_checked([1], &[&image, &sum]).unwrap();
    assert_eq!(sum.to_vec().unwrap(), [14]);
}
