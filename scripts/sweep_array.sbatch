#!/bin/bash
# A sweep as a Slurm job array. Submit it again to finish whatever was cut short:
#   sbatch scripts/sweep_array.sbatch visits.csv --out sweep --grid subtypes=1,2,3 --seeds 10
#SBATCH --job-name=dcm-sweep
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00

exec dcm sweep "$@" --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX"
