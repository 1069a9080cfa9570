"""A training step for the CPU, differentiated by hand and compiled with LLVM."""
