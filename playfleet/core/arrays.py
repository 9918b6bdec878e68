"""Names for the array types that the parts exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

Observations = list[NDArray[Any]]
"""One array for each sensor, shaped [row, *sensor.shape], of that sensor's `dtype`."""
