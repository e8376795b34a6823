"""What the fork server of `processes.py` imports once, for all the processes that it starts."""

import gc
import pkgutil
from importlib import import_module

import bolso

# multiprocessing runs pytest's script again in each child, so pytest is among them.
for name in ("app.api", "app.server", "app.worker", "pytest", "tests.support.processes"):
    import_module(name)
for module in pkgutil.walk_packages(bolso.__path__, "bolso."):
    if not module.name.startswith("bolso.load."):
        import_module(module.name)

# Otherwise a child's garbage collector touches all these objects, and so copies their memory.
gc.freeze()
