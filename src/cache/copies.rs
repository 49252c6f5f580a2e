//! Comparing the copies of a prebuilt closure's files only once. In a container or a bundle every file is a copy, and
//! reading a large program's tables in each launch would cost what the closure saves.

use super::codec::Encoder;
use super::first_launches::{is_noted, note};
use super::validate::stamps::{Proof, StampCheck};
use super::{Closure, Folder, Key, Location, Member, Unusable};
use crate::sys::file::Stamp;
use crate::sys::process::{clock, has_read_from_disk};
use crate::sys::{hash_bytes, sandbox};

/// Comparing less than this takes about as long as asking whether it is needed.
const WORTH_NOTING: u64 = 1 << 20;

/// Copies that a launch is about to compare, and whose stamps will show any later change.
pub struct Copies(u64);

fn is_much<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> bool {
    members.flat_map(|member| member.contents.parts).map(|part| part.size).fold(0, u64::saturating_add) >= WORTH_NOTING
}

/// Stands for "in this boot, the files with these stamps have these contents".
fn claim(copies: &[(&Member, Stamp)]) -> Option<u64> {
    let mut claim = Encoder(Key::this_boot().ok()?.to_vec());
    for (member, stamp) in copies {
        claim.value(stamp);
        claim.value(&member.contents.hash);
    }
    Some(hash_bytes(&claim.0))
}

impl Copies {
    /// Tells the closure of the copies that an earlier launch has compared. Returns those that this one should note.
    pub fn recall(closure: &mut Closure, location: &Location) -> Option<Copies> {
        let copies = is_much(closure.members.iter()).then(|| closure.copies())?;
        let claim = is_much(copies.iter().map(|&(member, _)| member)).then(|| claim(&copies))??;
        if Folder::open(location).and_then(|folder| is_noted(&folder, claim)) == Ok(true) {
            let mut stamps = alloc::vec![None; closure.id_limit()];
            copies.iter().for_each(|&(member, stamp)| stamps[member.header.id.index()] = Some(stamp));
            closure.compared = stamps;
            return None;
        }
        // A cold launch has enough to wait for, and may be its container's only one.
        if !sandbox::allows_extra_calls() || has_read_from_disk() {
            return None;
        }
        let mut stamps = StampCheck::new(clock(libc::CLOCK_REALTIME));
        copies
            .iter()
            .all(|(member, stamp)| stamps.proof(member.path, stamp).is_ok_and(|proof| proof != Proof::Contents))
            .then_some(Copies(claim))
    }

    /// Call this once they have been found to be the closure's.
    pub fn note(self, closure: &Closure, location: &Location) -> Result<(), Unusable> {
        let are_unchanged = claim(&closure.copies()) == Some(self.0);
        if are_unchanged { note(&Folder::create(location)?, self.0).map(drop) } else { Ok(()) }
    }
}
