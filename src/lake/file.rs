//! One file of a table.

use object_store::ObjectMeta;
use object_store::path::Path;

/// A data file, and the folders between the location and it.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub object: ObjectMeta,
    pub folders: Vec<String>,
}

/// A file's path as a message shows it.
pub fn shown(path: &Path, is_local: bool) -> String {
    format!("{}{path}", if is_local && cfg!(unix) { "/" } else { "" })
}
