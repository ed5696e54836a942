//! Entry points. Each becomes a kernel that calls its function, which others may call too.

use manylane_ir::{
    self as ir, Access, AddressSpace, Builder, Function, Inlining, Kernel, KernelParam, ParamKind,
};
use spirv::LinkageType;

use crate::annotations::Count;
use crate::binary::Id;
use crate::body::number;
use crate::declarations::{Callee, Translator};
use crate::types::{Type, TypeKind};
use crate::{Result, ensure, error};

impl Translator<'_> {
    pub fn add_kernel(&mut self, id: Id, name: &str) -> Result<()> {
        self.claim_name(name)?;
        let declaration = self.functions.get(&id).ok_or_else(|| error!("it has no function"))?;
        let Callee::Function(callee) = declaration.callee else {
            return Err(error!("it has no body"));
        };
        ensure!(declaration.result.ir == ir::Type::VOID, "it must return nothing");
        let params = declaration.params.iter().map(|(id, ty)| self.describe(*id, ty));
        let params = params.collect::<Result<Vec<_>>>()?;

        let mut function = Function::new(name, &[], ir::Type::VOID);
        let mut builder = Builder::new(&mut function, Function::ENTRY);
        let mut args = Vec::new();
        for (param, (_, ty)) in params.iter().zip(&declaration.params) {
            let ParamKind::Aggregate { size, align } = param.kind else {
                args.push(builder.function.add_param(Function::ENTRY, ty.ir));
                continue;
            };
            let given =
                builder.function.add_param(Function::ENTRY, ir::Type::ptr(AddressSpace::Constant));
            let copy = builder.add_slot(size, align);
            let bytes = builder.int(self.module.size_type(), size.into());
            builder.effect(ir::Op::Copy(Access::aligned(align)), &[copy, given, bytes]);
            args.push(copy);
        }
        builder.effect(ir::Op::Call(callee), &args);
        builder.ret(None);

        let required = self.annotations.requirements.get(&id).copied().unwrap_or_default();
        let sizes = |[x, y, z]: [Count; 3]| Ok([self.count(x)?, self.count(y)?, self.count(z)?]);
        let linkage = &self.annotations.of(id).linkage;
        function.exported = true;
        function.link_once = matches!(linkage, Some((_, LinkageType::LinkOnceODR)));
        function.kernel = Some(Kernel {
            params,
            required_group_size: required.group_size.map(sizes).transpose()?,
            required_sub_group_size: required
                .sub_group_size
                .map(|size| self.required_sub_group_size(size))
                .transpose()?,
            required_sub_group_count: required
                .sub_group_count
                .map(|count| self.count(count))
                .transpose()?,
            attributes: String::new(),
            uniform_groups: self.options.uniform_work_group_size,
            flushes_denormals: self.options.denorms_are_zero,
            waives_progress: self.options.no_subgroup_ifp,
        });
        self.module.functions[callee].inlining = Inlining::Always;
        self.module.functions.push(function);
        Ok(())
    }

    fn count(&self, count: Count) -> Result<u32> {
        let number = match count {
            Count::Literal(number) => number,
            Count::Constant(id) => self.integer(id)?.try_into().unwrap_or(0),
        };
        ensure!(number > 0, "the sizes that it requires must be positive integers");
        Ok(number)
    }

    fn required_sub_group_size(&self, size: Count) -> Result<u32> {
        let size = self.count(size)?;
        let sizes = self.dialect.sub_group_sizes();
        ensure!(
            sizes.contains(&size),
            "its sub-groups of {size} are not one of the sizes {sizes:?}"
        );
        Ok(size)
    }

    fn describe(&self, id: Id, ty: &Type) -> Result<KernelParam> {
        let decorations = self.annotations.of(id);
        let aggregate = |ty: &Type| ParamKind::Aggregate { size: ty.size, align: ty.align };
        let pointee_name = || self.pointee_id(ty).map(|pointee| self.type_name(pointee));
        let (kind, type_name) = match (&ty.kind, ty.ir.space()) {
            (TypeKind::Scalar | TypeKind::Vector { .. }, _) if !ty.ir.is_bool() => {
                (ParamKind::Value { size: ty.size }, number(ty.ir, true)?.to_string())
            }
            (TypeKind::Struct(_) | TypeKind::Array { .. }, _) => (aggregate(ty), "struct".into()),
            (&TypeKind::Image(kind, access), _) => {
                (ParamKind::Image(kind, access), format!("{kind}_t"))
            }
            (TypeKind::Sampler, _) => (ParamKind::Sampler, "sampler_t".into()),
            (_, Some(AddressSpace::Private)) if decorations.by_value => {
                (aggregate(&*self.pointee(ty)?), pointee_name()?)
            }
            (_, Some(AddressSpace::Local)) => (ParamKind::Local, pointee_name()? + "*"),
            (_, Some(space @ (AddressSpace::Global | AddressSpace::Constant))) => {
                (ParamKind::Buffer(space), pointee_name()? + "*")
            }
            _ => return Err(error!("the host cannot pass the type of %{id}")),
        };
        let is_pointer = matches!(kind, ParamKind::Buffer(_) | ParamKind::Local);
        Ok(KernelParam {
            name: self.annotations.names.get(&id).cloned().unwrap_or_default(),
            kind,
            type_name,
            is_const: is_pointer
                && (decorations.read_only || kind == ParamKind::Buffer(AddressSpace::Constant)),
            is_volatile: is_pointer && decorations.volatile,
            is_restrict: is_pointer && decorations.restrict,
        })
    }

    /// SPIR-V does not say which integers are unsigned.
    fn type_name(&self, id: Id) -> String {
        let written = self.annotations.names.get(&id).map(|name| name.replacen('.', " ", 1));
        let arithmetic = self.ty(id).and_then(|ty| number(ty.ir, true)).map(|ty| ty.to_string());
        arithmetic.ok().or(written).unwrap_or_else(|| "void".into())
    }
}
