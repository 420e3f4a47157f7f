#include "ksubset/cuda/implementation.cuh"
