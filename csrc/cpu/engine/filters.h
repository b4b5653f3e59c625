// A convolution's tensors, as vectors that hold kLanes of its outputs each.
#pragma once

#include "cpu/engine/steps.h"

namespace csu::engine {

// The weights as [output][input][row][column]. The adjoint swaps inputs with outputs and turns
// the kernel round. A 1×1 layer on a shuffled image takes a contiguous kernel's taps as channels.
View oriented_weights(const Worker& worker, const Layer& layer);

// Fills the layer's whole vectors, with zeros where it has no bias. Before a shuffle of 2×2, a bias
// serves the four channels of a cell.
void read_biases(const Worker& worker, const Layer& layer, float* to);
// The gradients of those that belong to some of its vectors.
void write_biases(const Worker& worker, const Layer& layer, Range vectors, const float* from);

class Filters {
 public:
  // The vectors are in the order [input][tap], or with `taps_first` [tap][input].
  Filters(const Worker& worker, const Layer& layer, bool taps_first);

  void read(int vector, Vector* to) const;
  // Where each input's share of the weights of `vector` begins, in the usual layouts.
  Strided stretches(int vector) const;
  void write(int vector, const Vector* from) const;

 private:
  // Weights of one output that lie side by side in the tensor, and which vectors they belong to.
  struct Run {
    float* first;
    int64_t count, vector, vector_step;
    int64_t lead;  // how far on to fetch
  };
  template <class Body>
  void for_each_run(int vector, const Body& body) const;

  const Layer& layer_;
  const View weight_;
  const float* end_;
  const bool taps_first_;
};

}  // namespace csu::engine
