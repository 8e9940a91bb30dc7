//! A progress bar on stderr, which appears only on a terminal and only once the work has proved slow.

use std::io::{IsTerminal, stderr};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use heapprof_format::units::printable;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);

/// Erased when dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that draws, since one step can take seconds. Dropping the sender ends it.
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start(job: &'static str, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_prefix(job);
        let painter = stderr().is_terminal().then(|| paint(bar.clone())).flatten();
        Self { bar, painter }
    }

    /// Begins the next step, which works on `item`.
    pub fn advance(&self, item: &str) {
        self.bar.set_message(printable(item).into_owned());
        self.bar.inc(1);
    }

    pub fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), painter: None }
    }
}

fn paint(bar: ProgressBar) -> Option<(Sender<()>, JoinHandle<()>)> {
    let (running, ended) = mpsc::channel();
    let still_running_after = move |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    let painter = thread::Builder::new().spawn(move || {
        if still_running_after(PATIENCE) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            while still_running_after(REDRAW) {
                bar.tick();
            }
        }
    });
    Some((running, painter.ok()?))
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((running, painter)) = self.painter.take() {
            drop(running);
            _ = painter.join();
        }
        self.bar.finish_and_clear();
    }
}
