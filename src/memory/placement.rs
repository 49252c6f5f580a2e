//! Choosing addresses. Mapping into a hole is cheaper than carving up a reservation, and lets us add random gaps.

use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::arch::PAGE;

/// How far below the loader the libraries start, at least and at most. Sanitizers accept all of this range.
const NEAREST: u64 = 1 << 30;
const FARTHEST: u64 = 64 << 30;
/// The largest gap between neighbours. Gaps cost page tables, one for every 2 MiB.
const GAP: u64 = 512 << 10;

/// Proposes descending addresses with random gaps. A proposal may be taken; then the kernel chooses.
#[derive(Clone, Default)]
pub struct Placer {
    /// Keyed, because the same secret gives the stack guard, which addresses must not give away.
    random: SipHasher13,
    /// Zero leaves every choice to the kernel.
    ceiling: u64,
}

impl Placer {
    /// `draw` tells apart the placers that one process makes from the same secret.
    pub fn below(landmark: u64, secret: &[u8; 16], draw: u64) -> Placer {
        let mut placer = Placer { random: SipHasher13::new_with_key(secret), ceiling: 0 };
        placer.random.write_u64(draw);
        if landmark > 2 * FARTHEST {
            placer.ceiling = landmark - NEAREST - placer.random_below(FARTHEST - NEAREST);
        }
        placer
    }

    /// Goes on below `ceiling`.
    pub fn move_to(&mut self, ceiling: u64) {
        self.ceiling = ceiling;
    }

    /// A start for `size` bytes that is `phase` more than a multiple of `align`.
    pub fn propose(&mut self, size: u64, align: u64, phase: u64) -> Option<u64> {
        let highest = self.ceiling.checked_sub(size + self.random_below(GAP))?;
        self.ceiling = highest.checked_sub(highest.wrapping_sub(phase) % align)?;
        Some(self.ceiling)
    }

    /// A random number of whole pages.
    pub fn random_below(&mut self, limit: u64) -> u64 {
        self.random.write_u8(0);
        self.random.finish() % (limit / PAGE) * PAGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proposals_descend_with_varying_gaps_and_keep_their_phase() {
        let mut placer = Placer::below(0x7f00_0000_0000, &[7; 16], 0);
        let starts: Vec<u64> = (0..50).map(|_| placer.propose(0x5000, 0x4000, 0x1000).unwrap()).collect();
        let steps: std::collections::HashSet<u64> = starts.windows(2).map(|pair| pair[0] - pair[1]).collect();
        assert!(starts.iter().all(|start| start % 0x4000 == 0x1000));
        assert!(steps.len() > 20 && steps.iter().all(|&step| step >= 0x5000));
    }

    #[test]
    fn a_small_address_space_is_left_to_the_kernel() {
        assert_eq!(Placer::below(0x400_0000, &[7; 16], 0).propose(PAGE, PAGE, 0), None);
    }
}
