"""`doctor`'s child process, with the device under test set up first."""

import sys
from pathlib import Path

from sweeps.diagnostics import probe
from tests.devices import second_device

if __name__ == "__main__":
    second_device.set_up()
    probe.main(Path(sys.argv[1]), int(sys.argv[2]))
