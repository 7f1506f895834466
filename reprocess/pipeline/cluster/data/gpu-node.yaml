# This machine's GPUs, through dask-cuda's LocalCUDACluster: a worker per card, each bound to the
# cores beside it. CUDA_VISIBLE_DEVICES chooses the cards.
kind: gpu-node
