"""The CPU back end: vectorised kernels through LLVM, run by a pool of native threads."""
