#include "ksubset/cuda/products_implementation.cuh"
