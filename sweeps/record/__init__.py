"""The record: the run folder's log, the state that it replays to, and the files beside it."""
