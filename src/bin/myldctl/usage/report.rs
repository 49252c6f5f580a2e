//! A timeline summed up by stage and by library.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use myld::trace::Stage;
use serde::Serialize;

use super::stage::{ByName, meaning};
use super::timeline::{CacheEvent, Cost, Timeline};
use super::{ms, short_name};
use crate::failures::{self, Failure};
use crate::output::{FAINT, Name, STRONG, WARNING, count, paint};
use crate::traced::Run;

#[derive(Serialize)]
pub struct Report {
    program: String,
    launches: usize,
    /// The whole command, less the trace's own time.
    command_ns: Option<u64>,
    overhead_ns: u64,
    /// All launches and dlopen calls.
    pub loading: Cost,
    dirty_kib: u64,
    pub cache: Vec<CacheUse>,
    pub stages: Vec<StageUse>,
    /// The slowest first.
    pub libraries: Vec<Library>,
    pub dlopens: Vec<Dlopen>,
    pub advice: Vec<Advice>,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct CacheUse {
    #[serde(flatten)]
    pub event: CacheEvent,
    count: u64,
}

#[derive(Serialize)]
pub struct StageUse {
    pub stage: ByName,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Default, Serialize)]
pub struct Library {
    pub file: String,
    pub ns: u64,
    pub map_ns: u64,
    pub bind_ns: u64,
    pub init_ns: u64,
    faults: u64,
    pub dirty_kib: u64,
    /// The part of that which its constructors added.
    init_dirty_kib: u64,
}

