//! The trigger before each written row: it stamps the row, checks its lifetime, and frees its keys.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, MAX_SECONDS, SECOND};
use crate::catalog::Binding;
use crate::copies::{self, Source};
use crate::domain::rule::{has_expired, Lifetime};
use crate::engine::expiry::delete::Fate;
use crate::engine::now;
use crate::engine::write::keys::UniqueKey;
use crate::engine::write::row::{TriggerResult, Write};
use crate::expire::{self, Judge, Need};
use crate::holds::watch;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::global::Global;
use crate::pg::syscat::{self, Index};
use crate::pg::{clock, session, Oid};
use crate::shared;

/// A supplied stamp that is this close to the real one is not worth a notice. Applications often supply the time.
const CLOSE_ENOUGH: Micros = SECOND;

/// What stays the same for all the rows that a statement writes to one table.
struct Writer {
    binding: Rc<Binding>,
    source: Source,
    frees_keys: bool,
    now: Micros,
    has_said_overwritten: Cell<bool>,
}

impl Writer {
    fn begin(call: &Call, table: Oid) -> Result<Option<Self>> {
        let Some(binding) = Binding::of(table)? else { return Ok(None) };
        let source = copies::source_of(call, &binding);
        if !matches!(source, Source::Load { by_owner: true }) {
            binding.check_readable()?;
        }
        let sees_stored_rows = matches!(source, Source::Load { .. }) || copies::includes_expired(table);
        let frees_keys = binding.policy.hides() && !sees_stored_rows && shared::require_preloaded().is_ok();
        Ok(Some(Self { binding, source, frees_keys, now: now::statement(), has_said_overwritten: Cell::new(false) }))
    }

    /// Whether the row stays with the stamp that it has. If not, it is to be stamped.
    fn keeps_stamp(&self, write: &mut Write) -> Result<bool> {
        let rule = &self.binding.rule;
        Ok(match self.source {
            Source::Application => {
                if write.is_insert() && !self.has_said_overwritten.get() && self.brings_own_time(write) {
                    self.has_said_overwritten.set(true);
                    copies::say_overwritten(&self.binding);
                }
                false
            }
            // A referential action renews no row, not even if another trigger has set the stamp.
            Source::Action => {
                write.restore_stamp(rule);
                true
            }
            Source::Import => write.stamp_of(rule).is_some(),
            Source::Load { .. } if !write.is_insert() => false,
            Source::Load { by_owner: true } => true,
            Source::Load { by_owner: false } => self.check_loaded_stamp(write).map(|()| true)?,
            Source::Replica if write.stamp_of(rule).is_some() => has_arrived(write, rule.columns().time.number),
            // With no key, the next change finds its row by all of its values.
            Source::Replica => !Index::has_identity(self.binding.table),
        })
    }

    fn brings_own_time(&self, write: &Write) -> bool {
        let is_recent =
            |stamp| (session::transaction_began() - CLOSE_ENOUGH..=clock::wall() + CLOSE_ENOUGH).contains(&stamp);
        write
            .stamp_of(&self.binding.rule)
            .is_some_and(|stamp| stamp != session::transaction_began() && !is_recent(stamp))
    }

    /// A stamp in the future, or none, would give the row a longer life than this role can otherwise.
    fn check_loaded_stamp(&self, write: &Write) -> Result<()> {
        if write.stamp_of(&self.binding.rule).is_some_and(|stamp| stamp <= now::wall() + CLOSE_ENOUGH) {
            return Ok(());
        }
        let (table, column) = (syscat::name(self.binding.root), &self.binding.rule.columns().time.name);
        Err(Error::new(Code::NOT_ALLOWED, format!("must be owner of table {table} to load this row"))
            .detail(format!("Its \"{column}\" is null or in the future, so it would outlive the table's TTL policy."))
            .hint("Load the rows as the table's owner."))
    }

