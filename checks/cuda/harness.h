// What CUDA gives a kernel, for a C++ compiler on the host. It is included ahead of the kernels' unchanged source.

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define threadIdx (Index{harness_thread()})
#define blockIdx (Index{harness_block()})

struct Index { unsigned x; };

extern "C" {
unsigned harness_thread();
unsigned harness_block();
unsigned long long harness_shuffle(unsigned long long value, int gap);
void __syncthreads();
}

template <class T> static auto __shfl_xor_sync(unsigned, T value, int gap) {
  union { unsigned long long word; decltype(+value) number; } both = {0};
  both.number = value;
  both.word = harness_shuffle(both.word, gap);
  return both.number;
}

float atomicAdd(float*, float);
double atomicAdd(double*, double);
unsigned atomicAdd(unsigned*, unsigned);
unsigned long long atomicAdd(unsigned long long*, unsigned long long);
unsigned atomicCAS(unsigned*, unsigned, unsigned);
unsigned long long atomicCAS(unsigned long long*, unsigned long long, unsigned long long);

float unpacked(unsigned short);
unsigned short packed(float);
unsigned short packed(double);

// <cmath> would take longer to compile than the kernels do.
#define UNARY(name) \
  extern "C" double name(double); \
  static inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name) \
  extern "C" double name(double, double); \
  static inline float name(float x, float y) { return __builtin_##name##f(x, y); }

UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(lgamma)
BINARY(hypot) BINARY(fmod) BINARY(copysign) BINARY(atan2) BINARY(pow)

template <class T> static T erfcx(T x) {
  const long double y = x, r = 1 / (2 * y * y);
  if (y > 100) return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r)))) / (y * 1.772453850905516027298L);
  return __builtin_expl(y * y) * __builtin_erfcl(y);
}
template <class T> static T normcdf(T x) { return __builtin_erfcl(x * -0.707106781186547524401L) / 2; }
