//! The environment of a program that has gained privileges: what it must not obey, or hand to its children.

use alloc::vec::Vec;

use crate::release::{Behaviour, Release};
use crate::text;
use crate::text::{Text, items};

/// Removed on every release, since a security update may add a name without changing the release's number.
const DANGEROUS: &str = "GCONV_PATH GETCONF_DIR GLIBC_TUNABLES HOSTALIASES LD_AUDIT LD_DEBUG LD_DEBUG_OUTPUT \
    LD_DYNAMIC_WEAK LD_HWCAP_MASK LD_LIBRARY_PATH LD_ORIGIN_PATH LD_PREFER_MAP_32BIT_EXEC LD_PRELOAD LD_PROFILE \
    LD_PROFILE_OUTPUT LD_SHOW_AUXV LOCALDOMAIN LOCPATH MALLOC_CHECK_ MALLOC_TRACE NIS_PATH NLSPATH OUTPUT_CHARSET \
    RESOLV_HOST_CONF RES_OPTIONS TMPDIR TZDIR";
/// Only a strict release removes these.
const HARMLESS: &str = "LD_BIND_NOT LD_BIND_NOW LD_VERBOSE LD_WARN MALLOC_ARENA_MAX MALLOC_ARENA_TEST MALLOC_MMAP_MAX_ \
    MALLOC_MMAP_THRESHOLD_ MALLOC_PERTURB_ MALLOC_TOP_PAD_ MALLOC_TRIM_THRESHOLD_";
/// The same among malloc's tunables.
const HARMLESS_TUNABLES: &str =
    "arena_max arena_test mmap_max mmap_threshold mxfast perturb tcache_unsorted_limit top_pad trim_threshold";

fn lists(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|listed| listed.as_bytes() == name)
}

/// Whether the variable of this name is taken out of the environment.
pub fn removes(name: &[u8], release: Release) -> bool {
    name.starts_with(b"MYLD_")
        || lists(DANGEROUS, name)
        || release.has(Behaviour::StrictSecureMode) && lists(HARMLESS, name)
}

/// Whether the loader acts on it. Preloads and auditors have limits on the files that they can name.
pub fn obeys(name: &[u8], release: Release) -> bool {
    match name {
        b"LD_PRELOAD" | b"LD_AUDIT" => true,
        b"LD_BIND_NOW" | b"LD_TRACE_LOADED_OBJECTS" => !release.has(Behaviour::StrictSecureMode),
        _ => false,
    }
}

/// What children get in place of GLIBC_TUNABLES with this value, as `NAME=value`.
pub fn inherited_tunables(list: &[u8], release: Release) -> Option<Text> {
    let is_harmless = |item: &&[u8]| {
        let words: Vec<&[u8]> =
            item.strip_prefix(b"glibc.malloc.").unwrap_or_default().split(|&it| it == b'=').collect();
        matches!(words[..], [name, _] if lists(HARMLESS_TUNABLES, name))
    };
    let kept: Vec<&[u8]> = items(list, b":").filter(is_harmless).collect();
    (!release.has(Behaviour::StrictSecureMode)).then(|| text!["GLIBC_TUNABLES=", kept.join(&b':')])
}
