//! How fast a device's memory is.

use std::time::Instant;

use manylane_api::{Context, Device};
use manylane_runtime::{Command, Region, Result};

/// More than most caches hold.
const BYTES: usize = 256 << 20;
const ROUNDS: usize = 3;

/// The bytes a second that a large copy reads and writes on the device of this name, if it has the room.
pub fn of(name: &str) -> Option<f64> {
    measure(Device::all().find(|device| device.info().name == name)?).ok()
}

fn measure(device: &Device) -> Result<f64> {
    let context = Context::new(device)?;
    let (from, to) = (context.zeros::<u8>(BYTES)?, context.zeros::<u8>(BYTES)?);
    let [from, to] = [&from, &to].map(|buffer| || Region::whole(buffer.raw()));
    // Pages that have never been written are all one page.
    context.queue().run(Command::fill(from(), &[1])?, &[])?;
    let mut least = f64::INFINITY;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        context.queue().run(Command::copy(from(), to())?, &[])?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok(2.0 * BYTES as f64 / least)
}
