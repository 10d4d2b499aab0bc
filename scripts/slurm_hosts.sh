#!/bin/bash
# One fit on several hosts: sbatch scripts/slurm_hosts.sh visits.csv --out results --subtypes 3
# A job that is preempted and requeued resumes from results/checkpoint.npz.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
set -euo pipefail

# The port is open to the cluster's network, without authentication.
COORDINATOR="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1):${PORT:-29500}"
export COORDINATOR
srun bash -c 'exec dcm fit "$@" --coordinator "$COORDINATOR" --hosts "$SLURM_NTASKS" --host "$SLURM_PROCID"' dcm "$@"
