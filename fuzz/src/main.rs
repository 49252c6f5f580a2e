//! libFuzzer's view of the target that `MYLD_FUZZ_TARGET` names. `scripts/stress fuzz` builds and runs it.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use myld_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("MYLD_FUZZ_TARGET").expect("MYLD_FUZZ_TARGET names the target");
    TARGETS.iter().find(|target| target.name == name).expect("no such target")
});

fn plant_seeds() {
    let Some(corpus) = env::var_os("MYLD_FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("cannot write to the corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
