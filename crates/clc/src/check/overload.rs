//! Ranks a program's overloads as Clang does: by the rules of C++, with two further ranks for
//! the pointer conversions that only C allows.

use manylane_builtins::Rank;

use super::Checker;
use super::convert::encloses;
use crate::tree::{ExprId, FunctionId};
use crate::types::{Number, Qualified, Qualifiers, Type};

/// What one argument goes through.
#[derive(Clone, Copy)]
struct ImplicitConversion {
    rank: Rank,
    /// The pointee's new qualifiers, where the nearer of two to the argument's wins a tie.
    qualifiers: Option<Qualifiers>,
}

impl ImplicitConversion {
    fn beats(self, other: ImplicitConversion) -> bool {
        match self.qualifiers.zip(other.qualifiers) {
            Some((own, rival)) if self.rank == other.rank => {
                includes(rival, own) && !includes(own, rival)
            }
            _ => self.rank < other.rank,
        }
    }
}

/// Whether a pointee with the qualifiers `from` may be given those of `to` in silence.
pub fn includes(to: Qualifiers, from: Qualifiers) -> bool {
    encloses(to.space(), from.space())
        && (to.is_read_only() || !from.is_const)
        && (to.is_volatile || !from.is_volatile)
}

/// A function that can take a call's arguments.
pub struct Candidate {
    pub function: FunctionId,
    conversions: Vec<ImplicitConversion>,
}

impl Candidate {
    /// Whether it fits each argument as well as `other` does, and some argument better.
    /// Incompatible pointers are compared first, and settle the matter if the two differ in them.
    pub fn beats(&self, other: &Candidate) -> bool {
        let pairs = || self.conversions.iter().zip(&other.conversions).map(|(&a, &b)| (a, b));
        let is_bad = |conversion: ImplicitConversion| conversion.rank == Rank::IncompatiblePointer;
        if pairs().any(|(a, b)| is_bad(a) != is_bad(b)) {
            return pairs().all(|(a, b)| !is_bad(a) || is_bad(b));
        }
        pairs().any(|(a, b)| a.beats(b)) && !pairs().any(|(a, b)| b.beats(a))
    }

    /// Whether it takes a scalar for a vector, or a pointer for one to another type.
    pub fn is_far_fetched(&self) -> bool {
        let mut ranks = self.conversions.iter().map(|conversion| conversion.rank);
        ranks.any(|rank| matches!(rank, Rank::Splat | Rank::IncompatiblePointer))
    }
}

/// The candidate that beats all the others.
pub fn best_of(all: &[Candidate]) -> Option<&Candidate> {
    let best = all.iter().reduce(|best, next| if next.beats(best) { next } else { best })?;
    all.iter().all(|other| other.function == best.function || best.beats(other)).then_some(best)
}

impl Checker {
    pub(super) fn candidate(
        &self,
        function: FunctionId,
        arguments: &[ExprId],
    ) -> Option<Candidate> {
        let params = &self.program.functions[function].params;
        (params.len() == arguments.len()).then_some(())?;
        let conversions = arguments.iter().zip(params).map(|(&id, &to)| self.conversion(id, to));
        Some(Candidate { function, conversions: conversions.collect::<Option<_>>()? })
    }

    fn conversion(&self, argument: ExprId, to: Type) -> Option<ImplicitConversion> {
        let types = &self.program.types;
        let from = self.ty(argument);
        let rank = match (from, to) {
            _ if from == to => Rank::Exact,
            (Type::Number(Number { element, lanes: 1 }), Type::Number(to)) => {
                Rank::of_scalar(element, to)
            }
            (_, Type::Pointer(_) | Type::Event) if self.is_null(argument) => {
                let to_void = types.pointee(to).is_some_and(|pointee| pointee.ty == Type::Void);
                if to_void && from.is_pointer() { Rank::ToVoidPointer } else { Rank::Conversion }
            }
            (_, Type::Sampler) if self.program.integer(argument).is_some() => Rank::Conversion,
            (Type::Pointer(_), Type::BOOL) => Rank::PointerToBool,
            _ => return self.pointer_conversion(types.pointee(from)?, types.pointee(to)?),
        };
        Some(ImplicitConversion { rank, qualifiers: None })
    }

    fn pointer_conversion(&self, from: Qualified, to: Qualified) -> Option<ImplicitConversion> {
        encloses(to.qualifiers.space(), from.qualifiers.space()).then_some(())?;
        let rank = match (from.ty, to.ty) {
            _ if !includes(to.qualifiers, from.qualifiers) => Rank::IncompatiblePointer,
            (from, to) if from == to => Rank::Qualification,
            (_, Type::Void) => Rank::ToVoidPointer,
            (Type::Void, _) => Rank::FromVoidPointer,
            (from, to) if self.pointees_agree(from, to) => Rank::Conversion,
            _ => Rank::IncompatiblePointer,
        };
        let keeps_ties = matches!(rank, Rank::FromVoidPointer | Rank::IncompatiblePointer);
        Some(ImplicitConversion { rank, qualifiers: (!keeps_ties).then_some(to.qualifiers) })
    }
}
