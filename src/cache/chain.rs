//! Chained fixups.
//!
//! Each page that has fixups names the word of its first. Each fixup is a 16-bit link that holds its kind and
//! the distance to the next, followed by its target unless that is the word which the file has in place.

use alloc::vec::Vec;

use super::codec::{Decoder, Encoder};
use crate::arch::{self, PAGE};
use crate::bind::{Apply, Late, LateFixup, Sink, Target, Value, Width, Word};
use crate::elf::{Malformed, Span, read};
use crate::graph::Graph;
use crate::memory::Writer;
use crate::object::{Object, ObjectId, Role};
use crate::sys::pages::{page_end, page_start};

const WORDS_PER_PAGE: usize = PAGE as usize / 8;

// A link, from its lowest bit: the kind in 2 bits, a run in 5, and in 9 the words from the run's last to the next
// fixup, or zero at the end of the page.
/// Adds the bias to this word and to the `run` words after it.
const IN_PLACE: u16 = 0;
/// A 32-bit address in the object itself follows.
const REBASE: u16 = 1;
/// An object's number and a 32-bit address in it follow.
const BIND: u16 = 2;
/// A signed 32-bit number follows.
const CONSTANT: u16 = 3;
const RUN_SHIFT: u16 = 2;
const LONGEST_RUN: usize = 31;
const NEXT_SHIFT: u16 = 7;

#[derive(Default)]
struct Chains {
    /// For each page that has fixups, the link-time address of the first.
    starts: Vec<u64>,
    links: Vec<u16>,
}

/// Applies an object's chains. `biases` has each object's, by number.
pub fn apply(chains: &[u8], writer: &mut Writer, own_bias: u64, biases: &[u64]) -> Option<()> {
    let mut input = Decoder(chains);
    let (starts, mut links): (&[u64], &[u16]) = (input.list()?, input.list()?);
    let mut take = || links.split_off_first().copied();
    for &first in starts {
        let words = writer.page(first).ok()?;
        // Each link depends on the one before, so the processor would wait for one cache line at a time.
        words.iter().step_by(8).for_each(arch::prefetch);
        let mut index = (first % PAGE) as usize / 8;
        loop {
            let link = take()?;
            let kind = link & 3;
            if kind == IN_PLACE {
                let last = index + (usize::from(link >> RUN_SHIFT) & LONGEST_RUN);
                words.get(index..=last)?.iter().for_each(|word| word.set(word.get().wrapping_add(own_bias)));
                index = last;
            } else {
                let bias = if kind == BIND { *biases.get(usize::from(take()?))? } else { own_bias };
                let target = u32::from(take()?) | u32::from(take()?) << 16;
                words.get(index)?.set(if kind == CONSTANT {
                    target as i32 as u64
                } else {
                    bias.wrapping_add(target.into())
                });
            }
            match link >> NEXT_SHIFT {
                0 => break,
                distance => index += usize::from(distance),
            }
        }
    }
    Some(())
}

/// Notes which words an uncached launch fixes up and how, and afterwards reads their targets back from memory.
#[derive(Default)]
pub struct Collector {
    /// One for each word from `start`: zero, or one more than the kind, plus for a bind the object's number.
    marks: Vec<u16>,
    start: u64,
    /// The words that no chain can hold, with their marks.
    strays: Vec<(u64, u16)>,
    /// The chains of the objects so far, and by its number where each one's are.
    pub chains: Encoder,
    pub objects: Vec<Chained>,
    /// The strays, as fixups.
    pub loose: Vec<LateFixup>,
    /// The binds in the chains whose targets an image cannot place.
    pub floating: Vec<LateFixup>,
}

#[derive(Clone, Copy, Default)]
pub struct Chained {
    /// Its part of [`Collector::chains`].
    pub chains: Span,
    pub densely_relocated: Span,
}

/// All of these pages if they fill at least half of their range, or else their longest stretch with no wide gap.
fn dense_part(starts: &[u64]) -> Span {
    const WIDEST_GAP: u64 = 4 * PAGE;
    let range_of = |starts: &[u64]| match starts {
        [] => Span::default(),
        &[first @ last] | &[first, .., last] => Span { start: first, size: page_end(last + 1) - first },
    };
    if range_of(starts).size <= 2 * PAGE * starts.len() as u64 {
        return range_of(starts);
    }
    let stretches = starts.chunk_by(|one, next| next - one <= WIDEST_GAP);
    range_of(stretches.max_by_key(|stretch| stretch.len()).unwrap_or_default())
}
const NO_MARK: u16 = 0;
/// Above the mark of any bind.
const CONSTANT_MARK: u16 = u16::MAX;

const fn mark(kind: u16) -> u16 {
    kind + 1
}

pub struct Collecting<'c, 'w, 'm> {
    collector: &'c mut Collector,
    apply: Apply<'w, 'm>,
}

