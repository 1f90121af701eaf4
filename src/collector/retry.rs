//! Trying again until a store or a server is back.

use std::pin::pin;
use std::time::Duration;

use datafusion::common::{Result, exec_err};
use futures::FutureExt;
use futures::future::{Either, Shared, select};

const LAST_PATIENCE: Duration = Duration::from_secs(20);

/// Repeats the `attempt` until it succeeds. After `stop`, one more may fail, and none may take long.
pub async fn retry<F: Future<Output = Result<()>>>(
    stop: &Shared<impl Future<Output = ()>>,
    mut attempt: impl FnMut() -> F,
) -> Result<()> {
    let mut pause = Duration::from_millis(250);
    loop {
        let is_last = stop.clone().now_or_never().is_some();
        let overdue = pin!(stop.clone().then(|()| tokio::time::sleep(LAST_PATIENCE)));
        let attempted = pin!(attempt());
        let Either::Left((outcome, _)) = select(attempted, overdue).await else {
            return exec_err!("no answer within {LAST_PATIENCE:?}");
        };
        match outcome {
            Err(error) if !is_last => log::warn!("{}; trying again", error.message()),
            outcome => return outcome,
        }
        select(pin!(tokio::time::sleep(pause)), stop.clone()).await;
        pause = (pause * 2).min(Duration::from_secs(4));
    }
}
