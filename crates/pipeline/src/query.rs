//! Bounds queries: the shapes that a call's buffers must have.

use crate::lower::shapes::{self, MAX_ROUNDS};
use crate::{ArgumentFacts, Dim, DimFacts, Facts, Machine, Program, Result, bail};

/// One argument of a query.
#[derive(Clone, Debug, PartialEq)]
pub enum Queried {
    /// The bits of a scalar.
    Scalar(u64),
    /// A buffer that exists.
    Fixed(Vec<Dim>),
    /// A buffer whose shape is asked for. For an output, this starts as the region that is wanted.
    /// For an input it matters only if what is read depends on that input's own size.
    Open(Vec<Dim>),
}

impl Queried {
    fn facts(&self) -> ArgumentFacts {
        match self {
            &Queried::Scalar(bits) => ArgumentFacts::Scalar(bits),
            Queried::Fixed(dims) | Queried::Open(dims) => {
                ArgumentFacts::Buffer(dims.iter().map(|&dim| DimFacts::exactly(dim)).collect())
            }
        }
    }
}

impl Program {
    /// Gives each open argument the least shape with which a call succeeds. It is dense, except
    /// where something else has been promised. There is an argument for each of the parameters.
    pub fn query(&self, arguments: &mut [Queried], machine: &Machine) -> Result<()> {
        let parameters = self.parameters();
        for _ in 0..MAX_ROUNDS {
            let before = arguments.to_vec();
            let facts = Facts(arguments.iter().map(Queried::facts).collect());
            let (terms, shapes) = shapes::needed(self, &facts, machine)?;
            for ((argument, shape), parameter) in arguments.iter_mut().zip(shapes).zip(&parameters)
            {
                let Queried::Open(dims) = argument else { continue };
                for (dim, fields) in dims.iter_mut().zip(shape) {
                    let [Some(min), Some(extent), Some(stride)] =
                        fields.map(|it| terms.as_int(it).map(|it| it as i32))
                    else {
                        bail!(
                            Bounds,
                            "what is needed of {} comes from a math function, so only a call can tell",
                            parameter.name
                        );
                    };
                    *dim = Dim { min, extent, stride };
                }
            }
            if arguments == before {
                return Ok(());
            }
        }
        bail!(Requirement, "no shapes were found that keep all that is promised of the buffers")
    }
}
