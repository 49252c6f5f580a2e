//! One block for each cause, however many errors it led to.

use alloc::vec::Vec;

use super::exports::short_name;
use super::notes::enumerate;
use super::{Blame, Explainer, Notes};
use crate::error::{Cause, Error};
use crate::limits::REPORTED_LIBRARIES;
use crate::text;
use crate::text::{Text, split_path};

/// How many missing libraries that have the same remedy get a block of their own.
const MOST_ALIKE: usize = 3;

/// An error with its explanation, and the later errors that this covers too.
pub struct Paragraph {
    pub error: Error,
    pub notes: Notes,
    others: Vec<Error>,
}

impl Explainer<'_> {
    #[cold]
    pub(super) fn blocks(&mut self, errors: Vec<Error>) -> Vec<Paragraph> {
        let mut blocks: Vec<Paragraph> = Vec::new();
        for error in errors {
            // Thousands of missing versions may have one provider.
            let known = blocks.iter().position(|block| have_same_provider(&block.error, &error));
            let notes = if known.is_some() { Notes::default() } else { self.explain(&error) };
            let same_cause =
                |block: &Paragraph| notes.cause.blame != Blame::Unknown && block.notes.cause == notes.cause;
            let is_alike = |at: &usize| {
                let Paragraph { error: earlier, notes: told, .. } = &blocks[*at];
                was_searched_for(&error) && was_searched_for(earlier) && told.advice == notes.advice
            };
            let last_alike = || (0..blocks.len()).filter(is_alike).nth(MOST_ALIKE - 1);
            match known.or_else(|| blocks.iter().position(same_cause)).or_else(last_alike) {
                Some(at) if error.notes.is_empty() && !self.settings.secure => blocks[at].others.push(error),
                _ => blocks.push(Paragraph { error, notes, others: Vec::new() }),
            }
        }
        blocks.iter_mut().for_each(|block| self.explain_others(block));
        blocks
    }

    fn explain_others(&self, Paragraph { error, notes, others }: &mut Paragraph) {
        let (mut files, mut versions, mut users) = (Vec::new(), Vec::new(), Vec::new());
        let add = |list: &mut Vec<Text>, item: &[u8]| {
            if !list.iter().any(|known| known == item) {
                list.push(item.to_vec());
            }
        };
        for error in [&*error].into_iter().chain(others.iter()) {
            match (&error.cause, error.requester.and_then(|id| self.graph.get(id))) {
                (Cause::MissingVersion { version, .. }, Some(user)) => {
                    add(&mut versions, version);
                    add(&mut users, short_name(&user.object));
                }
                _ => add(&mut files, split_path(&error.file).1),
            }
        }
        for (words, list, most) in [
            ("also missing: ", versions, 4),
            ("also affects ", users, 3),
            (if error.is_not_found() { "also not found: " } else { "the same goes for " }, files, REPORTED_LIBRARIES),
        ] {
            if list.len() > 1 {
                notes.tell(text![words, enumerate(&list[1..], most)]);
            }
        }
    }
}

/// In vain. A path is not searched for, so two of them have no search in common.
fn was_searched_for(error: &Error) -> bool {
    error.is_not_found() && !error.file.contains(&b'/')
}

fn have_same_provider(one: &Error, other: &Error) -> bool {
    let provider = |error: &Error| match error.cause {
        Cause::MissingVersion { provider, .. } => Some(provider),
        _ => None,
    };
    provider(one).is_some() && provider(one) == provider(other)
}
