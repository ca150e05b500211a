"""The semidefinite relaxation of Raghunathan, Steinhardt and Liang (2018)."""
