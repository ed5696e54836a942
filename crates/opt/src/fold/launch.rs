//! Answers queries from what is known of the launch.

use manylane_ir::{ArgumentFacts, ImageField, Op, Query, Type, Value};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_query(&mut self, query: Query, dimension: u8, ty: Type) -> Option<Value> {
        let context = self.context;
        let local = context.local_size(dimension);
        let global = context.global_size(dimension);
        let groups =
            if global == Some(1) { global } else { global.zip(local).map(|(g, l)| g.div_ceil(l)) };
        let zero_offset = context.has_zero_offset(dimension);
        let known = match query {
            Query::LocalSize if context.facts.uniform_groups || local == Some(1) => {
                return Some(self.emit(Op::Query(Query::EnqueuedLocalSize, dimension), ty, &[]));
            }
            Query::EnqueuedLocalSize => local,
            Query::GlobalSize => global,
            Query::GroupCount => groups,
            Query::GlobalOffset => zero_offset.then_some(0),
            Query::LocalId => (local == Some(1)).then_some(0),
            Query::GroupId => (groups == Some(1)).then_some(0),
            Query::GlobalId => (global == Some(1) && zero_offset).then_some(0),
            Query::Dimensions => context.facts.dimensions.map(u64::from),
            _ => None,
        };
        Some(self.constant(ty, known?))
    }

    pub(crate) fn fold_image(
        &mut self,
        field: ImageField,
        ty: Type,
        image: Value,
    ) -> Option<Value> {
        let ArgumentFacts::Image { format, extent, .. } =
            self.context.argument(self.function, image)?
        else {
            return None;
        };
        let known = match field {
            ImageField::Data => return None,
            ImageField::ChannelOrder => format.channel_order.into(),
            ImageField::ChannelType => format.channel_type.into(),
            ImageField::Width => (*extent)?[0],
            ImageField::Height => (*extent)?[1],
            ImageField::Depth => (*extent)?[2],
            ImageField::RowPitch => (*extent)?[3],
            ImageField::SlicePitch => (*extent)?[4],
        };
        Some(self.constant(ty, known))
    }
}
