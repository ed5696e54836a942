//! The OpenCL C built-in library: declarations and text, with no compiler of its own.
//!
//! # Using it
//!
//! A front end calls [`resolve`] with a name that the program has not declared and the types of
//! the arguments. It converts each argument to [`Builtin::params`] by the usual implicit
//! conversions, and then acts on [`Builtin::body`]:
//!
//! - [`Body::Op`]: emit that one instruction. A `bool` is an IR boolean.
//! - [`Body::Source`]: once for each [`Builtin::symbol`], compile this definition and call it. It
//!   needs no preprocessing. It is OpenCL C 3.0 with every feature on, in which a pointer always
//!   names its space, and it must see none of the program's names and pragmas: in particular
//!   `a * b + c` is never contracted. It may call further built-ins.
//!
//! [`Type::named`] and [`constant`] give the built-in type names and macros. What depends on the
//! program's own types is left to the front end: `as_TYPE`, `vec_step` and `printf`, and the
//! pointee of the result of `to_global`, `to_local` and `to_private`, which is `void` here.
//!
//! # Writing it
//!
//! The library is every `.cl` file under `library/`, indexed when this crate is built.
//! `library/generic` serves all targets, and a directory named after a [`Flavour`] overrides it,
//! overload by overload. Names that start with `__ml_` are the library's own.
//!
//! ```text
//! @ T: *real; N: *all
//! $V fabs($V x) = fabs;
//! $V step($V edge, $V x) { return x < edge ? ($V)0 : ($V)1; }
//! @ T: *real; N: *vector
//! $V tgamma($V x) = lanes;
//! ```
//!
//! An `@` line gives the variables, and the words that each ranges over, for the definitions up to
//! the next one. A definition starts in column 0, and all its other lines but `}` and `#` lines are
//! indented. It stands for one function for each choice of the variables in its signature.
//!
//! | Set | Words |
//! |---|---|
//! | `*signed`, `*unsigned`, `*integer` | the integer types |
//! | `*real`, `*number` | `half float double`, and those with the integers |
//! | `*vector`, `*all` | `2 3 4 8 16`, and those with `1` |
//! | `*writable`, `*readable` | `global local private generic`, and those with `constant` |
//! | `*image` | `image2d=2` and its kin, with the width of their coordinates |
//!
//! | Text | Becomes |
//! |---|---|
//! | `$X`, `${X}` | the word; nothing if that is `-`, or if it is `1` and `X` is `N` or `M` |
//! | `${X.value}`, `${X.count}` | what follows `=` in the word `add=+`; a width, `1` included |
//! | `$V`, `$I`, `$U` | `$T$N`, and the signed and unsigned integer types of its shape |
//! | `$R` | the type of a comparison of two `$V` |
//! | `${T.signed}`, `${T.unsigned}`, `${T.wide}` | related scalar types |
//! | `${T.bits}`, `${T.bytes}`, `${T.min}`, `${T.max}` | numbers |
//! | `${T.mantissa}`, `${T.bias}` | a float's stored fraction bits, and its exponent's bias |
//! | `${T.kind}` | `s`, `u` or `f`, as in the IR's `smin`, `umin` and `fmin` |
//! | `${T.float}` | `f` or nothing, as in the IR's `fadd` and `add` |
//! | `FLT_MAX`, … | the value of that [`constant`] |
//!
//! In a body, `#if T: float half`, `#elif`, `#else` and `#endif` choose lines, and nest. They also
//! test `T.kind` and the like, `FMA` and `RELAXED` (`yes` or `no`), and `TARGET`.
//! `#if D.bits < T.bits` and `#if M < N` compare numbers.
//!
//! `= lanes;` calls the scalar overload on each lane, with a private temporary for each pointer.
//! `= convert;` converts each lane as a C cast would. Any other `= …;` is one IR operation,
//! spelled as in [the IR's text](manylane_ir::text).

mod constants;
mod index;
mod instantiate;
mod overload;
mod template;
mod types;

pub use constants::constant;
pub use instantiate::Body;
pub use overload::{Builtin, Rank, ResolveError, is_builtin, names, overloads, resolve};
pub use types::{Element, Number, Pointer, Type};

/// A family of targets that share overrides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Flavour {
    #[default]
    Cpu,
    Nvptx,
    Hexagon,
    Amdgpu,
    Spirv,
    Vulkan,
}

impl Flavour {
    /// The name of its directory, and the value of `TARGET`.
    pub fn name(self) -> &'static str {
        match self {
            Flavour::Cpu => "cpu",
            Flavour::Nvptx => "nvptx",
            Flavour::Hexagon => "hexagon",
            Flavour::Amdgpu => "amdgpu",
            Flavour::Spirv => "spirv",
            Flavour::Vulkan => "vulkan",
        }
    }
}

/// All that the text of a built-in may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub address_bits: u32,
    pub flavour: Flavour,
    /// Whether a fused multiply-add is as fast as a multiplication.
    pub has_fma: bool,
    /// Whether the program asked for `-cl-fast-relaxed-math`.
    pub relaxed_math: bool,
}

impl Default for Config {
    fn default() -> Config {
        Config { address_bits: 64, flavour: Flavour::Cpu, has_fma: true, relaxed_math: false }
    }
}
