//! Memory, disk space and open files, and what a query leaves behind.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn limits_are_kept_or_named() {
    let events = events(&mut StdRng::seed_from_u64(4), 1, 10);
    let engine = async |memory, disk| {
        Engine::new(&events, SessionConfig::new().with_target_partitions(2), memory, disk).await
    };
    let sql = |key| {
        format!(
            "SELECT sum(d) FROM (SELECT window_funnel(9, 'default', value, value % 2 = 0, true) AS d FROM range(400000) GROUP BY {key})"
        )
    };

    let tight = engine(600 << 10, u64::MAX).await;
    let (rows, plan) = tight.sorted(&sql("value / 2")).await;
    assert_eq!(rows, [["400000"]]);
    assert!(metric(&plan, OPERATOR, "spill_count") > 64, "bucket files were split");
    let error = query(&tight.context, &sql("least(value, 9000)")).await.unwrap_err().to_string();
    assert!(error.contains("one group must fit in memory"), "{error}");
    tight.assert_clean().await;

    let full_disk = engine(600 << 10, 100_000).await;
    let error = query(&full_disk.context, &sql("value / 2")).await.unwrap_err().to_string();
    assert!(error.contains("disk space"), "{error}");
    full_disk.assert_clean().await;
}

#[tokio::test]
async fn a_cancelled_query_lets_go() {
    let events = events(&mut StdRng::seed_from_u64(5), 1, 10);
    let engine =
        Engine::new(&events, SessionConfig::new().with_target_partitions(2), 4 << 20, u64::MAX)
            .await;
    let endless = query(
        &engine.context,
        "SELECT retention(value > 0) FROM range(1000000000000) GROUP BY value",
    );
    let has_spilled = async {
        while engine.context.runtime_env().disk_manager.used_disk_space() == 0 {
            tokio::task::yield_now().await;
        }
    };
    // On one thread, the second branch runs only if the operator yields.
    tokio::select! {
        ended = endless => panic!("{ended:?}"),
        () = has_spilled => {}
    }
    engine.assert_clean().await;
}

#[cfg(unix)]
#[test]
fn many_partitions_spill_within_a_usual_limit_of_open_files() {
    let sql = "SET datafusion.execution.target_partitions = 32;
        SELECT sum(w) FROM (SELECT window_funnel(500000, 'default', value, true, true) AS w FROM range(1000000) GROUP BY value % 100000)";
    let mut shell = crate::support::limited_shell("ulimit -n 256");
    shell.args(["-q", "-m", "32m", "-c", sql]);
    assert!(crate::support::stdout(shell.output().unwrap()).contains(" 200000 "));
}
