// node-postgres sends every parameter as text with no type. libpq's variables say where the server is.
// Each test is one transaction, so that the file also runs through PgBouncer in transaction mode.
"use strict";

const assert = require("node:assert/strict");
const { afterEach, beforeEach, test } = require("node:test");
const { Client } = require("pg");

let client;

beforeEach(async () => {
  client = new Client();
  await client.connect();
  await client.query("BEGIN");
  await client.query("CREATE TABLE docs (id int PRIMARY KEY, body jsonb)");
});

afterEach(async () => {
  await client.query("ROLLBACK");
  await client.end();
});

async function column(text, values) {
  const { rows } = await client.query({ text, values, rowMode: "array" });
  return rows.map((row) => row[0]);
}

test("a lifetime can be a number, a string, an interval or null", async () => {
  const [interval] = await column("SELECT interval '1 day 1 second'");
  const cases = [[60, 60], [120n, 120], ["3600", 3600], ["7d", 604800], [interval, 86401], [-1, -1], [null, null]];
  for (const [given, seconds] of cases) {
    await client.query("SELECT ttl.expire_after($1, $2)", ["docs", given]);
    assert.deepEqual(await column("SELECT default_ttl::int FROM ttl.policies"), [seconds]);
  }
});

test("a bad lifetime is refused with its SQLSTATE", async () => {
  await assert.rejects(client.query("SELECT ttl.expire_after($1, $2)", ["docs", 0]), { code: "22023" });
});

test("documents expire at a Date or at Date.now()'s milliseconds", async () => {
  await client.query("SELECT ttl.expire_at($1, $2, path => $3, epoch_unit => $4, hide_expired => $5)", [
    "docs", "body", ["expireAt"], "milliseconds", true,
  ]);
  const inHours = (hours) => Date.now() + hours * 3600 * 1000;
  const bodies = [{ expireAt: new Date(inHours(1)) }, { expireAt: inHours(3) }, {}];
  for (const [id, body] of bodies.entries()) {
    await client.query("INSERT INTO docs VALUES ($1, $2)", [id, body]);
  }
  assert.deepEqual(await column("SELECT ttl.expires_at(d) FROM docs d ORDER BY id"), [
    bodies[0].expireAt, new Date(bodies[1].expireAt), null,
  ]);
  for (const [offset, ids] of [["0", [0, 1, 2]], ["2 hours", [1, 2]], ["4 hours", [2]]]) {
    await client.query("SELECT set_config('ttl.clock_offset', $1, true)", [offset]);
    assert.deepEqual(await column("SELECT id FROM docs ORDER BY id"), ids);
  }
});
