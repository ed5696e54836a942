//! `MANYLANE_CHECK=1`, with the kinds of memory that only the C interface has.

use crate::harness::*;
use crate::images::image;
use crate::memory::part;
use crate::pointers::{allocate, point};
use crate::process::{alone_with, heap_in_use};

/// Runs `scenario` with checks on, and requires these reports, in order.
fn reports(expected: &[&str], scenario: impl FnOnce(&Rig)) {
    let [_, errors] = alone_with(&[("MANYLANE_CHECK", "1")], || scenario(&Rig::new()));
    let found = errors.lines().filter_map(|line| line.strip_prefix("manylane: a check failed: "));
    let kinds: Vec<_> = found.filter_map(|line| line.split(" in kernel").next()).collect();
    assert_eq!(kinds, expected, "{errors}");
}

fn run(rig: &Rig, kernel: cl_kernel, items: usize) {
    assert_eq!(rig.launch(kernel, items, Some(8)), CL_SUCCESS);
    cl!(clFinish(rig.queue));
}

#[test]
fn sub_buffers_have_bounds_of_their_own_and_race_where_they_overlap() {
    reports(&["data race in global memory", "out-of-bounds write of global memory"], |rig| {
        let kernel = rig.kernel(
            "kernel void k(global uint *to, global const uint *from) {
                to[get_global_id(0)] = from[get_global_id(0)] + 1;
            }",
        );
        let whole = rig.buffer(&[0; 256]);
        let [low, high] = [0, 256].map(|start| part(whole, 0, start, 512).unwrap());
        for (from, items) in [(high, 64), (low, 128), (high, 72), (whole, 136)] {
            set(kernel, 0, &low);
            set(kernel, 1, &from);
            run(rig, kernel, items);
        }
        assert_eq!(rig.read(whole)[128], 0);
    });
}

#[test]
fn shared_memory_is_followed_through_the_pointers_that_it_holds() {
    reports(&["out-of-bounds read of global memory", "data race in global memory"], |rig| {
        let kernel = rig.kernel(
            "kernel void k(global const ulong *links, int step) {
                *(global uint *)links[(int)get_global_id(0) + step] = get_global_id(0);
            }",
        );
        let allocate = || cl!(clSVMAlloc(rig.context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 128, 0));
        let links = allocate();
        let other = allocate();
        let point = |target: &dyn Fn(u64) -> u64| {
            // SAFETY: the memory is ours, and no kernel is running.
            unsafe { links.cast::<[u64; 8]>().write([0, 1, 2, 3, 4, 5, 6, 7].map(target)) };
        };
        ok!(clSetKernelArgSVMPointer(kernel, 0, links.wrapping_byte_add(16)));
        ok!(clSetKernelExecInfo(
            kernel,
            CL_KERNEL_EXEC_INFO_SVM_PTRS,
            8,
            (&raw const other).cast()
        ));
        point(&|item| other as u64 + 4 * item);
        for step in [-2, -3] {
            set(kernel, 1, &step);
            run(rig, kernel, 8);
        }
        point(&|_| links as u64 + 64);
        set(kernel, 1, &-2);
        run(rig, kernel, 8);
    });
}

#[test]
fn a_pointer_in_memory_keeps_the_bounds_of_its_allocation() {
    reports(&["out-of-bounds write of global memory"; 3], |rig| {
        let kernel = rig.kernel(
            "typedef struct { global uint *words; } Closure;
            kernel void k(global Closure *closure, long first) {
                closure->words[first + get_global_id(0)] = 1;
            }",
        );
        let [words, neighbour] = [(); 2].map(|()| allocate(rig, CL_MEM_TYPE_SHARED_INTEL, 128));
        // The closure is the application's own memory, and points to the end of the words.
        let closure = words.wrapping_byte_add(128);
        point(kernel, 0, (&raw const closure).cast());
        for first in [-32, -8, -7, -33, (neighbour as i64 - closure as i64) / 4] {
            set(kernel, 1, &first);
            run(rig, kernel, 8);
        }
    });
}

#[test]
fn images_may_be_sampled_anywhere_but_written_only_within() {
    reports(&["out-of-bounds write of an image", "data race in global memory"], |rig| {
        let kernel = rig.kernel(
            "constant sampler_t edge = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;
            kernel void k(read_only image2d_t from, write_only image2d_t to, int shift) {
                int x = get_global_id(0);
                float4 pixel = read_imagef(from, edge, (float2)(x - 4, x * 3 - 9));
                write_imagef(to, (int2)(x >> shift, 1), pixel + x / 16.0f);
            }",
        );
        for channel in [CL_UNORM_INT8, CL_FLOAT] {
            for index in [0, 1] {
                let made = image(rig, CL_RGBA, channel, CL_MEM_OBJECT_IMAGE2D, [8, 3, 1]);
                set(kernel, index, &made.unwrap());
            }
            set(kernel, 2, &0);
            run(rig, kernel, 8);
        }
        run(rig, kernel, 16);
        set(kernel, 2, &1);
        run(rig, kernel, 16);
    });
}

#[test]
fn a_hot_kernel_with_barriers_stays_checked_and_leaks_nothing() {
    reports(&["data race in local memory"], |rig| {
        let kernel = rig.kernel(
            "kernel void k(global uint *sums, int last) {
                local uint cells[8];
                int l = get_local_id(0);
                cells[l] = l;
                for (int reach = 4; reach > 0; reach /= 2) {
                    if (reach > last) barrier(CLK_LOCAL_MEM_FENCE);
                    if (l < reach) cells[l] += cells[l + reach];
                }
                if (l == 0) sums[get_group_id(0)] = cells[0];
            }",
        );
        let sums = rig.buffer(&[0; 4]);
        set(kernel, 0, &sums);
        set(kernel, 1, &0);
        let [early, late] = [(); 2].map(|()| {
            (0..2000).for_each(|_| run(rig, kernel, 32));
            heap_in_use()
        });
        assert!(late < early + 32_000, "{early} bytes grew to {late}");
        assert_eq!(rig.read(sums), [28; 4]);
        set(kernel, 1, &1);
        run(rig, kernel, 32);
    });
}
