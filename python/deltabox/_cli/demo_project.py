"""The package that the demo repairs. It has two bugs, and tests that use up the data they run on."""

TARGET = "stock/orders.py"

FILES = {
    "stock/__init__.py": "",
    "stock/database.py": """\
import sqlite3

db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE shelf (item TEXT PRIMARY KEY, held INTEGER)")
db.executemany("INSERT INTO shelf VALUES (?, 10)", ((f"item-{n}",) for n in range(200_000)))


def held(item):
    return db.execute("SELECT held FROM shelf WHERE item = ?", (item,)).fetchone()[0]


def store(item, count):
    db.execute("UPDATE shelf SET held = ? WHERE item = ?", (count, item))
""",
    TARGET: """\
from stock.database import held, store


def reserve(item, wanted):
    if held(item) <= wanted:
        return False
    store(item, held(item) + wanted)
    return True
""",
    "test_orders.py": """\
import unittest

from stock.database import held
from stock.orders import reserve


class Orders(unittest.TestCase):
    def test_refuses_too_many(self):
        self.assertFalse(reserve("item-1", 11))

    def test_gives_a_few(self):
        self.assertTrue(reserve("item-2", 3))

    def test_gives_the_last_ones(self):
        self.assertTrue(reserve("item-3", 10))

    def test_count_goes_down(self):
        reserve("item-4", 3)
        self.assertEqual(held("item-4"), 7)
""",
}

WARM_UP = """\
import sys, unittest
sys.dont_write_bytecode = True
import stock.database

def run_tests():
    for name in ("stock.orders", "test_orders"):
        sys.modules.pop(name, None)
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName("test_orders").run(result)
    return result.testsRun - len(result.failures) - len(result.errors), result.testsRun
"""
