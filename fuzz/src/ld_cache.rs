//! /etc/ld.so.cache.

use std::fs;
use std::process::Command;

use myld::search::ld_cache::LdCache;

use crate::{Target, sandbox};

pub const TARGET: Target = Target { name: "ld_cache", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let written_as = |format| {
        let mut ldconfig = Command::new("/sbin/ldconfig");
        ldconfig.arg("-r").arg(sandbox::root()).args(["-X", "-i", "-c", format, "-C", "/cache", "/lib64", "/opt"]);
        assert!(ldconfig.output().unwrap().status.success());
        fs::read(sandbox::root().join("cache")).unwrap()
    };
    ["new", "compat"].map(written_as).into()
}

fn run(input: &[u8]) -> bool {
    // The real file is mapped, and so aligned.
    let mut words = vec![0u64; input.len().div_ceil(8)];
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..input.len()];
    bytes.copy_from_slice(input);
    let Some(cache) = LdCache::parse(bytes) else { return false };
    let names = cache.libraries().take(32).map(|(name, _)| name).chain([&b"libother.so.10"[..], b""]);
    let found: Vec<&[u8]> = names.filter_map(|name| cache.lookup(name, &sandbox::HWCAPS)).collect();
    for path in &found {
        assert!(cache.libraries().any(|(_, listed)| listed == *path));
    }
    !found.is_empty()
}
