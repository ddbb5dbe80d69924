"""The least that durability costs: two commits of one row each."""

import psycopg

from benchmarks.harness.sandbox import Storage
from benchmarks.harness.workload import Turn


class Floor:
    def __init__(self, storage: Storage) -> None:
        self.database = psycopg.connect(storage.url, autocommit=True)
        self.database.execute("CREATE TABLE message (id bigserial PRIMARY KEY, text text)")

    def record_turn(self, turn: Turn) -> None:
        for text in turn.question, turn.reply:
            self.database.execute("INSERT INTO message (text) VALUES (%s)", [text])

    def read_input(self, handle: None) -> None:
        return None
