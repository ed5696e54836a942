//! The instructions that one thread runs alone, without leaving its block.

use manylane_ir::abi::ImageDescriptor;
use manylane_ir::{AtomicOp, CastOp, Inst, Op, Type, eval};

use crate::memory::{Memory, check_alignment, from_bytes, to_bytes};
use crate::thread::Frame;
use crate::{Lanes, Machine, Printed, Result, UNSPECIFIED, numeric};

pub(crate) fn execute(machine: &mut Machine, frame: &Frame, inst: &Inst) -> Result<Lanes> {
    let size = machine.module.size_type();
    let operands = Operands { frame, inst, size };
    if inst.op.access().is_some() {
        return access(&mut machine.memory, &operands);
    }
    let ty = numeric(inst.ty, size);
    let lane = |index, lane| operands.lane(index, lane);
    let each = |compute: &dyn Fn(usize) -> u64| (0..ty.lanes.into()).map(compute).collect();
    Ok(match &inst.op {
        Op::Unary(op) => each(&|i| eval::unary(*op, ty, lane(0, i))),
        Op::Binary(op) => each(&|i| eval::binary(*op, ty, lane(0, i), lane(1, i))),
        Op::Compare(op) => {
            each(&|i| eval::compare(*op, operands.ty(0), lane(0, i), lane(1, i)).into())
        }
        Op::Fma => each(&|i| eval::fma(ty, lane(0, i), lane(1, i), lane(2, i))),
        Op::PackedSum(op) => {
            each(&|i| eval::packed_sum(*op, ty, lane(0, i), lane(1, i), lane(2, i)))
        }
        Op::Select => each(&|i| lane(if lane(0, i) != 0 { 1 } else { 2 }, i)),
        Op::Cast(CastOp::Bitcast) => from_bytes(ty, &to_bytes(operands.ty(0), operands.get(0))),
        Op::Cast(op) => each(&|i| eval::cast(*op, operands.ty(0), ty, lane(0, i))),
        Op::Splat => each(&|_| lane(0, 0)),
        Op::Concat => operands.joined(),
        Op::Extract => {
            let found = operands.get(0).get(lane(1, 0) as usize).copied();
            each(&|_| found.unwrap_or(ty.wrap(UNSPECIFIED)))
        }
        Op::Insert if lane(1, 0) >= ty.lanes.into() => each(&|_| ty.wrap(UNSPECIFIED)),
        Op::Insert => each(&|i| if i as u64 == lane(1, 0) { lane(2, 0) } else { lane(0, i) }),
        Op::Shuffle(picks) => {
            let sources = operands.joined();
            each(&|i| sources[usize::from(picks[i])])
        }
        Op::Permute => each(&|i| lane(0, (lane(1, i) % u64::from(ty.lanes)) as usize)),
        Op::Reduce(op) => {
            let lanes = operands.get(0).iter().copied();
            lanes.reduce(|x, y| eval::binary(*op, ty, x, y)).into_iter().collect()
        }
        Op::MaskBits => each(&|_| operands.get(0).iter().rfold(0, |bits, bit| bits << 1 | bit)),
        Op::SlotAddress(slot) => each(&|_| frame.slots[*slot]),
        Op::GlobalAddress(global) => each(&|_| machine.global_address(*global)),
        Op::FunctionAddress(function) => each(&|_| machine.function_address(*function)),
        Op::PtrAdd => {
            each(&|i| ty.wrap(lane(0, i).wrapping_add_signed(operands.ty(1).signed(lane(1, i)))))
        }
        Op::PointsInto(space) => {
            each(&|i| (machine.memory.space_of(lane(0, i)) == Some(*space)).into())
        }
        Op::Image(field) => {
            machine.memory.load(lane(0, 0) + ImageDescriptor::offset_of(*field) as u64, ty)?
        }
        Op::Atomic(atomic) => self::atomic(&mut machine.memory, atomic.op, &operands)?,
        // Each step uses up some fuel.
        Op::Clock(_) => each(&|_| !machine.fuel),
        Op::Prefetch | Op::Fence(..) => Lanes::new(),
        Op::Native(_) if inst.ty == Type::VOID => Lanes::new(),
        Op::Print => {
            let format = machine.memory.read_string(lane(0, 0))?;
            let typed = |&arg| (frame.function.ty(arg), frame.get(arg).into());
            let arguments = inst.args[1..].iter().map(typed).collect();
            machine.printed.push(Printed { format, arguments });
            each(&|_| 0)
        }
        op => unreachable!("{op} is the thread's to run, or fails verification"),
    })
}

