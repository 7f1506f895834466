# CPU jobs under PBS Pro or OpenPBS. Copy this file, and set the queue and the account.
kind: pbs
# interface: ib0        # if the nodes reach the driver only on one network
workers:
  - jobs: 8             # kept running or queued; one that ends is replaced
    cores: 16           # a worker each
    memory: 32GB
    walltime: 04:00:00
    # queue: normal
    # account: my-project
    # directives: [-l storage=scratch/my-project]

  # GPU jobs, with dask-cuda workers, can work on the same run:
  # - jobs: 2
  #   gpus: 1
  #   cores: 8
  #   queue: gpu
