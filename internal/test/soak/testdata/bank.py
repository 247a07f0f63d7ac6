"""The program that the soak runs in each bank sandbox: bank.py create, work or audit."""

import fcntl
import itertools
import os
import random
import sqlite3
import sys
import time

ACCOUNTS, OPENING_BALANCE, BALLAST = 200, 1000, 200
DATABASE = "/workspace/bank.db"
# The container's layer, hutch's two mounts, and a volume if the image has one.
PLACES = ["/opt", "/root", "/workspace", "/data"]
# The job moves one file between these, which a copy visits before and after the ballast.
PURSES = ["/workspace/a/coin", "/workspace/z/coin"]


def connect():
    db = sqlite3.connect(DATABASE, isolation_level=None)
    db.execute("PRAGMA synchronous = OFF")  # Processes die here, but the machine does not.
    return db


def write(path, text):
    """Overwrite a file in one system call, so that it is never seen empty."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.write(fd, text.encode())
    os.close(fd)


def read(path):
    with open(path) as f:
        return f.read()


def numbers(name):
    return [int(read(f"{place}/{name}")) for place in PLACES]


def ballast(i):
    return f"/workspace/ballast/{i}", f"{i:8}" * 128


def create():
    for path in PLACES + ["/workspace/a", "/workspace/z", "/workspace/ballast"]:
        os.makedirs(path, exist_ok=True)
    for i in range(BALLAST):
        write(*ballast(i))
    for place in PLACES:
        write(f"{place}/tick", "0")
    write(PURSES[0], "coin")
    db = connect()
    db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER, padding BLOB)")
    db.executemany("INSERT INTO accounts VALUES (?, ?, zeroblob(3000))",
                   [(i, OPENING_BALANCE) for i in range(ACCOUNTS)])


def work():
    db = connect()
    # With so small a cache, half a transfer reaches the file before its commit. The
    # file is then right only together with its journal of the same moment.
    db.execute("PRAGMA cache_size = 1")
    for beat, tick in enumerate(itertools.count(max(numbers("tick")))):
        fcntl.flock(turn, fcntl.LOCK_EX)
        payer, *payees = random.sample(range(ACCOUNTS), 5)
        amount = random.randint(1, 100)
        db.execute("BEGIN")
        db.execute("UPDATE accounts SET balance = balance - ? WHERE id = ?", (amount * len(payees), payer))
        db.executemany("UPDATE accounts SET balance = balance + ? WHERE id = ?", [(amount, i) for i in payees])
        time.sleep(0.015)
        db.execute("COMMIT")
        os.rename(*(PURSES if os.path.exists(PURSES[0]) else reversed(PURSES)))
        for place in PLACES:
            write(f"{place}/tick", str(tick))
        write("/pulse/beat", f"{beat:12}")
        fcntl.flock(turn, fcntl.LOCK_UN)
        time.sleep(0.005)


def problems():
    db = connect()
    if (verdict := db.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
        yield f"the database is damaged: {verdict}"
    if (total := db.execute("SELECT sum(balance) FROM accounts").fetchone()[0]) != ACCOUNTS * OPENING_BALANCE:
        yield f"the accounts total {total}, not {ACCOUNTS * OPENING_BALANCE}"
    if (coins := sum(map(os.path.exists, PURSES))) != 1:
        yield f"the moving file is in {coins} places"
    if len(set(markers := numbers("marker"))) != 1:
        yield f"it is part old and part new: {PLACES} have the markers {markers}"
    # The job writes the ticks in order, so at any moment the first is at most one ahead of the last.
    ticks = numbers("tick")
    if ticks != sorted(ticks, reverse=True) or ticks[0] - ticks[-1] > 1:
        yield f"it is not of one moment: {PLACES} have the ticks {ticks}"
    if bad := sum(not os.path.exists(path) or read(path) != text for path, text in map(ballast, range(BALLAST))):
        yield f"{bad} of {BALLAST} files are missing or wrong"


def audit():
    """Print the marker, or else fail with all that is wrong."""
    fcntl.flock(turn, fcntl.LOCK_EX)
    found = []
    try:
        for problem in problems():
            found.append(problem)
    except (OSError, ValueError, sqlite3.Error) as e:
        found.append(str(e))
    if found:
        sys.exit("; ".join(found))
    print(numbers("marker")[0])


# An audit takes this lock to see the files between two steps of the job.
turn = open("/tmp/turn", "w")
{"create": create, "work": work, "audit": audit}[sys.argv[1]]()