#[derive(Serialize)]
pub struct Dlopen {
    pub file: String,
    calls: u64,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct Advice {
    /// What the work that it avoids or shortens took: the most that it can save.
    pub ns: u64,
    pub change: String,
}

impl Report {
    pub fn new(timeline: &Timeline, run: Option<&Run>) -> Report {
        let (libraries, mut loading) = (libraries(timeline), Cost::default());
        timeline.outermost().for_each(|span| loading.add(span.whole));
        Report {
            program: timeline.spans_of(Stage::Launch).find_map(|span| span.file.clone()).unwrap_or_default(),
            launches: timeline.spans_of(Stage::Launch).count(),
            command_ns: run.map(|run| run.ns.saturating_sub(timeline.overhead_ns)),
            overhead_ns: timeline.overhead_ns,
            loading,
            dirty_kib: libraries.iter().map(|library| library.dirty_kib).sum(),
            cache: timeline.cache.iter().cloned().map(|(event, count)| CacheUse { event, count }).collect(),
            stages: stages(timeline),
            libraries,
            dlopens: dlopens(timeline),
            advice: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn headline(&self) -> String {
        let others = if self.launches > 1 { format!(" ({} launches)", self.launches) } else { String::new() };
        format!(
            "{}{others}: {:.2} ms to load {}, {}, {} KiB dirty",
            short_name(&self.program),
            ms(self.loading.ns),
            count(self.libraries.len(), "file"),
            count(self.loading.faults as usize, "page fault"),
            self.dirty_kib
        )
    }

    pub fn write(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        writeln!(out, "{}", paint(STRONG, self.headline()))?;
        let whole = self.command_ns.map(|ns| format!("The whole command took {:.2} ms. ", ms(ns))).unwrap_or_default();
        writeln!(out, "{whole}Tracing took {:.2} ms more, which no figure includes.", ms(self.overhead_ns))?;
        if self.loading.preemptions > 0 {
            let times = count(self.loading.preemptions as usize, "time");
            let note = format!("Other processes took the processor {times}, and their time is included.");
            writeln!(out, "{}", paint(WARNING, note))?;
        }
        for CacheUse { event: CacheEvent { outcome, mode, reason }, count } in self.cache.iter().take(top) {
            let times = if *count > 1 { format!(", {count} times") } else { String::new() };
            let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
            writeln!(out, "{}", Name::of(format!("Launch cache: {mode} {outcome}{times}{reason}")))?;
        }
        self.write_stages(out)?;
        self.write_libraries(out, top)?;
        self.write_dlopens(out, top)?;
        if !self.failures.is_empty() {
            writeln!(out, "\n{}", paint(STRONG, "Loads that failed"))?;
            failures::write(out, &self.failures)?;
        }
        if !self.advice.is_empty() {
            writeln!(out, "\n{}", paint(STRONG, "What would help most"))?;
        }
        self.advice.iter().try_for_each(|advice| writeln!(out, "{:8.2} ms  {}", ms(advice.ns), advice.change))
    }

    fn write_stages(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n{}", paint(FAINT, "      ms  share  faults  stage"))?;
        self.stages.iter().try_for_each(|&StageUse { stage: ByName(stage), cost: Cost { ns, faults, .. } }| {
            let share = 100.0 * ns as f64 / self.loading.ns.max(1) as f64;
            writeln!(out, "{:8.2} {share:5.0}% {faults:7}  {:8}{}", ms(ns), stage.name(), paint(FAINT, meaning(stage)))
        })
    }

    fn write_libraries(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        writeln!(out, "\n{}", paint(FAINT, "      ms     map    bind    init  faults  dirty KiB  by init  file"))?;
        let (shown, rest) = self.libraries.split_at(top.min(self.libraries.len()));
        let mut line = |libraries: &[Library], name: String| {
            let sum = |figure: fn(&Library) -> u64| libraries.iter().map(figure).sum::<u64>();
            let times = [sum(|it| it.ns), sum(|it| it.map_ns), sum(|it| it.bind_ns), sum(|it| it.init_ns)];
            times.into_iter().try_for_each(|ns| write!(out, "{:8.2}", ms(ns)))?;
            let (faults, dirty, by_init) = (sum(|it| it.faults), sum(|it| it.dirty_kib), sum(|it| it.init_dirty_kib));
            writeln!(out, "{faults:8}{dirty:11}{by_init:9}  {name}")
        };
        shown.chunks(1).try_for_each(|library| line(library, short_name(&library[0].file)))?;
        if rest.is_empty() { Ok(()) } else { line(rest, count(rest.len(), "other")) }
    }

    fn write_dlopens(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        if !self.dlopens.is_empty() {
            writeln!(out, "\n{}", paint(FAINT, "      ms  calls  faults  dlopen, with all that it loaded"))?;
        }
        self.dlopens.iter().take(top).try_for_each(|Dlopen { file, calls, cost }| {
            let name = if file.is_empty() { "the program itself".to_owned() } else { short_name(file) };
            writeln!(out, "{:8.2}{calls:7}{:8}  {name}", ms(cost.ns), cost.faults)
        })
    }
}

fn stages(timeline: &Timeline) -> Vec<StageUse> {
    let mut costs = BTreeMap::<Stage, Cost>::new();
    timeline.spans.iter().for_each(|span| costs.entry(span.stage).or_default().add(span.own()));
    costs.into_iter().map(|(stage, cost)| StageUse { stage: ByName(stage), cost }).collect()
}

fn libraries(timeline: &Timeline) -> Vec<Library> {
    let mut by_file = BTreeMap::<&str, Library>::new();
    for span in timeline.spans.iter().filter(|span| matches!(span.stage, Stage::Map | Stage::Bind | Stage::Init)) {
        let Some(file) = &span.file else { continue };
        let (library, Cost { ns, faults, .. }) = (by_file.entry(file).or_default(), span.own());
        match span.stage {
            Stage::Map => library.map_ns += ns,
            Stage::Bind => library.bind_ns += ns,
            _ => library.init_ns += ns,
        }
        library.ns += ns;
        library.faults += faults;
    }
    for (file, pages) in &timeline.dirty {
        let library = by_file.entry(file).or_default();
        library.dirty_kib =
            pages.before_constructors.max(pages.after_constructors).saturating_mul(myld::arch::page_size() / 1024);
        library.init_dirty_kib =
            library.dirty_kib - pages.before_constructors.saturating_mul(myld::arch::page_size() / 1024);
    }
    let mut libraries: Vec<_> = by_file.into_iter().map(|(file, it)| Library { file: file.to_owned(), ..it }).collect();
    libraries.sort_by_key(|library| Reverse(library.ns));
    libraries
}

fn dlopens(timeline: &Timeline) -> Vec<Dlopen> {
    let mut by_file = BTreeMap::<&str, (u64, Cost)>::new();
    for span in timeline.spans_of(Stage::Dlopen) {
        let (calls, cost) = by_file.entry(span.file.as_deref().unwrap_or_default()).or_default();
        *calls += 1;
        cost.add(span.whole);
    }
    let dlopen = |(file, (calls, cost)): (&str, _)| Dlopen { file: file.to_owned(), calls, cost };
    let mut dlopens: Vec<_> = by_file.into_iter().map(dlopen).collect();
    dlopens.sort_by_key(|dlopen| Reverse(dlopen.cost.ns));
    dlopens
}
