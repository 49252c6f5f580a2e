//! The changes that would save most, each with the time that it bears on.

use std::cmp::Reverse;

use myld::trace::Stage;

use super::report::{Advice, Report};
use super::short_name;
use super::timeline::Timeline;
use crate::output::{Name, count};

const MOST: usize = 4;
/// A change is not worth naming for less than this share of the loading time.
const LEAST_PERCENT: u64 = 4;

pub fn for_launch(timeline: &Timeline, report: &Report) -> Vec<Advice> {
    // A load that failed needs mending, not tuning.
    if timeline.spans_of(Stage::Commit).next().is_none() {
        return Vec::new();
    }
    let candidates = [cache(timeline, report), search(timeline), binding(report), constructors(timeline, report)];
    let mut advice: Vec<_> = candidates.into_iter().flatten().collect();
    advice.retain(|advice| advice.ns > report.loading.ns / 100 * LEAST_PERCENT);
    advice.sort_by_key(|advice| Reverse(advice.ns));
    advice.truncate(MOST);
    advice
}

fn cache(timeline: &Timeline, report: &Report) -> Option<Advice> {
    let happened = |outcome: &str| report.cache.iter().map(|it| &it.event).find(|event| event.outcome == outcome);
    let at_launch = |stages: &[Stage]| {
        let spans = timeline.spans.iter().filter(|span| timeline.spans[span.outermost].stage == Stage::Launch);
        spans.filter(|span| stages.contains(&span.stage)).map(|span| span.own().ns).sum()
    };
    let (stages, change): (&[Stage], _) = match (happened("hit"), happened("recorded")) {
        (Some(hit), _) if hit.mode == "image" => return None,
        (Some(_), _) => (
            &[Stage::Replay, Stage::Map, Stage::Bind],
            "Set MYLD_CACHE=image: data pages come fixed up, and stay clean and shared.",
        ),
        (None, Some(_)) => (
            &[Stage::Find, Stage::Bind, Stage::Record],
            "Run it again: this launch was recorded, and the next one uses the cache.",
        ),
        (None, None) => {
            (&[Stage::Find, Stage::Bind], "Set MYLD_CACHE=closure: later launches skip the search and all lookups.")
        }
    };
    Some(Advice { ns: at_launch(stages), change: change.to_owned() })
}

fn search(timeline: &Timeline) -> Option<Advice> {
    let (worst, _) = timeline.misses.iter().max_by_key(|(_, misses)| misses.ns)?;
    let tries = count(timeline.misses.values().map(|misses| misses.count as usize).sum(), "try");
    let change = format!("Shorten LD_LIBRARY_PATH or the RUNPATHs: {tries} in vain, as in {}.", Name::of(worst));
    Some(Advice { ns: timeline.misses.values().map(|misses| misses.ns).sum(), change })
}

fn binding(report: &Report) -> Option<Advice> {
    let library = report.libraries.iter().max_by_key(|library| library.bind_ns)?;
    let name = short_name(&library.file);
    let change = format!("Give {name} fewer fixups: -fvisibility=hidden, -Bsymbolic-functions, fewer pointer tables.");
    Some(Advice { ns: library.bind_ns, change })
}

/// What dlopen loads is what the user asked for, so there is nothing of it to put off.
fn constructors(timeline: &Timeline, report: &Report) -> Option<Advice> {
    let library = report.libraries.iter().max_by_key(|library| library.init_ns)?;
    let span = timeline.spans_of(Stage::Init).find(|span| span.file.as_ref() == Some(&library.file))?;
    let verb = if timeline.spans[span.outermost].stage == Stage::Launch { "Put off" } else { "Shorten" };
    let name = short_name(&library.file);
    let change = format!("{verb} the work of {name}'s constructors; `myldctl info --inits` lists them.");
    Some(Advice { ns: library.init_ns, change })
}
