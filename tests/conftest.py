import os

from hypothesis import settings

# Tests spend most of their time compiling, and this level compiles a third faster.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
