//! Reads as much of a mangled name (Itanium C++ ABI) as it takes to find a built-in function.

/// The types of the arguments come with the call, but for their signs.
#[derive(Debug, PartialEq)]
pub struct Demangled {
    pub name: String,
    /// For each parameter, whether the integers in it, or that it points to, are signed.
    pub signed: Vec<bool>,
}

/// The built-in function that a symbol names, if any.
pub fn built_in(symbol: &str) -> Option<Demangled> {
    let mut rest = symbol.strip_prefix("_Z")?;
    let name = identifier(&mut rest).filter(|name| manylane_builtins::is_builtin(name))?;
    let (mut signed, mut last_compound, mut compound) = (Vec::new(), true, false);
    while let Some(letter) = rest.chars().next() {
        let sign = match letter {
            '0'..='9' => identifier(&mut rest).map(|_| true)?,
            // In the prototypes of built-ins, a repeated type is always the latest compound one.
            'S' => {
                rest = rest.split_once('_')?.1;
                last_compound
            }
            'P' | 'K' | 'V' | 'U' | 'D' if !rest.starts_with("Dh") => {
                rest = if letter == 'D' { rest.split_once('_')?.1 } else { &rest[1..] };
                if letter == 'U' {
                    identifier(&mut rest)?;
                }
                compound = true;
                continue;
            }
            _ => {
                rest = rest.get(if letter == 'D' { 2 } else { 1 }..)?;
                !"htjmy".contains(letter)
            }
        };
        if std::mem::take(&mut compound) {
            last_compound = sign;
        }
        signed.push(sign);
    }
    Some(Demangled { name: name.into(), signed })
}

/// Reads a length and that many bytes.
fn identifier<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (digits, after) = rest.split_at(rest.find(|char: char| !char.is_ascii_digit())?);
    let name;
    (name, *rest) = after.split_at_checked(digits.parse().ok()?)?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_follow_substitutions() {
        let signs = |symbol| built_in(symbol).map(|found| found.signed);
        assert_eq!(signs("_Z6selectDv4_jS_Dv4_i"), Some(vec![false, false, true]));
        assert_eq!(signs("_Z6vload4mPU3AS1KDh"), Some(vec![false, true]));
        assert_eq!(signs("_Z16atomic_fetch_minPU3AS4VU7_Atomicjj"), Some(vec![false, false]));
        assert_eq!(signs("_Z15get_image_width14ocl_image2d_ro"), Some(vec![true]));
        assert_eq!(signs("_Z4minei"), None);
        assert_eq!(signs("_Z99min"), None);
    }
}
