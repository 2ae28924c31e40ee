//! Utility statements: which ones matter to us, and how to run or change them.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, AlterTableType, NodeTag, ObjectType, Oid, PlannedStmt, ProcessUtilityContext};

use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::list::{self, node_as};
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::{compat, hook, identity, memory, scope, syscat, text};

pub enum Statement {
    CopyTo,
    /// SET TRANSACTION SNAPSHOT, with the process that has exported that snapshot.
    ImportSnapshot(Option<i32>),
    CreateExtension(String),
    UpdateExtension(String),
    AlterTable {
        /// None unless it names one of these columns.
        table: Option<Oid>,
        dropped_or_retyped: Vec<String>,
        /// By SET EXPRESSION.
        regenerated: Vec<String>,
    },
    CreateTrigger {
        table: Option<Oid>,
        function: String,
    },
    /// RENAME or SET SCHEMA of a relation, or of what may have relations.
    Rename(Option<Oid>),
    RenameSchema(String),
    Subscription,
    Refresh(Option<Oid>),
    /// Any other that creates or drops tables or triggers.
    Define,
    /// With the database, if any, that must have no other connections, and the lock that the statement takes on it.
    Database(Option<(Oid, Mode)>),
    CommitPrepared,
}

type Hook = unsafe extern "C-unwind" fn(
    *mut PlannedStmt,
    *const c_char,
    bool,
    ProcessUtilityContext::Type,
    pg_sys::ParamListInfo,
    *mut pg_sys::QueryEnvironment,
    *mut pg_sys::DestReceiver,
    *mut pg_sys::QueryCompletion,
);

static NEXT: Global<Cell<Hook>> = Global::new(Cell::new(ffi::standard_ProcessUtility));

pub trait Handler {
    /// Must run the utility, or fail.
    fn handle(statement: Statement, utility: Utility);
}

pub struct Utility<'a> {
    statement: *mut PlannedStmt,
    /// The hook's, which outlasts this value.
    context: pg_sys::MemoryContext,
    /// `scope::loans` when the hook was called.
    loans: usize,
    next: &'a dyn Fn(*mut PlannedStmt),
}

