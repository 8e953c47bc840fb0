class SweepStoppedError(Exception):
    """A sweep stopped over a fault that further trials would meet too. Running it again continues it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the sweep stopped, because {cause}\nThe same command continues it.")
