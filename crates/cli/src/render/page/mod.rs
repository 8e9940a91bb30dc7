//! Builds the HTML report: markup, style and scripts from the files beside this one, and the figures as JSON.

mod growth_data;

use std::time::{Duration, UNIX_EPOCH};

use heapprof_format::Origin;
use heapprof_format::units::{printable, shortened};
use serde_json::{Value, json};

use super::palette;
use super::text::{markup, without_arguments};
use crate::analysis::growth::Growth;
use crate::analysis::{Column, Measure, Site, Stacks, Subject};

const BODY: &str = include_str!("body.html");
const STYLE: &str = include_str!("style.css");
const SCRIPTS: [&str; 6] = [
    include_str!("elements.js"),
    include_str!("model.js"),
    include_str!("flame.js"),
    include_str!("functions.js"),
    include_str!("series.js"),
    include_str!("main.js"),
];

/// With this policy, the browser itself keeps the page from loading anything.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub struct Page {
    pub subject: Subject,
    pub stacks: Stacks,
    /// Each sample type, with its value for each stack.
    pub columns: Vec<(Measure, Column)>,
    /// The index of the column that the page shows first.
    pub shown_type: usize,
    pub by_line: bool,
    pub growth: Option<Growth>,
}

impl Page {
    pub fn html(&self) -> String {
        let title = markup(&self.subject.processes);
        // Once every `<` is escaped, nothing in a name can end the script element.
        let data = self.data().to_string().replace('<', "\\u003c");
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{CONTENT_SECURITY_POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{title} - heapprof</title>\n<style>\n{STYLE}</style>\n</head>\n\
             <body>\n{BODY}<script id=\"data\" type=\"application/json\">{data}</script>\n\
             <script>\n\"use strict\";\n{}</script>\n</body>\n</html>\n",
            SCRIPTS.concat()
        )
    }

    /// The figures, in the form that model.js reads.
    fn data(&self) -> Value {
        let Self { subject, stacks, .. } = self;
        let site = |site: &Site| {
            let name = &stacks[site.function];
            let short = without_arguments(name);
            let short = (short != name).then(|| printable(&short).into_owned());
            json!([
                site.function.0,
                site.place.0,
                site.line,
                palette::of_frame(stacks, site),
                short,
                u8::from(site.is_named)
            ])
        };
        let (order, paths) = self.paths();
        let column = |(measure, Column { values, .. }): &(Measure, Column)| {
            let values: Vec<_> = order.iter().map(|&stack| values[stack].to_string()).collect();
            json!({"name": printable(&measure.name), "unit": printable(&measure.unit), "values": values.join(" ")})
        };
        json!({
            "title": printable(&subject.processes),
            "facts": self.facts(),
            "warnings": subject.warnings,
            "estimated": subject.estimated,
            "isChange": self.columns.iter().any(|(measure, _)| measure.is_change),
            "byLine": self.by_line,
            "shownType": self.shown_type,
            "names": stacks.names().iter().map(|name| printable(name)).collect::<Vec<_>>(),
            "sites": stacks.sites().iter().map(site).collect::<Vec<_>>(),
            "paths": paths,
            "types": self.columns.iter().map(column).collect::<Vec<_>>(),
            "growth": self.growth.as_ref().map(|growth| growth_data::of(growth, stacks, subject)),
        })
    }

    /// Encodes the stacks compactly, and returns their ids in the order of the text. Each stack is written as the
    /// number of outer frames that it shares with the one before, and then its other sites from the outside in, all in
    /// base 36.
    fn paths(&self) -> (Vec<usize>, String) {
        let has_value = |&(stack, _): &(usize, _)| self.columns.iter().any(|(_, column)| column.values[stack] != 0);
        let mut stacks: Vec<_> = self.stacks.all().enumerate().filter(has_value).collect();
        stacks.sort_unstable_by(|(_, left), (_, right)| left.iter().rev().cmp(right.iter().rev()));
        let (mut text, mut before) = (String::new(), &[][..]);
        for &(_, stack) in &stacks {
            let shared = stack.iter().rev().zip(before.iter().rev()).take_while(|(own, other)| own == other).count();
            push_base_36(&mut text, shared as u32);
            for site in stack.iter().rev().skip(shared) {
                text.push(' ');
                push_base_36(&mut text, site.0);
            }
            text.push(';');
            before = stack;
        }
        (stacks.into_iter().map(|(stack, _)| stack).collect(), text)
    }

    /// The facts at the top of the page, each as a heading and a value.
    fn facts(&self) -> Vec<(&str, String)> {
        let Subject { origins, resident, base, .. } = &self.subject;
        let first = |field: fn(&Origin) -> &Option<String>| origins.iter().find_map(|origin| field(origin).clone());
        let time = origins.iter().filter_map(|origin| origin.time).max();
        let time = time.map(|time| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(time)));
        let facts = [
            ("Command", first(|origin| &origin.command).map(|command| shortened(&command, 300))),
            ("Host", first(|origin| &origin.host)),
            ("Taken", time.map(|time| time.to_string())),
            ("Resident size", resident.clone()),
            ("Change since", base.clone()),
            ("Filtered", self.stacks.is_filtered().then(|| "by --focus or --ignore".into())),
            ("Figures", self.subject.estimated.then(|| "estimated from samples (~)".into())),
        ];
        facts.into_iter().filter_map(|(heading, value)| Some((heading, value?))).collect()
    }
}

fn push_base_36(text: &mut String, number: u32) {
    if number >= 36 {
        push_base_36(text, number / 36);
    }
    text.extend(char::from_digit(number % 36, 36));
}
