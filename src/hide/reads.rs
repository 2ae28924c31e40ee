//! The condition that keeps expired rows out of every scan.
//!
//! A plan holds the rule but neither the time nor who is asking: both are settled each time that it runs.

use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::foreign_key::KeyQuery;
use crate::engine::plan::planner::{Condition, Conditions};
use crate::engine::plan::purpose::{self, Purpose};
use crate::engine::rule::arguments::Arguments;
use crate::pg::call::{sql_functions, Call};
use crate::pg::error::OrRaise;
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::utility::Utility;
use crate::pg::{session, syscat, Oid};
use crate::settings;

pub struct Hiding;

impl Conditions for Hiding {
    #[inline]
    fn is_known_plain(table: Oid) -> bool {
        Binding::is_known_absent(table)
    }

    fn for_scan(table: Oid, purpose: Purpose) -> Option<Condition> {
        let binding = Binding::of(table).or_raise().filter(|binding| binding.policy.hides())?;
        let (function, acts) = match purpose {
            Purpose::Export | Purpose::ForeignKey(KeyQuery::Validate) => return None,
            Purpose::Conflict => (binding.extension.mergeable, false),
            Purpose::Query => (binding.extension.unexpired, false),
            Purpose::ForeignKey(KeyQuery::FindParent) => (binding.extension.referable, false),
            Purpose::ForeignKey(KeyQuery::FindChildren) => (binding.extension.still_refers, true),
            Purpose::ForeignKey(KeyQuery::DeleteChildren) => (binding.extension.still_cascades, true),
        };
        Some(Condition { function, acts, reader: Rc::clone(&binding.reader) })
    }
}

/// COPY TO and DECLARE. A dump or a subscription's first copy gets stored rows, so that foreign keys restore.
pub fn export(mut utility: Utility) -> Result<()> {
    if utility.is_top_level() && (session::is_dumping() || session::is_publisher()) {
        utility.run_as_export();
        return Ok(());
    }
    if let Some(table) = utility.copied_table().and_then(|table| Table::open(table, Mode::AccessShare)) {
        let stores_rows = syscat::Class::of(table.oid()).is_some_and(|class| class.holds_rows());
        if stores_rows && Binding::of(table.oid())?.is_some_and(|binding| binding.policy.hides()) {
            utility.copy_by_query(&table);
        }
    }
    utility.run();
    Ok(())
}

struct Filter {
    rule: Arguments,
    /// None while stored rows are shown.
    now: Option<Micros>,
    /// Where a comparison with this is enough.
    last_expired: Option<Micros>,
}

/// `(table, rule, columns...)`
#[inline]
fn passes(call: &Call, shows_all: impl FnOnce(Oid) -> bool) -> Result<bool> {
    let filter = call.state(|| {
        let shows_all = shows_all(call.require(0, "the table")?);
        let (rule, now) = (Arguments::new(call, 1, 2)?, (!shows_all).then(settings::now));
        Ok(Filter { last_expired: now.and_then(|now| rule.reader.last_expired_instant(now)), rule, now })
    })?;
    Ok(filter.now.is_none_or(|now| filter.rule.expiry(call) > now))
}

#[inline]
fn passes_by_comparison(call: &Call) -> Option<bool> {
    let last_expired = call.known_state::<Filter>()?.last_expired?;
    Some(call.get::<Micros>(2).is_none_or(|time| time > last_expired))
}

fn unexpired(call: &Call) -> Result<bool> {
    passes(call, settings::includes_expired)
}

/// Whether a foreign key may refer to the row. Validating a constraint and restoring data go by what is stored.
fn referable(call: &Call) -> Result<bool> {
    passes(call, |table| {
        purpose::is_altering()
            || settings::includes_expired(table)
            || session::is_pg_restore() && settings::preserves_modified(table)
    })
}

/// The write trigger has removed any hidden row in the way, unless it is disabled or the row was changed since. Updating
/// the row would bring its old values back, and passing it over would lose the write.
fn mergeable(call: &Call) -> Result<bool> {
    if unexpired(call)? {
        return Ok(true);
    }
    let table = call.require(0, "the table")?;
    let message = format!("an expired row of \"{}\" holds the key of this write", syscat::name(table));
    Err(if Binding::of(table)?.is_some_and(|binding| binding.watched) {
        Error::new(Code::RETRY, message)
            .detail("Another transaction made it expire just now.")
            .hint("Run the statement again.")
    } else {
        Error::new(Code::WRONG_STATE, message)
            .detail("The trigger that frees keys is disabled or missing.")
            .hint("Enable it, or call ttl.resume().")
    })
}

sql_functions!(unexpired => passes_by_comparison, referable, mergeable);
