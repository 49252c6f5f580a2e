//! What myldctl reports and what a launch then does, for random layouts, settings and damage.

use std::collections::BTreeSet;
use std::fs;

use fastrand::Rng;
use loader_tests::{Lab, Outcome, captures, host};
use serde_json::Value;

use super::events;
use super::prebuilt::control;

const ROUNDS: u64 = 48;
const FOLDERS: [&str; 4] = ["first", "second", "runpath", "first/glibc-hwcaps/x86-64-v2"];
const LIBRARIES: [&str; 2] = ["libx.so", "liby.so"];
const SETTINGS: [&str; 4] = ["", "LD_BIND_NOW=1", "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SSE4_2", "MYLD_PLT=direct"];

/// One program in a folder of its own, with one recording.
struct Round<'a> {
    lab: &'a Lab,
    random: Rng,
    top: String,
    program: String,
    store: String,
    variables: String,
}

impl<'a> Round<'a> {
    fn new(lab: &'a Lab, seed: u64) -> Self {
        let (mut random, top) = (Rng::with_seed(seed), format!("round{seed}"));
        let kind = ["closure", "image", "prebuilt", "bundled"][seed as usize % 4];
        let (program, store) = if kind == "bundled" { ("bin/app", "myld") } else { ("app", "store") };
        let (program, store) = (format!("./{top}/{program}"), format!("{top}/{store}"));
        let mut path = ["first", "second", "absent"].map(|folder| format!("{{dir}}/{top}/{folder}"));
        random.shuffle(&mut path);
        let variables = match kind {
            "bundled" => format!("MYLD_PREBUILT={{dir}}/{store}"),
            "prebuilt" => format!("MYLD_PREBUILT={{dir}}/{store} LD_LIBRARY_PATH={}", path[..2].join(":")),
            _ => format!("MYLD_CACHE={kind} LD_LIBRARY_PATH={}", path[..2].join(":")),
        };
        let own = if variables.starts_with("MYLD_CACHE") { store.clone() } else { format!("{top}/own") };
        let setting = if kind == "bundled" { "" } else { random.choice(SETTINGS).unwrap() };
        let variables = format!("{variables} MYLD_CACHE_DIR={{dir}}/{own} {setting}");
        let mut round = Round { lab, random, top, program, store, variables };
        if kind == "bundled" {
            lab.tool(format!("cp -a bundle {}", round.top));
            return round;
        }
        lab.tool(format!("install -D app {}", round.program));
        LIBRARIES.iter().for_each(|name| round.install("runpath", name));
        (0..3).for_each(|_| round.add_library());
        fs::create_dir(lab.dir().join(&round.store)).unwrap();
        let (action, into) =
            if kind == "prebuilt" { ("build", format!("--into {}", round.store)) } else { ("warm", String::new()) };
        round.run(&control(action, &format!("{into} {}", round.program))).exits(0);
        round
    }

    fn run(&self, line: &str) -> Outcome {
        self.lab.try_tool(format!("env {} {line}", self.variables))
    }

    fn install(&mut self, folder: &str, name: &str) {
        let version = self.random.choice(["one", "two"]).unwrap();
        self.lab.tool(format!("install -D {version}/{name} {}/{folder}/{name}", self.top));
    }

    fn add_library(&mut self) {
        let (folder, name) = (self.random.choice(FOLDERS).unwrap(), self.random.choice(LIBRARIES).unwrap());
        self.install(folder, name);
    }

    /// A random file below `folder` whose name ends in one of these ways.
    fn pick(&mut self, folder: &str, endings: &[&str]) -> String {
        let files = self.lab.tool(format!("find {folder} -type f")).stdout;
        let files: BTreeSet<&str> = files.lines().filter(|it| endings.iter().any(|end| it.ends_with(end))).collect();
        self.random.choice(files).unwrap().to_owned()
    }

