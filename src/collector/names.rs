//! The map from a page and an element to an event's id and name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::prelude::SessionContext;
use tokio::sync::watch;

use super::entry::Event;

const COLUMNS: [&str; 4] = ["page", "element", "event_id", "event_name"];

/// By page, then by element, which is empty for a view.
type Map = HashMap<String, HashMap<String, [Option<String>; 2]>>;

pub struct Names(watch::Receiver<Map>);

impl Names {
    /// Follows the file. A change that cannot be read leaves the names as they were.
    pub async fn watch(file: Option<&Path>) -> Result<Self> {
        let (sender, receiver) = watch::channel(Map::new());
        if let Some(file) = file {
            let loaded = version(file);
            sender.send_replace(load(file).await?);
            tokio::spawn(follow(file.into(), loaded, sender));
        }
        Ok(Self(receiver))
    }

    /// A name that the client gave stands.
    pub fn apply(&self, event: &mut Event) {
        let (map, element) = (self.0.borrow(), event.element.as_deref().unwrap_or_default());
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

async fn follow(file: PathBuf, mut loaded: Version, sender: watch::Sender<Map>) {
    while !sender.is_closed() {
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
async fn load(file: &Path) -> Result<Map> {
    let (context, name) = (SessionContext::new(), file.display().to_string());
    let rows = context.read_table(crate::lake::open_path(&context.state(), &name).await?)?;
    let position = |column: &str| {
        let mut fields = rows.schema().fields().iter();
        fields.position(|field| field.name().eq_ignore_ascii_case(column)).ok_or_else(|| {
            plan_datafusion_err!("{name} needs a header with {}", COLUMNS.join(", "))
        })
    };
    let positions = COLUMNS.into_iter().map(position).collect::<Result<Vec<_>>>()?;
    let mut map = Map::new();
    for batch in rows.collect().await? {
        let columns =
            positions.iter().map(|&position| cast(batch.column(position), &DataType::Utf8));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut cells =
            Vec::from_iter(columns.iter().map(|column| column.as_string::<i32>().iter()));
        for _ in 0..batch.num_rows() {
            let [page, element, id, event_name] =
                std::array::from_fn(|column| Some(cells[column].next()??.trim().to_owned()));
            let (page, element) = (page.unwrap_or_default(), element.unwrap_or_default());
            let (elements, names) = (map.entry(page.clone()).or_default(), [id, event_name]);
            if *elements.entry(element.clone()).or_insert_with(|| names.clone()) != names {
                return plan_err!("{name} names the page '{page}', element '{element}' twice");
            }
        }
    }
    Ok(map)
}
