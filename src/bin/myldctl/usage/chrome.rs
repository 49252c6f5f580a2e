//! A timeline in Chrome's Trace Event Format.

use myld::trace::Stage;
use serde_json::{Value, json};

use super::timeline::{Span, Timeline};

pub fn trace(timeline: &Timeline) -> Value {
    let origin = timeline.spans.iter().map(|span| span.start.ns).min().unwrap_or_default();
    let microseconds = |ns: u64| ns as f64 / 1e3;
    let complete = |span: &Span| {
        json!({
            "ph": "X",
            "name": span.label(),
            "cat": span.stage.name(),
            "pid": span.pid,
            "tid": span.tid,
            "ts": microseconds(span.start.ns - origin),
            "dur": microseconds(span.whole.ns),
            "args": { "file": span.file, "page faults": span.whole.faults },
        })
    };
    let process_name =
        |span: &Span| json!({ "ph": "M", "name": "process_name", "pid": span.pid, "args": { "name": span.file } });
    let names = timeline.spans_of(Stage::Launch).map(process_name);
    let events: Vec<Value> = names.chain(timeline.spans.iter().map(complete)).collect();
    json!({ "displayTimeUnit": "ms", "traceEvents": events })
}
