// Day 15: fusing a small step. After this introduction read block_parts.cuh, lane_values.cuh, slicing.cuh, shares.cuh
// and slice.cuh, and then the kernels here. day15_backward.cu, day15_linear.cu and day15_weight_gradients.cu follow.
// small_step.cuh joins them, and padding.cuh is for odd sizes. The jobs are in device/fused_jobs.hpp.
//
// The model is a Linear, some *residual blocks* (no kin of a block of threads), a norm and a last Linear. A residual
// block takes rows x of `width` numbers. Its weight `expand` widens them to the *hidden layer* h, whose columns are
// called *units*, and its weight `down` brings them back. A *plain* block has no `up`: there h = f(z).
//
// The default model's products are so small that an H100 could do them all in 5 microseconds. A step of separate
// kernels takes twenty times that, since each of its forty kernels must start, wait for memory, and end. So today has
// three aims: few kernels, each spread over the whole card, each waiting for memory only once.
//
// Formula. n = rms_norm(x),  [gate | up] = z = n expand^T,  h = f(gate) * up,  y = x + h down^T.
//
// The last product is a sum over the units, so it can be taken in parts. Each block of threads gets a few rows, and a
// *slice* of the units with their part of both weights. It makes its own columns of h, and multiplies them straight
// away. The result is its *share* of y, and a second, tiny kernel adds up the shares:
//
//          +--> slice 0:  z --> h --> share --+
//   x -----+--> slice 1:  z --> h --> share --+--> sum + x --> y
//          +--> slice 2:  z --> h --> share --+
//
// Cost. Everything fits in the L2 cache. A kernel's time is one trip there for its input, its products, and one trip
// back. With so few warps, each instruction on that path costs about 5 clock ticks: a hundred of them are a third of a
// microsecond.
//
// Version 1 runs the kernels one after another. In version 2 each starts early and loads weights while the one before
// is still at work (day 13).
#include "padding.cuh"
#include "slice.cuh"
#include "small_step.cuh"

namespace dl::gpu {
namespace {

// The products of one piece, with the norm done on the way: the gain goes into each fragment of x. So in f16,
// x * gain must stay under 65504, as x itself must.
template <typename T, int rows>
struct PieceSums {
  using Own = Slice<T, rows>;
  Sums<Own::warp_rows, 16> gate, up;
  RowMeter<T> meters[Own::squares];

