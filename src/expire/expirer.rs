//! Deleting victims, with all that goes with an expiry: triggers, the archive, statistics and messages.

use std::cell::Cell;

use serde_json::json;

use super::judge::Victim;
use crate::base::error::{Code, Error, Result};
use crate::catalog::{archive, history, Binding};
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::expiry::{self, owner, Outcome, Reached};
use crate::engine::now;
use crate::pg::global::Global;
use crate::pg::lock::Mode;
use crate::pg::sql::RowSet;
use crate::pg::syscat::{self, Class};
use crate::pg::table::Table;
use crate::pg::tuple::Version;
use crate::pg::{clock, identity, messages, session, xact, Oid};
use crate::shared;
use crate::shared::table::Counters;

pub(super) static UNASKED: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Whether the running expiry is one that no user has asked for, so that the protected rows which its cascades reach are
/// saved. Those of a DELETE or of `ttl.reap` are not.
pub fn is_unasked() -> bool {
    UNASKED.get()
}

#[derive(Default)]
pub struct Tally {
    pub deleted: u64,
    /// Rows that could not be deleted, and why the first could not.
    pub refused: u64,
    pub cause: Option<String>,
}

impl Tally {
    fn refuse(&mut self, rows: u64, cause: &str) {
        self.refused += rows;
        if rows > 0 {
            self.cause.get_or_insert_with(|| cause.to_owned());
        }
    }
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

    /// For the reaper: deletes the rows that nobody has changed or locked since they were found.
    pub fn expire(&self, victims: &[Victim]) -> Vec<Fate> {
        UNASKED.during(true, || self.run(victims, false, false).result)
    }

    /// The same, halving a batch that fails until the rows at fault stand alone.
    pub fn expire_all_that_can_go(
        &self,
        victims: &[Victim],
        spares_new_children: bool,
        tally: &mut Tally,
    ) -> Result<()> {
        let expire = || refuse_new_child(self.binding, self.run(victims, false, spares_new_children));
        match if self.runs_user_code() { xact::attempt(expire) } else { expire() } {
            Ok(fates) => {
                let count = |wanted| fates.iter().filter(|&&fate| fate == wanted).count() as u64;
                tally.deleted += count(Fate::Done);
                tally.refuse(count(Fate::Spared), "a BEFORE DELETE trigger returned NULL or changed the row");
            }
            Err(failure) if failure.code.ends_the_transaction() => return Err(failure),
            Err(failure) if victims.len() == 1 => tally.refuse(1, &failure.message),
            Err(_) => {
                for half in victims.chunks(victims.len().div_ceil(2)) {
                    self.expire_all_that_can_go(half, spares_new_children, tally)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn run(&self, victims: &[Victim], wait: bool, look_for_new_children: bool) -> Outcome<Vec<Fate>> {
        if victims.is_empty() {
            return Outcome { result: Vec::new(), reached: Reached::default() };
        }
        let (started, wal) = (clock::wall(), session::wal_written());
        let versions: Vec<Version> = victims.iter().map(Victim::version).collect();
        self.bracket("begin");
        let outcome = match self.owner {
            None => {
                Outcome { result: delete::without_triggers(self.table, &versions, wait), reached: Reached::default() }
            }
            Some(owner) => expiry::as_owner(owner, self.binding.table, look_for_new_children, || {
                self.run_user_code(&versions, wait)
            }),
        };
        self.bracket("end");

        let (finished, now) = (clock::wall(), now::wall());
        let mut counters = Counters {
            wal_bytes: session::wal_written() - wal,
            busy_time: finished - started,
            last_run: finished,
            ..Counters::default()
        };
        for (victim, _) in victims.iter().zip(&outcome.result).filter(|(_, &fate)| fate == Fate::Done) {
            counters.delays.record(now.saturating_sub(victim.due()).max(0), 1);
        }
        record(self.binding, &counters);
        outcome
    }

    fn run_user_code(&self, versions: &[Version], wait: bool) -> Vec<Fate> {
        let delete = |deleted: Option<&RowSet>| {
            let through = |target: &Table| delete::with_triggers(self.table, target, versions, wait, deleted);
            self.root
                .and_then(|root| Table::open(root, Mode::RowExclusive, through))
                .unwrap_or_else(|| through(self.table))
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
    shared::commit::count(binding.root, counters);
    history::count_at_commit();
    let rows = counters.delays.total();
    if let Some(channel) = binding.policy.options.notify_channel.as_ref().filter(|_| rows > 0) {
        // The time also keeps the server from folding equal messages of one transaction into one.
        let message =
            json!({"table": syscat::quoted_name(binding.root), "rows": rows, "at": clock::to_text(counters.last_run)});
        messages::notify(channel, &message.to_string());
    }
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

/// Expires rows that this transaction has locked, and leaves those that cannot go.
pub fn all_that_can_go(binding: &Binding, victims: &[Victim]) -> Result<Tally> {
    let mut tally = Tally::default();
    let expire = |table: &Table| match Expirer::prepare(table, binding) {
        Ok(expirer) => expirer.expire_all_that_can_go(victims, true, &mut tally),
        Err(failure) => {
            tally.refuse(victims.len() as u64, &failure.message);
            Ok(())
        }
    };
    Table::open(binding.table, Mode::RowExclusive, expire).transpose()?;
    Ok(tally)
}
