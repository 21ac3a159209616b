// Times the workloads that CUB can express: cub [WORKLOAD...]. Prints `cub workload milliseconds`.

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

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

// Uniform in [0, 1), from SplitMix64.
__global__ void fill(float* x, float* y) {
  const size_t i = blockIdx.x * 256ull + threadIdx.x;
  unsigned long long h = (i + 1) * 0x9e3779b97f4a7c15ull;
  h = (h ^ h >> 30) * 0xbf58476d1ce4e5b9ull;
  h = (h ^ h >> 27) * 0x94d049bb133111ebull;
  h ^= h >> 31;
  x[i] = (h >> 40) / 16777216.f;
  y[i] = (h & 0xffffff) / 16777216.f;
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
  const auto seconds = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; i++) check(call());
    check(cudaDeviceSynchronize());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  };
  seconds(1);
  const int calls = std::clamp(0.03 / seconds(1), 1.0, 200.0);
  std::vector<double> times;
  for (int batch = 0; batch < 5; batch++) times.push_back(seconds(calls));
  std::sort(times.begin(), times.end());
  std::printf("cub %s %.4f\n", name, 1e3 * times[2]);
}

int main(int count, char** arguments) {
  wanted.insert(arguments + 1, arguments + count);
  float *x, *y, *out, *scratch;
  size_t room = sizeof(float) * N;
  for (float** buffer : {&x, &y, &out, &scratch}) check(cudaMalloc(buffer, room));
  fill<<<N / 256, 256>>>(x, y);

  measure("saxpy", [&] {
    return cub::DeviceTransform::Transform(cuda::std::make_tuple(x, y), out, N, Saxpy{});
  });
  measure("dot", [&] {
    const auto products =
        thrust::make_transform_iterator(thrust::counting_iterator<int>(0), Product{x, y});
    return cub::DeviceReduce::Sum(scratch, room, products, out, N);
  });
}
