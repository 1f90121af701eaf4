//! The data files of a location, as Hive, Spark and Flink leave them.

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::file::DataFile;
use super::kind::FormatKind;
use super::managed::Managed;
use super::span;
use super::store::StoreLocation;

/// Endings of files that are still being written, are backups, or stand for a folder.
const UNFINISHED: [&str; 8] =
    [".bak", ".orig", "~", ".tmp", "._COPYING_", ".inprogress", ".crc", "_$folder$"];

/// The files at `location` in the order of their paths; `None` if there is nothing at all.
///
/// A listing is never cached: files that landed since the last query count.
pub async fn list(location: &StoreLocation, runtime: &RuntimeEnv) -> Result<Option<Vec<DataFile>>> {
    let (url, store) = (&location.url, runtime.object_store(&location.url)?);
    let unreadable = |error| exec_datafusion_err!("cannot read {}: {error}", location.name);
    let mut if_empty = None;
    if !url.is_collection() {
        match store.head(url.prefix()).await {
            // Some tools mark a folder with an empty object of its name.
            Ok(object) if object.size == 0 => if_empty = Some(Vec::new()),
            Ok(object) => return Ok(Some(vec![DataFile { object, folders: Vec::new() }])),
            // A folder may be named without its slash.
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(unreadable(error)),
        }
        if url.scheme().starts_with("http") {
            return Ok(if_empty);
        }
    }
    let mut objects: Vec<_> =
        store.list(Some(url.prefix())).try_collect().await.map_err(unreadable)?;
    let managed = Managed::among(&objects);
    objects.retain(|object| matches(url, &object.location));
    managed.refuse(location, &objects)?;
    let is_local_folder = || url.get_url().to_file_path().is_ok_and(|path| path.is_dir());
    if objects.is_empty() && !(url.is_folder() && url.get_glob().is_none() && is_local_folder()) {
        return Ok(if_empty);
    }
    span::take_covered(&mut objects, |object| &object.location);
    objects.sort_by(|a, b| a.location.cmp(&b.location));

    let mut files = Vec::new();
    for object in objects {
        let mut parts: Vec<_> = url.strip_prefix(&object.location).into_iter().flatten().collect();
        let name = parts.pop().unwrap_or_default();
        let is_hidden_folder =
            |folder: &&str| is_hidden(folder) && (folder.starts_with('.') || !folder.contains('='));
        if object.size > 0 && !is_hidden(name) && !parts.iter().any(is_hidden_folder) {
            let folders = parts.into_iter().map(String::from).collect();
            files.push(DataFile { object, folders });
        }
    }
    Ok(Some(files))
}

/// A pattern may name a file or a folder above it, and may leave `key=value` folders out.
fn matches(url: &ListingTableUrl, path: &Path) -> bool {
    let Some(pattern) = url.get_glob() else { return url.contains(path, false) };
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let parts: Vec<_> = url.strip_prefix(path).into_iter().flatten().collect();
    let plain = Vec::from_iter(parts.iter().copied().filter(|part| !part.contains('='))).join("/");
    let starts = (1..=parts.len())
        .map(|count| parts[..count].join("/"))
        .flat_map(|start| [format!("{start}/"), start]);
    starts.chain([plain]).any(|path| pattern.matches_with(&path, options))
}

/// Leaves out the files of other formats, where there are files of this one.
pub fn keep_format(files: &mut Vec<DataFile>, kind: FormatKind) {
    let kind_of = |file: &DataFile| FormatKind::of_name(&file.object.location);
    let is_own =
        |other: FormatKind| other == kind || (other, kind) == (FormatKind::Csv, FormatKind::Hive);
    if files.iter().any(|file| kind_of(file).is_some_and(is_own)) {
        files.retain(|file| kind_of(file).is_none_or(is_own));
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
        || UNFINISHED.iter().any(|ending| name.ends_with(ending))
        || matches!(
            name.to_lowercase().as_str(),
            "readme" | "readme.md" | "readme.txt" | "thumbs.db" | "desktop.ini"
        )
}
