//! Other programs doing the work that Lancer does, each set up for speed. All report what they took.

pub(super) mod connect;
pub(super) mod flink;
pub(super) mod flume;
pub(super) mod shippers;
