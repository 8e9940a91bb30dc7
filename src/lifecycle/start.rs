//! Starting up. The first part runs at the first call, which can come before our constructor and from deep inside libc.
//! What needs libc's own locks waits for the constructor.

use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::table::layout::{Field, TextKey};

use super::{Phase, environment, exit, family, fork, live_file};
use crate::hooks::intercept::{self, Counting};
use crate::report::log;
use crate::sampler::{Rate, policy};
use crate::settings::{self, Scope, Settings};
use crate::sys::{process, sandbox};
use crate::tables::backing::Backing;
use crate::tables::{filter, shared};
use crate::thread::{self, Guard};
use crate::{cpu, dumps, errand, hooks, interpreter, leak_check, redirect, stats, unwind};

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    let phase = super::phase();
    _ = errand::run(|| {
        if settings::get().is_some_and(|settings| settings.is_enabled) {
            family::announce();
        }
        if phase == Phase::Recording {
            exit::register();
            fork::register();
            dumps::helper::start();
        }
    });
}

/// Returns whether this process is profiled.
pub fn start() -> bool {
    hooks::next::resolve();
    sandbox::note_main_thread();
    // A setuid program must not write files where its caller's environment says.
    if process::auxiliary(libc::AT_SECURE) != 0 {
        return false;
    }
    let started = errand::run(|| {
        std::panic::set_hook(Box::new(|panic| log::say_briefly(format_args!("Internal error: {panic}"))));
        let (settings, messages) = settings::load(&environment::ThisProcess);
        let family = family::join(&messages);
        log::open(settings);
        if !family.has_seen_these_settings {
            log::say_lines(&messages);
        }
        if !settings.is_enabled || !settings.follows_children && !family::is_first() {
            return false;
        }
        if redirect::sanitizer::stands_aside() {
            return false;
        }
        if settings.rate == Some(Rate::EXACT) {
            filter::expect_every_block();
        }
        if settings.scope == Scope::Explicit {
            intercept::set_counting(Counting::ApiOnly);
        }
        let guard = Guard::enter();
        begin_profile(settings, settings.starts_active, &guard);
        stats::allocator::trust_this_process();
        unwind::stack::prepare();
        interpreter::prepare();
        let faults = leak_check::start(settings);
        if !family.has_seen_these_settings {
            log::say_lines(&faults);
        }
        unwind::modules::start(&guard);
        // SAFETY: making a thread would have started the profile.
        unsafe { cpu::start(settings, &guard) };
        redirect::start(settings, &guard);
        warn_of_unseen_exit(settings);
        true
    });
    started.unwrap_or_else(|failure| {
        log::say_briefly(format_args!("Cannot start profiling: {failure}"));
        false
    })
}

/// Go's runtime leaves by a system call of its own, so now is the only time to say why nothing will follow.
fn warn_of_unseen_exit(settings: &Settings) {
    if family::is_first() && !settings.persists && settings.writes_final && environment::is_go_program() {
        log::say("A Go program exits without libc, so there will be no summary; `heapprof run` collects its C heap");
    }
}

/// Gives this process a table of its own, and starts its sampling.
pub fn begin_profile(settings: &Settings, is_active: bool, guard: &Guard) {
    let is_persisted = settings.persists && live_file::create(settings, guard);
    if !is_persisted {
        // Without it only other processes lose out, and the command tells them why.
        _ = Backing::in_memory().and_then(|backing| shared::share(backing, guard));
    }
    let (pid, now) = (family::pid(), process::now());
    shared::header(Field::Pid).store(pid.into(), Relaxed);
    shared::header(Field::ParentPid).store(process::parent_id().unwrap_or(0).into(), Relaxed);
    shared::header(Field::Started).store(now, Relaxed);
    shared::append_text(TextKey::Host, &process::host_name(), guard);
    shared::append_text(TextKey::Command, family::command(), guard);
    shared::append_text(TextKey::Prefix, &family::resolve(&settings.prefix), guard);

    let thread = thread::current();
    thread.random.reseed_process(settings.seed.unwrap_or(now ^ u64::from(pid) << 40));
    thread.gap.discard();
    thread.slow_gap.discard();
    policy::start(settings.rate, is_active);
    shared::header(Field::Partial).store((settings.scope == Scope::Explicit).into(), Relaxed);
    stats::histogram::start(settings.prints_stats);
    dumps::growth::start(settings);
}
