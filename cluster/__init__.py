"""Starting and stopping a private Ray cluster."""
