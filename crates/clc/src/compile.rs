//! The front end from tokens to IR.

use manylane_builtins::{Builtin, Config};
use manylane_ir::{FuncId, Module};

use crate::check::{Checker, Language};
use crate::diagnostics::Session;
use crate::source::Span;
use crate::tree::Function;
use crate::types::Types;
use crate::{Dialect, Flavour, Options, Preprocessed, lower, parse};

/// What a translation unit is compiled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    /// The kernels and all that they reach, which must be defined.
    Executable,
    /// All that other units may use, with imports for [`manylane_ir::link`] to resolve.
    Object,
}

/// A translation unit that has no errors.
#[derive(Debug)]
pub struct Compiled {
    pub module: Module,
    /// The warnings; empty for a valid program.
    pub log: String,
}

/// A translation unit that has errors.
#[derive(Debug, thiserror::Error)]
#[error("{log}")]
pub struct Failure {
    pub log: String,
}

/// Parses, checks and lowers a program. The options and dialect are those it was preprocessed with.
pub fn compile(
    source: Preprocessed,
    options: &Options,
    dialect: &Dialect,
    output: Output,
) -> Result<Compiled, Failure> {
    let Preprocessed { session, tokens, pragmas } = source;
    let config = dialect.builtins_config(options);
    let language = language(options, dialect);
    let from_preprocessor = session.diagnostics.clone();
    let mut check = Checker::new(session, language, config);
    parse::translation_unit(&mut check, &tokens, &pragmas);
    if !check.early_enums.is_empty() {
        let early_enums = check.early_enums;
        let session = Session { diagnostics: from_preprocessor, ..check.session };
        check = Checker::new(session, language, config);
        check.early_enums = early_enums;
        parse::translation_unit(&mut check, &tokens, &pragmas);
    }
    drop(tokens);
    let module = (!check.session.diagnostics.has_errors()).then(|| {
        check.adopt_builtin_prototypes();
        check_sub_group_sizes(&mut check, dialect, output);
        settle_sub_group_sizes(&mut check, dialect);
        lower::module(&mut check, output)
    });
    let log = check.session.log();
    match module {
        Some(module) if !check.session.diagnostics.has_errors() => Ok(Compiled { module, log }),
        _ => Err(Failure { log }),
    }
}

/// A program may require a size of sub-group that the device lacks only if it cannot tell.
fn check_sub_group_sizes(check: &mut Checker, dialect: &Dialect, output: Output) {
    let sizes = dialect.sub_group_sizes();
    let mut required = check.required_sub_group_sizes.iter();
    let Some(&(size, span)) = required.find(|(size, _)| !sizes.contains(size)) else { return };
    let imports =
        output == Output::Object && check.program.functions.values().any(Function::is_imported);
    if imports || check.calls_builtin_with("sub_group") {
        let reason = match sizes {
            [] => "this target's driver chooses their size".to_owned(),
            [only] => format!("this device's have {only}"),
            _ => format!("this device's have one of {sizes:?}"),
        };
        check.error(
            span,
            format!("the kernel requires sub-groups of {size} work-items, but {reason}"),
        );
    }
}

/// Leaves each kernel a size of sub-group that the device has, or none.
///
/// Programs for Intel's GPUs, OpenCV's matrix products among them, require groups that are 8 or 16
/// wide, and take each row for a sub-group without saying so.
fn settle_sub_group_sizes(check: &mut Checker, dialect: &Dialect) {
    let is_for_intel = check.calls_builtin_with("intel_sub_group");
    for kernel in check.program.functions.values_mut().filter_map(|it| it.kernel.as_mut()) {
        let width = kernel.required_group_size.map(|[width, ..]| width);
        let implied = width.filter(|width| is_for_intel && matches!(width, 8 | 16));
        let wanted = kernel.required_sub_group_size.or(implied);
        kernel.required_sub_group_size = wanted.filter(|it| dialect.sub_group_sizes().contains(it));
    }
}

fn language(options: &Options, dialect: &Dialect) -> Language {
    let version = options.version();
    let has_feature = |name| version >= 200 && dialect.has(name);
    Language {
        version,
        has_double: dialect.has("cl_khr_fp64"),
        has_half: dialect.has("cl_khr_fp16"),
        has_images: dialect.has("__opencl_c_images"),
        has_generic_space: has_feature("__opencl_c_generic_address_space"),
        has_global_variables: has_feature("__opencl_c_program_scope_global_variables"),
        single_precision_constants: options.single_precision_constant,
        uniform_groups: version < 200 || options.uniform_work_group_size,
        flushes_denormals: options.denorms_are_zero,
        waives_progress: options.no_subgroup_ifp,
        has_stops: options.debug_info && options.opt_disable && dialect.flavour == Flavour::Cpu,
        contracts: dialect.has_fma,
        is_library: false,
    }
}

/// The IR's type for a parameter or result of a built-in function.
pub fn ir_type(ty: manylane_builtins::Type, address_bits: u32) -> manylane_ir::Type {
    let mut types = Types::new(address_bits);
    let ty = types.import(ty);
    types.lowered(ty)
}

/// Compiles built-in functions into one module that another front end is building.
pub struct Builtins {
    check: Checker,
    unit: lower::Unit,
}

impl Builtins {
    pub fn new(config: Config) -> Builtins {
        Builtins {
            check: Checker::new(Session::default(), Language::LIBRARY, config),
            unit: lower::Unit::default(),
        }
    }

    /// The function for an overload, which enters `module` with all that it calls unless it is
    /// there already. An error is a fault of the library.
    pub fn function(&mut self, module: &mut Module, builtin: &Builtin) -> Result<FuncId, Failure> {
        let function = self.check.declare_builtin(builtin).function;
        let id = self.unit.callee(&self.check, module, function, Span::NONE);
        self.unit.complete(&mut self.check, module);
        match self.check.session.diagnostics.has_errors() {
            true => Err(Failure { log: self.check.session.log() }),
            false => Ok(id),
        }
    }
}
