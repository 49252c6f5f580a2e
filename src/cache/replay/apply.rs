//! Applying chained fixups.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::slide::Slide;
use crate::cache::codec::Decoder;
use crate::cache::format::chain::{CONSTANT, IN_PLACE, KIND, NEXT_SHIFT};
use crate::graph::Graph;
use crate::memory::{BLOCK, BlockWords};
use crate::object::{Object, ObjectId};

/// Applies chains as their objects are mapped, while the pages are still in the processor's cache.
pub struct Applier {
    /// By id, for the objects so far.
    biases: Vec<Option<u64>>,
    /// Each word that lacks the bias of an object that came later: its own object, its place and that other.
    deferred: Vec<(ObjectId, u64, ObjectId)>,
}

impl Applier {
    pub fn new(id_limit: usize) -> Applier {
        Applier { biases: alloc::vec![None; id_limit], deferred: Vec::new() }
    }

    pub fn add(&mut self, object: &Object) {
        if let Some(bias) = self.biases.get_mut(object.id.index()) {
            *bias = Some(object.bias());
        }
    }

    /// Completes the binds to objects that came later.
    pub fn finish(self, graph: &Graph) -> Option<()> {
        self.deferred.chunk_by(|one, next| one.0 == next.0).try_for_each(|deferred| {
            let mut writer = graph.get(deferred[0].0)?.object.writer();
            deferred.iter().try_for_each(|&(_, place, provider)| {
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
            let words = writer.block(first).ok()?;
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

    // Out of line, so that each of the two hot loops has the registers to itself.
    #[inline(never)]
    fn store_targets<'a>(
        &mut self,
        user: ObjectId,
        first: u64,
        words: &BlockWords,
        links: &'a [u16],
    ) -> Option<&'a [u16]> {
        let (biases, deferred) = (self.biases.as_slice(), &mut self.deferred);
        follow(first, links, |index, &[link, provider, low, high]| {
            let target = u32::from(low) | u32::from(high) << 16;
            let value = match biases.get(usize::from(provider))? {
                _ if link & KIND == CONSTANT => target as i32 as u64,
                Some(bias) => bias.wrapping_add(target.into()),
                None => {
                    cold_path();
                    deferred.push((user, first - first % BLOCK + 8 * index as u64, ObjectId(provider.into())));
                    target.into()
                }
            };
            words.get(index)?.store(value, Relaxed);
            Some(())
        })
    }
}

/// Visits each fixup of the chain that starts at `first`, with its word's index in the block. Returns the links after it.
#[inline(always)]
fn follow<const LENGTH: usize>(
    first: u64,
    links: &[u16],
    mut visit: impl FnMut(usize, &[u16; LENGTH]) -> Option<()>,
) -> Option<&[u16]> {
    let mut index = (first % BLOCK) as usize / 8;
    for (position, fixup) in links.as_chunks().0.iter().enumerate() {
        visit(index, fixup)?;
        match fixup[0] >> NEXT_SHIFT {
            0 => return links.get((position + 1) * LENGTH..),
            distance => index += usize::from(distance),
        }
    }
    None
}

/// `core::hint::cold_path`, which Rust has only from 1.95.
#[cold]
#[inline(always)]
fn cold_path() {}
