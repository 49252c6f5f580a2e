//! A variable that two files define becomes one object, which each of them constructs and destroys.

use myld::bind::Definition;

use super::constructors::ConstructorReach;
use super::takeover::Takeover;

/// The loser's definitions of them.
pub fn constructed_twice<'a>(takeover: &Takeover<'a>) -> Vec<Definition<'a>> {
    let by_loser = takeover.taken.iter().filter(|taken| taken.reference.user().id == takeover.loser.id);
    let merged: Vec<_> = by_loser.filter(|it| is_writable(&it.hidden) && is_writable(&it.reference.target)).collect();
    if merged.is_empty() {
        return Vec::new();
    }
    let (of_winner, of_loser) = (ConstructorReach::of(takeover.winner), ConstructorReach::of(takeover.loser));
    let twice = merged.into_iter().filter(|it| of_winner.has(&it.reference.target) && of_loser.has(&it.hidden));
    twice.map(|taken| taken.hidden).collect()
}

fn is_writable(definition: &Definition) -> bool {
    let (layout, place) = (definition.object.layout(), definition.symbol.st_value);
    definition.is_variable()
        && !definition.is_thread_local()
        && layout.segment_at(place).is_some_and(|segment| segment.is_writable())
        && !layout.outline.relro.contains(place)
}
