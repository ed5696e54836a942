//! A kernel with a launch to try it on.

use std::collections::BTreeSet;
use std::fmt;

use fastrand::Rng;
use manylane_interp::{Argument, Entry, Machine, NdRange};
use manylane_ir::abi::{BLOCK_ALIGN, ImageDescriptor};
use manylane_ir::{
    ArgumentFacts, FuncId, ImageFormat, Kernel, LaunchFacts, NEAR_LIMIT, PointerFacts, Verified,
};

use crate::Config;
use crate::generator::Generator;

/// The arguments as a launch left them, or why there was no launch.
pub type Outcome = Result<Vec<Argument>, Box<dyn std::error::Error>>;

/// One test.
#[derive(Clone, Debug)]
pub struct Case {
    pub seed: u64,
    pub module: Verified,
    pub kernel: FuncId,
    pub range: NdRange,
    /// Values, buffers, aliases and local memory, as they are before the launch.
    pub arguments: Vec<Argument>,
    pub sub_group_size: u32,
    /// The statements and expressions that reduction may take out.
    pub(crate) parts: Vec<u64>,
}

impl Case {
    /// The name of every case's kernel.
    pub const KERNEL: &str = "random";

    pub fn new(seed: u64, config: &Config) -> Case {
        Generator::new(seed, config, &BTreeSet::new()).finish()
    }

    /// A case from elsewhere, which cannot be reduced.
    pub fn of(seed: u64, module: Verified, range: NdRange, arguments: Vec<Argument>) -> Case {
        let kernel = module.find_function(Case::KERNEL).expect("the kernel has that name");
        Case { seed, module, kernel, range, arguments, sub_group_size: 1, parts: Vec::new() }
    }

    pub fn interface(&self) -> &Kernel {
        self.module.functions[self.kernel].kernel.as_ref().expect("the function is a kernel")
    }

    /// Interprets the kernel of that name in `module`: this case's, or what passes made of it.
    pub fn interpret(&self, module: &Verified) -> Outcome {
        let kernel = module.find_function(Case::KERNEL).ok_or("the kernel is gone")?;
        let mut arguments = self.arguments.clone();
        self.machine(module).launch(kernel, &self.range, &mut arguments)?;
        Ok(arguments)
    }

    /// Interprets the vectorizer's output.
    pub fn interpret_entry(
        &self,
        module: &Verified,
        function: FuncId,
        granule: Option<[u32; 3]>,
        scratch_bytes: u64,
    ) -> Outcome {
        let entry = self.entry(granule, scratch_bytes);
        let mut arguments = self.arguments.clone();
        self.machine(module).launch_entry(function, &entry, &self.range, &mut arguments)?;
        Ok(arguments)
    }

