import torch

from certbench.running.process.allocator import keep_freed_memory

# Tests run in parallel, where spinning thread pools would fight over the cores.
torch.set_num_threads(1)
keep_freed_memory()  # as in a job
