//! The policies that a worker deletes under.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::leaf::Leaf;
use crate::base::error::{Error, Result};
use crate::base::plain::FixedText;
use crate::base::time::Micros;
use crate::catalog::{family, health, history, pglogical, status, Binding, Extension};
use crate::domain::hours::Hours;
use crate::domain::pacing::Limit;
use crate::domain::policy::Policy;
use crate::domain::state::Reason;
use crate::domain::status::Status;
use crate::pg::zone::TimeZone;
use crate::pg::{error, session, syscat, Oid};
use crate::shared::{self, slot::BUILDERS};

pub struct Family {
    pub root: Oid,
    pub policy: Rc<Policy>,
    pub hours: Option<(Hours, TimeZone)>,
    revision: Micros,
    pub leaves: Vec<Leaf>,
    /// The leaf whose turn is next.
    pub turn: usize,
    /// When the policy's own cap allows the next batch.
    pub ready_at: Micros,
    pub throttled_by: Option<Limit>,
}

#[derive(Default)]
pub struct Roster {
    pub families: BTreeMap<u32, Family>,
    /// For each of `BUILDERS`.
    pub needs_builder: [bool; 2],
    /// The policies of which the log has been told that they cannot work.
    complaints: FxHashSet<Oid>,
}

impl Roster {
    /// Keeps what is known about the tables whose policies have not changed.
    pub fn reload(&mut self, deleting: bool) -> Result<()> {
        let mut known = std::mem::take(&mut self.families);
        self.needs_builder = [false; 2];

        let database = session::database();
        let Some(extension) = Extension::get() else {
            shared::table::retain(|owner, _, _| owner != database);
            return Ok(());
        };
        let mut tables = FxHashSet::default();
        let subscriptions = pglogical::subscriptions();
        for (root, mut status) in status::all(extension) {
            if status::is_overtaken(&status, &subscriptions) {
                // The pause has to outlast the subscription.
                status = status::update(extension, root, |status| status.clone());
                history::record(extension, root, "paused", "pglogical has a new subscription", None);
            }
            tables.insert(root);
            for (is_needed, action) in self.needs_builder.iter_mut().zip(BUILDERS) {
                *is_needed |=
                    status.failure.is_none() && status.next_operation().is_some_and(|next| next.action == action);
            }
            let known = known.remove(&root.to_u32()).filter(|family| family.revision == status.revision);
            let family = if deleting { Family::load(root, &status, known) } else { Ok(None) };
            // `ttl.check` finds the same cause by itself.
            let family = family.unwrap_or_else(|cause| {
                if self.complaints.insert(root) {
                    let table = syscat::quoted_name(root);
                    error::log(
                        Error::note(format!("pg_ttl deletes nothing from {table}: {}", cause.message))
                            .hint("See ttl.check()."),
                    );
                }
                None
            });
            if let Some(family) = family {
                tables.extend(family.leaves.iter().map(|leaf| leaf.oid));
                self.families.insert(root.to_u32(), family);
            }
        }
        // Partitions that are gone leave progress behind. Figures go with their policy.
        shared::table::retain(|owner, table, entry| {
            if owner == database && !self.families.contains_key(&table.to_u32()) {
                entry.throttled_by = FixedText::new("");
            }
            owner != database
                || tables.contains(&table)
                || entry.progress.basis.revision == 0
                || entry.counters.last_run != 0
        });
        Ok(())
    }

    pub fn table_count(&self) -> usize {
        self.families.values().map(|family| family.leaves.len()).sum()
    }
}

impl Family {
    /// None unless the policy is deleting.
    fn load(root: Oid, status: &Status, known: Option<Self>) -> Result<Option<Self>> {
        let Some(binding) = Binding::own(root)?.filter(|binding| Reason::of(status, &binding.policy.rule).is_none())
        else {
            return Ok(None);
        };
        let bindings = Binding::leaves(&family::attached_members(root))?;
        bindings.iter().try_for_each(|leaf| leaf.check_stamps())?;
        binding.check_readable()?;
        let hours = health::active_hours(&binding.policy.options)?;

        let mut family = known.unwrap_or_else(|| Self {
            root,
            policy: Rc::clone(&binding.policy),
            hours,
            revision: status.revision,
            leaves: Vec::new(),
            turn: 0,
            ready_at: {
                shared::table::update(root, |entry| entry.throttled_by = FixedText::new(""));
                shared::table::get(root).ready_at
            },
            throttled_by: None,
        });
        let mut leaves: BTreeMap<u32, Leaf> = family.leaves.drain(..).map(|leaf| (leaf.oid.to_u32(), leaf)).collect();
        let leaf = |binding: &Rc<Binding>| {
            leaves.remove(&binding.table.to_u32()).unwrap_or_else(|| Leaf::resume(binding.table, root, status.revision))
        };
        family.leaves = bindings.iter().map(leaf).collect();
        Ok(Some(family))
    }
}
