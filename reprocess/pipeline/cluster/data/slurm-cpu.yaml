# CPU jobs under SLURM. Copy this file, and set the queue and the account.
kind: slurm
# interface: ib0        # if the nodes reach the driver only on one network
workers:
  - jobs: 8             # kept running or queued; one that ends is replaced
    cores: 16           # a worker each
    memory: 32GB
    walltime: 04:00:00
    # queue: compute
    # account: my-project
    # directives: [--qos=long]
    # prologue: [module load python]
