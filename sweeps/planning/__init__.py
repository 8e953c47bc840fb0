"""Turns a sweep file into a plan: everything that can be decided or refused before a trial starts."""
