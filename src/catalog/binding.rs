//! A policy as it applies to one table, cached in each process.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{family, status, Extension};
use crate::base::error::{Code, Error, Result};
use crate::domain::inputs::Inputs;
use crate::domain::moment::Moment;
use crate::domain::policy::Policy;
use crate::domain::rule::Rule;
use crate::domain::status::{Baseline, RuleHold};
use crate::engine::find::btree::ExpiryIndex;
use crate::engine::rule::RowRule;
use crate::engine::write::keys::UniqueKey;
use crate::pg::global::Global;
use crate::pg::syscat::{self, Class, Column, Index, Leading, Trigger};
use crate::pg::{text, Oid};

pub struct Binding {
    pub table: Oid,
    /// The table that has the policy: this one or an ancestor.
    pub root: Oid,
    pub policy: Rc<Policy>,
    pub rule: Rc<RowRule>,
    /// Whether the trigger that stamps rows and frees keys is in working order.
    pub has_write_trigger: bool,
    pub keys: OnceCell<Vec<UniqueKey>>,
    pub extension: Extension,
    index: OnceCell<Option<ExpiryIndex>>,
    status: OnceCell<(Option<RuleHold>, Option<Moment>)>,
}

/// What holds for a table, or for any under it.
#[derive(Clone, Copy, Default)]
pub struct Below {
    /// It hides rows, or has a policy that cannot be read.
    pub hides: bool,
    /// It has a policy that needs no write trigger.
    pub is_untriggered: bool,
}

static BINDINGS: Global<RefCell<FxHashMap<Oid, Option<Rc<Binding>>>>> =
    Global::new(RefCell::new(FxHashMap::with_hasher(FxBuildHasher)));
/// For tables that have children and no policy.
static BELOW: Global<RefCell<FxHashMap<Oid, Below>>> = Global::new(RefCell::new(FxHashMap::with_hasher(FxBuildHasher)));
/// Counts invalidations, since one may arrive while a binding is being read.
static EPOCH: Global<Cell<u64>> = Global::new(Cell::new(0));

pub(super) fn forget(table: Option<Oid>) {
    EPOCH.set(EPOCH.get() + 1);
    if let Some(table) = table {
        BINDINGS.borrow_mut().remove(&table);
        BELOW.borrow_mut().remove(&table);
    } else {
        BINDINGS.borrow_mut().clear();
        BELOW.borrow_mut().clear();
    }
}

impl Binding {
    #[inline]
    pub fn is_known_absent(table: Oid) -> bool {
        matches!(BINDINGS.borrow().get(&table), Some(None))
    }

    /// The policy that covers a table. It is current if the table is locked.
    pub fn of(table: Oid) -> Result<Option<Rc<Self>>> {
        let cached = BINDINGS.borrow().get(&table).cloned();
        match cached {
            Some(None) => return Ok(None),
            Some(Some(binding)) if Extension::get() == Some(binding.extension) => return Ok(Some(binding)),
            _ => {}
        }
        let epoch = EPOCH.get();
        let binding = Self::read(table)?.map(Rc::new);
        if epoch == EPOCH.get() {
            BINDINGS.borrow_mut().insert(table, binding.clone());
        }
        Ok(binding)
    }

    /// The same, for a table that must have one.
    pub fn require(table: Oid) -> Result<Rc<Self>> {
        Self::of(table)?.ok_or_else(|| {
            Error::new(Code::NO_SUCH_OBJECT, format!("table \"{}\" has no TTL policy", syscat::name(table)))
                .hint("Set one with ttl.expire_after() or ttl.expire_at().")
        })
    }

    /// The table's own policy.
    pub fn own(table: Oid) -> Result<Option<Rc<Self>>> {
        Ok(Self::of(table)?.filter(|binding| binding.root == table))
    }

    pub fn below(table: Oid) -> Below {
        let own = |table| match Self::of(table) {
            Err(_) => Some(Below { hides: true, is_untriggered: false }),
            Ok(binding) => binding.map(|binding| Below {
                hides: binding.policy.hides(),
                is_untriggered: !binding.policy.needs_write_trigger(),
            }),
        };
        if let Some(own) = own(table) {
            return own;
        }
        if Extension::get().is_none() || !Class::of(table).is_some_and(|class| class.has_children) {
            return Below::default();
        }
        if let Some(&known) = BELOW.borrow().get(&table) {
            return known;
        }
        let (epoch, mut any) = (EPOCH.get(), Below::default());
        for member in family::members(table).into_iter().filter_map(own) {
            any.hides |= member.hides;
            any.is_untriggered |= member.is_untriggered;
        }
        if epoch == EPOCH.get() {
            BELOW.borrow_mut().insert(table, any);
        }
        any
    }

