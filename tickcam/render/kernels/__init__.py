"""The toolkit that all CPU kernels share: JIT compilation, threads, SIMD, pointers and 3-vectors."""
