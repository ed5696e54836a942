//! Atomic updates. A group that makes many of them to a small table privatizes it: the group
//! updates a copy in local memory, and merges that into the table at the end.
//!
//! The vectorizer's privatization cannot serve: its copies each belong to one thread, and a group's
//! threads share this one, between barriers.

use manylane_ir::{
    self as ir, AddressSpace, Atomic, AtomicOp, BinaryOp, Comparison, Ordering, Scope, Value, eval,
};

use super::kernel::KernelBuilder;
use crate::Result;
use crate::lower::tree::{Stmt, Write, outer_buffers, walk};
use crate::term::{BufferId, Terms};

/// The most elements of a table in local memory.
const MAX_PRIVATIZED: i128 = 4096;

/// A group's own copy of the elements from offset 0 on of a buffer.
#[derive(Clone, Copy)]
pub(super) struct PrivatizedTable {
    buffer: BufferId,
    op: BinaryOp,
    length: i64,
    copy: Value,
    identity: Value,
}

/// About how many writes some statements make. A loop without a bound is taken to be long.
fn write_count(terms: &mut Terms, body: &[Stmt]) -> f64 {
    let count = |stmt: &Stmt| match stmt {
        Stmt::For(it) => {
            let extent = terms.extent(it.first, it.last);
            terms.upper_bound(extent, 1 << 16).unwrap_or(256) as f64 * write_count(terms, &it.body)
        }
        Stmt::If { then, .. } => write_count(terms, then),
        Stmt::Store(writes) => writes.len() as f64,
        _ => 0.0,
    };
    body.iter().map(count).sum()
}

impl KernelBuilder<'_> {
    /// Chooses the tables that a group with this body copies, and clears the copies.
    pub(super) fn privatize_tables(&mut self, body: &[Stmt]) -> Result<()> {
        let mut writes: Vec<Write> = Vec::new();
        walk(body, &mut |stmt| {
            if let Stmt::Store(own) = stmt {
                writes.extend(own);
            }
        });
        for (buffer, _) in outer_buffers(self.terms, body) {
            let own = || writes.iter().filter(|it| it.buffer == buffer);
            let Some(op) = own().next().and_then(|it| it.combines) else { continue };
            let ranges = || own().map(|it| self.terms[it.offset].range);
            let length = 1 + ranges().map(|it| it.high).max().expect("there is a write");
            let gains = self.gpu.tuning.has_fast_local_memory
                && !op.is_float()
                && own().all(|it| it.combines == Some(op))
                && ranges().all(|it| it.low >= 0)
                && length <= MAX_PRIVATIZED.min(self.gpu.local_memory as i128 / 16)
                && write_count(self.terms, body) >= 4.0 * length as f64;
            if !gains {
                continue;
            }
            let ty = self.buffers[buffer].ty;
            let identity = eval::identity(op, ty.in_register()).expect("an atomic update has one");
            let table = PrivatizedTable {
                buffer,
                op,
                length: length as i64,
                copy: self.local_array(&format!("{buffer}_copy"), ty, length as u64),
                identity: self.function.constant(ty.in_register(), identity),
            };
            self.for_each_element(table, |this, _, address| {
                this.here().store(address, table.identity, ty.bytes());
                Ok(())
            })?;
            self.barrier();
            self.privatized.push(table);
        }
        Ok(())
    }

    pub(super) fn merge_tables(&mut self) -> Result<()> {
        for table in std::mem::take(&mut self.privatized) {
            self.barrier();
            self.for_each_element(table, |this, index, address| {
                let total = this.here().load(ir::Type::I32, address, 4);
                // An element that the group left alone may not even be in the buffer.
                let has_changed = this.here().compare(Comparison::Ne, total, table.identity);
                this.when(has_changed, |this| {
                    this.combine(table.buffer, index, table.op, total);
                    Ok(())
                })
            })?;
        }
        Ok(())
    }

    /// Shares the elements of a copy among the group. `visit` gets the index and address of each.
    fn for_each_element(
        &mut self,
        table: PrivatizedTable,
        visit: impl FnOnce(&mut Self, Value, Value) -> Result<()>,
    ) -> Result<()> {
        let limits = [self.linear_id(), self.here().int(ir::Type::I32, table.length - 1)];
        self.count(limits, self.group_size.iter().product(), |this, index| {
            let address = this.address(table.copy, index);
            visit(this, index, address)
        })
    }

    /// Combines a value with an element, atomically if other threads can reach that.
    pub(super) fn combine(&mut self, buffer: BufferId, index: Value, op: BinaryOp, value: Value) {
        let table = self.privatized.iter().find(|it| it.buffer == buffer);
        let address = self.address(table.map_or(self.arrays[&buffer], |it| it.copy), index);
        let mut b = self.here();
        let scope = match b.ty(address).space() {
            Some(AddressSpace::Private) => {
                let old = b.load(b.ty(value), address, 4);
                let new = b.binary(op, old, value);
                return b.store(address, new, 4);
            }
            Some(AddressSpace::Local) => Scope::WorkGroup,
            _ => Scope::Device,
        };
        let atomic = Atomic { op: AtomicOp::Update(op), ordering: Ordering::Relaxed, scope };
        b.emit(ir::Op::Atomic(atomic), b.ty(value), &[address, value]);
    }
}
