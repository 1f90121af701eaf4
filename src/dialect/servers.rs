//! The catalogs of database servers, in builds that have them.

use std::sync::Arc;

use datafusion::catalog::CatalogProvider;
use datafusion::common::Result;

use crate::lake::Options;
#[cfg(any(feature = "mysql", feature = "postgres"))]
use crate::lake::database::DatabaseCatalog;

#[cfg(any(feature = "mysql", feature = "postgres"))]
pub async fn connect(properties: &Options) -> Result<Arc<dyn CatalogProvider>> {
    Ok(Arc::new(DatabaseCatalog::connect(properties).await?))
}

#[cfg(not(any(feature = "mysql", feature = "postgres")))]
pub async fn connect(properties: &Options) -> Result<Arc<dyn CatalogProvider>> {
    let is_postgres = properties.values().any(|value| value.starts_with("jdbc:postgresql"));
    Err(crate::missing_feature(if is_postgres { "postgres" } else { "mysql" }))
}

/// Other catalogs are always up to date.
pub async fn refreshed(catalog: Arc<dyn CatalogProvider>) -> Result<Arc<dyn CatalogProvider>> {
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    if let Some(server) = catalog.downcast_ref::<DatabaseCatalog>() {
        return Ok(Arc::new(server.refreshed().await?));
    }
    Ok(catalog)
}
