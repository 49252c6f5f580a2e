//! What the process is made of: the facts that are fixed at launch, and the world of objects that changes.

pub mod config;
pub mod extent;
pub mod lock;
pub mod placers;
pub mod platform;
pub mod process;
pub mod profiles;
pub mod resident;
mod search_settings;
pub mod stack;
pub mod turn;
pub mod world;

pub use search_settings::hwcaps;
