//! The options of an explicit launch, spelled out again for another loader or another process.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::plan::Plan;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Text, lasting};

pub struct LoaderOption {
    pub name: &'static CStr,
    pub value: Option<&'static Text>,
    /// `NAME=value`, where a variable has the same effect.
    pub variable: Option<Text>,
}

impl LoaderOption {
    pub fn words(&self) -> impl Iterator<Item = &'static CStr> + use<> {
        [self.name].into_iter().chain(self.value.map(|value| lasting(value)))
    }
}

/// All but `--argv0`, which is the program's first argument by now.
pub fn options(plan: &'static Plan, stack: &InitialStack) -> Vec<LoaderOption> {
    let valued = |name, value: Option<&'static Text>, prefix: Option<Text>| {
        value.map(|value| LoaderOption { name, value: Some(value), variable: prefix.map(|it| text![it, value]) })
    };
    let flag = |name, is_set: bool| is_set.then_some(LoaderOption { name, value: None, variable: None });
    let is_variable = |list: &&Text| stack.variables(b"L").any(|it| it.strip_prefix(b"LD_AUDIT=") == Some(list));
    let search = &plan.search;
    let auditors = plan.diagnostics.auditors.iter().filter(|list| !is_variable(list));
    let single = [
        valued(c"--library-path", search.library_path.as_ref(), Some(text!["LD_LIBRARY_PATH="])),
        valued(c"--preload", search.preload_option.as_ref(), Some(text!["LD_PRELOAD=", search.preload_variable, ":"])),
        valued(c"--inhibit-rpath", search.inhibit_rpath.as_ref(), None),
        valued(c"--glibc-hwcaps-prepend", search.hwcaps_prepend.as_ref(), None),
        valued(c"--glibc-hwcaps-mask", search.hwcaps_mask.as_ref(), None),
        valued(c"--libc", plan.libc.release.as_ref(), None),
        valued(c"--isolate", search.isolated.as_ref(), None),
        flag(c"--inhibit-cache", search.inhibit_cache),
        flag(c"--explain", plan.diagnostics.explain),
    ];
    let repeated = auditors.map(|list| valued(c"--audit", Some(list), Some(text!["LD_AUDIT="])));
    single.into_iter().chain(repeated).flatten().collect()
}
