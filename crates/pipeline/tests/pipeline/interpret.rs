use std::cell::Cell;

use manylane_interp::{Lanes, Machine};
use manylane_pipeline::{BufferLayout, ErrorKind, Lowered, Program, Result, Service, runtime};
use manylane_pipelinegen::{Argument, Case};

/// What a call did besides writing its outputs.
pub struct Outcome {
    pub arguments: Vec<Argument>,
    pub instructions: u64,
    pub heap_bytes: u64,
    pub allocations: u32,
}

/// Calls a pipeline as `Pipeline` does: again without its assumptions, if they do not hold. An access
/// outside a buffer is an error of the kind `Internal`.
pub fn interpret(case: &Case) -> Result<Outcome> {
    interpret_on(case, &crate::machine())
}

pub fn interpret_on(case: &Case, machine: &manylane_pipeline::Machine) -> Result<Outcome> {
    let run =
        |program: &Program| call(program.lower("entry", &case.facts, machine)?, &case.arguments);
    match run(&case.program) {
        Err(error) if error.kind() == ErrorKind::Assumption => {
            run(&case.program.without_assumptions())
        }
        outcome => outcome,
    }
}

fn call(lowered: Lowered, arguments: &[Argument]) -> Result<Outcome> {
    let module = manylane_ir::verify(lowered.module).unwrap();
    let blocks = Cell::new(0);
    let heap_bytes = Cell::new(0);
    let allocations = Cell::new(0);
    let mut machine = Machine::new(&module);
    machine.fuel = 2_000_000;
    machine.provide(runtime::ALLOCATE, |machine, args| {
        blocks.set(blocks.get() + 1);
        allocations.set(allocations.get() + 1);
        heap_bytes.set(heap_bytes.get().max(args[0][0]));
        Ok(Lanes::from_elem(machine.memory.allocate(vec![0xcd; args[0][0] as usize]), 1))
    });
    machine.provide(runtime::FREE, |machine, args| {
        blocks.set(blocks.get() - 1);
        machine.memory.free(args[0][0]).map(|_| Lanes::new())
    });
    machine.provide(runtime::PARALLEL_FOR, |machine, args| {
        let task = machine.function_at(args[0][0])?;
        let mut status = 0;
        // Backwards, to show up a task that relies on an earlier one.
        for index in (0..args[2][0] as i32).rev() {
            status |= machine.call_scalars(task, &[args[1][0], index as u64])?;
        }
        Ok(Lanes::from_elem(status, 1))
    });

    // Nothing is ever recalled.
    machine.provide(runtime::SERVE, |machine, args| {
        if let Service::Recall { .. } = lowered.services[args[1][0] as usize] {
            let last = machine.memory.read(args[2][0] + 8 * (args[3][0] - 1), 8)?;
            let ticket = u64::from_le_bytes(last.try_into().unwrap());
            machine.memory.write(ticket, &(-1i32).to_le_bytes())?;
        }
        Ok(Lanes::new())
    });

    let layout = BufferLayout::of(64);
    let mut arguments = arguments.to_vec();
    let mut hosts = Vec::new();
    let mut pointers = Vec::new();
    for argument in &arguments {
        let bytes = match argument {
            Argument::Scalar(bits) => bits.to_le_bytes().to_vec(),
            Argument::Array(array) => {
                let dims = array
                    .dims
                    .iter()
                    .flat_map(|it| [it.min, it.extent, it.stride, 0])
                    .flat_map(i32::to_le_bytes);
                let host = machine.memory.allocate(array.bytes.clone());
                let dims = machine.memory.allocate(dims.collect::<Vec<_>>());
                let mut buffer = vec![0; layout.size];
                buffer[layout.host as usize..][..8].copy_from_slice(&host.to_le_bytes());
                buffer[layout.dims as usize..][..8].copy_from_slice(&dims.to_le_bytes());
                hosts.push(host);
                buffer
            }
        };
        pointers.extend(machine.memory.allocate(bytes).to_le_bytes());
    }
    let context = [0; 8];
    let pointers = machine.memory.allocate([&pointers[..], &context].concat());
    let fuel = machine.fuel;
    let status = machine
        .call_scalars(module.find_function("entry").unwrap(), &[pointers])
        .map_err(|error| ErrorKind::Internal.error(error.0))?;
    assert_eq!(blocks.get(), 0, "storage leaks");
    if status != 0 {
        return Err(lowered.failures[status as usize - 1].error());
    }
    let arrays = arguments
        .iter_mut()
        .filter_map(|it| if let Argument::Array(array) = it { Some(array) } else { None });
    for (array, host) in arrays.zip(hosts) {
        array.bytes = machine.memory.free(host).unwrap();
    }
    Ok(Outcome {
        arguments,
        instructions: fuel - machine.fuel,
        heap_bytes: heap_bytes.get(),
        allocations: allocations.get(),
    })
}
