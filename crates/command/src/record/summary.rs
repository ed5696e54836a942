//! Reads each recorded kernel with our front end, to learn how its results should be judged.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use manylane_api::number::{Number, Scalar as SourceScalar};
use manylane_clc::options::without_unknown;
use manylane_compiler::Output;
use manylane_ir::{AddressSpace, KernelParam, Module, Op, ParamKind, Scalar};
use manylane_recording::{
    Arg, Code, Digest, Element, KernelSummary, Launch, Param, ParamClass, Program, Recording, Store,
};
use manylane_target::Target;

pub fn add_to(recording: &mut Recording) {
    let mut modules = HashMap::new();
    let mut omissions = BTreeSet::new();
    recording.launches.retain_mut(|launch| {
        let module = modules
            .entry(Digest::of(&launch.program))
            .or_insert_with(|| module_of(&launch.program, &recording.store).ok());
        let Some(module) = module else { return true };
        let name = launch.kernel.clone();
        let mut kernels = module.kernels();
        let found = kernels
            .find(|(_, it, kernel)| it.name == name && kernel.params.len() == launch.args.len());
        let Some((id, _, kernel)) = found else { return true };
        if let Some((param, _)) =
            kernel.params.iter().zip(&launch.args).find(|(param, arg)| is_stray_handle(param, arg))
        {
            let param = &param.name;
            omissions.insert(format!(
                "`{name}` is left out: `{param}` was made by an extension that is not known"
            ));
            return false;
        }
        let (code, _) = manylane_opt::extract_kernel(module, id);
        if code.globals.values().any(|global| global.space == AddressSpace::Global) {
            omissions.insert(format!(
                "`{name}` uses program-scope variables, which replay with their initial values"
            ));
        }
        launch.summary = Some(summarize(&code, &kernel.params));
        add_elements(launch, &kernel.params);
        true
    });
    recording.omissions.extend(omissions);
}

fn module_of(program: &Program, store: &Store) -> Result<Module> {
    let target = Target::host();
    let mut objects = Vec::new();
    for unit in &program.units {
        objects.push(match &unit.code {
            Code::Source(source) => {
                let folder = tempfile::tempdir()?;
                let name = folder.path().to_string_lossy();
                let source = source.unpack(&unit.options, store, folder.path(), &name)?;
                let headers: Vec<_> =
                    source.embedded.iter().map(|(name, text)| (&**name, &**text)).collect();
                let options = without_unknown(&source.options);
                manylane_compiler::build(&source.text, &options, &headers, &target, Output::Object)?
                    .module
            }
            Code::Il(bytes, constants) => {
                let constants: Vec<_> = constants.clone().into_iter().collect();
                let options = without_unknown(&unit.options);
                manylane_compiler::build_spirv(
                    &store.bytes(bytes),
                    &constants,
                    &options,
                    &target,
                    Output::Object,
                )?
            }
            Code::Binary(_) => anyhow::bail!("there is no source"),
        });
    }
    Ok(manylane_compiler::link(objects, Output::Executable)?)
}

/// Whether the layer took a handle for plain bytes, not having seen it made.
fn is_stray_handle(param: &KernelParam, arg: &Arg) -> bool {
    matches!(param.kind, ParamKind::Buffer(_) | ParamKind::Image(..) | ParamKind::Sampler)
        && matches!(arg, Arg::Value(bytes) if bytes.iter().any(|&byte| byte != 0))
}

fn summarize(code: &Module, params: &[KernelParam]) -> KernelSummary {
    let mut summary = KernelSummary::default();
    for function in code.functions.values() {
        for value in function.instructions() {
            let scalar = function.ty(value).scalar;
            summary.uses_floats |= matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64);
            summary.uses_halves |= scalar == Scalar::F16;
            summary.uses_doubles |= scalar == Scalar::F64;
            summary.uses_atomics |= matches!(function[value].op, Op::Atomic(_));
        }
    }
    for param in params {
        let class = match param.kind {
            ParamKind::Aggregate { .. } => ParamClass::Struct,
            ParamKind::Local => ParamClass::Local,
            _ => ParamClass::Other,
        };
        summary.params.push(Param {
            name: param.name.clone(),
            type_name: param.type_name.clone(),
            class,
        });
    }
    summary
}

/// Gives each memory the type that all the parameters that lead to it agree on.
fn add_elements(launch: &mut Launch, params: &[KernelParam]) {
    for index in 0..launch.memories.len() {
        let users =
            params.iter().zip(&launch.args).filter(|(_, arg)| launch.memory_of(arg) == Some(index));
        let elements: Vec<_> =
            users.map(|(param, _)| Number::named(&param.type_name).map(element_of)).collect();
        if let [first @ Some(_), others @ ..] = &elements[..]
            && others.iter().all(|other| other == first)
        {
            launch.memories[index].element = *first;
        }
    }
}

fn element_of(number: Number) -> Element {
    match number.scalar {
        SourceScalar::Half => Element::Half,
        SourceScalar::Float => Element::Float,
        SourceScalar::Double => Element::Double,
        integer => Element::Integer { bytes: integer.size() as u8 },
    }
}
