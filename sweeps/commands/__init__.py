"""One typed function per command."""