pub fn install<H: Handler>() {
    // SAFETY: the hook is the server's.
    unsafe { hook::chain(&raw mut pg_sys::ProcessUtility_hook, process::<H>, |next| NEXT.set(next)) }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn process<H: Handler>(
    statement: *mut PlannedStmt,
    source: *const c_char,
    read_only: bool,
    context: ProcessUtilityContext::Type,
    params: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    let next =
        |statement| NEXT.get()(statement, source, read_only, context, params, environment, destination, completion);
    let node = (*statement).utilityStmt;
    let (Some(read), false) = (reader_for(node), pg_sys::IsBinaryUpgrade) else { return next(statement) };
    entry_point(|| {
        H::handle(
            read(node),
            Utility {
                statement,
                context: pg_sys::CurrentMemoryContext,
                loans: scope::loans(),
                next: &|statement| guarded(|| next(statement)),
            },
        );
    });
}

/// Decides by the node alone, since a failed transaction's ROLLBACK comes this way too.
unsafe fn reader_for(node: *mut pg_sys::Node) -> Option<unsafe fn(*mut pg_sys::Node) -> Statement> {
    use NodeTag::*;
    Some(match (*node).type_ {
        T_CopyStmt if !(*node.cast::<pg_sys::CopyStmt>()).is_from => |_| Statement::CopyTo,
        T_VariableSetStmt if imports_snapshot(&*node.cast()) => {
            |node| Statement::ImportSnapshot(exporter(&*node.cast()))
        }
        T_CreateExtensionStmt => {
            |node| Statement::CreateExtension(text::from_c((*node.cast::<pg_sys::CreateExtensionStmt>()).extname))
        }
        T_AlterExtensionStmt => {
            |node| Statement::UpdateExtension(text::from_c((*node.cast::<pg_sys::AlterExtensionStmt>()).extname))
        }
        T_AlterTableStmt => alter_table,
        T_CreateTrigStmt => |node| {
            let create = &*node.cast::<pg_sys::CreateTrigStmt>();
            Statement::CreateTrigger {
                table: resolve(create.relation, 0),
                function: text::from_c(pg_sys::NameListToString(create.funcname)),
            }
        },
        T_RenameStmt => rename,
        T_AlterObjectSchemaStmt => {
            |node| Statement::Rename(resolve((*node.cast::<pg_sys::AlterObjectSchemaStmt>()).relation, 0))
        }
        T_CreateSubscriptionStmt | T_AlterSubscriptionStmt => |_| Statement::Subscription,
        T_RefreshMatViewStmt => {
            |node| Statement::Refresh(resolve((*node.cast::<pg_sys::RefreshMatViewStmt>()).relation, 0))
        }
        T_CreateStmt | T_CreateForeignTableStmt | T_DropStmt | T_DropOwnedStmt => |_| Statement::Define,
        T_DropdbStmt => |node| exclusive((*node.cast::<pg_sys::DropdbStmt>()).dbname),
        T_CreatedbStmt => create_database,
        T_AlterDatabaseStmt => |node| {
            let alter = &*node.cast::<pg_sys::AlterDatabaseStmt>();
            option(alter.options, c"tablespace").map_or(Statement::Database(None), |_| exclusive(alter.dbname))
        },
        T_TransactionStmt
            if (*node.cast::<pg_sys::TransactionStmt>()).kind
                == pg_sys::TransactionStmtKind::TRANS_STMT_COMMIT_PREPARED =>
        {
            |_| Statement::CommitPrepared
        }
        _ => return None,
    })
}

unsafe fn imports_snapshot(set: &pg_sys::VariableSetStmt) -> bool {
    set.kind == pg_sys::VariableSetKind::VAR_SET_MULTI && std::ffi::CStr::from_ptr(set.name) == c"TRANSACTION SNAPSHOT"
}

/// None if there is no such snapshot, which the statement itself is going to say.
unsafe fn exporter(set: &pg_sys::VariableSetStmt) -> Option<i32> {
    let id = text::from_c((*list::pointers::<pg_sys::A_Const>(set.args).next()?).val.sval.sval);
    let is_id = id.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '-');
    let file = is_id.then(|| std::fs::read_to_string(format!("pg_snapshots/{id}")))?.ok()?;
    file.lines().find_map(|line| line.strip_prefix("pid:"))?.parse().ok()
}

/// None where the statement itself is going to complain.
unsafe fn resolve(name: *mut pg_sys::RangeVar, lock: i32) -> Option<Oid> {
    let table =
        pg_sys::RangeVarGetRelidExtended(name.as_ref()?, lock, pg_sys::RVROption::RVR_MISSING_OK, None, null_mut());
    (table != Oid::INVALID).then_some(table)
}

unsafe fn alter_table(node: *mut pg_sys::Node) -> Statement {
    let alter = &*node.cast::<pg_sys::AlterTableStmt>();
    let columns = |is_wanted: fn(AlterTableType::Type) -> bool| -> Vec<String> {
        let commands = list::pointers::<pg_sys::AlterTableCmd>(alter.cmds);
        commands.filter(|&command| is_wanted((*command).subtype)).map(|command| text::from_c((*command).name)).collect()
    };
    let dropped_or_retyped =
        columns(|kind| matches!(kind, AlterTableType::AT_DropColumn | AlterTableType::AT_AlterColumnType));
    let regenerated = columns(compat::is_set_expression);
    let names_any = !dropped_or_retyped.is_empty() || !regenerated.is_empty();
    Statement::AlterTable {
        table: names_any.then(|| resolve(alter.relation, 0)).flatten(),
        dropped_or_retyped,
        regenerated,
    }
}