    fn check_lifetime(&self, write: &Write) -> Result<()> {
        let rule = &self.binding.policy.rule;
        let Some(column) = &self.binding.rule.columns().lifetime else { return Ok(()) };
        // A value from before the policy does not keep its row from being updated, restored or replicated.
        if rule.is_off()
            || matches!(self.source, Source::Load { .. } | Source::Replica)
            || !write.changes(column.number)
            || write.lifetime(&self.binding.rule) != Lifetime::Unreadable
        {
            return Ok(());
        }
        let place = rule.path.as_ref().map_or_else(String::new, |path| format!(" at path {{{}}}", path.join(",")));
        let table = syscat::name(self.binding.table);
        Err(Error::new(
            Code::CHECK_VIOLATION,
            format!("invalid time to live in column \"{}\"{place} of table \"{table}\"", column.name),
        )
        .detail(format!(
            "A row's time to live must be -1 (never expire) or 1 to {MAX_SECONDS} seconds; in JSON, a whole number."
        ))
        .hint("Leave it out to use the table's default."))
    }

    /// Waits for the transactions that hold the row's keys, and expires the hidden rows that do. Returns whether it did
    /// either, which may have taken long.
    fn clear_keys(&self, write: &Write) -> Result<bool> {
        let (binding, mut took_long) = (&*self.binding, false);
        for key in binding.keys.get_or_init(|| UniqueKey::all(write)).iter().filter(|key| key.is_set_by(write)) {
            // The other server's rows may share a deferrable key for a while, and both be live there.
            let frees = self.frees_keys && (self.source != Source::Replica || key.is_immediate());
            loop {
                let conflicts = key.conflicts(write, |row| {
                    let judge = Judge::new(binding, self.now);
                    (frees && judge.is_hidden(row)).then(|| judge.may_displace(row))?
                });
                took_long |= conflicts.waited || !conflicts.rows.is_empty();
                if conflicts.rows.is_empty() {
                    break;
                }
                binding.check_stamps()?;
                if expire::make_way(binding, &conflicts.rows, Need::Write)?.iter().all(|&fate| fate == Fate::Done) {
                    break;
                }
            }
        }
        Ok(took_long)
    }

    fn write(&self, write: &mut Write) -> Result<()> {
        let (policy, rule) = (&self.binding.policy, &self.binding.rule);
        let stamps = policy.stamps() && !self.keeps_stamp(write)?;
        if stamps {
            write.stamp(rule, now::wall());
        }
        self.check_lifetime(write)?;
        // The server would wait for a key only after this trigger, and the row could be born expired.
        let probes = self.frees_keys || (stamps && !policy.rule.is_off());
        let took_long = probes && self.clear_keys(write)?;
        if took_long && stamps {
            write.stamp(rule, now::wall());
        }
        // A row that has just been stamped is live.
        if !stamps {
            self.watch(write);
        }
        Ok(())
    }

    fn watch(&self, write: &Write) {
        let (binding, expiry) = (&*self.binding, write.expiry(&self.binding.rule));
        watch::note_written(binding, expiry);
        if let Some((old, true)) = write.old_row().map(|old| (old, has_expired(expiry, now::wall()))) {
            // Whether the row moves to another partition is decided only after this trigger.
            watch::note_expiring(binding, old, expiry, binding.table != binding.root);
        }
    }
}

/// Whether the other server has sent this column. pglogical does not say, but a value that it changes is one that it
/// sends, also where it is the same the next time.
fn has_arrived(write: &Write, column: i16) -> bool {
    static SENT: Global<RefCell<Vec<(Oid, i16)>>> = Global::new(RefCell::new(Vec::new()));
    write.assigns(column).unwrap_or_else(|| {
        let is_known = SENT.borrow().contains(&(write.table(), column));
        let is_new = !is_known && write.changes(column);
        SENT.borrow_mut().extend(is_new.then_some((write.table(), column)));
        is_known || is_new
    })
}

fn write(call: &Call) -> Result<TriggerResult<'_>> {
    let (mut write, writer) = Write::of(call, |table| Writer::begin(call, table))?;
    if let Some(writer) = writer {
        writer.write(&mut write)?;
    }
    Ok(write.finish())
}

/// The function of the trigger that only carries the policy.
fn policy(_: &Call) -> Result<TriggerResult<'_>> {
    Ok(TriggerResult::NOTHING)
}

sql_functions!(write, policy);
