"""Run the benchmarks: `python -m benchmarks [NAME ...]`, all of them if none is named."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

module_names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
for name in sys.argv[1:] or [name for name in module_names if name not in ("__main__", "harness")]:
    print(f"\n== {name} ==", flush=True)
    import_module(f"benchmarks.{name}").main()
