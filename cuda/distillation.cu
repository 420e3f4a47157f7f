#include "ksubset/cuda/distillation_implementation.cuh"
