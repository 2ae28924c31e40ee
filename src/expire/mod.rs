//! Expiring rows. The reaper, `ttl.reap`, key reuse and foreign keys all delete through here.

pub mod survey;

use serde_json::json;

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::{archive, Binding};
use crate::engine::expiry::cascade;
use crate::engine::expiry::delete::{self, Fate};
use crate::pg::heap::{Row, Tid};
use crate::pg::lock::Mode;
use crate::pg::sql::RowSet;
use crate::pg::syscat::{self, Class};
use crate::pg::table::Table;
use crate::pg::{clock, identity, text, xact, Oid};
use crate::shared::table::Counters;
use crate::{settings, shared};

/// A row version that was found expired, under a snapshot that is still held.
#[derive(Clone, Copy)]
pub struct Victim {
    pub tid: Tid,
    pub expiry: Micros,
    writer: u32,
}

impl Victim {
    #[inline]
    pub fn new(row: &Row, expiry: Micros) -> Self {
        Self { tid: row.tid(), expiry, writer: row.writer() }
    }

    #[inline]
    pub fn if_expired(binding: &Binding, row: &Row, now: Micros) -> Option<Self> {
        let expiry = binding.reader.expiry(row);
        (expiry <= now).then(|| Self::new(row, expiry))
    }
}

/// A table made ready for deleting from. What would fail for every row alike fails in `prepare`.
pub struct Expirer<'a> {
    pub table: &'a Table,
    binding: &'a Binding,
    /// The policy's table, if it is another and has statement triggers.
    root: Option<Table>,
    archive: Option<String>,
    /// Who triggers and the archive's INSERT run as, if there are any.
    owner: Option<Oid>,
}

impl<'a> Expirer<'a> {
    pub fn prepare(table: &'a Table, binding: &'a Binding) -> Result<Self> {
        binding.check_stamps()?;
        table.check_replica_identity();
        let is_child = binding.root != binding.table && Class::of(binding.root).is_some_and(|root| root.has_triggers);
        let root = is_child
            .then(|| Table::open(binding.root, Mode::RowExclusive))
            .flatten()
            .filter(Table::has_statement_delete_triggers);
        let archive = archive::resolve(&binding.policy.options)?
            .map(|archive| archive::statement(binding, archive, "expired"))
            .transpose()?;
        let runs_code = root.is_some()
            || archive.is_some()
            || table.has_row_delete_triggers()
            || table.has_statement_delete_triggers();
        let owner = runs_code.then(|| acting_owner(binding)).transpose()?;
        owner.map_or(Ok(()), |owner| check_connection(binding, owner))?;
        Ok(Self { table, binding, root, archive, owner })
    }

    pub fn runs_user_code(&self) -> bool {
        self.owner.is_some()
    }

    /// Deletes the rows that nobody has changed since they were found. Without `wait`, locked ones are left.
    pub fn expire(&self, victims: &[Victim], wait: bool) -> Vec<Fate> {
        if victims.is_empty() {
            return Vec::new();
        }
        let (started, wal) = (clock::wall(), delete::wal_written());
        let rows: Vec<Tid> = victims.iter().map(|victim| victim.tid).collect();
        self.mark("begin");
        let fates = match self.owner {
            None => delete::without_triggers(self.table, &rows, wait),
            Some(owner) => identity::as_owner(owner, self.binding.table, || self.run_user_code(&rows, wait)),
        };
        self.mark("end");

        let (finished, now) = (clock::wall(), settings::wall_clock());
        let mut counters = Counters {
            wal_bytes: delete::wal_written() - wal,
            busy_time: finished - started,
            last_run: finished,
            ..Counters::default()
        };
        for (victim, _) in victims.iter().zip(&fates).filter(|(_, &fate)| fate == Fate::Done) {
            counters.delays.record(now.saturating_sub(victim.expiry).max(0), 1);
        }
        record(self.binding, &counters);
        fates
    }

