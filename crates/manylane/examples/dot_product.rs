//! The dot product of two vectors: `cargo run --release --example dot_product`.
#![allow(unsafe_code)]

use std::time::Instant;

use manylane::{Context, Grid};

const SOURCE: &str = "
    kernel void partial_sums(global const float *x, global const float *y, global float *sums) {
        size_t i = get_global_id(0);
        float sum = work_group_reduce_add(x[i] * y[i]);
        if (get_local_id(0) == 0) sums[get_group_id(0)] = sum;
    }";

fn main() -> manylane::Result<()> {
    let count = 1 << 22;
    let group = 256;
    let context = Context::cpu()?;
    let kernel = context.build_with(SOURCE, "-cl-std=CL3.0")?.kernel("partial_sums")?;
    let x = context.buffer(&vec![0.5f32; count])?;
    let y = context.buffer(&vec![4.0f32; count])?;
    let sums = context.zeros::<f32>(count / group)?;

    for run in ["first run, with compiling", "second run"] {
        let start = Instant::now();
        // SAFETY: `x` and `y` have an element for each work-item, and `sums` one for each group.
        unsafe { kernel.launch(Grid::new([count]).local([group]), &[&x, &y, &sums])? };
        let total: f32 = sums.to_vec()?.iter().sum();
        println!("{run}: {total} in {:.2?}", start.elapsed());
    }
    Ok(())
}
