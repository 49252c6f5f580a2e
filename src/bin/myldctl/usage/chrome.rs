//! A timeline in Chrome's Trace Event Format.

use serde_json::{Value, json};

use super::short_name;
use super::timeline::{Span, Stage, Timeline};

pub fn trace(timeline: &Timeline) -> Value {
    let origin = timeline.spans.iter().map(|span| span.start.ns).min().unwrap_or_default();
    let microseconds = |ns: u64| ns as f64 / 1e3;
    let complete = |span: &Span| {
        json!({
            "ph": "X",
            "name": label(span),
            "cat": span.stage,
            "pid": span.pid,
            "tid": span.tid,
            "ts": microseconds(span.start.ns - origin),
            "dur": microseconds(span.whole.ns),
            "args": { "file": span.file, "page faults": span.whole.faults },
        })
    };
    let process_name =
        |span: &Span| json!({ "ph": "M", "name": "process_name", "pid": span.pid, "args": { "name": span.file } });
    let names = timeline.spans.iter().filter(|span| span.stage == Stage::Launch).map(process_name);
    let events: Vec<Value> = names.chain(timeline.spans.iter().map(complete)).collect();
    json!({ "displayTimeUnit": "ms", "traceEvents": events })
}

pub fn label(span: &Span) -> String {
    let stage = span.stage.description().0;
    span.file.as_deref().map_or_else(|| stage.to_owned(), |file| format!("{stage} {}", short_name(file)))
}
