// Sets and shortens a policy on the live table of rate-limiter-flexible. Every returning client must be counted.
"use strict";

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Pool } = require("pg");
const { RateLimiterPostgres } = require("rate-limiter-flexible");

async function main() {
  const pool = new Pool();
  const options = { storeClient: pool, tableName: "limits", points: 5, duration: 1, clearExpiredByTimeout: false };
  let limiter;
  await new Promise((resolve, reject) => {
    limiter = new RateLimiterPostgres(options, (error) => (error ? reject(error) : resolve()));
  });
  const clients = Array.from({ length: 100 }, (_, number) => `client ${number}`);
  const visit = async (expected) => {
    const results = await Promise.all(clients.map((client) => limiter.consume(client)));
    assert.deepEqual(new Set(results.map((result) => result.consumedPoints)), new Set([expected]));
  };

  await visit(1);
  for (const offset of ["1 second", "0"]) {
    await pool.query("SELECT ttl.expire_at('limits', 'expire', $1::text, epoch_unit => 'ms', hide_expired => true)", [offset]);
    await sleep(2100);
    await visit(1);
  }
  await pool.end();
}

main();
