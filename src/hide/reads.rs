//! The condition that keeps expired rows out of every scan.
//!
//! A plan holds the rule but neither the time nor who is asking: both are settled each time that it runs.

use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::engine::foreign_keys::queries::{self, KeyQuery};
use crate::engine::plan::quals::{Condition, Conditions};
use crate::engine::plan::scan_kind::{self, ScanKind};
use crate::engine::rule::CallRule;
use crate::pg::error::OrRaise;
use crate::pg::fmgr::{sql_functions, Call};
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

    fn for_scan(table: Oid, purpose: ScanKind) -> Option<Condition> {
        let binding = Binding::of(table).or_raise().filter(|binding| binding.policy.hides())?;
        let (function, acts) = match purpose {
            ScanKind::Export | ScanKind::ForeignKey(KeyQuery::Validate) => return None,
            ScanKind::Conflict => (binding.extension.mergeable, false),
            ScanKind::Query => (binding.extension.unexpired, false),
            ScanKind::ForeignKey(KeyQuery::FindParent) => (binding.extension.referable, false),
            ScanKind::ForeignKey(KeyQuery::FindChildren) => (binding.extension.still_refers, true),
            ScanKind::ForeignKey(KeyQuery::DeleteChildren) => (binding.extension.still_cascades, true),
        };
        Some(Condition { function, acts, rule: Rc::clone(&binding.rule) })
    }
}

/// COPY TO and DECLARE. A dump or a subscription's first copy gets stored rows, so that foreign keys restore.
pub fn export(mut utility: Utility) -> Result<()> {
    if utility.is_top_level() && (session::is_dumping() || session::is_publisher()) {
        scan_kind::exporting(utility.source(), || utility.run());
        return Ok(());
    }
    if let Some(table) = utility.copied_table() {
        let stores_rows = syscat::Class::of(table).is_some_and(|class| class.holds_rows());
        if stores_rows && Binding::of(table)?.is_some_and(|binding| binding.policy.hides()) {
            Table::open(table, Mode::AccessShare, |table| utility.copy_by_query(table));
        }
    }
    utility.run();
    Ok(())
}

struct Filter {
    /// None while stored rows are shown.
    now: Option<Micros>,
    /// `Reader::last_expired_instant`. Where there is one, a row is judged by comparing its time with it.
    last_expired: Option<Micros>,
}

/// `(table, rule, columns...)`
#[inline]
fn passes(call: &Call, shows_all: impl FnOnce(Oid) -> bool) -> Result<bool> {
    let rule = CallRule::of(call, 1, 2, |reader| {
        let now = (!shows_all(call.require(0)?)).then(settings::now);
        Ok(Filter { last_expired: now.and_then(|now| reader.last_expired_instant(now)), now })
    })?;
    Ok(rule.kept().now.is_none_or(|now| !has_expired(rule.expiry(), now)))
}

#[inline]
fn passes_by_comparison(call: &Call) -> Option<bool> {
    let rule = CallRule::<Filter>::known(call)?;
    let last_expired = rule.kept().last_expired?;
    Some(rule.instant().is_none_or(|time| !has_expired(time, last_expired)))
}

fn unexpired(call: &Call) -> Result<bool> {
    passes(call, settings::includes_expired)
}

/// Whether a foreign key may refer to the row. Validating a constraint and restoring data go by what is stored.
fn referable(call: &Call) -> Result<bool> {
    passes(call, |table| {
        queries::is_altering()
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
    let table = call.require(0)?;
    let message = format!("an expired row of \"{}\" holds the key of this write", syscat::name(table));
    Err(if Binding::of(table)?.is_some_and(|binding| binding.has_write_trigger) {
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
