#include "ksubset/cuda/conv_implementation.cuh"