    /// How to call the compiled kernel, on tiles of a size that the seed chooses. No granule means
    /// whole work-groups.
    pub fn entry(&self, granule: Option<[u32; 3]>, scratch_bytes: u64) -> Entry<'_> {
        let mut rng = Rng::with_seed(self.seed);
        let granule = granule.map_or(self.range.local_size, |granule| granule.map(u64::from));
        let tile = granule.map(|granule| granule * [1, 2, 3, 1000][rng.usize(..4)]);
        Entry { kernel: self.interface(), tile, scratch_bytes }
    }

    pub fn machine<'m>(&self, module: &'m Verified) -> Machine<'m> {
        let mut machine = Machine::new(module);
        machine.sub_group_size = self.sub_group_size;
        machine.fuel = 50_000_000;
        machine
    }

    /// All that is true of the launch, if each buffer is aligned to [`BLOCK_ALIGN`].
    pub fn facts(&self) -> LaunchFacts {
        let NdRange { dimensions, global_size, local_size, offset } = self.range;
        let is_aliased = |index: usize| {
            let mut all = self.arguments.iter();
            all.any(|other| matches!(other, Argument::Alias { argument, .. } if *argument == index))
        };
        let pointer = |size: usize, distinct: bool| {
            let align_log2 = BLOCK_ALIGN.ilog2() as u8;
            PointerFacts { align_log2, distinct, near: true, size: Some(size as u64) }
        };
        let arguments = self.arguments.iter().enumerate().map(|(index, argument)| match argument {
            Argument::Value(bytes) => ArgumentFacts::Constant(bytes.clone()),
            Argument::Buffer(bytes) => {
                ArgumentFacts::Pointer(pointer(bytes.len(), !is_aliased(index)))
            }
            Argument::Alias { argument, .. } => {
                ArgumentFacts::Pointer(pointer(self.arguments[*argument].bytes().len(), false))
            }
            Argument::Local(size) => ArgumentFacts::Pointer(pointer(*size, true)),
            Argument::Image(image, pixels) => {
                let ImageDescriptor { channel_order, channel_type, .. } = *image;
                let [width, height, depth] =
                    [image.width, image.height, image.depth].map(u64::from);
                ArgumentFacts::Image {
                    format: ImageFormat { channel_order, channel_type },
                    data: pointer(pixels.len(), true),
                    extent: Some([width, height, depth, image.row_pitch, image.slice_pitch]),
                }
            }
            Argument::Address(_) => ArgumentFacts::Unknown,
        });
        LaunchFacts {
            dimensions: Some(dimensions),
            local_size: Some(local_size.map(|size| size as u32)),
            global_size: Some(global_size),
            uniform_groups: (0..3).all(|d| global_size[d].is_multiple_of(local_size[d])),
            zero_offset: offset == [0; 3],
            small_grid: (0..3).all(|d| offset[d] + global_size[d] <= NEAR_LIMIT),
            arguments: arguments.collect(),
        }
    }

    /// Those of [`Case::facts`] that a kernel's first code assumes: no sizes and no scalars.
    pub fn lasting_facts(&self) -> LaunchFacts {
        let mut facts = LaunchFacts { global_size: None, ..self.facts() };
        for argument in &mut facts.arguments {
            match argument {
                ArgumentFacts::Pointer(pointer) => pointer.size = None,
                ArgumentFacts::Image { data, extent, .. } => (data.size, *extent) = (None, None),
                _ => *argument = ArgumentFacts::Unknown,
            }
        }
        facts
    }

    /// Some of [`Case::facts`], as the seed chooses.
    pub fn some_facts(&self) -> LaunchFacts {
        let mut facts = self.facts();
        let mut rng = Rng::with_seed(!self.seed);
        let mut keep = || rng.u8(..3) > 0;
        facts.dimensions = facts.dimensions.filter(|_| keep());
        facts.local_size = facts.local_size.filter(|_| keep());
        facts.global_size = facts.global_size.filter(|_| keep() && keep());
        for flag in [&mut facts.uniform_groups, &mut facts.zero_offset, &mut facts.small_grid] {
            *flag &= keep();
        }
        for argument in &mut facts.arguments {
            if let ArgumentFacts::Pointer(pointer) = argument {
                pointer.align_log2 *= u8::from(keep());
                pointer.distinct &= keep();
                pointer.near &= keep();
                pointer.size = pointer.size.filter(|_| keep());
            } else if keep() {
                *argument = ArgumentFacts::Unknown;
            }
        }
        facts
    }

    /// Describes the first difference between two outcomes.
    pub fn compare(&self, expected: &[Argument], actual: &[Argument]) -> Result<(), String> {
        if expected.len() != actual.len() {
            return Err(format!("{} arguments came back, not {}", actual.len(), expected.len()));
        }
        for ((expected, actual), param) in expected.iter().zip(actual).zip(&self.interface().params)
        {
            let expected = expected.bytes();
            let actual = actual.bytes();
            let mut wrong = (0..expected.len()).filter(|&at| actual.get(at) != Some(&expected[at]));
            if let Some(first) = wrong.next() {
                let from = first / 8 * 8;
                let window =
                    |bytes: &[u8]| bytes.iter().skip(from).take(16).copied().collect::<Vec<_>>();
                return Err(format!(
                    "{} bytes of `{}` are wrong, the first at {first}. From byte {from}:\n\
                     expected {:02x?}\n   found {:02x?}",
                    wrong.count() + 1,
                    param.name,
                    window(expected),
                    window(actual)
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "// Seed {}, sub-groups of {}, {:?}",
            self.seed, self.sub_group_size, self.range
        )?;
        write!(f, "//")?;
        for (argument, param) in self.arguments.iter().zip(&self.interface().params) {
            match argument {
                Argument::Value(bytes) => write!(f, " {} = {bytes:02x?};", param.name)?,
                Argument::Local(size) => write!(f, " {}: {size} bytes;", param.name)?,
                _ => write!(f, " {}: {} bytes;", param.name, argument.bytes().len())?,
            }
        }
        write!(f, "\n{}", *self.module)
    }
}
