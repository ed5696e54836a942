//! NEON's structured loads and stores, `ld2` to `ld4` and `st2` to `st4`. Each moves records of
//! that many fields, with a register for each field.

use manylane_ir::{Function, Op, SecondaryMap, Value};

use super::function::Lowering;
use super::repr::Repr;
use super::selector::Selector;
use crate::registers::{Parts, Reg};

pub struct NeonSelector {
    /// The number of fields of each load whose every use picks out one. It yields them field by field.
    loaded_fields: SecondaryMap<Value, Option<usize>>,
}

/// The picks and the source of a shuffle of one vector, and the lanes that a register has for it.
fn shuffle_of(function: &Function, value: Value) -> Option<(&[u16], Value, usize)> {
    let inst = &function[value];
    let (Op::Shuffle(picks), &[source]) = (&inst.op, &inst.args[..]) else { return None };
    let is_plain = !inst.ty.is_ptr() && !inst.ty.is_bool();
    is_plain.then(|| (&picks[..], source, 128 / inst.ty.bits() as usize))
}

/// The source and its number of fields, if this takes one field of each record.
fn picked_field(function: &Function, value: Value) -> Option<(Value, usize)> {
    let (picks, source, register_lanes) = shuffle_of(function, value)?;
    let lanes = usize::from(function.ty(source).lanes);
    let fields = (2..=4).find(|fields| fields * picks.len() == lanes)?;
    let is_right = |lane: usize| usize::from(picks[lane]) == usize::from(picks[0]) + lane * fields;
    (picks.len() % register_lanes == 0 && (0..picks.len()).all(is_right))
        .then_some((source, fields))
}

/// The source and its number of fields, if this makes records of one run of each field.
fn made_records(function: &Function, value: Value) -> Option<(Value, usize)> {
    let (picks, source, register_lanes) = shuffle_of(function, value)?;
    let fields = (2..=4).find(|&fields| {
        let records = picks.len() / fields;
        let is_right = |lane| usize::from(picks[lane]) == lane % fields * records + lane / fields;
        picks.len() % (fields * register_lanes) == 0 && (0..picks.len()).all(is_right)
    })?;
    (function.ty(source) == function.ty(value)).then_some((source, fields))
}

impl NeonSelector {
    pub fn new(function: &Function, use_counts: &SecondaryMap<Value, u32>) -> NeonSelector {
        let mut loaded_fields = SecondaryMap::new();
        // By load and number of fields.
        let mut picks = SecondaryMap::<Value, [u32; 5]>::new();
        for (source, fields) in function.instructions().filter_map(|it| picked_field(function, it))
        {
            picks[source][fields] += 1;
            if matches!(function[source].op, Op::Load(access) if !access.volatile)
                && picks[source][fields] == use_counts[source]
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
            (Op::Shuffle(picks), &[source]) => {
                let fields = self.loaded_fields[source]?;
                let all = lowering.parts(source);
                all.chunks(all.len() / fields).nth(picks[0].into()).map(Parts::from)
            }
            (Op::Store(access), &[pointer, stored]) if !access.volatile => {
                let (source, fields) = made_records(lowering.function, stored)?;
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
