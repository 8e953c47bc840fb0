"""The files that `dehaze` and `export` read and write."""
