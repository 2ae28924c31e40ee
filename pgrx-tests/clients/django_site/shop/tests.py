"""Run with --parallel, so that each class works in a clone of the migrated database."""

import time
from datetime import timedelta

from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.db import IntegrityError, connection, transaction
from django.test import TestCase, TransactionTestCase

from shop.models import Cart, Customer, Line


def value(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchone()[0]


def move_clock(offset):
    """Until the transaction ends."""
    value("SELECT set_config('ttl.clock_offset', %s, true)", offset)


def stored(model):
    with transaction.atomic():
        value("SELECT set_config('ttl.include_expired', 'on', true)")
        count = model.objects.count()
        value("SELECT set_config('ttl.include_expired', 'off', true)")
    return count


def full_cart():
    cart = Cart.objects.create(customer=Customer.objects.create(name="Ada"), token="a")
    Line.objects.bulk_create([Line(cart=cart), Line(cart=cart)])
    # Django defers its foreign keys, and by the end of the transaction the cart may have expired.
    connection.check_constraints()
    return cart


class InOneTransaction(TestCase):
    def test_a_login_ends_when_its_row_expires(self):
        self.client.force_login(User.objects.create(username="ada"))
        key = self.client.session.session_key
        move_clock("13 days")
        self.assertIn("_auth_user_id", SessionStore(key))
        move_clock("15 days")
        self.assertNotIn("_auth_user_id", SessionStore(key))
        self.assertEqual((Session.objects.count(), stored(Session)), (0, 1))

    def test_saving_renews_a_cart(self):
        cart = full_cart()
        move_clock("20 minutes")
        cart.save()
        move_clock("40 minutes")
        self.assertTrue(Cart.objects.exists())
        move_clock("60 minutes")
        self.assertFalse(Cart.objects.exists())

    def test_get_or_create_reuses_the_key_of_an_expired_cart(self):
        old = full_cart()
        move_clock("1 hour")
        new, created = Cart.objects.get_or_create(token="a", customer=old.customer)
        self.assertTrue(created)
        self.assertNotEqual(new.pk, old.pk)
        self.assertEqual((stored(Cart), Line.objects.count()), (1, 0))

    def test_arguments_can_be_bound(self):
        for given, seconds in [(60, 60), (timedelta(days=1, seconds=1), 86401), ("7d", 604800), (-1, -1), (None, None)]:
            value("SELECT ttl.expire_after(%s, %s, ttl_column => %s)", "shop_cart", given, None)
            self.assertEqual(value("SELECT default_ttl FROM ttl.policies WHERE kind = 'expire_after'"), seconds)


class WithCommits(TransactionTestCase):
    def test_an_expired_cart_does_not_block_deleting_its_customer(self):
        customer = full_cart().customer
        with transaction.atomic():
            move_clock("1 hour")
            self.assertEqual(customer.delete(), (1, {"shop.Customer": 1}))
        self.assertEqual((stored(Cart), Line.objects.count()), (0, 0))

    def test_a_line_cannot_join_an_expired_cart(self):
        cart = full_cart()
        with self.assertRaises(IntegrityError), transaction.atomic():
            move_clock("1 hour")
            Line.objects.create(cart=cart)

    def test_the_reaper_removes_logins_and_carts_with_their_lines(self):
        for age in (timedelta(hours=-1), timedelta(hours=1)):
            login = SessionStore()
            login.set_expiry(age)
            login.create()
        with transaction.atomic():
            cart = full_cart()
            move_clock("-1 hour")
            cart.save()

        def counts():
            return stored(Session), stored(Cart), Line.objects.count()

        deadline = time.monotonic() + 60
        while counts() != (1, 0, 0) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.assertEqual(counts(), (1, 0, 0))
