//! Queues and buffers on devices that have memory of their own and asynchronous streams.
#![allow(unsafe_code)]

mod mock;

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use manylane_runtime::*;

struct Rig {
    brake: mock::Brake,
    /// One on the CPU, and one on each of two mocks.
    queues: [Queue; 3],
    buffer: Buffer,
    reported: Arc<Mutex<Vec<Error>>>,
}

const SIZE: usize = 64;

impl Rig {
    fn new() -> Rig {
        let brake = mock::Brake::default();
        let reported = Arc::new(Mutex::new(Vec::new()));
        let devices = [Device::cpu().unwrap(), mock::open(&brake), mock::open(&brake)];
        let log = reported.clone();
        let listener: ErrorListener =
            Box::new(move |error| log.lock().unwrap().push(error.clone()));
        let context = Context::with_listener(&devices, Some(listener)).unwrap();
        let options = QueueOptions { profiling: true, ..QueueOptions::default() };
        let queues = devices.map(|device| Queue::new(&context, &device, options).unwrap());
        Rig { brake, queues, buffer: Buffer::new(&context, SIZE).unwrap(), reported }
    }

    fn fill(
        &self,
        queue: usize,
        range: std::ops::Range<usize>,
        byte: u8,
        after: &[Event],
    ) -> Event {
        let region = Region::new(&self.buffer, range.start, range.len()).unwrap();
        self.queues[queue].enqueue(Command::fill(region, &[byte]).unwrap(), after).unwrap()
    }

    fn read(&self, queue: usize) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        self.queues[queue].read(Region::whole(&self.buffer), &mut bytes).unwrap();
        bytes
    }
}

#[test]
fn bytes_follow_commands_from_device_to_device() {
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut last = rig.fill(0, 0..SIZE, 0, &[]);
    let mut expected = [0; SIZE];
    for byte in 1..200 {
        let start = random.usize(..SIZE);
        let range = start..random.usize(start + 1..=SIZE);
        expected[range.clone()].fill(byte);
        last = rig.fill(random.usize(..3), range, byte, &[last]);
        if random.u8(..8) == 0 {
            last.wait().unwrap();
            assert_eq!(rig.read(random.usize(..3)), expected);
        }
    }
}

#[test]
fn commands_in_flight_run_and_finish_in_order_though_nobody_waits() {
    let rig = Rig::new();
    let (sender, finished) = mpsc::channel();
    let held = rig.brake.write().unwrap();
    let events = [1, 2, 3].map(|byte| rig.fill(1, 0..SIZE, byte, &[]));
    assert_eq!(
        events.each_ref().map(Event::stage),
        [Stage::Running, Stage::Submitted, Stage::Submitted]
    );
    for (number, event) in events.iter().enumerate() {
        let sender = sender.clone();
        event.on_stage(Stage::Finished, move |_| sender.send(number).unwrap());
    }
    drop(held);
    assert_eq!(
        [(); 3].map(|()| finished.recv_timeout(Duration::from_secs(20)).unwrap()),
        [0, 1, 2]
    );
    let times = events.iter().flat_map(|event| {
        [Stage::Running, Stage::Finished].map(|stage| event.time(stage).unwrap())
    });
    assert!(times.is_sorted());
}

#[test]
fn a_panic_or_a_fault_fails_its_command_and_is_reported_once() {
    for byte in [mock::PANIC, mock::FAULT] {
        let rig = Rig::new();
        let failed = rig.fill(1, 0..SIZE, byte, &[]);
        let dependant = rig.fill(2, 0..SIZE, 1, std::slice::from_ref(&failed));
        assert_eq!(dependant.wait().unwrap_err().kind, ErrorKind::DependencyFailed);
        rig.fill(1, 0..SIZE, 2, &[]);
        assert_eq!(rig.queues[1].finish().unwrap_err().kind, ErrorKind::OutOfResources);
        assert_eq!((rig.queues[1].finish(), rig.queues[2].finish()), (Ok(()), Ok(())));
        assert_eq!(*rig.reported.lock().unwrap(), [failed.error().unwrap().clone()]);
        assert_eq!(rig.read(0), [2; SIZE]);
    }
}

#[test]
fn the_error_of_a_chain_of_commands_does_not_grow() {
    let queue = &Rig::new().queues[0];
    let first = Event::user(queue.context());
    let follow = |event: &Event| queue.marker(std::slice::from_ref(event)).ok();
    let chain: Vec<Event> = std::iter::successors(follow(&first), follow).take(5).collect();
    first.signal(Err(Error::new(ErrorKind::OutOfResources, "no room"))).unwrap();
    let expected = "an event that the command waits for has failed: no room";
    assert_eq!(chain[4].wait().unwrap_err().message, expected);
}

#[test]
fn a_read_only_buffer_is_not_fetched_back_after_a_launch() {
    let rig = Rig::new();
    let program = Program::from_source(rig.buffer.context(), "kernel void k(global int *p) {}");
    program.build("").unwrap();
    let kernel = program.kernel("k").unwrap();
    rig.fill(0, 0..SIZE, 1, &[]).wait().unwrap();
    for (buffer, expected) in [(rig.buffer.read_only(), 1), (rig.buffer.clone(), mock::SCRIBBLE)] {
        let range = NdRange::new(&[1]).unwrap();
        // SAFETY: the mock stays within the buffer.
        let launch = unsafe { rig.queues[1].launch(&kernel, vec![Arg::from(&buffer)], &range) };
        launch.unwrap().wait().unwrap();
        assert_eq!(rig.read(0), [expected; SIZE]);
    }
}
