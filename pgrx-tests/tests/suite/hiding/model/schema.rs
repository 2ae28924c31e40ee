//! Random tables, and the SQL that creates them on each side.
//!
//! A foreign key points at the table before its own, so tables form chains. Where the contract leaves open *when* a
//! hidden row is physically deleted, that moment must not be observable; the limits below that say "parent" see to it.

use fastrand::Rng;

/// Ids run from 1 to this. There are few, so that writes collide.
pub const IDS: i64 = 12;
const DAY: i64 = 86_400;
/// 2040-01-01, in seconds since 1970.
const FIRST_DAY: i64 = 2_208_988_800;

pub fn midnight(day: i64) -> String {
    format!("to_timestamp({})", FIRST_DAY + day * DAY)
}

/// In RFC 3339. The days of one schema stay within the year.
fn noon_before(mut day: i64) -> String {
    for (month, length) in (1..).zip([31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) {
        if day <= length {
            return format!("2040-{month:02}-{day:02}T12:00:00Z");
        }
        day -= length;
    }
    panic!("the clock has left 2040");
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A lifetime in seconds that, begun at midnight, is over after this many more midnights.
fn lifetime(days: i64) -> i64 {
    days * DAY - DAY / 2
}

/// How a table's column `e` says when a row expires.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    None,
    At { offset_days: i64 },
    AtEpoch,
    AtJson,
    After { days: i64 },
    AfterOwnLifetime { default_days: Option<i64> },
}

impl Policy {
    fn random(rng: &mut Rng) -> Self {
        let days = rng.i64(1..5);
        match rng.u8(..10) {
            0 => Self::None,
            1..=3 => Self::At { offset_days: pick(rng, &[0, days]) },
            4 => Self::AtEpoch,
            5 => Self::AtJson,
            6 | 7 => Self::After { days },
            _ => Self::AfterOwnLifetime { default_days: rng.bool().then_some(days) },
        }
    }

    fn column_type(self) -> &'static str {
        match self {
            Self::None | Self::At { .. } => "timestamptz",
            Self::AtJson => "jsonb",
            Self::AtEpoch | Self::After { .. } | Self::AfterOwnLifetime { .. } => "bigint",
        }
    }

    fn is_stamped(self) -> bool {
        matches!(self, Self::After { .. } | Self::AfterOwnLifetime { .. })
    }

    /// A value of `e` for a row written on `today` that should last `days`. With 0, it has expired already if it can.
    pub fn value(self, today: i64, days: i64) -> String {
        match self {
            Self::None => noon_before(today + days),
            Self::At { offset_days } => noon_before(today + days - offset_days),
            Self::AtJson => format!(r#"{{"at": "{}"}}"#, noon_before(today + days)),
            Self::AtEpoch => (FIRST_DAY + lifetime(today + days)).to_string(),
            Self::After { .. } | Self::AfterOwnLifetime { .. } => {
                if days > 0 { lifetime(days) } else { -1 }.to_string()
            }
        }
    }

    /// The call that sets the policy in the subject, made looser by `slack` days.
    pub fn call(self, table: &str, slack: i64) -> Option<String> {
        let at = |days: i64, more: &str| {
            format!("ttl.expire_at('{table}', 'e', '{} days', {more}hide_expired => true)", days + slack)
        };
        Some(match self {
            Self::None => return None,
            Self::At { offset_days } => at(offset_days, ""),
            Self::AtEpoch => at(0, "epoch_unit => 'seconds', "),
            Self::AtJson => at(0, "path => '{at}', "),
            Self::After { days } => format!("ttl.expire_after('{table}', {})", lifetime(days + slack)),
            Self::AfterOwnLifetime { default_days } => {
                let default = default_days.map_or(-1, |days| lifetime(days + slack));
                format!("ttl.expire_after('{table}', {default}, ttl_column => 'e')")
            }
        })
    }

    /// A row's expiry time as the model works it out.
    fn expiry(self, table: &str) -> Option<String> {
        let slack = format!("(SELECT slack('{table}')) * {DAY}");
        let (time, seconds) = match self {
            Self::None => return None,
            Self::At { offset_days } => ("e", format!("{} + {slack}", offset_days * DAY)),
            Self::AtEpoch => ("to_timestamp(e)", slack),
            Self::AtJson => ("(e ->> 'at')::timestamptz", slack),
            Self::After { days } => ("_ts", format!("{} + {slack}", lifetime(days))),
            Self::AfterOwnLifetime { default_days } => {
                let default = default_days.map_or("-1".into(), |days| format!("{} + {slack}", lifetime(days)));
                ("_ts", format!("nullif(coalesce(e, {default}), -1)"))
            }
        };
        Some(format!("{time} + ({seconds}) * interval '1 second'"))
    }
}

/// Keys besides the primary one. `$t` is a table that stores rows.
const KEYS: &[&str] = &[
    "ALTER TABLE $t ADD UNIQUE (a)",
    "CREATE UNIQUE INDEX ON $t (a) WHERE b > 1",
    "CREATE UNIQUE INDEX ON $t (lower(s))",
    "ALTER TABLE $t ADD UNIQUE NULLS NOT DISTINCT (a, b)",
    "ALTER TABLE $t ADD UNIQUE (generated)",
    "ALTER TABLE $t ADD UNIQUE (computed);
     CREATE TRIGGER zz_compute BEFORE INSERT OR UPDATE ON $t FOR EACH ROW EXECUTE FUNCTION compute()",
    "ALTER TABLE $t ADD EXCLUDE USING gist (int4range(a * 2, a * 2 + b) WITH &&) WHERE (a + b IS NOT NULL)",
    "ALTER TABLE $t ADD UNIQUE (s) DEFERRABLE",
    "ALTER TABLE $t ADD UNIQUE (a) INITIALLY DEFERRED",
    "ALTER TABLE $t ADD EXCLUDE (s WITH =) INITIALLY DEFERRED",
];

const ACTIONS: &[&str] = &["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"];

pub struct Table {
    pub name: String,
    pub policy: Policy,
    pub is_parent: bool,
    partitioned: bool,
    keys: Vec<&'static str>,
    /// The parent, and the foreign key's options.
    pub reference: Option<(String, String)>,
}

impl Table {
    pub fn has_deferrable_key(&self) -> bool {
        self.keys.iter().any(|key| key.contains("DEFER"))
    }

    /// Whether the model keeps this table's hidden rows. It must if they have actions to come.
    pub fn tracks_hidden_rows(&self) -> bool {
        self.policy != Policy::None && self.keys.is_empty() && !self.defers()
    }

    pub fn defers_reference(&self) -> bool {
        self.reference.as_ref().is_some_and(|(_, options)| options.contains("DEFERRED"))
    }

    pub fn defers(&self) -> bool {
        self.defers_reference() || self.keys.iter().any(|key| key.contains("DEFERRED"))
    }

    /// The tables that store its rows.
    pub fn leaves(&self) -> Vec<String> {
        let suffixes: &[&str] = if self.partitioned { &["_low", "_mid", "_top"] } else { &[""] };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name)).collect()
    }

    fn definition(&self) -> String {
        let t = &self.name;
        let e = format!("e {}", self.policy.column_type());
        let generated = "generated int GENERATED ALWAYS AS (a * 3 + b) STORED";
        let mut columns = vec!["id int NOT NULL", "parent int DEFAULT 1", "a int", "b int", "s text", "v int"];
        columns.extend([&e, "_ts timestamptz", generated, "computed int"]);
        let mut sql = format!("CREATE TABLE {t} ({}, PRIMARY KEY (id))", columns.join(", "));
        if self.partitioned {
            columns.reverse();
            sql += &format!(
                " PARTITION BY RANGE (id);
                CREATE TABLE {t}_low PARTITION OF {t} FOR VALUES FROM (1) TO (5);
                CREATE TABLE {t}_rest PARTITION OF {t} DEFAULT PARTITION BY RANGE (id);
                CREATE TABLE {t}_mid PARTITION OF {t}_rest FOR VALUES FROM (5) TO (9);
                CREATE TABLE {t}_top ({});
                ALTER TABLE {t}_rest ATTACH PARTITION {t}_top DEFAULT",
                columns.join(", ")
            );
        }
        for leaf in self.leaves() {
            sql.extend(self.keys.iter().map(|key| format!(";\n{}", key.replace("$t", &leaf))));
        }
        if let Some((parent, options)) = &self.reference {
            sql += &format!(";\nALTER TABLE {t} ADD FOREIGN KEY (parent) REFERENCES {parent} {options}");
        }
        sql
    }
}

