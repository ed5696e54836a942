//! NEON's structured loads and stores, `ld2` to `ld4` and `st2` to `st4`. Each moves records of
//! that many fields, with a register for each field.

use manylane_ir::{Function, Op, SecondaryMap, Value};

use super::function::Lowering;
use super::repr::Repr;
use super::selector::Selector;
use crate::registers::{Parts, Reg};

pub struct NeonSelector {
    /// The fields of each load whose one use takes them apart. It yields what that use would.
    loaded_fields: SecondaryMap<Value, Option<usize>>,
}

/// A shuffle that only goes between records and runs of one field.
struct Regrouping {
    source: Value,
    fields: usize,
}

impl Regrouping {
    /// `pick` gives the source of a lane, from the lane and the numbers of fields and of records.
    fn find(
        function: &Function,
        value: Value,
        pick: fn(usize, usize, usize) -> usize,
    ) -> Option<Regrouping> {
        let inst = &function[value];
        let (Op::Shuffle(picks), &[source]) = (&inst.op, &inst.args[..]) else { return None };
        if function.ty(source) != inst.ty || inst.ty.is_ptr() || inst.ty.is_bool() {
            return None;
        }
        let register_lanes = 128 / inst.ty.bits() as usize;
        let fields = (2..=4).find(|&fields| {
            let records = picks.len() / fields;
            let is_right = |lane: usize| usize::from(picks[lane]) == pick(lane, fields, records);
            picks.len() % (fields * register_lanes) == 0 && (0..picks.len()).all(is_right)
        })?;
        Some(Regrouping { source, fields })
    }

    fn into_fields(function: &Function, value: Value) -> Option<Regrouping> {
        Self::find(function, value, |lane, fields, records| {
            lane % records * fields + lane / records
        })
    }

    fn into_records(function: &Function, value: Value) -> Option<Regrouping> {
        Self::find(function, value, |lane, fields, records| lane % fields * records + lane / fields)
    }
}

impl NeonSelector {
    pub fn new(function: &Function, use_counts: &SecondaryMap<Value, u32>) -> NeonSelector {
        let mut loaded_fields = SecondaryMap::new();
        for value in function.instructions() {
            if let Some(Regrouping { source, fields }) = Regrouping::into_fields(function, value)
                && matches!(function[source].op, Op::Load(access) if !access.volatile)
                && use_counts[source] == 1
            {
                loaded_fields[source] = Some(fields);
            }
        }
        NeonSelector { loaded_fields }
    }
}

impl Selector for NeonSelector {
    fn instruction<'a>(
        &self,
        lowering: &Lowering<'a, '_>,
        value: Value,
        repr: Repr,
    ) -> Option<Parts<'a>> {
        let inst = &lowering.function[value];
        match (&inst.op, &inst.args[..]) {
            (Op::Load(_), &[pointer]) => {
                let fields = self.loaded_fields[value]?;
                Some(lowering.load_records(lowering.scalar(pointer), fields, repr))
            }
            (Op::Shuffle(_), &[source]) => {
                self.loaded_fields[source].map(|_| lowering.parts(source))
            }
            (Op::Store(access), &[pointer, stored]) if !access.volatile => {
                let Regrouping { source, fields } =
                    Regrouping::into_records(lowering.function, stored)?;
                lowering.store_records(lowering.scalar(pointer), fields, &lowering.parts(source));
                Some(Parts::new())
            }
            _ => None,
        }
    }
}

impl<'a> Lowering<'a, '_> {
    /// The addresses of the blocks of records that fill so many registers, one for each field.
    fn record_blocks(&self, start: Reg<'a>, fields: usize, registers: usize) -> Vec<Reg<'a>> {
        let firsts = (0..registers as u32).step_by(fields);
        firsts.map(|first| self.e.ptr_add_imm(start, 16 * first)).collect()
    }

    fn load_records(&self, start: Reg<'a>, fields: usize, repr: Repr) -> Parts<'a> {
        let e = self.e;
        let ty = repr.held.with_lanes(repr.part_lanes);
        let name = format!("aarch64.neon.ld{fields}");
        let load = |at: Reg<'a>| e.llvm.intrinsic(&name, &[e.ty(ty), at.val.ty()], &[at.val]);
        let blocks = self.record_blocks(start, fields, repr.parts().count());
        let blocks: Vec<_> = blocks.into_iter().map(load).collect();
        let field = |field| blocks.iter().map(move |&it| Reg::new(e.llvm.field(it, field), ty));
        (0..fields as u32).flat_map(field).collect()
    }

    fn store_records(&self, start: Reg<'a>, fields: usize, parts: &[Reg<'a>]) {
        let name = format!("aarch64.neon.st{fields}");
        let blocks = self.record_blocks(start, fields, parts.len());
        for (block, at) in blocks.iter().enumerate() {
            let registers = parts[block..].iter().step_by(blocks.len()).chain([at]);
            let args: Vec<_> = registers.map(|register| register.val).collect();
            self.e.llvm.intrinsic(&name, &[args[0].ty(), at.val.ty()], &args);
        }
    }
}
