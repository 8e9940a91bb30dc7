//! `heapprof ctl`: switches sampling in running processes.

mod switcher;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use heapprof_format::table::layout::Field;

use self::switcher::Switcher;
use crate::process::live::{Cause, Group, Sampling, TreeFlag, Visit, Wake, deadline_after};
use crate::util::remarks::name_pids;
use crate::util::signals::{self, BlockedSignals};
use crate::util::{output, time};

/// Switch heap sampling on or off in running processes
#[derive(clap::Args)]
#[command(override_usage = "heapprof ctl [OPTIONS] <PID>... <on|off>")]
pub struct Arguments {
    // As two arguments, clap would allow no option between the pids and the switch.
    /// One or more profiled processes, and then what sampling is to be: on or off
    #[arg(required = true, value_name = "PID|on|off", value_parser = parse_word)]
    words: Vec<Word>,
    #[command(flatten)]
    tree: TreeFlag,
    /// Wait this long, then switch back; Ctrl-C switches back early
    #[arg(long = "for", value_name = "TIME", value_parser = time::parse_duration)]
    window: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy)]
enum Word {
    Pid(u32),
    Switch(Switch),
}

fn parse_word(text: &str) -> Result<Word, &'static str> {
    match text.to_lowercase().as_str() {
        "on" => Ok(Word::Switch(Switch::On)),
        "off" => Ok(Word::Switch(Switch::Off)),
        number => number.parse().map(Word::Pid).map_err(|_| "expected a pid, on or off"),
    }
}

/// Returns `None` unless the words are one or more pids, and then a switch.
fn pids_and_switch(words: &[Word]) -> Option<(Vec<u32>, Switch)> {
    let [pids @ .., Word::Switch(switch)] = words else { return None };
    let pids = pids.iter().map(|word| if let Word::Pid(pid) = word { Some(*pid) } else { None });
    Some((pids.collect::<Option<Vec<_>>>().filter(|pids| !pids.is_empty())?, *switch))
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { words, tree, window } = arguments;
    let Some((pids, switch)) = pids_and_switch(&words) else {
        clap::Error::raw(ErrorKind::InvalidValue, "ctl takes one or more pids, and then on or off\n").exit()
    };
    let signals = BlockedSignals::block(signals::TERMINATION);
    let mut group = Group::attach(&pids, tree)?;
    let wanted = match (switch, window) {
        (Switch::Off, _) => Sampling::Off,
        (Switch::On, None) => Sampling::On,
        (Switch::On, Some(window)) => Sampling::Until(deadline_after(window)),
    };
    let (start, start_time) = (Instant::now(), time::now());
    let mut switcher = Switcher::to(wanted);
    let before = switcher.switch_all(&mut group)?;
    let length = window.map(humantime::format_duration);
    let for_length = length.as_ref().map(|length| format!(" for {length}")).unwrap_or_default();
    for (whose, state) in by_state(&before, &group) {
        output::warn(format_args!("sampling in {whose} was {state}, and is {}{for_length}", on_or_off(wanted)));
    }
    let left_out = before.left_out.line();
    left_out.iter().for_each(output::warn);
    let for_option = length.map(|length| format!(" --for {}", length.to_string().replace(' ', ""))).unwrap_or_default();
    warn_of_unswitched_workers(&group, &format!("{}{for_option}", on_or_off(wanted)));
    let Some(window) = window else { return Ok(ExitCode::SUCCESS) };

    let wake = group.wait(window.saturating_sub(start.elapsed()), &signals, |group| switcher.keep_up(group))?;
    if matches!(wake, Wake::GroupEnded) && !group.is_one_process() {
        bail!(group.ending());
    }
    let after = switcher.switch_back(&mut group)?;
    let states: Vec<_> = by_state(&after, &group).map(|(whose, state)| format!("in {whose} is {state}")).collect();
    let (states, sources) = (states.join(", and "), group.as_arguments());
    output::warn(format_args!("sampling {states}; `heapprof top {sources}` shows what was recorded"));
    after.left_out.line().filter(|line| Some(line) != left_out.as_ref()).iter().for_each(output::warn);
    if wanted == Sampling::Off {
        warn_of_workers_left_off(&group, &after, start_time);
    }
    if let Wake::Signal(signal) = wake {
        signals.deliver(signal);
    }
    Ok(ExitCode::SUCCESS)
}

/// Names the processes in which sampling is off, and those in which it is on, each with that word.
fn by_state(visit: &Visit<Sampling>, group: &Group) -> impl Iterator<Item = (String, &'static str)> {
    ["off", "on"].into_iter().filter_map(move |state| {
        let in_state = visit.done.iter().filter(|&&(_, sampling)| on_or_off(sampling) == state);
        let pids: Vec<_> = in_state.map(|(process, _)| process.pid()).collect();
        pids.first()?;
        Some((if group.is_one_process() { group.to_string() } else { name_pids(pids) }, state))
    })
}

/// A master allocates little itself, so somebody who switches only that most likely meant its workers too.
fn warn_of_unswitched_workers(switched: &Group, switch_words: &str) {
    if switched.is_tree() {
        return;
    }
    let Ok(tree) = Group::open(switched.named(), TreeFlag { is_set: true }) else { return };
    let visit = tree.visit(|process| process.table().map(drop));
    // Workers that have changed user cannot be looked into, and may well be profiled.
    let workers = visit.done.iter().map(|(process, ())| process.pid()).chain(visit.left_out.pids(Cause::Denied));
    let (named, workers): (Vec<_>, Vec<_>) = workers.partition(|pid| tree.named().contains(pid));
    if !workers.is_empty() {
        let (named, workers, sources) = (name_pids(named), name_pids(workers), switched.as_arguments());
        output::warn(format_args!(
            "the workers of {named} are not switched ({workers}): `heapprof ctl {sources} {switch_words} --tree` \
             switches them too"
        ));
    }
}

/// A child that was forked during a pause inherited it, and without `--tree` nothing ends it there.
fn warn_of_workers_left_off(switched: &Group, after: &Visit<Sampling>, pause_start: u64) {
    let resumed = after.done.iter().filter(|&&(_, sampling)| sampling != Sampling::Off);
    let resumed: Vec<_> = resumed.map(|(process, _)| process.pid()).collect();
    if switched.is_tree() || resumed.is_empty() {
        return;
    }
    let Ok(tree) = Group::open(&resumed, TreeFlag { is_set: true }) else { return };
    let headers = tree.visit(|process| Ok(process.table()?.header()?)).done;
    let left_off = headers
        .iter()
        .filter(|(_, header)| header.get(Field::Started) >= pause_start && Sampling::of(header) == Sampling::Off);
    let pids: Vec<_> = left_off.map(|(process, _)| process.pid()).collect();
    if !pids.is_empty() {
        let arguments = Vec::from_iter(pids.iter().map(u32::to_string)).join(" ");
        output::warn(format_args!(
            "sampling stays off in {}, which began during the pause: `heapprof ctl {arguments} on` starts it",
            name_pids(pids)
        ));
    }
}

fn on_or_off(sampling: Sampling) -> &'static str {
    if sampling == Sampling::Off { "off" } else { "on" }
}
