//! Samplers (§5.7).

use runtime::{Addressing, Filter};

use crate::abi::unknown_query;
use crate::context::pairs;
use crate::prelude::*;

pub struct Sampler {
    pub inner: runtime::Sampler,
    pub context: Ref<Context>,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
    properties: Vec<cl_sampler_properties>,
}

impl Kind for Sampler {
    const INVALID: ErrorKind = ErrorKind::InvalidSampler;
}

pub fn create(
    context: Ref<Context>,
    normalized: cl_bool,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
) -> Result<Address> {
    new(context, normalized, addressing, filter, Vec::new())
}

pub fn create_with_properties(
    context: Ref<Context>,
    properties: In<cl_sampler_properties>,
) -> Result<Address> {
    let properties = properties.properties();
    let mut normalized = CL_TRUE;
    let mut addressing = CL_ADDRESS_CLAMP;
    let mut filter = CL_FILTER_NEAREST;
    for (name, value) in pairs(&properties, ErrorKind::InvalidValue)? {
        let setting = match u32::try_from(name) {
            Ok(CL_SAMPLER_NORMALIZED_COORDS) => &mut normalized,
            Ok(CL_SAMPLER_ADDRESSING_MODE) => &mut addressing,
            Ok(CL_SAMPLER_FILTER_MODE) => &mut filter,
            _ => bail!(InvalidValue, "{name:#x} is not a property of samplers"),
        };
        *setting = u32::try_from(value).unwrap_or(u32::MAX);
    }
    new(context, normalized, addressing, filter, properties)
}

fn new(
    context: Ref<Context>,
    normalized: cl_bool,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
    properties: Vec<cl_sampler_properties>,
) -> Result<Address> {
    context.inner.require_images()?;
    ensure!(normalized <= CL_TRUE, InvalidValue, "{normalized} is not a boolean");
    let inner = runtime::Sampler {
        normalized: normalized == CL_TRUE,
        addressing: match addressing {
            CL_ADDRESS_NONE => Addressing::None,
            CL_ADDRESS_CLAMP_TO_EDGE => Addressing::ClampToEdge,
            CL_ADDRESS_CLAMP => Addressing::Clamp,
            CL_ADDRESS_REPEAT => Addressing::Repeat,
            CL_ADDRESS_MIRRORED_REPEAT => Addressing::MirroredRepeat,
            _ => bail!(InvalidValue, "{addressing:#x} is not an addressing mode"),
        },
        filter: match filter {
            CL_FILTER_NEAREST => Filter::Nearest,
            CL_FILTER_LINEAR => Filter::Linear,
            _ => bail!(InvalidValue, "{filter:#x} is not a filter"),
        },
    };
    Ok(Ref::new(Sampler { inner, context, addressing, filter, properties }).give())
}

pub fn info(sampler: Ref<Sampler>, name: cl_sampler_info, reply: Reply) -> Result<()> {
    match name {
        CL_SAMPLER_REFERENCE_COUNT => reply.value(sampler.references()),
        CL_SAMPLER_CONTEXT => reply.value(sampler.context.handle()),
        CL_SAMPLER_NORMALIZED_COORDS => reply.flag(sampler.inner.normalized),
        CL_SAMPLER_ADDRESSING_MODE => reply.value(sampler.addressing),
        CL_SAMPLER_FILTER_MODE => reply.value(sampler.filter),
        CL_SAMPLER_PROPERTIES => reply.list(&sampler.properties),
        _ => unknown_query(name),
    }
}
