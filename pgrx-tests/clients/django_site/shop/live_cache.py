"""Sets and shortens a policy on the live table of Django's database cache. Every write must be read back."""

import time

from django.core.cache import cache
from django.db import connection


def run() -> None:
    keys = [f"key {number}" for number in range(100)]
    cache.set_many(dict.fromkeys(keys, "first"), timeout=1)
    for offset in ["1 second", "0"]:
        with connection.cursor() as cursor:
            cursor.execute("SELECT ttl.expire_at('cache', 'expires', %s::text, hide_expired => true)", [offset])
        time.sleep(2.1)
        for key in keys:
            cache.set(key, offset, timeout=3)
            assert cache.get(key) == offset, key
        for key in keys:
            cache.touch(key, timeout=1)
