#!/usr/bin/env bash
# Workers for a coordinator that runs elsewhere. Submit the study first: a worker leaves after two idle minutes.
#
#   sbatch --array=1-20 deploy/slurm/worker.sbatch worker.access
#   sbatch --array=1-4 --gpus=1 deploy/slurm/worker.sbatch worker.access --device cuda
#
# Further arguments go to `tenfold worker`. TENFOLD names the program, if it is not on the PATH.
#
#SBATCH --job-name=tenfold
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1600M
#SBATCH --time=04:00:00
# Shortly before the time is up, this script has the job queued again, and the worker gives its tasks back.
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
set -euo pipefail

access=${1:?name the worker.access file}
# The cache belongs on the node's own disk.
state=$(mktemp -d "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/tenfold.XXXXXX")
trap 'rm -rf "$state"' EXIT

export TENFOLD_STATE=$state TENFOLD_EXIT_WHEN_IDLE=${TENFOLD_EXIT_WHEN_IDLE:-2m}
export TENFOLD_NAME=${SLURMD_NODENAME:?run this with sbatch}/$SLURM_JOB_ID
# Not every site confines a job to its cores and memory. Slurm counts in MiB, and 0 means all of the node's.
export TENFOLD_CORES=${TENFOLD_CORES:-$SLURM_CPUS_PER_TASK}
mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
((mebibytes == 0)) || export TENFOLD_MEMORY=${TENFOLD_MEMORY:-${mebibytes}MiB}
trap 'scontrol requeue "$SLURM_JOB_ID"; wait' USR1
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${TENFOLD:-tenfold}" worker --access "$access" "${@:2}" &
wait $!
