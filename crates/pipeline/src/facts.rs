//! What is known of a pipeline's arguments when it is compiled.

use crate::language::input::Constraints;
use crate::{Dim, Field, Input, Program};

/// Assumptions about each of [`Program::parameters`]. They never change a result. The default
/// assumes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts(pub Vec<ArgumentFacts>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum ArgumentFacts {
    #[default]
    Unknown,
    /// The bits of a scalar.
    Scalar(u64),
    Buffer(Vec<DimFacts>),
}

/// What is known of one dimension of a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DimFacts {
    /// By [`Field`].
    pub fields: [Option<i32>; 3],
    pub least_extent: i32,
    /// What an automatic schedule expects. Nothing is assumed of it.
    pub likely_extent: Option<i32>,
}

/// The most channels of a pixel.
pub(crate) const MAX_CHANNELS: i32 = 4;

/// The most that are known to code for any size, if they are interleaved.
pub(crate) const MAX_INTERLEAVED: i32 = 31;

impl DimFacts {
    pub fn exactly(dim: Dim) -> DimFacts {
        DimFacts { fields: Field::ALL.map(|field| Some(dim.get(field))), ..DimFacts::default() }
    }

    /// What `dim` shares with the dimensions of like buffers of other sizes: a short stride, a
    /// count of channels, and being at least `comfortable` long.
    pub fn like(dims: &[Dim], at: usize, comfortable: i32) -> DimFacts {
        let dim = dims[at];
        let is_interleaved = |[first, second, ..]: [Dim; 3]| {
            first.stride == 1 && first.extent <= MAX_INTERLEAVED && second.stride == first.extent
        };
        let is_interleaved = at < 2 && dims.first_chunk().copied().is_some_and(is_interleaved);
        let most = if is_interleaved { MAX_INTERLEAVED } else { MAX_CHANNELS };
        // Channels come first or last, beside two dimensions or more.
        let channels = dims.len() > 2 && at != 1 && dim.extent <= most;
        let stride = (1..=most).contains(&dim.stride).then_some(dim.stride);
        let least_extent = if dim.extent >= comfortable { comfortable } else { 0 };
        DimFacts {
            fields: [channels.then_some(dim.min), channels.then_some(dim.extent), stride],
            least_extent,
            likely_extent: None,
        }
    }

    pub fn admits(&self, dim: Dim) -> bool {
        let agrees = |field| self.fields[field as usize].is_none_or(|it| it == dim.get(field));
        dim.extent >= self.least_extent && Field::ALL.into_iter().all(agrees)
    }
}

impl Facts {
    pub(crate) fn dim(&self, argument: usize, dimension: usize) -> DimFacts {
        match self.0.get(argument) {
            Some(ArgumentFacts::Buffer(dims)) => dims[dimension],
            _ => DimFacts::default(),
        }
    }
}

impl Program {
    /// The least extent worth assuming in each dimension of each parameter.
    pub fn comfortable(&self) -> Vec<Vec<i32>> {
        let parameters = self.parameters();
        let inputs = parameters[..self.inputs().len()].iter();
        let outputs = self.outputs().iter().flat_map(|output| {
            vec![self.comfortable_extents(output); self.data(output).types().len()]
        });
        inputs.map(|input| vec![0; input.dimensions.unwrap_or(0)]).chain(outputs).collect()
    }

    /// The min and extent that the user expects of each dimension of each parameter.
    pub fn estimates(&self) -> Vec<Vec<Option<[i32; 2]>>> {
        let latest = |estimates: &[(usize, [i32; 2])], dimensions| -> Vec<_> {
            (0..dimensions).map(|at| Some(estimates.iter().rfind(|it| it.0 == at)?.1)).collect()
        };
        let inputs = self.inputs().iter().map(|input| match input {
            Input::Image(image) => latest(&image.estimates(), image.dimensions()),
            Input::Scalar(_) => Vec::new(),
        });
        let outputs = self.outputs().iter().flat_map(|output| {
            let data = self.data(output);
            vec![latest(&data.storage.estimates, data.args.len()); data.types().len()]
        });
        inputs.chain(outputs).collect()
    }

    /// The usual case for code compiled ahead of time: outputs that are not tiny, as many channels
    /// as were estimated, and a first stride of 1, wherever the user has promised nothing else.
    pub fn usual_facts(&self) -> Facts {
        let each = self.comfortable().into_iter().zip(self.constraints()).zip(self.estimates());
        let buffer = |((comfortable, promises), estimates): ((Vec<i32>, _), Vec<_>)| {
            ArgumentFacts::Buffer(usual_dims(&comfortable, &promises, &estimates))
        };
        Facts(each.map(buffer).collect())
    }
}

fn usual_dims(
    comfortable: &[i32],
    promises: &Constraints<i32>,
    estimates: &[Option<[i32; 2]>],
) -> Vec<DimFacts> {
    let is_open = |at, field| !promises.iter().any(|it| (it.0, it.1) == (at, field));
    let is_dense = is_open(0, Field::Stride)
        && !promises.iter().any(|it| (it.1, it.2) == (Field::Stride, Some(1)));
    // They come first or last, beside two dimensions or more.
    let channels = |at: usize| {
        let most = if at == 0 { MAX_INTERLEAVED } else { MAX_CHANNELS };
        estimates[at].filter(|&[_, extent]| extent <= most && estimates.len() > 2 && at != 1)
    };
    let dim = |at: usize| {
        let stride = match at {
            0 => Some(1),
            1 => channels(0).map(|[_, extent]| extent),
            _ => None,
        };
        let fields = [
            channels(at).map(|it| it[0]),
            channels(at).map(|it| it[1]),
            stride.filter(|_| is_dense),
        ];
        let fields = Field::ALL.map(|field| fields[field as usize].filter(|_| is_open(at, field)));
        let least_extent = estimates[at].map_or(comfortable[at], |it| it[1].min(comfortable[at]));
        let least_extent = if is_open(at, Field::Extent) { least_extent } else { 0 };
        DimFacts { fields, least_extent, likely_extent: None }
    };
    (0..comfortable.len()).map(dim).collect()
}
