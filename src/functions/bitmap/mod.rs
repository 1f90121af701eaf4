//! Functions over bitmaps: sets of 64-bit ids, in Doris's bytes.

pub mod aggregates;
pub mod build;

use super::{Aggregate, Scalar};

pub static AGGREGATES: [&Aggregate; 1] = [&aggregates::INTERSECT_COUNT];

pub static SCALARS: [&Scalar; 1] = [&build::TO_BITMAP];
