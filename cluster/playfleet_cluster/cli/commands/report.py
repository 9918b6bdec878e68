"""`playfleet report`: writes one offline page about a run."""

import logging
from argparse import Namespace

from playfleet.core.errors import UsageError
from playfleet.report.clips import Clips
from playfleet.report.page import SIGNATURE, render_report
from playfleet.report.records import read_records
from playfleet.runs.outputs import OutputFile
from playfleet.runs.references import find_run
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)


def report(options: Namespace) -> int:
    """Read the run, record its clips, and write the page. It is written even without clips."""
    if options.episodes < 0:
        raise UsageError(f"--episodes is {options.episodes}. Give a count from 0 up.")
    file, overrides = OutputFile(options.out, [".html"]), overrides_in(options)
    if not options.force:
        file.refuse_foreign(SIGNATURE)
    with console.on_screen():
        run = find_run(options.run, options.results_dir)
        records = read_records(run)
        clips: dict[str, Clips] = {}
        if options.episodes:
            from playfleet_cluster.watching.clips import record_clips  # which loads the engines

            for name in records.behaviors:
                arguments = name, options.episodes, options.env, overrides
                clips[name] = record_clips(str(run.location), *arguments)
        file.write(render_report(records, clips).encode(errors="backslashreplace"))
        log.info("The report is %s.", file)
    return 0
