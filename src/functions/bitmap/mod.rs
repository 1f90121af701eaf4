//! Functions over bitmaps: sets of 64-bit ids, in Doris's bytes.

mod aggregates;
mod build;
mod columns;
mod combine;
mod inspect;
mod subset;

use super::aggregate::AggregateSpec;
use super::scalar::ScalarSpec;

pub fn aggregates() -> impl Iterator<Item = &'static AggregateSpec> {
    aggregates::ALL.iter()
}

pub fn scalars() -> impl Iterator<Item = &'static ScalarSpec> {
    let families: [&[ScalarSpec]; 4] = [&build::OTHERS, &combine::ALL, &inspect::ALL, &subset::ALL];
    [&build::TO_BITMAP].into_iter().chain(families.into_iter().flatten())
}
