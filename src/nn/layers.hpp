// The layers. Matrices and biases start uniform in +-1/sqrt(inputs), and gains start at 1.
#pragma once

#include <optional>

#include "autograd/block.hpp"
#include "nn/module.hpp"

namespace dl {

class RMSNorm : public Module {
 public:
  explicit RMSNorm(int64_t width, double eps = default_norm_eps);
  Tensor forward(const Tensor& x) const override;

  Parameter weight;
  double eps;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t width, double eps = 1e-5);
  Tensor forward(const Tensor& x) const override;

  Parameter weight, bias;
  double eps;
};

// activation(x weight^T + bias)
class Linear : public Module {
 public:
  Linear(int64_t inputs, int64_t outputs, Activation activation = Activation::identity, bool with_bias = true);
  Tensor forward(const Tensor& x) const override { return apply(x, nullptr, false); }
  Tensor forward_last(const Tensor& x) const override { return apply(x, nullptr, true); }
  Tensor apply(const Tensor& x, const RMSNorm* norm_first, bool last) const;

  Parameter weight;
  std::optional<Parameter> bias;

 private:
  Activation activation_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double probability);
  Tensor forward(const Tensor& x) const override;

 private:
  double probability_;
};

// down(activation(gate(x)) * up(x)): the feed-forward layer of a Llama model.
class GatedLayer : public Module {
 public:
  GatedLayer(int64_t width, int64_t hidden, Activation activation);
  Tensor forward(const Tensor& x) const override;

  Parameter expand, down;

 private:
  Activation activation_;
};

// x + down(hidden(rms_norm(x))), with dropout on the hidden layer.
class ResidualBlock : public Module {
 public:
  ResidualBlock(int64_t width, int64_t hidden, Activation activation, bool gated, double dropout);
  Tensor forward(const Tensor& x) const override;

  Parameter gain, expand, down;

 private:
  Activation activation_;
  double dropout_;
};

// The hidden layer is activation(gate) * up: GEGLU with gelu_tanh, SwiGLU with silu.
struct GatedBlock : ResidualBlock {
  GatedBlock(int64_t width, int64_t hidden, Activation activation = Activation::gelu_tanh, double dropout = 0)
      : ResidualBlock(width, hidden, activation, true, dropout) {}
};

// The hidden layer is activation(up).
struct PlainBlock : ResidualBlock {
  PlainBlock(int64_t width, int64_t hidden, Activation activation = Activation::relu, double dropout = 0)
      : ResidualBlock(width, hidden, activation, false, dropout) {}
};

// Layers in a row. Unless they are given names, they are called 0, 1, 2 and so on.
class Sequential : public Module {
 public:
  template <typename... Layers>
  explicit Sequential(Layers... layers) {
    (add(std::move(layers)), ...);
  }

  template <typename Layer>
  void add(Layer layer) {
    add(std::to_string(children().size()), std::move(layer));
  }
  template <typename Layer>
  void add(const std::string& name, Layer layer) {
    add_child(name, std::move(layer));
  }

  Tensor forward(const Tensor& x) const override { return apply(x, false); }
  Tensor forward_last(const Tensor& x) const override { return apply(x, true); }

 private:
  Tensor apply(Tensor x, bool last) const;
};

}  // namespace dl
