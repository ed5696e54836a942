//! The option strings of `clBuildProgram`, `clCompileProgram` and `clLinkProgram`.

use std::path::PathBuf;

use crate::diagnostics::Warnings;

/// What a source is called unless `-s` names it.
pub const UNNAMED_SOURCE: &str = "<source>";

/// A version of OpenCL C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Version {
    V1_0 = 100,
    V1_1 = 110,
    /// What a program gets if it names none: the highest 1.x.
    #[default]
    V1_2 = 120,
    V2_0 = 200,
    V3_0 = 300,
    V3_1 = 310,
}

/// What a `-D` or `-U` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MacroOption {
    /// `name` includes the parameter list of a function-like macro.
    Define {
        name: String,
        body: String,
    },
    Undefine(String),
}

/// Why an option string was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionsError {
    #[error("unknown option '{0}'")]
    Unknown(String),
    #[error("the option '{0}' needs a value")]
    MissingValue(String),
    #[error("a double quote in the options is not closed")]
    OpenQuote,
    #[error("'-cl-std={0}' is not one of CL1.0, CL1.1, CL1.2, CL2.0, CL3.0 and CL3.1")]
    Standard(String),
    #[error("C++ for OpenCL is taken as SPIR-V only: compile it with `clang --target=spirv64`")]
    CppSource,
    #[error("'-enable-link-options' needs '-create-library'")]
    NotALibrary,
}

/// Compile options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// `-D` and `-U`, in order.
    pub definitions: Vec<MacroOption>,
    pub include_directories: Vec<PathBuf>,
    /// `-s`: the name of the program's source, for the log and for includes that lie beside it.
    pub source_name: Option<String>,
    pub standard: Option<Version>,
    pub warnings: Warnings,
    pub single_precision_constant: bool,
    pub denorms_are_zero: bool,

    pub opt_disable: bool,
    /// `-g`
    pub debug_info: bool,
    pub no_subgroup_ifp: bool,

    pub fast_relaxed_math: bool,
    pub uniform_work_group_size: bool,
}

impl Options {
    pub fn parse(text: &str) -> Result<Options, OptionsError> {
        Options::from_words(split(text)?)
    }

    /// The version of the language in force, as `__OPENCL_C_VERSION__` gives it.
    pub fn version(&self) -> u32 {
        self.standard.unwrap_or_default() as u32
    }

    fn from_words(words: Vec<String>) -> Result<Options, OptionsError> {
        let mut options = Options::default();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let mut value = |joined: &str| match joined {
                "" => words.next().ok_or_else(|| OptionsError::MissingValue(word.clone())),
                _ => Ok(joined.to_owned()),
            };
            match word.split_at_checked(2).unwrap_or_default() {
                ("-D", joined) => {
                    let text = value(joined)?;
                    let (name, body) = text.split_once('=').unwrap_or((&text, "1"));
                    let definition = MacroOption::Define { name: name.into(), body: body.into() };
                    options.definitions.push(definition);
                }
                ("-U", joined) => options.definitions.push(MacroOption::Undefine(value(joined)?)),
                ("-I", joined) => options.include_directories.push(value(joined)?.into()),
                ("-s", "") => options.source_name = Some(value("")?),
                _ => options.set_flag(&word)?,
            }
        }

        Ok(options)
    }

    fn set_flag(&mut self, flag: &str) -> Result<(), OptionsError> {
        match flag {
            "-w" => self.warnings = Warnings::Hide,
            "-Werror" if self.warnings == Warnings::Show => self.warnings = Warnings::Fail,
            "-cl-single-precision-constant" => self.single_precision_constant = true,
            "-cl-denorms-are-zero" => self.denorms_are_zero = true,

            "-cl-opt-disable" | "-O0" => self.opt_disable = true,

            "-g" => self.debug_info = true,
            "-cl-no-subgroup-ifp" => self.no_subgroup_ifp = true,
            "-cl-fast-relaxed-math" => self.fast_relaxed_math = true,
            "-cl-uniform-work-group-size" => self.uniform_work_group_size = true,
            // These options ask for what we do anyway.
            "-cl-fp32-correctly-rounded-divide-sqrt" | "-cl-kernel-arg-info" => {}
            "-O1" | "-O2" | "-O3" => {}
            // These allow liberties that we do not take.
            "-cl-mad-enable" | "-cl-unsafe-math-optimizations" | "-cl-finite-math-only" => {}
            "-cl-no-signed-zeros" | "-cl-no-signed-zeroes" => {}
            "-cl-strict-aliasing" => {}
            _ if flag.starts_with("-W") => {}
            _ if let Some(name) = flag.strip_prefix("-cl-std=") => {
                self.standard = Some(match &*name.to_ascii_uppercase() {
                    "CL1.0" | "CL" => Version::V1_0,
                    "CL1.1" => Version::V1_1,
                    "CL1.2" => Version::V1_2,
                    "CL2.0" => Version::V2_0,
                    "CL3.0" => Version::V3_0,
                    "CL3.1" => Version::V3_1,
                    upper if upper.starts_with("CLC++") => return Err(OptionsError::CppSource),
                    _ => return Err(OptionsError::Standard(name.into())),
                });
            }
            _ => return Err(OptionsError::Unknown(flag.into())),
        }
        Ok(())
    }
}

