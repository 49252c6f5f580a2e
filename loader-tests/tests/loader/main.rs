//! End-to-end tests, one module for each topic. The harness is described in `src/lib.rs`.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod adopting;
mod api;
mod audit;
mod bundle;
mod cache;
mod debug;
#[cfg(target_arch = "x86_64")]
mod direct_calls;
mod dlerror;
mod dlopen;
mod errors;
mod explain;
mod handover;
mod imports;
mod info;
mod install;
mod introspection;
mod launch;
mod lazy;
mod learn;
mod listing;
mod mapping;
mod namespaces;
mod order;
mod own_exe;
mod packages;
mod profile;
mod protected;
mod races;
mod reports;
mod robust;
mod runtime;
mod sandbox;
mod search;
mod secure;
mod skips;
mod stacks;
mod symbols;
mod system_install;
mod tls;
mod tools;
mod tunables;
mod usage;
mod versions;
