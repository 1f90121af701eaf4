//! A path as a table of one statement.
//!
//! A statement cannot be planned without columns, and only its plan says which partitions it reads.
//! So it is planned on a draft, whose columns are those of the first and the last files. The draft
//! is then checked against the files that the plan reads, and revised if they differ.

use std::ptr;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future;

use super::factory::{describe, open_path, path_statement};
use super::file::FoundFile;
use super::kind::FormatKind;
use super::listing::{Listings, in_order};
#[cfg(feature = "delta")]
use super::logged::{LogFormat, TableLog};
use super::managed::refuse_parts;
use super::partition;
use super::table::{Begun, LakeTable};

/// The table that `FROM 'path'` stands for in a statement that runs at once.
/// If [`is_draft`], it must go through [`revise`]. The statement has these `names` of columns.
pub async fn draft_path(
    session: &dyn Session,
    path: &str,
    names: &[String],
) -> Result<Arc<dyn TableProvider>> {
    let statement = path_statement(path, Schema::empty())?;
    let mut listings = Listings::of(&statement, session).await?;
    #[cfg(feature = "delta")]
    if let Some(format) = LogFormat::detect(&listings, session).await? {
        let log = TableLog::open(format, &listings.locations()[0], session)?;
        return Ok(Arc::new(log.latest().await?));
    }
    listings.list_ends(session).await?;
    let mut files = listings.files(false)?;
    // A statement that names no partition column reads every file, and a draft would only delay that.
    let is_named =
        |column: &Field| names.iter().any(|name| name.eq_ignore_ascii_case(column.name()));
    let may_exclude = partition::infer(&files).iter().any(is_named);
    if !listings.is_complete() && !may_exclude {
        listings.list_all(session).await?;
        files = listings.files(false)?;
    }
    let has_footers = |file: &FoundFile| {
        matches!(
            FormatKind::of_name(&file.object.location),
            Some(FormatKind::Parquet | FormatKind::Arrow | FormatKind::Orc)
        )
    };
    // The types of text are inferred from a sample in any case.
    let ends = match &files[..] {
        [first, _, .., last] if may_exclude && has_footers(first) && has_footers(last) => {
            Some(vec![first.clone(), last.clone()])
        }
        _ => None,
    };
    let sample = ends.or_else(|| (!listings.is_complete()).then(|| files.clone()));
    let (locations, first) = (listings.locations(), Vec::from_iter(files.first().cloned()));
    // The search for a log above the path need not hold up the columns.
    let table = with_columns(Begun::new(listings, session), files, sample, session);
    let (refusal, table) = future::join(refuse_parts(&locations, &first, session), table).await;
    Ok(Arc::new(refusal.and(table)?))
}

async fn with_columns(
    begun: Begun,
    files: Vec<FoundFile>,
    sample: Option<Vec<FoundFile>>,
    session: &dyn Session,
) -> Result<LakeTable> {
    let locations = begun.listings.locations();
    let statement = path_statement(&locations[0].name, Schema::empty())?;
    let small_files = &begun.small_files;
    let table =
        describe(session, &statement, None, locations, files, sample.as_deref(), small_files)
            .await?;
    Ok(LakeTable { begun: Some(begun).into(), sample, ..table })
}

pub fn is_draft(table: &dyn TableProvider) -> bool {
    table.downcast_ref::<LakeTable>().is_some_and(|table| table.sample.is_some())
}

/// The table with which to plan again, if this one will not do.
/// The `plan` is optimized; without one, the statement could not be planned.
pub async fn revise(
    table: &dyn TableProvider,
    plan: Option<&LogicalPlan>,
    session: &dyn Session,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some(draft) = table.downcast_ref::<LakeTable>() else { return Ok(None) };
    let Some(sample) = &draft.sample else { return Ok(None) };
    let scans = plan.map(|plan| filters_of_scans(plan, draft)).transpose()?.unwrap_or_default();
    if !scans.is_empty()
        && let Ok(revised) = with_files_read(draft, sample, &scans, session).await
    {
        return Ok(revised.map(|table| Arc::new(table) as _));
    }
    // All the files say what is wrong, if anything is.
    open_path(session, &draft.locations[0].name).await.map(Some)
}

async fn with_files_read(
    draft: &LakeTable,
    sample: &[FoundFile],
    scans: &[Vec<Expr>],
    session: &dyn Session,
) -> Result<Option<LakeTable>> {
    let (mut begun, mut studied) = (draft.begin(session).await?, sample.to_vec());
    for filters in scans {
        let read = draft.files_of(&mut begun.listings, filters, session).await?;
        studied.extend(read.into_iter().map(|(file, _)| file));
    }
    let studied = in_order(studied);
    if studied.len() > sample.len() {
        let files = begun.listings.files(false)?;
        let revised = with_columns(begun, files, Some(studied), session).await?;
        if revised.schema() != draft.schema() {
            return Ok(Some(revised));
        }
        begun = revised.begin(session).await?;
    }
    draft.resume(begun);
    Ok(None)
}

fn filters_of_scans(plan: &LogicalPlan, table: &LakeTable) -> Result<Vec<Vec<Expr>>> {
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(scanned) = source_as_provider(&scan.source)
            && scanned.downcast_ref::<LakeTable>().is_some_and(|scanned| ptr::eq(scanned, table))
        {
            scans.push(scan.filters.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}