    fn damage(&mut self) {
        let library = self.pick(&self.top.clone(), &LIBRARIES);
        let recording = self.pick(&self.store.clone(), &[".closure", ".image", ".prebuilt"]);
        let (share, lab) = (self.random.f64().powi(3), self.lab);
        let part = |file: &[u8]| (file.len() as f64 * share) as usize;
        match self.random.u8(..9) {
            0 => drop(lab.tool(format!("rm {library}"))),
            1 => drop(lab.tool(format!("touch {library}"))),
            2 => lab.edit(&library, |file| file.truncate(100)),
            3 => drop(lab.tool(format!("install two/{} {library}", library.rsplit('/').next().unwrap()))),
            4 => self.add_library(),
            5 => lab.edit(&recording, |file| file.truncate(part(file))),
            6 | 7 => lab.edit(&recording, |file| {
                let at = part(file);
                file[at] ^= 0x10;
            }),
            _ => {}
        }
    }

    /// Returns whether the launch has worked, and whether it was a hit.
    fn compare(&self) -> (bool, bool) {
        let report = |command: &str| self.run(&format!("'{}' {command} {}", host::myldctl().display(), self.program));
        let (check, tree, list) = (report("check"), report("tree --json"), self.run(&control("list", "--json")));
        let launch = self.lab.command(format!("LD_DEBUG=cache {} {}", self.variables, self.program)).once();

        let works = launch.status == 0;
        assert_eq!(check.status == 0, works, "{}", self.top);
        let libraries = |it: &Outcome| BTreeSet::from_iter(captures(r#"(/round[^\s"]*/lib[xyc]\.so)"#, &it.stdout));
        assert!(!works || (libraries(&launch).len() >= 2 && libraries(&tree) == libraries(&launch)), "{}", self.top);

        let list: Value = serde_json::from_str(&list.stdout).unwrap();
        let is_ours = |it: &&Value| it["program"].as_str().is_some_and(|path| path.contains(&self.top));
        let is_valid = list["launches"].as_array().unwrap().iter().filter(is_ours).any(|it| it["state"] == "valid");
        let is_hit = events(&launch).iter().any(|event| event.contains(" hit"));
        assert_eq!(is_valid, is_hit, "{}", self.top);
        (works, is_hit)
    }
}

/// `./app` needs libx.so, and both need liby.so. Each has two versions. `bundle` has the first ones.
fn with_parts(lab: Lab) -> Lab {
    for version in ["one", "two"] {
        lab.part(&format!("{version}/liby.so"), "-DDEFINES=next");
        lab.part(&format!("{version}/libx.so"), &format!("-DCALLS=next {version}/liby.so"));
    }
    lab.program("app", "loaded.c -Wl,--no-as-needed one/libx.so one/liby.so -Wl,-rpath,$ORIGIN/runpath");
    lab.tool("cp -r one runpath");
    let (myldctl, loader) = (host::myldctl().display(), host::loader().display());
    lab.tool(format!("'{myldctl}' bundle --loader '{loader}' --output bundle ./app"));
    lab
}

#[test]
fn reports_and_launches_agree() {
    let lab = with_parts(lab!());
    let results = (0..ROUNDS).map(|seed| {
        let mut round = Round::new(&lab, seed);
        round.damage();
        round.compare()
    });
    assert_eq!(results.collect::<BTreeSet<_>>(), [(false, false), (true, false), (true, true)].into());
}

#[test]
fn a_launcher_is_reported_as_the_program_that_it_starts() {
    let lab = with_parts(lab!());
    let report = |words: &str| lab.try_tool(format!("'{}' {words}", host::myldctl().display()));
    report("tree bundle/bin/app").exits(0).shows("{dir}/bundle/.*libx.so").shows("{dir}/bundle/.*libc.so.6");
    report("why bundle/bin/app liby.so").exits(0).shows("{dir}/bundle/.*liby.so");
    report("check bundle/bin/app").exits(0);
    let variables = "env MYLD_CACHE_DIR={dir}/../cache LD_DEBUG=cache";
    lab.tool(format!("{variables} {}", control("warm", "bundle/bin/app")));
    lab.tool(format!("{variables} bundle/bin/app")).shows("cache: closure hit");
    lab.tool("find bundle -name liby.so -delete");
    report("check bundle/bin/app").exits(1).shows("liby.so").shows("not in the bundle");
    report("check bundle").exits(1);
}
