"""Searches: functions from the record to the next configuration to train."""
