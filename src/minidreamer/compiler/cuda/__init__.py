"""The CUDA back end: kernels through CuPy, products through cuBLAS, replayed as one graph."""
