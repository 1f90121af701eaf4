//! What a place that keeps a table's parts must do.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::prelude::DataFrame;

use super::definition::Definition;
use super::design::Design;

/// The column of [`Storage::numbered`].
pub const PART: &str = "\0part";

/// Counts the rows that a session's statements have handed to tables.
#[derive(Debug, Default)]
pub struct Progress(pub AtomicU64);

/// A table as one commit left it.
pub struct Version<S: Storage> {
    pub definition: Arc<Definition>,
    pub parts: Vec<S::Part>,
    pub base: S::Base,
}

/// Why a commit is made, which decides the commits that it can pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Append,
    Overwrite,
    Delete,
    Update,
    Compact,
    Alter,
}

/// A number that a writer commits with its rows, such as an offset in its input. The rows land only
/// if the table still has the number `from`, so that they land once.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "delta"), allow(dead_code))]
pub struct Mark {
    pub id: String,
    pub from: Option<i64>,
    pub to: i64,
}

pub struct Edit<S: Storage> {
    pub purpose: Purpose,
    pub add: Vec<S::Part>,
    pub remove: Vec<S::Part>,
    pub definition: Option<Arc<Definition>>,
    /// A commit cannot pass another that has one of these.
    pub marks: Vec<Mark>,
}

#[async_trait]
pub trait Storage: Debug + Send + Sync + Sized + 'static {
    /// Some rows, which never change.
    type Part: Clone + PartialEq + Send + Sync;
    /// What a commit must know of the version that it was made from.
    type Base: Send + Sync;

    /// Whether rows are read in the order in which they were written.
    const KEEPS_ORDER: bool;

    /// The columns with the nearest types that can be kept here.
    fn storable(schema: &Schema, _design: &Design) -> Result<SchemaRef> {
        Ok(Arc::new(schema.clone()))
    }

    async fn latest(&self) -> Result<Arc<Version<Self>>>;

    /// The number of the latest [`Mark`] with this `id`.
    async fn mark(_version: &Version<Self>, _id: &str) -> Result<Option<i64>> {
        plan_err!("only a table in a database keeps labels and offsets")
    }

    /// The rows of `parts`, with the columns of `definition`.
    fn read(
        version: &Version<Self>,
        definition: &Definition,
        parts: &[Self::Part],
    ) -> Result<Arc<dyn TableProvider>>;

    /// The rows of `parts`, each with its part's position as a `UInt64` in a last column, [`PART`].
    fn numbered(version: &Version<Self>, parts: &[Self::Part]) -> Result<Arc<dyn TableProvider>>;

    /// The parts that may have a row for which `condition` holds.
    fn candidates(
        version: &Version<Self>,
        _condition: &Expr,
        _state: &SessionState,
    ) -> Result<Vec<Self::Part>> {
        Ok(version.parts.clone())
    }

    /// Makes parts that no reader sees yet. If the table has partitions, their name is the last column.
    async fn write(&self, definition: &Definition, rows: DataFrame) -> Result<Vec<Self::Part>>;

    /// Gives up parts that were never committed.
    async fn discard(&self, _parts: &[Self::Part]) {}

    /// `false` if another commit came first that this one cannot pass. Appends pass each other.
    async fn commit(&self, base: &Version<Self>, edit: Edit<Self>) -> Result<bool>;

    /// The parts that should be written again together: all that gain, or those that slow readers.
    fn to_compact(_version: &Version<Self>, _is_thorough: bool) -> Vec<Self::Part> {
        Vec::new()
    }

    /// Frees the parts that left the table at least this long ago.
    async fn vacuum(&self, _retain: Duration) -> Result<()> {
        Ok(())
    }
}
