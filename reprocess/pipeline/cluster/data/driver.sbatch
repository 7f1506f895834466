#!/bin/bash
# Run the driver itself as a SLURM job, with the arguments of `reprocess run`:
#
#   sbatch cluster/driver.sbatch P268-2001MAY --archive /data/parkes --cluster my-slurm.yaml
#
# At the time limit it cancels its workers and stops. Submit it again to resume.
#SBATCH --job-name=reprocess-driver
#SBATCH --output=reprocess-%j.log
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=2-00:00:00
#SBATCH --signal=B:TERM@60

# The worker jobs must not inherit this job's cores and memory.
unset "${!SLURM_MEM_@}" "${!SLURM_CPU@}"
PATH=$PWD/.venv/bin:$PATH  # a checkout's installation, if the job was submitted from one
exec "${REPROCESS:-reprocess}" run "$@"
