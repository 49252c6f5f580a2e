//! A short, repeatable run of each fuzz target on damaged copies of its seeds.

use std::collections::HashSet;

use fastrand::Rng;
use myld_fuzz::{TARGETS, Target};

const ROUNDS: usize = 1000;

fn damage(input: &mut Vec<u8>, random: &mut Rng) {
    // Most of an ELF file is padding, so pick a place near a byte that is in use.
    let mut places = std::iter::repeat_with(|| random.usize(..input.len())).take(20);
    let at = places.find(|&at| input[at] != 0).unwrap_or(0);
    let at = (at + random.usize(..4) * random.usize(..3)).min(input.len() - 1);
    match random.u8(..16) {
        0 => input.truncate(at + 1),
        1 => input.extend_from_within(at..),
        2..5 => input[at..].iter_mut().take(1 << random.u8(..4)).for_each(|byte| *byte = 0xff),
        5..8 => input[at] = input[random.usize(..input.len())],
        8..12 => input[at] ^= 1 << random.u8(..8),
        _ => input[at] = random.u8(..),
    }
}

fn exercise(target: &Target) {
    let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.run)(seed), "{} refuses its seed {index}", target.name);
    }
    let is_accepted = |_: &usize| {
        let mut input = random.choice(&seeds).unwrap().clone();
        (0..random.u8(1..6)).for_each(|_| damage(&mut input, &mut random));
        (target.run)(&input)
    };
    let accepted = (0..ROUNDS).filter(is_accepted).count();
    assert!(0 < accepted && accepted < ROUNDS, "{} accepts {accepted} of {ROUNDS} inputs", target.name);
}

#[test]
fn damaged_inputs_are_accepted_or_refused_and_leave_nothing_open() {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    TARGETS.iter().for_each(exercise);
    assert_eq!(descriptors(), before);
    // The search path target keeps its one program.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let inputs = maps.lines().filter(|line| line.contains("memfd:input"));
    assert_eq!(inputs.map(|line| line.split(' ').nth(4)).collect::<HashSet<_>>().len(), 1);
}
