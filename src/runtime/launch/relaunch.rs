//! The options of an explicit launch, spelled out again for another loader or another process.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::runtime::state::config::{Config, Setting};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Text, lasting};

pub struct LoaderOption {
    pub name: &'static CStr,
    pub value: Setting,
    /// `NAME=value`, where a variable has the same effect.
    pub variable: Option<Text>,
}

impl LoaderOption {
    pub fn words(&self) -> impl Iterator<Item = &'static CStr> + use<> {
        [self.name].into_iter().chain(self.value.map(lasting))
    }
}

/// All but `--argv0`, which is the program's first argument by now.
pub fn options(config: &Config, stack: &InitialStack) -> Vec<LoaderOption> {
    let valued = |name, value: Setting, prefix: Option<Text>| {
        value.map(|value| LoaderOption { name, value: Some(value), variable: prefix.map(|it| text![it, value]) })
    };
    let flag = |name, is_set: bool| is_set.then_some(LoaderOption { name, value: None, variable: None });
    let is_variable = |list: &&[u8]| stack.variables(b"L").any(|it| it.strip_prefix(b"LD_AUDIT=") == Some(list));
    let auditors = config.audit.iter().copied().filter(|list| !is_variable(list));
    let single = [
        valued(c"--library-path", config.library_path, Some(text!["LD_LIBRARY_PATH="])),
        valued(c"--preload", config.preload.option, Some(text!["LD_PRELOAD=", config.preload.variable, ":"])),
        valued(c"--inhibit-rpath", config.inhibit_rpath, None),
        valued(c"--glibc-hwcaps-prepend", config.hwcaps_prepend, None),
        valued(c"--glibc-hwcaps-mask", config.hwcaps_mask, None),
        flag(c"--inhibit-cache", config.inhibit_cache),
        flag(c"--explain", config.explain),
    ];
    let repeated = auditors.map(|list| valued(c"--audit", Some(list), Some(text!["LD_AUDIT="])));
    single.into_iter().chain(repeated).flatten().collect()
}
