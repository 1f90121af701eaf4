//! Runs `tests/slt/*.slt`.

use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{ROOT, query, session};

struct Database(SessionContext);

#[async_trait::async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let mut rows = query(&self.0, sql).await?;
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
    let files: Vec<_> = std::fs::read_dir(format!("{ROOT}/tests/slt")).unwrap().collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let mut runner = Runner::new(|| async { Ok(Database(session())) });
        if let Err(error) = runner.run_file_async(file.unwrap().path()).await {
            failures.push(error.to_string());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
