//! Refuses the clauses that would change a result, and that DataFusion parses and then ignores.

use datafusion::common::{DataFusionError, Result, not_impl_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{GroupByExpr, Select, SelectItem, TableFactor, VisitorMut};

use crate::dialect::tree::{Flow, flow, walk};

pub fn refuse(statement: &mut Statement) -> Result<()> {
    walk(statement, &mut Refuser)
}

struct Refuser;

fn refuse_if(is_there: bool, clause: &str, remedy: &str) -> Flow {
    flow(if is_there { not_impl_err!("{clause} is not supported: {remedy}") } else { Ok(()) })
}

impl VisitorMut for Refuser {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let has_pattern = |item: &SelectItem| {
            matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)
                if options.opt_ilike.is_some())
        };
        refuse_if(select.prewhere.is_some(), "PREWHERE", "use WHERE")?;
        refuse_if(!select.connect_by.is_empty(), "CONNECT BY", "use WITH RECURSIVE")?;
        refuse_if(
            !modifiers.is_empty(),
            "GROUP BY ... WITH",
            "use GROUP BY ROLLUP (...) or CUBE (...)",
        )?;
        refuse_if(select.projection.iter().any(has_pattern), "* ILIKE", "list the columns")
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        let is_sampled = matches!(
            table,
            TableFactor::Table { sample: Some(_), .. }
                | TableFactor::Derived { sample: Some(_), .. }
        );
        let has_partitions =
            matches!(table, TableFactor::Table { partitions, .. } if !partitions.is_empty());
        refuse_if(is_sampled, "TABLESAMPLE", "use WHERE, on a hash of the user or on random()")?;
        refuse_if(has_partitions, "PARTITION (...)", "use WHERE")
    }
}
