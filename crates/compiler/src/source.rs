//! The front half: source to a module.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use manylane_clc::preprocess::MAX_TEXT_BYTES;
use manylane_clc::{Includes, Options, Output};
use manylane_ir::Module;
use manylane_target::Target;

use crate::thread::require_room;
use crate::trace::timed;
use crate::{Error, Result, dialect, on_compiler_thread};

/// Generous estimates of the memory that a step takes for each byte of its input.
const PREPROCESSOR_BYTES_A_BYTE: usize = 32;
const FRONT_END_BYTES_A_BYTE: usize = 192;

/// What the front end made of a source.
#[derive(Clone, Debug)]
pub struct Built {
    pub module: Module,
    /// Warnings; usually empty.
    pub log: String,
    /// The source with its headers and macros expanded. Built with the same options, it gives the
    /// same module, wherever the headers have gone.
    pub text: String,
}

/// Compiles OpenCL C. `headers`, by name, are searched before the file system.
pub fn build(
    source: &[u8],
    options: &str,
    headers: &[(&str, &[u8])],
    target: &Target,
    output: Output,
) -> Result<Built> {
    let options = Options::parse(options).map_err(|error| Error::Options(error.to_string()))?;
    on_compiler_thread(|| {
        let dialect = dialect(target);
        require_room(source.len() * PREPROCESSOR_BYTES_A_BYTE)?;
        let preprocessed = timed("source", "preprocess", || {
            manylane_clc::preprocess(source, &options, &dialect, &Headers(headers))
        });
        let text = preprocessed.to_string();
        require_room(text.len() * FRONT_END_BYTES_A_BYTE)?;
        let compiled = timed("source", "compile", || {
            manylane_clc::compile(preprocessed, &options, &dialect, output)
        });
        let compiled = compiled.map_err(|failure| Error::Program(failure.log))?;
        Ok(Built { module: compiled.module, log: compiled.log, text })
    })
}

/// Translates SPIR-V, with the bytes that have been given to its specialization constants.
pub fn build_spirv(
    il: &[u8],
    specializations: &[(u32, Vec<u8>)],
    options: &str,
    target: &Target,
    output: Output,
) -> Result<Module> {
    let options = Options::parse(options).map_err(|error| Error::Options(error.to_string()))?;
    let module = on_compiler_thread(|| {
        require_room(il.len() * FRONT_END_BYTES_A_BYTE)?;
        let translate = |binary| {
            manylane_spirv::translate(&binary, specializations, &options, &dialect(target))
        };
        let module =
            timed("source", "spirv", || manylane_spirv::Binary::parse(il).and_then(translate));
        module.map_err(|error| Error::Program(format!("error: {error}\n")))
    })?;
    link(vec![module], output)
}

/// Joins objects into a library, or into an executable in which every symbol is defined.
pub fn link(objects: Vec<Module>, output: Output) -> Result<Module> {
    on_compiler_thread(|| {
        let refuse = |error| Error::Program(format!("error: {error}\n"));
        let module = manylane_ir::link(objects).map_err(refuse)?;
        if output == Output::Executable {
            manylane_ir::link::check_complete(&module).map_err(refuse)?;
        }
        Ok(module)
    })
}

struct Headers<'a>(&'a [(&'a str, &'a [u8])]);

impl Includes for Headers<'_> {
    fn embedded(&self) -> Vec<(&str, &[u8])> {
        self.0.to_vec()
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        // Opening a pipe or a device could block for ever.
        if !path.is_file() {
            return Ok(None);
        }
        let mut text = Vec::new();
        File::open(path)?.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut text)?;
        Ok(Some(text))
    }
}
