//! A job as the database keeps it. As JSON, this is a stored format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use serde::{Deserialize, Serialize};

use crate::lake::Options;
use crate::server::load::importer::own;
use crate::server::load::settings::{Format, Given, Settings};
use crate::session::BehaviorSession;
use crate::tables::{Mark, TableName};

const KEY: &str = "behavior.routine_load.v1.";
/// A batch is held in memory.
const LARGEST_BATCH: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Names its marks, so that a later job of the same name starts anew.
    pub id: String,
    pub database: String,
    pub name: String,
    pub table: String,
    pub settings: Options,
    /// A secret has its name here, and an empty value.
    pub kafka: Options,
    /// The first offset of each partition that the topic had at the start.
    pub starts: BTreeMap<i32, i64>,
    pub state: JobState,
    pub reason: String,
    pub created: String,
    pub changed: String,
}

/// How a job batches its messages, and how many bad ones it takes.
pub struct Pace {
    pub interval: Duration,
    pub rows: u64,
    pub bytes: u64,
    pub most_errors: u64,
    pub ratio: f64,
}

pub fn now() -> String {
    chrono::Utc::now().format("%F %T").to_string()
}

impl Job {
    /// The oldest first.
    pub async fn all(session: &BehaviorSession) -> Result<Vec<Self>> {
        let kept = session.database()?.definitions().await?;
        let jobs = kept.iter().filter(|(key, _)| key.starts_with(KEY)).map(|(key, json)| {
            serde_json::from_str(json).map_err(|error| exec_datafusion_err!("{key}: {error}"))
        });
        let mut jobs = jobs.collect::<Result<Vec<Self>>>()?;
        jobs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(jobs)
    }

    /// The job with this name. A new one takes the place of one that has stopped.
    pub async fn named(
        session: &BehaviorSession,
        database: &str,
        name: &str,
    ) -> Result<Option<Self>> {
        let mut jobs = Self::all(session).await?.into_iter();
        Ok(jobs.find(|job| job.database == database && job.name == name))
    }

    pub async fn save(
        &mut self,
        session: &BehaviorSession,
        state: JobState,
        reason: &str,
    ) -> Result<()> {
        (self.state, self.reason, self.changed) = (state, reason.into(), now());
        let json = serde_json::to_string(self).map_err(|error| exec_datafusion_err!("{error}"))?;
        let key = format!("{KEY}{}", serde_json::json!([self.database, self.name]));
        session.database()?.define(&[(key, Some(json))], true).await.map(drop)
    }

    pub fn table_name(&self) -> TableName {
        TableName { database: self.database.clone(), table: self.table.clone() }
    }

    pub fn read_settings(&self) -> Result<(Pace, Settings)> {
        let mut given = Given(self.settings.clone());
        let seconds = given.number("max_batch_interval")?.map_or(10, NonZeroU32::get);
        let pace = Pace {
            interval: Duration::from_secs(seconds.into()),
            rows: given.number("max_batch_rows")?.map_or(200_000, NonZeroU64::get),
            bytes: given
                .number("max_batch_size")?
                .map_or(u64::MAX, NonZeroU64::get)
                .min(LARGEST_BATCH),
            most_errors: given.number("max_error_number")?.unwrap_or(0),
            ratio: given.ratio("max_filter_ratio")?.unwrap_or(1.0),
        };
        match Settings::read(given)? {
            Settings { format: Format::Typed(name), .. } => {
                plan_err!("Routine Load reads csv and json, not {name}")
            }
            settings => Ok((pace, settings)),
        }
    }

    /// The job's mark for a partition's next offset, or for a count of rows.
    pub fn mark(&self, what: impl Display, from: Option<i64>, to: i64) -> Mark {
        Mark { id: format!("routine_load/{}/{what}", self.id), from, to }
    }

    /// Where the table has this mark.
    pub async fn reached(
        &self,
        table: &dyn TableProvider,
        what: impl Display,
    ) -> Result<Option<i64>> {
        let id = self.mark(what, None, 0).id;
        own(table)?.mark(&id).await
    }
}
