//! End-to-end tests, one module for each topic. The harness is described in `src/lib.rs`.

mod cache;
mod debug;
mod dlopen;
mod errors;
mod explain;
mod install;
mod introspection;
mod launch;
mod lazy;
mod listing;
mod mapping;
mod namespaces;
mod order;
mod races;
mod reports;
mod robust;
mod runtime;
mod search;
mod secure;
mod symbols;
mod tls;
mod tools;
mod tunables;
mod versions;
