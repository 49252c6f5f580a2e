//! What the loader does for a program that runs.

mod api;
mod constructors;
mod debuggers;
mod dlerror;
mod dlopen;
mod introspection;
mod libc_support;
mod namespaces;
mod races;
mod sandbox;
mod stacks;
mod tls;
