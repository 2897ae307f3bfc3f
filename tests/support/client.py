"""Short ways to ask a running server for series and arrays, and to expect its errors."""

import csv
import io
import re
from dataclasses import dataclass
from urllib.parse import urlencode

import cftime
import numpy as np
import zarr

from support.server import Reply, fetch


def ask(dataset_url, headers=None, body=None, **query):
    """The reply of /series. A list in `query` repeats its parameter, and a body makes it a POST."""
    return fetch(f"{dataset_url}/series?{urlencode(query, doseq=True)}", headers, body=body)


@dataclass(frozen=True)
class Table:
    """A series in CSV."""

    reply: Reply
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, reply):
        assert reply.status == 200, reply.text
        names, *rows = csv.reader(io.StringIO(reply.text, newline=""))
        assert all(len(row) == len(names) for row in rows)
        return cls(reply, {name: [row[position] for row in rows] for position, name in enumerate(names)})

    @property
    def times(self):
        return self.columns["time"]

    @property
    def cache(self):
        return self.reply.headers["Zarrgate-Cache"]

    def values(self, name="v"):
        assert not any("nan" in text.lower() for text in self.columns[name]), "a missing value is an empty field"
        return np.array([float(text) if text else np.nan for text in self.columns[name]])

    def dates(self, calendar):
        fields = (map(int, re.findall(r"\d+", time)[:6]) for time in self.times)
        return np.array([cftime.datetime(*numbers, calendar=calendar) for numbers in fields])

    def by_point(self, name="v"):
        points = np.array(self.columns["point"])
        return {point: self.values(name)[points == point] for point in dict.fromkeys(self.columns["point"])}


def series(dataset_url, **request):
    return Table.of(ask(dataset_url, **request))


def open_array(view_url, name="v"):
    return zarr.open_array(f"{view_url}/{name}", mode="r", zarr_format=2 if view_url.endswith("/zarr2") else 3)


def read(dataset_url, name="v", view="zarr"):
    """A variable's served values, neither unpacked nor masked."""
    return open_array(f"{dataset_url}/{view}", name)[...]


def refusal(reply, status=400):
    """The message of an error reply."""
    assert reply.status == status, reply.text[:500]
    assert reply.headers.get_content_type() == "application/json"
    return reply.json()["error"]


def failure(reply):
    """The message of a failed read, which must never look like a missing chunk."""
    assert reply.status >= 500, f"status {reply.status}: {reply.body[:200]!r}"
    return refusal(reply, reply.status)
