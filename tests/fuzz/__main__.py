"""Checks many random graphs and chains of sizes, and prints the seed of each that fails."""

import argparse
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor

from ferrule.runtime.platform.cpus import available_cpus
from support.fuzzing import check_chain, check_seed

_GRAPHS_A_CHAIN = 5


def fault_in(seed):
    try:
        check_seed(seed)
        if seed % _GRAPHS_A_CHAIN == 0:
            check_chain(seed // _GRAPHS_A_CHAIN)
    except Exception:  # noqa: BLE001 - any exception is a finding
        return traceback.format_exc(limit=-3)
    return None


def main():
    parser = argparse.ArgumentParser(prog="nox -s fuzz --", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    options = parser.parse_args()
    seeds, failures = range(options.first, options.first + options.count), 0
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(available_cpus()) as pool:
        os.environ["FERRULE_CACHE_DIR"] = cache
        for seed, fault in zip(seeds, pool.map(fault_in, seeds), strict=True):
            if fault:
                failures += 1
                print(f"seed {seed} fails:\n{fault}", flush=True)
            if seed % 100 == 0:
                print(f"at seed {seed}", file=sys.stderr, flush=True)
    print(f"{len(seeds)} graphs, {failures} failures")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
