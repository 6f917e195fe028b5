// All of Daylight's public interface, in namespace dl (<time.h> has taken the name daylight). See docs/api.md.
#pragma once

#include "autograd/block.hpp"
#include "autograd/elementwise.hpp"
#include "autograd/gradcheck.hpp"
#include "autograd/graph.hpp"
#include "autograd/linear.hpp"
#include "autograd/norm.hpp"
#include "autograd/random.hpp"
#include "autograd/reduce.hpp"
#include "autograd/shape.hpp"
#include "data/batches.hpp"
#include "device/course.hpp"
#include "nn/layers.hpp"
#include "nn/loss.hpp"
#include "nn/optimizer.hpp"
#include "tensor/replay.hpp"
#include "tensor/tensor.hpp"
