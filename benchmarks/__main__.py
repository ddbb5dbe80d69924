"""Run every benchmark, or those named, each in a process and a database of its own."""

import pkgutil
import subprocess
import sys

import benchmarks


def main() -> None:
    modules = pkgutil.iter_modules(benchmarks.__path__)
    names = sys.argv[1:] or [m.name for m in modules if not m.ispkg and m.name != "__main__"]
    failed = [name for name in names if not run_benchmark(name)]
    if failed:
        sys.exit(f"These benchmarks did not finish: {', '.join(failed)}.")


def run_benchmark(name: str) -> bool:
    print(f"\n## {name}", flush=True)
    return subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode == 0


if __name__ == "__main__":
    main()
