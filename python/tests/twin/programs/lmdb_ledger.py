"""A writer moves money between accounts. Readers in other processes, which only map the file, keep adding it up."""

import random
import select
import sys
import time
import zlib

import lmdb
from rounds import SIZE, another_process, rounds

ACCOUNTS = [b"%04d" % number for number in range(100 * SIZE)]


def audit(ledger):
    with ledger.begin() as transaction:
        balances = [int(balance) for _, balance in transaction.cursor()]
        assert (len(balances), sum(balances)) == (len(ACCOUNTS), 0), (len(balances), sum(balances))
        return transaction.id(), zlib.crc32(repr(balances).encode())


def read():
    ledger = lmdb.open("ledger", readonly=True)
    while True:
        while not select.select([sys.stdin], [], [], 0.005)[0]:
            audit(ledger)
        if not sys.stdin.readline():
            return
        print(*audit(ledger))


def for_writing():
    return lmdb.open("ledger", map_size=64 << 20, sync=False)


def transfer(ledger, chance):
    with ledger.begin(write=True) as transaction:
        for account, amount in zip(chance.sample(ACCOUNTS, 4), (7, -7, 30, -30), strict=True):
            transaction.put(account, b"%100d" % (int(transaction.get(account)) + amount))
        time.sleep(0.003)


def write():
    chance = random.Random(1)
    with for_writing() as ledger, ledger.begin(write=True) as transaction:
        for account in ACCOUNTS:
            transaction.put(account, b"%100d" % 0)
    with another_process("read") as first, another_process("read") as second:
        for _ in rounds():
            for _ in range(2):
                with for_writing() as ledger:
                    transfer(ledger, chance)
                    transfer(ledger, chance)
                    print(*audit(ledger))
                for reader in (first, second):
                    print(file=reader.stdin)
                    print(reader.stdout.readline().strip())
                time.sleep(0.08)  # only the readers have the file
    print("the readers ended", first.returncode, second.returncode)


read() if sys.argv[1:] else write()
