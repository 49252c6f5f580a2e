//! Random dependency graphs: constructors, destructors and bindings must be exactly glibc's.

use fastrand::Rng;
use loader_tests::{Lab, host};

use super::synthetic::{DF_1_NODELETE, DF_SYMBOLIC, DT_FLAGS, DT_FLAGS_1, Library, name};
use super::{execute, is_repeat, myld, report, short_or_long};

const SYMBOLS: [&str; 4] = ["a", "b", "c", "d"];

/// `./driver` needs libraries 0 and 1.
fn build_driver() -> Lab {
    let lab = Lab::new();
    (0..2).for_each(|number| lab.part(&name(number), ""));
    lab.driver("hooks.c -rdynamic lib0.so lib1.so");
    lab
}

/// Returns how many libraries there are. The lower a number, the fewer libraries it leads to, unless there are cycles.
fn store_graph(lab: &Lab, random: &mut Rng) -> usize {
    let (count, has_cycles) = (random.usize(4..12), random.bool());
    for number in 0..count {
        let may_need = |other: usize| other < number || (has_cycles && other > number);
        let chance = |other: usize| if other < number { 3 } else { count };
        let mut needs: Vec<_> = (0..count).filter(|&it| may_need(it) && random.usize(..chance(it)) == 0).collect();
        random.shuffle(&mut needs);
        let mut library = Library { has_constructors: true, ..Library::new(number, needs) };
        library.defines = SYMBOLS.into_iter().filter(|_| random.u8(..4) == 0).map(String::from).collect();
        library.uses = SYMBOLS.into_iter().filter(|_| random.bool()).map(String::from).collect();
        let flags = [(DT_FLAGS, DF_SYMBOLIC), (DT_FLAGS_1, DF_1_NODELETE)];
        library.numbers = flags.into_iter().filter(|_| random.u8(..12) == 0).collect();
        library.store(lab);
    }
    count
}

/// Opens, searches and closes at random.
fn steps(count: usize, random: &mut Rng) -> String {
    let (mut open, mut steps) = (Vec::new(), Vec::new());
    for index in 0..random.usize(..12) {
        let symbol = random.choice(SYMBOLS).unwrap();
        steps.push(match random.u8(..8) {
            0..3 if !open.is_empty() => format!("close:{}", open.swap_remove(random.usize(..open.len()))),
            3 if !open.is_empty() => format!("call:{}:{symbol}", random.choice(&open).unwrap()),
            4 => format!("call:{}:{symbol}", random.choice(["default", "next"]).unwrap()),
            _ => {
                open.push(name(random.usize(..count)));
                let flags = random.choice(["", "", "", "global", "global", "deepbind", "nodelete"]).unwrap();
                format!("open:{}:{flags}", open[open.len() - 1])
            }
        });
        steps.push(format!("say:{index}"));
    }
    steps.join(" ")
}

/// The variables, and the program with its arguments.
fn scenario(lab: &Lab, seed: u64) -> (String, String) {
    let random = &mut Rng::with_seed(seed);
    let count = store_graph(lab, random);
    let preload = if random.u8(..3) == 0 { name(random.usize(..count)) } else { String::new() };
    let variables = format!("LD_LIBRARY_PATH={} LD_PRELOAD={preload}", lab.dir().display());
    (variables, format!("./driver {}", steps(count, random)))
}

#[test]
fn order_and_scope_are_glibcs() {
    let lab = build_driver();
    if is_repeat() {
        for (variables, program) in (0..8).map(|seed| scenario(&lab, seed)) {
            lab.command(format!("{variables} {program}")).agrees(|outcome| outcome.exits(0).said());
        }
        return;
    }
    let rounds = short_or_long(300, 10_000);
    let difference = |seed| {
        let (variables, program) = scenario(&lab, seed);
        let run = |loader| execute(&lab.dir(), 60, &format!("{variables} {loader} {program}"));
        let [glibc, ours] = [host::SYSTEM_LOADER, myld()].map(run);
        ours.exits(0).shows(r"^\+0");
        let [glibc, ours] = [glibc, ours].map(|outcome| outcome.said());
        (glibc != ours).then(|| format!("seed {seed}: {variables} {program}\nglibc: {glibc}\nmyld:  {ours}"))
    };
    let differences: Vec<String> = (0..rounds).filter_map(difference).collect();
    report(&format!("{} of {rounds} random graphs differ from glibc", differences.len()));
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(8)].join("\n")
    );
}
