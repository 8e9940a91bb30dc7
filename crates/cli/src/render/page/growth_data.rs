//! The verdict on a series of dumps, in the form that data.js reads.

use heapprof_format::units::printable;
use serde_json::{Value, json};

use crate::analysis::growth::{Growth, History, Point, Ranking, Row, SharedFrame};
use crate::analysis::{Measure, SiteId, Stacks, Subject};

const GROWING_SHOWN: usize = 50;
const OTHERS_SHOWN: usize = 10;
const CALLERS_SHOWN: usize = 10;

pub fn of(growth: &Growth, stacks: &Stacks, subject: &Subject) -> Value {
    let measure = subject.measure(&History::judged_type());
    let writer = Writer { stacks, measure: Measure { is_change: false, ..measure }, is_timed: growth.is_timed };
    let history = |(history, ranking): &(History, Ranking)| {
        let point = |point: &Point| (point.seconds, point.live, point.resident.filter(|_| !point.resident_is_old));
        let mut data = writer.ranking(ranking);
        data["title"] = printable(&history.describe()).into();
        data["pid"] = history.pid.into();
        data["points"] = json!(Vec::from_iter(history.points.iter().map(point)));
        data
    };
    let mut data = writer.ranking(&growth.whole);
    data["isTimed"] = growth.is_timed.into();
    data["histories"] = growth.processes.iter().map(history).collect();
    data
}

struct Writer<'a> {
    stacks: &'a Stacks,
    measure: Measure,
    is_timed: bool,
}

impl Writer<'_> {
    fn ranking(&self, Ranking { verdict, growing, undecided, others, findings }: &Ranking) -> Value {
        json!({
            "verdict": verdict.name(),
            "conclusion": verdict.conclusion(growing, &self.measure, self.is_timed),
            "growingCount": growing.len(),
            "growing": Vec::from_iter(growing.iter().take(GROWING_SHOWN).map(|row| self.row(row))),
            "undecided": Vec::from_iter(undecided.iter().take(OTHERS_SHOWN).map(|row| self.row(row))),
            "others": Vec::from_iter(others.iter().take(OTHERS_SHOWN).map(|row| self.row(row))),
            "findings": findings,
        })
    }

    fn row(&self, row: &Row) -> Value {
        let Self { stacks, measure, is_timed } = self;
        let rate = measure.show_rate(row.rate, if *is_timed { "s" } else { "dump" });
        let frame = |frame: &SharedFrame| (frame.site.0, frame.follows_gap);
        let callers = row.callers(stacks);
        let caller = |&(site, rise): &(SiteId, i64)| (site.0, measure.show_change(rise));
        json!({
            "verdict": if row.trend.is_growing() { &rate } else { row.trend.name() },
            "summary": printable(&row.summarise(stacks)),
            "rise": measure.show_change(row.rise),
            "margin": measure.margin(row.variance).unwrap_or_default(),
            "latest": measure.show(row.latest),
            "values": row.values,
            "frames": Vec::from_iter(row.shared_frames(stacks).iter().map(frame)),
            "lead": row.lead(stacks).map(|site| site.0),
            "callers": Vec::from_iter(callers.iter().take(CALLERS_SHOWN).map(caller)),
            "callerCount": callers.len(),
            "paths": row.paths.len(),
            "pids": row.pids,
        })
    }
}
