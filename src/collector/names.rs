//! The map from a page and an element to an event's id and name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::prelude::SessionContext;
use tokio::sync::watch;

use super::entry::TrackedEvent;
use crate::lake::{open_path, open_with_columns};

const COLUMNS: [&str; 4] = ["page", "element", "event_id", "event_name"];

/// By page, then by element, which is empty for a view.
type NamesByPage = HashMap<String, HashMap<String, [Option<String>; 2]>>;

pub struct Names {
    map: watch::Receiver<NamesByPage>,
    _follower: Option<SpawnedTask<()>>,
}

impl Names {
    /// Follows the file. A change that cannot be read leaves the names as they were.
    pub async fn watch(file: Option<&Path>) -> Result<Self> {
        let ((sender, map), mut _follower) = (watch::channel(NamesByPage::new()), None);
        if let Some(file) = file {
            let loaded = version(file);
            sender.send_replace(load(file).await?);
            _follower = Some(SpawnedTask::spawn(follow(file.into(), loaded, sender)));
        }
        Ok(Self { map, _follower })
    }

    /// A name that the client gave stands.
    pub fn apply(&self, event: &mut TrackedEvent) {
        let (map, element) = (self.map.borrow(), event.element.as_deref().unwrap_or_default());
        if let Some([id, name]) = map.get(&event.page).and_then(|page| page.get(element)) {
            event.event_id.clone_from(id);
            event.event_name = event.event_name.take().or_else(|| name.clone());
        }
    }
}

type Version = Option<(SystemTime, u64)>;

fn version(file: &Path) -> Version {
    let metadata = file.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

async fn follow(file: PathBuf, mut loaded: Version, sender: watch::Sender<NamesByPage>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let current = version(&file);
        if std::mem::replace(&mut loaded, current) != current {
            match load(&file).await {
                Ok(map) => {
                    sender.send_replace(map);
                    log::info!("reloaded {}", file.display());
                }
                Err(error) => log::warn!("keeping the old names: {}", error.message()),
            }
        }
    }
}

/// Through the lake's reader, which knows files as spreadsheets save them.
async fn read(file: &str) -> Result<Vec<RecordBatch>> {
    let context = SessionContext::new();
    let found = open_path(&context.state(), file).await?.schema();
    let is_found = |column: &&str| {
        found.fields().iter().any(|field| field.name().eq_ignore_ascii_case(column))
    };
    if !COLUMNS.iter().all(is_found) {
        return plan_err!("{file} needs a header with {}", COLUMNS.join(", "));
    }
    // Declared, so that the id 1.10 stays text.
    let columns = Schema::new(COLUMNS.map(|name| Field::new(name, DataType::Utf8, true)).to_vec());
    context.read_table(open_with_columns(&context.state(), file, columns).await?)?.collect().await
}

/// Whether the file is neither UTF-8 nor marked as UTF-16.
fn has_legacy_encoding(file: &Path) -> bool {
    std::fs::read(file).is_ok_and(|bytes| encoding_rs::UTF_8.decode(&bytes).2)
}

async fn load(file: &Path) -> Result<NamesByPage> {
    let (mut map, name) = (NamesByPage::new(), file.display().to_string());
    // The reader's advice on encodings is for tables.
    let batches = read(&name).await.map_err(|error| match has_legacy_encoding(file) {
        true => plan_datafusion_err!("{name} must be saved as UTF-8"),
        false => error,
    })?;
    for (batch, row) in
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
    {
        let [page, element, names @ ..] = [0, 1, 2, 3].map(|column| {
            let cells = batch.column(column).as_string::<i32>();
            cells.is_valid(row).then(|| cells.value(row).trim().to_owned())
        });
        let (page, element) = (page.unwrap_or_default(), element.unwrap_or_default());
        let known = map.entry(page.clone()).or_default().entry(element.clone());
        if *known.or_insert_with(|| names.clone()) != names {
            return plan_err!("{name} names the page '{page}', element '{element}' twice");
        }
    }
    Ok(map)
}
