"""`python -m tests.mock_gpu train --device gpu ...` is `argmax train ...` on the mock device."""

import sys

from tests import mock_gpu

device = mock_gpu.install()

from argmax.cli import main  # noqa: E402

main()
sys.exit("\n".join(device.faults) or 0)
