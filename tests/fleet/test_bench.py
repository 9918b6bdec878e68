"""The ceiling's benchmark stands in for the actors, so a change to their calls can break it."""

import os
import re
import sys

from bench.trial import ROOT


def test_the_simulated_fleet_is_granted_leases(fleet):
    program = "from bench.ceiling import measure_fleet; measure_fleet(8, least_leases=50)"
    fleet.follow([sys.executable, "-c", program], {**os.environ, "PYTHONPATH": str(ROOT)})
    assert re.search(r"8 engines: [1-9][\d,]* leases for each second", fleet.wait())
