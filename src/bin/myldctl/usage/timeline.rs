//! From MYLD_TRACE's events to nested spans of time, with the trace's own cost taken out.

use std::collections::{BTreeMap, HashMap};

use myld::search::Rule;
use myld::trace::Stage;
use serde::{Deserialize, Serialize};

use super::short_name;
use super::stage::ByName;

#[derive(Deserialize)]
struct Line {
    #[serde(flatten)]
    event: Event,
    pid: u32,
    tid: u32,
    ns: u64,
    overhead_ns: u64,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Begin { stage: ByName, file: Option<String>, faults: u64, preemptions: u64 },
    End { stage: ByName, faults: u64, preemptions: u64 },
    Trying { file: String, rule: Option<String> },
    Dirty { file: String, after: ByName, pages: u64 },
    Cache(CacheEvent),
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct CacheEvent {
    pub outcome: String,
    pub mode: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cost {
    pub ns: u64,
    pub faults: u64,
    pub preemptions: u64,
}

impl Cost {
    fn combine(self, other: Cost, with: fn(u64, u64) -> u64) -> Cost {
        Cost {
            ns: with(self.ns, other.ns),
            faults: with(self.faults, other.faults),
            preemptions: with(self.preemptions, other.preemptions),
        }
    }

    fn less(self, other: Cost) -> Cost {
        self.combine(other, u64::saturating_sub)
    }

    pub fn add(&mut self, other: Cost) {
        *self = self.combine(other, u64::saturating_add);
    }
}

pub struct Span {
    pub stage: Stage,
    pub file: Option<String>,
    pub pid: u32,
    pub tid: u32,
    /// The index of the launch or dlopen that holds it, which may be its own.
    pub outermost: usize,
    pub depth: usize,
    /// The thread's clock and counts at the beginning.
    pub start: Cost,
    pub whole: Cost,
    /// That of the spans directly inside it.
    inner: Cost,
}

impl Span {
    pub fn own(&self) -> Cost {
        self.whole.less(self.inner)
    }

    pub fn label(&self) -> String {
        match &self.file {
            Some(file) => format!("{} {}", self.stage.name(), short_name(file)),
            None => self.stage.name().to_owned(),
        }
    }
}

/// A file's private pages, summed over each time that it was loaded.
#[derive(Clone, Copy, Default)]
pub struct Dirty {
    pub before_constructors: u64,
    pub after_constructors: u64,
}

/// The files that were tried in one folder of LD_LIBRARY_PATH, an RPATH or a RUNPATH, and passed over.
#[derive(Clone, Copy, Default)]
pub struct Misses {
    pub count: u64,
    pub ns: u64,
}

#[derive(Default)]
pub struct Timeline {
    /// Each before those inside it.
    pub spans: Vec<Span>,
    pub dirty: BTreeMap<String, Dirty>,
    pub misses: BTreeMap<String, Misses>,
    /// How often each thing happened, in the order in which each first did.
    pub cache: Vec<(CacheEvent, u64)>,
    /// What the trace itself took, as far as its events tell.
    pub overhead_ns: u64,
}

#[derive(Default)]
struct Thread {
    /// Indices of spans, from the outermost.
    open: Vec<usize>,
    now: Cost,
    /// The file that the last event tried, and when.
    trying: Option<(String, u64)>,
}

impl Timeline {
    /// Passes over lines that it does not know, or that a killed process left unfinished.
    pub fn parse(trace: &[u8]) -> Timeline {
        let (mut timeline, mut threads, mut overheads) = (Timeline::default(), HashMap::new(), HashMap::new());
        for line in trace.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok()) {
            let before = overheads.insert(line.pid, line.overhead_ns).unwrap_or(line.overhead_ns);
            timeline.overhead_ns = timeline.overhead_ns.saturating_add(line.overhead_ns.saturating_sub(before));
            timeline.note(threads.entry((line.pid, line.tid)).or_default(), line);
        }
        threads.values_mut().for_each(|thread| timeline.close_down_to(thread, 0));
        timeline
    }

    fn note(&mut self, thread: &mut Thread, Line { event, pid, tid, ns, overhead_ns }: Line) {
        if matches!(event, Event::Begin { stage: ByName(Stage::Launch), .. }) {
            // The thread has called exec.
            self.close_down_to(thread, 0);
        }
        // Other threads add to the overhead too, which must not turn this one's clock back.
        thread.now.ns = thread.now.ns.max(ns.saturating_sub(overhead_ns));
        let tried = thread.trying.take();
        match event {
            Event::Begin { stage: ByName(stage), file, faults, preemptions } => {
                thread.now = Cost { faults, preemptions, ..thread.now };
                let (depth, start, zero) = (thread.open.len(), thread.now, Cost::default());
                thread.open.push(self.spans.len());
                let outermost = thread.open[0];
                self.spans.push(Span { stage, file, pid, tid, outermost, depth, start, whole: zero, inner: zero });
            }
            Event::End { stage: ByName(stage), faults, preemptions } => {
                thread.now = Cost { faults, preemptions, ..thread.now };
                if let Some(depth) = thread.open.iter().rposition(|&span| self.spans[span].stage == stage) {
                    self.close_down_to(thread, depth);
                }
            }
            Event::Trying { file, rule } => {
                // The search has moved on with the same name, so the try before came to nothing.
                if let Some((earlier, since)) = tried
                    && split(&earlier).1 == split(&file).1
                {
                    let misses = self.misses.entry(split(&earlier).0.to_owned()).or_default();
                    misses.count += 1;
                    misses.ns = misses.ns.saturating_add(thread.now.ns - since);
                }
                let is_systems =
                    [Rule::LdCache, Rule::SystemFolder].iter().any(|it| rule.as_deref() == Some(it.name()));
                thread.trying = (!is_systems).then_some((file, thread.now.ns));
            }
            Event::Dirty { file, after: ByName(after), pages } => {
                let Dirty { before_constructors, after_constructors } = self.dirty.entry(file).or_default();
                let count = if after == Stage::Init { after_constructors } else { before_constructors };
                *count = count.saturating_add(pages);
            }
            Event::Cache(event) => match self.cache.iter_mut().find(|(known, _)| *known == event) {
                Some((_, count)) => *count += 1,
                None => self.cache.push((event, 1)),
            },
        }
    }

    /// A span whose end is not in the trace, because the process ended there, lasts to the thread's last event.
    fn close_down_to(&mut self, thread: &mut Thread, depth: usize) {
        while thread.open.len() > depth
            && let Some(span) = thread.open.pop()
        {
            let whole = thread.now.less(self.spans[span].start);
            self.spans[span].whole = whole;
            if let Some(&outer) = thread.open.last() {
                self.spans[outer].inner.add(whole);
            }
        }
    }

    pub fn spans_of(&self, stage: Stage) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.stage == stage)
    }

    /// The launches, and the dlopen calls that are not inside another span.
    pub fn outermost(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(|span| span.depth == 0)
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((".", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is `NAME STAGE-OR-FILE TID NS OVERHEAD`.
    fn parse(events: &[&str]) -> Timeline {
        let line = |event: &&str| {
            let [name, what, tid, ns, overhead] = event.split(' ').collect::<Vec<_>>()[..] else { panic!("{event}") };
            let what = format!(r#""event":"{name}","stage":"{what}","file":"{what}""#);
            format!(r#"{{{what},"faults":0,"preemptions":0,"pid":1,"tid":{tid},"ns":{ns},"overhead_ns":{overhead}}}"#)
        };
        Timeline::parse(events.iter().map(line).collect::<Vec<_>>().join("\n").as_bytes())
    }

    fn times(timeline: &Timeline) -> Vec<(u64, u64)> {
        timeline.spans.iter().map(|span| (span.whole.ns, span.own().ns)).collect()
    }

    #[test]
    fn inner_spans_and_the_trace_itself_are_taken_out() {
        let timeline =
            parse(&["begin launch 1 100 0", "begin bind 1 120 5", "end bind 1 160 10", "end launch 1 200 15"]);
        assert_eq!((times(&timeline), timeline.overhead_ns), (vec![(85, 50), (35, 35)], 15));
    }

    #[test]
    fn threads_nest_apart_and_unfinished_spans_end() {
        let timeline = parse(&[
            "begin launch 1 0 0",
            "begin dlopen 2 10 0",
            "begin init 1 20 0",
            "end dlopen 2 40 0",
            "end init 3 45 0",
            "begin launch 1 90 0",
        ]);
        assert_eq!(times(&timeline), [(20, 20), (30, 30), (0, 0), (0, 0)]);
        assert_eq!(timeline.outermost().count(), 3);
    }

    #[test]
    fn a_try_is_a_miss_when_the_same_name_is_tried_next() {
        let timeline = parse(&["trying /a/x 1 0 0", "trying /b/x 1 7 0", "trying /a/y 1 9 0", "trying /b/y 1 12 0"]);
        let misses: Vec<_> = timeline.misses.iter().map(|(folder, it)| (folder.as_str(), it.count, it.ns)).collect();
        assert_eq!(misses, [("/a", 2, 10)]);
    }

    #[test]
    fn a_miss_in_a_system_folder_is_none_that_the_user_can_spare() {
        let line = |(file, rule)| {
            format!(r#"{{"event":"trying","file":"{file}","rule":"{rule}","pid":1,"tid":1,"ns":0,"overhead_ns":0}}"#)
        };
        let tries = [("/a/x", "RUNPATH"), ("/lib/x", "system search path"), ("/usr/lib/x", "system search path")];
        let timeline = Timeline::parse(tries.map(line).join("\n").as_bytes());
        assert_eq!(timeline.misses.keys().collect::<Vec<_>>(), ["/a"]);
    }
}
