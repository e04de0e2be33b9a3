"""The tables of the index."""

import json

from msgflux.store._facts import Facts, facts_of_tape
from msgflux.store._words import TOKENIZER
from msgflux.views.internal import Summary

# A tape's `place` is its time, moved a little if another has that. So `facts` and `words` give
# their matches in order of time, and a search reads only as many as it shows.
VERSION = 1
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS identity AS SELECT random();
CREATE TABLE IF NOT EXISTS scan (stamp TEXT, time REAL);
CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, stamp TEXT, place INTEGER, problem TEXT
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS problems ON files (name) WHERE problem IS NOT NULL;
CREATE TABLE IF NOT EXISTS tapes (
    place INTEGER PRIMARY KEY, name BLOB, status TEXT, error TEXT, duration REAL, run TEXT,
    summary TEXT
);
CREATE INDEX IF NOT EXISTS runs ON tapes (run) WHERE run IS NOT NULL;
CREATE INDEX IF NOT EXISTS statuses ON tapes (status);
CREATE INDEX IF NOT EXISTS errors ON tapes (error) WHERE error IS NOT NULL;
CREATE TABLE IF NOT EXISTS facts (
    key TEXT, value TEXT, place INTEGER, PRIMARY KEY (key, value, place)
) WITHOUT ROWID;
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    text, content = '', columnsize = 0, tokenize = "{TOKENIZER}"
);
CREATE TABLE IF NOT EXISTS packed_words (place INTEGER PRIMARY KEY, text BLOB)
"""
FLAWED = "WHERE problem IS NOT NULL"


def facts_in(tape: Summary) -> Facts:
    return facts_of_tape(tape.id, tape.metadata)


def summary_in(text: str) -> Summary:
    return Summary(*json.loads(text))
