"""Prints MongoDB's version and the seconds that its TTL monitor takes to delete 1,000,000 of 2,000,000 documents."""

import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import quote_plus

from pymongo import MongoClient

ROWS = 2_000_000


def drain(client: MongoClient[dict[str, Any]]) -> float:
    items, now = client.bench.items, datetime.now(timezone.utc)
    items.insert_many(
        {"_id": n, "at": now + timedelta(hours=-2 if n < ROWS // 2 else 2, microseconds=10 * n), "payload": "x" * 90}
        for n in range(ROWS)
    )
    items.create_index("at", expireAfterSeconds=3600)
    client.admin.command("setParameter", 1, ttlMonitorEnabled=True)

    def wait_until_under(count: int) -> float:
        while items.estimated_document_count() >= count:
            time.sleep(0.01)
        return time.monotonic()

    # From its first deletion, so that the monitor's period does not count against it.
    started = wait_until_under(ROWS)
    return wait_until_under(ROWS // 2 + 1) - started


def main(mongod: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        socket = f"{directory}/mongod.sock"
        options = ["--dbpath", directory, "--bind_ip", socket, "--unixSocketPrefix", directory]
        parameters = ["--setParameter", "ttlMonitorEnabled=false", "--setParameter", "ttlMonitorSleepSecs=1"]
        with subprocess.Popen([mongod, *options, *parameters], stdout=subprocess.DEVNULL) as server:
            try:
                client: MongoClient[dict[str, Any]] = MongoClient(f"mongodb://{quote_plus(socket)}")
                print(client.server_info()["version"], drain(client))
            finally:
                server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
