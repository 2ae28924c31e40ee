//! Deleting victims, with all that goes with an expiry: triggers, the archive, statistics and messages.

use std::cell::Cell;

use serde_json::json;

use super::judge::Victim;
use crate::base::error::{Code, Error, Result};
use crate::catalog::{archive, history, Binding};
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::expiry::{self, owner, Outcome, Reached};
use crate::engine::now;
use crate::pg::error::OrRaise;
use crate::pg::global::Global;
use crate::pg::lock::Mode;
use crate::pg::sql::RowSet;
use crate::pg::syscat::{self, Class};
use crate::pg::table::Table;
use crate::pg::tuple::Version;
use crate::pg::{clock, error, identity, messages, session, Oid};
use crate::shared;
use crate::shared::commit::Audience;
use crate::shared::table::Counters;

pub(super) static UNASKED: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Whether the running expiry is one that no user has asked for, so that the protected rows which its cascades reach are
/// saved. Those of a DELETE or of `ttl.reap` are not.
pub fn is_unasked() -> bool {
    UNASKED.get()
}

/// For the reaper.
pub fn unasked<R>(work: impl FnOnce() -> R) -> R {
    UNASKED.during(true, work)
}

/// Deletes the rows that nobody has changed or locked since they were found, as one statement would: no table's foreign keys
/// are checked before all the rows are gone. Those of each table are next to each other.
pub fn together(victims: &[Victim], spares_new_children: bool) -> Result<Vec<Fate>> {
    let Some(first) = victims.first().map(|victim| victim.version().table()) else { return Ok(Vec::new()) };
    let (own, others) = victims.split_at(victims.partition_point(|victim| victim.version().table() == first));
    let expire = |table: &Table| {
        let (binding, mut later) = (Binding::require(first)?, Vec::new());
        let meanwhile = || later = together(others, spares_new_children).or_raise();
        let outcome = Expirer::prepare(table, &binding)?.run_with(own, false, spares_new_children, meanwhile);
        refuse_new_child(&binding, outcome).map(|mut fates| {
            fates.append(&mut later);
            fates
        })
    };
    error::check_stack();
    Table::open(first, Mode::RowExclusive, expire)
        .unwrap_or_else(|| Err(Error::new(Code::NO_SUCH_TABLE, "the table is gone")))
}

/// A table made ready for deleting from. What would fail for every row alike fails in `prepare`.
pub struct Expirer<'a> {
    table: &'a Table,
    binding: &'a Binding,
    /// The policy's table, if it is another and has statement triggers.
    root: Option<Oid>,
    archive: Option<String>,
    /// Who triggers and the archive's INSERT run as, if there are any.
    owner: Option<Oid>,
}

impl<'a> Expirer<'a> {
    pub fn prepare(table: &'a Table, binding: &'a Binding) -> Result<Self> {
        table.check_replica_identity();
        let is_child = binding.root != binding.table && Class::of(binding.root).is_some_and(|root| root.has_triggers);
        let fires =
            || Table::open(binding.root, Mode::RowExclusive, Table::has_statement_delete_triggers) == Some(true);
        let root = (is_child && fires()).then_some(binding.root);
        let archive = archive::resolve(&binding.policy.options)?
            .map(|archive| archive::statement(binding, &binding.policy.archive_columns, archive))
            .transpose()?;
        let runs_code = root.is_some()
            || archive.is_some()
            || table.has_row_delete_triggers()
            || table.has_statement_delete_triggers();
        let owner = runs_code.then(|| check_rights(binding)).transpose()?;
        Ok(Self { table, binding, root, archive, owner })
    }

    pub fn runs_user_code(&self) -> bool {
        self.owner.is_some()
    }

    pub(super) fn run(&self, victims: &[Victim], wait: bool, look_for_new_children: bool) -> Outcome<Vec<Fate>> {
        self.run_with(victims, wait, look_for_new_children, || {})
    }

