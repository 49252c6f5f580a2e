//! What the process is made of: the facts that are fixed at launch, and the world of objects that changes.

pub mod extent;
pub mod lock;
pub mod placers;
pub mod platform;
pub mod process;
pub mod resident;
pub mod stack;
pub mod turn;
pub mod world;
