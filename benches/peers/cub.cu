// Times the workloads that CUB can express: cub [WORKLOAD...].
// Prints `cub workload milliseconds`, or `cub workload failed: why`.

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <set>
#include <string>
#include <vector>

constexpr int N = 1 << 28;

struct Saxpy {
  __device__ float operator()(float x, float y) const { return 2.5f * x + y; }
};

struct Product {
  const float *x, *y;
  __host__ __device__ float operator()(int i) const { return x[i] * y[i]; }
};

struct Stats {
  float least, greatest, sum, squares;
};

struct ToStats {
  __host__ __device__ Stats operator()(float x) const { return {x, x, x, x * x}; }
};

struct Merge {
  __device__ Stats operator()(Stats p, Stats q) const {
    return {fminf(p.least, q.least), fmaxf(p.greatest, q.greatest), p.sum + q.sum,
            p.squares + q.squares};
  }
};

// The map y -> a y + b.
struct Affine {
  float a, b;
};

struct ToAffine {
  const float *a, *b;
  __host__ __device__ Affine operator()(int i) const { return {a[i], b[i]}; }
};

struct Compose {
  __device__ Affine operator()(Affine p, Affine q) const { return {p.a * q.a, p.b * q.a + q.b}; }
};

struct AtZero {
  __host__ __device__ float operator()(Affine p) const { return p.b; }
};

struct Large {
  __device__ bool operator()(float x) const { return x > 0.5f; }
};

// From SplitMix64: x and y are uniform in [0, 1), and a key has 31 random bits.
__global__ void fill(float* x, float* y, float* skewed, unsigned* keys) {
  const size_t i = blockIdx.x * 256ull + threadIdx.x;
  unsigned long long h = (i + 1) * 0x9e3779b97f4a7c15ull;
  h = (h ^ h >> 30) * 0xbf58476d1ce4e5b9ull;
  h = (h ^ h >> 27) * 0x94d049bb133111ebull;
  h ^= h >> 31;
  x[i] = (h >> 40) / 16777216.f;
  y[i] = (h & 0xffffff) / 16777216.f;
  skewed[i] = powf(x[i], 16);
  keys[i] = unsigned(h >> 16) >> 1;
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "cub: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

std::set<std::string> wanted;

// The median over five batches of back-to-back calls, each closed by a synchronisation.
template <class Call> void measure(const char* name, Call call) {
  if (!wanted.empty() && !wanted.count(name)) return;
  cudaError_t status = cudaSuccess;
  const auto seconds = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls && status == cudaSuccess; i++) status = call();
    if (status == cudaSuccess) status = cudaDeviceSynchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  };
  seconds(1);
  const int calls = std::clamp(0.03 / seconds(1), 1.0, 200.0);
  std::vector<double> times;
  for (int batch = 0; batch < 5; batch++) times.push_back(seconds(calls));
  std::sort(times.begin(), times.end());
  if (status == cudaSuccess) {
    std::printf("cub %s %.4f\n", name, 1e3 * times[2]);
  } else {
    std::printf("cub %s failed: %s\n", name, cudaGetErrorString(status));
    // Otherwise the next workload would report it too.
    cudaGetLastError();
  }
  std::fflush(stdout);
}

int main(int count, char** arguments) {
  wanted.insert(arguments + 1, arguments + count);
  float *x, *y, *skewed, *out;
  unsigned* keys;
  int* counts;
  void* scratch;
  // A sort needs a copy of its keys, and some more.
  size_t room = 6ull * N;
  for (float** buffer : {&x, &y, &skewed, &out}) check(cudaMalloc(buffer, sizeof(float) * N));
  check(cudaMalloc(&keys, sizeof(unsigned) * N));
  check(cudaMalloc(&counts, sizeof(int) * 256));
  check(cudaMalloc(&scratch, room));
  fill<<<N / 256, 256>>>(x, y, skewed, keys);
  check(cudaGetLastError());
  const thrust::counting_iterator<int> index(0);
  unsigned* const out_keys = reinterpret_cast<unsigned*>(out);

  measure("saxpy", [&] {
    return cub::DeviceTransform::Transform(cuda::std::make_tuple(x, y), out, N, Saxpy{});
  });
  measure("dot", [&] {
    const auto products = thrust::make_transform_iterator(index, Product{x, y});
    return cub::DeviceReduce::Sum(scratch, room, products, out, N);
  });
  measure("stats", [&] {
    return cub::DeviceReduce::TransformReduce(scratch, room, x, reinterpret_cast<Stats*>(out), N,
                                              Merge{}, ToStats{}, Stats{1e30f, -1e30f, 0, 0});
  });
  measure("scan", [&] { return cub::DeviceScan::InclusiveSum(scratch, room, keys, out_keys, N); });
  measure("recurrence", [&] {
    const auto maps = thrust::make_transform_iterator(index, ToAffine{x, y});
    const auto values = thrust::make_transform_output_iterator(out, AtZero{});
    return cub::DeviceScan::InclusiveScan(scratch, room, maps, values, Compose{}, N / 2);
  });
  measure("filter",
          [&] { return cub::DeviceSelect::If(scratch, room, x, out, counts, N, Large{}); });
  const auto histogram = [&](float* values) {
    return cub::DeviceHistogram::HistogramEven(scratch, room, values, counts, 257, 0.f, 1.f, N);
  };
  measure("histogram", [&] { return histogram(x); });
  measure("histogram_skewed", [&] { return histogram(skewed); });
  measure("sort", [&] { return cub::DeviceRadixSort::SortKeys(scratch, room, keys, out_keys, N); });
}
