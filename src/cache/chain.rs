//! Chained fixups.
//!
//! A chain starts at a word of one page. Each fixup in it is a 16-bit link, which holds its kind and the distance
//! to the next, and then its target. A page has one chain for the rebases whose targets the file has in place, and
//! one for the rest: a loop that meets the kinds at random spends most of its time on mispredicted branches.

use alloc::vec::Vec;
use core::cell::Cell;

use super::codec::Decoder;
use crate::arch::PAGE;
use crate::arch::slide::Slide;
use crate::graph::Graph;
use crate::object::{Object, ObjectId};
use crate::sys::pages::page_start;

// A link has the kind in its two lowest bits, and above them the words to the next, or zero at the chain's end.
/// A mask follows, of those among the next `WINDOW` words that the bias is added to.
pub const IN_PLACE: u16 = 0;
/// The object's own number follows, and a 32-bit address in it.
pub const REBASE: u16 = 1;
/// Another object's number follows, and a 32-bit address in it.
pub const BIND: u16 = 2;
/// An unused number follows, and a signed 32-bit one.
pub const CONSTANT: u16 = 3;
const KIND: u16 = 3;
const NEXT_SHIFT: u16 = 2;

type Page = [Cell<u64>; PAGE as usize / 8];

#[derive(Default)]
pub struct Chains {
    /// The link-time address of each chain's first word.
    pub starts: Vec<u64>,
    pub links: Vec<u16>,
    /// In the chain being made, the position of the last link and its place.
    last: Option<(usize, u64)>,
}

impl Chains {
    /// The next fixup starts a chain of its own.
    pub fn end_chain(&mut self) {
        self.last = None;
    }

    pub fn push(&mut self, place: u64, kind: u16, operands: &[u16]) {
        match self.last.replace((self.links.len(), place)) {
            Some((link, previous)) => self.links[link] |= (((place - previous) / 8) as u16) << NEXT_SHIFT,
            None => self.starts.push(place),
        }
        self.links.push(kind);
        self.links.extend_from_slice(operands);
    }
}

/// Applies chains as their objects are mapped, while the pages are still in the processor's cache.
pub struct Applier {
    /// By number, for the objects so far.
    biases: Vec<Option<u64>>,
    /// Each word that lacks the bias of an object that came later: its own object, its place and that other.
    owed: Vec<(ObjectId, u64, ObjectId)>,
}

impl Applier {
    pub fn new(id_limit: usize) -> Applier {
        Applier { biases: alloc::vec![None; id_limit], owed: Vec::new() }
    }

    pub fn add(&mut self, object: &Object) {
        if let Some(bias) = self.biases.get_mut(object.id.index()) {
            *bias = Some(object.bias());
        }
    }

    /// Completes the binds to objects that came later.
    pub fn finish(self, graph: &Graph) -> Option<()> {
        self.owed.chunk_by(|one, next| one.0 == next.0).try_for_each(|owed| {
            let mut writer = graph.get(owed[0].0)?.object.writer();
            owed.iter().try_for_each(|&(_, place, provider)| {
                let provider = &graph.get(provider)?.object;
                writer.update(place, |target| provider.address(target)).ok()
            })
        })
    }

    pub fn apply(&mut self, chains: &[u8], object: &Object) -> Option<()> {
        let (mut writer, slide) = (object.writer(), Slide::by(object.bias()));
        self.add(object);
        let mut input = Decoder(chains);
        let (starts, mut links): (&[u64], &[u16]) = (input.list()?, input.list()?);
        for &first in starts {
            let words = writer.page(first).ok()?;
            links = match links.first()? & KIND {
                IN_PLACE => follow(first, links, |index, &[_, mask]| {
                    slide.add_to_marked(words.get(index..)?.first_chunk()?, mask);
                    Some(())
                }),
                _ => self.store_targets(object.id, first, words, links),
            }?;
        }
        Some(())
    }

    #[inline(never)]
    fn store_targets<'a>(&mut self, user: ObjectId, first: u64, words: &Page, links: &'a [u16]) -> Option<&'a [u16]> {
        let (biases, owed) = (self.biases.as_slice(), &mut self.owed);
        follow(first, links, |index, &[link, provider, low, high]| {
            let target = u32::from(low) | u32::from(high) << 16;
            words.get(index)?.set(match biases.get(usize::from(provider))? {
                _ if link & KIND == CONSTANT => target as i32 as u64,
                Some(bias) => bias.wrapping_add(target.into()),
                None => {
                    core::hint::cold_path();
                    owed.push((user, page_start(first) + 8 * index as u64, ObjectId(provider.into())));
                    target.into()
                }
            });
            Some(())
        })
    }
}

/// Visits each fixup of the chain that starts at `first`, with its word's index in the page. Returns the links after it.
#[inline(always)]
fn follow<const LENGTH: usize>(
    first: u64,
    links: &[u16],
    mut visit: impl FnMut(usize, &[u16; LENGTH]) -> Option<()>,
) -> Option<&[u16]> {
    let mut index = (first % PAGE) as usize / 8;
    for (position, fixup) in links.as_chunks().0.iter().enumerate() {
        visit(index, fixup)?;
        match fixup[0] >> NEXT_SHIFT {
            0 => return links.get((position + 1) * LENGTH..),
            distance => index += usize::from(distance),
        }
    }
    None
}
