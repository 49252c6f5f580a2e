//! What follows glibc's words when a load fails.

mod failed_dlopen;
mod failed_launch;
mod fixes;
