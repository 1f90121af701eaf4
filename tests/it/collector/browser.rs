//! From clicks in Chromium to a funnel.

use super::*;
use crate::support::ROOT;

#[test]
#[ignore = "needs Chromium, Node.js and `npm ci`"]
fn the_sign_up_example_gives_its_funnel() {
    let (folder, example) = (tempfile::tempdir().unwrap(), format!("{ROOT}/examples/signup"));
    let collector = Collector::local(&folder, &["--names", &format!("{example}/names.csv")]);
    let walk = ["tests/browser/signup.mjs", &collector.port.to_string()];
    stdout(Command::new("node").args(walk).current_dir(ROOT).output().unwrap());
    collector.stop();

    let funnel = std::fs::read_to_string(format!("{example}/funnel.sql")).unwrap();
    assert_eq!(query(&folder, &funnel), "0,1; 1,2; 2,1; 3,1; 4,2");
    assert_eq!(
        query(&folder, "SELECT page, attrs FROM 'events/' WHERE element = 'agree'"),
        r#"127.0.0.1/awkward/注册,"{""phone"":""+86 138 0013 8000"",""size"":""s,m""}""#
    );
    assert_eq!(
        query(
            &folder,
            "SELECT page, attrs, count(*) FROM 'events/' WHERE page NOT LIKE '%awkward%' AND coalesce(element, 'submit') = 'submit' GROUP BY 1, 2 ORDER BY 1, 2"
        ),
        r#"127.0.0.1/poster.html,"{""utm_source"":""mail""}",6; 127.0.0.1/register.html,"{""city"":""杭州"",""plan"":""plus""}",2; 127.0.0.1/register.html,{},4; 127.0.0.1/register.html#/welcome,{},2"#
    );
    let everything = query(&folder, "SELECT * FROM 'events/'; SELECT * FROM 'events_rejects/'");
    assert!(
        ["SECRET", "4111 ", "kept-on-the-page"].iter().all(|secret| !everything.contains(secret)),
        "{everything}"
    );
}
