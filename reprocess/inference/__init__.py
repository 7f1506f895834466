"""The neural networks at run time: classification, saliency and the direct search."""