    fn run_user_code(&self, rows: &[Tid], wait: bool) -> Vec<Fate> {
        let kept = self.archive.as_ref().map(|_| RowSet::new(self.table));
        let fates =
            delete::with_triggers(self.table, self.root.as_ref().unwrap_or(self.table), rows, wait, kept.as_ref());
        if let Some((kept, statement)) = kept.zip(self.archive.as_ref()).filter(|_| fates.contains(&Fate::Done)) {
            kept.run(statement);
        }
        fates
    }

    /// Brackets the deletes for logical decoding, since a user's transaction may hold its own beside them.
    fn mark(&self, event: &str) {
        if self.table.is_decoded() {
            delete::mark_in_wal(&json!({"expiry": event, "table": syscat::quoted_name(self.binding.root)}).to_string());
        }
    }
}

/// Counts deleted rows and announces them, both at commit.
pub fn record(binding: &Binding, counters: &Counters) {
    shared::commit::count(binding.root, counters);
    let rows = counters.delays.total();
    if let Some(channel) = binding.policy.options.notify_channel.as_ref().filter(|_| rows > 0) {
        // The time also keeps the server from folding equal messages of one transaction into one.
        let message =
            json!({"table": syscat::quoted_name(binding.root), "rows": rows, "at": clock::to_text(counters.last_run)});
        delete::notify(channel, &message.to_string());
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

/// A connection keeps a PL/pgSQL function with the types that it found when it first ran, and temporary ones are found
/// first. Their constraints and casts would run as the owner.
fn check_connection(binding: &Binding, owner: Oid) -> Result<()> {
    if identity::covers(identity::connection_role(), owner) || !syscat::has_temporary_code() {
        return Ok(());
    }
    let table = syscat::name(binding.root);
    Err(Error::new(
        Code::NOT_ALLOWED,
        format!("cannot remove an expired row of \"{table}\" in a connection that has temporary types or functions"),
    )
    .detail("The row's triggers run as the table's owner, and could be led to use them.")
    .hint("Drop them, or wait until the reaper has deleted the row."))
}

/// Whether a hold still protects the row.
pub fn is_held(binding: &Binding, victim: &Victim) -> bool {
    binding.hold().is_some_and(|hold| hold.is_running(clock::wall()) && xact::precedes(victim.writer, hold.next_xid))
}

/// Expires hidden rows that are in the way of a write, waiting for whoever holds them.
pub fn make_way(binding: &Binding, victims: &[Victim]) -> Result<Vec<Fate>> {
    let name = || syscat::name(binding.root);
    if victims.iter().any(|victim| is_held(binding, victim)) {
        let table = text::literal(&syscat::quoted_name(binding.root));
        return Err(Error::new(Code::WRONG_STATE, format!("this write would remove an expired row of \"{}\", whose TTL policy is held", name()))
            .detail("Existing rows are kept for ttl.hold_period after a policy is set or shortened, so that a mistake can be undone.")
            .hint(format!("If the policy is right, SELECT ttl.resume({table}). If not, correct it or SELECT ttl.disable({table}).")));
    }
    let Some(table) = Table::open(binding.table, Mode::RowExclusive) else { return Ok(Vec::new()) };
    let expirer = Expirer::prepare(&table, binding)?;
    let (fates, new_child) = cascade::watch(|| expirer.expire(victims, true));
    if let Some(child) = new_child.map(syscat::name) {
        return Err(Error::new(
            Code::FOREIGN_KEY_VIOLATION,
            format!("a new row of \"{child}\" refers to an expired row of \"{}\"", name()),
        )
        .detail("The expired row is in the way of this write, and removing it would take the new one with it.")
        .hint("Write the parent before the rows that refer to it."));
    }
    if fates.contains(&Fate::Spared) {
        return Err(Error::new(
            Code::WRONG_STATE,
            format!("an expired row of \"{}\" is in the way of this write", name()),
        )
        .detail("A BEFORE DELETE trigger kept the row from being deleted."));
    }
    Ok(fates)
}
