//! Decides whether the passes of a loop leave one another's memory alone.

use manylane_analysis::Affines;
use manylane_ir::{Block, EntitySet, Function, Value};

use super::alias::{Aliases, Location};
use crate::Context;

/// A loop with more accesses is not looked into, since each pair is.
const MOST_ACCESSES: usize = 256;

/// What one function's loops do to memory from pass to pass.
pub struct PassDependences<'a> {
    function: &'a Function,
    aliases: Aliases<'a>,
    affines: Affines<'a>,
}

struct Access {
    location: Location,
    is_write: bool,
    /// The bytes by which it moves with each pass, if that is constant.
    stride: Option<i64>,
}

impl<'a> PassDependences<'a> {
    pub fn new(function: &'a Function, context: &Context<'a>) -> Self {
        let aliases = Aliases::new(function, context);
        PassDependences { function, aliases, affines: Affines::modulo(32) }
    }

    /// Whether any so many passes in a row may run in step: none writes what another touches.
    /// `counters` are the parameters of the loop's header that take constant steps.
    pub fn are_absent(&mut self, blocks: &[Block], counters: &[(Value, i64)], passes: u32) -> bool {
        let function = self.function;
        let values =
            blocks.iter().flat_map(|&it| function[it].params.iter().chain(&function[it].insts));
        let mut varying = EntitySet::new();
        varying.extend(
            values
                .filter(|&&it| !function[it].args.is_empty() || !function[it].op.is_pure())
                .copied(),
        );
        let step = |&(term, factor): &(Value, i64)| match counters.iter().find(|it| it.0 == term) {
            Some(&(_, step)) => Some(step.wrapping_mul(factor)),
            None => (!varying.contains(term)).then_some(0),
        };
        let mut accesses = Vec::new();
        for &inst in blocks.iter().flat_map(|&block| &function[block].insts) {
            let effects = self.aliases.effects(function, inst);
            if effects.is_opaque || effects.reads.is_some() && effects.writes.is_some() {
                return false;
            }
            let Some(location) = effects.location() else { continue };
            let terms = self.affines.of(function, function[inst].args[0]).terms;
            let stride = terms.iter().try_fold(0_i64, |sum, it| Some(sum.wrapping_add(step(it)?)));
            accesses.push(Access { location, is_write: effects.writes.is_some(), stride });
        }
        let meet = |write: &Access, other: &Access| match write
            .stride
            .filter(|_| other.stride == write.stride)
        {
            Some(stride) => (1..i64::from(passes)).flat_map(|ahead| [ahead, -ahead]).any(|ahead| {
                write.location.moved(stride.wrapping_mul(ahead)).may_overlap(&other.location)
            }),
            None => write.location.may_share_object(&other.location),
        };
        accesses.len() <= MOST_ACCESSES
            && !accesses
                .iter()
                .any(|it| it.is_write && accesses.iter().any(|other| meet(it, other)))
    }
}
