//! Reads as much of a mangled name (Itanium C++ ABI) as it takes to find a built-in function.

use manylane_builtins::{Element, Number};

/// A call's operands give most of the types, but neither signs nor, reliably, pointees.
pub struct Demangled {
    pub name: String,
    /// For each parameter, the number that it is or points to, if any.
    pub numbers: Vec<Option<Number>>,
}

/// The built-in function that a symbol names, if any.
pub fn built_in(symbol: &str) -> Option<Demangled> {
    let mut rest = symbol.strip_prefix("_Z")?;
    let name = identifier(&mut rest).filter(|name| manylane_builtins::is_builtin(name))?;
    let mut numbers = Vec::new();
    let mut repeatable = None;
    // What has been read of the current parameter.
    let mut lanes = 1;
    let mut is_compound = false;
    while !rest.is_empty() {
        if skip(&mut rest, "Dv") {
            lanes = until_underscore(&mut rest)?.parse().ok()?;
            is_compound = true;
        } else if skip(&mut rest, "U") {
            identifier(&mut rest)?;
        } else if skip(&mut rest, "P") || skip(&mut rest, "K") || skip(&mut rest, "V") {
            is_compound = true;
        } else {
            let number = if skip(&mut rest, "S") {
                // A substitution refers back to an earlier type. In the prototypes of built-ins,
                // that is always the latest compound one.
                until_underscore(&mut rest).map(|_| repeatable)?
            } else if identifier(&mut rest).is_some() || skip(&mut rest, "v") {
                None
            } else {
                Some(Number { element: element(&mut rest)?, lanes })
            };
            repeatable = number.filter(|_| is_compound).or(repeatable);
            numbers.push(number);
            lanes = 1;
            is_compound = false;
        }
    }
    Some(Demangled { name: name.into(), numbers })
}

/// The built-in function that does what one of LLVM's intrinsics does.
#[derive(Clone, Copy)]
pub struct Intrinsic {
    pub name: &'static str,
    pub signed: bool,
    /// Any further arguments only say which results may be poison.
    pub arity: usize,
}

/// Reads a name such as `llvm.usub.sat.i32`, whose last part is the type.
pub fn intrinsic(symbol: &str) -> Option<Intrinsic> {
    let (operation, _) = symbol.strip_prefix("llvm.")?.rsplit_once('.')?;
    let (name, arity) = match operation {
        "uadd.sat" | "sadd.sat" => ("add_sat", 2),
        "usub.sat" | "ssub.sat" => ("sub_sat", 2),
        "umin" | "smin" => ("min", 2),
        "umax" | "smax" => ("max", 2),
        "abs" => ("abs", 1),
        "ctpop" => ("popcount", 1),
        "ctlz" => ("clz", 1),
        "cttz" => ("ctz", 1),
        "bitreverse" => ("bit_reverse", 1),
        "fabs" => ("fabs", 1),
        "minnum" => ("fmin", 2),
        "maxnum" => ("fmax", 2),
        "fma" => ("fma", 3),
        "fmuladd" => ("mad", 3),
        _ => return None,
    };
    Some(Intrinsic { name, signed: !operation.starts_with('u'), arity })
}

fn skip(rest: &mut &str, code: &str) -> bool {
    rest.strip_prefix(code).map(|after| *rest = after).is_some()
}

fn until_underscore<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let before;
    (before, *rest) = rest.split_once('_')?;
    Some(before)
}

/// Reads a length and that many bytes.
fn identifier<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (digits, after) = rest.split_at(rest.find(|char: char| !char.is_ascii_digit())?);
    let name;
    (name, *rest) = after.split_at_checked(digits.parse().ok()?)?;
    Some(name)
}

fn element(rest: &mut &str) -> Option<Element> {
    use Element::*;
    let codes = "b c a h s t i j l m Dh f d".split(' ');
    let elements =
        [Bool, Char, Char, Uchar, Short, Ushort, Int, Uint, Long, Ulong, Half, Float, Double];
    codes.zip(elements).find(|(code, _)| skip(rest, code)).map(|(_, element)| element)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(symbol: &str) -> Option<String> {
        let text = |number: &Option<Number>| number.map_or("-".into(), |known| known.to_string());
        Some(built_in(symbol)?.numbers.iter().map(text).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn parameters_follow_substitutions() {
        assert_eq!(numbers("_Z6selectDv4_jS_Dv4_i").unwrap(), "uint4 uint4 int4");
        assert_eq!(numbers("_Z6vload4mPU3AS1KDh").unwrap(), "ulong half");
        assert_eq!(numbers("_Z16atomic_fetch_minPU3AS4VU7_Atomicjj").unwrap(), "uint uint");
        assert_eq!(numbers("_Z15get_image_width14ocl_image2d_ro").unwrap(), "-");
        assert_eq!(
            [numbers("_Z4minei"), numbers("_Z99min"), numbers("_Z3min3")],
            [None, None, None]
        );
    }
}
