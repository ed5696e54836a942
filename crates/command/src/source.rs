//! The source file and its build options, which several subcommands take.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use manylane_clc::options::quote;
use manylane_ir::Module;
use manylane_target::Target;

#[derive(clap::Args)]
pub struct Source {
    /// The OpenCL C source, or a SPIR-V binary
    #[arg(value_name = "FILE.cl")]
    pub path: PathBuf,
    /// The kernel, if the file has several
    #[arg(short, long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Look for headers here, after the source's folder
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// Further options, as for clBuildProgram. The language is OpenCL C 3.0 unless they say otherwise
    #[arg(long, allow_hyphen_values = true, default_value = "", hide_default_value = true)]
    options: String,
    /// A pipe can be read only once.
    #[arg(skip)]
    contents: OnceCell<Vec<u8>>,
}

impl Source {
    fn contents(&self) -> Result<&[u8]> {
        if let Some(contents) = self.contents.get() {
            return Ok(contents);
        }
        let contents = super::file::read(&self.path)?;
        Ok(self.contents.get_or_init(|| contents))
    }

    fn options(&self) -> Result<String> {
        let folder = self.path.parent().filter(|folder| *folder != Path::new(""));
        let name = self.path.to_string_lossy().replace(char::is_control, " ");
        let mut words = vec!["-cl-std=CL3.0", "-s", &name];
        for dir in folder.into_iter().chain(self.include_dirs.iter().map(PathBuf::as_path)) {
            words.extend([
                "-I",
                dir.to_str().with_context(|| format!("{} is not UTF-8", dir.display()))?,
            ]);
        }
        words.extend(self.defines.iter().flat_map(|define| ["-D", define]));
        Ok(words.into_iter().map(|word| quote(word) + " ").collect::<String>() + &self.options)
    }

    /// Builds for a device.
    pub fn program(&self, context: &manylane_api::Context) -> Result<manylane_api::Program> {
        Ok(context.build_with(self.contents()?, &self.options()?)?)
    }

    /// Runs the front end for any target, and shows its warnings.
    pub fn build(&self, target: &Target) -> Result<Module> {
        let (module, warnings) = self.module(target)?;
        eprint!("{warnings}");
        Ok(module)
    }

    /// The front end's module and warnings.
    pub fn module(&self, target: &Target) -> Result<(Module, String)> {
        let output = manylane_compiler::Output::Executable;
        let bytes = self.contents()?;
        let options = self.options()?;
        if manylane_spirv::is_spirv(bytes) {
            return Ok((
                manylane_compiler::build_spirv(bytes, &[], &options, target, output)?,
                String::new(),
            ));
        }
        let built = manylane_compiler::build(bytes, &options, &[], target, output)?;
        Ok((built.module, built.log))
    }

    /// Of the file's kernels, the one that was named, or else all.
    pub fn select<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<&'a str>> {
        let names = names.into_iter().collect::<Vec<_>>();
        let file = self.path.display();
        match &self.kernel {
            _ if names.is_empty() => bail!("{file} has no kernel"),
            None => Ok(names),
            Some(wanted) => match names.iter().find(|name| *name == wanted) {
                Some(name) => Ok(vec![name]),
                None => bail!("{file} has no kernel `{wanted}`, only {}", names.join(", ")),
            },
        }
    }

    pub fn select_one<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<&'a str> {
        match self.select(names)?[..] {
            [only] => Ok(only),
            ref several => bail!("choose one of {} with --kernel", several.join(", ")),
        }
    }
}

pub fn kernel_names(module: &Module) -> impl Iterator<Item = &str> {
    module.kernels().map(|(_, function, _)| function.name.as_str())
}

/// The text of the files that places refer to.
#[derive(Default)]
pub struct SourceLines(HashMap<String, Vec<String>>);

impl SourceLines {
    /// A line without its indentation. It is empty if the file is not here, as one that a `#line`
    /// names may not be.
    pub fn get(&mut self, file: &str, line: u32) -> &str {
        let lines = self.0.entry(file.to_owned()).or_insert_with(|| {
            let bytes = Path::new(file).is_file().then(|| std::fs::read(file).ok()).flatten();
            String::from_utf8_lossy(&bytes.unwrap_or_default()).lines().map(String::from).collect()
        });
        line.checked_sub(1)
            .and_then(|index| lines.get(index as usize))
            .map_or("", |code| code.trim())
    }
}
