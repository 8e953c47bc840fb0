"""Searches, built by name from `search.method`. A search decides from the record which trials to run."""

from data_shards.common.registry import Registry
from sweeps.search.base import Search

SEARCHES: Registry[Search] = Registry("search method", __name__)
