//! Random dependency graphs: constructors, destructors and bindings must be glibc's.

use fastrand::Rng;
use loader_tests::{Lab, host};

use super::synthetic::{DF_1_NODELETE, DF_SYMBOLIC, DT_FLAGS, DT_FLAGS_1, Library, name};
use super::{execute, myld, short_or_long};

const SYMBOLS: [&str; 4] = ["a", "b", "c", "d"];

/// `./driver` needs libraries 0 and 1.
fn build_driver() -> Lab {
    let lab = Lab::new();
    (0..2).for_each(|number| lab.part(&name(number), ""));
    lab.driver("hooks.c -rdynamic lib0.so lib1.so");
    lab
}

/// Returns how many libraries there are. Unless there are cycles, each needs only lower numbers.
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

struct Scenario {
    variables: String,
    program: String,
}

impl Scenario {
    fn new(lab: &Lab, seed: u64) -> Scenario {
        let random = &mut Rng::with_seed(seed);
        let count = store_graph(lab, random);
        let preload = if random.u8(..3) == 0 { name(random.usize(..count)) } else { String::new() };
        let variables = format!("LD_LIBRARY_PATH={} LD_PRELOAD={preload}", lab.dir().display());
        Scenario { variables, program: format!("./driver {}", steps(count, random)) }
    }

    fn compare(&self, lab: &Lab) {
        let Scenario { variables, program } = self;
        let run = |loader| execute(&lab.dir(), 60, &format!("{variables} {loader} {program}"));
        let [glibc, ours] = [host::SYSTEM_LOADER, myld()].map(|loader| run(loader).exits(0).shows(r"^\+0").said());
        assert_eq!(ours, glibc, "{variables} {program}");
    }
}

#[test]
fn a_recording_keeps_glibcs_order_and_scope() {
    let lab = build_driver();
    for Scenario { variables, program } in (0..8).map(|seed| Scenario::new(&lab, seed)) {
        lab.command(format!("{variables} {program}")).agrees(|outcome| outcome.exits(0).said());
    }
}

#[test]
fn order_and_scope_are_glibcs() {
    let lab = build_driver();
    (0..short_or_long(200, 3000)).for_each(|seed| Scenario::new(&lab, seed).compare(&lab));
}

/// Lookups skip whole runs of such a scope, and closing shifts the runs.
#[test]
fn a_wide_global_scope_is_searched_in_order() {
    const COUNT: usize = 300;
    let (lab, random) = (build_driver(), &mut Rng::with_seed(1));
    let symbol = |random: &mut Rng| format!("s{}", random.usize(..COUNT));
    let (mut open, mut steps) = (Vec::new(), Vec::new());
    for number in 0..COUNT {
        let defines = vec![symbol(random), "everywhere".into()];
        let uses = if number % 4 == 0 { vec![symbol(random), symbol(random), "everywhere".into()] } else { vec![] };
        Library { defines, uses, has_constructors: true, ..Library::new(number, []) }.store(&lab);
        steps.push(format!("open:{}:global", name(number)));
        open.push(number);
        if number > 100 && random.bool() {
            steps.push(format!("close:{}", name(open.remove(random.usize(..open.len() / 2)))));
            steps.push(format!("call:{}:{}", random.choice(["default", "self"]).unwrap(), symbol(random)));
        }
    }
    let launch = lab.command(format!("LD_LIBRARY_PATH={{dir}} ./driver {} say:end", steps.join(" ")));
    launch.agrees(|it| it.exits(0).shows(r"^\+296,\d+,").said().split(" end").next().unwrap().to_owned());
}
