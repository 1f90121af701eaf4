//! All integration tests share this binary, because each binary takes long to link.

mod bitmaps;
mod bucketed;
mod docs;
mod embedding;
mod files;
mod folders;
mod garbage;
mod invariance;
mod kernels;
mod minio;
mod model;
mod shell;
mod slt;
mod state;
mod stores;
mod support;
