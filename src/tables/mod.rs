//! The tables that CREATE TABLE makes, in memory or as Delta Lake tables in a database's folder.
//!
//! A table is a set of *parts* that never change. A statement writes new parts where no reader sees
//! them, and then one commit adds those and removes the parts that they replace. Keys, partitions and
//! statements are written once, over a [`Storage`](storage::Storage) that keeps the parts.

mod change;
#[cfg(feature = "delta")]
mod compaction;
mod database;
mod definition;
#[cfg(feature = "delta")]
mod delta;
mod design;
#[cfg(feature = "delta")]
mod folder;
mod keys;
mod memory;
mod partitions;
mod pinned;
mod sink;
mod storage;
mod table;
#[cfg(feature = "delta")]
mod types;

pub use change::Selection;
pub use database::{Database, TableName};
pub use definition::Definition;
pub use design::{
    Bounds, Column, Design, MOST_PARTITIONS, Merge, Model, Partition, Partitioning, Scope,
};
#[cfg(feature = "delta")]
pub use folder::Folder;
pub use memory::create_in_memory;
pub use pinned::PinnedVersions;
#[cfg(feature = "server")]
pub use storage::Mark;
pub use storage::Progress;
pub use table::{Alteration, OwnTable, own_table};
