//! Bitmaps that users stored stay readable, and equal sets keep their bytes.

use crate::support::{Lake, ROOT};

#[tokio::test]
async fn the_first_stored_format_opens_whole() {
    let (lake, stored) = (Lake::with(&[]), format!("'{ROOT}/tests/fixtures/bitmaps-v1.parquet'"));
    let wrong = format!(
        "SELECT count(*), count(*) FILTER (WHERE bitmap_to_string(bitmap) IS DISTINCT FROM ids) FROM {stored}"
    );
    lake.gives(&wrong, "9,0").await;
    let rewritten = format!(
        "SELECT count(*) FROM {stored} WHERE code <= 4 AND bitmap_from_string(ids) = bitmap"
    );
    lake.gives(&rewritten, "7").await;
    lake.gives(
        &format!("SELECT array_agg(DISTINCT code ORDER BY code) FROM {stored}"),
        "[0, 1, 2, 3, 4, 5, 10]",
    )
    .await;
}
