//! One thread of control: its calls, jumps and registers.

use std::rc::Rc;

use manylane_ir::{
    AddressSpace, Block, FuncId, Function, Inst, Op, SecondaryMap, Slot, Terminator, Value,
};

use crate::frame_layout::FrameLayout;
use crate::launch::WorkItem;
use crate::{Error, Lanes, Machine, Result, bail, numeric, ops};

const MAX_CALL_DEPTH: usize = 1000;

/// One call in progress.
pub(crate) struct Frame<'m> {
    pub function: &'m Function,
    pub slots: SecondaryMap<Slot, u64>,
    layout: Rc<FrameLayout>,
    registers: Vec<u64>,
    block: Block,
    /// The index in the block of the instruction that runs next, or is under way.
    next: usize,
}

impl Frame<'_> {
    pub fn get(&self, value: Value) -> &[u64] {
        &self.registers[self.layout.places[value].clone()]
    }

    fn get_all(&self, values: &[Value]) -> Vec<Lanes> {
        values.iter().map(|&value| self.get(value).into()).collect()
    }

    fn set(&mut self, value: Value, lanes: &[u64]) {
        self.registers[self.layout.places[value].clone()].copy_from_slice(lanes);
    }

    fn current(&self) -> Option<Value> {
        self.function[self.block].insts.get(self.next).copied()
    }
}

/// A point where threads that have parted meet again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Meeting {
    /// The number of calls in progress where they parted.
    pub depth: usize,
    /// With none, they meet once that call has returned.
    pub block: Option<Block>,
}

/// Why [`Thread::run`] stopped.
pub(crate) enum Event<'m> {
    /// Control went to another block or function. If it could have gone elsewhere, this says
    /// where the ways meet.
    Moved(Option<Meeting>),
    /// The thread stands at a barrier or collective, until [`Thread::complete`] is called.
    Waits(&'m Inst),
    Finished(Lanes),
}

pub(crate) struct Thread<'m> {
    item: Option<WorkItem>,
    frames: Vec<Frame<'m>>,
}

