#!/bin/bash
# LIT on pi0.5 over several machines: sbatch examples/train.slurm DATASET RUN
# RUN must be on a disk that all of them share. Submitting it again resumes.
#SBATCH --job-name=robolit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

export DATASET=$1 RUN=$2
export FIRST_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# Decoded frames are read at random, so each machine keeps them on a disk of its own.
export ROBOLIT_CACHE=${TMPDIR:-/tmp}/robolit

# In single quotes, so that each machine fills in its own rank.
srun bash -c 'accelerate launch --multi_gpu \
  --num_machines "$SLURM_NNODES" --num_processes $((8 * SLURM_NNODES)) --machine_rank "$SLURM_NODEID" \
  --main_process_ip "$FIRST_NODE" --main_process_port 29500 \
  -m robolit train --host pi05 --preset paper --data "$DATASET" --out "$RUN"'
