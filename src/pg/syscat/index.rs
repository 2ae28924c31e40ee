//! pg_index

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, NodeTag, Oid, SysCacheIdentifier};

use super::scan::{cached, select, Lookup};
use crate::pg::datum::FromSql;
use crate::pg::list;
use crate::pg::tuple::Row;

const INDEXES_OF_TABLE: Lookup =
    Lookup::new(pg_sys::IndexRelationId, pg_sys::IndexIndrelidIndexId, pg_sys::Anum_pg_index_indrelid);

/// What an index is ordered by first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leading {
    Column(i16),
    /// `function('constant', column, ...)`
    Call {
        function: Oid,
        constant: String,
        columns: Vec<i16>,
    },
}

pub struct Index {
    pub oid: Oid,
    pub valid: bool,
    /// None unless it is a B-tree in a built-in order that holds every row whose leading value is not null.
    pub leading: Option<Leading>,
}

impl Index {
    pub fn of_table(table: Oid) -> Vec<Self> {
        // SAFETY: these are rows of pg_index.
        unsafe {
            select(INDEXES_OF_TABLE, Some(table), null_mut(), |row| {
                let index: &pg_sys::FormData_pg_index = row.form();
                Self { oid: index.indexrelid, valid: index.indisvalid, leading: Self::leading(row, index) }
            })
        }
    }

    /// Whether logical replication finds the table's rows by a key, and not by all their values.
    pub fn has_identity(table: Oid) -> bool {
        let is_identity = |index: &pg_sys::FormData_pg_index| {
            index.indisvalid && index.indimmediate && (index.indisprimary || index.indisreplident)
        };
        // SAFETY: these are rows of pg_index.
        unsafe { select(INDEXES_OF_TABLE, Some(table), null_mut(), |row| is_identity(row.form())) }.contains(&true)
    }

    unsafe fn leading(row: &Row, index: &pg_sys::FormData_pg_index) -> Option<Leading> {
        let tree = |datum: Datum| pg_sys::stringToNode(pg_sys::text_to_cstring(datum.cast_mut_ptr()));
        let order =
            *(*row.datum(pg_sys::Anum_pg_index_indclass as i16)?.cast_mut_ptr::<pg_sys::oidvector>()).values.as_ptr();
        let method =
            cached(SysCacheIdentifier::CLAOID, &[order.into()], |class: &pg_sys::FormData_pg_opclass| class.opcmethod)?;
        let column = *index.indkey.values.as_ptr();
        let complete = row
            .datum(pg_sys::Anum_pg_index_indpred as i16)
            .is_none_or(|predicate| tested_for_value(tree(predicate).cast()) == Some(column));
        if method != pg_sys::BTREE_AM_OID || order.to_u32() >= pg_sys::FirstNormalObjectId || !complete {
            return None;
        }
        if column != 0 {
            return Some(Leading::Column(column));
        }
        let expression =
            list::pointers::<pg_sys::Node>(tree(row.datum(pg_sys::Anum_pg_index_indexprs as i16)?).cast()).next()?;
        let call = list::node_as::<pg_sys::FuncExpr>(expression, NodeTag::T_FuncExpr)?;
        let mut arguments = list::pointers::<pg_sys::Expr>(call.args);
        let constant = list::node_as::<pg_sys::Const>(arguments.next()?, NodeTag::T_Const)?;
        let constant = (constant.consttype == pg_sys::TEXTOID && !constant.constisnull)
            .then(|| String::from_sql(constant.constvalue))?;
        Some(Leading::Call {
            function: call.funcid,
            constant,
            columns: arguments.map(|argument| column_of(argument)).collect::<Option<_>>()?,
        })
    }
}

unsafe fn column_of(node: *mut pg_sys::Expr) -> Option<i16> {
    list::node_as::<pg_sys::Var>(node, NodeTag::T_Var).map(|column| column.varattno)
}

/// The column, if the node is `column IS NOT NULL`.
pub unsafe fn tested_for_value(node: *mut pg_sys::Node) -> Option<i16> {
    let test = list::node_as::<pg_sys::NullTest>(node, NodeTag::T_NullTest)?;
    (test.nulltesttype == pg_sys::NullTestType::IS_NOT_NULL && !test.argisrow).then(|| column_of(test.arg))?
}
