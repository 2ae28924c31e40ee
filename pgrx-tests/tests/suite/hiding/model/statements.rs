//! Random statements whose outcome does not depend on the order in which a plan visits rows.

use fastrand::Rng;

use super::schema::{pick, Policy, Schema, Table, IDS};

pub enum Step {
    Read(String),
    Write(String),
    Copy {
        sql: String,
        data: String,
    },
    /// `counted` is whether the model knows how many rows there are to reap.
    Reap {
        table: String,
        counted: bool,
    },
}

const COLUMNS: &str = "id, parent, a, b, s, v, e";

/// `$t` and `$u` are tables and `$n` is an id.
const READS: &[&str] = &[
    "SELECT count(*), min(id), max(id), sum(v) FROM $t",
    "SELECT max(id) FROM $t WHERE id < $n",
    "SELECT id, a, s FROM $t WHERE id = $n",
    "SELECT id FROM $t ORDER BY id DESC LIMIT 3",
    "SELECT id FROM $t WHERE id >= $n FOR UPDATE",
    "SELECT b, count(*) FROM $t GROUP BY b",
    "SELECT x.id, y.id FROM $t x JOIN $u y ON y.parent = x.id",
    "SELECT x.id, y.id FROM $t x LEFT JOIN $u y ON y.id = x.parent",
    "SELECT x.id, y.id FROM $t x FULL JOIN $u y ON y.a = x.id",
    "SELECT id FROM $t x WHERE EXISTS (SELECT FROM $u y WHERE y.parent = x.id)",
    "SELECT id FROM $t x WHERE NOT EXISTS (SELECT FROM $u y WHERE y.id = x.parent)",
    "SELECT id, (SELECT count(*) FROM $u y WHERE y.id < x.id) FROM $t x",
    "SELECT id FROM $t EXCEPT SELECT parent FROM $u",
    "SELECT id FROM $t UNION ALL SELECT a FROM $u",
    "WITH RECURSIVE r (n) AS (SELECT $n UNION SELECT parent FROM $t JOIN r ON id = n) TABLE r",
];

pub struct Generator<'a> {
    schema: &'a Schema,
    rng: Rng,
    pub day: i64,
    pub in_transaction: bool,
    /// A child that this transaction has written, and whose checks are deferred. No parent is written after it, since
    /// the model would let an expired parent's actions take the new rows where the subject refuses.
    unchecked: Option<&'a Table>,
}

fn literal(value: Option<String>) -> String {
    value.map_or("NULL".into(), |text| format!("'{text}'"))
}

impl<'a> Generator<'a> {
    pub fn new(schema: &'a Schema, rng: Rng) -> Self {
        Self { schema, rng, day: 10, in_transaction: false, unchecked: None }
    }

    /// A row must not expire between a write and its deferred check, which the model's deletion would cancel.
    fn rows_may_expire(&self) -> bool {
        !(self.in_transaction && self.schema.defers())
    }

    pub fn maybe_advance_clock(&mut self) -> bool {
        let advance = self.rows_may_expire() && self.rng.u8(..20) == 0;
        if advance {
            self.day += self.rng.i64(1..=2);
        }
        advance
    }

    pub fn step(&mut self) -> Step {
        self.unchecked = self.unchecked.filter(|_| self.in_transaction);
        if self.rng.u8(..if self.in_transaction { 5 } else { 30 }) == 0 {
            self.in_transaction = !self.in_transaction;
            let commands: &[&str] = match self.in_transaction {
                true => &["BEGIN", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"],
                false => &["COMMIT", "COMMIT", "ROLLBACK"],
            };
            return Step::Write(pick(&mut self.rng, commands).into());
        }
        let table = self.unchecked.unwrap_or_else(|| self.table());
        self.unchecked = Some(table).filter(|table| table.reference.is_some() && table.defers());
        match self.rng.u8(..100) {
            0..=17 => self.read(),
            18..=49 => Step::Write(self.insert(table)),
            50..=55 => self.copy(table),
            56..=65 => Step::Write(self.merge(table)),
            66..=89 => Step::Write(self.update(table)),
            90..=91 if table.policy != Policy::None => {
                Step::Reap { table: table.name.clone(), counted: table.tracks_hidden_rows() }
            }
            _ => Step::Write(format!("DELETE FROM {} WHERE {} RETURNING id, v", table.name, self.condition())),
        }
    }

    fn table(&mut self) -> &'a Table {
        &self.schema.tables[self.rng.usize(..self.schema.tables.len())]
    }

    /// A table or one of its partitions.
    fn relation(&mut self) -> String {
        let table = self.table();
        let leaf = self.rng.choice(table.leaves()).unwrap();
        if self.rng.u8(..4) == 0 {
            leaf
        } else {
            table.name.clone()
        }
    }

