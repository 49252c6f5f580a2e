//! Choosing addresses. Mapping into a hole is cheaper than carving up a reservation, and lets us add random gaps.

use core::hash::Hasher;
use core::ops::Range;

use siphasher::sip::SipHasher13;

use super::pool::Pool;
use crate::arch::plt::REACH;
use crate::arch::{LIBRARY_DISTANCE, huge_page_size, page_size};
use crate::elf::Span;
use crate::sys::pages::page_start;

const NEAREST: u64 = LIBRARY_DISTANCE.start;
const FARTHEST: u64 = LIBRARY_DISTANCE.end;
/// The largest gap between neighbours. Gaps cost page tables, one for every 2 MiB.
const GAP: u64 = 512 << 10;
/// Near a program: how far the first library may lie from the top of the room.
const SLIDE: u64 = 256 << 20;
/// Kept free above a fixed-address program. The kernel starts the heap anywhere in the first gibibyte of that.
const HEAP_ROOM: u64 = (1 << 30) + (256 << 20);
/// AddressSanitizer's shadow begins just below 2 GiB.
const LOW_CEILING: u64 = REACH - (1 << 20);

/// Addresses from which direct jumps reach each other and the program, and that its heap will not want soon.
fn room_near(program: Range<u64>) -> Range<u64> {
    match program.start.checked_sub(REACH) {
        Some(_) => program.end - REACH + page_size()..page_start(program.start),
        None => program.end + HEAP_ROOM..LOW_CEILING,
    }
}

/// The kernel can map a file in huge pages only where address and offset agree modulo their size.
pub fn best_alignment(size: u64, required: u64) -> u64 {
    if size >= huge_page_size() { required.max(huge_page_size()) } else { required }
}

/// Proposes descending addresses with random gaps. A proposal may be taken; where several are, the kernel chooses.
#[derive(Default)]
pub struct Placer {
    /// Keyed, because the same secret gives the stack guard, which addresses must not give away.
    random: SipHasher13,
    /// Zero leaves every choice to the kernel.
    ceiling: u64,
    floor: u64,
    /// If it meets a program with a fixed address, it moves near that.
    pub follows_program: bool,
    /// It serves the same objects, and is given back with the placer.
    pub pool: Pool,
}

impl Placer {
    /// `draw` tells apart the placers that one process makes from the same secret.
    pub fn below(loader_base: u64, secret: &[u8; 16], draw: u64) -> Placer {
        let mut placer = Placer { random: SipHasher13::new_with_key(secret), ..Placer::default() };
        placer.random.write_u64(draw);
        if loader_base > 2 * FARTHEST {
            placer.ceiling = loader_base - NEAREST - placer.random_below(FARTHEST - NEAREST);
        }
        placer
    }

    /// Continues below `ceiling`.
    pub fn move_to(&mut self, ceiling: u64) {
        self.ceiling = ceiling;
    }

    /// Continues below the libraries that earlier placers have put below `loader_base`, to share their page tables.
    /// `lowest_in` gives the first start of an object in a range.
    pub fn move_after(&mut self, loader_base: u64, lowest_in: impl Fn(Range<u64>) -> Option<u64>) {
        let lowest = loader_base.checked_sub(2 * FARTHEST).and_then(|bottom| lowest_in(bottom..loader_base - NEAREST));
        self.ceiling = lowest.filter(|&lowest| lowest > loader_base - FARTHEST).unwrap_or(self.ceiling);
    }

    /// Continues within reach of `program`, below the objects that start there, for as long as there is room.
    #[cold]
    pub fn move_near(&mut self, program: Range<u64>, lowest_in: impl Fn(Range<u64>) -> Option<u64>) {
        let room = room_near(program);
        let lowest = lowest_in(room.clone());
        (self.floor, self.ceiling) = (room.start, lowest.unwrap_or_else(|| room.end - self.random_below(SLIDE)));
    }

    /// A start for an object with these link-time pages, whose bias must be a multiple of `required`.
    pub fn propose(&mut self, pages: Span, required: u64) -> Option<u64> {
        let align = best_alignment(pages.size, required);
        // The kernel follows a hint for a mapping this large only if there is room for one more huge page.
        let headroom = if pages.size >= huge_page_size() { huge_page_size() } else { 0 };
        let gap = self.random_below(GAP.max(required.min(huge_page_size()) * 16).max(4 * headroom));
        let highest = self.ceiling.checked_sub(pages.size + headroom + gap)?;
        self.ceiling = highest.checked_sub(highest.wrapping_sub(pages.start) % align)?;
        Some(self.ceiling).filter(|&start| start >= self.floor)
    }

    /// A random number of whole pages.
    pub fn random_below(&mut self, limit: u64) -> u64 {
        self.random.write_u8(0);
        self.random.finish() % (limit / page_size()) * page_size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proposals_descend_with_varying_gaps_and_keep_their_phase() {
        let mut placer = Placer::below(0x7f00_0000_0000, &[7; 16], 0);
        let starts: Vec<u64> =
            (0..50).map(|_| placer.propose(Span { start: 0x1000, size: 0x5000 }, 0x4000).unwrap()).collect();
        let steps: std::collections::HashSet<u64> = starts.windows(2).map(|pair| pair[0] - pair[1]).collect();
        assert!(starts.iter().all(|start| start % 0x4000 == 0x1000));
        assert!(steps.len() > 20 && steps.iter().all(|&step| step >= 0x5000));
    }

    #[test]
    fn near_a_program_proposals_stay_in_reach_and_off_its_heap() {
        for program in [0x5555_5555_4000..0x5555_5560_0123, 0x40_0000..0x50_0000] {
            let mut placer = Placer::below(0x7f00_0000_0000, &[7; 16], 0);
            placer.move_near(program.clone(), |_| None);
            let starts: Vec<u64> =
                core::iter::from_fn(|| placer.propose(Span { start: 0, size: 4 << 20 }, page_size())).collect();
            assert!(starts.iter().all(|start| start % huge_page_size() == 0));
            let heap = program.end..program.end + HEAP_ROOM;
            assert!(starts.len() > 50);
            assert!(starts.iter().all(|start| start.abs_diff(program.end) < REACH && !heap.contains(start)));
        }
    }

    #[test]
    fn a_small_address_space_is_left_to_the_kernel() {
        assert_eq!(
            Placer::below(0x400_0000, &[7; 16], 0).propose(Span { start: 0, size: page_size() }, page_size()),
            None
        );
    }
}