/// Link options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinkOptions {
    pub create_library: bool,
}

impl LinkOptions {
    pub fn parse(text: &str) -> Result<LinkOptions, OptionsError> {
        let mut words = split(text)?;
        let mut take = |flag: &str| words.extract_if(.., |word| word == flag).count() > 0;
        let create_library = take("-create-library");
        let enable_link_options = take("-enable-link-options");
        if enable_link_options && !create_library {
            return Err(OptionsError::NotALibrary);
        }
        // Clients often pass their compile options again, so all of those are accepted.
        Options::from_words(words)?;
        Ok(LinkOptions { create_library })
    }
}

/// Writes any text as one word of an option string.
pub fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""))
}

/// The same options, less any that only another compiler knows.
pub fn without_unknown(text: &str) -> String {
    let Ok(mut words) = split(text) else { return text.to_owned() };
    while let Err(OptionsError::Unknown(unknown)) = Options::from_words(words.clone()) {
        words.retain(|word| *word != unknown);
    }
    words.iter().map(|word| quote(word) + " ").collect()
}

/// Splits at white space outside double quotes. These are not a shell's rules: `'` and `#` mean
/// what they do in C, and a backslash is special only before a quote, a space or another backslash.
fn split(text: &str) -> Result<Vec<String>, OptionsError> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quoted = false;
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            '"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            '\\' if let Some(escaped) = chars.next_if(|next| matches!(next, '"' | ' ' | '\\')) => {
                word.get_or_insert_default().push(escaped);
            }
            _ if char.is_whitespace() && !quoted => words.extend(word.take()),
            _ => word.get_or_insert_default().push(char),
        }
    }
    words.extend(word);
    if quoted { Err(OptionsError::OpenQuote) } else { Ok(words) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_escapes_keep() {
        let words = split(" -I \"a b\"\t-DS=\\\"x\\\" -DC='a'\n-D M(x)=#x -DN=\\n a\\ b \"\"");
        let expected = ["-I", "a b", "-DS=\"x\"", "-DC='a'", "-D", "M(x)=#x", "-DN=\\n", "a b", ""];
        assert_eq!(words.unwrap(), expected);
        let awkward = r#"it's a "dir"\ "#;
        assert_eq!(split(&quote(awkward)).unwrap(), [awkward]);
    }

    #[test]
    fn flags_are_read() {
        let options = Options::parse("-cl-fast-relaxed-math -cl-std=CL3.0 -w -Werror").unwrap();
        assert!(options.fast_relaxed_math && !options.denorms_are_zero);
        assert_eq!((options.version(), options.warnings), (300, Warnings::Hide));
        assert_eq!(Options::parse("").unwrap().version(), 120);
    }

    #[test]
    fn bad_options_are_named() {
        let message = |text| Options::parse(text).unwrap_err().to_string();
        assert_eq!(message("-create-library"), "unknown option '-create-library'");
        assert_eq!(message("é"), "unknown option 'é'");
        assert_eq!(message("-I"), "the option '-I' needs a value");
        assert_eq!(Options::parse("-I \"x"), Err(OptionsError::OpenQuote));
        assert_eq!(Options::parse("-cl-std=CL2.1"), Err(OptionsError::Standard("CL2.1".into())));
        assert_eq!(LinkOptions::parse("-enable-link-options"), Err(OptionsError::NotALibrary));
        assert!(LinkOptions::parse("-create-library -cl-no-signed-zeroes").unwrap().create_library);
    }
}
