#!/bin/bash
# A sweep inside your own job:  sbatch deploy/sweep.sbatch SPEC.yaml [dotted.key=value ...]
# Submit it from an environment in which the package is installed. Submitting it again resumes.
#SBATCH --job-name=sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --time=12:00:00
# Two minutes before the limit, trials checkpoint and the sweep stops.
#SBATCH --signal=B:USR2@120

exec python -m orchestrator.sweep "$@" --local