    /// `meanwhile` runs once the rows are gone, before their AFTER triggers.
    fn run_with(
        &self,
        victims: &[Victim],
        wait: bool,
        look_for_new_children: bool,
        meanwhile: impl FnOnce(),
    ) -> Outcome<Vec<Fate>> {
        if victims.is_empty() {
            return Outcome { result: Vec::new(), reached: Reached::default() };
        }
        let used = || (clock::steady(), session::wal_written());
        let (mut started, mut wal) = used();
        // What other tables' rows cost is counted under their own policies.
        let meanwhile = || {
            let before = used();
            meanwhile();
            (started, wal) = (started + (clock::steady() - before.0), wal + (session::wal_written() - before.1));
        };
        let versions: Vec<Version> = victims.iter().map(Victim::version).collect();
        self.bracket("begin");
        let outcome = match self.owner {
            None => {
                let result = delete::without_triggers(self.table, &versions, wait);
                meanwhile();
                Outcome { result, reached: Reached::default() }
            }
            Some(owner) => expiry::as_owner(owner, self.binding.table, look_for_new_children, || {
                self.run_user_code(&versions, wait, meanwhile)
            }),
        };
        self.bracket("end");

        let now = now::wall();
        let mut counters = Counters {
            wal_bytes: session::wal_written() - wal,
            busy_time: clock::steady() - started,
            last_run: clock::wall(),
            ..Counters::default()
        };
        for (victim, _) in victims.iter().zip(&outcome.result).filter(|(_, &fate)| fate == Fate::Done) {
            counters.delays.record(now.saturating_sub(victim.due()).max(0), 1);
        }
        record(self.binding, &counters);
        outcome
    }

    fn run_user_code(&self, versions: &[Version], wait: bool, meanwhile: impl FnOnce()) -> Vec<Fate> {
        let delete = |deleted: Option<&RowSet>| {
            let through =
                |target: &Table| delete::with_triggers(self.table, target, versions, wait, deleted, meanwhile);
            match self.root {
                Some(root) => Table::open(root, Mode::RowExclusive, through).expect("`prepare` has locked it"),
                None => through(self.table),
            }
        };
        let Some(statement) = &self.archive else { return delete(None) };
        RowSet::with(self.table, archive::ROWS, |deleted| {
            let fates = delete(Some(deleted));
            if fates.contains(&Fate::Done) {
                deleted.run(statement);
            }
            fates
        })
    }

    /// Brackets the deletes for logical decoding, since a user's transaction may hold its own beside them.
    fn bracket(&self, event: &str) {
        if self.table.is_decoded() {
            messages::log_message(
                c"pg_ttl",
                &json!({"expiry": event, "table": syscat::quoted_name(self.binding.root)}).to_string(),
            );
        }
    }
}

/// Counts deleted rows and announces them, both at commit.
pub fn record(binding: &Binding, counters: &Counters) {
    let channel = binding.policy.options.notify_channel.as_ref();
    let audience =
        channel.map(|channel| Audience { channel: channel.clone(), table: syscat::quoted_name(binding.root) });
    shared::commit::count(binding.root, counters, audience);
    history::count_at_commit();
}

/// A child's triggers may have been written by its own owner or by its parent's. They run as the one of the two whose
/// rights the other has anyway, so that neither gains any.
pub fn acting_owner(binding: &Binding) -> Result<Oid> {
    let [root, leaf] =
        [binding.root, binding.table].map(|table| Class::of(table).map_or(Oid::INVALID, |class| class.owner));
    if identity::covers(leaf, root) {
        Ok(root)
    } else if identity::covers(root, leaf) {
        Ok(leaf)
    } else {
        let [root, leaf] = [binding.root, binding.table].map(syscat::name);
        Err(Error::new(Code::NOT_ALLOWED, format!("tables \"{root}\" and \"{leaf}\" have unrelated owners"))
            .detail("Their delete triggers cannot run as either owner without giving the other its rights.")
            .hint("Give both tables the same owner."))
    }
}

/// The acting owner, if this connection may run triggers as that role.
///
/// A connection keeps a PL/pgSQL function with the types that it found when it first ran, and temporary ones are found
/// first. Their constraints and casts would run as the owner.
pub fn check_rights(binding: &Binding) -> Result<Oid> {
    let owner = acting_owner(binding)?;
    if identity::covers(owner::connection_role(), owner) || !syscat::has_temporary_code() {
        return Ok(owner);
    }
    let table = syscat::name(binding.root);
    Err(Error::new(
        Code::NOT_ALLOWED,
        format!("cannot remove an expired row of \"{table}\" in a connection that has temporary types or functions"),
    )
    .detail("The row's triggers run as the table's owner, and could be led to use them.")
    .hint("Drop them, or wait until the reaper has deleted the row."))
}

pub(super) fn refuse_new_child(binding: &Binding, outcome: Outcome<Vec<Fate>>) -> Result<Vec<Fate>> {
    let Some(child) = outcome.reached.new_child else { return Ok(outcome.result) };
    let [child, parent] = [child, binding.root].map(syscat::name);
    Err(Error::new(
        Code::FOREIGN_KEY_VIOLATION,
        format!("a new row of \"{child}\" refers to an expired row of \"{parent}\""),
    )
    .detail("The expired row is in the way of this write, and removing it would take the new one with it.")
    .hint("Write the parent before the rows that refer to it."))
}
