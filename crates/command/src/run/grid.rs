//! The global size of a run that names none.

use anyhow::Result;
use manylane_compiler::{extract_kernel, on_compiler_thread};
use manylane_ir::{LaunchFacts, Module, Op, Query};

use crate::Extent;

/// One work-item for each element, in no more dimensions than the kernel tells apart. Otherwise a
/// 1D kernel would go over the first row of a matrix, and never see the rest.
pub fn fit(Extent(mut sizes): Extent, module: &Module, kernel: &str) -> Result<Extent> {
    let rest = sizes.split_off(dimensions_used(module, kernel)?.min(sizes.len()));
    if let Some(last) = sizes.last_mut() {
        *last = rest.into_iter().fold(*last, usize::saturating_mul);
    }
    Ok(Extent(sizes))
}

fn dimensions_used(module: &Module, name: &str) -> Result<usize> {
    let (kernel, ..) =
        module.kernels().find(|kernel| kernel.1.name == name).expect("it was selected");
    // Only once the built-ins are inlined is it plain which ids are asked for.
    let module = on_compiler_thread(|| {
        let (mut module, kernel) = extract_kernel(module, kernel);
        let facts = LaunchFacts::default();
        let options = manylane_opt::Options::default();
        Ok(manylane_opt::optimize(&mut module, Some(kernel), &facts, &options).map(|()| module))
    })??;
    let ops = module.functions.values().flat_map(|f| f.instructions().map(|inst| &f[inst].op));
    let asked = ops.filter_map(|op| match op {
        Op::Query(Query::GlobalId | Query::GroupId | Query::LocalId, dimension) => Some(*dimension),
        _ => None,
    });
    Ok(usize::from(asked.max().unwrap_or(0)) + 1)
}
