//! Runs generated source with the arguments that the interpreter takes.

use std::error::Error;

use manylane::runtime::{self, Arg, ImageLayout, PixelFormat, Queue, Region};
use manylane::{ChannelOrder, ChannelType, Context, Device};
use manylane_compiler::{Output, build};
use manylane_ir::ImageKind;
use manylane_kernelgen::{Argument, Case, NdRange, Outcome};
use manylane_target::Target;

use crate::harness::OPTIONS;

/// The front end's IR for `source`, with a launch.
pub fn case_of(
    seed: u64,
    source: &str,
    target: &Target,
    range: NdRange,
    arguments: Vec<Argument>,
) -> Result<Case, Box<dyn Error>> {
    let built = build(source.as_bytes(), OPTIONS, &[], target, Output::Executable)?;
    let mut case = Case::of(seed, manylane_ir::verify(built.module)?, range, arguments);
    case.sub_group_size = target.sub_group_size();
    Ok(case)
}

/// Builds and launches the kernel as an application does. It is launched several times from the
/// same start, since a device may try other code each time, and the results must all agree.
pub fn on_device(
    device: &Device,
    source: &str,
    range: &NdRange,
    arguments: &[Argument],
    launches: usize,
) -> Outcome {
    let context = Context::new(device)?;
    let kernel = context.build_with(source, OPTIONS)?.kernel(Case::KERNEL)?;
    let first = launch(context.queue(), kernel.raw(), range, arguments)?;
    for number in 1..launches {
        if launch(context.queue(), kernel.raw(), range, arguments)? != first {
            return Err(format!("launch {number} differs from launch 0").into());
        }
    }
    Ok(first)
}

fn launch(
    queue: &Queue,
    kernel: &runtime::Kernel,
    range: &NdRange,
    arguments: &[Argument],
) -> Outcome {
    let sizes =
        |sizes: [u64; 3]| sizes.map(|size| size as usize)[..range.dimensions.into()].to_vec();
    let grid = runtime::NdRange::new(&sizes(range.global_size))?
        .with_local_size(&sizes(range.local_size))?
        .with_offset(&sizes(range.offset))?;
    let mut args: Vec<Arg> = Vec::new();
    for argument in arguments {
        args.push(match argument {
            Argument::Value(bytes) => Arg::bytes(bytes),
            Argument::Buffer(bytes) => {
                (&runtime::Buffer::from_bytes(queue.context(), bytes)?).into()
            }
            &Argument::Alias { argument, offset } => match &args[argument] {
                Arg::Pointer(buffer, _) => Arg::Pointer(buffer.clone(), offset as usize),
                _ => return Err("an alias is of a buffer".into()),
            },
            Argument::Local(size) => Arg::Local(*size),
            Argument::Image(image, pixels) => {
                let order = ChannelOrder::from_repr(image.channel_order).ok_or("no such order")?;
                let channel = ChannelType::from_repr(image.channel_type).ok_or("no such type")?;
                let extent = [image.width, image.height, 1].map(|size| size as usize);
                let layout =
                    ImageLayout::new(ImageKind::Image2d, PixelFormat { order, channel }, extent)?;
                (&runtime::Image::from_bytes(queue.context(), layout, pixels)?).into()
            }
            Argument::Address(_) => return Err("only the interpreter has that address".into()),
        });
    }
    // SAFETY: the tests' kernels stay within these arguments.
    #[expect(unsafe_code)]
    unsafe { queue.launch(kernel, args.clone(), &grid) }?;
    queue.finish()?;
    let mut results = arguments.to_vec();
    for (result, arg) in results.iter_mut().zip(&args) {
        match (result, arg) {
            (Argument::Buffer(bytes), Arg::Pointer(buffer, _)) => {
                queue.read(Region::whole(buffer), bytes)?
            }
            (Argument::Image(_, bytes), Arg::Image(image)) => {
                queue.read(image.region([0; 3], image.layout().extent)?, bytes)?
            }
            _ => {}
        }
    }
    Ok(results)
}
