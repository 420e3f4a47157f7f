#include "ksubset/cuda/sampling_implementation.cuh"
