//! `libheapprof.so`: samples the allocations of the program that it is loaded into.
//!
//! docs/architecture.md says where everything lives, and what code on each path may call.

// A test binary must not hook its own allocator, so it exports nothing and reaches only what it tests.
#![cfg_attr(test, allow(dead_code))]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("heapprof runs on x86-64 Linux with glibc");

mod api;
mod arch;
mod cpu;
mod dumps;
mod errand;
mod hooks;
mod interpreter;
mod leak_check;
mod lifecycle;
mod lock;
mod private_heap;
mod recorder;
mod redirect;
mod report;
mod sampler;
mod settings;
mod stats;
mod sys;
mod tables;
mod thread;
mod unwind;
