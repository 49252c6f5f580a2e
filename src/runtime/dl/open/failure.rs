//! Explaining a failed dlopen. Many programs try names that they expect to be missing and never ask why, so the
//! explanation waits for dlerror. By then the load's objects are unmapped, and it looks at the files again.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use crate::bind::Options;
use crate::error::{Cause, Error};
use crate::explain::{self, Occasion};
use crate::graph::{Goal, Graph, Policy, Want};
use crate::memory::{Placer, Purpose};
use crate::runtime::audit;
use crate::runtime::load::{Query, Survey};
use crate::runtime::state::platform::with_enough_stack;
use crate::runtime::state::process::process;
use crate::runtime::state::resident::Resident;
use crate::runtime::state::world;
use crate::search::Search;
use crate::text;
use crate::text::Text;
use crate::trace::{self, Topics};

pub struct Failure {
    pub error: Box<Error>,
    /// Present if the error has no notes yet.
    pub retry: Option<Box<Retry>>,
}

impl From<Box<Error>> for Failure {
    fn from(error: Box<Error>) -> Failure {
        Failure { error, retry: None }
    }
}

/// All that it takes to go through a load again.
pub struct Retry {
    pub(super) name: Text,
    pub(super) caller: Weak<Resident>,
    pub(super) policy: Policy,
    pub(super) options: Options,
}

/// `graph` still holds all that the load had mapped.
pub(super) fn explain(mut errors: Vec<Error>, graph: &Graph, retry: Option<Retry>) -> Failure {
    // Auditors steer the search, and a trace needs the notes now.
    let is_unobserved = !audit::is_active() && !trace::enabled(Topics::all());
    match retry.filter(|_| is_unobserved && errors.iter().all(shows_without_running)) {
        Some(retry) => Failure { error: Box::new(errors.swap_remove(0)), retry: Some(Box::new(retry)) },
        None => annotated(errors, graph).into(),
    }
}

fn shows_without_running(Error { cause, .. }: &Error) -> bool {
    cause.is_the_files_own() && !matches!(cause, Cause::Map(_) | Cause::UnsupportedLibc(_) | Cause::Hardening)
}

/// The first error, with the others among its notes.
fn annotated(mut errors: Vec<Error>, graph: &Graph) -> Box<Error> {
    explain::annotate(&mut errors, graph, &process().settings, Occasion::Dlopen);
    let mut first = Box::new(errors.remove(0));
    first.notes.extend(errors.iter().flat_map(|error| text![error.first_line(), "\n", error.notes]));
    first
}

impl Retry {
    /// The notes on `error`. There are none if the load would no longer fail in that way.
    pub fn notes(&self, error: &Error) -> Text {
        with_enough_stack(|| self.repeat(error)).flatten().map(|again| again.notes).unwrap_or_default()
    }

    #[inline(never)]
    fn repeat(&self, error: &Error) -> Option<Box<Error>> {
        let (world, caller, settings) = (world::draft(), self.caller.upgrade()?, &process().settings);
        let requester = caller.object.id;
        world.find_resident(requester).filter(|&loaded| Arc::ptr_eq(loaded, &caller))?;
        let goal = Goal::Library { name: &self.name, requester, want: Want::Dlopen };
        let policy = Policy { purpose: Purpose::Inspect, waits_for_leaving: false, ..self.policy };
        let (search, options) = (&mut Search::new(settings), self.options);
        let mut survey = Survey::of(world, Query { goal, policy, search, placer: Placer::default(), options });
        let errors = survey.first_failures(settings);
        (errors.first()?.first_line() == error.first_line()).then(|| annotated(errors, survey.graph()))
    }
}
