//! What a module says about its ids before it defines them: names, decorations and entry points.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use spirv::{
    BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionParameterAttribute as Attribute, LinkageType, Op,
};

use crate::binary::{Id, Instruction, string, unknown_form};
use crate::{Result, ensure, error, support};

/// The decorations of one id that matter to us.
#[derive(Clone, Default)]
pub struct Decorations {
    pub alignment: Option<u32>,
    /// The constant that gives the alignment.
    pub alignment_id: Option<Id>,
    pub built_in: Option<BuiltIn>,
    pub linkage: Option<(Rc<str>, LinkageType)>,
    pub rounding: Option<u32>,
    pub specialization: Option<u32>,
    pub by_value: bool,
    pub packed: bool,
    pub read_only: bool,
    pub restrict: bool,
    pub saturated: bool,
    pub volatile: bool,
}

impl Decorations {
    fn add(&mut self, decoration: u32, operands: &[u32]) -> Result<()> {
        let decoration = Decoration::from_u32(decoration).ok_or_else(unknown_form)?;
        match (decoration, operands) {
            (Decoration::Alignment, &[bytes]) => self.alignment = Some(bytes),
            (Decoration::AlignmentId, &[id]) => self.alignment_id = Some(id),
            (Decoration::BuiltIn, &[which]) => {
                self.built_in = Some(BuiltIn::from_u32(which).ok_or_else(unknown_form)?);
            }
            (Decoration::LinkageAttributes, _) => {
                let (name, rest) = string(operands)?;
                let kind = rest.first().and_then(|&kind| LinkageType::from_u32(kind));
                self.linkage = Some((name.into(), kind.ok_or_else(unknown_form)?));
            }
            (Decoration::FPRoundingMode, &[mode]) => self.rounding = Some(mode),
            (Decoration::SpecId, &[number]) => self.specialization = Some(number),
            (Decoration::FuncParamAttr, &[attribute]) => match Attribute::from_u32(attribute) {
                Some(Attribute::ByVal) => self.by_value = true,
                Some(Attribute::NoWrite) => self.read_only = true,
                Some(Attribute::NoAlias) => self.restrict = true,
                _ => {}
            },
            (Decoration::CPacked, _) => self.packed = true,
            (Decoration::Restrict, _) => self.restrict = true,
            (Decoration::SaturatedConversion, _) => self.saturated = true,
            (Decoration::Volatile, _) => self.volatile = true,
            _ => {}
        }
        Ok(())
    }

    fn merge(&mut self, group: &Decorations) {
        self.alignment = self.alignment.or(group.alignment);
        self.alignment_id = self.alignment_id.or(group.alignment_id);
        self.built_in = self.built_in.or(group.built_in);
        self.linkage = self.linkage.take().or_else(|| group.linkage.clone());
        self.rounding = self.rounding.or(group.rounding);
        self.specialization = self.specialization.or(group.specialization);
        self.by_value |= group.by_value;
        self.packed |= group.packed;
        self.read_only |= group.read_only;
        self.restrict |= group.restrict;
        self.saturated |= group.saturated;
        self.volatile |= group.volatile;
    }
}

/// A set of extended instructions.
#[derive(Clone, Copy, PartialEq)]
pub enum InstructionSet {
    OpenCl,
    /// Debug information and the like.
    Ignored,
}

/// A number in an execution mode.
#[derive(Clone, Copy)]
pub enum Count {
    Literal(u32),
    Constant(Id),
}

/// What a kernel requires of its launches.
#[derive(Clone, Copy, Default)]
pub struct Requirements {
    pub group_size: Option<[Count; 3]>,
    pub sub_group_size: Option<Count>,
    pub sub_group_count: Option<Count>,
}

#[derive(Default)]
pub struct Annotations {
    pub entry_points: Vec<(Id, String)>,
    pub requirements: FxHashMap<Id, Requirements>,
    pub sets: FxHashMap<Id, InstructionSet>,
    pub strings: FxHashMap<Id, String>,
    pub names: FxHashMap<Id, String>,
    decorations: FxHashMap<Id, Decorations>,
    none: Decorations,
}

impl Annotations {
    pub fn of(&self, id: Id) -> &Decorations {
        self.decorations.get(&id).unwrap_or(&self.none)
    }

