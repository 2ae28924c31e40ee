//! Who gets stored rows, and whose stamps are kept. Nothing else decides either.
//!
//! `domain::tools` lists the tools and their signs. Anyone can imitate most of those, so:
//!
//! - Reading covers only the tables that the client's own statement names, with its own rights. That is what pg_dump
//!   would give it. A view, a function or a row security policy still sees no hidden row.
//! - Loading lets a role that is not the owner keep only stamps in the past, which shortens the life of its own rows.
//! - Moving, and the two settings for repairs, work only on tables that the connection's role owns.

use std::cell::{Cell, RefCell};

use crate::base::error::Error;
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::tools::{self, Grant, Sign};
use crate::engine::expiry::owner;
use crate::engine::{now, running};
use crate::pg::fmgr::Call;
use crate::pg::global::Global;
use crate::pg::statement::{self, Text};
use crate::pg::syscat::{self, Class};
use crate::pg::utility::Utility;
use crate::pg::{error, identity, load, objects, session, xact, Oid};
use crate::settings;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Snapshot {
    Own,
    Imported,
    OfSlot,
}

/// Where this transaction's snapshot is from.
static SNAPSHOT: Global<Cell<Snapshot>> = Global::new(Cell::new(Snapshot::Own));

/// Runs SET TRANSACTION SNAPSHOT. `exporter` is the process whose snapshot it names.
pub fn import_snapshot(exporter: Option<i32>, utility: Utility) {
    let snapshot = if exporter.is_some_and(load::is_wal_sender) { Snapshot::OfSlot } else { Snapshot::Imported };
    utility.run();
    SNAPSHOT.set(snapshot);
    xact::at_end(|| SNAPSHOT.set(Snapshot::Own));
    if snapshot == Snapshot::OfSlot {
        objects::forget_plans();
    }
}

#[inline(always)]
fn is_granted(grant: Grant, text: Option<Text>) -> bool {
    tools::is_granted(grant, |sign| match sign {
        Sign::Setting => settings::COPYING.get(),
        Sign::DumpSettings => session::has_dump_settings(),
        Sign::RestoreSettings => session::has_restore_settings(),
        Sign::ImportedSnapshot => SNAPSHOT.get() != Snapshot::Own,
        Sign::SlotSnapshot => SNAPSHOT.get() == Snapshot::OfSlot,
        Sign::ReplicationConnection => session::is_replication_connection(),
        Sign::AppliesChanges => session::applies_changes(),
        Sign::Application(name) => statement::application_name_begins(name),
        Sign::Statement { extension, begins } => {
            text.is_some_and(|text| text.begins(begins))
                && extension.is_none_or(|name| syscat::extension_named(name).is_some())
        }
    })
}

/// Whether the client's statement, which is being run or planned, gets the stored rows of the tables that it names.
#[inline]
pub fn reads_stored_rows(text: Option<Text>) -> bool {
    let granted = match statement::kind() {
        statement::Kind::Copy => is_granted(Grant::CopyOut, text),
        statement::Kind::Declare => is_granted(Grant::Cursor, text),
        statement::Kind::Other => is_granted(Grant::Query, text),
    };
    granted && statement::is_clients_own()
}

/// A grant on some columns is not enough for pg_dump. A replication connection can read every page.
pub fn may_copy(table: Oid) -> bool {
    identity::may_read_whole(table) || session::is_replication_connection()
}

/// Whether a statement that deletes and inserts is a tool's that moves rows. That counts only with `owns`.
pub fn moves_rows(text: Option<Text>) -> bool {
    is_granted(Grant::Move, text)
}

/// Whether this may be a restore, which drops and creates what a policy is made of piece by piece.
pub fn is_restoring() -> bool {
    session::has_restore_settings()
}

/// It is the connection's role that counts, so that no SECURITY DEFINER function or view can be made to see more. An
/// expiry runs the triggers of several roles, and is nobody's connection.
pub fn owns(table: Oid) -> bool {
    !owner::in_expiry() && identity::owns(identity::outer_role(), table)
}

fn owns_policy(binding: &Binding) -> bool {
    owns(binding.table) || owns(binding.root)
}

/// Whether the owner has asked for hidden rows to be treated as live, in reads, writes and foreign keys alike.
#[inline]
pub fn includes_expired(table: Oid) -> bool {
    (settings::INCLUDE_EXPIRED.get() || settings::COPYING.get()) && owns(table)
}

