//! `manylane run`: one kernel, on files.

mod argument;
pub mod array;
mod fault;
mod grid;
mod npy;
mod picture;
mod value;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use manylane_target::Target;

use self::argument::{Given, Placed};
use super::source::Source;
use super::{Extent, devices};
use manylane_api::{Argument, Context, Device, Grid, Kernel};

const ARGUMENTS: &str = "\
Give one argument for each of the kernel's parameters, in order:
  3  -0.5  1,2,3,4          A number or a vector
  in.npy  photo.png         An array or picture (PNG or JPEG), for a pointer or an image
  out:result.npy[:SIZE]     Zeros, saved afterwards as .npy or .png. SIZE, such as 1920x1080,
                            is that of the first input unless given
  inout:in.npy:result.npy   An input that is saved afterwards
  local:BYTES               Local memory
  linear,repeat,normalized  A sampler: also nearest, clamp, clamp_to_edge, mirrored_repeat, none
  null                      A null pointer
An argument may end in a type, where the parameter's does not say enough: photo.png:uchar3 is
packed RGB, and 2:float suits a typedef. A final :raw makes an image's integers unnormalized.";

/// Run a kernel on arrays and pictures
#[derive(clap::Args)]
#[command(after_help = ARGUMENTS)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// The kernel's arguments: see below
    #[arg(value_name = "ARGUMENT", allow_negative_numbers = true)]
    arguments: Vec<String>,
    /// The work-items, such as 1920x1080 [default: one for each element of the first output, or input]
    #[arg(short, long, value_name = "SIZE")]
    global: Option<Extent>,
    /// The size of a work-group [default: the device's choice]
    #[arg(short, long, value_name = "SIZE")]
    local: Option<Extent>,
    /// The first global id
    #[arg(long, value_name = "SIZE")]
    offset: Option<Extent>,
    /// cpu, gpu, accelerator, or a number from `manylane devices`
    #[arg(short, long, default_value = "cpu")]
    device: String,
    /// Look for stray accesses, data races and divergent barriers, on the CPU
    #[arg(long, conflicts_with = "device")]
    check: bool,
    /// After saving the results, run so many more times and print the median time
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: u32,
}

pub fn main(options: &Options) -> Result<()> {
    let source = &options.source;
    let device =
        if options.check { &Device::checked_cpu()? } else { devices::find(&options.device)? };
    let context = Context::new(device)?;
    let start = Instant::now();
    let program = source.program(&context)?;
    let build_time = start.elapsed();
    eprint!("{}", program.log());
    let kernels = program.kernels()?;
    let kernel = program.kernel(source.select_one(kernels.iter().map(Kernel::name))?)?;

    let given = read_arguments(&kernel, options)?;
    let sizes = given.iter().filter(|given| given.is_output()).chain(&given);
    let global = match (&options.global, sizes.filter_map(Given::extent).next()) {
        (Some(global), _) => global.clone(),
        (None, Some(elements)) => {
            grid::fit(elements, &source.module(&Target::host())?.0, kernel.name())?
        }
        (None, None) => bail!("give the number of work-items with --global"),
    };
    let mut grid = Grid::new(&global.0);
    if let Some(Extent(local)) = &options.local {
        grid = grid.local(local);
    }
    if let Some(Extent(offset)) = &options.offset {
        grid = grid.offset(offset);
    }

    let place = |moated: bool| -> Result<Vec<Placed>> {
        let each = given.iter().zip(kernel.params()).map(|(given, param)| {
            given.place(&context, param, moated).with_context(|| format!("for `{}`", param.name))
        });
        each.collect()
    };
    let launch = |placed: &[Placed]| -> Result<Duration> {
        let arguments: Vec<&dyn Argument> = placed.iter().map(|placed| &placed.arg as _).collect();
        let start = Instant::now();
        #[expect(unsafe_code)]
        // SAFETY: the user has asked to run this C, in a process that does nothing else.
        unsafe {
            kernel.launch(grid.clone(), &arguments)?
        };
        context.finish()?;
        Ok(start.elapsed())
    };
    let placed = place(device.uses_host_memory())?;
    let name = kernel.name();
    let device = &device.info().name;
    fault::explain_faults();
    let first = build_time + launch(&placed)?;
    placed.iter().flat_map(|placed| &placed.moated).try_for_each(|it| it.check(&context))?;
    eprintln!("{name}: {global} work-items on {device}; built and ran in {first:.1?}");
    placed.iter().try_for_each(|placed| placed.save(&context))?;

    if options.repeat > 0 {
        let placed = place(false)?;
        let mut times = (0..options.repeat).map(|_| launch(&placed)).collect::<Result<Vec<_>>>()?;
        times.sort();
        eprintln!("{name}: {:.2?} a run (the median of {})", times[times.len() / 2], times.len());
    }
    Ok(())
}

/// Reads the input files, and gives each output its size.
fn read_arguments(kernel: &Kernel, options: &Options) -> Result<Vec<Given>> {
    let params = kernel.params().iter().map(|param| format!("{} {}", param.type_name, param.name));
    let params = params.collect::<Vec<_>>();
    let count = options.arguments.len();
    let name = kernel.name();
    let wanted = params.len();
    ensure!(count == wanted, "{name}({}) takes {wanted} arguments, not {count}", params.join(", "));

    let mut given = Vec::new();
    for ((text, param), declared) in options.arguments.iter().zip(kernel.params()).zip(&params) {
        given.push(
            Given::parse(text, param).with_context(|| format!("`{text}`, for `{declared}`"))?,
        );
    }
    let inputs = given.iter().filter(|given| given.is_input());
    let usual = inputs.filter_map(Given::extent).next().or(options.global.clone());
    let mut outputs = Vec::new();
    for argument in &mut given {
        if let Some(path) = argument.settle_output(usual.as_ref())? {
            ensure!(!outputs.contains(&path), "two outputs are named {}", path.display());
            outputs.push(path);
        }
    }
    Ok(given)
}
