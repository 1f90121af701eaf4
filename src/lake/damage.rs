//! Arrow's and Parquet's decoders panic on some damaged files. Here that becomes an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::Once;
use std::task::Poll;

use datafusion::common::{Result, exec_datafusion_err};

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `decode`, whose state must not be used again after an error.
pub fn contain<T>(decode: impl FnOnce() -> T) -> Result<T> {
    static SILENCE: Once = Once::new();
    // Every other panic is reported as before.
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic);
            }
        }));
    });
    let was_decoding = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    outcome.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let why = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        exec_datafusion_err!("a file is damaged: its decoder says '{why}'")
    })
}

pub async fn contain_async<T>(decode: impl Future<Output = Result<T>>) -> Result<T> {
    let mut decode = pin!(decode);
    std::future::poll_fn(|context| {
        contain(|| decode.as_mut().poll(context)).unwrap_or_else(|error| Poll::Ready(Err(error)))
    })
    .await
}
