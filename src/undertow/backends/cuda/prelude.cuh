// What every kernel may use. It includes no header, so NVRTC needs no toolkit beside it.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE static __device__ __forceinline__

extern __shared__ u64 shared[];

// A float16 is a float while in a register, and is rounded after each operation, as NumPy's is.
typedef u16 f16;

#ifdef __CUDACC__
DEVICE float unpacked(f16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
DEVICE f16 packed(float x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
DEVICE f16 packed(double x) { f16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }
#endif

template <class To, class From> DEVICE To bits(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

// A bfloat16 is the upper half of a float. It is only moved and converted, so it stays in that form.
typedef u16 bf16;

DEVICE float from_bfloat(bf16 x) { return bits<float>((u32)x << 16); }

DEVICE bf16 to_bfloat(float x) {
  const u32 word = bits<u32>(x);
  return x != x ? word >> 16 | 0x40 : (word + 0x7fff + (word >> 16 & 1)) >> 16;  // to nearest, ties to even
}

// On its own, PTX's conversion clamps a negative number to 0.
template <class T> DEVICE u64 to_unsigned(T x) { return x < 0 ? (u64)(i64)x : (u64)x; }

DEVICE i64 least(i64 a, i64 b) { return a < b ? a : b; }

// The recorder has checked the index. Clamping it as well makes a kernel safe on its own.
DEVICE i64 within(i64 index, i64 length) {
  const u64 wrapped = index < 0 ? index + length : index;
  return wrapped < (u64)length ? wrapped : length - 1;
}

// Arithmetic that is more than one expression

template <class T> DEVICE T float_remainder(T x, T y) {
  const T rest = fmod(x, y);
  return rest == 0 ? copysign((T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T> DEVICE T float_quotient(T x, T y) {
  const T rest = fmod(x, y);
  const T quotient = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
  return y == 0 ? x / y : quotient == 0 ? copysign((T)0, x / y) : quotient;
}

template <class T> DEVICE T signed_remainder(T x, T y) {
  const T rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T> DEVICE T signed_quotient(T x, T y) {
  return y == 0 ? 0 : y == -1 ? (T)(0 - (u64)x) : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T> DEVICE T log_add_exp(T x, T y) {
  return x == y ? x + (T)0.693147180559945309 : (x > y ? x : y) + log1p(exp(-fabs(x - y)));
}

template <class T> DEVICE T log_normcdf(T x) {
  return x < -1 ? log(erfcx(x * (T)-0.707106781186547524) / 2) - x / 2 * x : log1p(-normcdf(-x));
}

// By reflection, then recurrence up to 10, then the asymptotic series. Near a zero the error is small only absolutely.
DEVICE double digamma(double x) {
  if (x <= 0 && x == rint(x)) return x == 0 ? -1 / x : (x - x) / (x - x);
  const double pi = 3.14159265358979324;
  double total = x < 0 ? -pi / tan(pi * (x - rint(x))) : 0;
  for (x = x < 0 ? 1 - x : x; x < 10; x += 1) total -= 1 / x;
  const double r = 1 / (x * x);
  const double tail = 1. / 240 - r * (1. / 132 - r * (691. / 32760 - r / 12));
  return total + (log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r * tail))));
}

// Folds

// Folds over the threads of a block whose numbers differ only in the bits from LOW up to HIGH, both powers of two.
// Every thread of the block must call it. Beyond one warp it uses the first word of `shared` for each thread.
template <int LOW, int HIGH, class T, class Fold> DEVICE T across_threads(T value, Fold fold) {
  for (int gap = LOW; gap < HIGH && gap < 32; gap *= 2) value = fold(value, (T)__shfl_xor_sync(~0u, value, gap));
  const int step = LOW > 32 ? LOW : 32;
  if (HIGH > step) {
    T* const values = (T*)shared;
    const int first = threadIdx.x & ~(HIGH - step);
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[first];
    for (int other = step; other < HIGH; other += step) value = fold(value, values[first + other]);
    __syncthreads();
  }
  return value;
}

template <int BYTES> struct Word { typedef u32 type; };
template <> struct Word<8> { typedef u64 type; };

template <class T, class Fold> DEVICE void fold_atomically(T* target, T value, Fold fold) {
  static_assert(sizeof(T) >= 4, "atomics take whole words");
  typedef typename Word<sizeof(T)>::type W;
  W assumed, found = 0;
  do {
    assumed = found;
    found = atomicCAS((W*)target, assumed, bits<W>(fold(bits<T>(assumed), value)));
  } while (found != assumed);
}

// The GPU's atomic addition flushes subnormal floats to zero. Beside a term of 2**-100 they are lost in rounding anyway.
DEVICE void add_atomically(float* target, float value) {
  if (!(fabs(value) < 0x1p-100f)) atomicAdd(target, value);
  else if (value != 0) fold_atomically(target, value, [](float x, float y) { return x + y; });
}
DEVICE void add_atomically(double* target, double value) { atomicAdd(target, value); }
template <class T> DEVICE void add_atomically(T* target, T value) {
  static_assert(sizeof(T) >= 4, "atomics take whole words");
  typedef typename Word<sizeof(T)>::type W;
  atomicAdd((W*)target, (W)value);
}
