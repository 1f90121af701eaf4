//! The reference pages are the one source of each function's `Documentation`.
//!
//! A function's section is a `##` heading that lists its names, a line of code for each form of the
//! call, a description, and perhaps an example that starts with a `sql` block.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::logical_expr::{DocSection, Documentation};

const PAGES: [&str; 5] = [
    include_str!("../../docs/functions.md"),
    include_str!("../../docs/reports.md"),
    include_str!("../../docs/bitmaps.md"),
    include_str!("../../docs/dialect.md"),
    include_str!("../../docs/storage.md"),
];

const SECTION: DocSection =
    DocSection { include: true, label: "Behavior Functions", description: None };

pub fn documentation(function: &str) -> Option<&'static Documentation> {
    static ALL: LazyLock<HashMap<&str, Documentation>> = LazyLock::new(|| {
        let sections = PAGES.iter().flat_map(|page| page.split("\n## "));
        sections.filter_map(parse_section).flatten().collect()
    });
    ALL.get(function)
}

fn parse_section(section: &str) -> Option<impl Iterator<Item = (&str, Documentation)>> {
    let (names, body) = section.split_once('\n')?;
    let (syntax, body) = body.trim_start().strip_prefix("```text")?.split_once("```")?;
    let (description, example) = body.split_at(body.find("```sql").unwrap_or(body.len()));
    let mut builder = Documentation::builder(SECTION, description.trim(), syntax.trim());
    if !example.is_empty() {
        builder = builder.with_sql_example(example.trim());
    }
    let documentation = builder.build();
    Some(names.trim().split(", ").map(move |name| (name, documentation.clone())))
}
