//! pg_constraint

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::scan::with_cached;
use crate::pg::datum::FromSql;
use crate::pg::{compat, ffi, text};

const MOST_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

pub struct ForeignKey {
    pub name: String,
    /// The table that is referred to. Each of its partitions has a constraint of its own.
    pub parent: Oid,
    pub child: Oid,
    /// The parent's column, the child's, and the operator between them in that order.
    pub columns: Vec<(i16, i16, Oid)>,
}

impl ForeignKey {
    /// None if the constraint is gone or of another kind.
    pub fn of(constraint: Oid) -> Option<Self> {
        let cache = SysCacheIdentifier::CONSTROID;
        // SAFETY: this cache holds rows of pg_constraint, whose columns are found by name since their order varies. The
        // arrays are as large as the server takes them to be.
        unsafe {
            with_cached(cache, &[constraint.into()], |tuple| {
                let field = |name: &CStr| {
                    let number = pg_sys::get_attnum(compat::ConstraintRelationId, name.as_ptr());
                    pg_sys::SysCacheGetAttr(cache as i32, tuple, number, &mut false)
                };
                let [parent, child] = [c"confrelid", c"conrelid"].map(|name| Oid::from_sql(field(name)));
                (parent != Oid::INVALID).then(|| {
                    let (mut count, [mut own, mut parents]) = (0, [[0i16; MOST_COLUMNS]; 2]);
                    let mut operators = [Oid::INVALID; MOST_COLUMNS];
                    let (a, b, c, none) = (own.as_mut_ptr(), parents.as_mut_ptr(), operators.as_mut_ptr(), null_mut());
                    ffi::guarded(|| {
                        ffi::DeconstructFkConstraintRow(tuple, &mut count, a, b, c, none, none, none, none)
                    });
                    let columns = (0..count as usize).map(|at| (parents[at], own[at], operators[at])).collect();
                    Self { name: text::from_c(field(c"conname").cast_mut_ptr()), parent, child, columns }
                })
            })?
        }
    }
}