unsafe fn rename(node: *mut pg_sys::Node) -> Statement {
    let rename = &*node.cast::<pg_sys::RenameStmt>();
    match rename.renameType {
        ObjectType::OBJECT_DATABASE => exclusive(rename.subname),
        ObjectType::OBJECT_SCHEMA => Statement::RenameSchema(text::from_c(rename.subname)),
        ObjectType::OBJECT_TABLE | ObjectType::OBJECT_INDEX => Statement::Rename(resolve(rename.relation, 0)),
        _ => Statement::Define,
    }
}

unsafe fn option(options: *mut pg_sys::List, name: &std::ffi::CStr) -> Option<*mut pg_sys::DefElem> {
    list::pointers::<pg_sys::DefElem>(options)
        .find(|&option| std::ffi::CStr::from_ptr((*option).defname) == name && !(*option).arg.is_null())
}

/// Only a role that the statement will accept gets to disturb a worker.
unsafe fn exclusive(name: *const c_char) -> Statement {
    let database = pg_sys::get_database_oid(name, true);
    let allowed = database != Oid::INVALID
        && database != pg_sys::MyDatabaseId
        && compat::owns_database(database, identity::current_role());
    Statement::Database(allowed.then_some((database, Mode::AccessExclusive)))
}

unsafe fn create_database(node: *mut pg_sys::Node) -> Statement {
    let template = option((*node.cast::<pg_sys::CreatedbStmt>()).options, c"template");
    let database =
        pg_sys::get_database_oid(template.map_or(c"template1".as_ptr(), |option| pg_sys::defGetString(option)), true);
    let allowed = database != Oid::INVALID && syscat::may_create_databases(identity::current_role());
    Statement::Database(allowed.then_some((database, Mode::Share)))
}

impl Utility<'_> {
    pub fn run(self) {
        assert!(scope::loans() == self.loans, "the statement may commit");
        (self.next)(self.statement)
    }

    /// A copy of the statement's node that may be changed.
    unsafe fn edit<T>(&mut self, tag: NodeTag) -> Option<&mut T> {
        self.statement = memory::within(self.context, || pg_sys::copyObjectImpl(self.statement.cast())).cast();
        node_as((*self.statement).utilityStmt, tag)
    }

    /// Makes a CREATE TRIGGER a CREATE OR REPLACE TRIGGER.
    pub fn allow_replace(&mut self) {
        // SAFETY: the node's type is checked.
        if let Some(create) = unsafe { self.edit::<pg_sys::CreateTrigStmt>(NodeTag::T_CreateTrigStmt) } {
            create.replace = true;
        }
    }

    /// The table of a `COPY table TO`, locked.
    pub fn copied_table(&self) -> Option<Oid> {
        // SAFETY: the node's type is checked.
        unsafe {
            resolve(
                node_as::<pg_sys::CopyStmt>((*self.statement).utilityStmt, NodeTag::T_CopyStmt)?.relation,
                Mode::AccessShare as i32,
            )
        }
    }

    /// Turns `COPY table TO`, which does not pass through the planner, into the `COPY (SELECT ...) TO` that does.
    pub fn copy_by_query(&mut self, table: &Table) {
        // SAFETY: the node's type is checked, and the server's own function validates the column list.
        unsafe {
            let context = self.context;
            let Some(copy) = self.edit::<pg_sys::CopyStmt>(NodeTag::T_CopyStmt) else { return };
            let numbers =
                list::integers(pg_sys::CopyGetAttnums((*table.as_ptr()).rd_att, table.as_ptr(), copy.attlist));
            let columns: Vec<String> = numbers
                .filter_map(|number| syscat::Column::numbered(table.oid(), number as i16))
                .map(|column| text::identifier(&column.name))
                .collect();
            let query =
                text::encode(&format!("SELECT {} FROM ONLY {}", columns.join(", "), syscat::quoted_name(table.oid())));
            let parsed =
                list::pointers::<pg_sys::RawStmt>(memory::within(context, || pg_sys::pg_parse_query(query.as_ptr())))
                    .next()
                    .expect("one statement");
            (copy.query, copy.relation, copy.attlist) = ((*parsed).stmt, null_mut(), null_mut());
        }
    }
}