impl<'m> Thread<'m> {
    pub fn start(
        machine: &mut Machine<'m>,
        item: Option<WorkItem>,
        function: FuncId,
        arguments: &[Lanes],
    ) -> Result<Thread<'m>> {
        let mut thread = Thread { item, frames: Vec::new() };
        thread.enter(machine, function, arguments)?;
        Ok(thread)
    }

    fn top(&mut self) -> &mut Frame<'m> {
        self.frames.last_mut().expect("the thread has not finished")
    }

    pub fn is_finished(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether the two stand at one instruction, through the same calls.
    pub fn is_beside(&self, other: &Thread) -> bool {
        let place = |frame: &Frame| (std::ptr::from_ref(frame.function), frame.block, frame.next);
        self.frames.iter().map(place).eq(other.frames.iter().map(place))
    }

    pub fn has_reached(&self, meeting: Meeting) -> bool {
        match (meeting.block, self.frames.last()) {
            (Some(block), Some(top)) => {
                (self.frames.len(), top.block, top.next) == (meeting.depth, block, 0)
            }
            _ => self.frames.len() < meeting.depth,
        }
    }

    /// One scalar operand of the instruction that the thread waits at.
    pub fn operand(&self, inst: &Inst, index: usize) -> u64 {
        self.frames.last().expect("the thread waits").get(inst.args[index])[0]
    }

    /// Ends the current instruction with this result.
    pub fn complete(&mut self, result: &[u64]) {
        let frame = self.top();
        frame.set(frame.current().expect("an instruction is under way"), result);
        frame.next += 1;
    }

    /// Adds where the thread stands to a message.
    pub fn blame(&self, Error(mut message): Error) -> Error {
        if let Some(Frame { function, block, .. }) = self.frames.last() {
            if let Some(inst) = self.frames.last().and_then(Frame::current) {
                message += &format!(", at `{}`", function.display_inst(inst));
            }
            message += &format!(" in {block} of @{}", function.name);
        }
        if let Some(item) = &self.item {
            message += &format!(", work-item {:?} of group {:?}", item.local_id, item.group_id);
        }
        Error(message)
    }

    fn enter(&mut self, machine: &mut Machine<'m>, id: FuncId, arguments: &[Lanes]) -> Result<()> {
        let function = machine.function(id);
        let layout = machine.layout(id);
        if self.frames.len() == MAX_CALL_DEPTH {
            bail!("calls nest more than {MAX_CALL_DEPTH} deep");
        }
        let wanted = function.params().iter().map(|&param| usize::from(function.ty(param).lanes));
        if !wanted.eq(arguments.iter().map(Lanes::len)) {
            bail!("the arguments do not match the parameters of @{}", function.name);
        }
        let slots = SecondaryMap::new();
        let registers = layout.registers.clone();
        let mut frame =
            Frame { function, slots, layout, registers, block: Function::ENTRY, next: 0 };
        for (slot, data) in &function.slots {
            let size = data.size as usize;
            let align = data.align.max(1);
            frame.slots[slot] = machine.memory.reserve(AddressSpace::Private, size, align);
        }
        for (&param, lanes) in function.params().iter().zip(arguments) {
            let ty = numeric(function.ty(param), machine.module.size_type());
            frame.set(param, &lanes.iter().map(|&raw| ty.wrap(raw)).collect::<Lanes>());
        }
        self.frames.push(frame);
        Ok(())
    }

    /// Runs to the next transfer of control, barrier or collective.
    pub fn run(&mut self, machine: &mut Machine<'m>) -> Result<Event<'m>> {
        loop {
            match self.step(machine) {
                Ok(None) => {}
                Ok(Some(event)) => return Ok(event),
                Err(error) => return Err(self.blame(error)),
            }
        }
    }

    fn step(&mut self, machine: &mut Machine<'m>) -> Result<Option<Event<'m>>> {
        let Some(fuel) = machine.fuel.checked_sub(1) else { bail!("out of fuel") };
        machine.fuel = fuel;
        let frame = self.frames.last().expect("the thread has not finished");
        let Some(value) = frame.current() else { return self.leave_block(machine).map(Some) };
        let inst = &frame.function.values[value];
        let result = match inst.op {
            Op::Barrier(_) | Op::Collective(..) => return Ok(Some(Event::Waits(inst))),
            Op::Call(callee) => return self.call(machine, inst, callee, &inst.args),
            Op::CallIndirect => {
                let callee = machine.function_at(frame.get(inst.args[0])[0])?;
                return self.call(machine, inst, callee, &inst.args[1..]);
            }
            Op::CallLanes { callee, lanes } => {
                let mut arguments = frame.get_all(&inst.args);
                let count = arguments[0][0] as i32;
                if count > lanes.into() {
                    bail!("a count of {count} exceeds the lanes");
                }
                for lane in 0..count {
                    let lane = if machine.backwards { count - 1 - lane } else { lane };
                    arguments[0][0] = lane as u64;
                    machine.call_as(self.item, callee, &arguments)?;
                }
                Lanes::new()
            }
            Op::Query(query, dimension) => {
                Lanes::from_elem(machine.answer(self.item.as_ref(), query, dimension)?, 1)
            }
            _ => ops::execute(machine, frame, inst)?,
        };
        self.complete(&result);
        Ok(None)
    }

    fn call(
        &mut self,
        machine: &mut Machine<'m>,
        inst: &Inst,
        callee: FuncId,
        args: &[Value],
    ) -> Result<Option<Event<'m>>> {
        let function = machine.function(callee);
        let arguments = self.top().get_all(args);
        if function.result != inst.ty {
            bail!("@{} returns {}", function.name, function.result);
        }
        if function.imported {
            let result = machine.call(callee, &arguments)?;
            self.complete(&result);
            return Ok(None);
        }
        self.enter(machine, callee, &arguments)?;
        Ok(Some(Event::Moved(Some(Meeting { depth: self.frames.len(), block: None }))))
    }

    fn leave_block(&mut self, machine: &mut Machine<'m>) -> Result<Event<'m>> {
        let depth = self.frames.len();
        let frame = self.top();
        let terminator = &frame.function.blocks[frame.block].terminator;
        let edge = match terminator {
            Terminator::Jump(edge) => edge,
            Terminator::Branch { condition: value, .. } | Terminator::Switch { value, .. } => {
                &terminator.edges()[terminator.edge_taken(frame.get(*value)[0])]
            }
            Terminator::Return(value) => {
                let result = value.map_or(Lanes::new(), |value| frame.get(value).into());
                for slot in frame.function.slots.keys() {
                    machine.memory.free(frame.slots[slot])?;
                }
                self.frames.pop();
                if self.is_finished() {
                    return Ok(Event::Finished(result));
                }
                self.complete(&result);
                return Ok(Event::Moved(None));
            }
            Terminator::Unreachable => bail!("`unreachable` was reached"),
        };
        let meeting = Meeting { depth, block: frame.layout.meeting[frame.block] };
        let arguments = frame.get_all(&edge.args);
        for (&param, lanes) in frame.function.blocks[edge.block].params.iter().zip(&arguments) {
            frame.set(param, lanes);
        }
        (frame.block, frame.next) = (edge.block, 0);
        Ok(Event::Moved(Some(meeting)))
    }
}
