//! Runs `tests/slt/*.slt` in a stock session, and `tests/slt/dialect/*.slt` in the Doris dialect.

use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_behavior::BehaviorSession;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{ROOT, ask, doris, query, session};

enum Database {
    Stock(SessionContext),
    Doris(BehaviorSession),
}

#[async_trait::async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let mut rows = match self {
            Self::Stock(context) => query(context, sql).await?,
            Self::Doris(session) => ask(session, sql).await?,
        };
        rows.iter_mut()
            .flatten()
            .filter(|cell| cell.is_empty())
            .for_each(|cell| *cell = "(empty)".into());
        // A plan's lines are compared as rows of their own.
        let lines =
            |row: &Vec<String>| Vec::from_iter(row.join(" ").lines().map(|line| vec![line.into()]));
        let rows = rows.iter().flat_map(lines).collect();
        Ok(DBOutput::Rows { types: Vec::new(), rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn functions() {
    run_folder("tests/slt", || Database::Stock(session())).await;
}

#[tokio::test]
async fn dialect() {
    run_folder("tests/slt/dialect", || Database::Doris(doris())).await;
}

async fn run_folder(folder: &str, connect: fn() -> Database) {
    let entries = std::fs::read_dir(format!("{ROOT}/{folder}")).unwrap();
    let files: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let mut runner = Runner::new(|| async { Ok(connect()) });
        if let Err(error) = runner.run_file_async(file).await {
            failures.push(error.to_string());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
