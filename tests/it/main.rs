//! All integration tests share this binary, because each binary takes long to link.

mod docs;
mod embedding;
mod invariance;
mod kernels;
mod model;
mod shell;
mod slt;
mod state;
mod support;