  template <bool gated>
  __device__ __forceinline__ void multiply(const Own& slice, Tile<T> gain, int unit) {
    const Squares<K::across, false, T> x(slice.input.row_range(slice.own.row, Own::warp_rows));
    const Squares<K::across, true, T> weights(slice.expand.row_range(unit, 16));
    const Squares<K::across, true, T> up_weights(slice.expand.row_range(slice.units + unit, 16));
    const auto* gain_pairs = reinterpret_cast<const uint32_t*>(gain.at(0, col_of_value(0)));
#pragma unroll 4
    for (int k = 0; k < gain.cols; k += 16) {
      const uint32_t left = gain_pairs[k / 2], right = gain_pairs[k / 2 + 4];
      Fragment n[Own::squares];
#pragma unroll
      for (int s = 0; s < Own::squares; ++s) {
        const Fragment square = x.at(16 * s, k);
        meters[s].add(square);
        n[s] = same_bits<Fragment>(product_of<T>(same_bits<Words>(square), {left, left, right, right}));
      }
      gate.add_step(n, weights, k);
      if (gated) up.add_step(n, up_weights, k);
    }
  }
};

// A piece of z. 1 / rms is the same for a whole row, so it can come in after the product.
template <typename T, int rows>
__device__ __forceinline__ auto piece_of_z(const SlicedBlockJob& job, const Slice<T, rows>& slice, Tile<T> gain,
                                           int unit) {
  constexpr int squares = Slice<T, rows>::squares;
  PieceSums<T, rows> sums;
  job.layer.gated ? sums.template multiply<true>(slice, gain, unit) : sums.template multiply<false>(slice, gain, unit);
  HiddenUnits<8 * squares> z(values_of(sums.gate));
  if (job.layer.gated) z.up = values_of(sums.up);
#pragma unroll
  for (int s = 0; s < squares; ++s) {
    const RowFactors inverse_rms = sums.meters[s].inverse_rms(job.x.cols, job.weights.eps);
#pragma unroll
    for (int i = 8 * s; i < 8 * s + 8; ++i) {
      z.gate[i] *= inverse_rms[i / 2 % 2];
      if (job.layer.gated) z.up[i] *= inverse_rms[i / 2 % 2];
    }
    if (slice.first_unit + unit == 0)
      store_per_row(job.inverse_rms, slice.top + slice.own.row + 16 * s, job.x.rows, inverse_rms);
  }
  return z;
}

template <typename T, int rows>
__global__ void __launch_bounds__(block_size, 2)
    slice_forward(const __grid_constant__ SlicedBlockJob job, const __grid_constant__ Slicing slicing,
                  const __grid_constant__ Shares shares) {
  Slice<T, rows> slice(slicing, job.layer, job.x, false);
  const auto gain = Tile<T>::place(slicing.notes_offset, 1, slicing.width);
  slice.load_expand(job.weights);
  load_tile<WholeBlock, block_size, true>(gain, job.weights.gain, 0, 0);
  wait_for_previous_kernel();
  const uint64_t key = dropout_key(job.layer);

  const auto make_h = [&](int unit) {
    const bool gated = job.layer.gated;
    const auto z = piece_of_z(job, slice, gain, unit);
#pragma unroll
    for (int s = 0; s < slice.squares; ++s) {
      slice.kept(job.z, gated, 0, s, unit) = same_bits<Words>(fragment_of<T>(z.gate, s));
      if (gated) slice.kept(job.z, gated, 1, s, unit) = same_bits<Words>(fragment_of<T>(z.up, s));
    }
    slice.put(z.forward(job.layer, key, slice.unit_index(job.layer, unit)), 0, unit, job.h);
  };
  slice.each_turn([&] { slice.load_down(job.weights); }, make_h,
                  [&] { slice.template leave_share<K::across>(slice.down, shares); });
}

// This needs no shared memory, so the next layer's blocks may come in as soon as the slices' have left.
template <typename T, int batch>
__global__ void finish_forward(const __grid_constant__ SlicedBlockJob job, const __grid_constant__ Shares shares) {
  let_next_kernel_start();
  const OwnPair<T> own(job.x, shares);
  if (!own.has_first) return;
  wait_for_previous_kernel();
  const Pack<T, 2> x = own.load(own.in(job.x));
  Pack<float, 2> y = own.template sum_of_shares<batch>(shares.layers);
  for (int i = 0; i < 2; ++i) y[i] += float(x[i]);
  own.store(own.in(job.y), y);
}

bool start(const SlicedBlockJob& job, Overlap overlap) {
  return launch_sliced(job, overlap, []<typename T>(T) {
    return std::tuple(&slice_forward<T, 16>, &slice_forward<T, 32>, &slice_forward<T, 64>,
                      &finish_forward<T, few_shares>, &finish_forward<T, many_shares>);
  });
}

using gpu::start;  // those of the day's other files

template <typename Job, Overlap overlap>
bool launcher(const Job& job) {
  return start(job, overlap);
}

// These kernels save launches, but multiply more slowly than cuBLASLt. The next two rules weigh one against the other,
// in picoseconds as measured on an H100 and an H200. Where rows do not start on 16 bytes, the library is slow too.
bool has_whole_packs(const Offer<15>& offer) { return (offer.inputs | offer.hidden | offer.outputs) % 8 == 0; }

bool suits_block(const Offer<15>& offer) {
  const std::optional<Slicing> slicing = choose_slicing(offer);
  const double saved = (has_whole_packs(offer) ? 25e6 : 33e6) - 15e3 * double(offer.inputs);
  return slicing && (offer.forced || slicing->picoseconds < saved);
}

// A Linear also saves passes over memory that count.
bool suits_linear(const Offer<15>& offer) {
  const auto rows = double(offer.rows), inputs = double(offer.inputs), outputs = double(offer.outputs);
  const double spared = offer.normed ? inputs : std::fmin(inputs, 1024);  // longer rows leave too few blocks loading
  const double lost = rows * ((has_whole_packs(offer) ? 0.05 : 0.02) * inputs * outputs - 4 * (spared + outputs));
  return linear_fits(static_cast<int>(offer.inputs), offer.normed) && (offer.forced || lost < 10e6);
}

// Fused kernels keep other things for backward than separate ones do, so a layer must choose for both ways at once. It
// asks with an Offer, a job that starts nothing. Under --kernels 15=NAME the offer is `forced`: only fitting counts.
bool accept(const Offer<15>& offer) {
  return with_tensor_type(offer.type, [](auto) {}) && (offer.hidden == 0 ? suits_linear(offer) : suits_block(offer));
}

template <Overlap overlap>
std::vector<Launcher> launchers() {
  return {accept,
          launcher<PadRowsJob, overlap>,
          launcher<TiledLinearJob, overlap>,
          launcher<SlicedBlockJob, overlap>,
          launcher<SlicedBlockBackwardJob, overlap>,
          launcher<TiledLinearBackwardJob, overlap>,
          launcher<WeightGradientsJob, overlap>};
}

const Day day(15, "fusing a small step",
              {{"fused", "norms and gates in the products' kernels", launchers<Overlap::none>()},
               {"overlapped", "each kernel loads its weights before the last has ended",
                launchers<Overlap::both_ends>()}});

// Exercises.
// 1. Run ./train_mlp bench small --profile, and again with --kernels unfused. Where did each kernel go?
// 2. In slicing.cuh itself, let choose_slicing() try only slices of 16 units, and then only the widest that fit.
//    Time both steps. What is there more of in each case?

}  // namespace
}  // namespace dl::gpu
