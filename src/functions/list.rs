//! Builds list arrays.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, new_empty_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, internal_err, resources_datafusion_err};

pub fn list_type(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

/// A list array of [`list_type`] from its elements and the bounds of each list.
pub fn list(
    offsets: impl IntoIterator<Item = usize>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let offsets =
        offsets.into_iter().map(i32::try_from).collect::<Result<_, _>>().map_err(|_| {
            resources_datafusion_err!("more than 2^31 list elements at once: use more partitions")
        })?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(offsets), elements, nulls)?))
}

/// `[]` as a value of a [`list_type`].
pub fn no_elements(data_type: &DataType) -> Result<ScalarValue> {
    let DataType::List(element) = data_type else {
        return internal_err!("{data_type} is not a list");
    };
    ScalarValue::try_from_array(&list([0, 0], new_empty_array(element.data_type()), None)?, 0)
}