struct Operands<'a> {
    frame: &'a Frame<'a>,
    inst: &'a Inst,
    size: Type,
}

impl Operands<'_> {
    fn get(&self, index: usize) -> &[u64] {
        self.frame.get(self.inst.args[index])
    }

    fn ty(&self, index: usize) -> Type {
        numeric(self.frame.function.ty(self.inst.args[index]), self.size)
    }

    /// A scalar serves for every lane.
    fn lane(&self, index: usize, lane: usize) -> u64 {
        match self.get(index) {
            [scalar] => *scalar,
            lanes => lanes[lane],
        }
    }

    fn joined(&self) -> Lanes {
        self.inst.args.iter().flat_map(|&arg| self.frame.get(arg)).copied().collect()
    }

    /// The type that is loaded or stored.
    fn moved(&self) -> Type {
        if self.inst.ty == Type::VOID { self.ty(1) } else { numeric(self.inst.ty, self.size) }
    }
}

fn access(memory: &mut Memory, operands: &Operands) -> Result<Lanes> {
    let op = &operands.inst.op;
    let align = op.access().map_or(1, |access| access.align);
    let address = operands.lane(0, 0);
    let ty = operands.moved();
    match op {
        Op::Load(_) => return check_alignment(address, align).and(memory.load(address, ty)),
        Op::Store(_) => {
            check_alignment(address, align)?;
            memory.store(address, ty, operands.get(1))?;
        }
        Op::Copy(_) | Op::Fill(_) if operands.lane(2, 0) == 0 => {}
        Op::Copy(_) => {
            let source = operands.lane(1, 0);
            let size = operands.lane(2, 0) as usize;
            check_alignment(address | source, align)?;
            let bytes = memory.read(source, size)?.to_vec();
            memory.write(address, &bytes)?;
        }
        Op::Fill(_) => {
            check_alignment(address, align)?;
            let size = memory.read(address, operands.lane(2, 0) as usize)?.len();
            memory.write(address, &vec![operands.lane(1, 0) as u8; size])?;
        }
        _ => return masked_access(memory, operands, align),
    }
    Ok(Lanes::new())
}

fn masked_access(memory: &mut Memory, operands: &Operands, align: u32) -> Result<Lanes> {
    let Inst { op, args, .. } = operands.inst;
    let loads = matches!(op, Op::MaskedLoad(_) | Op::Gather(_));
    let element = operands.moved().element();
    let contiguous = matches!(op, Op::MaskedLoad(_) | Op::MaskedStore(_));
    let stride = if contiguous { element.bytes(64).into() } else { 0 };
    let mask = operands.get(args.len() - 1);
    let mut result =
        Lanes::from_elem(element.wrap(UNSPECIFIED), if loads { mask.len() } else { 0 });
    for lane in (0..mask.len()).filter(|&lane| mask[lane] != 0) {
        check_alignment(operands.lane(0, lane), align)?;
        let address = operands.size.wrap(operands.lane(0, lane).wrapping_add(stride * lane as u64));
        if loads {
            result[lane] = memory.load(address, element)?[0];
        } else {
            memory.store(address, element, &[operands.lane(1, lane)])?;
        }
    }
    Ok(result)
}

fn atomic(memory: &mut Memory, op: AtomicOp, operands: &Operands) -> Result<Lanes> {
    let address = operands.lane(0, 0);
    let ty = operands.moved();
    check_alignment(address, ty.bytes(64))?;
    let old = memory.load(address, ty)?;
    let new = match op {
        AtomicOp::Load => None,
        AtomicOp::Store | AtomicOp::Exchange => Some(operands.lane(1, 0)),
        AtomicOp::CompareExchange => (old[0] == operands.lane(1, 0)).then(|| operands.lane(2, 0)),
        AtomicOp::Update(op) => Some(eval::binary(op, ty, old[0], operands.lane(1, 0))),
    };
    new.map_or(Ok(()), |new| memory.store(address, ty, &[new]))?;
    Ok(if op == AtomicOp::Store { Lanes::new() } else { old })
}
