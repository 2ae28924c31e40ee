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
    /// The model's statement also names the hidden rows that go.
    Delete {
        sql: String,
        for_model: String,
    },
    /// Sets a policy that is `slack` days looser than the table's first.
    SetPolicy {
        table: String,
        call: String,
        slack: i64,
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
    /// The second half of a pair of statements that chance would seldom put together.
    sequel: Option<Step>,
}

fn literal(value: Option<String>) -> String {
    value.map_or("NULL".into(), |text| format!("'{text}'"))
}

/// Hidden rows go after the live ones and before their actions, unless the condition reads the same table again.
fn delete(table: &Table, condition: &str) -> Step {
    let t = &table.name;
    let sql = format!("DELETE FROM {t} WHERE {condition} RETURNING id, v");
    // A partition's name begins with its table's.
    let for_model = if table.tracks_hidden_rows() && !condition.contains(&format!("FROM {t}")) {
        let erase = format!("erase('{t}', ARRAY(SELECT id FROM {t}_gone WHERE {condition}))");
        format!("WITH live AS ({sql}) TABLE live UNION ALL SELECT 0, 0 WHERE {erase}")
    } else {
        sql.clone()
    };
    Step::Delete { sql, for_model }
}

impl<'a> Generator<'a> {
    pub fn new(schema: &'a Schema, rng: Rng) -> Self {
        Self { schema, rng, day: 10, in_transaction: false, sequel: None }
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
        if let Some(step) = self.sequel.take() {
            return step;
        }
        let early_child = self.schema.tables.iter().position(Table::defers_reference);
        let between_transactions = if early_child.is_some() { 8 } else { 30 };
        if self.rng.u8(..if self.in_transaction { 5 } else { between_transactions }) == 0 {
            self.in_transaction = !self.in_transaction;
            let commands: &[&str] = match self.in_transaction {
                true => &["BEGIN", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"],
                false => &["COMMIT", "COMMIT", "ROLLBACK"],
            };
            return Step::Write(pick(&mut self.rng, commands).into());
        }
        if let Some(child) = early_child {
            if self.in_transaction && self.rng.u8(..3) == 0 {
                return self.child_before_parent(&self.schema.tables[child], &self.schema.tables[child - 1]);
            }
        }
        let table = self.table();
        match self.rng.u8(..100) {
            0..=17 => self.read(),
            18..=49 => Step::Write(self.insert(table)),
            50..=55 => self.copy(table),
            56..=65 => Step::Write(self.merge(table)),
            66..=87 => Step::Write(self.update(table)),
            88 if self.may_set_policy(table) => self.set_policy(table, &[0]),
            89..=90 if table.policy != Policy::None => {
                Step::Reap { table: table.name.clone(), counted: table.tracks_hidden_rows() }
            }
            _ => {
                if self.may_set_policy(table) && self.rng.u8(..4) == 0 {
                    self.sequel = Some(self.set_policy(table, &[1, 2, 4]));
                }
                let condition = self.condition();
                delete(table, &condition)
            }
        }
    }

    /// The model can bring back only the hidden rows that it keeps.
    fn may_set_policy(&self, table: &Table) -> bool {
        table.tracks_hidden_rows() && self.rows_may_expire()
    }

    fn set_policy(&mut self, table: &Table, slacks: &[i64]) -> Step {
        let slack = pick(&mut self.rng, slacks);
        Step::SetPolicy { table: table.name.clone(), call: table.policy.call(&table.name, slack).unwrap(), slack }
    }

    /// Writes a child whose check is deferred. Next its parent's key, which a hidden row may hold, is taken or deleted.
    fn child_before_parent(&mut self, child: &Table, parent: &Table) -> Step {
        let (id, key) = (self.id(), self.id());
        self.sequel = Some(match self.rng.u8(..4) {
            0 => delete(parent, &format!("id = {key}")),
            _ => Step::Write(format!("INSERT INTO {} (id) VALUES ({key}) ON CONFLICT DO NOTHING", parent.name)),
        });
        let upsert = format!("VALUES ({id}, {key}) ON CONFLICT (id) DO UPDATE SET parent = {key}");
        Step::Write(format!("INSERT INTO {} (id, parent) {upsert}", child.name))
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
            2 => format!("parent = {n}"),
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
