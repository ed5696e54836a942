//! Chooses an overload by the types of the arguments.
//!
//! As in Clang, an overload wins if it fits some argument better than its rival does, and none
//! worse. Where that leaves a call ambiguous, as it does `max(1, 2u)` and `sqrt(2)`, the cheapest
//! conversions win, and their costs pick what C's usual arithmetic conversions would. But where
//! that would be a guess, as for `abs(0.5f)` or a load through `void *`, nothing fits.

use std::cmp::Ordering;
use std::fmt;

use manylane_ir::AddressSpace;

use crate::index::{self, Family, WordChoice};
use crate::{Config, Element, Number, Pointer, Type, template};

/// One overload of a built-in function.
#[derive(Clone, Debug)]
pub struct Builtin {
    pub name: &'static str,
    pub result: Type,
    pub params: Vec<Type>,
    pub(crate) family: &'static Family,
    pub(crate) choice: WordChoice,
    pub(crate) config: Config,
}

/// Why a call names no built-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    #[error("there is no built-in function of this name")]
    UnknownName,
    #[error("no overload takes this many arguments")]
    ArgumentCount,
    #[error("no overload takes arguments of these types")]
    ArgumentTypes,
}

/// Whether some built-in function has this name.
pub fn is_builtin(name: &str) -> bool {
    index::find(name).is_some()
}

/// The name of every built-in function, in order.
pub fn names() -> impl Iterator<Item = &'static str> {
    index::names()
}

/// Every overload of `name`, for listing.
pub fn overloads(name: &str, config: &Config) -> Vec<Builtin> {
    let Some((name, families)) = index::find(name) else { return Vec::new() };
    let mut all = Vec::new();
    for (family, choice) in families.filter(|(family, _)| serves(family, config)) {
        let binds = family.params.iter().fold(0, |mask, param| mask | param.binds);
        all.extend(choices(family, choice, binds).map(|c| Builtin::new(name, family, c, config)));
    }
    all
}

/// The overload of `name` that fits `arguments` best.
pub fn resolve(name: &str, arguments: &[Type], config: &Config) -> Result<Builtin, ResolveError> {
    let (name, families) = index::find(name).ok_or(ResolveError::UnknownName)?;
    let mut search = Search {
        name,
        arguments,
        config,
        best: None,
        bound: u32::MAX,
        is_guess: false,
        text: String::new(),
    };
    let mut error = ResolveError::ArgumentCount;
    for (family, choice) in families {
        if family.params.len() == arguments.len() && serves(family, config) {
            error = ResolveError::ArgumentTypes;
            search.descend(family, choice, 0, Progress { cost: 0, is_no_worse: true });
        }
    }
    search.best.filter(|_| !search.is_guess).ok_or(error)
}

fn serves(family: &Family, config: &Config) -> bool {
    family.flavour == "generic" || family.flavour == config.flavour.name()
}

/// `first`, with the variables in `mask` taking every combination of words.
fn choices(
    family: &'static Family,
    first: WordChoice,
    mask: u8,
) -> impl Iterator<Item = WordChoice> {
    std::iter::successors(Some(first), move |&(mut choice)| {
        for (at, variable) in family.variables.iter().enumerate() {
            if mask >> at & 1 == 1 {
                choice[at] += 1;
                if usize::from(choice[at]) < variable.words.len() {
                    return Some(choice);
                }
                choice[at] = 0;
            }
        }
        None
    })
}

fn type_of(
    pattern: &str,
    family: &Family,
    choice: WordChoice,
    bits: u32,
    text: &mut String,
) -> Type {
    text.clear();
    template::expand(pattern, &|name| family.word(choice, name), text);
    Type::parse(text, bits).unwrap_or_else(|| panic!("the library names no type by `{text}`"))
}

impl Builtin {
    fn new(
        name: &'static str,
        family: &'static Family,
        choice: WordChoice,
        config: &Config,
    ) -> Self {
        let mut text = String::new();
        let mut ty = |pattern| type_of(pattern, family, choice, config.address_bits, &mut text);
        let params = family.params.iter().map(|param| ty(param.ty)).collect();
        Builtin { name, result: ty(family.result), params, family, choice, config: *config }
    }
}

/// Writes the prototype.
impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let params: Vec<_> = self.params.iter().map(Type::to_string).collect();
        write!(f, "{} {}({})", self.result, self.name, params.join(", "))
    }
}

/// A branch-and-bound search that settles variables one parameter at a time.
struct Search<'a> {
    name: &'static str,
    arguments: &'a [Type],
    config: &'a Config,
    best: Option<Builtin>,
    /// The cost of `best`.
    bound: u32,
    /// Whether another overload costs as much, and the two differ on a lossy conversion.
    is_guess: bool,
    text: String,
}

/// How the parameters that have been settled so far fit their arguments.
#[derive(Clone, Copy)]
struct Progress {
    cost: u32,
    /// Whether none ranks worse than in the best overload, which may then lose at any cost.
    is_no_worse: bool,
}

