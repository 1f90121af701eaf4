//! Builders for the bitmap functions, whose arguments are all expressions.

use datafusion::logical_expr::Expr;

use crate::functions::bitmap;

/// Defines builders that find their function by name. An argument after `;` is a list of expressions.
macro_rules! builders {
    ($call:ident: $($(#[$doc:meta])* fn $name:ident($($argument:ident),* $(; $rest:ident)?);)*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: Expr,)* $($rest: impl IntoIterator<Item = Expr>)?) -> Expr {
            $call(stringify!($name), Vec::from_iter([$($argument),*].into_iter()$(.chain($rest))?))
        }
    )*};
}

fn aggregate(name: &str, arguments: Vec<Expr>) -> Expr {
    let spec = bitmap::aggregates().find(|spec| spec.syntax.name == name);
    spec.expect("a test compares the builders' names with the functions'").udaf().call(arguments)
}

fn scalar(name: &str, arguments: Vec<Expr>) -> Expr {
    let spec = bitmap::scalars().find(|spec| spec.syntax.name == name);
    spec.expect("a test compares the builders' names with the functions'").udf().call(arguments)
}

builders! { aggregate:
    /// How many `ids`, bitmaps or integers, occur under every one of the `listed` values of `key`.
    fn intersect_count(ids, key; listed);
    /// The same as [`intersect_count`].
    fn orthogonal_bitmap_intersect_count(ids, key; listed);
    /// The `ids` that occur under every one of the `listed` values of `key`.
    fn orthogonal_bitmap_intersect(ids, key; listed);
    /// The value of a set `expression` over the `ids` of each `key`.
    fn orthogonal_bitmap_expr_calculate(ids, key, expression);
    /// The size of [`orthogonal_bitmap_expr_calculate`].
    fn orthogonal_bitmap_expr_calculate_count(ids, key, expression);
    /// The `ids` that occur in any row.
    fn bitmap_union(ids);
    /// The same as [`bitmap_union`].
    fn bitmap_agg(ids);
    /// The `ids` that occur in every row.
    fn bitmap_intersect(ids);
    /// The `ids` that occur in an odd number of rows.
    fn group_bitmap_xor(ids);
    /// The number of different `ids`.
    fn bitmap_union_count(ids);
    /// The same as [`bitmap_union_count`].
    fn bitmap_union_int(ids);
    /// The same as [`bitmap_union_count`].
    fn orthogonal_bitmap_union_count(ids);
}

builders! { scalar:
    /// The bitmap that holds one id.
    fn to_bitmap(id);
    /// As [`to_bitmap`], but a negative id is an error.
    fn to_bitmap_with_check(id);
    /// The bitmap that holds a 32-bit hash of `text`.
    fn bitmap_hash(text);
    /// The bitmap that holds a 64-bit hash of `text`.
    fn bitmap_hash64(text);
    /// The empty bitmap.
    fn bitmap_empty();
    /// The bitmap of a comma-separated list of ids.
    fn bitmap_from_string(text);
    /// The bitmap of an array of ids.
    fn bitmap_from_array(ids);
    /// The bitmap whose bytes `text` spells in Base64.
    fn bitmap_from_base64(text);
    /// The ids in ascending order, separated by commas.
    fn bitmap_to_string(bitmap);
    /// The ids in ascending order.
    fn bitmap_to_array(bitmap);
    /// The bitmap's bytes in Base64.
    fn bitmap_to_base64(bitmap);
    /// The number of ids.
    fn bitmap_count(bitmap);
    /// The smallest id.
    fn bitmap_min(bitmap);
    /// The largest id.
    fn bitmap_max(bitmap);
    /// Whether `bitmap` holds `id`.
    fn bitmap_contains(bitmap, id);
    /// Whether `a` holds any id of `b`.
    fn bitmap_has_any(a, b);
    /// Whether `a` holds every id of `b`.
    fn bitmap_has_all(a, b);
    /// The intersection.
    fn bitmap_and(first; others);
    /// The union.
    fn bitmap_or(first; others);
    /// The symmetric difference.
    fn bitmap_xor(first; others);
    /// `a` without `b`.
    fn bitmap_not(a, b);
    /// The same as [`bitmap_not`].
    fn bitmap_and_not(a, b);
    /// The same as [`bitmap_not`].
    fn bitmap_andnot(a, b);
    /// The size of the intersection.
    fn bitmap_and_count(first; others);
    /// The size of the union.
    fn bitmap_or_count(first; others);
    /// The size of the symmetric difference.
    fn bitmap_xor_count(first; others);
    /// The size of `a` without `b`.
    fn bitmap_and_not_count(a, b);
    /// The same as [`bitmap_and_not_count`].
    fn bitmap_andnot_count(a, b);
    /// `bitmap` without `id`.
    fn bitmap_remove(bitmap, id);
    /// The ids with `from <= id < until`.
    fn bitmap_subset_in_range(bitmap, from, until);
    /// The first `count` ids that are at least `from`.
    fn bitmap_subset_limit(bitmap, from, count);
    /// `count` ids from the rank `offset`, which starts at 0.
    fn sub_bitmap(bitmap, offset, count);
}
