//! Plans and reports as bytes, for engines that run a statement on several machines.

pub(crate) mod dispatch;
mod session;
mod table;
pub(crate) mod wire;

pub use self::dispatch::Cluster;
pub use crate::files::write::parts::PartWriter;
