//! OpenCL C in, results out, on the CPU device. Each topic is a module, and shares [`harness`].

mod accesses;
mod api;
mod batches;
mod builtins;
mod checks;
mod command;
mod cpu_device;
mod gpu;
mod guarded;
mod harness;
mod hexagon;
mod idioms;
mod integers;
mod language;
mod large;
mod launches;
mod math;
mod offload;
mod pipelines;
mod random;
mod source;
mod spirv;
mod targets;
mod tuning;
mod variants;
mod waiting;
