//! CPU samples. Each thread has a timer on its own CPU clock, whose signal records the stack that it interrupts.

#![allow(unsafe_code)]

mod kernel;
mod sampler;
pub mod timers;
mod workspace;

pub use sampler::CpuSampler;
