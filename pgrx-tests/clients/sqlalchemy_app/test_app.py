"""Run after `alembic upgrade head`. psycopg 3 binds parameters on the server, each with a type of its own."""

import unittest
from datetime import timedelta
from decimal import Decimal

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, literal_column, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models import Base, Cart, engine

DURATIONS = [
    (60, 60),
    (100_000, 100_000),
    (120.0, 120),
    (Decimal(180), 180),
    (timedelta(days=1, seconds=1), 86_401),
    ("3600", 3600),
    ("7d", 604_800),
]


class App(unittest.TestCase):
    def setUp(self):
        self.db = Session(engine)
        self.addCleanup(self.db.close)

    def move_clock(self, offset):
        self.db.execute(select(func.set_config("ttl.clock_offset", offset, True)))

    def default_ttl(self):
        return self.db.scalar(text("SELECT default_ttl FROM ttl.policies WHERE kind = 'expire_after'"))

    def test_a_lifetime_can_be_bound_in_text(self):
        for given, seconds in [*DURATIONS, (-1, -1), (None, None)]:
            self.db.execute(text("SELECT ttl.expire_after(:table, :ttl)"), {"table": "carts", "ttl": given})
            self.assertEqual(self.default_ttl(), seconds, repr(given))

    def test_a_lifetime_can_be_bound_in_an_expression(self):
        for given, seconds in [*DURATIONS, (-1, -1), (None, None)]:
            self.db.execute(select(func.ttl.expire_after("carts", given)))
            self.assertEqual(self.default_ttl(), seconds, repr(given))

    def test_an_offset_can_be_bound_and_none_keeps_it(self):
        call = text("SELECT ttl.expire_at(:table, :column, expiration_offset => :offset)")
        for given, seconds in [*DURATIONS, (None, 604_800)]:
            self.db.execute(call, {"table": "invites", "column": "expires_at", "offset": given})
            offset = self.db.scalar(text("SELECT expiration_offset FROM ttl.policies WHERE kind = 'expire_at'"))
            self.assertEqual(offset, timedelta(seconds=seconds), repr(given))

    def test_options_can_be_bound(self):
        call = text("SELECT ttl.configure(:table, batch_size => :size, max_delay => :delay, yield_to_load => :yields)")
        self.db.execute(call, {"table": "carts", "size": 500, "delay": timedelta(hours=1), "yields": False})
        options = text("SELECT batch_size, max_delay, yield_to_load FROM ttl.policies WHERE kind = 'expire_after'")
        self.assertEqual(self.db.execute(options).one(), (500, timedelta(hours=1), False))

    def test_a_query_that_psycopg_has_prepared_sees_rows_expire(self):
        self.db.add(Cart(token="a", items=1))
        for _ in range(20):
            self.assertEqual(self.db.scalars(select(Cart.items)).all(), [1])
        self.assertGreater(self.db.scalar(text("SELECT count(*) FROM pg_prepared_statements")), 0)
        remaining = self.db.scalar(select(func.ttl.remaining(literal_column("carts"))).select_from(Cart))
        self.assertGreater(remaining, timedelta(minutes=20))
        self.move_clock("1 hour")
        self.assertEqual(self.db.scalars(select(Cart.items)).all(), [])

    def test_an_upsert_starts_over_after_expiry(self):
        add = insert(Cart).values(token="a", items=1)
        add = add.on_conflict_do_update(index_elements=["token"], set_={"items": Cart.items + 1}).returning(Cart.items)
        self.assertEqual([self.db.scalar(add), self.db.scalar(add)], [1, 2])
        self.move_clock("1 hour")
        self.assertEqual(self.db.scalar(add), 1)

    def test_autogenerate_without_the_filter_would_drop_the_column_and_the_index(self):
        changes = compare_metadata(MigrationContext.configure(self.db.connection()), Base.metadata)
        found = sorted((change[0], change[-1].name) for change in changes)
        self.assertEqual(found, [("remove_column", "_ts"), ("remove_index", "invites_ttl_idx")])
