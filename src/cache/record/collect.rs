//! Turning the fixups of an uncached launch into chains.

use alloc::vec::Vec;
use core::ops::Range;

use crate::arch::page_size;
use crate::arch::slide::WINDOW;
use crate::bind::{Apply, Late, LateFixup, Sink, Target, Value, Width, Word};
use crate::cache::codec::Encoder;
use crate::cache::format::chain::{BIND, CONSTANT, Chains, IN_PLACE, REBASE};
use crate::cache::image::can_move;
use crate::elf::{Malformed, Span};
use crate::graph::{Graph, SlotTarget};
use crate::memory::BLOCK;
use crate::object::{Object, ObjectId};
use crate::sys::pages::{page_end, page_start};

const WORDS_PER_BLOCK: usize = BLOCK as usize / 8;

/// Notes which words an uncached launch fixes up and how, and afterwards reads their targets back from memory.
#[derive(Default)]
pub struct Collector {
    /// One for each word from `start`: zero, or one more than the kind, plus for a bind the object's number.
    marks: Vec<u16>,
    start: u64,
    /// The words that no chain can hold, with their marks.
    left_over: Vec<(u64, u16)>,
    /// The chains of the objects so far, and by its number where each one's are.
    pub chains: Encoder,
    pub objects: Vec<Chained>,
    /// Those words, and those whose targets are too large for a chain, as fixups.
    pub unchained: Vec<LateFixup>,
    /// The binds in the chains whose targets an image cannot place.
    pub per_launch: Vec<LateFixup>,
    /// An object that absolute symbols of this launch lie in, with its addresses.
    pub detours: Option<(ObjectId, Range<u64>)>,
}

#[derive(Clone, Default)]
pub struct Chained {
    /// Its part of [`Collector::chains`].
    pub chains: Span,
    pub densely_relocated: Span,
    pub slot_targets: Vec<SlotTarget>,
}

/// All of these pages if they fill at least half of their range, or else their longest stretch with no wide gap.
fn dense_part(starts: &[u64]) -> Span {
    let widest_gap = 4 * page_size();
    let range_of = |starts: &[u64]| match starts {
        [] => Span::default(),
        &[first @ last] | &[first, .., last] => Span { start: first, size: page_end(last + 1) - first },
    };
    if range_of(starts).size <= 2 * page_size() * starts.len() as u64 {
        return range_of(starts);
    }
    let stretches = starts.chunk_by(|one, next| next - one <= widest_gap);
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
        let Collector { marks, start, left_over, detours, .. } = &mut *self.collector;
        let slot = marks.get_mut((place.wrapping_sub(*start) / 8) as usize).filter(|_| place.is_multiple_of(8));
        let is_untouched = slot.as_ref().is_some_and(|slot| **slot == NO_MARK);
        let new = match word {
            Word::RebaseInPlace if is_untouched => mark(IN_PLACE),
            Word::Rebase(target) if is_untouched && target == stored => mark(IN_PLACE),
            Word::RebaseInPlace | Word::Rebase(_) => mark(REBASE),
            Word::Bind(provider, _) => mark(BIND) + provider.id.0 as u16,
            Word::Constant(value) => match detours {
                Some((object, range)) if range.contains(&value) => mark(BIND) + object.0 as u16,
                _ => CONSTANT_MARK,
            },
        };
        match slot {
            Some(slot) => *slot = new,
            None => left_over.push((place, new)),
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
    pub fn end(&mut self, object: &Object, graph: &Graph, slot_targets: Vec<SlotTarget>) {
        let mut chains = Chains::default();
        let marks = core::mem::take(&mut self.marks);
        for (block, marks) in (self.start..).step_by(BLOCK as usize).zip(marks.as_chunks::<WORDS_PER_BLOCK>().0) {
            if object.shares_block_with_tables(block) {
                let words = (block..).step_by(8).zip(marks.iter().copied());
                self.left_over.extend(words.filter(|&(_, mark)| mark != NO_MARK));
            } else {
                self.chain_block(&mut chains, block, marks, object, graph);
            }
        }
        self.marks = marks;
        for (place, mark) in core::mem::take(&mut self.left_over) {
            self.unchained.push(as_fixup(object, place, target_of(object, graph, place, mark)));
        }
        let start = self.chains.0.len() as u64;
        self.chains.list(&chains.starts);
        self.chains.list(&chains.links);
        let mut pages: Vec<u64> = chains.starts.into_iter().map(page_start).collect();
        pages.dedup();
        self.objects.resize(graph.id_limit(), Chained::default());
        self.objects[object.id.index()] = Chained {
            chains: Span { start, size: self.chains.0.len() as u64 - start },
            densely_relocated: dense_part(&pages),
            slot_targets,
        };
    }

    fn chain_block(&mut self, chains: &mut Chains, block: u64, marks: &[u16], object: &Object, graph: &Graph) {
        chains.end_chain();
        for (place, window) in (block..).step_by(8 * WINDOW).zip(marks.as_chunks::<WINDOW>().0) {
            let mask = window.iter().rfold(0, |mask, &word| mask << 1 | u16::from(word == mark(IN_PLACE)));
            if mask != 0 {
                chains.push(place, IN_PLACE, &[mask]);
            }
        }
        chains.end_chain();
        for (place, &word) in (block..).step_by(8).zip(marks).filter(|&(_, &word)| word > mark(IN_PLACE)) {
            self.push_with_target(chains, object, graph, place, word);
        }
    }

    fn push_with_target(&mut self, chains: &mut Chains, object: &Object, graph: &Graph, place: u64, mark: u16) {
        let (provider, target) = target_of(object, graph, place, mark);
        let (kind, fits) = match provider {
            None => (CONSTANT, i32::try_from(target as i64).is_ok()),
            Some(provider) => (if provider == object.id { REBASE } else { BIND }, u32::try_from(target).is_ok()),
        };
        if !fits {
            return self.unchained.push(as_fixup(object, place, (provider, target)));
        }
        chains.push(
            place,
            kind,
            &[provider.map_or(0, |provider| provider.0 as u16), target as u16, (target >> 16) as u16],
        );
        if kind == BIND && provider.is_some_and(|provider| can_move(graph.object(provider))) {
            self.per_launch.push(as_fixup(object, place, (provider, target)));
        }
    }
}

/// The object that a fixed-up word points into, if any, and the rest of its value.
fn target_of(object: &Object, graph: &Graph, place: u64, word_mark: u16) -> (Option<ObjectId>, u64) {
    let value: u64 = object.read(place).unwrap_or(0);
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
