//! The catalogs of database servers, in builds that have them.

use std::sync::Arc;

use datafusion::catalog::CatalogProvider;
use datafusion::common::Result;

#[cfg(not(any(feature = "mysql", feature = "postgres")))]
use crate::frontend::missing_feature;
use crate::lake::Options;
#[cfg(any(feature = "mysql", feature = "postgres"))]
use crate::lake::database::DatabaseCatalog;

#[cfg(any(feature = "mysql", feature = "postgres"))]
pub async fn connect(properties: &Options) -> Result<Arc<dyn CatalogProvider>> {
    Ok(Arc::new(DatabaseCatalog::connect(properties).await?))
}

#[cfg(not(any(feature = "mysql", feature = "postgres")))]
pub async fn connect(properties: &Options) -> Result<Arc<dyn CatalogProvider>> {
    Err(missing_driver(properties))
}

/// The server's URL, for a policy that restricts what a session may reach.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub fn address(properties: &Options) -> Result<String> {
    DatabaseCatalog::address(properties)
}

#[cfg(not(any(feature = "mysql", feature = "postgres")))]
pub fn address(properties: &Options) -> Result<String> {
    Err(missing_driver(properties))
}

#[cfg(not(any(feature = "mysql", feature = "postgres")))]
fn missing_driver(properties: &Options) -> datafusion::common::DataFusionError {
    let is_postgres = properties.values().any(|value| value.starts_with("jdbc:postgresql"));
    missing_feature(if is_postgres { "postgres" } else { "mysql" })
}

/// Other catalogs are always up to date.
pub async fn refreshed(catalog: Arc<dyn CatalogProvider>) -> Result<Arc<dyn CatalogProvider>> {
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    if let Some(server) = catalog.downcast_ref::<DatabaseCatalog>() {
        return Ok(Arc::new(server.refreshed().await?));
    }
    Ok(catalog)
}
