//! The C header of a pipeline.

use crate::{Parameter, Program, Result, Type, ensure};

/// The header is read as C and as C++.
const KEYWORDS: &str = "\
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await \
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for \
    friend goto if inline int linux long main mutable namespace new noexcept not not_eq nullptr \
    operator or or_eq private protected public register reinterpret_cast requires restrict return \
    short signed sizeof static static_assert static_cast struct switch template this thread_local \
    throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual \
    void volatile while xor xor_eq";
/// What the code may import.
const IMPORTS: &str = "\
    atoi dlopen dlsym fclose fgets fileno flock fopen free getenv getpid malloc memcpy memmove \
    memset strcasestr strlen strstr strtol write";
const PREFIXES: [&str; 8] =
    ["__", "halide_type_", "manylane_", "pthread_", "qurt_", "remote_handle_", "sched_", "sem_"];

pub(super) fn ensure_identifier(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    ensure!(
        is_plain && name.starts_with(|it: char| !it.is_ascii_digit()),
        "{name:?} cannot be the name of a C function"
    );
    let is_taken = [KEYWORDS, IMPORTS].iter().any(|list| list.split(' ').any(|it| it == name))
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || matches!(name.as_bytes(), [b'_', b'A'..=b'Z', ..]);
    ensure!(
        !is_taken,
        "{name:?} is taken in C, C++ or their libraries: give the function another name"
    );
    Ok(())
}

pub(super) fn c_type(ty: Type) -> String {
    match ty {
        Type::Bool => "bool".into(),
        Type::F16 => "_Float16".into(),
        Type::BF16 => "uint16_t".into(),
        Type::F32 => "float".into(),
        Type::F64 => "double".into(),
        _ => format!("{ty}_t"),
    }
}

impl Program {
    /// Declares the functions of [`Program::standalone`], and `halide_buffer_t` unless Halide's own
    /// header has.
    pub fn header(&self, name: &str, constants: usize) -> Result<String> {
        ensure_identifier(name)?;
        let declare = |(position, parameter): (usize, Parameter)| {
            // The position keeps apart names that look alike, and the names from C's keywords.
            let letters =
                parameter.name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
            let name = format!("arg{position}_{}", letters.collect::<String>());
            let ty = parameter.ty;
            let role = if parameter.is_output { "output" } else { "input" };
            match parameter.dimensions {
                Some(count) => format!(
                    "\n    struct halide_buffer_t *{name} /* {role}: {ty}, {count} dimensions */"
                ),
                None => format!("\n    {} {name}", c_type(ty)),
            }
        };
        let parameters: Vec<String> =
            self.arguments(constants).into_iter().enumerate().map(declare).collect();
        Ok(format!(include_str!("header.h.in"), name = name, parameters = parameters.join(",")))
    }
}
