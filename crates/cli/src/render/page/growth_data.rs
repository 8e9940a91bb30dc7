//! The verdict on a series of dumps, in the form that series.js reads.

use heapprof_format::units::printable;
use serde_json::{Value, json};

use crate::analysis::growth::{Growth, History, Point, Row};
use crate::analysis::{Measure, Stacks, Subject};

const GROWING_SHOWN: usize = 50;
const OTHERS_SHOWN: usize = 10;

pub fn of(growth: &Growth, stacks: &Stacks, subject: &Subject) -> Value {
    let measure = Measure { name: String::new(), unit: "bytes".into(), estimated: subject.estimated, is_change: false };
    let history = |history: &History| {
        let point = |point: &Point| (point.seconds, point.live, point.resident.filter(|_| !point.resident_is_old));
        let points: Vec<_> = history.points.iter().map(point).collect();
        json!({"title": printable(&history.describe()), "points": points})
    };
    let row = |row: &Row| {
        let rate = measure.show_rate(row.rate, if growth.is_timed { "s" } else { "dump" });
        json!({
            "verdict": if row.trend.is_growing() { &rate } else { row.trend.name() },
            "summary": printable(&stacks.summarise(row.stack)),
            "rise": measure.show_change(row.rise),
            "latest": measure.show(row.latest),
            "values": row.values,
            "sites": stacks[row.stack].iter().map(|site| site.0).collect::<Vec<_>>(),
        })
    };
    json!({
        "isTimed": growth.is_timed,
        "histories": growth.histories.iter().map(history).collect::<Vec<_>>(),
        "growingCount": growth.growing.len(),
        "growing": growth.growing.iter().take(GROWING_SHOWN).map(row).collect::<Vec<_>>(),
        "others": growth.others.iter().take(OTHERS_SHOWN).map(row).collect::<Vec<_>>(),
        "findings": growth.findings,
    })
}
