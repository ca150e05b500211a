#!/bin/bash
# Runs a suite as a Slurm job array. Submit it again to finish whatever is missing.
#
#   sbatch shards.sbatch SUITE [OPTIONS OF RUN]...
#   certbench leaderboard results/runs/shards/*
#
#SBATCH --job-name=certbench
#SBATCH --array=1-16
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# For --device cuda, remove one # from the next line.
##SBATCH --gpus-per-node=1

# The size of the whole array. It is written out, so that `sbatch --array=3,7` redoes two shards.
SHARDS=16

exec certbench run --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" \
    --out "${OUT:-results/runs/shards}/$SLURM_ARRAY_TASK_ID-of-$SHARDS" "$@"
