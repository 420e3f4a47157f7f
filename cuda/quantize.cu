#include "ksubset/cuda/quantize_implementation.cuh"
