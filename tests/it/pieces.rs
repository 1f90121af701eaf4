//! A text file that is read on several cores gives the rows that were written, in their order.

use async_compression::tokio::bufread::GzipEncoder;
use rand::prelude::*;
use tokio::io::AsyncReadExt;

use crate::support::{Lake, ask};

async fn gzip(bytes: &[u8]) -> Vec<u8> {
    let (level, mut packed) = (async_compression::Level::Fastest, Vec::new());
    GzipEncoder::with_quality(bytes, level).read_to_end(&mut packed).await.unwrap();
    packed
}

/// Some 4 MB of texts, of which about a `share` have lines that look like rows.
fn texts(random: &mut StdRng, share: f64) -> Vec<String> {
    let words = ["view", "登录", "a,b", "say \"hi\"", "\"", "{\"n\":1}", "5", &"long ".repeat(200)];
    let mut text = || {
        let glue = if random.random_bool(share) { "\n7,x\r\n8," } else { "-" };
        Vec::from_iter((0..random.random_range(1..6)).map(|_| *words.choose(random).unwrap()))
            .join(glue)
    };
    (0..10_000).map(|_| text()).collect()
}

fn csv_field(text: &str) -> String {
    match text.contains([',', '"', '\n']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.into(),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_arrangement_reads_back() {
    let (lake, mut random) = (Lake::with(&[]), StdRng::seed_from_u64(1));
    let csv: fn(usize, &str) -> String = |n, text| format!("{n},{}", csv_field(text));
    let json: fn(usize, &str) -> String = |n, text| format!("{{\"n\":{n},\"t\":{text:?}}}");
    let spread: fn(usize, &str) -> String =
        |n, text| format!("{{\n\"n\": {n},\n\"t\": {text:?}\n}}");
    for (name, share, row, [head, glue, tail]) in [
        ("a.csv", 0.0, csv, ["n,t\n", "\n", ""]),
        ("b.csv", 0.3, csv, ["n,t\r\n", "\r\n", "\r\n"]),
        ("c.csv", 1.0, csv, ["n,t\n", "\n,\n", "\n"]),
        ("d.csv", 0.0, csv, ["n,t\r", "\r", "\r"]),
        ("e.csv.gz", 0.3, csv, ["n,t\n", "\n", "\n"]),
        ("f.json.gz", 0.0, json, ["", "\n", "\n"]),
        ("g.json", 0.0, json, ["[\n", ",\n", "\n]"]),
        ("h.json", 0.0, json, ["[", ",", "]"]),
        ("i.json", 0.0, spread, ["", "\n", ""]),
    ] {
        let texts = texts(&mut random, share);
        let rows = Vec::from_iter(texts.iter().enumerate().map(|(n, text)| row(n, text)));
        let mut bytes = [head, &rows.join(glue), tail].concat().into_bytes();
        if name.ends_with(".gz") {
            let (one, other) = bytes.split_at(random.random_range(1..bytes.len()));
            bytes = [gzip(one).await, gzip(b"").await, gzip(other).await].concat();
        }
        lake.write(name, &bytes);
        let sql = format!("SELECT n, t FROM '{}'", lake.folder.path().join(name).display());
        let found = ask(&lake.session, &sql).await.unwrap();
        let written = texts.into_iter().enumerate().map(|(n, text)| vec![n.to_string(), text]);
        assert!(written.eq(found), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn errors_name_their_line() {
    let (lake, mut random) = (Lake::with(&[]), StdRng::seed_from_u64(2));
    let rows = texts(&mut random, 0.1).into_iter().map(|text| format!("1,{}\n", csv_field(&text)));
    let rows = Vec::from_iter(rows);
    for (bad, word) in [(&b"x,y\n"[..], "'x'"), (b"1,2,3\n", "found 3"), (b"1,\xff\n", "UTF-8")] {
        let (before, after) = rows.split_at(random.random_range(7_000..rows.len()));
        let line = format!("line {}:", 2 + before.concat().matches('\n').count());
        lake.write(
            "e.csv",
            &[b"n,t\n", before.concat().as_bytes(), bad, after.concat().as_bytes()].concat(),
        );
        let create =
            "CREATE OR REPLACE EXTERNAL TABLE e (n INT, t STRING) STORED AS CSV LOCATION '@/e.csv'";
        lake.refuses(&format!("{create};\nSELECT sum(n) FROM e"), &[&line, word]).await;
    }
}

#[tokio::test]
async fn both_ways_to_split_csv_agree() {
    let (lake, mut random) = (Lake::with(&[]), StdRng::seed_from_u64(3));
    let fields = [
        "",
        "\"\"",
        "x",
        " y ",
        "\\N",
        "\"\\N\"",
        "\"a,\"\"b\"\"\n\"",
        "\"\"\"\"",
        "登",
        "1234567890",
    ];
    let strays = ["5\" disk", "\"a\" ", "\"a\"b", "\"", "1,2"];
    for _ in 0..40 {
        let mut field = || {
            let choices = if random.random_bool(0.01) { &strays[..] } else { &fields };
            *choices.choose(&mut random).unwrap()
        };
        let rows: String =
            (0..20).map(|_| format!("{},{},{}\r\n", field(), field(), field())).collect();
        lake.write("e.csv", format!("a,b,c\n{rows}").as_bytes());
        let mut answers = Vec::new();
        // No file has this comment, but any leaves the splitting to csv-core.
        for options in ["", ", comment '~'"] {
            let script = format!(
                "CREATE OR REPLACE EXTERNAL TABLE e (a STRING, b STRING, c STRING) STORED AS CSV \
                 LOCATION '@/e.csv' OPTIONS (has_header true{options});\nSELECT a, c FROM e"
            );
            answers.push(lake.run(&script).await.map_err(|error| error.to_string()));
        }
        assert_eq!(answers[0], answers[1], "{rows}");
    }
}

#[tokio::test]
async fn a_large_file_is_sampled_to_its_end() {
    let lake = Lake::with(&[]);
    let rows = format!("1,{}\n", "x".repeat(2_000)).repeat(17_000);
    lake.write("e.csv", format!("n,t\n{rows}0.5,y\n").as_bytes());
    lake.gives("SELECT arrow_typeof(n) FROM '@/e.csv' LIMIT 1", "Float64").await;
}
