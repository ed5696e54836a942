//! A kernel's source with a launch to try it on.

use std::fmt;

use manylane_interp::{Argument, NdRange};

use crate::types::Scalar;
use crate::writer::Writer;
use crate::{Config, draft};

/// The most smaller kernels that are tried for one failure.
const REDUCTION_BUDGET: usize = 1000;

/// Stands in a draft for the kernel's parameters.
pub(crate) const PARAMETERS: &str = "/* parameters */";

#[derive(Clone)]
pub(crate) struct Parameter {
    pub name: String,
    /// What comes before the name in its declaration.
    pub ty: String,
    pub argument: Argument,
    /// The type of the elements, if the kernel writes there what it has worked out.
    pub written: Option<Scalar>,
}

impl Parameter {
    pub fn declaration(&self) -> String {
        format!("{}{}{}", self.ty, if self.ty.ends_with('*') { "" } else { " " }, self.name)
    }
}

/// One test. Its kernel is OpenCL C 3.0, and is called `random`.
#[derive(Clone)]
pub struct Sample {
    pub seed: u64,
    pub range: NdRange,
    pub(crate) draft: String,
    pub(crate) parameters: Vec<Parameter>,
}

impl Sample {
    pub fn new(seed: u64, config: Config) -> Sample {
        Writer::new(seed, config).kernel(seed)
    }

    pub fn source(&self) -> String {
        let declarations: Vec<_> = self.parameters.iter().map(Parameter::declaration).collect();
        draft::render(&self.draft).replace(PARAMETERS, &declarations.join(", "))
    }

    /// The arguments before the launch. Each buffer ends with its last element.
    pub fn arguments(&self) -> Vec<Argument> {
        self.parameters.iter().map(|parameter| parameter.argument.clone()).collect()
    }

    /// Gives all NaNs among a launch's results the same bits, since theirs are unspecified.
    pub fn unify_nans(&self, results: &mut [Argument]) {
        for (parameter, result) in self.parameters.iter().zip(results) {
            if let (Some(scalar), Argument::Buffer(bytes) | Argument::Image(_, bytes)) =
                (parameter.written, result)
            {
                let elements = bytes.chunks_mut(scalar.bytes());
                elements.filter(|bytes| scalar.is_nan(bytes)).for_each(|bytes| bytes.fill(0xff));
            }
        }
    }

    /// Simplifies the kernel for as long as it `still_fails`. A kernel that is tried may not
    /// compile, or may go out of bounds, and neither counts as failing.
    pub fn reduce(mut self, mut still_fails: impl FnMut(&Sample) -> bool) -> Sample {
        let mut stretch = 0;
        let mut has_shrunk = false;
        for _ in 0..REDUCTION_BUDGET {
            let Some(draft) = draft::simplified(&self.draft, stretch) else {
                // A declaration can go only after its uses, so it takes another round.
                if !std::mem::take(&mut has_shrunk) {
                    break;
                }
                stretch = 0;
                continue;
            };
            let smaller = Sample { draft, ..self.clone() }.without_unused_parameters();
            if still_fails(&smaller) {
                self = smaller;
                has_shrunk = true;
            } else {
                stretch += 1;
            }
        }
        self
    }

    pub(crate) fn without_unused_parameters(mut self) -> Sample {
        // Simpler texts count too, since they may yet come into use.
        let mut is_kept: Vec<bool> =
            self.parameters.iter().map(|one| draft::mentions(&self.draft, &one.name)).collect();
        for (index, parameter) in self.parameters.iter_mut().enumerate() {
            if let Argument::Alias { argument, .. } = parameter.argument {
                is_kept[argument] |= is_kept[index];
            }
        }
        for parameter in &mut self.parameters {
            if let Argument::Alias { argument, .. } = &mut parameter.argument {
                *argument = is_kept[..*argument].iter().filter(|&&is_kept| is_kept).count();
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.parameters.retain(|_| is_kept.next() == Some(true));
        self
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "// Seed {}, {:?}", self.seed, self.range)?;
        for Parameter { name, ty, argument, .. } in &self.parameters {
            write!(f, "// {name}: ")?;
            match argument {
                Argument::Value(bytes) => match bytes[..].try_into() {
                    Ok(word) if ty == "int" => writeln!(f, "{}", i32::from_le_bytes(word)),
                    _ => writeln!(f, "{bytes:02x?}"),
                },
                Argument::Alias { argument, offset } => {
                    writeln!(f, "{offset} bytes into {}", self.parameters[*argument].name)
                }
                Argument::Image(image, _) => writeln!(f, "{image:?}"),
                Argument::Local(size) => writeln!(f, "{size} bytes"),
                _ => writeln!(f, "{} bytes", argument.bytes().len()),
            }?;
        }
        f.write_str(&self.source())
    }
}