impl Search<'_> {
    fn descend(
        &mut self,
        family: &'static Family,
        choice: WordChoice,
        position: usize,
        so_far: Progress,
    ) {
        let Some(param) = family.params.get(position) else {
            return self.weigh(Builtin::new(self.name, family, choice, self.config), so_far.cost);
        };
        for choice in choices(family, choice, param.binds) {
            if self.bound == 0 {
                return;
            }
            let ty = type_of(param.ty, family, choice, self.config.address_bits, &mut self.text);
            let argument = self.arguments[position];
            let Some(cost) = conversion_cost(argument, ty) else { continue };
            let keeps_up =
                |best: &Builtin| rank(argument, ty) <= rank(argument, best.params[position]);
            let next = Progress {
                cost: so_far.cost + cost,
                is_no_worse: so_far.is_no_worse && self.best.as_ref().is_none_or(keeps_up),
            };
            if next.cost <= self.bound || next.is_no_worse {
                self.descend(family, choice, position + 1, next);
            }
        }
    }

    fn weigh(&mut self, found: Builtin, cost: u32) {
        match &self.best {
            Some(best) if self.outranks(&found, best) => self.take(found, cost),
            Some(best) if cost > self.bound || self.outranks(best, &found) => {}
            Some(best) if cost == self.bound => {
                let mut rivals = self.arguments.iter().zip(best.params.iter().zip(&found.params));
                self.is_guess |= rivals.any(|(&from, (&a, &b))| a != b && is_lossy(from, a));
            }
            _ => self.take(found, cost),
        }
    }

    fn take(&mut self, found: Builtin, cost: u32) {
        self.best = Some(found);
        self.bound = cost;
        self.is_guess = false;
    }

    fn outranks(&self, winner: &Builtin, loser: &Builtin) -> bool {
        let params = self.arguments.iter().zip(winner.params.iter().zip(&loser.params));
        let mut orders = params.map(|(&from, (&a, &b))| rank(from, a).cmp(&rank(from, b)));
        orders.clone().all(Ordering::is_le) && orders.any(Ordering::is_lt)
    }
}

/// How well an argument fits a parameter in Clang's eyes, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Exact,
    /// A pointee gains `const`, `volatile` or the generic address space.
    Qualification,
    Promotion,
    Conversion,
    ToVoidPointer,
    PointerToBool,
    Splat,
    FromVoidPointer,
    /// The pointee changes its type or loses a qualifier, which draws a warning.
    IncompatiblePointer,
}

impl Rank {
    /// The rank of a scalar's conversion to a scalar or vector.
    pub fn of_scalar(from: Element, to: Number) -> Rank {
        match to.element {
            _ if to.lanes > 1 => Rank::Splat,
            same if same == from => Rank::Exact,
            Element::Double if from == Element::Float => Rank::Promotion,
            wider if wider == from.promoted() => Rank::Promotion,
            _ => Rank::Conversion,
        }
    }
}

/// The rank of a conversion that is possible. Qualifiers play no part in the library.
fn rank(from: Type, to: Type) -> Rank {
    match (from, to) {
        _ if from == to => Rank::Exact,
        (Type::Number(from), Type::Number(to)) => Rank::of_scalar(from.element, to),
        (Type::Pointer(from), Type::Pointer(to)) => match (from.pointee, to.pointee) {
            (a, b) if a == b && from.space == to.space => Rank::Exact,
            (a, b) if a == b => Rank::Qualification,
            (_, None) => Rank::ToVoidPointer,
            (None, _) => Rank::FromVoidPointer,
            _ => Rank::IncompatiblePointer,
        },
        _ => Rank::Conversion,
    }
}

/// Whether a float becomes an integer, or a pointer to anything one to numbers.
fn is_lossy(from: Type, to: Type) -> bool {
    match (from, to) {
        (Type::Number(from), Type::Number(to)) => from.element.is_float() && !to.element.is_float(),
        (Type::Pointer(from), Type::Pointer(to)) => from.pointee.is_none() && to.pointee.is_some(),
        _ => false,
    }
}

const SPLAT_COST: u32 = 10_000;
const POINTER_COST: u32 = 100_000;

fn conversion_cost(from: Type, to: Type) -> Option<u32> {
    match (from, to) {
        _ if from == to => Some(0),
        (Type::Number(Number { element, lanes: 1 }), Type::Number(to)) => {
            Some(scalar_cost(element, to.element) + if to.lanes > 1 { SPLAT_COST } else { 0 })
        }
        (Type::Number(Number { element, lanes: 1 }), Type::Sampler | Type::Event) => {
            (!element.is_float()).then_some(SPLAT_COST)
        }
        (Type::Pointer(from), Type::Pointer(to)) => pointer_cost(from, to),
        _ => None,
    }
}

fn scalar_cost(from: Element, to: Element) -> u32 {
    let widens = to.bits() > from.bits();
    match (from.is_float(), to.is_float()) {
        _ if from == to => 0,
        (false, false) if widens && to == Element::Int => 1,
        (false, false) if widens && (to.is_signed() || !from.is_signed()) => 2,
        (false, false) if to.bits() >= from.bits() && !to.is_signed() => 3,
        (false, false) => 40 + (from.bits() - to.bits()) / 8,
        (false, true) if to == Element::Float => 60,
        (false, true) => 61,
        (true, true) if widens => to.bits() / from.bits() * 2,
        (true, true) => 40 + from.bits() / to.bits(),
        (true, false) => 1_000,
    }
}

fn pointer_cost(from: Pointer, to: Pointer) -> Option<u32> {
    let space = match to.space {
        space if space == from.space => 0,
        AddressSpace::Generic if from.space != AddressSpace::Constant => 1,
        _ => return None,
    };
    let differ_in_sign = |a: Number, b: Number| {
        let integers = !a.element.is_float() && !b.element.is_float();
        integers && a.lanes == b.lanes && a.element.bits() == b.element.bits()
    };
    match (from.pointee, to.pointee) {
        (from, to) if from == to || to.is_none() => Some(space),
        (None, Some(_)) => Some(space + POINTER_COST),
        (Some(from), Some(to)) if differ_in_sign(from, to) => Some(space + POINTER_COST),
        _ => None,
    }
}
