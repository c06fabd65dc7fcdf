"""Time kalmanac beside a peer on each workload, on one core in float64, and print a Markdown table."""

import argparse
import os
import platform
import sys
from importlib.metadata import PackageNotFoundError, version


def use_one_core() -> str:
    """Hold every library to one thread, which they must hear of before they load. Returns what was achieved."""
    for library in ("OMP", "OPENBLAS", "MKL", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["JAX_ENABLE_X64"] = "1"
    # XLA compiles a loop as one kernel only below this size. Its default leaves the JAX peers several times slower.
    whole_loops = f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={2**20}"
    os.environ["XLA_FLAGS"] = f"{whole_loops} --xla_cpu_multi_thread_eigen=false"
    if sys.platform != "linux":
        return "not pinned to a core"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    return "one core"


def main() -> int:
    cores = use_one_core()
    import numpy as np
    from cpuinfo import get_cpu_info
    from tabulate import tabulate

    from . import ensemble, fusion, gaussian, online, particles, tracking  # noqa: F401  (each registers its workloads)
    from .harness import WORKLOADS, measure

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=7, help="timed runs of each side (default: 7)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulated data (default: 0)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    chosen = {name: WORKLOADS[name] for name in options.names or WORKLOADS}
    try:
        peers = {name: " on ".join(f"{p} {version(p)}" for p in each.packages) for name, each in chosen.items()}
    except PackageNotFoundError as missing:
        parser.error(f"{missing.name} is not installed; run: pip install -r benchmarks/requirements.txt")

    rows = []
    for name, each in chosen.items():
        print(f"timing {name}", file=sys.stderr)
        try:
            ours, peer = measure(each.prepare(np.random.default_rng(options.seed)), options.repeats)
        except AssertionError as difference:
            print(f"{name}: the results differ, so it has no row{difference}", file=sys.stderr)
            continue
        times = [f"{1e3 * seconds:,.1f} ms" for seconds in (ours, peer)]
        rows.append([f"`{name}`", each.title, times[0], peers[name], times[1], f"{peer / ours:.1f}×"])

    print(tabulate(rows, ["Name", "Workload", "kalmanac", "Peer", "Peer's time", "Speed-up"], tablefmt="github"))
    print(
        f"\n{get_cpu_info().get('brand_raw', platform.machine())}, {cores}, {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}, kalmanac {version('kalmanac')}. "
        f"Simulated data, float64, median of {options.repeats} runs. Only `cold` includes compilation."
    )
    return int(len(rows) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