    fn id(&mut self) -> i64 {
        self.rng.i64(1..=IDS)
    }

    fn condition(&mut self) -> String {
        let (n, other) = (self.id(), self.relation());
        match self.rng.u8(..6) {
            0 => format!("id BETWEEN {n} AND {n} + 2"),
            1 => format!("id IN (SELECT a FROM {other} WHERE id <= {n})"),
            _ => format!("id = {n}"),
        }
    }

    /// A value for one of `COLUMNS`. With `live`, not one that makes the row expire at once.
    fn value(&mut self, table: &Table, column: &str, live: bool) -> Option<String> {
        let null_odds = if column == "parent" { 3 } else { 8 };
        if column != "id" && self.rng.u8(..null_odds) == 0 {
            return None;
        }
        Some(match column {
            "b" => self.rng.u8(..4).to_string(),
            "s" => pick(&mut self.rng, b"abcdefghijABCDEFGHIJ").escape_ascii().to_string(),
            "e" => {
                let least = if live || !self.rows_may_expire() { 1 } else { 0 };
                table.policy.value(self.day, self.rng.i64(least..5))
            }
            _ => self.id().to_string(),
        })
    }

    fn rows(&mut self, table: &Table, count: usize) -> Vec<Vec<Option<String>>> {
        // The model would let SET DEFAULT refer to a parent that the same statement inserted already expired.
        let live = table.is_parent && count > 1;
        (0..count).map(|_| COLUMNS.split(", ").map(|column| self.value(table, column, live)).collect()).collect()
    }

    fn values(&mut self, table: &Table, count: usize) -> String {
        let rows = self.rows(table, count).into_iter();
        let rows = rows.map(|row| format!("({})", row.into_iter().map(literal).collect::<Vec<_>>().join(", ")));
        format!("({COLUMNS}) VALUES {}", rows.collect::<Vec<_>>().join(", "))
    }

    /// One column, since a parent that changed its key and expired at once would refuse its own cascade.
    fn assignment(&mut self, table: &Table, columns: &[&str]) -> String {
        let column = pick(&mut self.rng, columns);
        format!("{column} = {}", literal(self.value(table, column, false)))
    }

    fn read(&mut self) -> Step {
        let template = pick(&mut self.rng, READS);
        let sql = template.replace("$t", &self.relation()).replace("$u", &self.relation());
        Step::Read(sql.replace("$n", &self.id().to_string()))
    }

    fn insert(&mut self, table: &Table) -> String {
        let count = pick(&mut self.rng, &[1, 1, 1, 2, 3]);
        let values = self.values(table, count);
        let conflict = match self.rng.u8(..6) {
            0 if !table.has_deferrable_key() => "ON CONFLICT DO NOTHING".into(),
            0 | 1 => "ON CONFLICT (id) DO NOTHING".into(),
            2 => "ON CONFLICT (id) DO UPDATE SET v = x.v + excluded.v, e = excluded.e".into(),
            3 => format!("ON CONFLICT (id) DO UPDATE SET {}", self.assignment(table, &["parent", "a", "b", "s"])),
            _ => String::new(),
        };
        format!("INSERT INTO {} AS x {values} {conflict} RETURNING id, v", table.name)
    }

    fn copy(&mut self, table: &Table) -> Step {
        let count = self.rng.usize(1..=2);
        let line = |row: Vec<Option<String>>| {
            row.into_iter().map(|value| value.unwrap_or("\\N".into())).collect::<Vec<_>>().join("\t") + "\n"
        };
        let data = self.rows(table, count).into_iter().map(line).collect();
        Step::Copy { sql: format!("COPY {} ({COLUMNS}) FROM STDIN", table.name), data }
    }

    fn merge(&mut self, table: &Table) -> String {
        let matched = match self.rng.u8(..4) {
            0 => "DELETE".into(),
            _ => format!("UPDATE SET {}", self.assignment(table, &["id", "parent", "a", "s", "e"])),
        };
        format!(
            "MERGE INTO {} USING (VALUES ({})) source (n) ON id = n WHEN MATCHED THEN {matched} \
             WHEN NOT MATCHED THEN INSERT {}",
            table.name,
            self.id(),
            self.values(table, 1)
        )
    }

    /// Keys change in one row at a time, since PostgreSQL checks them row by row.
    fn update(&mut self, table: &Table) -> String {
        let (assignment, condition) = match self.rng.u8(..3) {
            0 => (self.assignment(table, &["v", "e"]), self.condition()),
            _ => (self.assignment(table, &["id", "id", "parent", "a", "b", "s"]), format!("id = {}", self.id())),
        };
        format!("UPDATE {} SET {assignment} WHERE {condition} RETURNING id, v", table.name)
    }
}