pub struct Schema {
    pub tables: Vec<Table>,
}

impl Schema {
    pub fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(1..=3);
        let mut tables: Vec<Table> = Vec::new();
        for i in 0..count {
            let is_parent = i + 1 < count && rng.u8(..4) > 0;
            // A parent has one key: ON CONFLICT need not free a second key for a row that it then skips.
            let mut keys = KEYS.to_vec();
            rng.shuffle(&mut keys);
            keys.truncate(if is_parent { 0 } else { rng.usize(..=3) });
            let reference = tables.last().filter(|table| table.is_parent).map(|parent| {
                let (on_delete, on_update) = (pick(rng, ACTIONS), pick(rng, ACTIONS));
                // An expiry runs its deferred checks at once, and the model's DELETE would not.
                let checks_nothing =
                    parent.policy == Policy::None || !["NO ACTION", "SET DEFAULT"].contains(&on_delete);
                let timing = if checks_nothing && !is_parent && rng.bool() { "INITIALLY DEFERRED" } else { "" };
                (parent.name.clone(), format!("ON DELETE {on_delete} ON UPDATE {on_update} {timing}"))
            });
            let (policy, partitioned) = (Policy::random(rng), rng.u8(..3) == 0);
            tables.push(Table { name: format!("t{i}"), policy, is_parent, partitioned, keys, reference });
        }
        Self { tables }
    }

    pub fn defers(&self) -> bool {
        self.tables.iter().any(Table::defers)
    }

    fn for_both(&self) -> Vec<String> {
        let compute = "CREATE FUNCTION compute() RETURNS trigger LANGUAGE plpgsql
                       AS 'BEGIN NEW.computed = NEW.a - NEW.b; RETURN NEW; END'";
        let contents = self.tables.iter().map(|Table { name, .. }| {
            format!("SELECT '{name}', id, parent, a, b, s, v, e::text, _ts::date, generated, computed FROM {name}")
        });
        let mut sql = vec![compute.to_owned()];
        sql.extend(self.tables.iter().map(Table::definition));
        sql.push(format!("PREPARE contents AS {}", contents.collect::<Vec<_>>().join(" UNION ALL ")));
        sql
    }

    pub fn for_subject(&self) -> String {
        let mut sql = self.for_both();
        for Table { name, policy, .. } in &self.tables {
            sql.extend(policy.call(name, 0).map(|call| format!("SELECT {call}; SELECT ttl.pause('{name}')")));
        }
        sql.join(";\n")
    }

    pub fn for_model(&self) -> String {
        let mut sql = self.for_both();
        sql.push(include_str!("model.sql").to_owned());
        let mut deletions = String::new();
        for table in &self.tables {
            let t = &table.name;
            let mut trigger = |function: &str, event: &str, on: &str| {
                let call = format!("{function}({t}, '{}')", table.defers_reference());
                sql.push(format!("CREATE TRIGGER {function} {event} ON {on} FOR EACH ROW EXECUTE FUNCTION {call}"));
            };
            if table.reference.is_some() && table.defers() {
                trigger("child_written", "AFTER INSERT OR UPDATE", t);
                trigger("child_reached", "BEFORE UPDATE OR DELETE", t);
            }
            let Some(expiry) = table.policy.expiry(t) else { continue };
            if table.policy.is_stamped() {
                trigger("stamp", "BEFORE INSERT OR UPDATE", t);
            }
            let expired = format!("FROM {t} WHERE {expiry} <= model_now()");
            let mut delete = format!("DELETE {expired}");
            if table.tracks_hidden_rows() {
                trigger("key_reused", "BEFORE INSERT OR UPDATE OF id", t);
                if let Some((parent, _)) = &table.reference {
                    trigger("parent_went", "AFTER DELETE OR UPDATE OF id", parent);
                }
                sql.push(format!("CREATE TABLE {t}_gone (LIKE {t})"));
                delete = format!("WITH gone AS ({delete} RETURNING *) INSERT INTO {t}_gone TABLE gone");
            }
            deletions += &format!("IF EXISTS (SELECT {expired}) THEN CALL without_triggers($q${delete}$q$); END IF;");
        }
        sql.push(format!("CREATE PROCEDURE delete_expired() LANGUAGE plpgsql AS $$ BEGIN {deletions} END $$"));
        sql.join(";\n")
    }

    /// Queries for the rows whose parent is missing.
    pub fn orphan_queries(&self) -> impl Iterator<Item = String> + '_ {
        self.tables.iter().filter_map(|Table { name, reference, .. }| {
            let (parent, _) = reference.as_ref()?;
            Some(format!("SELECT * FROM {name} WHERE parent IS NOT NULL AND parent NOT IN (SELECT id FROM {parent})"))
        })
    }
}
