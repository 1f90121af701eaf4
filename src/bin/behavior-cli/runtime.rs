//! The threads that queries and services run on.

use std::io;

use tokio::runtime::Runtime;

/// Planning recurses over the query, with large frames in a debug build.
const STACK_BYTES: usize = 32 << 20;

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}
