//! A statement of Doris or DLA, once it is parsed.

use datafusion::sql::parser::{CreateExternalTable, Statement};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};

use super::clauses::TableKey;
use crate::lake::Options;

pub enum Command {
    Catalog(CatalogCommand),
    /// Its `locations` may be empty.
    CreateExternalTable(CreateExternalTable),
    CreateTable {
        statement: Statement,
        key: Option<TableKey>,
    },
    Other(Statement),
}

/// Doris's name for the session's own catalog.
pub const HOME: &str = "internal";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Catalogs,
    Databases,
    Tables,
}

impl Listed {
    /// The name of the result's column.
    pub fn column(self) -> &'static str {
        match self {
            Self::Catalogs => "catalog",
            Self::Databases => "database",
            Self::Tables => "table",
        }
    }
}

pub enum CatalogCommand {
    CreateDatabase {
        name: ObjectName,
        if_not_exists: bool,
        properties: Options,
    },
    DropDatabase {
        name: ObjectName,
        if_exists: bool,
    },
    CreateCatalog {
        name: Ident,
        if_not_exists: bool,
        properties: Options,
    },
    DropCatalog {
        name: Ident,
        if_exists: bool,
    },
    RefreshCatalog(Ident),
    Use(ObjectName),
    Switch(Ident),
    /// `parent` may have no parts.
    Show {
        listed: Listed,
        parent: ObjectName,
        pattern: Option<String>,
    },
}
