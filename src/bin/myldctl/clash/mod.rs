//! Symbol clashes: loads that succeed, and bind a name to another definition than its user was built for.

mod constructors;
mod interface;
mod reference;
mod runtime;
mod takeover;
mod variable;
mod warning;

use myld::explain::Explainer;
use myld::graph::Graph;
use myld::object::ObjectId;

use self::reference::Reference;
pub use self::reference::calls_dlopen;
pub use self::runtime::is_runtime;
use self::takeover::Takeover;
pub use self::warning::Clash;
use self::warning::Wording;

/// The clashes that one load brings about, one for each pair of files. `added` has the objects that it binds.
pub fn find(graph: &Graph, added: &[ObjectId], explainer: &Explainer) -> Vec<Clash> {
    let references: Vec<Reference> = added.iter().flat_map(|&user| Reference::all_of(graph, user)).collect();
    let (mut takeovers, wording) = (Takeover::among(graph, &references), Wording { graph, explainer });
    let mut warnings = Vec::new();
    for pair in runtime::pairs(graph, added) {
        let crossing: Vec<Takeover> = takeovers.extract_if(.., |takeover| pair.covers(takeover)).collect();
        if !crossing.is_empty() || !pair.is_kept_apart(graph) {
            warnings.push(wording.two_runtimes(&pair, &crossing));
        }
    }
    let mut told = Vec::new();
    for takeover in &takeovers {
        let (variables, split) =
            (variable::constructed_twice(takeover), interface::split(graph, takeover, &references));
        let warning = match split {
            _ if told.contains(&(takeover.loser.id, takeover.winner.id)) => continue,
            Some(split) => wording.split_interface(takeover, &split, &variables),
            None if variables.is_empty() => continue,
            None => wording.duplicate_variable(takeover, &variables),
        };
        told.push((takeover.winner.id, takeover.loser.id));
        warnings.push(warning);
    }
    warnings
}

/// One clash for each pair of files, of those that several loads have brought about.
pub fn merge(clashes: impl Iterator<Item = Clash>) -> Vec<Clash> {
    let mut merged: Vec<Clash> = Vec::new();
    for clash in clashes {
        match merged.iter_mut().find(|known| known.finding.cause == clash.finding.cause) {
            Some(known) => known.absorb(&clash),
            None => merged.push(clash),
        }
    }
    merged
}