    /// Records an instruction if it is an annotation, and says whether it was.
    pub fn read(&mut self, instruction: Instruction) -> Result<bool> {
        match (instruction.op, instruction.operands) {
            (Op::Capability, &[capability]) => match Capability::from_u32(capability) {
                Some(
                    absent @ (Capability::Pipes | Capability::DeviceEnqueue | Capability::Shader),
                ) => {
                    return Err(error!("the capability {absent:?} is not supported"));
                }
                known => ensure!(known.is_some(), "there is no capability {capability}"),
            },
            (Op::Extension, name) => {
                let (name, _) = string(name)?;
                ensure!(support::is_extension(&name), "the extension {name} is not supported");
            }
            (Op::ExtInstImport, &[id, ref name @ ..]) => {
                let set = match &*string(name)?.0 {
                    "OpenCL.std" => InstructionSet::OpenCl,
                    "DebugInfo" | "OpenCL.DebugInfo.100" | "SPIRV.debug" => InstructionSet::Ignored,
                    name if name.starts_with("NonSemantic.") => InstructionSet::Ignored,
                    name => return Err(error!("the instruction set {name} is not supported")),
                };
                self.sets.insert(id, set);
            }
            (Op::EntryPoint, &[model, function, ref name @ ..]) => {
                ensure!(model == ExecutionModel::Kernel as u32, "this is not a kernel");
                self.entry_points.push((function, string(name)?.0));
            }
            (Op::ExecutionMode | Op::ExecutionModeId, &[function, mode, ref operands @ ..]) => {
                self.execution_mode(function, mode, operands)?;
            }
            (Op::String, &[id, ref text @ ..]) => _ = self.strings.insert(id, string(text)?.0),
            (Op::Name, &[id, ref name @ ..]) => _ = self.names.insert(id, string(name)?.0),
            (Op::Decorate | Op::DecorateId, &[id, decoration, ref operands @ ..]) => {
                self.decorations.entry(id).or_default().add(decoration, operands)?;
            }
            (Op::GroupDecorate, &[group, ref targets @ ..]) => {
                let group = self.of(group).clone();
                ensure!(self.decorations.len() < 1 << 22, "too many ids are decorated");
                targets
                    .iter()
                    .for_each(|&id| self.decorations.entry(id).or_default().merge(&group));
            }
            (Op::ExtInst, &[_, _, set, ..]) => {
                return Ok(self.sets.get(&set) == Some(&InstructionSet::Ignored));
            }
            (Op::MemoryModel | Op::Nop | Op::ModuleProcessed | Op::MemberName, _)
            | (Op::Source | Op::SourceContinued | Op::SourceExtension | Op::DecorationGroup, _)
            | (Op::MemberDecorate | Op::GroupMemberDecorate, _)
            | (Op::DecorateString | Op::MemberDecorateString, _) => {}
            // Which accesses may overlap is worked out, and never taken on trust.
            (
                Op::AliasDomainDeclINTEL | Op::AliasScopeDeclINTEL | Op::AliasScopeListDeclINTEL,
                _,
            ) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn execution_mode(&mut self, function: Id, mode: u32, operands: &[u32]) -> Result<()> {
        use ExecutionMode::*;
        let required = self.requirements.entry(function).or_default();
        match (ExecutionMode::from_u32(mode).ok_or_else(unknown_form)?, operands) {
            (LocalSize, &[x, y, z]) => required.group_size = Some([x, y, z].map(Count::Literal)),
            (LocalSizeId, &[x, y, z]) => required.group_size = Some([x, y, z].map(Count::Constant)),
            (SubgroupSize, &[size]) => required.sub_group_size = Some(Count::Literal(size)),
            (SubgroupsPerWorkgroup, &[count]) => {
                required.sub_group_count = Some(Count::Literal(count));
            }
            (SubgroupsPerWorkgroupId, &[count]) => {
                required.sub_group_count = Some(Count::Constant(count));
            }
            // We contract nothing in SPIR-V: its producer has written `fma` where it wanted one.
            (LocalSizeHint | LocalSizeHintId | VecTypeHint | ContractionOff, _) => {}
            (mode, _) => return Err(error!("the execution mode {mode:?} is not supported")),
        }
        Ok(())
    }
}
