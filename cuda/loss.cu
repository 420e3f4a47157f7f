#include "ksubset/cuda/loss_implementation.cuh"