/// The same for a scan, which says so if a setting is on and yet does nothing for it.
#[inline]
pub fn scan_includes_expired(table: Oid) -> bool {
    if includes_expired(table) {
        return true;
    }
    if settings::COPYING.get() {
        let hint =
            "For a role that is not the owner, it covers only the tables that a statement itself names and reads.";
        say_no_effect("ttl.copying", table, hint);
    } else if settings::INCLUDE_EXPIRED.get() {
        let hint = "It applies to the tables that the connection's role owns. To copy another's, SET ttl.copying = on.";
        say_no_effect("ttl.include_expired", table, hint);
    }
    false
}

/// Whether a new row may refer to an expired row of `table`. A role that may insert there could make that key live.
pub fn may_refer_to_expired(table: Oid) -> bool {
    let may_insert = |table| {
        owns(table)
            || !owner::in_expiry()
                && Class::of(table).is_some_and(|class| !class.has_row_security)
                && identity::may_insert(identity::outer_role(), table)
    };
    includes_expired(table) || is_granted(Grant::Load, None) && syscat::lineage(table).any(may_insert)
}

/// Where the rows that a statement writes come from, which decides what becomes of their stamps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Application,
    /// A foreign key's SET NULL, SET DEFAULT or ON UPDATE CASCADE.
    Action,
    /// The owner, under `ttl.preserve_modified`.
    Import,
    /// A tool that brings rows as they were stored, stamps included.
    Load {
        by_owner: bool,
    },
    /// Another server. The writes of triggers that such a row fires are not from there.
    Replica,
}

/// `call` is the write trigger's.
pub fn source_of(call: &Call, binding: &Binding) -> Source {
    let stamp = binding.policy.stamps().then(|| binding.rule.columns().time.name.as_str());
    if running::is_updating_action(call) {
        Source::Action
    } else if is_granted(Grant::Replicate, None) && session::trigger_depth() == 1 {
        Source::Replica
    } else if running::with_text(call, moves_rows) && owns_policy(binding) {
        Source::Load { by_owner: true }
    } else if is_granted(Grant::Load, None) && statement::is_clients_own() && statement::inserts(stamp) == Some(true) {
        Source::Load { by_owner: owns_policy(binding) }
    } else if (settings::PRESERVE_MODIFIED.get() || settings::COPYING.get()) && owns_policy(binding) {
        Source::Import
    } else {
        if settings::PRESERVE_MODIFIED.get() && stamp.is_some() {
            let hint =
                "It applies to the tables that the connection's role owns. To load another's, SET ttl.copying = on.";
            say_no_effect("ttl.preserve_modified", binding.root, hint);
        }
        Source::Application
    }
}

/// Says that an application's INSERT or COPY has brought a stamp, which is being overwritten.
pub fn say_overwritten(binding: &Binding) {
    let column = &binding.rule.columns().time.name;
    // A column's default is not the statement's doing.
    let supplied = !statement::is_clients_own() || statement::inserts(Some(column)) != Some(false);
    if supplied && !settings::PRESERVE_MODIFIED.get() && is_news("overwritten", binding.root) {
        let table = syscat::name(binding.root);
        error::notice(
            Error::note(format!("the values given for column \"{column}\" of table \"{table}\" are overwritten"))
                .detail("It holds each row's last write, so these rows start a whole new lifetime.")
                .hint("To keep the values, SET ttl.preserve_modified = on as the table's owner."),
        );
    }
}

#[cold]
fn say_no_effect(setting: &'static str, table: Oid, hint: &str) {
    let root = syscat::lineage(table).last().unwrap_or(table);
    if is_news(setting, root) {
        error::warn(
            Error::note(format!("{setting} has no effect on table \"{}\" here", syscat::name(root))).hint(hint),
        );
    }
}

/// True once for each topic and table in a client's statement.
fn is_news(topic: &'static str, table: Oid) -> bool {
    struct Said {
        statement: Micros,
        topics: Vec<(&'static str, Oid)>,
    }
    static SAID: Global<RefCell<Said>> = Global::new(RefCell::new(Said { statement: 0, topics: Vec::new() }));

    let said = &mut *SAID.borrow_mut();
    if std::mem::replace(&mut said.statement, now::statement_began()) != said.statement {
        said.topics.clear();
    }
    let is_news = !owner::in_expiry() && !session::is_parallel_worker() && !said.topics.contains(&(topic, table));
    if is_news {
        said.topics.push((topic, table));
    }
    is_news
}
