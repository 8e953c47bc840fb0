class ClusterError(Exception):
    """The cluster cannot do what was asked. The message gives the cause and the remedy."""
