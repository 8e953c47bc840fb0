"""One typed function per command."""

import os

PathLike = str | os.PathLike[str]