    /// Those of `members` that store rows and are under a policy.
    pub fn leaves(members: &[Oid]) -> Result<Vec<Rc<Self>>> {
        let stored = members.iter().filter(|&&member| Class::of(member).is_some_and(Class::holds_rows));
        stored.filter_map(|&member| Self::of(member).transpose()).collect()
    }

    fn read(table: Oid) -> Result<Option<Self>> {
        if syscat::extension_named(c"pg_ttl").is_none() || !Class::of(table).is_some_and(Class::is_table) {
            return Ok(None);
        }
        let (triggers, parents) = (Trigger::of_table(table), syscat::parents(table));
        if triggers.is_empty() && parents.is_empty() {
            return Ok(None);
        }
        let Some(extension) = Extension::get() else { return Ok(None) };

        let (root, policy, rule) = if let Some(own) =
            triggers.iter().find(|trigger| trigger.function == extension.policy_trigger)
        {
            let policy = Policy::parse(&text::decode(&own.argument))?;
            let columns = Inputs::from_list(own.columns.iter().filter_map(|&number| Column::numbered(table, number)));
            let columns = columns.ok_or_else(|| Error::new(Code::WRONG_TYPE, "the columns do not fit the TTL rule"))?;
            let rule = RowRule::new(policy.rule.clone(), columns)?;
            (table, Rc::new(policy), rule)
        } else if let Some(parent) = parents.iter().find_map(|&parent| Self::of(parent).transpose()).transpose()? {
            (parent.root, Rc::clone(&parent.policy), rule_for(table, &parent.policy.rule, &parent.column_names())?)
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            has_write_trigger: triggers
                .iter()
                .any(|trigger| trigger.function == extension.write_trigger && trigger.precedes_every_write()),
            keys: OnceCell::new(),
            index: OnceCell::new(),
            status: OnceCell::new(),
            table,
            root,
            policy,
            rule: Rc::new(rule),
            extension,
        }))
    }

    pub fn column_names(&self) -> Inputs<String> {
        self.rule.columns().map(|column| column.name.clone())
    }

    pub fn baseline(&self) -> Baseline {
        Baseline { rule: self.policy.rule.clone(), columns: self.column_names() }
    }

    /// What an index must be ordered by to order this table's rows by expiry.
    pub fn index_key(&self) -> Leading {
        if self.rule.reader().follows_column_order() {
            return Leading::Column(self.rule.columns().time.number);
        }
        let (function, constant) = (self.extension.expiry, self.policy.rule.to_json());
        Leading::Call { function, constant, columns: self.rule.column_numbers() }
    }

    /// A valid index of that order, unless the policy asks for none.
    pub fn index(&self) -> Option<ExpiryIndex> {
        *self.index.get_or_init(|| {
            if self.policy.use_index == Some(false) {
                return None;
            }
            let key = self.index_key();
            let index = Index::of_table(self.table)
                .into_iter()
                .find(|index| index.valid && index.leading.as_ref() == Some(&key))?;
            Some(ExpiryIndex { oid: index.oid, on_column: matches!(key, Leading::Column(_)) })
        })
    }

    /// The status's `hold` and `accepted_clock`, a change of which renews every binding.
    pub fn hold_status(&self) -> &(Option<RuleHold>, Option<Moment>) {
        self.status.get_or_init(|| {
            let status = status::stored(self.extension, self.root);
            (status.hold, status.accepted_clock)
        })
    }

    /// Fails if no row's time can be read on this server.
    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        self.rule.reader().check()
    }

    /// Without its stamps a row that has just been written would look old.
    pub fn check_stamps(&self) -> Result<()> {
        if self.policy.stamps() && !self.has_write_trigger {
            let table = syscat::name(self.table);
            return Err(Error::new(Code::WRONG_STATE, format!("writes to table \"{table}\" are not being stamped"))
                .detail("The trigger that stamps them is disabled or missing, so no row is deleted.")
                .hint("Enable the trigger, or call ttl.resume()."));
        }
        Ok(())
    }

    /// Another rule, bound to this table. None if its columns are gone or have other types.
    pub fn rule_under(&self, baseline: &Baseline) -> Option<RowRule> {
        rule_for(self.table, &baseline.rule, &baseline.columns).ok()
    }
}

fn rule_for(table: Oid, rule: &Rule, names: &Inputs<String>) -> Result<RowRule> {
    let column = |_, name: &String| {
        Column::named(table, name)
            .ok_or_else(|| Error::new(Code::NO_SUCH_COLUMN, format!("column \"{name}\" does not exist")))
    };
    RowRule::new(rule.clone(), names.try_map(column)?)
}
