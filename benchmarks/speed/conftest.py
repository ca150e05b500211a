from certbench.running.process.allocator import keep_freed_memory

keep_freed_memory()  # some verifiers are timed in this process, and should run as in a job
