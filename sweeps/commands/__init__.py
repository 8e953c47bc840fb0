"""The Python function behind each command. Each calls `progress(activity, done, total)` if given one."""
