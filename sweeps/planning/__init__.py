"""From a sweep file to a plan: everything that can be decided or refused before a trial starts."""
