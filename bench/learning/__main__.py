"""`python -m bench.learning [TASK...]`: runs what has no result yet, and prints all results."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from bench.learning import ablation, report, suite
from bench.learning.tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.learning", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    trainers = [*suite.TRAINERS, *ablation.VARIANTS]
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=["playfleet"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="tune on 11 and up")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; 1 to measure seconds")
    parser.add_argument("--plot", action="store_true", help="draw the curves; needs matplotlib")
    options = parser.parse_args()
    if unknown := set(options.tasks) - TASKS.keys():
        parser.error(f"there is no task {', '.join(unknown)}")

    runs = [(t, who, s) for t in options.tasks for who in options.trainers for s in options.seeds]
    missing = [run for run in runs if not report.path_of(*run).exists()]
    # A process for each run, so that one variant's patches cannot reach the next.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool:
        for _ in pool.map(report.measure_and_keep, missing):
            pass
    report.print_results(options.tasks or TASKS)
    if options.plot:
        report.plot()


if __name__ == "__main__":
    main()
