import torch

# Tests run in parallel, where spinning thread pools would fight over the cores.
torch.set_num_threads(1)
