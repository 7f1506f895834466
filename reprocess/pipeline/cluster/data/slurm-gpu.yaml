# GPU jobs under SLURM, with dask-cuda workers. Copy this file, and set the queue and the account.
kind: slurm
# interface: ib0        # if the nodes reach the driver only on one network
workers:
  - jobs: 4             # kept running or queued; one that ends is replaced
    gpus: 1             # a worker each
    cores: 8            # they read, convert and refine beside the card
    memory: 24GB
    walltime: 04:00:00
    # queue: gpu
    # account: my-project
    # prologue: [module load cuda]

  # CPU jobs can work on the same run:
  # - jobs: 4
  #   cores: 16
  #   queue: compute