impl<'a> Sink<'a> for Collecting<'_, '_, '_> {
    #[inline(always)]
    fn word(&mut self, place: u64, word: Word<'a>) -> Result<(), Malformed> {
        let stored = self.apply.writer.read(place)?;
        self.apply.word(place, word)?;
        let Collector { marks, start, strays, .. } = &mut *self.collector;
        let slot = marks.get_mut((place.wrapping_sub(*start) / 8) as usize).filter(|_| place.is_multiple_of(8));
        let is_untouched = slot.as_ref().is_some_and(|slot| **slot == NO_MARK);
        let new = match word {
            Word::RebaseInPlace if is_untouched => mark(IN_PLACE),
            Word::Rebase(target) if is_untouched && target == stored => mark(IN_PLACE),
            Word::RebaseInPlace | Word::Rebase(_) => mark(REBASE),
            Word::Bind(provider, _) => mark(BIND) + provider.id.0 as u16,
            Word::Constant(_) => CONSTANT_MARK,
        };
        match slot {
            Some(slot) => *slot = new,
            None => strays.push((place, new)),
        }
        Ok(())
    }

    fn late(&mut self, place: u64, late: Late) -> Result<(), Malformed> {
        self.apply.late(place, late)
    }
}

impl Collector {
    pub fn begin<'w, 'm>(&mut self, apply: Apply<'w, 'm>) -> Collecting<'_, 'w, 'm> {
        let mut data = apply.object.layout().segments.iter().filter(|segment| segment.is_writable());
        let first = data.next().map(|segment| segment.stored()).unwrap_or_default();
        // Up to the first hole, or read-only segment, that comes between.
        let end = data.fold(first.end(), |end, next| {
            if page_start(next.memory.start) <= page_end(end) { next.stored().end() } else { end }
        });
        self.start = page_start(first.start);
        self.marks.clear();
        self.marks.resize(((page_end(end) - self.start) / 8) as usize, NO_MARK);
        Collecting { collector: self, apply }
    }

    /// Turns the marks of the object that was just bound into chains.
    pub fn end(&mut self, object: &Object, graph: &Graph) {
        let mut chains = Chains::default();
        let marks = core::mem::take(&mut self.marks);
        for (page, marks) in (self.start..).step_by(PAGE as usize).zip(marks.as_chunks::<WORDS_PER_PAGE>().0) {
            self.chain_page(&mut chains, page, marks, object, graph);
        }
        self.marks = marks;
        for (place, mark) in core::mem::take(&mut self.strays) {
            self.loose.push(as_fixup(object, place, target_of(object, graph, place, mark)));
        }
        let start = self.chains.0.len() as u64;
        self.chains.list(&chains.starts);
        self.chains.list(&chains.links);
        self.objects.resize(graph.id_limit(), Chained::default());
        self.objects[object.id.index()] = Chained {
            chains: Span { start, size: self.chains.0.len() as u64 - start },
            densely_relocated: dense_part(&chains.starts),
        };
    }
    fn chain_page(&mut self, chains: &mut Chains, page: u64, marks: &[u16], object: &Object, graph: &Graph) {
        // The position of the last link, and the last word that it covers.
        let mut previous: Option<(usize, usize)> = None;
        let mut index = 0;
        while let Some(skipped) = marks[index..].iter().position(|&mark| mark != NO_MARK) {
            index += skipped;
            let (place, position, mut run) = (page + 8 * index as u64, chains.links.len(), 0);
            if marks[index] == mark(IN_PLACE) {
                run = marks[index + 1..].iter().take(LONGEST_RUN).take_while(|&&next| next == mark(IN_PLACE)).count();
                chains.links.push(IN_PLACE | (run as u16) << RUN_SHIFT);
            } else if !self.push_with_target(&mut chains.links, object, graph, place, marks[index]) {
                index += 1;
                continue;
            }
            match previous.replace((position, index + run)) {
                Some((link, last)) => chains.links[link] |= ((index - last) as u16) << NEXT_SHIFT,
                None => chains.starts.push(place),
            }
            index += run + 1;
        }
    }

    /// Returns false if the target is too large for a chain.
    fn push_with_target(
        &mut self,
        links: &mut Vec<u16>,
        object: &Object,
        graph: &Graph,
        place: u64,
        mark: u16,
    ) -> bool {
        let (provider, target) = target_of(object, graph, place, mark);
        let fits =
            if provider.is_some() { u32::try_from(target).is_ok() } else { i32::try_from(target as i64).is_ok() };
        if !fits {
            self.loose.push(as_fixup(object, place, (provider, target)));
            return false;
        }
        match provider {
            None => links.push(CONSTANT),
            Some(provider) if provider == object.id => links.push(REBASE),
            Some(provider) => {
                links.extend([BIND, provider.0 as u16]);
                if graph.object(provider).role != Role::Library {
                    self.floating.push(as_fixup(object, place, (Some(provider), target)));
                }
            }
        }
        links.extend([target as u16, (target >> 16) as u16]);
        true
    }
}

/// The object that a fixed-up word points into, if any, and the rest of its value.
fn target_of(object: &Object, graph: &Graph, place: u64, word_mark: u16) -> (Option<ObjectId>, u64) {
    let value: u64 = object.memory(Span { start: place, size: 8 }).and_then(|bytes| read(bytes, 0)).unwrap_or(0);
    let provider = match word_mark.checked_sub(mark(BIND)) {
        _ if word_mark == CONSTANT_MARK => return (None, value),
        Some(number) => graph.object(ObjectId(number.into())),
        None => object,
    };
    (Some(provider.id), value.wrapping_sub(provider.bias()))
}

fn as_fixup(object: &Object, place: u64, (provider, addend): (Option<ObjectId>, u64)) -> LateFixup {
    let value = provider.map_or(Value::Zero, |object| Value::Address(Target { object, offset: 0 }));
    LateFixup::new(object.id, place, Late::Store { value, addend, width: Width::Full })
}
