//! The server's `List` and `Node`.

use pgrx::pg_sys::{self, List, NodeTag};

unsafe fn cells<'a>(list: *const List) -> &'a [pg_sys::ListCell] {
    list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
}

/// `list` must be NIL or a list of `T`, and stay unchanged while it is read.
pub unsafe fn pointers<T>(list: *const List) -> impl ExactSizeIterator<Item = *mut T> {
    cells(list).iter().map(|cell| cell.ptr_value.cast())
}

/// The same for OIDs.
pub unsafe fn oids(list: *const List) -> impl Iterator<Item = pg_sys::Oid> {
    cells(list).iter().map(|cell| cell.oid_value)
}

/// The same for integers.
pub unsafe fn integers(list: *const List) -> impl Iterator<Item = i32> {
    cells(list).iter().map(|cell| cell.int_value)
}

/// `node` must be null or a node.
#[inline]
pub unsafe fn is_a(node: *const impl Sized, tag: NodeTag) -> bool {
    !node.is_null() && (*node.cast::<pg_sys::Node>()).type_ == tag
}

/// The node as a `T`, if it has the tag that goes with that type.
#[inline]
pub unsafe fn node_as<'a, T>(node: *const impl Sized, tag: NodeTag) -> Option<&'a mut T> {
    is_a(node, tag).then(|| &mut *node.cast_mut().cast())
}

pub unsafe fn of(items: impl IntoIterator<Item = *mut std::ffi::c_void>) -> *mut List {
    items.into_iter().fold(std::ptr::null_mut(), |list, item| pg_sys::lappend(list, item))
}

/// `set` is null, or a set of a table's columns as `pull_varattnos` makes them.
pub unsafe fn has_column(set: *const pg_sys::Bitmapset, column: i16) -> bool {
    pg_sys::bms_is_member(i32::from(column) - pg_sys::FirstLowInvalidHeapAttributeNumber, set)
}
