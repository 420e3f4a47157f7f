#pragma once

// Every design's CpuDesign.

#include "ksubset/sampling/detail/designs/conditional_poisson.hpp"
#include "ksubset/sampling/detail/designs/first.hpp"
#include "ksubset/sampling/detail/designs/multinomial.hpp"
#include "ksubset/sampling/detail/designs/pivotal.hpp"
#include "ksubset/sampling/detail/designs/poisson.hpp"
#include "ksubset/sampling/detail/designs/races.hpp"
#include "ksubset/sampling/detail/designs/systematic.hpp"
#include "ksubset/sampling/detail/designs/topk.hpp"
#include "ksubset/sampling/detail/designs/uniform.hpp"
#include "ksubset/sampling/detail/designs/uniform_replace.hpp"
