//! Merging leaves every row once, at every moment.

use std::fs;

use super::*;

fn name(day: u64, flush: u64) -> String {
    format!("events/dt=2024-05-0{day}/events-v1-{:032x}-{flush:010x}-{flush:010x}.parquet", 7)
}

/// A table to which one writer has flushed `flushes` times, one row on each of two days.
fn table(flushes: std::ops::Range<u64>, folder: impl AsRef<Path>) {
    let copy = |(day, flush): (u64, u64)| {
        let name = name(day, flush);
        format!("COPY (SELECT {} AS id) TO '{name}';", flush * 10 + day)
    };
    query(
        folder,
        &flushes.flat_map(|flush| [(1, flush), (2, flush)]).map(copy).collect::<String>(),
    );
}

fn files(folder: impl AsRef<Path>, day: u64) -> Vec<String> {
    let files = fs::read_dir(folder.as_ref().join(format!("events/dt=2024-05-0{day}"))).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut spans: Vec<_> =
        names.filter_map(|name| Some(name.get(43..64)?.replace("00000000", ""))).collect();
    spans.sort();
    spans
}

fn compact(folder: impl AsRef<Path>, grace: &str) -> Process {
    Process::start(
        shell().current_dir(folder).args(["compact", "--table", "events", "--grace", grace]),
    )
}

#[test]
fn a_killed_compaction_is_finished_by_the_next() {
    let folder = tempfile::tempdir().unwrap();
    table(0..12, &folder);
    // The last flush has yet to land on the second day.
    let late = folder.path().join(name(2, 11));
    fs::rename(&late, folder.path().join("late")).unwrap();

    let waiting = compact(&folder, "1000");
    wait_until("it has merged", || {
        assert_eq!(query(&folder, COUNTS), "23,23");
        files(&folder, 2).len() == 13
    });
    drop(waiting);
    fs::rename(folder.path().join("late"), late).unwrap();
    assert_eq!(query(&folder, COUNTS), "24,24");

    assert!(compact(&folder, "0").0.wait().unwrap().success());
    assert_eq!([files(&folder, 1), files(&folder, 2)], [["00-07", "08-0b"]; 2]);
    assert_eq!(query(&folder, COUNTS), "24,24");
}

#[test]
fn compactions_may_run_beside_each_other_and_a_writer() {
    let (folder, mut running) = (tempfile::tempdir().unwrap(), Vec::new());
    for round in 0..8 {
        let staged = tempfile::tempdir_in(&folder).unwrap();
        table(round * 4..round * 4 + 4, &staged);
        for (flush, day) in (round * 4..round * 4 + 4).flat_map(|flush| [(flush, 1), (flush, 2)]) {
            let name = name(day, flush);
            fs::create_dir_all(folder.path().join(&name).parent().unwrap()).unwrap();
            fs::rename(staged.path().join(&name), folder.path().join(&name)).unwrap();
            running.extend((flush % 3 == 0).then(|| compact(&folder, "0")));
        }
    }
    for process in &mut running {
        assert!(process.0.wait().unwrap().success());
    }
    assert!(files(&folder, 1).len() < 32);
    assert_eq!(query(&folder, COUNTS), "64,64");
    assert!(compact(&folder, "0").0.wait().unwrap().success());
    assert_eq!((files(&folder, 1), query(&folder, COUNTS)), (vec!["00-1f".into()], "64,64".into()));
}
